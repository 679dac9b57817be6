//! The settings for reasoning. Every provider has its own names for them, and every API takes them
//! all.

use guanaco_chat::{ChatRequest, ReasoningFormat};
use serde_json::Value;

use crate::error::Result;
use crate::field::Field;

/// `update` is an effort that the history has set, and which outranks the request's own.
pub fn read(body: &Field<'_>, update: Option<&Value>, chat: &mut ChatRequest) -> Result<()> {
    let (reasoning, thinking, think) = (
        body.get("reasoning"),
        body.get("thinking"),
        body.get("think"),
    );
    if let Some(list) = [&reasoning, &thinking]
        .into_iter()
        .find(|field| field.value.is_array())
    {
        return Err(list.error("must be an object"));
    }
    let google = [body.get("extra_body").get("google"), body.get("google")]
        .map(|field| field.get("thinking_config"));
    let google = google
        .into_iter()
        .find(Field::is_present)
        .unwrap_or(body.get("thinking_config"));

    let is_on = match thinking.get("type").optional::<&str>()? {
        Some("enabled") => Some(true),
        Some("disabled") => Some(false),
        // `adaptive` and the like leave it to the model.
        _ => None,
    };
    let switches = [
        &reasoning,
        &reasoning.get("enabled"),
        &thinking,
        &think,
        &body.get("enable_thinking"),
    ];
    let mut is_on = is_on.or(switches.iter().find_map(|field| field.value.as_bool()));

    let (plain, output) = (
        body.get("reasoning_effort"),
        body.get("output_config").object()?,
    );
    if plain.value.is_array() || plain.value.is_boolean() {
        return Err(plain.error("must be a string"));
    }
    let efforts = [
        &plain,
        &plain.get("effort"),
        &reasoning.get("effort"),
        &output.get("effort"),
        &think,
        &reasoning,
        &thinking,
        &google.get("thinking_level"),
    ];
    let mut efforts = update.into_iter().chain(efforts.map(|field| field.value));
    let effort = match efforts.find(|effort| effort.is_string() || effort.is_number()) {
        Some(Value::String(word)) => match word.to_lowercase().as_str() {
            "" | "default" | "auto" => None,
            "on" | "enabled" => {
                is_on = is_on.or(Some(true));
                None
            }
            "off" | "disable" | "disabled" => Some("none".into()),
            word => Some(word.into()),
        },
        number => number.cloned(),
    };
    let is_effort_none = effort.as_ref().is_some_and(|effort| effort == "none");
    chat.reasoning = is_on.or(is_effort_none.then_some(false)).or(chat.reasoning);
    chat.template_kwargs
        .extend(effort.map(|effort| ("reasoning_effort".into(), effort)));

    let others = [
        "reasoning_budget_tokens",
        "thinking_token_budget",
        "thinking_budget",
    ];
    let budgets = [
        thinking.get("budget_tokens"),
        reasoning.get("max_tokens"),
        google.get("thinking_budget"),
        body.get_or("thinking_budget_tokens", &others),
    ];
    if let Some(budget) = budgets.iter().find(|budget| budget.is_present()) {
        chat.reasoning_budget = budget.limit(chat.reasoning_budget)?;
    }
    let message = body.get("reasoning_budget_message");
    if message.optional::<&str>()?.is_some() {
        chat.reasoning_budget_message = message.short_texts()?.concat();
    }
    chat.reasoning_format = match body.get("reasoning_format").optional::<&str>()? {
        // Groq's names.
        Some("parsed" | "hidden") => ReasoningFormat::Separate,
        Some("raw") => ReasoningFormat::Inline,
        Some(name) => name.parse()?,
        None => chat.reasoning_format,
    };
    Ok(())
}
