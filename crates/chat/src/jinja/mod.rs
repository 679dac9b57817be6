//! Jinja as transformers sets it up.

mod methods;
mod tojson;

use std::error::Error as _;

use minijinja::syntax::SyntaxConfig;
use minijinja::value::ValueKind;
use minijinja::{AutoEscape, Environment, ErrorKind, State, Value};

use crate::Error;

const NAME: &str = "template";
const MAX_PROMPT_BYTES: usize = 64 << 20;
const MAX_VALUE_DEPTH: usize = 256;
const BYTES_PER_FUEL: u64 = 64;
/// Enough for macros that walk a deep schema, and within a 2 MiB thread stack.
const RECURSION_LIMIT: usize = 250;

#[derive(Clone, Debug)]
pub struct Program(Environment<'static>);

impl Program {
    pub fn compile(source: &str) -> Result<Self, Error> {
        let invalid = |error: minijinja::Error| Error::Syntax(error.to_string());
        let mut environment = Environment::new();
        environment.set_syntax(
            SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build().map_err(invalid)?,
        );
        environment.set_auto_escape_callback(|_| AutoEscape::None);
        environment.set_recursion_limit(RECURSION_LIMIT);
        environment.set_debug(false);
        environment.set_unknown_method_callback(methods::call);
        environment.set_formatter(|output, state, value| Ok(write!(output, "{}", printable(state, value)?)?));
        environment.add_filter("string", |state: &State, value: &Value| {
            minijinja::filters::string(state, &printable(state, value)?)
        });
        environment.add_filter("tojson", tojson::tojson);
        environment.add_function("raise_exception", raise_exception);
        environment.add_function("strftime_now", strftime_now);
        environment
            .add_test("iterable", |value: &Value| is_sequence(value) || value.kind() == ValueKind::Iterable);
        environment.add_test("sequence", is_sequence);
        environment
            .add_template_owned(NAME, without_generation_tags(&source.replace("\r\n", "\n")))
            .map_err(invalid)?;
        Ok(Self(environment))
    }

    pub fn run(&self, variables: Value, fuel: u64) -> Result<String, Error> {
        let mut environment = self.0.clone();
        environment.set_fuel(Some(fuel));
        match environment.get_template(NAME).and_then(|template| template.render(variables)) {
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
        Json::Number(number) => number.as_i128().map_or_else(|| number.as_f64().into(), Value::from),
        Json::String(text) => prepare(text).into(),
        Json::Array(items) => items.iter().map(|item| from_json(item, prepare)).collect::<Vec<_>>().into(),
        Json::Object(fields) => {
            Value::from_pairs(fields.iter().map(|(key, value)| (prepare(key), from_json(value, prepare))))
        }
    }
}

/// `{% generation %}` marks the assistant's text for training. In a prompt it is only a scope.
fn without_generation_tags(source: &str) -> String {
    let rewrite = |after_opening: &str| {
        let tag = after_opening.split_once("%}").map_or("", |(tag, _)| tag);
        match tag.trim_matches(['-', '+']).trim() {
            "generation" | "endgeneration" => after_opening.replacen("generation", "with", 1),
            _ => after_opening.to_owned(),
        }
    };
    source.split("{%").map(rewrite).collect::<Vec<_>>().join("{%")
}

/// minijinja prints everything as Python does, except very large and very small floats.
fn printable(state: &State, value: &Value) -> Result<Value, minijinja::Error> {
    if value.is_number() && !value.is_integer() {
        return Ok(tojson::python_float(value.clone().try_into()?).into());
    }
    if value.as_object().is_some() {
        pay_for_printing(state, value, 0)?;
    }
    Ok(value.clone())
}

/// minijinja charges afterwards, which is too late for a list that holds the same list many times over.
fn pay_for_printing(state: &State, value: &Value, depth: usize) -> Result<(), minijinja::Error> {
    if depth > MAX_VALUE_DEPTH {
        return Err(ErrorKind::OutOfFuel.into());
    }
    state.consume_fuel(1 + value.as_str().map_or(0, str::len) as u64 / BYTES_PER_FUEL)?;
    match value.kind() {
        ValueKind::Seq | ValueKind::Iterable => {
            value.try_iter()?.try_for_each(|item| pay_for_printing(state, &item, depth + 1))
        }
        ValueKind::Map => value.try_iter()?.try_for_each(|key| {
            pay_for_printing(state, &key, depth + 1)?;
            pay_for_printing(state, &value.get_item(&key)?, depth + 1)
        }),
        _ => Ok(()),
    }
}

/// In Jinja, anything with a length and items.
fn is_sequence(value: &Value) -> bool {
    match value.kind() {
        ValueKind::Undefined | ValueKind::String | ValueKind::Seq | ValueKind::Map => true,
        // Slices and sums of lists are lazy here.
        ValueKind::Iterable => value.len().is_some(),
        _ => false,
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Raised(String);

fn raise_exception(message: &Value) -> Result<Value, minijinja::Error> {
    Err(minijinja::Error::from(ErrorKind::InvalidOperation).with_source(Raised(message.to_string())))
}

fn strftime_now(format: &str) -> Result<String, minijinja::Error> {
    jiff::fmt::strtime::format(format, &jiff::ZonedDateTime::now()).map_err(invalid_operation)
}

fn invalid_operation(problem: impl ToString) -> minijinja::Error {
    minijinja::Error::new(ErrorKind::InvalidOperation, problem.to_string())
}
