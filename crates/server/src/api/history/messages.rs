//! Entries of a history that have a role.

use std::collections::HashSet;

use guanaco_chat::{Message, Role};
use serde_json::Value;

use super::calls::{Call, call_id, read_call, tool_name};
use super::content::{Content, add_reasoning};
use super::{Position, Reader, first_of};
use crate::error::{ApiError, Result};

/// Roles that some published template gives a meaning.
const TEMPLATE_ROLES: &[&str] = &["control", "document", "documents", "context", "observation"];
/// Gateways repeat the same reasoning under several of these, so only the first with any text is
/// read.
const REASONING_KEYS: &[&str] = &[
    "reasoning_content",
    "reasoning",
    "thinking",
    "reasoning_text",
    "reasoning_details",
    "thinking_blocks",
    "reasoning_items",
    "tool_plan",
];

impl Reader {
    pub(super) fn system(&mut self, json: &Value) -> Result<()> {
        let mut content = Content::default();
        content
            .add(json, &mut self.omitted)
            .map_err(|problem| ApiError::invalid("system", problem))?;
        if !content.text.is_empty() {
            self.push(Message::text(Role::System, content.text));
        }
        Ok(())
    }

    pub(super) fn message(&mut self, json: &Value, at: Position<'_>) -> Result<()> {
        let role = match json["role"].as_str().unwrap_or_default() {
            "system" | "developer" | "latest_reminder" => Role::System,
            "user" | "human" => Role::User,
            "assistant" | "model" | "ai" | "chatbot" => return self.assistant(json, at),
            "tool" | "function" | "ipython" => {
                self.tool(json);
                return Ok(());
            }
            role if TEMPLATE_ROLES.contains(&role) => Role::Other(role.into()),
            _ => {
                return Err(at.error(
                    ".role",
                    "must be one of system, developer, user, assistant, tool",
                ));
            }
        };
        let has_content = ["content", "parts", "images"]
            .iter()
            .any(|&key| json.get(key).is_some());
        if role == Role::User && at.is_last && !has_content {
            return Err(at.error(".content", "must be a string or a list of parts"));
        }

        let (parts, mut content, mut unreadable_at) = (parts(json, at)?, Content::default(), None);
        for (index, part) in parts.iter().enumerate() {
            match as_result(part) {
                Some(result) => self.result_block(result),
                None => self.add_part(&mut content, part, index, at)?,
            }
            if unreadable_at.is_none() && content.unreadable.is_some() {
                unreadable_at = Some(format!(".content[{index}].type"));
            }
        }
        self.add_attachments(&mut content, json);
        if role == Role::User {
            let attached = content.unreadable.filter(|_| !self.follows_result);
            self.media_error = attached.map(|what| {
                let problem =
                    format!("{what} cannot be shown to this model, which reads only text");
                at.error(unreadable_at.as_deref().unwrap_or(".images"), problem)
            });
        }
        // It may have held only results, or only settings.
        let was_empty = parts.is_empty() && (role != Role::System || has_content);
        if content.has_text || was_empty {
            self.push(Message {
                name: speaker(json),
                ..Message::text(role, content.text)
            });
        }
        Ok(())
    }

    fn assistant(&mut self, json: &Value, at: Position<'_>) -> Result<()> {
        let calls = listed_calls(json, at)?;
        let adds_calls = !calls.is_empty() && self.turn_has_calls();
        if !(adds_calls || self.follows_item || json["type"].is_string()) {
            self.open_turn = None;
        }
        self.turn().0.name = speaker(json);

        let mut reasoning = String::new();
        for &key in REASONING_KEYS {
            if reasoning.is_empty() {
                add_reasoning(&mut reasoning, &json[key], &mut self.omitted);
            }
        }
        self.add_assistant_text(String::new(), reasoning.clone());

        let listed: HashSet<&str> = calls.iter().map(|call| call.id.as_str()).collect();
        let mut content = Content::default();
        for (index, part) in parts(json, at)?.iter().enumerate() {
            if let Some(call) = as_call(part) {
                // LangChain has each call in both places.
                if !listed.contains(call_id(call)) {
                    let unnamed =
                        || at.error(&format!(".content[{index}].name"), "must be a string");
                    self.add_call(read_call(call).ok_or_else(unnamed)?, at);
                }
            } else if let Some(result) = as_result(part) {
                // The provider ran this tool, in the middle of the message.
                self.add_assistant_content(std::mem::take(&mut content), &reasoning);
                self.result_block(result);
                self.follows_result = false;
            } else {
                self.add_part(&mut content, part, index, at)?;
            }
        }
        self.add_attachments(&mut content, json);
        match (
            json["refusal"]
                .as_str()
                .or(json["audio"]["transcript"].as_str()),
            content.text.is_empty(),
        ) {
            (Some(text), true) => content.text = text.into(),
            (None, true) if json["audio"].is_object() => content.omit("audio", &mut self.omitted),
            _ => {}
        }
        self.add_assistant_content(content, &reasoning);
        for call in calls {
            self.add_call(call, at);
        }
        Ok(())
    }

