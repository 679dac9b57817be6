//! A reply's text, as it grows from tokens.

use guanaco_engine::StopStrings;
use guanaco_tokenizer::{StreamDecoder, Tokenizer};

/// Grows by whole characters, and never by anything that a stop string could take back.
pub struct ReplyText<'a> {
    tokenizer: &'a Tokenizer,
    decoder: StreamDecoder,
    stops: StopStrings,
    text: String,
}

impl<'a> ReplyText<'a> {
    pub fn new(tokenizer: &'a Tokenizer, stops: StopStrings) -> Self {
        Self { tokenizer, decoder: StreamDecoder::new(), stops, text: String::new() }
    }

    /// Returns the new text, which may be none.
    pub fn push(&mut self, token: u32) -> &str {
        let start = self.text.len();
        if !self.tokenizer.is_control(token) {
            self.stops.push(&self.decoder.push(self.tokenizer.piece(token)), &mut self.text);
        }
        &self.text[start..]
    }

    /// Returns what was still held back.
    pub fn flush(&mut self) -> &str {
        let start = self.text.len();
        self.stops.push(&self.decoder.finish(), &mut self.text);
        self.stops.flush(&mut self.text);
        &self.text[start..]
    }

    pub fn has_stopped(&self) -> bool {
        self.stops.matched().is_some()
    }

    pub fn into_string(self) -> String {
        self.text
    }
}
