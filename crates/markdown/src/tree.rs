//! Writes nodes as JSON in the order they open and close, without building a tree in memory.

use std::fmt::Write;

use serde_json::Value;

/// Deeper elements are left out and their text is kept, so the page's recursion is bounded.
const MAX_DEPTH: usize = 32;

pub struct TreeWriter {
    json: String,
    depth: usize,
}

impl TreeWriter {
    pub fn new() -> Self {
        Self {
            json: "[".into(),
            depth: 0,
        }
    }

    /// `attribute` is a name and its value.
    pub fn open(&mut self, tag: &'static str, attribute: Option<(&'static str, &str)>) {
        self.depth += 1;
        if self.depth > MAX_DEPTH {
            return;
        }
        self.separate();
        let _ = match attribute {
            Some((name, value)) => {
                write!(self.json, r#"["{tag}",{{"{name}":{}}}"#, Value::from(value))
            }
            None => write!(self.json, r#"["{tag}",{{}}"#),
        };
    }

    pub fn close(&mut self) {
        if self.depth <= MAX_DEPTH {
            self.json.push(']');
        }
        self.depth -= 1;
    }

    pub fn text(&mut self, text: &str) {
        if !text.is_empty() {
            self.separate();
            let _ = write!(self.json, "{}", Value::from(text));
        }
    }

    /// An element that holds only text.
    pub fn leaf(&mut self, tag: &'static str, attribute: Option<(&'static str, &str)>, text: &str) {
        self.open(tag, attribute);
        self.text(text);
        self.close();
    }

    pub fn depth(&self) -> usize {
        self.depth
    }

    pub fn finish(self) -> String {
        self.json + "]"
    }

    fn separate(&mut self) {
        if self.json.len() > 1 {
            self.json.push(',');
        }
    }
}
