//! Turns the parts of a message, in any provider's dialect, into text. A part with no
//! text, such as an image, is replaced by a short note.

use std::collections::BTreeSet;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Map, Value};

use super::first_of;

/// Clients choose the names of types, so there could be any number of kinds.
const MAX_LOGGED_KINDS: usize = 8;
pub const ENCRYPTED_REASONING: &str = "encrypted reasoning";

/// Gemini, Bedrock and vLLM leave out `type`, so one of these keys serves as the type.
const TYPE_KEYS: &[&str] = &[
    "image_url",
    "audio_url",
    "video_url",
    "input_audio",
    "inline_data",
    "inlineData",
    "file_data",
    "fileData",
];
const FILE_HOLDERS: &[&str] = &[
    "source",
    "file",
    "resource",
    "inline_data",
    "inlineData",
    "file_data",
    "fileData",
];
const FILE_BYTES: &[&str] = &["data", "file_data", "blob", "base64"];
const FILE_LINKS: &[&str] = &["file_id", "file_url", "document_url", "url"];

/// The kinds of thing that the model was not shown.
#[derive(Default)]
pub struct Omitted(BTreeSet<String>);

impl Omitted {
    pub fn record(&mut self, what: &str) {
        if self.0.len() < MAX_LOGGED_KINDS {
            self.0.insert(what.into());
        }
    }

    /// The text that replaces `what`. It depends on nothing else, so the prompt's prefix stays
    /// cached.
    pub fn note(&mut self, what: &str) -> String {
        self.record(what);
        format!("[omitted: {what}, which this model cannot read]")
    }

    pub fn summary(self) -> Option<String> {
        let kinds = Vec::from_iter(self.0).join(", ");
        (!kinds.is_empty()).then(|| format!("the model was not shown: {kinds}"))
    }

    /// JSON as text, without the encrypted or binary strings in it.
    pub fn json(&mut self, value: &Value) -> String {
        self.readable(value, "").to_string()
    }

    pub fn readable(&mut self, value: &Value, key: &str) -> Value {
        match value {
            Value::String(_) if key.starts_with("encrypted_") => {
                self.note("encrypted content").into()
            }
            Value::String(text) if is_binary(text, key) => self.note("binary data").into(),
            Value::Array(items) => items.iter().map(|item| self.readable(item, key)).collect(),
            Value::Object(fields) => {
                let shown = fields.iter().filter(|(key, _)| *key != "cache_control");
                Map::from_iter(shown.map(|(key, value)| (key.clone(), self.readable(value, key))))
                    .into()
            }
            _ => value.clone(),
        }
    }
}

#[derive(Default)]
pub struct Content {
    pub text: String,
    pub reasoning: String,
    /// The first thing that a note replaced, such as "an image".
    pub unreadable: Option<String>,
    pub has_text: bool,
    /// A tool may return any JSON, which is shown as such.
    is_result: bool,
}

impl Content {
    pub fn of_result(value: &Value, omitted: &mut Omitted) -> String {
        let mut content = Self {
            is_result: true,
            ..Self::default()
        };
        content.add_nested(value, omitted);
        content.text
    }

