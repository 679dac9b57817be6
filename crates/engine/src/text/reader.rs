//! Parses a chat's reply, and ends its answer at a stop string.

use std::sync::Arc;

use guanaco_chat::{ReplyEvent, ReplyParser};

use super::stop::StopStrings;
use crate::sampling::SettingError;

/// A [`ReplyParser`] with stop strings. They apply to the answer, and not to reasoning or tool
/// calls.
///
/// The engine reads a reply with one copy, to stop decoding at the token that completes a stop
/// string. The receiver of the text reads it with another, which cuts the answer at the same place.
#[derive(Clone, Debug)]
pub struct ReplyReader {
    parser: ReplyParser,
    stops: StopStrings,
    /// How many bytes of content the parser has reported.
    content_len: usize,
    /// The content so far ends with inline reasoning, and perhaps the white space that sets it off.
    follows_reasoning: bool,
}

impl ReplyReader {
    pub fn new(parser: ReplyParser, stop: impl Into<Arc<[String]>>) -> Result<Self, SettingError> {
        Ok(Self {
            parser,
            stops: StopStrings::new(stop)?,
            content_len: 0,
            follows_reasoning: false,
        })
    }

    pub fn push(&mut self, text: &str) -> Vec<ReplyEvent> {
        let parsed = self.parser.push(text);
        if self.has_stops() {
            self.cut(parsed)
        } else {
            parsed
        }
    }

    /// Ends the reply and gives up whatever was held back.
    pub fn finish(&mut self) -> Vec<ReplyEvent> {
        let parsed = self.parser.finish();
        let mut events = self.cut(parsed);
        self.release(&mut events);
        events
    }

    /// Whether the text so far ends within reasoning.
    pub fn is_reasoning(&self) -> bool {
        self.parser.is_reasoning()
    }

    pub(super) fn has_stops(&self) -> bool {
        !self.stops.is_empty()
    }

    pub(super) fn matched(&self) -> Option<&str> {
        self.stops.matched()
    }

    fn cut(&mut self, parsed: Vec<ReplyEvent>) -> Vec<ReplyEvent> {
        let mut events = Vec::new();
        for event in parsed {
            match event {
                _ if self.matched().is_some() => break,
                ReplyEvent::Content(mut text) => {
                    let inline_len = self
                        .parser
                        .inline_reasoning_end()
                        .saturating_sub(self.content_len);
                    self.content_len += text.len();
                    let answer = text.split_off(inline_len.min(text.len()));
                    if !text.is_empty() {
                        self.release(&mut events);
                        add_content(&mut events, text);
                        self.follows_reasoning = true;
                    }
                    self.answer(&answer, &mut events);
                }
                other => {
                    self.release(&mut events);
                    events.push(other);
                }
            }
        }
        events
    }

    fn answer(&mut self, text: &str, events: &mut Vec<ReplyEvent>) {
        let answer = if self.follows_reasoning {
            text.trim_start()
        } else {
            text
        };
        self.follows_reasoning &= answer.is_empty();
        let mut certain = text[..text.len() - answer.len()].to_owned();
        self.stops.push(answer, &mut certain);
        add_content(events, certain);
    }

    /// No stop string reaches across reasoning or a call.
    fn release(&mut self, events: &mut Vec<ReplyEvent>) {
        let mut held = String::new();
        self.stops.flush(&mut held);
        add_content(events, held);
    }
}

fn add_content(events: &mut Vec<ReplyEvent>, text: String) {
    match events.last_mut() {
        Some(ReplyEvent::Content(last)) => *last += &text,
        _ if text.is_empty() => {}
        _ => events.push(ReplyEvent::Content(text)),
    }
}
