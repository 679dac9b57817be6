use super::markup::ParsedCall;
use crate::reply::ids::CallIds;
use crate::reply::request::ReasoningFormat;

/// A step of a reply. Texts are never empty.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ReplyEvent {
    Reasoning(String),
    Content(String),
    /// `index` counts the reply's calls from zero. The call's arguments follow before any other
    /// event.
    CallStart {
        index: usize,
        id: String,
        name: String,
    },
    /// The pieces for one call add up to a JSON object.
    CallArguments {
        index: usize,
        text: String,
    },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ToolCall {
    pub id: String,
    pub name: String,
    /// A JSON object.
    pub arguments: String,
}

/// A whole reply: collect or extend it from events.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Reply {
    pub reasoning: String,
    pub content: String,
    pub tool_calls: Vec<ToolCall>,
}

impl Extend<ReplyEvent> for Reply {
    fn extend<I: IntoIterator<Item = ReplyEvent>>(&mut self, events: I) {
        for event in events {
            match event {
                ReplyEvent::Reasoning(text) => self.reasoning += &text,
                ReplyEvent::Content(text) => self.content += &text,
                ReplyEvent::CallStart { id, name, .. } => {
                    self.tool_calls.push(ToolCall {
                        id,
                        name,
                        arguments: String::new(),
                    });
                }
                ReplyEvent::CallArguments { index, text } => {
                    if let Some(call) = self.tool_calls.get_mut(index) {
                        call.arguments += &text;
                    }
                }
            }
        }
    }
}

impl FromIterator<ReplyEvent> for Reply {
    fn from_iter<I: IntoIterator<Item = ReplyEvent>>(events: I) -> Self {
        let mut reply = Self::default();
        reply.extend(events);
        reply
    }
}

/// Holds back white space until more text follows, since next to a marker it is only layout.
#[derive(Clone, Debug, Default)]
struct Trimmer {
    space: String,
    drops_leading: bool,
    has_text: bool,
}

impl Trimmer {
    fn pass(&mut self, text: &str) -> String {
        let text = if self.drops_leading && !self.has_text {
            text.trim_start()
        } else {
            text
        };
        let body = text.trim_end();
        let passed = if body.is_empty() {
            String::new()
        } else {
            std::mem::take(&mut self.space) + body
        };
        self.has_text |= !body.is_empty();
        self.space += &text[body.len()..];
        passed
    }
}

/// Turns the parts of a reply into events.
#[derive(Clone, Debug)]
pub(super) struct Output {
    format: ReasoningFormat,
    ids: CallIds,
    calls: usize,
    reasoning: Trimmer,
    content: Trimmer,
    events: Vec<ReplyEvent>,
    /// Bytes of content reported.
    reported: usize,
    pub inline_end: usize,
    /// While reasoning is unclosed, its text from the latest opening tag of a call.
    unclosed_call: Option<String>,
}

impl Output {
    pub fn new(format: ReasoningFormat, ids: CallIds) -> Self {
        let reasoning = Trimmer {
            drops_leading: true,
            ..Trimmer::default()
        };
        Self {
            format,
            ids,
            calls: 0,
            reasoning,
            content: Trimmer::default(),
            events: Vec::new(),
            reported: 0,
            inline_end: 0,
            unclosed_call: None,
        }
    }

    pub fn take_events(&mut self) -> Vec<ReplyEvent> {
        std::mem::take(&mut self.events)
    }

    pub fn calls(&self) -> usize {
        self.calls
    }

    pub fn content(&mut self, text: &str) {
        let text = self.content.pass(text);
        self.push_content(text);
    }

    pub fn is_at_line_start(&self) -> bool {
        !self.content.has_text || self.content.space.contains('\n')
    }

    pub fn release_space(&mut self) {
        let space = std::mem::take(&mut self.content.space);
        self.push_content(space);
    }

    /// Drops the white space around a marker that comes before any content.
    pub fn skip_space(&mut self) {
        if !self.content.has_text {
            self.content = Trimmer {
                drops_leading: true,
                ..Trimmer::default()
            };
        }
    }

    pub fn open_reasoning(&mut self, marker: &str) {
        self.inline(marker);
        self.skip_space();
    }

    pub fn start_unclosed_call(&mut self) {
        self.unclosed_call = Some(String::new());
    }

    /// Repeats as content a complete but invalid call that ended unclosed reasoning, unless the
    /// content has the reasoning already.
    pub fn emit_unclosed_call(&mut self, closer: &str) {
        let unclosed_call = self
            .unclosed_call
            .take()
            .filter(|unclosed_call| unclosed_call.trim_end().ends_with(closer));
        if let Some(unclosed_call) =
            unclosed_call.filter(|_| self.format == ReasoningFormat::Separate)
        {
            self.content(&unclosed_call);
        }
    }

    pub fn reasoning(&mut self, text: &str) {
        if let Some(unclosed_call) = &mut self.unclosed_call {
            unclosed_call.push_str(text);
        }
        let trimmed = self.reasoning.pass(text);
        if self.format != ReasoningFormat::Inline && !trimmed.is_empty() {
            self.events.push(ReplyEvent::Reasoning(trimmed));
        }
        self.inline(text);
    }

    pub fn close_reasoning(&mut self, marker: &str) {
        self.unclosed_call = None;
        self.inline(marker);
        self.skip_space();
    }

    pub fn call(&mut self, call: ParsedCall) {
        let index = self.calls;
        self.calls += 1;
        self.content.space.clear();
        self.skip_space();
        self.events.push(ReplyEvent::CallStart {
            index,
            id: self.ids.next(call.id, &call.name),
            name: call.name,
        });
        self.events.push(ReplyEvent::CallArguments {
            index,
            text: call.arguments,
        });
    }

    fn inline(&mut self, reasoning: &str) {
        if self.format != ReasoningFormat::Separate {
            self.content(reasoning);
            self.inline_end = self.reported;
        }
    }

    fn push_content(&mut self, text: String) {
        self.reported += text.len();
        match self.events.last_mut() {
            Some(ReplyEvent::Content(last)) => *last += &text,
            _ if text.is_empty() => {}
            _ => self.events.push(ReplyEvent::Content(text)),
        }
    }
}
