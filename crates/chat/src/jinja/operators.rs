//! Operators whose meaning in Jinja is not minijinja's.

use std::fmt;
use std::sync::Arc;

use minijinja::value::{Enumerator, Object, ObjectRepr, ValueKind};
use minijinja::{Error, ErrorKind, State, Value};

use super::print::printable;
use super::{cost, invalid_operation};

pub fn is_dict_method(name: &str) -> bool {
    matches!(name, "items" | "keys" | "values" | "get" | "copy")
}

/// A method that is named but not called. Templates that look for a schema's `items` come upon one.
#[derive(Debug)]
struct Method(Value);

impl Object for Method {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Plain
    }

    fn render(self: &Arc<Self>, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "<built-in method {} of dict object>", self.0)
    }
}

/// What `select` and its like return in Jinja, which is true even if it is empty.
#[derive(Debug)]
struct Generator(Vec<Value>);

impl Object for Generator {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Seq
    }

    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        self.0.get(key.as_usize()?).cloned()
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Seq(self.0.len())
    }

    fn is_true(self: &Arc<Self>) -> bool {
        true
    }
}

pub fn generator(items: &Value) -> Result<Value, Error> {
    Ok(Value::from_object(Generator(items.try_iter()?.collect())))
}

pub fn is_dict(value: &Value) -> bool {
    value.as_object().is_some_and(|object| {
        object.repr() == ObjectRepr::Map && !object.type_name().ends_with("::Namespace")
    })
}

/// `value.name` prefers a method to a key.
pub fn attribute(value: &Value, name: &Value) -> Result<Value, Error> {
    if is_dict(value) {
        Ok(Value::from_object(Method(name.clone())))
    } else {
        item(value, name)
    }
}

/// `value[key]` prefers a key to a method.
pub fn item(value: &Value, key: &Value) -> Result<Value, Error> {
    if key.as_object().is_some() {
        return Ok(Value::UNDEFINED);
    }
    let found = value.get_item(key)?;
    let is_method =
        found.is_undefined() && is_dict(value) && key.as_str().is_some_and(is_dict_method);
    Ok(if is_method {
        Value::from_object(Method(key.clone()))
    } else {
        found
    })
}

/// The operands of `~`.
pub fn texts(state: &State, operands: Value) -> Result<Value, Error> {
    operands
        .try_iter()?
        .map(|operand| printable(state, &operand))
        .collect()
}

/// The operands of `+`. Text that is added to the result of `safe` is escaped, even without
/// auto-escaping.
pub fn summands(state: &mut State, operands: Value) -> Result<Value, Error> {
    let values = || operands.try_iter();
    if values()?.any(|value| value.kind() == ValueKind::Iterable) {
        return values()?
            .map(|value| cost::materialize(state, value))
            .collect();
    }
    if !values()?.any(|value| value.is_safe()) || values()?.any(|value| value.as_str().is_none()) {
        return Ok(operands);
    }
    values()?
        .map(|value| super::filters::escape(state, &value))
        .collect()
}

/// `%`, which also formats text.
pub fn remainder(state: &mut State, left: &Value, right: &Value) -> Result<Value, Error> {
    if left.as_str().is_some() {
        let mut arguments = if right.is_tuple() {
            right.try_iter()?.collect()
        } else {
            vec![right.clone()]
        };
        cost::charge_call(state, "format", left, &arguments)?;
        arguments.insert(0, left.clone());
        return state.apply_filter("format", &arguments);
    }
    if left.kind() != ValueKind::Number || right.kind() != ValueKind::Number {
        let problem = format!("tried to use % on {} and {}", left.kind(), right.kind());
        return Err(Error::new(ErrorKind::InvalidOperation, problem));
    }
    if !right.is_true() {
        return Err(invalid_operation("modulo by zero"));
    }
    // The result has the sign of the divisor.
    if left.is_integer() && right.is_integer() {
        let (left, right) = (
            i128::try_from(left.clone())?,
            i128::try_from(right.clone())?,
        );
        let rest = left.wrapping_rem_euclid(right);
        return Ok((if right < 0 && rest != 0 {
            rest + right
        } else {
            rest
        })
        .into());
    }
    let (left, right) = (f64::try_from(left.clone())?, f64::try_from(right.clone())?);
    let rest = left.rem_euclid(right);
    Ok((if right < 0.0 && rest != 0.0 {
        rest + right
    } else {
        rest
    })
    .into())
}
