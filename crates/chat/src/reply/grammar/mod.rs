//! Grammars that constrain a reply: its tool calls, its JSON schema and its reasoning budget.

mod gbnf;
pub mod lark;
pub mod members;
pub mod values;
mod writer;

use guanaco_tokenizer::Tokenizer;
use serde_json::{Value, json};

use self::lark::{Lark, ReasoningBudget, SPACE, either};
use self::values::{Json, Values};
pub use self::writer::{Answer, Writer};
use super::format::{ReplyFormat, ReplyStart};
use super::request::{ChatRequest, RequestError, ResponseFormat, ToolChoice};
use super::schema::Schema;
use super::tool::CompiledTool;
use super::variables::wants_reasoning;

/// Default reasoning budgets in tokens, before a forced call and before an answer with a schema.
const REASONING_BEFORE_CALL: usize = 2048;
const REASONING_BEFORE_SCHEMA: usize = 8192;

/// A grammar for llguidance. It names control tokens by id, and leaves the end of the reply to the
/// engine.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Grammar {
    pub lark: String,
    /// The part of the request to name if llguidance refuses the grammar.
    pub field: String,
    /// For the log: the tools whose schemas are only partly enforced, and why.
    pub fallbacks: Vec<String>,
    /// Where the prompt left the model, so that a chat's grammar can be rebuilt without rendering
    /// the prompt again. `None` for a grammar that tools have no part in.
    pub(super) reply_start: Option<ReplyStart>,
}

impl Grammar {
    /// For a completion that is JSON and nothing else. `path` is what errors call the schema.
    pub fn from_json_schema(schema: &Value, path: &str) -> Result<Self, RequestError> {
        let mut lark = Lark::new(&[]);
        let json = response_json(&mut lark, schema, path)?;
        let lark = lark.finish(&format!("{SPACE} {json}"));
        Ok(Self {
            lark,
            field: path.into(),
            fallbacks: Vec::new(),
            reply_start: None,
        })
    }

    /// Translates llama.cpp's notation. The tokenizer resolves the tokens that it names.
    pub fn from_gbnf(source: &str, tokenizer: &Tokenizer) -> Result<Self, RequestError> {
        let lark = gbnf::to_lark(source, tokenizer)
            .map_err(|problem| RequestError::new("grammar", problem))?;
        Ok(Self {
            lark,
            field: "grammar".into(),
            fallbacks: Vec::new(),
            reply_start: None,
        })
    }
}

impl ResponseFormat {
    /// For a completion, which has no template or tools. `path` is what errors call the schema.
    pub fn grammar(
        &self,
        path: &str,
        tokenizer: &Tokenizer,
    ) -> Result<Option<Grammar>, RequestError> {
        match self {
            Self::Text => Ok(None),
            Self::JsonObject => {
                Grammar::from_json_schema(&json!({"type": "object"}), path).map(Some)
            }
            Self::JsonSchema(schema) => Grammar::from_json_schema(schema, path).map(Some),
            Self::Gbnf(source) => Grammar::from_gbnf(source, tokenizer).map(Some),
        }
    }
}

pub struct ReplySpec<'a> {
    pub request: &'a ChatRequest,
    pub tools: &'a [CompiledTool],
    pub callable: &'a [&'a CompiledTool],
    pub reply_start: ReplyStart,
}

pub type GrammarResult<T> = Result<T, GrammarError>;

pub enum GrammarError {
    /// The tools' schemas do not fit in one grammar.
    ToolsOverflow(String),
    Request(RequestError),
}

impl From<RequestError> for GrammarError {
    fn from(error: RequestError) -> Self {
        Self::Request(error)
    }
}

impl From<GrammarError> for RequestError {
    fn from(error: GrammarError) -> Self {
        match error {
            GrammarError::ToolsOverflow(problem) => Self::new("tools", problem),
            GrammarError::Request(error) => error,
        }
    }
}

/// The grammar of a whole reply, or `None` if the reply is unconstrained.
pub(super) fn for_reply(
    format: &ReplyFormat,
    spec: &ReplySpec<'_>,
    tokenizer: &Tokenizer,
) -> GrammarResult<Option<Grammar>> {
    let request = spec.request;
    let format_path = request.paths.response_format.as_str();
    let reasoning_budget = if wants_reasoning(request) == Some(false) {
        Some(0)
    } else {
        request.reasoning_budget
    };
    let is_forced = matches!(
        request.tool_choice,
        ToolChoice::Required | ToolChoice::Named(_)
    );
    let mut lark = Lark::new(&format.controls);
    let json = match &request.response_format {
        ResponseFormat::Gbnf(_) if is_forced => {
            return Err(RequestError::new(
                "grammar",
                "cannot be combined with a `tool_choice` that forces a call",
            )
            .into());
        }
        ResponseFormat::Gbnf(source) => return Ok(Some(Grammar::from_gbnf(source, tokenizer)?)),
        ResponseFormat::Text => None,
        ResponseFormat::JsonObject => Some(response_json(
            &mut lark,
            &json!({"type": "object"}),
            format_path,
        )?),
        ResponseFormat::JsonSchema(schema) => Some(response_json(&mut lark, schema, format_path)?),
    };
    let may_reason = format.has_reasoning()
        && matches!(
            spec.reply_start,
            ReplyStart::Undecided | ReplyStart::Reasoning
        );
    let field = match json {
        Some(_) => format_path,
        None if !spec.tools.is_empty() => "tools",
        None if may_reason && reasoning_budget.is_some() => "reasoning_budget",
        None => return Ok(None),
    };

    let default_budget = if is_forced {
        Some(REASONING_BEFORE_CALL)
    } else {
        json.as_ref().map(|_| REASONING_BEFORE_SCHEMA)
    };
    let half = default_budget
        .and(request.max_tokens)
        .map(|tokens| tokens / 2);
    let budget = [reasoning_budget.or(default_budget), half]
        .into_iter()
        .flatten()
        .min();
    let budget = budget.map(|tokens| ReasoningBudget {
        tokens,
        message: &request.reasoning_budget_message,
    });
    let has_json = json.is_some() && !is_forced;
    let answer = match json {
        _ if is_forced => Answer::None,
        Some(json) => Answer::Json(json),
        None => Answer::Text,
    };
    let mut writer = Writer {
        lark,
        format,
        spec,
        answer,
        budget,
        schemas: Vec::new(),
    };
    let call = writer.any_call(|lark, tool| match has_json {
        true => format.calls.call_beside_json_grammar(lark, tool),
        false => format.calls.call_grammar(lark, tool),
    })?;
    let start = format.calls.reply_grammar(&mut writer, call.as_deref())?;
    let lark = if call.is_some() && may_reason && budget.is_some() {
        writer.lark.finish_after(&either(writer.schemas), &start)
    } else {
        writer.lark.finish(&start)
    };
    let fallbacks = spec
        .callable
        .iter()
        .filter_map(|tool| tool.fallback.clone())
        .collect();
    Ok(Some(Grammar {
        lark,
        field: field.into(),
        fallbacks,
        reply_start: Some(spec.reply_start),
    }))
}

fn response_json(lark: &mut Lark<'_>, schema: &Value, field: &str) -> Result<String, RequestError> {
    let schema = Schema::of_answer(schema, field)?;
    let json = Values::new(lark, &schema, &Json).value(schema.root);
    json.map_err(|problem| RequestError::new(field, problem))
}
