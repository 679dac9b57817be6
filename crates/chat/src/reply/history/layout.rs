//! Rewrites a conversation into what a template can render. Each rewrite of a message depends only
//! on what comes before it, as far as possible, so that a longer conversation keeps the prompt's
//! prefix.

use std::collections::{HashMap, VecDeque};

use guanaco_tokenizer::Tokenizer;
use serde_json::{Value, json};

use super::capabilities::{content, reasoned_parts};
use super::{Call, Capabilities, ToolPlace, Turn, append_paragraph, spaced_json};
use crate::reply::format::ReplyFormat;
use crate::reply::formats::CallFormat;
use crate::reply::tool::CompiledTool;
use crate::{Role, escape};

/// Each is tried when the template refuses the one before.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Layout {
    /// Roles, tools and calls as they are, as far as the template's capabilities allow.
    Native,
    /// The user speaks first, and then the user and the assistant take turns.
    Alternating,
    /// Alternating, and with tools, calls and results written out as text.
    ToolsAsText,
    /// The same, and all in one message from the user.
    Transcript,
}

impl Layout {
    /// For the log: what this layout loses.
    pub fn loss(self) -> Option<&'static str> {
        match self {
            Self::Native | Self::Alternating => None,
            Self::ToolsAsText => Some("tools, calls and results are written out as text"),
            Self::Transcript => Some("the history is written out in one message"),
        }
    }
}

/// The messages to give the template, already [escaped](escape), and the tools if it takes them
/// beside the messages.
pub fn lay_out(
    messages: &[Turn],
    tools: &[CompiledTool],
    format: &ReplyFormat,
    mut capabilities: Capabilities,
    layout: Layout,
    tokenizer: &Tokenizer,
) -> (Vec<Value>, Option<Vec<Value>>) {
    if format.is_generic || matches!(layout, Layout::ToolsAsText | Layout::Transcript) {
        capabilities.tool_place = ToolPlace::Text;
        (
            capabilities.supports_tool_calls,
            capabilities.supports_tool_results,
        ) = (false, false);
    }
    capabilities.supports_tool_calls &= !format.syntax().writes_history;
    capabilities.supports_later_system_messages &= layout == Layout::Native;

    let escaped = messages.iter().map(|message| {
        let is_assistant = message.role == Role::Assistant && layout != Layout::Transcript;
        message.escaped(tokenizer, is_assistant)
    });
    let mut messages = place_system_messages(escaped, capabilities);
    if let Some(shape) = format.syntax().shape_id {
        shape_ids(&mut messages, shape);
    }
    let declarations = (!tools.is_empty()).then(|| {
        declare(
            tools,
            &mut messages,
            capabilities.tool_place,
            format.calls,
            tokenizer,
        )
    });
    if !capabilities.supports_system_role
        && messages
            .first()
            .is_some_and(|first| first.role == Role::System)
    {
        messages[0].role = Role::User;
        if messages.get(1).is_some_and(|next| next.role == Role::User) {
            let question = messages.remove(1);
            append_paragraph(&mut messages[0].content, &question.content);
        }
    }
    if capabilities.supports_tool_calls && !capabilities.supports_parallel_tool_calls {
        messages = one_call_at_a_time(messages);
    }
    order_results(&mut messages);
    let mut messages = write_out_tool_use(messages, format.calls, capabilities);
    if layout != Layout::Native {
        messages = alternate(messages);
    }
    if layout == Layout::Transcript && messages.len() > 1 {
        messages = vec![transcript(&messages)];
    }
    let adapted = messages
        .into_iter()
        .flat_map(|message| match message.calls.is_empty() {
            true => vec![message],
            false => format.calls.adapt(message),
        });
    let messages = adapted.map(|message| to_json(message, capabilities));
    (messages.collect(), declarations.flatten())
}

/// Puts the tools in the system message, or else returns their declarations.
fn declare(
    tools: &[CompiledTool],
    messages: &mut Vec<Turn>,
    place: ToolPlace,
    format: &dyn CallFormat,
    tokenizer: &Tokenizer,
) -> Option<Vec<Value>> {
    if matches!(place, ToolPlace::Tools | ToolPlace::XmlTools) {
        return Some(tools.iter().map(|tool| tool.declaration.clone()).collect());
    }
    if messages
        .first()
        .is_none_or(|first| first.role != Role::System)
    {
        messages.insert(0, Turn::new(Role::System, ""));
    }
    let functions = tools
        .iter()
        .map(|tool| escape::json(&tool.declaration["function"], tokenizer));
    if place == ToolPlace::SystemMessage {
        let list = spaced_json(&functions.collect());
        messages[0].extra.insert("tools".into(), list.into());
    } else {
        append_paragraph(&mut messages[0].content, &describe(functions, format));
    }
    None
}

