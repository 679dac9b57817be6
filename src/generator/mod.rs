//! Text in, text out: an engine together with its model's tokenizer and chat template.

pub(crate) mod recommended;
mod stream;

use std::ops::ControlFlow;
use std::path::Path;
use std::sync::Arc;

use guanaco_chat::{Chat, ChatRequest, ChatTemplate, Grammar, Message, PreparedChat, ReplyParser};
use guanaco_engine::{
    Caching, Finish, Pooling, ReplyReader, Sampling, StopStrings, Summary, TextEngine, TextEvent, TextRequest,
};
use guanaco_gguf::Contents;
use guanaco_placement::Devices;
use guanaco_tokenizer::{EncodeOptions, Tokenizer};

use self::stream::Stream;
use crate::loader::{EngineSettings, OpenModel};
use crate::text_model::TextModel;
use crate::{Error, ErrorKind, FinishReason, Piece, Reply};

pub struct Prompt {
    pub tokens: Vec<u32>,
    /// How it falls short of what was asked for.
    pub notes: Vec<String>,
    /// How much of it the conversation's next prompt is sure to repeat.
    lasting: Option<usize>,
    /// Ends the reply, where the template's end of turn is no token of the model's.
    stop: Option<&'static str>,
    /// Tells a chat's reasoning from its answer.
    parser: Option<ReplyParser>,
    /// The control tokens that the parser must see.
    markers: Vec<u32>,
    grammar: Option<Grammar>,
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
    pub engine: TextEngine,
    chat: Result<Chat, Arc<guanaco_chat::Error>>,
    /// All of a chat but its messages. Its `response_format` holds for plain text too.
    pub request: ChatRequest,
    pub spells_control_tokens: bool,
    sampling: Sampling,
    pub(crate) pooling: Option<Pooling>,
}

impl Generator {
    pub fn load(path: &Path, devices: &Devices, settings: &EngineSettings) -> Result<Self, Error> {
        let (model, contents) = OpenModel::open(path)?;
        Self::start(&model, contents, devices, settings)
    }

    pub fn start(
        model: &OpenModel,
        contents: Contents,
        devices: &Devices,
        settings: &EngineSettings,
    ) -> Result<Self, Error> {
        let TextModel { engine, template, sampling, pooling, .. } =
            TextModel::start(model, contents, devices, settings)?;
        Ok(Self {
            chat: template.map(|template| Chat::new(template, engine.tokenizer())).map_err(Arc::new),
            engine,
            request: ChatRequest::default(),
            spells_control_tokens: false,
            sampling,
            pooling,
        })
    }

    pub fn tokenizer(&self) -> &Tokenizer {
        self.engine.tokenizer()
    }

    pub fn context_length(&self) -> usize {
        self.engine.engine().limits().context
    }

    /// The defaults for this model.
    pub fn sampling(&self) -> &Sampling {
        &self.sampling
    }

    pub fn end_tokens(&self) -> &[u32] {
        self.engine.end_tokens()
    }

    pub fn chat(&self) -> Result<&Chat, Error> {
        self.chat.as_ref().map_err(|error| Error::new(ErrorKind::Template, error.clone()))
    }

    pub fn set_template(&mut self, template: ChatTemplate) {
        self.chat = Ok(Chat::new(template, self.tokenizer()));
    }

