//! What a template is given beside the conversation: the date, and the settings for reasoning under
//! each of the names that templates have for them.

use serde_json::{Map, Value};

use super::effort::{self, EffortLevels};
use super::request::ChatRequest;

const DATES: [(&str, &str); 3] = [
    ("date_string", "%d %b %Y"),
    ("datetime", "%b %d %Y"),
    ("current_date", "%Y-%m-%d"),
];
/// Each variable, and its value when earlier reasoning is to be kept.
const PRESERVING: [(&str, bool); 4] = [
    ("preserve_thinking", true),
    ("clear_thinking", false),
    ("truncate_history_thinking", false),
    ("drop_thinking", false),
];

/// Today's date, in local time.
pub fn dates() -> Map<String, Value> {
    let now = jiff::ZonedDateTime::now();
    let date = |(name, format): (&str, &str)| {
        Some((
            name.into(),
            jiff::fmt::strtime::format(format, &now).ok()?.into(),
        ))
    };
    DATES.into_iter().filter_map(date).collect()
}

/// `None` leaves it to the template.
pub fn wants_reasoning(request: &ChatRequest) -> Option<bool> {
    let kwargs = &request.template_kwargs;
    let switch = effort::SWITCHES
        .iter()
        .find_map(|&name| kwargs.get(name)?.as_bool());
    let has_no_effort = kwargs
        .get(effort::VARIABLES[0])
        .is_some_and(|effort| effort == effort::NONE);
    match request.reasoning_budget {
        Some(0) => Some(false),
        _ => request
            .reasoning
            .or(switch)
            .or(has_no_effort.then_some(false)),
    }
}

/// `accepts` says whether the template renders with some variables.
pub fn for_request(
    request: &ChatRequest,
    efforts: &EffortLevels,
    accepts: impl Fn(&Map<String, Value>) -> bool,
    notes: &mut Vec<String>,
) -> Map<String, Value> {
    let mut variables = dates();
    if let Some(keeps) = request
        .template_kwargs
        .get("preserve_reasoning")
        .and_then(Value::as_bool)
    {
        variables.extend(PRESERVING.map(|(name, kept)| (name.into(), (kept == keeps).into())));
    }
    variables.extend(request.template_kwargs.clone());

    let wanted = variables.shift_remove(effort::VARIABLES[0]);
    let needs_switch = efforts.needs_switch && wanted.as_ref().is_some_and(Value::is_string);
    let reasons = wants_reasoning(request).or(needs_switch.then_some(true));
    if let Some(reasons) = reasons {
        variables.extend(effort::SWITCHES.map(|name| (name.into(), reasons.into())));
    }

    let with = |effort: &Value| {
        let mut variables = variables.clone();
        effort::VARIABLES
            .iter()
            .for_each(|&name| _ = variables.entry(name).or_insert_with(|| effort.clone()));
        variables
    };
    if let Some(off) = efforts.off.filter(|_| reasons == Some(false)) {
        return with(&off.into());
    }
    let Some(wanted) = wanted else {
        return match efforts.on().filter(|_| reasons == Some(true)) {
            Some(on) => with(&on.into()),
            None => variables,
        };
    };
    if let Some(nearest) = wanted.as_str().and_then(|wanted| efforts.nearest(wanted)) {
        if wanted != nearest && wanted != effort::NONE {
            notes.push(format!(
                "the template has no reasoning effort {wanted}, so it got \"{nearest}\""
            ));
        }
        return with(&nearest.into());
    }
    if wanted == effort::NONE {
        return variables;
    }
    // It may be a word or a number of the template's own.
    let as_given = with(&wanted);
    if accepts(&as_given) || !accepts(&variables) {
        return as_given;
    }
    notes.push(format!(
        "the template has no reasoning effort {:.40}, so it got none",
        wanted.to_string()
    ));
    variables
}