    /// Takes a part or a list of them. The error says what is wrong with it.
    pub fn add(&mut self, value: &Value, omitted: &mut Omitted) -> Result<(), &'static str> {
        match value {
            Value::Null => {}
            Value::String(text) => self.push(text),
            Value::Array(parts)
                if !self.is_result || parts.iter().any(is_part) || is_texts(parts) =>
            {
                parts.iter().for_each(|part| self.add_nested(part, omitted));
            }
            Value::Object(_) if !self.is_result || is_part(value) => {
                return self.add_part(value, omitted);
            }
            _ if self.is_result => self.push(&omitted.json(value)),
            _ => return Err("must be a string or an object"),
        }
        Ok(())
    }

    fn add_nested(&mut self, value: &Value, omitted: &mut Omitted) {
        if self.add(value, omitted).is_err() {
            self.push(&omitted.json(value));
        }
    }

    fn add_part(&mut self, part: &Value, omitted: &mut Omitted) -> Result<(), &'static str> {
        match type_of(part) {
            "text" if part["thought"] == true => add_reasoning(&mut self.reasoning, part, omitted),
            kind
            @ ("text" | "input_text" | "output_text" | "refusal" | "logs" | "summary_text") => {
                match first_of(part, &[kind, "text", "value"]) {
                    Value::String(text) => self.push(text),
                    Value::Null if part.get("text").is_some() => {}
                    _ => return Err("must have a string `text`"),
                }
            }
            "thinking" | "reasoning" | "reasoning_text" | "reasoning_content"
            | "redacted_thinking"
                if !self.is_result =>
            {
                add_reasoning(&mut self.reasoning, part, omitted);
            }
            "image"
            | "image_url"
            | "input_image"
            | "output_image"
            | "image_file"
            | "image_embeds"
            | "computer_screenshot" => self.omit("an image", omitted),
            "audio" | "audio_url" | "input_audio" | "output_audio" | "audio_embeds" => {
                match part["transcript"].as_str() {
                    Some(transcript) => self.push(transcript),
                    None => self.omit("audio", omitted),
                }
            }
            "video" | "video_url" | "input_video" | "input_video_reference" => {
                self.omit("a video", omitted)
            }
            "document" | "document_url" | "file" | "input_file" | "container_upload"
            | "resource" | "media" | "text-plain" | "inline_data" | "inlineData" | "file_data"
            | "fileData" => {
                self.add_file(part, omitted);
            }
            "search_result" | "web_fetch_result" => {
                self.push_fields(part, &["title", "source", "url"]);
                self.add_nested(&part["content"], omitted);
            }
            "text_editor_code_execution_view_result" => match part["file_type"].as_str() {
                Some("image") => self.omit("an image", omitted),
                Some("pdf") => self.omit("a file", omitted),
                _ => self.add_nested(&part["content"], omitted),
            },
            // One without content is a compaction that failed.
            "compaction" => self.add_nested(&part["content"], omitted),
            "tool_reference" => self.push_fields(part, &["tool_name"]),
            "encrypted_content" => self.omit("encrypted content", omitted),
            // These are addressed to the server.
            "fallback" | "tool_addition" | "tool_removal" | "mcp_tool_listing" | "cachePoint" => {}
            "browser_state" | "reference" | "resource_link" => self.push(&omitted.json(part)),
            _ if self.is_result => self.push(&omitted.json(part)),
            kind => match part["text"].as_str() {
                Some(text) => self.push(text),
                None => self.omit(&format!("a part of type `{kind:.40}`"), omitted),
            },
        }
        Ok(())
    }

    fn add_file(&mut self, part: &Value, omitted: &mut Omitted) {
        let file = FILE_HOLDERS
            .iter()
            .map(|&key| &part[key])
            .find(|held| held.is_object())
            .unwrap_or(part);
        let has = |keys| !first_of(file, keys).is_null();
        if self.is_result && std::ptr::eq(file, part) && !has(FILE_BYTES) && !has(FILE_LINKS) {
            // An entry in a listing of files, say.
            return self.push(&omitted.json(part));
        }
        self.push_fields(part, &["title", "document_name", "context"]);
        self.push_fields(file, &["filename"]);
        let bytes = first_of(file, FILE_BYTES);
        let given = if file["type"] == "text" {
            bytes
        } else {
            first_of(file, &["text", "content"])
        };
        if !given.is_null() {
            return self.add_nested(given, omitted);
        }
        let declared =
            first_of(file, &["media_type", "mime_type", "mimeType", "mediaType"]).as_str();
        let encoded = bytes.as_str().unwrap_or_default();
        let (media_type, encoded) =
            data_url(encoded).unwrap_or((declared.unwrap_or_default(), encoded));
        match media_type.split('/').next() {
            Some("image") => self.omit("an image", omitted),
            Some("audio") => self.omit("audio", omitted),
            Some("video") => self.omit("a video", omitted),
            _ if media_type.ends_with("/pdf") => self.omit("a PDF", omitted),
            _ => match decoded_text(encoded) {
                Some(text) => self.push(&text),
                None => self.omit("a file", omitted),
            },
        }
    }

    pub fn omit(&mut self, what: &str, omitted: &mut Omitted) {
        self.unreadable.get_or_insert_with(|| what.into());
        self.push(&omitted.note(what));
    }

    pub fn push(&mut self, text: &str) {
        if std::mem::replace(&mut self.has_text, true) {
            self.text.push('\n');
        }
        self.text.push_str(text);
    }

    fn push_fields(&mut self, object: &Value, keys: &[&str]) {
        keys.iter()
            .filter_map(|&key| object[key].as_str())
            .for_each(|text| self.push(text));
    }
}