/// Gives each call an id that the template takes, and each result that of its call.
fn shape_ids(messages: &mut [Turn], shape: fn(&str, &str, usize) -> String) {
    let (mut shaped, mut count) = (HashMap::<String, VecDeque<String>>::new(), 0);
    for message in messages {
        if message.role == Role::Assistant {
            shaped = HashMap::new();
        }
        for call in &mut message.calls {
            let id = shape(&call.id, &call.name, count);
            let given = std::mem::replace(&mut call.id, id.clone());
            shaped.entry(given).or_default().push_back(id);
            count += 1;
        }
        if message.role == Role::Tool {
            let name = message.name.as_deref().unwrap_or_default();
            let id = shaped
                .get_mut(&message.call_id)
                .and_then(VecDeque::pop_front);
            message.call_id = id.unwrap_or_else(|| shape(&message.call_id, name, count));
        }
    }
}

/// Joins the opening system messages. A later one that the template cannot show becomes a user
/// message, or is added to a tool's result: a user's turn there would make templates drop the
/// reasoning before it.
fn place_system_messages(
    messages: impl ExactSizeIterator<Item = Turn>,
    capabilities: Capabilities,
) -> Vec<Turn> {
    let mut placed: Vec<Turn> = Vec::with_capacity(messages.len());
    for message in messages {
        match placed.last_mut() {
            Some(last) if message.role == Role::System => match last.role {
                Role::System => append_paragraph(&mut last.content, &message.content),
                _ if capabilities.supports_later_system_messages => placed.push(message),
                Role::Tool => append_paragraph(&mut last.content, &message.content),
                _ => placed.push(Turn::new(Role::User, message.content)),
            },
            _ => placed.push(message),
        }
    }
    placed
}

/// Gives each call a message of its own, followed by its result.
fn one_call_at_a_time(messages: Vec<Turn>) -> Vec<Turn> {
    let mut split = Vec::with_capacity(messages.len());
    let mut messages = messages.into_iter().peekable();
    while let Some(mut message) = messages.next() {
        if message.calls.len() < 2 {
            split.push(message);
            continue;
        }
        let mut results: Vec<_> =
            std::iter::from_fn(|| messages.next_if(|next| next.role == Role::Tool))
                .map(Some)
                .collect();
        let indices: HashMap<String, usize> = results
            .iter()
            .flatten()
            .enumerate()
            .map(|(index, result)| (result.call_id.clone(), index))
            .collect();
        for call in std::mem::take(&mut message.calls) {
            let result = indices
                .get(&call.id)
                .and_then(|&index| results[index].take());
            let first = std::mem::replace(&mut message, Turn::new(Role::Assistant, ""));
            split.push(Turn {
                calls: vec![call],
                ..first
            });
            split.extend(result);
        }
        split.extend(results.into_iter().flatten());
    }
    split
}

/// Most templates show no ids, so only its order ties a result to its call.
fn order_results(messages: &mut [Turn]) {
    for turn in messages.chunk_by_mut(|_, next| next.role == Role::Tool) {
        let Some((caller, results)) = turn.split_first_mut() else {
            continue;
        };
        let indices: HashMap<&str, usize> = caller
            .calls
            .iter()
            .map(|call| call.id.as_str())
            .zip(0..)
            .collect();
        results.sort_by_key(|result| {
            indices
                .get(result.call_id.as_str())
                .copied()
                .unwrap_or(usize::MAX)
        });
    }
}

