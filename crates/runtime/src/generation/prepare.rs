//! Turns a chat or some prompts into the engine's requests: template, snapshot positions, grammar.

use guanaco_chat::{ChatRequest, Grammar, PreparedChat, ResponseFormat};
use guanaco_engine::{Caching, Constraint, ReplyReader, TextRequest};

use super::options::{GenerationOptions, Input, RequestContext};
use super::running::{Generation, Submission};
use crate::budget::cost;
use crate::error::{Error, Result};
use crate::model::ModelInfo;
use crate::worker::{ReplyMeter, WorkerHandle};

/// A request that has been checked, and is ready for the engine.
pub struct PreparedRequest {
    /// How the prompt or the grammar falls short of what was asked for. The caller reports them.
    pub warnings: Vec<String>,
    submission: Submission,
}

impl PreparedRequest {
    /// Does all the work that needs no engine, so that a bad request fails before it is queued. The
    /// calling thread needs [`STACK_BYTES`](crate::STACK_BYTES) of stack.
    pub fn new(
        mut input: Input,
        options: &GenerationOptions,
        model: &ModelInfo,
        context: &RequestContext,
    ) -> Result<Self> {
        if !model.generates {
            return Err(Error::EmbeddingsOnly);
        }
        options.sampling.check(model.vocab_size)?;
        apply_default_format(&mut input, model);
        let mut shared = text_request(options, model);
        let (prompts, grammar, chat, mut warnings) = match input {
            Input::Chat(chat) => {
                let PreparedChat {
                    tokens,
                    boundaries,
                    grammar,
                    parser,
                    stop,
                    notes,
                    ..
                } = render(&chat, model, context)?;
                shared.snapshots = boundaries;
                shared.stop = stop.into_iter().map(Into::into).collect();
                shared.reader = Some(ReplyReader::new(parser, options.stop.clone())?);
                shared
                    .markers
                    .extend(model.chat()?.format().marker_tokens());
                (vec![tokens], grammar, Some(chat), notes)
            }
            Input::Prompts(prompts, format, path) => {
                shared.stop = options.stop.as_slice().into();
                (
                    prompts,
                    format.grammar(&path, &model.tokenizer)?,
                    None,
                    vec![],
                )
            }
        };

        let field = chat.as_ref().map_or("prompt", |chat| &chat.paths.messages);
        let room = usize::from(options.needs_room && options.max_tokens != Some(0));
        prompts
            .iter()
            .try_for_each(|prompt| model.check_length(prompt.len(), room, field))?;
        let each = prompts
            .iter()
            .map(|prompt| cost::CHOICE + prompt.len() * cost::PROMPT_TOKEN);
        context.lease.add(each.sum::<usize>() * options.choices)?;
        if let Some(grammar) = grammar {
            shared.constraint = Some(constrain(
                &grammar,
                chat.as_deref(),
                model,
                context,
                &mut warnings,
            )?);
        }
        let meter = ReplyMeter {
            lease: context.lease.clone(),
            is_streamed: options.stream,
        };
        Ok(Self {
            warnings,
            submission: Submission::new(shared, prompts, options.choices, meter),
        })
    }

    /// The tokens of the first prompt.
    pub fn prompt(&self) -> &[u32] {
        self.submission
            .choices
            .first()
            .map_or(&[], |choice| &choice.prompt)
    }

    pub(crate) async fn submit(self, worker: &WorkerHandle) -> Result<Generation> {
        self.submission.submit(worker).await
    }
}

/// A chat with tools is left alone, since the default grammar would rule out calls.
fn apply_default_format(input: &mut Input, model: &ModelInfo) {
    let format = match input {
        Input::Chat(chat) => chat.tools.is_empty().then_some(&mut chat.response_format),
        Input::Prompts(_, format, _) => Some(format),
    };
    if let Some(format @ ResponseFormat::Text) = format {
        format.clone_from(&model.defaults.chat.response_format);
    }
}

fn text_request(options: &GenerationOptions, model: &ModelInfo) -> TextRequest {
    TextRequest {
        sampling: options.sampling.clone(),
        max_tokens: options.max_tokens,
        ignore_eos: options.ignore_eos,
        caching: if options.cache_prompt {
            Caching::ReadWrite
        } else {
            Caching::Off
        },
        line_limits: options.line_limits,
        markers: options.preserved_tokens.clone(),
        logprobs: options.logprobs,
        post_sampling: options.post_sampling,
        prompt_logprobs: options.logprobs.filter(|_| options.echo),
        spell_control_tokens: model.defaults.spell_control_tokens,
        slot: options.slot,
        ..TextRequest::new(vec![])
    }
}

fn render(chat: &ChatRequest, model: &ModelInfo, context: &RequestContext) -> Result<PreparedChat> {
    let limit = context.token_limit(model.context);
    model
        .chat()?
        .prepare_within(chat, &model.tokenizer, &limit)
        .map_err(|error| match error.at_least_tokens {
            Some(tokens) => model.too_long(tokens, false, &error.field),
            None => error.into(),
        })
}

/// Falls back to a looser grammar for tools. An agent forwards schemas from many sources, and one
/// that cannot be compiled must not fail all of its requests.
fn constrain(
    grammar: &Grammar,
    chat: Option<&ChatRequest>,
    model: &ModelInfo,
    context: &RequestContext,
    warnings: &mut Vec<String>,
) -> Result<Constraint> {
    let mut report = |grammar: &Grammar| {
        warnings.extend(
            grammar
                .fallbacks
                .iter()
                .map(|what| format!("fallback: {what}")),
        );
    };
    report(grammar);
    let (reason, refusal) = match compile(grammar, model, context) {
        Err(Error::Grammar { field, cause }) => {
            (cause.to_string(), Error::Grammar { field, cause })
        }
        Err(error @ Error::OverBudget { .. }) => (error.to_string(), error),
        result => return result,
    };
    let Some(chat) = chat else {
        return Err(refusal);
    };
    let relaxed = model
        .chat()?
        .relax_grammar(chat, grammar, &reason, &model.tokenizer)
        .ok_or(refusal)?;
    compile(&relaxed, model, context).inspect(|_| report(&relaxed))
}

fn compile(grammar: &Grammar, model: &ModelInfo, context: &RequestContext) -> Result<Constraint> {
    let (lease, scratch) = (&context.lease, grammar.lark.len() * cost::GRAMMAR_BYTE);
    context.check_cancelled()?;
    lease.add(scratch)?;
    let compiled = model.grammars.compile(&grammar.lark);
    lease.release(scratch);
    let constraint = compiled.map_err(|cause| Error::Grammar {
        field: grammar.field.clone(),
        cause,
    })?;
    lease.add(constraint.bytes()).map(|()| constraint)
}
