//! Jinja's filters and tests where minijinja's are missing or differ.

use minijinja::value::{Kwargs, Rest, ValueKind, ValueOrKwargs, from_args};
use minijinja::{Environment, Error, State, Value};

use super::print::{printable, text};
use super::{cost, methods, operators, tojson};

pub fn add_to(environment: &mut Environment<'_>) {
    minijinja_contrib::add_to_environment(environment);
    // Jinja has none of these, or not in this form, and their work is not metered.
    ["chain", "zip"]
        .into_iter()
        .for_each(|name| environment.remove_filter(name));
    ["cycler", "debug"]
        .into_iter()
        .for_each(|name| environment.remove_global(name));

    environment.add_filter(
        "center",
        |state: &State, value: &Value, width: Option<i64>| {
            methods::pad(
                state,
                &text(state, value)?,
                "center",
                width.unwrap_or(80),
                ' ',
            )
        },
    );
    environment.add_filter("d", default);
    environment.add_filter("default", default);
    environment.add_filter("e", escape);
    environment.add_filter("escape", escape);
    environment.add_filter("forceescape", |state: &mut State, value: &Value| {
        escape(state, &text(state, value)?.into())
    });
    environment.add_filter("indent", indent);
    environment.add_filter("join", join);
    // In Jinja, text that is no number gives zero.
    environment.add_filter(
        "int",
        |state: &State,
         value: &Value,
         default: Option<Value>,
         base: Option<u32>,
         kwargs: Kwargs| {
            let default = default.or(kwargs.get("default")?).unwrap_or(0.into());
            minijinja::filters::int(state, value, Some(default), base, kwargs)
        },
    );
    environment.add_filter(
        "float",
        |state: &State, value: &Value, default: Option<Value>, kwargs: Kwargs| {
            let default = default.or(kwargs.get("default")?).unwrap_or(0.0.into());
            minijinja::filters::float(state, value, Some(default), kwargs)
        },
    );
    environment.add_filter("string", |state: &State, value: &Value| {
        minijinja::filters::string(state, &printable(state, value)?)
    });
    environment.add_filter("tojson", tojson::tojson);
    environment.add_filter(
        "trim",
        |state: &State, value: &Value, chars: Option<&str>| {
            let trimmed = methods::strip(&text(state, value)?, "strip", chars).to_owned();
            Ok::<_, Error>(if value.is_safe() {
                Value::from_safe_string(trimmed)
            } else {
                trimmed.into()
            })
        },
    );
    environment.add_filter("wordcount", |text: &str| {
        text.split(|c: char| !c.is_alphanumeric() && c != '_')
            .filter(|word| !word.is_empty())
            .count()
    });
    environment.add_test("iterable", |value: &Value| {
        is_sequence(value) || value.kind() == ValueKind::Iterable
    });
    environment.add_test("callable", |value: &Value| {
        let is_macro = value
            .as_object()
            .is_some_and(|object| object.type_name().ends_with("::Macro"));
        is_macro || matches!(value.kind(), ValueKind::Plain | ValueKind::Undefined)
    });
    environment.add_test("mapping", operators::is_dict);
    environment.add_test("sequence", is_sequence);
}

pub fn escape(state: &mut State, value: &Value) -> Result<Value, Error> {
    if value.is_safe() {
        return Ok(value.clone());
    }
    let entities = [
        ('&', "&amp;"),
        ('<', "&lt;"),
        ('>', "&gt;"),
        ('\'', "&#39;"),
        ('"', "&#34;"),
    ];
    let escaped = entities
        .into_iter()
        .fold(text(state, value)?, |text, (c, entity)| {
            text.replace(c, entity)
        });
    Ok(Value::from_safe_string(escaped))
}

fn default(value: &Value, args: Rest<ValueOrKwargs>) -> Result<Value, Error> {
    let args = args.into_values();
    let (given, kwargs): (&[Value], Kwargs) = from_args(&args)?;
    let (other, if_false) = (
        given.first().or(kwargs.get("default_value")?),
        given.get(1).or(kwargs.get("boolean")?),
    );
    kwargs.assert_all_used()?;
    let is_missing =
        value.is_undefined() || (if_false.is_some_and(Value::is_true) && !value.is_true());
    Ok(if is_missing {
        other.cloned().unwrap_or("".into())
    } else {
        value.clone()
    })
}

fn indent(state: &State, value: &Value, args: Rest<ValueOrKwargs>) -> Result<String, Error> {
    let args = args.into_values();
    let (width, first, blank, kwargs): (Option<&Value>, Option<bool>, Option<bool>, Kwargs) =
        from_args(&args)?;
    let margin = match width.or(kwargs.get("width")?) {
        Some(width) if width.as_str().is_some() => width.to_string(),
        width => methods::pad(
            state,
            "",
            "ljust",
            width.map_or(Ok(4), |width| width.clone().try_into())?,
            ' ',
        )?,
    };
    let (first, blank) = (
        first.or(kwargs.get("first")?),
        blank.or(kwargs.get("blank")?),
    );
    kwargs.assert_all_used()?;
    let mut indented = String::new();
    for (index, line) in methods::lines(&(text(state, value)? + "\n"), false).enumerate() {
        let has_margin = if index == 0 {
            first == Some(true)
        } else {
            blank == Some(true) || !line.is_empty()
        };
        cost::charge_bytes(state, margin.len())?;
        indented.extend([
            if index > 0 { "\n" } else { "" },
            if has_margin { &margin } else { "" },
            line,
        ]);
    }
    Ok(indented)
}

fn join(
    state: &mut State,
    items: &Value,
    separator: Option<&Value>,
    kwargs: Kwargs,
) -> Result<String, Error> {
    let separator = separator
        .or(kwargs.get("d")?)
        .map_or(Ok(String::new()), |value| text(state, value))?;
    let items = match kwargs.get::<Option<Value>>("attribute")? {
        Some(name) => state.apply_filter(
            "map",
            &[
                items.clone(),
                Kwargs::from_iter([("attribute", name)]).into(),
            ],
        )?,
        None => items.clone(),
    };
    kwargs.assert_all_used()?;
    let texts = items
        .try_iter()?
        .map(|item| state.consume_fuel(1).and_then(|()| text(state, &item)));
    Ok(texts.collect::<Result<Vec<_>, _>>()?.join(&separator))
}

/// In Jinja, anything with a length and items.
fn is_sequence(value: &Value) -> bool {
    match value.kind() {
        ValueKind::Undefined | ValueKind::String | ValueKind::Seq | ValueKind::Map => true,
        // Sums of lists are lazy here.
        ValueKind::Iterable => value.len().is_some(),
        _ => false,
    }
}
