//! The library's options. Start from `default()` and set what you need.

use guanaco_chat::ChatRequest;
use guanaco_engine::SamplingOverrides;
use guanaco_graph::PlanOptions;
use guanaco_runtime::load::{EngineSettings, OpenModel};
use guanaco_runtime::{GenerationOptions, ModelInfo};

use crate::conversation::Message;
use crate::error::{Error, parse_json};
use crate::tool::{Tool, ToolChoice};

/// How to load a [`Model`](crate::Model).
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct LoadOptions {
    /// A device's name, such as `CPU` or `Vulkan0`, in any letter case, or several with commas
    /// between. `None` takes the best. What does not fit runs on the CPU, with a warning.
    pub device: Option<String>,
    /// The most tokens in a prompt and its reply together. `None` or zero takes the model's own
    /// limit, which costs no memory until it is used.
    pub context_length: Option<usize>,
    /// `None` or zero chooses a number for this machine.
    pub threads: Option<usize>,
    /// Fails rather than run any part of the model in a slower way than was asked for.
    pub strict: bool,
    /// Takes hub models from the local cache only.
    pub offline: bool,
    /// How many conversations stay cached, so that their next turn needs prefill only for what is
    /// new. Set it to the number that take turns. `None` or zero keeps the latest.
    pub conversations: Option<usize>,
}

impl LoadOptions {
    pub(crate) fn engine_settings(&self, model: &OpenModel) -> EngineSettings {
        EngineSettings {
            plan: PlanOptions {
                threads: self.threads.filter(|&count| count > 0),
                ..PlanOptions::default()
            },
            context: self.context_length.filter(|&length| length > 0),
            cache: model.conversation_cache(self.conversations.unwrap_or(1)),
            strict: self.strict,
        }
    }
}

/// How to generate a [`Reply`](crate::Reply).
///
/// A sampling option left at `None` takes the value that the model's file recommends, or else the
/// one given here.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct GenerateOptions {
    /// The most tokens to generate. `None` goes on until the model stops or the context is full.
    pub max_tokens: Option<usize>,
    /// The reply ends just before the first of these. A chat's reasoning may hold them.
    pub stop: Vec<String>,
    /// Higher is more varied; zero always takes the likeliest token. 0.8.
    pub temperature: Option<f32>,
    /// Keeps this many of the likeliest tokens; zero keeps all. 40.
    pub top_k: Option<usize>,
    /// Keeps the likeliest tokens that together have this probability. 0.95.
    pub top_p: Option<f32>,
    /// Keeps tokens at least this fraction as likely as the likeliest. 0.05.
    pub min_p: Option<f32>,
    /// Above 1, discourages tokens that are among the latest. 1.
    pub repeat_penalty: Option<f32>,
    /// Makes sampling repeatable. `None` differs from call to call.
    pub seed: Option<u64>,
    /// The tools that the model may call in a chat.
    pub tools: Vec<Tool>,
    /// Whether it has to call one of them.
    pub tool_choice: ToolChoice,
    /// What the answer must look like.
    pub response_format: ResponseFormat,
    /// Asks for [`Reply::logprobs`](crate::Reply::logprobs), each with this many of the likeliest
    /// tokens.
    pub logprobs: Option<usize>,
}

impl GenerateOptions {
    pub(crate) fn to_runtime(&self, model: &ModelInfo) -> GenerationOptions {
        let overrides = SamplingOverrides {
            temperature: self.temperature,
            top_k: self.top_k,
            top_p: self.top_p,
            min_p: self.min_p,
            repeat_penalty: self.repeat_penalty,
            seed: Some(self.seed),
            ..SamplingOverrides::default()
        };
        GenerationOptions {
            sampling: overrides.apply(&model.defaults.sampling),
            max_tokens: self.max_tokens,
            stop: self.stop.clone(),
            logprobs: self.logprobs.map(|top| top.min(model.vocab_size)),
            ..GenerationOptions::new(&model.defaults)
        }
    }

    pub(crate) fn chat_request(&self, messages: &[Message]) -> Result<ChatRequest, Error> {
        let tools = self
            .tools
            .iter()
            .enumerate()
            .map(|(index, tool)| tool.to_chat(index));
        Ok(ChatRequest {
            messages: messages.iter().map(Message::to_chat).collect(),
            tools: tools.collect::<Result<_, _>>()?,
            tool_choice: self.tool_choice.to_chat(),
            response_format: self.response_format.to_chat()?,
            max_tokens: self.max_tokens,
            ..ChatRequest::default()
        })
    }
}

/// A constraint on a reply. Tokens that would break it are never sampled, so only a reply that is
/// cut short can fail to match it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum ResponseFormat {
    /// Anything.
    #[default]
    Text,
    /// Any JSON object.
    JsonObject,
    /// JSON that matches this JSON schema, which is given as text.
    JsonSchema(String),
    /// Text that matches this GBNF grammar.
    Grammar(String),
}

impl ResponseFormat {
    pub(crate) const FIELD: &str = "response_format";

    pub(crate) fn to_chat(&self) -> Result<guanaco_chat::ResponseFormat, Error> {
        Ok(match self {
            Self::Text => guanaco_chat::ResponseFormat::Text,
            Self::JsonObject => guanaco_chat::ResponseFormat::JsonObject,
            Self::JsonSchema(text) => {
                guanaco_chat::ResponseFormat::JsonSchema(parse_json(text, Self::FIELD)?)
            }
            Self::Grammar(source) => guanaco_chat::ResponseFormat::Gbnf(source.clone()),
        })
    }
}
