//! What is said to a model, and what it says back.

/// Who a [`Message`] is from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Role {
    /// Instructions that hold for the whole conversation.
    System,
    /// The person who talks to the model.
    User,
    /// The model.
    Assistant,
}

impl Role {
    pub(crate) fn to_chat(self) -> guanaco_chat::Role {
        match self {
            Self::System => guanaco_chat::Role::System,
            Self::User => guanaco_chat::Role::User,
            Self::Assistant => guanaco_chat::Role::Assistant,
        }
    }
}

/// One turn of a conversation.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Message {
    /// Who it is from.
    pub role: Role,
    /// What it says. This stays text, even where it spells one of the model's control tokens.
    pub content: String,
}

impl Message {
    /// Instructions for the whole conversation.
    pub fn system(content: impl Into<String>) -> Self {
        Self { role: Role::System, content: content.into() }
    }

    /// A turn of the user's.
    pub fn user(content: impl Into<String>) -> Self {
        Self { role: Role::User, content: content.into() }
    }

    /// An earlier reply of the model's.
    pub fn assistant(content: impl Into<String>) -> Self {
        Self { role: Role::Assistant, content: content.into() }
    }
}

/// Why a [`Reply`] ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FinishReason {
    /// The model ended it, or wrote a stop string.
    Stop,
    /// It reached [`max_tokens`](crate::GenerateOptions::max_tokens) or the end of the context.
    Length,
    /// The streaming callback broke off.
    Cancelled,
}

/// A part of a chat's [`Reply`], as soon as it is written. It holds whole characters and is never empty.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Piece<'a> {
    /// More of [`Reply::text`].
    Text(&'a str),
    /// More of [`Reply::reasoning`].
    Reasoning(&'a str),
}

/// What a model wrote.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Reply {
    /// The answer, without any stop string. Streamed pieces of text add up to exactly this.
    pub text: String,
    /// What a reasoning model thought before it answered a chat, without its markers.
    pub reasoning: String,
    /// Why it ended.
    pub finish_reason: FinishReason,
    /// The length of the prompt.
    pub prompt_tokens: usize,
    /// How many of the prompt's tokens were known from an earlier call, and not read again.
    pub cached_tokens: usize,
    /// How many tokens the model produced, counting the one that ended the reply.
    pub generated_tokens: usize,
}
