//! Splits a reply into reasoning, content and tool calls as it is generated.

pub mod cursor;
mod events;
pub mod markup;
pub mod misplaced;
pub mod value;

use std::sync::Arc;

use guanaco_tokenizer::Tokenizer;

use self::cursor::{Cursor, ParseError};
use self::events::Output;
pub use self::events::{Reply, ReplyEvent, ToolCall};
use self::markup::Markup;
use super::format::{ReplyFormat, ReplyStart};
use super::formats::CallFormat;
use super::ids::CallIds;
use super::request::ReasoningFormat;
use super::tool::CompiledTool;

/// Unfinished markup is read again once it has grown by this fraction, which keeps the total work
/// linear.
const RETRY_FRACTION: usize = 16;

#[derive(Debug)]
pub(crate) struct ParserConfig {
    pub format: ReplyFormat,
    pub tools: Vec<CompiledTool>,
    pub parallel: bool,
    pub reasoning_format: ReasoningFormat,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum State {
    /// Nothing but white space yet, in the reply or since its reasoning.
    Start {
        may_reason: bool,
    },
    Reasoning,
    Content,
    /// At a call, or at the header of a message.
    Markup,
    /// At this start of what may be a call without its opener.
    Untagged(&'static str),
    /// Within reasoning, at this marker, which may start the calls that end the reply.
    CallInReasoning(&'static str),
}

/// Reads one reply. However its text is cut into pieces, the events add up to the same [`Reply`].
///
/// Feed it the text of [`piece`](Self::piece) for each token, then call [`finish`](Self::finish).
///
/// A call is reported only when it is whole, because a stream cannot take one back: a call that is
/// malformed, cut off or not permitted comes out as content instead, exactly as it was written.
#[derive(Clone, Debug)]
pub struct ReplyParser {
    config: Arc<ParserConfig>,
    state: State,
    pending: String,
    /// How long the pending markup must be before it is read again.
    retry_len: usize,
    output: Output,
}

impl ReplyParser {
    pub(crate) fn new(config: Arc<ParserConfig>, reply_start: ReplyStart, ids: CallIds) -> Self {
        let mut output = Output::new(config.reasoning_format, ids);
        let state = match reply_start {
            ReplyStart::Reasoning => State::Reasoning,
            ReplyStart::MidContent => State::Content,
            _ if config.format.syntax().channels.is_some() => State::Markup,
            ReplyStart::Undecided | ReplyStart::Answer => State::Start { may_reason: true },
        };
        if state == State::Reasoning && config.reasoning_format == ReasoningFormat::Both {
            output.open_reasoning(config.format.reasoning.map_or("", |style| style.open));
        }
        Self {
            config,
            state,
            pending: String::new(),
            retry_len: 0,
            output,
        }
    }

    /// For a prompt that ends with a marker, after which white space is only layout.
    pub(crate) fn skip_space(&mut self) {
        self.output.skip_space();
    }

    /// The bytes to feed for a token. Control tokens that mark reasoning or calls in this format
    /// give their text, and the parser takes them out again. Other control tokens, and those that
    /// end a reply, give none.
    pub fn piece<'a>(&self, tokenizer: &'a Tokenizer, token: u32) -> &'a [u8] {
        let is_marker = || {
            self.config
                .format
                .controls
                .iter()
                .any(|&(_, id)| id == token)
        };
        let is_hidden =
            tokenizer.is_end_of_generation(token) || (tokenizer.is_control(token) && !is_marker());
        if is_hidden {
            &[]
        } else {
            tokenizer.piece(token)
        }
    }

    pub fn push(&mut self, text: &str) -> Vec<ReplyEvent> {
        self.pending.push_str(text);
        self.advance(false);
        if self.state == State::Content && self.config.tools.is_empty() {
            self.output.release_space();
        }
        self.output.take_events()
    }

    /// Ends the reply and flushes whatever was held back.
    pub fn finish(&mut self) -> Vec<ReplyEvent> {
        self.advance(true);
        // If an invalid call has ended reasoning that was never closed, the reply would otherwise
        // be empty.
        self.output
            .emit_unclosed_call(self.config.format.syntax().closer);
        if self.output.calls() == 0 {
            self.output.release_space();
        }
        self.output.take_events()
    }

    /// Reads a whole reply at once.
    pub fn parse(mut self, text: &str) -> Reply {
        self.push(text).into_iter().chain(self.finish()).collect()
    }

    /// How many calls have been reported. If any, the reply's finish reason is `tool_calls`.
    pub fn calls(&self) -> usize {
        self.output.calls()
    }

    /// Whether the text so far ends within reasoning.
    pub fn is_reasoning(&self) -> bool {
        matches!(self.state, State::Reasoning | State::CallInReasoning(_))
    }

    /// How many bytes of the content reported so far lead up to the end of its latest inline
    /// reasoning.
    pub fn inline_reasoning_end(&self) -> usize {
        self.output.inline_end
    }

    fn advance(&mut self, ended: bool) {
        let mut pending = std::mem::take(&mut self.pending);
        let mut rest = pending.as_str();
        while !rest.is_empty() {
            let before = self.state;
            let used = match self.state {
                State::Start { may_reason } => self.read_start(rest, may_reason, ended),
                State::Reasoning => self.read_reasoning(rest, ended),
                State::Content => self.read_content(rest, ended),
                _ if rest.len() < self.retry_len && !ended => 0,
                State::Markup => self.read_markup(rest, ended),
                State::Untagged(start) => self.read_untagged(rest, start, ended),
                State::CallInReasoning(start) => self.read_call_in_reasoning(rest, start, ended),
            };
            rest = &rest[used..];
            if used == 0 && self.state == before {
                break;
            }
        }
        pending.drain(..pending.len() - rest.len());
        self.pending = pending;
    }

    fn may_call(&self) -> bool {
        !self.config.tools.is_empty() && (self.config.parallel || self.output.calls() == 0)
    }

    fn read_start(&mut self, text: &str, may_reason: bool, ended: bool) -> usize {
        let space = text.len() - text.trim_start().len();
        if space > 0 {
            self.output.content(&text[..space]);
            return space;
        }
        let format = &self.config.format;
        let reasoning = format
            .reasoning
            .filter(|_| may_reason)
            .map(|style| style.open);
        for marker in reasoning.iter().chain(format.wrappers) {
            match Cursor::new(text, ended).eat(marker) {
                Ok(false) => continue,
                Ok(true) if Some(*marker) == reasoning => {
                    self.output.open_reasoning(marker);
                    self.state = State::Reasoning;
                }
                Ok(true) => self.output.skip_space(),
                Err(_) => return 0,
            }
            return marker.len();
        }
        self.state = match format.syntax() {
            syntax if syntax.openers.is_empty() && self.may_call() => State::Markup,
            syntax if syntax.starts_with_name && self.may_call() => State::Untagged(""),
            _ => State::Content,
        };
        0
    }

    fn read_reasoning(&mut self, text: &str, ended: bool) -> usize {
        let format = &self.config.format;
        let close = format.reasoning.map_or("", |style| style.close);
        let (syntax, mut markers) = (format.syntax(), vec![close]);
        if format.calls_from_reasoning() && self.may_call() {
            markers.extend([syntax.openers, syntax.bare_starts].concat());
        }
        markers.extend(syntax.channels.iter().flat_map(|channels| channels.breaks));
        let (len, marker) = text_before(text, &markers, ended);
        self.output.reasoning(&text[..len]);
        let Some(marker) = marker else { return len };
        if marker != close && syntax.channels.is_none() {
            self.state = State::CallInReasoning(marker);
            return len;
        }
        self.output.close_reasoning(close);
        if syntax.channels.is_none() {
            self.state = State::Start { may_reason: false };
            return len + close.len();
        }
        self.state = State::Markup;
        len
    }

    fn read_content(&mut self, text: &str, ended: bool) -> usize {
        let format = &self.config.format;
        let syntax = format.syntax();
        let openers = match &syntax.channels {
            Some(channels) => channels.breaks,
            None if self.may_call() => syntax.openers,
            None => &[],
        };
        // A control token that is out of place has no text to show.
        let mut markers = [openers, format.wrappers].concat();
        markers.extend(format.controls.iter().map(|&(marker, _)| marker));
        let bare_starts = if self.may_call() {
            syntax.bare_starts
        } else {
            &[]
        };
        markers.extend(bare_starts);
        let (len, marker) = text_before(text, &markers, ended);
        self.output.content(&text[..len]);
        match marker {
            Some(marker) if openers.contains(&marker) => self.state = State::Markup,
            Some(marker) if bare_starts.contains(&marker) => self.state = State::Untagged(marker),
            Some(marker) => return len + marker.len(),
            None => {}
        }
        len
    }

    /// Leaves unfinished markup for later.
    fn wait(&mut self, text: &str) -> usize {
        self.retry_len = text.len() + text.len() / RETRY_FRACTION;
        0
    }

    fn read_untagged(&mut self, text: &str, start: &str, ended: bool) -> usize {
        let ParserConfig {
            format,
            tools,
            parallel,
            ..
        } = &*self.config;
        let mut cursor = Cursor::new(text, ended);
        let calls = misplaced::untagged(
            &mut cursor,
            format.calls,
            tools,
            self.output.is_at_line_start(),
        );
        let len = match calls {
            Err(ParseError::Incomplete) if !ended => return self.wait(text),
            Ok(calls) if *parallel || calls.len() == 1 => {
                calls.into_iter().for_each(|call| self.output.call(call));
                cursor.position()
            }
            _ => {
                self.output.content(start);
                start.len()
            }
        };
        (self.state, self.retry_len) = (State::Content, 0);
        len
    }

    fn read_call_in_reasoning(&mut self, text: &str, start: &str, ended: bool) -> usize {
        let ParserConfig {
            format,
            tools,
            parallel,
            ..
        } = &*self.config;
        let close = format.reasoning.map_or("", |style| style.close);
        let mut cursor = Cursor::new(text, ended);
        let calls = misplaced::to_the_end(&mut cursor, format.calls, tools, *parallel);
        // The grammar ends reasoning at its marker, even within what looks like an argument.
        let is_wrong = matches!(calls, Err(ParseError::Invalid));
        let closed = text[..if is_wrong {
            cursor.position()
        } else {
            text.len()
        }]
            .find(close);
        let len = cursor.position().max(start.len());
        match calls {
            Err(ParseError::Incomplete) if !ended && closed.is_none() => self.wait(text),
            Ok(calls) if closed.is_none() => {
                self.output.close_reasoning(close);
                calls.into_iter().for_each(|call| self.output.call(call));
                (self.state, self.retry_len) = (State::Content, 0);
                len
            }
            _ => {
                let len = closed.map_or(len, |closed| closed.min(len));
                if format.syntax().openers.contains(&start) {
                    self.output.start_unclosed_call();
                }
                self.output.reasoning(&text[..len]);
                (self.state, self.retry_len) = (State::Reasoning, 0);
                len
            }
        }
    }

    fn read_markup(&mut self, text: &str, ended: bool) -> usize {
        let format = &self.config.format;
        let tools = if self.may_call() {
            &self.config.tools[..]
        } else {
            &[]
        };
        let mut cursor = Cursor::new(text, ended);
        let markup = markup::read(&mut cursor, format.calls, tools);
        let mut len = cursor.position();
        if matches!(markup, Err(ParseError::Incomplete)) {
            if !ended {
                return self.wait(text);
            }
            len = text.len();
        }
        (self.state, self.retry_len) = (State::Content, 0);
        match markup {
            Ok(Markup::Calls(calls)) if self.config.parallel || calls.len() == 1 => {
                calls.into_iter().for_each(|call| self.output.call(call));
            }
            Ok(Markup::Reasoning) => {
                self.output
                    .open_reasoning(format.reasoning.map_or("", |style| style.open));
                self.state = State::Reasoning;
            }
            Ok(Markup::Content) => {}
            Ok(Markup::Calls(_)) | Err(_) => {
                let (text, opener) = (&text[..len], format.syntax().optional_opener);
                self.output
                    .content(text.strip_prefix(opener).unwrap_or(text));
            }
        }
        len
    }
}

pub(super) fn starts_with_call(
    text: &str,
    format: &dyn CallFormat,
    tools: &[CompiledTool],
) -> bool {
    matches!(
        markup::read(&mut Cursor::new(text, true), format, tools),
        Ok(Markup::Calls(_))
    )
}

/// The length of the text that is surely no marker, and the marker that follows it if that is
/// whole.
fn text_before(text: &str, markers: &[&'static str], ended: bool) -> (usize, Option<&'static str>) {
    for (offset, _) in text.match_indices(|c| markers.iter().any(|marker| marker.starts_with(c))) {
        let rest = &text[offset..];
        // One marker may be the start of another.
        if !ended
            && markers
                .iter()
                .any(|marker| marker.len() > rest.len() && marker.starts_with(rest))
        {
            return (offset, None);
        }
        if let Some(marker) = markers.iter().find(|marker| rest.starts_with(**marker)) {
            return (offset, Some(marker));
        }
    }
    (text.len(), None)
}
