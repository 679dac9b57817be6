//! A request, and its way to the engine's tasks.

use guanaco_chat::{ChatRequest, Grammar, PreparedChat, ReplyParser, ResponseFormat};
use guanaco_engine::{Constraint, TextRequest};
use guanaco_tokenizer::Limit;
use tracing::warn;

use super::prompts::{check_length, too_long};
use super::running::Prepared;
use super::{Options, output_format};
use crate::budget::cost;
use crate::error::{ApiError, Kind, Result};
use crate::field::Field;
use crate::model::Model;
use crate::{Preparation, limits};

pub enum Input {
    Chat(Box<ChatRequest>),
    /// To be continued as they stand. The string is the format's path in the request.
    Prompts(Vec<Vec<u32>>, ResponseFormat, String),
}

pub struct Request {
    pub input: Input,
    pub options: Options,
}

/// What all choices of a request share, once any template has been applied.
struct Rendered<'a> {
    prompts: Vec<Vec<u32>>,
    /// Where the prompts were in the request.
    field: &'a str,
    grammar: Option<Grammar>,
    parser: Option<ReplyParser>,
}

impl Request {
    pub fn continuing(prompts: Vec<Vec<u32>>, body: &Field<'_>, model: &Model) -> Result<Self> {
        let (format, path) = output_format(body, &[])?;
        Ok(Self { input: Input::Prompts(prompts, format, path), options: Options::read(body, model)? })
    }

    pub fn render(&self, model: &Model) -> Result<PreparedChat> {
        let Input::Chat(chat) = &self.input else { return Err(ApiError::invalid("messages", "is required")) };
        let prepared = model.chat()?.prepare_within(chat, &model.tokenizer, &self.options.token_limit);
        Ok(prepared?)
    }

    /// Does all that can be done away from the engine, so that a fault is found before the request waits.
    pub fn prepare(mut self, model: &Model, preparation: &Preparation) -> Result<Prepared> {
        if !model.generates {
            return Err(ApiError::new(Kind::NotSupported, "the model makes embeddings only, and no text"));
        }
        // A grammar from the command line would rule out calls.
        let format = match &mut self.input {
            Input::Chat(chat) => chat.tools.is_empty().then_some(&mut chat.response_format),
            Input::Prompts(_, format, _) => Some(format),
        };
        if let Some(format @ ResponseFormat::Text) = format {
            format.clone_from(&model.defaults.chat.response_format);
        }
        self.plan(model, preparation)
    }

    fn plan(&self, model: &Model, preparation: &Preparation) -> Result<Prepared> {
        let options = &self.options;
        options.sampling.check(model.token_count)?;
        let mut shared = options.text_request(model);
        let Rendered { prompts, field, grammar, parser } = self.apply_template(&mut shared, model)?;
        let room = usize::from(options.max_tokens != Some(0));
        prompts.iter().try_for_each(|prompt| check_length(prompt.len(), room, field, model))?;
        shared.max_tokens = self.max_tokens(&prompts)?;
        let each = prompts.iter().map(|prompt| cost::CHOICE + prompt.len() * cost::PROMPT_TOKEN);
        preparation.lease.add(each.sum::<usize>() * options.choices)?;
        shared.constraint =
            grammar.map(|grammar| self.constrain(&grammar, model, preparation)).transpose()?;
        Prepared::new(shared, prompts, parser, options)
    }

    /// An agent passes on schemas of every origin, and one odd bound among them must not fail all its requests.
    fn constrain(&self, grammar: &Grammar, model: &Model, preparation: &Preparation) -> Result<Constraint> {
        grammar.fallbacks.iter().for_each(|what| warn!("fallback: {what}"));
        let refusal = match compile(grammar, model, preparation) {
            Err(error) if matches!(error.kind, Kind::Invalid | Kind::TooLarge) => error,
            result => return result,
        };
        let Input::Chat(request) = &self.input else { return Err(refusal) };
        let relaxed = model.chat()?.relax_grammar(request, grammar, &refusal.problem, &model.tokenizer);
        let Some(relaxed) = relaxed else { return Err(refusal) };
        let constraint = compile(&relaxed, model, preparation)?;
        relaxed.fallbacks.iter().for_each(|what| warn!("fallback: {what}"));
        Ok(constraint)
    }

    fn prepare_chat(&self, request: &ChatRequest, model: &Model) -> Result<PreparedChat> {
        let limit = Limit { tokens: model.context, ..self.options.token_limit.clone() };
        model.chat()?.prepare_within(request, &model.tokenizer, &limit).map_err(|error| {
            let Some(count) = error.at_least_tokens else { return error.into() };
            too_long(count, false, &request.paths.messages, model)
        })
    }

    fn apply_template(&self, shared: &mut TextRequest, model: &Model) -> Result<Rendered<'_>> {
        match &self.input {
            Input::Chat(request) => {
                let PreparedChat { tokens, boundaries, grammar, parser, stop, notes, .. } =
                    self.prepare_chat(request, model)?;
                notes.iter().for_each(|note| warn!("{note}"));
                shared.checkpoints = boundaries;
                shared.stop = stop.into_iter().map(Into::into).collect();
                shared.markers.extend(model.chat()?.format().marker_tokens());
                Ok(Rendered {
                    prompts: vec![tokens],
                    field: &request.paths.messages,
                    grammar,
                    parser: Some(parser),
                })
            }
            Input::Prompts(prompts, format, path) => Ok(Rendered {
                prompts: prompts.clone(),
                field: "prompt",
                grammar: format.grammar(path, &model.tokenizer)?,
                parser: None,
            }),
        }
    }

    /// Log-probabilities take far more memory than text, so a reply ends when it has as many as it may.
    fn max_tokens(&self, prompts: &[Vec<u32>]) -> Result<Option<usize>> {
        let Options { choices, max_tokens, logprobs, echo, .. } = self.options;
        let replies = prompts.len() * choices;
        if replies > limits::CHOICES {
            return Err(ApiError::invalid(
                self.options.choices_field,
                format_args!("makes {replies} replies; the limit is {}", limits::CHOICES),
            ));
        }
        let Some(top) = logprobs else { return Ok(max_tokens) };
        let allowed = limits::LOGPROBS / (top + 1);
        if echo && choices * prompts.iter().map(Vec::len).sum::<usize>() > allowed {
            let problem = format!("with `echo`, asks for more than {} log-probabilities", limits::LOGPROBS);
            return Err(ApiError::invalid("logprobs", problem));
        }
        Ok(Some(max_tokens.unwrap_or(usize::MAX).min(allowed / replies)))
    }
}

fn compile(grammar: &Grammar, model: &Model, preparation: &Preparation) -> Result<Constraint> {
    let (lease, passing) = (&preparation.lease, grammar.lark.len() * cost::GRAMMAR_BYTE);
    preparation.go_on()?;
    lease.add(passing)?;
    let compiled = model.grammars.compile(&grammar.lark);
    lease.release(passing);
    let constraint = compiled.map_err(|error| ApiError::invalid(&grammar.field, error))?;
    lease.add(constraint.bytes()).map(|()| constraint)
}
