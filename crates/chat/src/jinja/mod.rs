//! Jinja as transformers sets it up.

mod code;
mod cost;
mod filters;
mod methods;
mod operators;
mod print;
mod source;
mod tojson;

use std::error::Error as _;
use std::sync::{Arc, LazyLock};

use minijinja::{AutoEscape, Environment, ErrorKind, State, Value};

use self::code::Code;
use self::print::printable;
use crate::Error;

const MAX_PROMPT_BYTES: usize = 64 << 20;
const MAX_VALUE_DEPTH: usize = 256;
/// Enough for macros that walk a deep schema, and within a 2 MiB thread stack.
const RECURSION_LIMIT: usize = 250;

static ENVIRONMENT: LazyLock<Environment<'static>> = LazyLock::new(|| {
    let mut environment = Environment::new();
    environment.set_auto_escape_callback(|_| AutoEscape::None);
    environment.set_recursion_limit(RECURSION_LIMIT);
    environment.set_debug(false);
    environment.set_unknown_method_callback(methods::call);
    environment
        .set_formatter(|output, state, value| Ok(write!(output, "{}", printable(state, value)?)?));
    environment.add_function("raise_exception", raise_exception);
    environment.add_function("strftime_now", strftime_now);
    filters::add_to(&mut environment);
    code::add_hooks(&mut environment);
    environment
});

/// A template that is known to compile. Its code borrows from the source, so each run compiles it
/// again.
#[derive(Clone, Debug)]
pub struct Program(Arc<str>);

impl Program {
    pub fn compile(source: &str) -> Result<Self, Error> {
        let invalid = |error: minijinja::Error| Error::Syntax(error.to_string());
        let source = source::prepare(source).map_err(invalid)?;
        Code::compile(&source).map_err(invalid)?;
        Ok(Self(source.into()))
    }

    pub fn run(&self, variables: Value, fuel: u64) -> Result<String, Error> {
        let mut environment = ENVIRONMENT.clone();
        environment.set_fuel(Some(fuel));
        match Code::compile(&self.0).and_then(|code| code.run(&environment, variables)) {
            Ok(text) if text.len() > MAX_PROMPT_BYTES => Err(Error::TooLarge),
            Ok(text) => Ok(text),
            Err(error) if error.kind() == ErrorKind::OutOfFuel => Err(Error::TooLarge),
            Err(error) => match error.source().and_then(|source| source.downcast_ref()) {
                Some(Raised(message)) => Err(Error::Refused(message.clone())),
                None => Err(Error::Render(error.to_string())),
            },
        }
    }
}

/// Converts JSON, passing every string and key through `prepare`.
pub fn from_json(json: &serde_json::Value, prepare: &mut dyn FnMut(&str) -> String) -> Value {
    use serde_json::Value as Json;
    match json {
        Json::Null => ().into(),
        Json::Bool(flag) => (*flag).into(),
        Json::Number(number) => number
            .as_i128()
            .map_or_else(|| number.as_f64().into(), Value::from),
        Json::String(text) => prepare(text).into(),
        Json::Array(items) => items
            .iter()
            .map(|item| from_json(item, prepare))
            .collect::<Vec<_>>()
            .into(),
        Json::Object(fields) => Value::from_pairs(
            fields
                .iter()
                .map(|(key, value)| (prepare(key), from_json(value, prepare))),
        ),
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Raised(String);

fn raise_exception(state: &State, message: &Value) -> Result<Value, minijinja::Error> {
    let message = print::text(state, message)?;
    Err(minijinja::Error::from(ErrorKind::InvalidOperation).with_source(Raised(message)))
}

fn strftime_now(format: &str) -> Result<String, minijinja::Error> {
    jiff::fmt::strtime::format(format, &jiff::ZonedDateTime::now()).map_err(invalid_operation)
}

fn invalid_operation(problem: impl ToString) -> minijinja::Error {
    minijinja::Error::new(ErrorKind::InvalidOperation, problem.to_string())
}
