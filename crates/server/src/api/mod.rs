//! The APIs. Each reads its requests into a [`Request`], and has an [`Encoder`] for the replies.

pub mod anthropic;
mod embedding_format;
pub mod extras;
mod history;
pub mod metrics;
pub mod native;
pub mod openai;
mod raw_json;
mod tools;

use std::fmt::{Display, Write};
use std::hash::{BuildHasher, RandomState};
use std::time::SystemTime;

use guanaco_runtime::ModelInfo;
use serde_json::Value;

use crate::error::{ApiError, Result};
use crate::field::Field;
use crate::generation::{Choice, ChoiceUpdate, Embedded, Embeddings, Request};

pub type ReadRequest = fn(&Field<'_>, &ModelInfo) -> Result<(Request, Box<dyn Encoder>)>;

pub type ReadEmbeddings = fn(&Field<'_>, &ModelInfo) -> Result<(Embeddings, EncodeEmbeddings)>;
/// Returns JSON.
pub type EncodeEmbeddings = Box<dyn FnOnce(Embedded) -> String + Send>;

pub trait Encoder: Send {
    /// A response that is not streamed. It may have [placeholders](raw_json::placeholder), if
    /// [`body`](Self::body) fills them.
    fn response(&self, choices: &[Choice]) -> Value;

    /// The text of that response.
    fn body(&self, choices: &[Choice]) -> String {
        self.response(choices).to_string()
    }

    /// Encodes what is new in one choice of a stream.
    fn update(&mut self, update: &ChoiceUpdate<'_>, events: &mut SseBuffer);

    /// Ends a stream, after the last update of every choice.
    fn finish(&mut self, _choices: &[Choice], _events: &mut SseBuffer) {}

    /// Ends a stream that cannot go on.
    fn fail(&mut self, error: &ApiError, events: &mut SseBuffer) {
        events.data(&error.to_openai());
    }

    /// Keeps an idle stream alive.
    fn ping(&mut self, events: &mut SseBuffer) {
        events.0.push_str(":\n\n");
    }
}

/// Server-sent events that are ready to be written.
#[derive(Default)]
pub struct SseBuffer(pub String);

impl SseBuffer {
    fn data(&mut self, data: &impl Display) {
        let _ = write!(self.0, "data: {data}\n\n");
    }

    /// Names the event after the `type` in its data.
    fn named(&mut self, data: &Value) {
        let _ = writeln!(
            self.0,
            "event: {}",
            data["type"].as_str().unwrap_or_default()
        );
        self.data(data);
    }

    fn done(&mut self) {
        self.0.push_str("data: [DONE]\n\n");
    }
}

fn new_id(prefix: &str) -> String {
    let [high, low] = [0, 1].map(|half| RandomState::new().hash_one(half));
    format!("{prefix}{high:016x}{low:016x}")
}

pub fn unix_time() -> u64 {
    SystemTime::UNIX_EPOCH
        .elapsed()
        .map_or(0, |time| time.as_secs())
}

/// `object` with the fields of `more`.
fn merged(mut object: Value, more: Value) -> Value {
    if let (Value::Object(object), Value::Object(more)) = (&mut object, more) {
        object.extend(more);
    }
    object
}
