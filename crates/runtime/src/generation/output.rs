//! What a request has produced, in a form that every caller can present in its own way.

use std::sync::Arc;
use std::time::Duration;

use guanaco_chat::{ReplyEvent, ToolCall};

/// A stretch of a reply. Two that follow each other are never of one kind, unless they are calls.
#[derive(Clone, Debug)]
pub enum Part {
    Reasoning(String),
    Text(String),
    Call(ToolCall),
}

/// An addition to the part at `index`: text, or a piece of a call's arguments.
#[derive(Debug)]
pub struct Delta {
    pub index: usize,
    pub opens: bool,
    pub text: String,
}

#[derive(Clone, Debug)]
pub struct Token {
    pub id: u32,
    /// Only if asked for, and never for a prompt's first token.
    pub logprob: Option<f32>,
    /// The likeliest tokens at this place, in falling order.
    pub alternatives: Vec<(u32, f32)>,
    /// Whether these are from after the samplers, and not the model's own.
    pub is_post_sampling: bool,
    /// The part that it added to, if any.
    pub part: Option<usize>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Stop {
    EndOfTurn,
    Word(String),
    /// Or another limit that the request set.
    MaxTokens,
    ContextFull,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    pub prompt: usize,
    /// Of the prompt's tokens, those that came from the cache.
    pub cached: usize,
    pub generated: usize,
    /// Of the generated tokens, those of reasoning.
    pub reasoning: usize,
    pub drafted: usize,
    pub drafts_accepted: usize,
    pub prompt_time: Duration,
    pub generation_time: Duration,
}

impl Usage {
    /// A prompt counts once, however many choices it has. Choices run side by side, so times do not
    /// add up.
    pub fn of(choices: &[Choice]) -> Self {
        let mut total = Self::default();
        for Choice {
            usage,
            is_first_of_prompt,
            ..
        } in choices
        {
            if *is_first_of_prompt {
                total.prompt += usage.prompt;
                total.cached += usage.cached;
            }
            total.generated += usage.generated;
            total.reasoning += usage.reasoning;
            total.drafted += usage.drafted;
            total.drafts_accepted += usage.drafts_accepted;
            total.prompt_time = total.prompt_time.max(usage.prompt_time);
            total.generation_time = total.generation_time.max(usage.generation_time);
        }
        total
    }
}

/// One reply, so far.
#[derive(Debug, Default)]
pub struct Choice {
    pub index: usize,
    pub is_first_of_prompt: bool,
    pub prompt: Arc<[u32]>,
    /// Only if the request asks for an echo with log-probabilities.
    pub scored_prompt: Vec<Token>,
    pub parts: Vec<Part>,
    pub tokens: Vec<Token>,
    pub usage: Usage,
    pub slot: Option<usize>,
    pub stop: Option<Stop>,
}

impl Choice {
    pub fn text(&self) -> String {
        self.parts
            .iter()
            .filter_map(|part| {
                if let Part::Text(text) = part {
                    Some(&**text)
                } else {
                    None
                }
            })
            .collect()
    }

    pub fn reasoning(&self) -> String {
        let parts = self.parts.iter();
        parts
            .filter_map(|part| {
                if let Part::Reasoning(text) = part {
                    Some(&**text)
                } else {
                    None
                }
            })
            .collect()
    }

    pub fn calls(&self) -> impl Iterator<Item = &ToolCall> {
        self.parts.iter().filter_map(|part| {
            if let Part::Call(call) = part {
                Some(call)
            } else {
                None
            }
        })
    }

    pub fn is_cut_short(&self) -> bool {
        matches!(self.stop, Some(Stop::MaxTokens | Stop::ContextFull))
    }

    pub(super) fn add(&mut self, event: ReplyEvent) -> Delta {
        let count = self.parts.len();
        let text = match (event, self.parts.last_mut()) {
            (ReplyEvent::Reasoning(text), Some(Part::Reasoning(whole)))
            | (ReplyEvent::Content(text), Some(Part::Text(whole)))
            | (
                ReplyEvent::CallArguments { text, .. },
                Some(Part::Call(ToolCall {
                    arguments: whole, ..
                })),
            ) => {
                whole.push_str(&text);
                text
            }
            (ReplyEvent::Reasoning(text), _) => {
                self.parts.push(Part::Reasoning(text.clone()));
                text
            }
            (ReplyEvent::Content(text) | ReplyEvent::CallArguments { text, .. }, _) => {
                self.parts.push(Part::Text(text.clone()));
                text
            }
            (ReplyEvent::CallStart { id, name, .. }, _) => {
                self.parts.push(Part::Call(ToolCall {
                    id,
                    name,
                    arguments: String::new(),
                }));
                String::new()
            }
        };
        Delta {
            index: self.parts.len() - 1,
            opens: self.parts.len() > count,
            text,
        }
    }
}

/// What is new in one choice, which already includes it. It is the last if the choice has a `stop`.
pub struct ChoiceUpdate<'a> {
    pub choice: &'a Choice,
    pub deltas: Vec<Delta>,
    pub tokens: &'a [Token],
    /// How far prefill has got, if that is what changed.
    pub progress: Option<usize>,
}

impl ChoiceUpdate<'_> {
    /// The new text of a reply that is not parsed.
    pub fn text(&self) -> String {
        self.deltas.iter().map(|delta| &*delta.text).collect()
    }
}
