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
    /// To be continued as they stand.
    Prompts(Vec<Vec<u32>>, ResponseFormat),
}

pub struct Request {
    pub input: Input,
    pub options: Options,
    /// From paths in OpenAI's chat request, which errors are about, to those in what the client sent.
    pub paths: Vec<(String, String)>,
}

/// What all choices of a request share, once any template has been applied.
struct Rendered {
    prompts: Vec<Vec<u32>>,
    /// Where the prompts were in the request.
    field: &'static str,
    grammar: Option<Grammar>,
    parser: Option<ReplyParser>,
}

impl Request {
    pub fn continuing(prompts: Vec<Vec<u32>>, body: &Field<'_>, model: &Model) -> Result<Self> {
        let (format, path) = output_format(body, &[])?;
        let paths = vec![("json_schema".into(), path)];
        Ok(Self { input: Input::Prompts(prompts, format), options: Options::read(body, model)?, paths })
    }

    pub fn render(&self, model: &Model) -> Result<PreparedChat> {
        let Input::Chat(chat) = &self.input else { return Err(ApiError::invalid("messages", "is required")) };
        let prepared = model.chat()?.prepare_within(chat, &model.tokenizer, &self.options.token_limit);
        prepared.map_err(|error| self.as_sent(error.into()))
    }

    /// Does all that can be done away from the engine, so that a fault is found before the request waits.
    pub fn prepare(mut self, model: &Model, preparation: &Preparation) -> Result<Prepared> {
        if !model.generates {
            return Err(ApiError::new(Kind::NotSupported, "the model makes embeddings only, and no text"));
        }
        // A grammar from the command line would rule out calls.
        let format = match &mut self.input {
            Input::Chat(chat) => chat.tools.is_empty().then_some(&mut chat.response_format),
            Input::Prompts(_, format) => Some(format),
        };
        if let Some(format @ ResponseFormat::Text) = format {
            format.clone_from(&model.defaults.chat.response_format);
        }
        self.plan(model, preparation).map_err(|error| self.as_sent(error))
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
        let request = ChatRequest { tools_in_outline: true, ..(**request).clone() };
        let simpler = self.prepare_chat(&request, model).ok().and_then(|prepared| prepared.grammar);
        let Some(simpler) = simpler.filter(|simpler| simpler != grammar) else { return Err(refusal) };
        let outline = compile(&simpler, model, preparation)?;
        let what = "tools that are not strict are held to their arguments' names and types only";
        warn!("fallback: {what}: {}", refusal.problem);
        Ok(outline)
    }

    fn prepare_chat(&self, request: &ChatRequest, model: &Model) -> Result<PreparedChat> {
        let limit = Limit { tokens: model.context, ..self.options.token_limit.clone() };
        model.chat()?.prepare_within(request, &model.tokenizer, &limit).map_err(|error| {
            let Some(count) = error.at_least_tokens else { return error.into() };
            too_long(count, false, "messages", model)
        })
    }

    fn apply_template(&self, shared: &mut TextRequest, model: &Model) -> Result<Rendered> {
        match &self.input {
            Input::Chat(request) => {
                let PreparedChat { tokens, boundaries, grammar, parser, stop, notes, .. } =
                    self.prepare_chat(request, model)?;
                notes.iter().for_each(|note| warn!("{note}"));
                shared.checkpoints = boundaries;
                shared.stop = stop.into_iter().map(Into::into).collect();
                shared.markers.extend(model.chat()?.format().marker_tokens());
                Ok(Rendered { prompts: vec![tokens], field: "messages", grammar, parser: Some(parser) })
            }
            Input::Prompts(prompts, format) => Ok(Rendered {
                prompts: prompts.clone(),
                field: "prompt",
                grammar: format.grammar(&model.tokenizer)?,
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
                "n",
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

    fn as_sent(&self, mut error: ApiError) -> ApiError {
        if let Some(field) = &mut error.field {
            let renamed = self.paths.iter().find_map(|(from, to)| {
                let rest = field
                    .strip_prefix(from)
                    .filter(|rest| rest.is_empty() || rest.starts_with(['.', '[']))?;
                Some(format!("{to}{rest}"))
            });
            *field = renamed.unwrap_or_else(|| field.clone());
        }
        error
    }
}

fn compile(grammar: &Grammar, model: &Model, preparation: &Preparation) -> Result<Constraint> {
    let (lease, passing) = (&preparation.lease, grammar.lark.len() * cost::GRAMMAR_BYTE);
    preparation.go_on()?;
    lease.add(passing)?;
    let compiled = model.grammars.compile(&grammar.lark);
    lease.release(passing);
    let constraint = compiled.map_err(|error| ApiError::invalid(grammar.field, error))?;
    lease.add(constraint.bytes()).map(|()| constraint)
}
