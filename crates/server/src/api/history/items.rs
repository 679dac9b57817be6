//! The items of the Responses API, other than messages. The use of any tool, whoever ran it,
//! becomes a call and a result.

use guanaco_chat::{Message, Role};
use serde_json::{Map, Value};

use super::calls::{Call, call_id, read_call, tool_name};
use super::content::{Content, ENCRYPTED_REASONING, add_reasoning};
use super::{Position, Reader, first_of};
use crate::error::Result;

/// Where an item for a hosted tool keeps what came of it.
const OUTCOME_KEYS: &[&str] = &["output", "outputs", "result", "results", "error", "status"];
const BOOKKEEPING_KEYS: &[&str] = &[
    "type",
    "id",
    "call_id",
    "caller",
    "agent",
    "execution",
    "container_id",
    "fingerprint",
];

impl Reader {
    pub(super) fn item(&mut self, kind: &str, item: &Value, at: Position<'_>) -> Result<()> {
        match kind {
            "reasoning" => {
                let mut reasoning = String::new();
                add_reasoning(&mut reasoning, item, &mut self.omitted);
                if !reasoning.is_empty() {
                    self.add_assistant_text(String::new(), reasoning);
                }
            }
            "function_call" | "custom_tool_call" => {
                self.add_call(
                    read_call(item).ok_or_else(|| at.error(".name", "must be a string"))?,
                    at,
                );
            }
            "agent_message" => {
                let text = Content::of_result(&item["content"], &mut self.omitted);
                let author = item["author"].as_str().unwrap_or("another agent");
                self.push(Message::text(
                    Role::User,
                    format!("Message from {author}:\n{text}"),
                ));
                self.media_error = None;
            }
            "compaction_trigger" if at.is_last => {
                return Err(at.error(
                    "",
                    "is not supported: the server does not compact; ask for a summary",
                ));
            }
            // These are addressed to the server.
            "additional_tools" | "configuration_update" | "compaction_trigger" => {}
            "item_reference" if item["id"].as_str().is_some_and(|id| id.starts_with("rs_")) => {
                self.omitted.record(ENCRYPTED_REASONING);
            }
            "item_reference" => self.omit_item("a reference to a stored item"),
            "compaction" | "compaction_summary" => {
                self.omit_item("an encrypted summary of earlier messages")
            }
            "mcp_list_tools"
            | "mcp_approval_request"
            | "mcp_approval_response"
            | "current_time_reminder"
            | "reasoning_deadline" => {
                let text = format!("{kind}: {}", Value::from(self.own_fields(item, &[])));
                self.push(Message::text(Role::System, text));
            }
            "tool_search_output" => {
                let tools = item["tools"].as_array().into_iter().flatten();
                let names: Vec<_> = tools.filter_map(|tool| tool["name"].as_str()).collect();
                self.output(kind, item, format!("Tools found: {}", names.join(", ")));
            }
            _ if kind.ends_with("_output") => {
                let text = Content::of_result(first_of(item, OUTCOME_KEYS), &mut self.omitted);
                self.output(kind, item, text);
            }
            _ if kind.ends_with("_call") || kind == "program" => self.built_in_call(kind, item, at),
            _ => self.omit_item(&format!("an item of type `{kind:.40}`")),
        }
        Ok(())
    }

    fn output(&mut self, kind: &str, item: &Value, text: String) {
        let id = if kind == "local_shell_call_output" {
            call_id(item)
        } else {
            item["call_id"].as_str().unwrap_or_default()
        };
        self.add_result(id, tool_name(item), text);
    }

    fn built_in_call(&mut self, kind: &str, item: &Value, at: Position<'_>) {
        let given = ["arguments", "action", "operation"].map(|key| (key, &item[key]));
        let arguments = match given
            .into_iter()
            .find(|&(key, value)| value.is_object() || (key == "arguments" && value.is_string()))
        {
            Some((_, given)) => given.clone(),
            None => self.own_fields(item, OUTCOME_KEYS).into(),
        };
        let name = tool_name(item).unwrap_or_else(|| kind.trim_end_matches("_call").into());
        let id = self.add_call(
            Call {
                id: call_id(item).into(),
                name,
                arguments,
            },
            at,
        );
        // With a `call_id`, the output is an item of its own.
        if item.get("call_id").is_none() && kind != "tool_search_call" {
            let text = if kind == "image_generation_call" && item["result"].is_string() {
                self.omitted.note("an image")
            } else {
                Content::of_result(first_of(item, OUTCOME_KEYS), &mut self.omitted)
            };
            self.add_result(&id, None, text);
            self.follows_result = false;
        }
    }

    fn own_fields(&mut self, item: &Value, except: &[&str]) -> Map<String, Value> {
        let fields = item
            .as_object()
            .into_iter()
            .flatten()
            .filter(|(key, value)| {
                !value.is_null()
                    && !BOOKKEEPING_KEYS.contains(&key.as_str())
                    && !except.contains(&key.as_str())
            });
        fields
            .map(|(key, value)| (key.clone(), self.omitted.readable(value, key)))
            .collect()
    }

    fn omit_item(&mut self, what: &str) {
        let note = self.omitted.note(what);
        self.push(Message::text(Role::System, note));
    }
}