/// Takes text, or any nesting of the blocks that providers keep it in. Encrypted reasoning leaves
/// no note, since a model imitates what it finds in its own reasoning.
pub fn add_reasoning(reasoning: &mut String, value: &Value, omitted: &mut Omitted) {
    match value {
        Value::String(text) if reasoning.is_empty() || text.is_empty() => reasoning.push_str(text),
        Value::String(text) => reasoning.extend(["\n\n", text]),
        Value::Array(blocks) => blocks
            .iter()
            .for_each(|block| add_reasoning(reasoning, block, omitted)),
        Value::Object(_) => {
            let len = reasoning.len();
            for key in [
                "thinking",
                "reasoning",
                "reasoning_content",
                "text",
                "content",
                "summary",
            ] {
                if reasoning.len() == len {
                    add_reasoning(reasoning, &value[key], omitted);
                }
            }
            if reasoning.len() == len && !first_of(value, &["encrypted_content", "data"]).is_null()
            {
                omitted.record(ENCRYPTED_REASONING);
            }
        }
        _ => {}
    }
}

fn type_of(part: &Value) -> &str {
    let only_key = part
        .as_object()
        .filter(|fields| fields.len() == 1)
        .and_then(|fields| fields.keys().next());
    let by_key = || {
        TYPE_KEYS
            .iter()
            .copied()
            .find(|&key| part.get(key).is_some())
    };
    part["type"]
        .as_str()
        .or_else(by_key)
        .or(only_key.map(String::as_str))
        .unwrap_or("text")
}

/// Tells a part from a tool's own JSON.
fn is_part(value: &Value) -> bool {
    let is_alone = |fields: &Map<_, _>| fields.len() == 1 && value["text"].is_string();
    value["type"].is_string()
        || value.as_object().is_some_and(is_alone)
        || !first_of(value, &["inline_data", "inlineData"]).is_null()
}

fn is_texts(items: &[Value]) -> bool {
    items.iter().all(Value::is_string)
}

/// The media type and the payload of a URL that holds its own bytes.
fn data_url(text: &str) -> Option<(&str, &str)> {
    let (head, payload) = text.strip_prefix("data:")?.split_once(',')?;
    Some((head.strip_suffix(";base64")?.split(';').next()?, payload))
}

fn decoded_text(base64: &str) -> Option<String> {
    let text = guanaco_files::decode_verbatim(BASE64_STANDARD.decode(base64.trim()).ok()?).ok()?;
    (!text.is_empty() && !text.contains('\0') && !text.starts_with("%PDF")).then_some(text)
}

fn is_binary(text: &str, key: &str) -> bool {
    let is_base64 = || {
        text.bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"+/=".contains(&byte))
    };
    // A digest or an id is shorter, and may be needed.
    data_url(text).is_some()
        || ((FILE_BYTES.contains(&key) || key == "bytes") && text.len() > 64 && is_base64())
}
