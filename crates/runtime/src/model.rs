//! A model before its worker starts, and what requests know about it afterwards.

use std::sync::Arc;
use std::time::SystemTime;

use guanaco_chat::{Chat, ChatRequest, ChatTemplate};
use guanaco_engine::{Grammars, Pooling, Sampling, TextEngine};
use guanaco_tokenizer::Tokenizer;

use crate::error::{Error, Result};
use crate::health::Health;

/// A model on its devices. Adjust its fields, then start a [`Runtime`](crate::Runtime) with it.
pub struct LoadedModel {
    pub engine: TextEngine,
    /// A broken template fails only chats.
    pub template: Result<ChatTemplate, guanaco_chat::Error>,
    /// The one that the file names. A server offers no embeddings without one.
    pub pooling: Option<Pooling>,
    pub defaults: Defaults,
    pub description: Description,
    pub health: Health,
}

/// Values for the options that a request leaves out.
pub struct Defaults {
    pub sampling: Sampling,
    pub max_tokens: Option<usize>,
    pub stop: Vec<String>,
    pub ignore_eos: bool,
    pub cache_prompt: bool,
    pub spell_control_tokens: bool,
    /// In a fill-in-the-middle prompt, the suffix comes before the prefix.
    pub suffix_first: bool,
    /// As `--embd-normalize`.
    pub embd_normalize: i64,
    /// All of a chat but its messages. Its `response_format` applies to plain prompts too.
    pub chat: ChatRequest,
}

impl Default for Defaults {
    fn default() -> Self {
        Self {
            sampling: Sampling::default(),
            max_tokens: None,
            stop: vec![],
            ignore_eos: false,
            cache_prompt: true,
            spell_control_tokens: false,
            suffix_first: false,
            embd_normalize: 2,
            chat: ChatRequest::default(),
        }
    }
}

#[derive(Default)]
pub struct Description {
    /// What replies call the model.
    pub name: String,
    pub aliases: Vec<String>,
    pub path: String,
    pub architecture: String,
    pub trained_context: usize,
    pub parameters: u64,
    pub bytes: u64,
    pub placement: Placement,
}

#[derive(Default)]
pub struct Placement {
    /// Device names, separated by commas.
    pub device: String,
    pub description: String,
    pub threads: usize,
    /// By device.
    pub weight_bytes: Vec<(String, u64)>,
    /// Those caused by flags. The devices' own are in the worker's [`Status`](crate::Status).
    pub fallbacks: Vec<String>,
}

/// The read-only half of a model, which any thread uses to prepare requests.
pub struct ModelInfo {
    pub tokenizer: Arc<Tokenizer>,
    pub grammars: Arc<Grammars>,
    chat: Result<Chat, Arc<guanaco_chat::Error>>,
    pub pooling: Option<Pooling>,
    pub defaults: Defaults,
    pub description: Description,
    /// False for a model that only embeds or reranks.
    pub generates: bool,
    /// Whether its tokens see later ones.
    pub is_encoder: bool,
    pub context: usize,
    /// Zero unless the engine was given numbered slots.
    pub slots: usize,
    /// Token ids must be below this.
    pub vocab_size: usize,
    pub embedding_size: usize,
    /// In Unix time.
    pub loaded_at: u64,
}

impl LoadedModel {
    pub fn new(engine: TextEngine, template: Result<ChatTemplate, guanaco_chat::Error>) -> Self {
        Self {
            engine,
            template,
            pooling: None,
            defaults: Defaults::default(),
            description: Description::default(),
            health: Health::default(),
        }
    }

    /// What someone who is about to chat should be told.
    pub fn template_warning(&self) -> Option<&'static str> {
        let is_fallback = self.engine.engine().generates()
            && self.template.as_ref().is_ok_and(ChatTemplate::is_fallback);
        is_fallback.then_some("the model has no chat template, so chats use ChatML")
    }

    /// Finds the faults in the defaults that would otherwise fail every request.
    pub fn check_defaults(&self) -> Result<()> {
        self.defaults
            .sampling
            .check(self.engine.engine().vocab_size())?;
        if let Some(grammar) = self
            .defaults
            .chat
            .response_format
            .grammar("json_schema", self.engine.tokenizer())?
        {
            let compiled = self.engine.grammars().compile(&grammar.lark);
            compiled.map_err(|cause| Error::Grammar {
                field: grammar.field,
                cause,
            })?;
        }
        Ok(())
    }

    pub(crate) fn split(self) -> (TextEngine, ModelInfo, Health) {
        let Self {
            engine: text,
            template,
            pooling,
            defaults,
            description,
            health,
        } = self;
        let (engine, tokenizer) = (text.engine(), text.tokenizer());
        let model = ModelInfo {
            tokenizer: tokenizer.clone(),
            grammars: text.grammars().clone(),
            chat: template
                .map(|template| Chat::new(template, tokenizer))
                .map_err(Arc::new),
            pooling,
            defaults,
            description,
            generates: engine.generates(),
            is_encoder: engine.is_encoder(),
            context: engine.limits().context,
            slots: engine.slot_count(),
            vocab_size: engine.vocab_size(),
            embedding_size: engine.hidden_size(),
            loaded_at: SystemTime::UNIX_EPOCH
                .elapsed()
                .map_or(0, |time| time.as_secs()),
        };
        (text, model, health)
    }
}

impl ModelInfo {
    pub fn name(&self) -> &str {
        &self.description.name
    }

    pub fn chat(&self) -> Result<&Chat> {
        self.chat
            .as_ref()
            .map_err(|error| Error::BrokenTemplate(error.clone()))
    }

    /// Checks that the context holds a prompt of `tokens`, and `room` more.
    pub fn check_length(&self, tokens: usize, room: usize, field: &str) -> Result<()> {
        if tokens == 0 {
            return Err(Error::EmptyPrompt {
                field: field.into(),
            });
        }
        if tokens + room > self.context {
            return Err(self.too_long(tokens, true, field));
        }
        Ok(())
    }

    /// A count that is not exact is a lower bound.
    pub fn too_long(&self, tokens: usize, is_exact: bool, field: &str) -> Error {
        Error::PromptTooLong {
            field: field.into(),
            tokens,
            is_exact,
            context: self.context,
        }
    }
}
