//! Charges for what minijinja does not: looking inside values. A list that holds another twice
//! over, sixty times, is cheap to build and would take for ever to compare or print.

use minijinja::value::{ValueKind, ValueOrKwargs};
use minijinja::{Error, ErrorKind, State, Value};

use super::{MAX_VALUE_DEPTH, invalid_operation};

const BYTES_PER_FUEL: usize = 64;
const ITEMS_PER_FUEL: usize = 4;

/// The size that a value would have if nothing in it were shared.
#[derive(Default)]
struct Size {
    items: usize,
    bytes: usize,
    has_live_object: bool,
}

impl Size {
    /// Charges for each item as it goes, but not for the bytes.
    fn of(state: &State, values: &[Value]) -> Result<Self, Error> {
        let mut size = Self::default();
        values
            .iter()
            .try_for_each(|value| size.add(state, value, 0))?;
        Ok(size)
    }

    fn add(&mut self, state: &State, value: &Value, depth: usize) -> Result<(), Error> {
        if depth > MAX_VALUE_DEPTH {
            return Err(ErrorKind::OutOfFuel.into());
        }
        self.bytes = self
            .bytes
            .saturating_add(value.as_str().map_or(0, str::len));
        let Some(object) = value.as_object() else {
            return Ok(());
        };
        state.consume_fuel(1)?;
        self.has_live_object |= ["::Namespace", "::Loop", "::Macro"]
            .iter()
            .any(|name| object.type_name().ends_with(name));
        for item in object.try_iter().into_iter().flatten() {
            self.items += 1;
            if self.items.is_multiple_of(ITEMS_PER_FUEL) {
                state.consume_fuel(1)?;
            }
            self.add(state, &item, depth + 1)?;
            if value.kind() == ValueKind::Map {
                self.add(
                    state,
                    &object.get_value(&item).unwrap_or_default(),
                    depth + 1,
                )?;
            }
        }
        Ok(())
    }
}

pub fn charge_bytes(state: &State, bytes: usize) -> Result<(), Error> {
    state.consume_fuel((bytes / BYTES_PER_FUEL) as u64)
}

/// Charges for reading all of `values`, `times` over.
pub fn charge_read(state: &State, values: &[Value], times: usize) -> Result<(), Error> {
    let Size { items, bytes, .. } = Size::of(state, values)?;
    charge_bytes(
        state,
        bytes
            .saturating_add(items * (BYTES_PER_FUEL / ITEMS_PER_FUEL))
            .saturating_mul(times),
    )
}

/// Checks the depth of a new container.
pub fn check_depth(state: &State, container: ValueOrKwargs) -> Result<Value, Error> {
    let container = container.into_value();
    Size::of(state, std::slice::from_ref(&container)).map(|_| container)
}

/// Checks a value on its way into a namespace. Through one of these objects, a loop could make a
/// cycle, or a chain too long to free.
pub fn check_storable(state: &State, value: Value) -> Result<Value, Error> {
    if Size::of(state, std::slice::from_ref(&value))?.has_live_object {
        return Err(invalid_operation(
            "a namespace, loop or macro cannot be stored in a namespace",
        ));
    }
    Ok(value)
}

/// Makes a list of a lazy sequence, whose depth could not be seen.
pub fn materialize(state: &State, value: Value) -> Result<Value, Error> {
    if value.kind() != ValueKind::Iterable {
        return Ok(value);
    }
    state.consume_fuel(value.len().unwrap_or(0) as u64 / 2)?;
    Ok(value.try_iter()?.collect())
}

/// Charges for the operands of the operator, filter or method `name`, and hands them back.
pub fn charge_operands(state: &State, operands: Value, name: &str) -> Result<Value, Error> {
    let values: Vec<Value> = operands.try_iter()?.collect();
    match (name, &values[..]) {
        ("==", [left, right]) => match (left.as_str(), right.as_str()) {
            (Some(left), Some(right)) => charge_bytes(state, left.len().min(right.len()))?,
            _ if left.as_object().and(right.as_object()).is_some() => {
                charge_read(state, &values, 1)?
            }
            _ => {}
        },
        // These look only at the keys of a map.
        ("in", [key, map]) | ("get" | "items" | "keys" | "values", [map, key, ..])
            if map.kind() == ValueKind::Map =>
        {
            charge_read(state, std::slice::from_ref(key), 1)?;
        }
        ("items" | "keys" | "values", [_]) => {}
        (name, [subject, arguments @ ..]) => charge_call(state, name, subject, arguments)?,
        (_, []) => {}
    }
    Ok(operands)
}

/// Arguments may be read once for each part of the subject.
pub fn charge_call(
    state: &State,
    name: &str,
    subject: &Value,
    arguments: &[Value],
) -> Result<(), Error> {
    charge_read(state, std::slice::from_ref(subject), 1)?;
    let times = match (name, subject.as_str()) {
        // It applies any other filter, with the arguments after the first.
        ("map", _) if arguments.len() > 1 => Size::of(state, std::slice::from_ref(subject))
            .map(|size| size.items.saturating_add(size.bytes))?,
        (
            "strip" | "lstrip" | "rstrip" | "trim" | "join" | "select" | "reject" | "selectattr"
            | "rejectattr",
            Some(text),
        ) => text.len(),
        ("format", Some(text)) => {
            charge_bytes(state, padding(text))?;
            text.matches(['{', '%']).count()
        }
        ("in" | "~", _) | (_, Some(_)) => 1,
        _ => subject.len().unwrap_or(1),
    };
    charge_read(state, arguments, times.max(1))
}

/// The sum of the widths and precisions in fields such as `{:>20}`.
fn padding(format: &str) -> usize {
    let fields = format
        .split('{')
        .skip(1)
        .filter_map(|rest| rest.split_once('}')?.0.split_once(':'));
    let specifications = fields.map(|(_, specification)| specification);
    let numbers = specifications.flat_map(|text| text.split(|c: char| !c.is_ascii_digit()));
    numbers
        .filter_map(|digits| digits.parse().ok())
        .fold(0, usize::saturating_add)
}
