//! Flattens messages into turns, and puts each tool result next to the call that it answers.

use std::collections::{HashMap, VecDeque};

use super::{Call, Turn, append_paragraph};
use crate::reply::format::ReplyFormat;
use crate::reply::request::{ChatRequest, RequestError};
use crate::{Message, Part, Role};

pub fn turns(request: &ChatRequest, format: &ReplyFormat) -> Result<Vec<Turn>, RequestError> {
    let field = &request.paths.messages;
    if request.messages.is_empty() {
        return Err(RequestError::new(field, "must have at least one message"));
    }
    let mut history = History::default();
    for (index, message) in request.messages.iter().enumerate() {
        history
            .add(message, index)
            .map_err(|problem| RequestError::new(format!("{field}[{index}]"), problem))?;
    }
    history.flush_deferred();
    for turn in history
        .turns
        .iter_mut()
        .filter(|turn| turn.role == Role::Assistant)
    {
        separate_reasoning(turn, format);
    }
    Ok(history.turns)
}

#[derive(Default)]
struct History {
    turns: Vec<Turn>,
    /// What came between calls and their results. Templates need those side by side.
    deferred: Vec<Turn>,
    pending: PendingCalls,
}

impl History {
    fn add(&mut self, message: &Message, index: usize) -> Result<(), &'static str> {
        let role = &message.role;
        let mut turn = Turn {
            name: message.name.clone(),
            ..Turn::new(role.clone(), "")
        };
        let (mut texts, mut has_results) = (Vec::new(), false);
        for part in &message.parts {
            match part {
                Part::Text(text) => texts.push(text.as_str()),
                Part::Reasoning(_) | Part::ToolCall { .. } if *role != Role::Assistant => {
                    return Err("only the assistant's messages can have reasoning or tool calls");
                }
                Part::Reasoning(text) => append_paragraph(&mut turn.reasoning, text),
                Part::ToolCall {
                    id,
                    name,
                    arguments,
                } => {
                    let id = if id.is_empty() {
                        format!("call_{index}_{}", turn.calls.len())
                    } else {
                        id.clone()
                    };
                    turn.calls.push(Call {
                        id,
                        name: name.clone(),
                        arguments: arguments.clone(),
                    });
                }
                Part::ToolResult { .. } if !matches!(role, Role::Tool | Role::User) => {
                    return Err("only a tool's or the user's messages can have tool results");
                }
                Part::ToolResult {
                    call_id,
                    name,
                    content,
                } => {
                    let result = Turn::new(Role::Tool, result_text(content)?);
                    self.add_result(Turn {
                        call_id: call_id.clone(),
                        name: name.clone(),
                        ..result
                    });
                    has_results = true;
                }
            }
        }
        turn.content = texts.join("\n");
        match role {
            _ if has_results && texts.is_empty() => {}
            Role::Assistant => {
                self.flush_deferred();
                self.pending = PendingCalls::new(&turn.calls);
                self.turns.push(turn);
            }
            Role::Tool => self.add_result(turn),
            _ if self.pending.is_empty() => self.turns.push(turn),
            _ => self.deferred.push(turn),
        }
        Ok(())
    }

    fn add_result(&mut self, mut result: Turn) {
        if !self.pending.resolve(&mut result) {
            self.flush_deferred();
        }
        self.turns.push(result);
        if self.pending.is_empty() {
            self.flush_deferred();
        }
    }

    fn flush_deferred(&mut self) {
        self.turns.append(&mut self.deferred);
    }
}

fn result_text(content: &[Part]) -> Result<String, &'static str> {
    let texts = content.iter().map(|part| match part {
        Part::Text(text) => Ok(text.as_str()),
        _ => Err("a tool result can hold only text"),
    });
    Ok(texts.collect::<Result<Vec<_>, _>>()?.join("\n"))
}

/// The calls of the assistant's latest turn that have no result yet.
#[derive(Default)]
struct PendingCalls {
    /// The id and name of each call, until it has a result. The queues hold indices into this.
    calls: Vec<Option<(String, String)>>,
    by_id: HashMap<String, VecDeque<usize>>,
    by_name: HashMap<String, VecDeque<usize>>,
    in_order: VecDeque<usize>,
    resolved: usize,
}

impl PendingCalls {
    fn new(calls: &[Call]) -> Self {
        let mut pending = Self::default();
        for (index, call) in calls.iter().enumerate() {
            pending
                .by_id
                .entry(call.id.clone())
                .or_default()
                .push_back(index);
            pending
                .by_name
                .entry(call.name.clone())
                .or_default()
                .push_back(index);
            pending.in_order.push_back(index);
            pending
                .calls
                .push(Some((call.id.clone(), call.name.clone())));
        }
        pending
    }

    fn is_empty(&self) -> bool {
        self.resolved == self.calls.len()
    }

    /// Finds a result's call by id, or else by name, or else by order, and gives the result both
    /// the call's id and its name. Returns whether there is such a call.
    fn resolve(&mut self, result: &mut Turn) -> bool {
        let queue = match &result.name {
            _ if !result.call_id.is_empty() => self.by_id.get_mut(&result.call_id),
            Some(name) => self.by_name.get_mut(name),
            None => Some(&mut self.in_order),
        };
        let Some(queue) = queue else { return false };
        let call =
            std::iter::from_fn(|| queue.pop_front()).find_map(|index| self.calls[index].take());
        let Some((id, name)) = call else { return false };
        (result.call_id, result.name) = (id, Some(name));
        self.resolved += 1;
        true
    }
}

/// Moves reasoning that a client sent back within the content to where templates look for it.
fn separate_reasoning(turn: &mut Turn, format: &ReplyFormat) {
    let Some(style) = format.reasoning else {
        return;
    };
    if let Some(rest) = turn
        .content
        .trim_start()
        .strip_prefix(style.open.trim_start())
    {
        let closed = rest.split_once(style.close);
        let (reasoning, content) = closed.unwrap_or((rest, ""));
        turn.closes_reasoning = closed.is_some();
        (turn.reasoning, turn.content) = (reasoning.trim().into(), content.trim_start().into());
    }
    let channels = format.syntax().channels.iter();
    for header in channels.flat_map(|channels| channels.refused) {
        for text in [&mut turn.content, &mut turn.reasoning] {
            *text = text.replace(header, " ");
        }
    }
}
