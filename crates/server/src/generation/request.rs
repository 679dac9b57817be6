//! A request, and the server's limits on it.

use guanaco_chat::PreparedChat;
use guanaco_runtime::{GenerationOptions, Input, ModelInfo, PreparedRequest, RequestContext};
use tracing::warn;

use super::chat_fields::output_format;
use super::options::Options;
use crate::error::{ApiError, Result};
use crate::field::Field;
use crate::limits;

pub struct Request {
    pub input: Input,
    pub options: Options,
}

impl Request {
    pub fn continuing(prompts: Vec<Vec<u32>>, body: &Field<'_>, model: &ModelInfo) -> Result<Self> {
        let (format, path) = output_format(body, &[])?;
        Ok(Self {
            input: Input::Prompts(prompts, format, path),
            options: Options::read(body, model)?,
        })
    }

    pub fn render(&self, model: &ModelInfo) -> Result<PreparedChat> {
        let Input::Chat(chat) = &self.input else {
            return Err(ApiError::invalid("messages", "is required"));
        };
        Ok(model
            .chat()?
            .prepare_within(chat, &model.tokenizer, &self.options.token_limit)?)
    }

    pub fn prepare(
        mut self,
        model: &ModelInfo,
        context: &RequestContext,
    ) -> Result<PreparedRequest> {
        self.options.generation.max_tokens = self.max_tokens()?;
        let prepared = PreparedRequest::new(self.input, &self.options.generation, model, context)?;
        prepared
            .warnings
            .iter()
            .for_each(|warning| warn!("{warning}"));
        Ok(prepared)
    }

    /// Log-probabilities take far more memory than text, so a reply ends when it has as many as it
    /// may.
    fn max_tokens(&self) -> Result<Option<usize>> {
        let GenerationOptions {
            choices,
            max_tokens,
            logprobs,
            echo,
            ..
        } = self.options.generation;
        let (prompts, echoed) = match &self.input {
            Input::Chat(_) => (1, 0),
            Input::Prompts(prompts, ..) => (prompts.len(), prompts.iter().map(Vec::len).sum()),
        };
        let replies = prompts * choices;
        if replies > limits::CHOICES {
            return Err(ApiError::invalid(
                self.options.choices_field,
                format_args!("makes {replies} replies; the limit is {}", limits::CHOICES),
            ));
        }
        let Some(top) = logprobs else {
            return Ok(max_tokens);
        };
        let allowed = limits::LOGPROBS / (top + 1);
        if echo && choices * echoed > allowed {
            let problem = format!(
                "with `echo`, asks for more than {} log-probabilities",
                limits::LOGPROBS
            );
            return Err(ApiError::invalid("logprobs", problem));
        }
        Ok(Some(
            max_tokens.unwrap_or(usize::MAX).min(allowed / replies),
        ))
    }
}