/// Turns into text the calls and results that the template would drop or refuse.
fn write_out_tool_use(
    messages: Vec<Turn>,
    format: &dyn CallFormat,
    capabilities: Capabilities,
) -> Vec<Turn> {
    let mut written: Vec<Turn> = Vec::with_capacity(messages.len());
    let (mut follows_call, mut follows_result) = (false, false);
    for mut message in messages {
        let is_result = message.role == Role::Tool;
        if !is_result {
            follows_call = !message.calls.is_empty();
        }
        if !capabilities.supports_tool_calls && !message.calls.is_empty() {
            let calls = format.write(&std::mem::take(&mut message.calls));
            if !message.content.is_empty() {
                message.content += format.syntax().before_calls;
            }
            message.content += &escape::hide_end_of_reasoning(&calls);
        }
        if is_result && !(capabilities.supports_tool_results && follows_call) {
            let text = format!("<tool_response>\n{}\n</tool_response>", message.content);
            match written.last_mut().filter(|_| follows_result) {
                Some(last) => append_paragraph(&mut last.content, &text),
                None => written.push(Turn::new(Role::User, text)),
            }
        } else {
            written.push(message);
        }
        follows_result = is_result;
    }
    written
}

fn alternate(messages: Vec<Turn>) -> Vec<Turn> {
    let mut turns: Vec<Turn> = Vec::with_capacity(messages.len());
    for mut message in messages {
        if matches!(message.role, Role::Other(_)) {
            message.role = Role::User;
        }
        match turns.last_mut() {
            Some(last)
                if last.role == message.role
                    && last.role != Role::Tool
                    && last.calls.is_empty() =>
            {
                append_paragraph(&mut last.content, &message.content);
                append_paragraph(&mut last.reasoning, &message.reasoning);
                last.calls = message.calls;
                continue;
            }
            // Calls and results do not count as the assistant's turn.
            Some(last)
                if message.role == Role::User
                    && (last.role == Role::Tool || !last.calls.is_empty()) =>
            {
                turns.push(Turn::new(Role::Assistant, ""));
            }
            _ => {}
        }
        turns.push(message);
    }
    let first_turn = usize::from(
        turns
            .first()
            .is_some_and(|first| first.role == Role::System),
    );
    if turns
        .get(first_turn)
        .is_none_or(|first| first.role != Role::User)
    {
        turns.insert(first_turn, Turn::new(Role::User, ""));
    }
    turns
}

fn transcript(messages: &[Turn]) -> Turn {
    let mut text = String::new();
    for message in messages
        .iter()
        .filter(|message| !message.content.is_empty())
    {
        append_paragraph(&mut text, message.role.name());
        text.extend([":\n", &message.content]);
    }
    Turn::new(Role::User, text)
}

fn describe(functions: impl Iterator<Item = Value>, format: &dyn CallFormat) -> String {
    let functions = Vec::from_iter(functions.map(|function| function.to_string()));
    let example = format.write(&[Call {
        id: String::new(),
        name: "TOOL_NAME".into(),
        arguments: [("PARAMETER".into(), "VALUE".into())].into_iter().collect(),
    }]);
    format!(
        "You can use these tools:\n{}\n\nTo use one, write this and wait for its result:\n{example}\n\n\
         If no tool is needed, answer in plain text.",
        functions.join("\n")
    )
}

/// Templates test whether a key is present, so none is there without a value.
fn to_json(mut message: Turn, capabilities: Capabilities) -> Value {
    if capabilities.needs_text
        && message.role == Role::Assistant
        && message.calls.is_empty()
        && message.content.is_empty()
    {
        message.content.push(' ');
    }
    let mut json = json!({"role": message.role.name(), "content": content(&message.content, capabilities.needs_parts)});
    if capabilities.needs_reasoning_as_part && !message.reasoning.is_empty() {
        json["content"] = reasoned_parts(&message.reasoning, &message.content);
    }
    for (key, value) in message.extra {
        json[key] = value;
    }
    if !message.reasoning.is_empty()
        || (capabilities.needs_reasoning && message.role == Role::Assistant)
    {
        json["reasoning_content"] = message.reasoning.into();
    }
    if let Some(name) = message.name {
        json["name"] = name.into();
    }
    if message.role == Role::Tool {
        json["tool_call_id"] = message.call_id.into();
    }
    if !message.calls.is_empty() {
        let call = |call: Call| {
            let arguments = Value::from(call.arguments);
            let arguments = if capabilities.needs_argument_text {
                arguments.to_string().into()
            } else {
                arguments
            };
            json!({"id": call.id, "type": "function", "function": {"name": call.name, "arguments": arguments}})
        };
        json["tool_calls"] = message.calls.into_iter().map(call).collect();
    }
    json
}