    /// What someone who is about to chat should be told.
    pub fn template_warning(&self) -> Option<&'static str> {
        let is_fallback =
            !self.engine.engine().is_encoder() && self.chat().is_ok_and(|chat| chat.template().is_fallback());
        is_fallback.then_some("the model has no chat template, so chats use ChatML")
    }

    /// Finds the faults in `settings` before there is a prompt.
    pub fn check(&self, settings: &ReplySettings) -> Result<(), Error> {
        settings.sampling.check(self.engine.engine().sampled_token_count()).map_err(Error::setting)?;
        StopStrings::new(settings.stop.clone()).map(drop).map_err(Error::setting)
    }

    pub fn raw_prompt(&self, text: &str) -> Result<Prompt, Error> {
        let grammar = self
            .request
            .response_format
            .grammar("json_schema", self.tokenizer())
            .map_err(|error| Error::new(ErrorKind::InvalidInput, error))?;
        let tokens = self.tokenizer().encode(text, EncodeOptions { add_special: true, parse_special: true });
        // What is appended may join up with the last token.
        let lasting = tokens.len().checked_sub(1);
        Ok(Prompt { tokens, notes: vec![], lasting, stop: None, parser: None, markers: vec![], grammar })
    }

    pub fn chat_prompt(&self, messages: &[Message]) -> Result<Prompt, Error> {
        if messages.is_empty() {
            return Err(Error::new(ErrorKind::InvalidInput, "a chat needs at least one message"));
        }
        let chat = self.chat()?;
        let prepare = |more: &[Message], add_generation_prompt| {
            let messages = [messages, more].concat();
            let request = ChatRequest { messages, add_generation_prompt, ..self.request.clone() };
            chat.prepare(&request, self.tokenizer())
        };
        let PreparedChat { tokens, parser, stop, grammar, notes, .. } =
            prepare(&[], true).map_err(|error| Error::new(ErrorKind::Template, error.problem))?;

        // A template may rewrite the opening of a reply, or even the question, once another turn follows.
        let next_turn = [Message::assistant("Yes."), Message::user("Why?")];
        let futures = [prepare(&[], false), prepare(&next_turn, true)];
        let shared =
            |future: PreparedChat| tokens.iter().zip(future.tokens).take_while(|&(&a, b)| a == b).count();
        let lasting = futures.into_iter().flatten().map(shared).min();
        Ok(Prompt {
            tokens,
            notes,
            lasting,
            stop,
            parser: Some(parser),
            markers: chat.format().marker_tokens(),
            grammar,
        })
    }

    /// `on_step` is called at least once for each step, with what is new if there is anything, and can break
    /// to end the reply.
    pub fn generate(
        &mut self,
        prompt: Prompt,
        settings: &ReplySettings,
        on_step: impl FnMut(Option<Piece<'_>>) -> ControlFlow<()>,
    ) -> Result<Outcome, Error> {
        let prompt_tokens = prompt.tokens.len();
        let constraint = prompt.grammar.map(|grammar| self.engine.grammars().compile(&grammar.lark));
        let reader = prompt.parser.map(|parser| ReplyReader::new(parser, settings.stop.clone()));
        let reader = reader.transpose().map_err(Error::setting)?;
        let anywhere = settings.stop.iter().filter(|_| reader.is_none()).cloned();
        let request = TextRequest {
            constraint: constraint.transpose().map_err(|error| Error::new(ErrorKind::InvalidInput, error))?,
            sampling: settings.sampling.clone(),
            max_tokens: settings.max_tokens,
            stop: anywhere.chain(prompt.stop.map(Into::into)).collect(),
            reader: reader.clone(),
            caching: if settings.remember { Caching::ReadWrite } else { Caching::Off },
            checkpoints: prompt.lasting.into_iter().collect(),
            markers: prompt.markers,
            spell_control_tokens: self.spells_control_tokens,
            ..TextRequest::new(prompt.tokens)
        };
        let mut stream = Stream::new(reader, on_step);
        let observe = |event| match event {
            TextEvent::Token { text, .. } | TextEvent::Tail(text) => stream.push(text),
            TextEvent::Progress { position } if position < prompt_tokens => stream.report(None),
            _ => ControlFlow::Continue(()),
        };
        let summary = self.engine.run(request, observe).map_err(Error::request)?.summary;
        let finish_reason = match summary.finish {
            Finish::EndToken(_) | Finish::GrammarEnd | Finish::StopString | Finish::Read => {
                FinishReason::Stop
            }
            Finish::MaxTokens | Finish::LineLimit | Finish::ContextFull => FinishReason::Length,
            Finish::Cancelled => FinishReason::Cancelled,
        };
        let guanaco_chat::Reply { content: text, reasoning, .. } = stream.finish();
        let Summary { cached_tokens, generated_tokens, .. } = summary;
        Ok(Outcome {
            reply: Reply { text, reasoning, finish_reason, prompt_tokens, cached_tokens, generated_tokens },
            summary,
        })
    }
}
