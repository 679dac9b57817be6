use std::str::FromStr;

use guanaco_tokenizer::Exceeded;
use serde_json::{Map, Value};

use crate::{Message, Tool};

/// A chat to answer. Start from [`Default`], which has OpenAI's defaults.
#[derive(Clone, Debug)]
pub struct ChatRequest {
    pub messages: Vec<Message>,
    /// Of two with one name, the later replaces the earlier.
    pub tools: Vec<Tool>,
    pub tool_choice: ToolChoice,
    pub parallel_tool_calls: bool,
    pub response_format: ResponseFormat,
    /// Further variables for the template. `reasoning_effort` becomes the nearest that the template
    /// has.
    pub template_kwargs: Map<String, Value>,
    /// Turns reasoning on or off. `None` leaves it to `enable_thinking` in the kwargs, or to the
    /// template.
    pub reasoning: Option<bool>,
    /// The most tokens that reasoning may take. Zero turns it off.
    pub reasoning_budget: Option<usize>,
    /// Forced at the end of reasoning that runs out of budget.
    pub reasoning_budget_message: String,
    pub reasoning_format: ReasoningFormat,
    /// The limit on the whole reply. Reasoning before a forced call or a schema gets at most half
    /// of it.
    pub max_tokens: Option<usize>,
    /// Continue a last message from the assistant. The reply holds only what is added to it.
    pub continue_assistant: bool,
    /// End the prompt with the opening of the assistant's turn.
    pub add_generation_prompt: bool,
    /// Leave the last message open, whoever wrote it. This overrides the two fields above.
    pub continue_final_message: Option<Continuation>,
    /// What the caller has already left out, for
    /// [`PreparedChat::notes`](crate::PreparedChat::notes).
    pub notes: Vec<String>,
    pub paths: FieldPaths,
}

impl Default for ChatRequest {
    fn default() -> Self {
        Self {
            messages: Vec::new(),
            tools: Vec::new(),
            tool_choice: ToolChoice::Auto,
            parallel_tool_calls: true,
            response_format: ResponseFormat::Text,
            template_kwargs: Map::new(),
            reasoning: None,
            reasoning_budget: None,
            reasoning_budget_message: String::new(),
            reasoning_format: ReasoningFormat::Separate,
            max_tokens: None,
            continue_assistant: true,
            add_generation_prompt: true,
            continue_final_message: None,
            notes: Vec::new(),
            paths: FieldPaths::default(),
        }
    }
}

/// What errors call the fields that each API names differently. The default is OpenAI's chat API.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FieldPaths {
    pub messages: String,
    pub tool_choice: String,
    /// Of the schema, if there is one. An error within the schema appends its own path.
    pub response_format: String,
}

impl Default for FieldPaths {
    fn default() -> Self {
        Self {
            messages: "messages".into(),
            tool_choice: "tool_choice".into(),
            response_format: "response_format".into(),
        }
    }
}

impl ChatRequest {
    pub(crate) fn allows_parallel_calls(&self) -> bool {
        self.parallel_tool_calls && !matches!(self.tool_choice, ToolChoice::Named(_))
    }
}

/// Which part of the last message the model continues.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Continuation {
    /// Its content or, if it has none, its reasoning.
    Auto,
    Content,
    Reasoning,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum ToolChoice {
    /// Text, calls or both. A call, once opened, is valid.
    #[default]
    Auto,
    None,
    /// At least one call, and no text.
    Required,
    /// Exactly one call, of this tool.
    Named(String),
}

/// What the reply's content must be.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum ResponseFormat {
    #[default]
    Text,
    /// Any JSON object.
    JsonObject,
    JsonSchema(Value),
    /// A GBNF grammar for all that the model writes. Reasoning and calls in the output are still
    /// parsed.
    Gbnf(String),
}

/// Where reasoning goes. Parses from the values of `--reasoning-format`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ReasoningFormat {
    /// `deepseek` and `auto`: separate from the content.
    #[default]
    Separate,
    /// `none`: in the content, as the model wrote it.
    Inline,
    /// `deepseek-legacy`: in both places.
    Both,
}

impl FromStr for ReasoningFormat {
    type Err = RequestError;

    fn from_str(name: &str) -> Result<Self, RequestError> {
        match name {
            "auto" | "deepseek" => Ok(Self::Separate),
            "none" => Ok(Self::Inline),
            "deepseek-legacy" => Ok(Self::Both),
            _ => Err(RequestError::new(
                "reasoning_format",
                format!("`{name}` is not one of none, deepseek, deepseek-legacy, auto"),
            )),
        }
    }
}

/// Why a request cannot be served. It is always the client's to correct.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{field}: {problem}")]
pub struct RequestError {
    /// The path in the client's request, such as `tools[2].input_schema`. See [`FieldPaths`].
    pub field: String,
    pub problem: String,
    /// Set if the prompt went over its limit, or was cancelled.
    pub at_least_tokens: Option<usize>,
}

impl RequestError {
    pub(crate) fn new(field: impl Into<String>, problem: impl ToString) -> Self {
        Self {
            field: field.into(),
            problem: problem.to_string(),
            at_least_tokens: None,
        }
    }

    pub(crate) fn too_long(request: &ChatRequest, Exceeded { at_least }: Exceeded) -> Self {
        let problem = format_args!("the prompt is too long, with at least {at_least} tokens");
        Self {
            at_least_tokens: Some(at_least),
            ..Self::new(&request.paths.messages, problem)
        }
    }
}
