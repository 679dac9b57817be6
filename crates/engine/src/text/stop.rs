//! Ends streamed text at a stop string, however the tokens divide it.

use std::sync::Arc;

use crate::sampling::SettingError;

/// Passes text through, holding back whatever may turn out to begin a stop string.
#[derive(Clone, Debug)]
pub struct StopStrings {
    stops: Arc<[String]>,
    held: String,
    matched: Option<usize>,
}

impl StopStrings {
    pub fn new(stops: impl Into<Arc<[String]>>) -> Result<Self, SettingError> {
        let stops = stops.into();
        if stops.iter().any(String::is_empty) {
            return Err(SettingError {
                field: "stop",
                expected: "some text".into(),
                value: "empty".into(),
            });
        }
        Ok(Self {
            stops,
            held: String::new(),
            matched: None,
        })
    }

    pub(super) fn is_empty(&self) -> bool {
        self.stops.is_empty()
    }

    /// Appends to `out` what is now known to come before any stop string.
    ///
    /// The first stop string to be completed wins, and of those that end together the longest.
    pub fn push(&mut self, text: &str, out: &mut String) {
        if self.matched.is_some() {
            return;
        }
        for character in text.chars() {
            self.held.push(character);
            let complete = self
                .stops
                .iter()
                .enumerate()
                .filter(|(_, stop)| self.held.ends_with(stop.as_str()));
            if let Some((index, stop)) = complete.max_by_key(|(_, stop)| stop.len()) {
                self.held.truncate(self.held.len() - stop.len());
                self.matched = Some(index);
                return self.flush(out);
            }
        }
        let mut starts = self.held.char_indices().map(|(start, _)| start);
        let open = starts.find(|&start| {
            self.stops
                .iter()
                .any(|stop| stop.starts_with(&self.held[start..]))
        });
        out.extend(self.held.drain(..open.unwrap_or(self.held.len())));
    }

    /// Appends what was held back, once the text has ended.
    pub fn flush(&mut self, out: &mut String) {
        out.extend(self.held.drain(..));
    }

    pub fn matched(&self) -> Option<&str> {
        self.matched.map(|index| self.stops[index].as_str())
    }
}