    fn add_assistant_content(&mut self, content: Content, known_reasoning: &str) {
        let reasoning = if content.reasoning == known_reasoning {
            String::new()
        } else {
            content.reasoning
        };
        if !content.text.is_empty() || !reasoning.is_empty() {
            self.add_assistant_text(content.text, reasoning);
        }
    }

    fn tool(&mut self, json: &Value) {
        let content = first_of(json, &["content", "parts"]);
        let blocks = content
            .as_array()
            .and_then(|parts| parts.iter().map(as_result).collect::<Option<Vec<_>>>());
        if let Some(blocks) =
            blocks.filter(|blocks| !blocks.is_empty() && json["tool_call_id"].is_null())
        {
            return blocks
                .into_iter()
                .for_each(|block| self.result_block(block));
        }
        let mut result = Content::default();
        result.push(&Content::of_result(content, &mut self.omitted));
        self.add_attachments(&mut result, json);
        let id = first_of(json, &["tool_call_id", "call_id"])
            .as_str()
            .unwrap_or_default();
        self.add_result(
            id,
            tool_name(json).filter(|name| !name.is_empty()),
            result.text,
        );
    }

    fn result_block(&mut self, block: &Value) {
        let output = first_of(block, &["content", "output", "result", "response"]);
        let mut text = Content::of_result(output, &mut self.omitted);
        if block["is_error"] == true || block["status"] == "failed" || block["status"] == "error" {
            text.insert_str(0, "Error: ");
        }
        let id = first_of(block, &["tool_use_id", "tool_call_id"])
            .as_str()
            .unwrap_or(call_id(block));
        self.add_result(id, tool_name(block), text);
    }

    fn add_part(
        &mut self,
        content: &mut Content,
        part: &Value,
        index: usize,
        at: Position<'_>,
    ) -> Result<()> {
        content
            .add(part, &mut self.omitted)
            .map_err(|problem| at.error(&format!(".content[{index}]"), problem))
    }

    /// Ollama and OpenRouter keep images beside the content.
    fn add_attachments(&mut self, content: &mut Content, json: &Value) {
        for _ in json["images"].as_array().into_iter().flatten() {
            content.omit("an image", &mut self.omitted);
        }
    }
}

fn speaker(json: &Value) -> Option<String> {
    json["name"]
        .as_str()
        .filter(|name| !name.is_empty())
        .map(Into::into)
}

fn parts<'a>(json: &'a Value, at: Position<'_>) -> Result<&'a [Value]> {
    match first_of(json, &["content", "parts"]) {
        Value::Null => Ok(&[]),
        Value::Array(parts) => Ok(parts),
        part @ (Value::String(_) | Value::Object(_)) => Ok(std::slice::from_ref(part)),
        _ => Err(at.error(".content", "must be a string or a list of parts")),
    }
}

fn listed_calls(json: &Value, at: Position<'_>) -> Result<Vec<Call>> {
    let calls = match &json["tool_calls"] {
        Value::Array(calls) if !calls.is_empty() => calls.as_slice(),
        Value::Null | Value::Array(_) if json["function_call"]["name"].is_string() => {
            std::slice::from_ref(&json["function_call"])
        }
        Value::Null | Value::Array(_) => &[],
        _ => return Err(at.error(".tool_calls", "must be a list")),
    };
    let read = |(index, call): (usize, &Value)| {
        // A hosted tool's call has its type for a name, and what it did under that key.
        let hosted = call["type"]
            .as_str()
            .filter(|kind| !matches!(*kind, "function" | "custom"))
            .map(|kind| Call {
                id: call_id(call).into(),
                name: kind.into(),
                arguments: call[kind].clone(),
            });
        let unnamed = || {
            at.error(
                &format!(".tool_calls[{index}].function.name"),
                "must be a string",
            )
        };
        read_call(call).or(hosted).ok_or_else(unnamed)
    };
    calls.iter().enumerate().map(read).collect()
}

fn as_call(part: &Value) -> Option<&Value> {
    match part["type"].as_str() {
        Some("tool_call" | "tool-call" | "function_call" | "server_tool_call") => Some(part),
        Some(kind) => kind.ends_with("tool_use").then_some(part),
        None => Some(first_of(
            part,
            &["functionCall", "function_call", "toolUse"],
        ))
        .filter(|call| call.is_object()),
    }
}

fn as_result(part: &Value) -> Option<&Value> {
    match part["type"].as_str() {
        Some(kind) => (kind.ends_with("tool_result") || kind == "tool-result").then_some(part),
        None => Some(first_of(
            part,
            &["functionResponse", "function_response", "toolResult"],
        ))
        .filter(|result| result.is_object()),
    }
}
