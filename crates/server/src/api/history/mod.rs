//! Reads a conversation's JSON into typed messages. Every endpoint accepts every dialect, since
//! gateways mix them: OpenAI's chat messages, the items of its Responses API, Anthropic's blocks
//! and Gemini's parts. A client sends its whole history with every turn, so only two things are
//! refused: malformed JSON shapes, and media in the user's latest message.

mod calls;
mod content;
mod items;
mod messages;
#[cfg(test)]
mod tests;

use guanaco_chat::{ChatRequest, Message, Part, Role};
use serde_json::Value;

use self::calls::Call;
use self::content::Omitted;
use crate::error::{ApiError, Result};

/// Sets `chat.messages`, and adds a note if the model cannot be shown all that was in them.
/// `system` is the text or parts that an API keeps apart from its messages, or null. Errors about
/// `entries` are under `chat.paths.messages`.
pub fn read(system: &Value, entries: &[Value], chat: &mut ChatRequest) -> Result<()> {
    let last_user = entries.iter().rposition(|entry| entry["role"] == "user");
    let mut reader = Reader::default();
    reader.system(system)?;
    for (index, entry) in entries.iter().enumerate() {
        let at = Position {
            list: &chat.paths.messages,
            index,
            is_last: index + 1 == entries.len(),
        };
        let kind = entry["type"].as_str();
        match kind {
            _ if entry["clear_at"] == "next_user_message" && last_user > Some(index) => {}
            None if entry["role"].is_null()
                && entry["content"].is_null()
                && entry["id"].is_string() =>
            {
                reader.item("item_reference", entry, at)?;
            }
            None | Some("message") => reader.message(entry, at)?,
            Some(_) if entry["role"].is_string() && entry.get("content").is_some() => {
                reader.message(entry, at)?;
            }
            Some(kind) => reader.item(kind, entry, at)?,
        }
        reader.follows_item = kind.is_some();
    }
    if let Some(error) = reader.media_error {
        return Err(error);
    }
    chat.messages = reader.messages;
    chat.notes.extend(reader.omitted.summary());
    Ok(())
}

/// Where an entry is in the request.
#[derive(Clone, Copy)]
struct Position<'a> {
    list: &'a str,
    index: usize,
    is_last: bool,
}

impl Position<'_> {
    /// `rest` is the path within the entry, such as `.role`.
    fn error(self, rest: &str, problem: impl std::fmt::Display) -> ApiError {
        ApiError::invalid(format!("{}[{}]{rest}", self.list, self.index), problem)
    }
}

#[derive(Default)]
struct Reader {
    messages: Vec<Message>,
    /// The assistant's latest message, while later entries may still add to it.
    open_turn: Option<OpenTurn>,
    omitted: Omitted,
    /// The user's latest message has media. That is no error once the conversation has moved on.
    media_error: Option<ApiError>,
    /// In the Responses API, the reasoning, text and calls of one turn are separate items.
    follows_item: bool,
    /// Most APIs have no place for an image in a result, so agents send it on as if from the user.
    follows_result: bool,
}

#[derive(Clone, Copy)]
struct OpenTurn {
    /// In `messages`.
    index: usize,
    calls: usize,
}

impl Reader {
    /// The open turn's message, or a new one if there is none.
    fn turn(&mut self) -> (&mut Message, &mut OpenTurn) {
        self.follows_result = false;
        let turn = self.open_turn.get_or_insert_with(|| {
            self.messages
                .push(Message::new(Role::Assistant, Vec::new()));
            OpenTurn {
                index: self.messages.len() - 1,
                calls: 0,
            }
        });
        (&mut self.messages[turn.index], turn)
    }

    fn turn_has_calls(&self) -> bool {
        self.open_turn.is_some_and(|turn| turn.calls > 0)
    }

    fn add_assistant_text(&mut self, text: String, reasoning: String) {
        let parts = &mut self.turn().0.parts;
        parts.extend((!reasoning.is_empty()).then_some(Part::Reasoning(reasoning)));
        parts.extend((!text.is_empty()).then_some(Part::Text(text)));
    }

    /// Returns the call's id. A missing one is made from the call's position, so that it is the
    /// same in every request and the prompt's prefix stays cached.
    fn add_call(&mut self, call: Call, at: Position<'_>) -> String {
        let (message, turn) = self.turn();
        let id = if call.id.is_empty() {
            format!("call_{}_{}", at.index, turn.calls)
        } else {
            call.id
        };
        message
            .parts
            .push(Part::tool_call(&id, call.name, call.arguments));
        turn.calls += 1;
        id
    }

    fn add_result(&mut self, call_id: &str, name: Option<String>, text: String) {
        let result = Part::ToolResult {
            call_id: call_id.into(),
            name,
            content: vec![Part::Text(text)],
        };
        self.messages.push(Message::new(Role::Tool, vec![result]));
        (self.open_turn, self.follows_result, self.media_error) = (None, true, None);
    }

    /// For any role but the assistant and its tools.
    fn push(&mut self, message: Message) {
        // A system message between two calls does not split their turn.
        if !(message.role == Role::System && self.turn_has_calls()) {
            self.open_turn = None;
        }
        self.messages.push(message);
    }
}

/// The first of the fields that is not null.
fn first_of<'a>(object: &'a Value, keys: &[&str]) -> &'a Value {
    keys.iter()
        .map(|&key| &object[key])
        .find(|value| !value.is_null())
        .unwrap_or(&Value::Null)
}
