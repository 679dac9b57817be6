//! Text in, text out: an engine together with its model's tokenizer and chat template.

mod recommended;
mod text;

use std::ops::ControlFlow;
use std::path::Path;
use std::sync::Arc;

use guanaco_chat::{ChatTemplate, Conversation};
use guanaco_engine::{
    Caching, Engine, Event, Finish, Generation, Request, Sampling, StopStrings, Summary, Task,
};
use guanaco_graph::Backend;
use guanaco_tokenizer::{EncodeOptions, Tokenizer};
use serde_json::{Map, Value, json};

use crate::loader::{EngineSettings, OpenModel};
use crate::progress::Observer;
use crate::{Error, ErrorKind, FinishReason, Message, Reply};
use text::ReplyText;

pub struct Prompt {
    tokens: Vec<u32>,
    /// How much of it the conversation's next prompt is sure to repeat.
    lasting: Option<usize>,
    /// Ends the reply, where the template's end of turn is no token of the model's.
    stop: Option<&'static str>,
}

pub struct ReplySettings {
    pub sampling: Sampling,
    pub max_tokens: Option<usize>,
    pub stop: Vec<String>,
    /// Keeps the state for a next turn.
    pub remember: bool,
}

pub struct Outcome {
    pub reply: Reply,
    pub summary: Summary,
}

pub struct Generator {
    engine: Engine,
    tokenizer: Tokenizer,
    /// A broken template matters only to those who chat with it.
    template: Result<ChatTemplate, Arc<guanaco_chat::Error>>,
    pub template_variables: Map<String, Value>,
    sampling: Sampling,
    end_tokens: Vec<u32>,
}

impl Generator {
    pub fn load(
        path: &Path,
        backend: &dyn Backend,
        settings: &EngineSettings,
        observer: &mut dyn Observer,
    ) -> Result<Self, Error> {
        let (model, contents) = OpenModel::open(path, observer)?;
        let tokenizer = Tokenizer::from_metadata(&contents.metadata).map_err(Error::model)?;
        if let Some(warning) = tokenizer.warning() {
            observer.notice(warning);
        }
        let template = ChatTemplate::from_metadata(&contents.metadata).map_err(Arc::new);
        let sampling = recommended::sampling(&contents.metadata, observer);
        drop(contents);
        let engine = model.start(backend, settings, observer)?;
        let end_tokens =
            (0..engine.token_count() as u32).filter(|&id| tokenizer.is_end_of_generation(id)).collect();
        Ok(Self { engine, tokenizer, template, template_variables: Map::new(), sampling, end_tokens })
    }

    pub fn tokenizer(&self) -> &Tokenizer {
        &self.tokenizer
    }

    pub fn context_length(&self) -> usize {
        self.engine.limits().context
    }

    /// The defaults for this model.
    pub fn sampling(&self) -> &Sampling {
        &self.sampling
    }

    pub fn end_tokens(&self) -> &[u32] {
        &self.end_tokens
    }

    pub fn template(&self) -> Result<&ChatTemplate, Error> {
        self.template.as_ref().map_err(|error| Error::new(ErrorKind::Template, error.clone()))
    }

    pub fn set_template(&mut self, template: ChatTemplate) {
        self.template = Ok(template);
    }

    /// What someone who is about to chat should be told.
    pub fn template_warning(&self) -> Option<&'static str> {
        let is_fallback = self.template.as_ref().is_ok_and(ChatTemplate::is_fallback);
        is_fallback.then_some("the model has no chat template, so chats use ChatML")
    }

    /// Finds the faults in `settings` before there is a prompt.
    pub fn check(&self, settings: &ReplySettings) -> Result<(), Error> {
        settings.sampling.check(self.engine.token_count()).map_err(Error::setting)?;
        StopStrings::new(settings.stop.clone()).map(drop).map_err(Error::setting)
    }

    pub fn raw_prompt(&self, text: &str) -> Prompt {
        let tokens = self.tokenizer.encode(text, EncodeOptions { add_special: true, parse_special: true });
        // What is appended may join up with the last token.
        Prompt { lasting: tokens.len().checked_sub(1), tokens, stop: None }
    }

    pub fn chat_prompt(&self, messages: &[Message]) -> Result<Prompt, Error> {
        if messages.is_empty() {
            return Err(Error::new(ErrorKind::InvalidInput, "a chat needs at least one message"));
        }
        let template = self.template()?;
        let encode = |messages: &[Value], add_generation_prompt| {
            let kwargs = Some(&self.template_variables);
            let conversation = Conversation { add_generation_prompt, kwargs, ..Conversation::new(messages) };
            template.encode(&conversation, &self.tokenizer)
        };
        let as_json = |message: &Message| json!({"role": message.role.name(), "content": message.content});
        let messages: Vec<_> = messages.iter().map(as_json).collect();
        let tokens = encode(&messages, true).map_err(|error| Error::new(ErrorKind::Template, error))?;

        // A template may rewrite the opening of a reply, or even the question, once another turn follows.
        let next_turn = [Message::assistant("Yes."), Message::user("Why?")].each_ref().map(as_json);
        let futures = [encode(&messages, false), encode(&[&messages[..], &next_turn].concat(), true)];
        let shared = |future: Vec<u32>| tokens.iter().zip(future).take_while(|&(&a, b)| a == b).count();
        let lasting = futures.into_iter().flatten().map(shared).min();
        Ok(Prompt { tokens, lasting, stop: template.stop_string() })
    }

    /// `on_step` is called after each step, with the new text if there is any, and can break to end the
    /// reply.
    pub fn generate(
        &mut self,
        prompt: Prompt,
        settings: &ReplySettings,
        mut on_step: impl FnMut(&str) -> ControlFlow<()>,
    ) -> Result<Outcome, Error> {
        let stops = settings.stop.iter().cloned().chain(prompt.stop.map(Into::into)).collect();
        let mut text = ReplyText::new(&self.tokenizer, StopStrings::new(stops).map_err(Error::setting)?);
        let generation = Generation {
            sampling: settings.sampling.clone(),
            max_tokens: settings.max_tokens,
            end_tokens: self.end_tokens.clone(),
        };
        let prompt_tokens = prompt.tokens.len();
        let request = Request {
            caching: if settings.remember { Caching::ReadWrite } else { Caching::Off },
            checkpoints: prompt.lasting.into_iter().collect(),
            ..Request::new(prompt.tokens, Task::Generate(generation))
        };
        let observe = |event: Event<'_>| {
            match event {
                Event::Token(token) => on_step(text.push(token))?,
                Event::Progress { position } if position < prompt_tokens => on_step("")?,
                _ => {}
            }
            if text.has_stopped() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        };
        let summary = self.engine.run(request, observe).map_err(Error::request)?;
        if summary.finish != Finish::Cancelled {
            let _ = on_step(text.flush());
        }
        let finish_reason = match summary.finish {
            _ if text.has_stopped() => FinishReason::Stop,
            Finish::EndToken(_) | Finish::Read => FinishReason::Stop,
            Finish::MaxTokens | Finish::ContextFull => FinishReason::Length,
            Finish::Cancelled => FinishReason::Cancelled,
        };
        let Summary { cached_tokens, generated_tokens, .. } = summary;
        let reply =
            Reply { text: text.into_string(), finish_reason, prompt_tokens, cached_tokens, generated_tokens };
        Ok(Outcome { reply, summary })
    }
}
