//! How much of a tool's schema constrains its calls.
//!
//! An agent sends its tools with every turn, so one awkward schema must not fail all its requests.
//! Tools that are not strict move down the levels of [`Enforcement`] instead:
//!
//! | Problem                               | Tools affected | New level                     |
//! |---------------------------------------|----------------|-------------------------------|
//! | a schema does not compile             | that one       | the first at which it does    |
//! | llguidance refuses the grammar        | all            | `Outline`, by [`after_refusal`] |
//! | the schemas overflow a single grammar | all            | `NameOnly`, by [`reply_grammar`] |

use guanaco_tokenizer::Tokenizer;
use serde_json::{Value, json};

use super::format::ReplyFormat;
use super::grammar::{self, Grammar, GrammarError, ReplySpec};
use super::request::{ChatRequest, RequestError};
use super::schema::{Schema, Strictness, WorkBudget};
use super::tool::CompiledTool;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Enforcement {
    /// Every keyword that a grammar can express.
    Full,
    /// The arguments' names and types.
    Outline,
    /// Any object.
    NameOnly,
}

impl Enforcement {
    /// Compiles `schema` at this level or the first below it that works. If that is a lower one,
    /// also returns the end of a sentence for the log, whose subject is the tool.
    pub fn compile(
        self,
        schema: &Value,
        path: &str,
        budget: &mut WorkBudget,
    ) -> Result<(Schema, Option<String>), RequestError> {
        let (mut level, mut first_problem) = (self, None);
        loop {
            let error = match level.compile_exactly(schema, path, budget) {
                Ok(compiled) => {
                    let effect = match level {
                        Self::NameOnly => "takes any arguments",
                        _ => "is constrained only by its arguments' names and types",
                    };
                    let fallback =
                        first_problem.map(|problem| format!("{effect}: `parameters`: {problem}"));
                    return Ok((compiled, fallback));
                }
                Err(error) => error,
            };
            level = match level {
                Self::Full => Self::Outline,
                Self::Outline => Self::NameOnly,
                Self::NameOnly => return Err(error),
            };
            first_problem.get_or_insert(error.problem);
        }
    }

    fn compile_exactly(
        self,
        schema: &Value,
        path: &str,
        budget: &mut WorkBudget,
    ) -> Result<Schema, RequestError> {
        let any_object = json!({"additionalProperties": true});
        // Some languages write an empty object as `[]`, or as nothing at all.
        let is_empty = *schema == json!([]) || schema == "";
        let schema = if is_empty { &Value::Bool(true) } else { schema };
        let (schema, strictness) = match self {
            Self::Full => (schema, Strictness::Lenient),
            Self::Outline => (schema, Strictness::Outline),
            Self::NameOnly => (&any_object, Strictness::Outline),
        };
        Schema::of_arguments(schema, strictness, path, budget)
    }
}

/// The grammar of a whole reply, or `None` if the reply is unconstrained.
pub fn reply_grammar(
    format: &ReplyFormat,
    spec: &ReplySpec<'_>,
    tokenizer: &Tokenizer,
) -> Result<Option<Grammar>, RequestError> {
    let problem = match grammar::for_reply(format, spec, tokenizer) {
        Err(GrammarError::ToolsOverflow(problem)) => problem,
        result => return Ok(result?),
    };
    let any =
        Enforcement::NameOnly.compile_exactly(&Value::Null, "tools", &mut WorkBudget::default())?;
    let relaxed = Vec::from_iter(spec.callable.iter().map(|tool| tool.relaxed_to(&any)));
    let spec = ReplySpec {
        callable: &Vec::from_iter(&relaxed),
        ..*spec
    };
    let fallbacks = vec![format!(
        "tools that are not strict take any arguments: {problem}"
    )];
    Ok(
        grammar::for_reply(format, &spec, tokenizer)?.map(|grammar| Grammar {
            fallbacks,
            ..grammar
        }),
    )
}

/// See [`Chat::relax_grammar`](crate::Chat::relax_grammar).
pub fn after_refusal(
    format: &ReplyFormat,
    request: &ChatRequest,
    refused: &Grammar,
    reason: &str,
    tokenizer: &Tokenizer,
) -> Option<Grammar> {
    let reply_start = refused.reply_start?;
    let tools = CompiledTool::compile_all(&request.tools, Enforcement::Outline).ok()?;
    let callable = CompiledTool::callable(&tools, request).ok()?;
    let spec = ReplySpec {
        request,
        tools: &tools,
        callable: &callable,
        reply_start,
    };
    let grammar = reply_grammar(format, &spec, tokenizer).ok()??;
    let effect =
        "tools that are not strict are constrained only by their arguments' names and types";
    (grammar.lark != refused.lark).then(|| Grammar {
        fallbacks: vec![format!("{effect}: {reason}")],
        ..grammar
    })
}
