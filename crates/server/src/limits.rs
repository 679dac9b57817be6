//! What one request may ask for. `docs/server.md` states these.

use std::time::Duration;

/// How long a connection may send nothing, before a request or within one.
pub const READ_TIMEOUT: Duration = Duration::from_secs(20);
pub const HEAD_BYTES: usize = 64 << 10;
pub const BODY_BYTES: usize = 32 << 20;
pub const NESTING: usize = 120;
/// Parsed JSON takes far more memory than its text, so the count is bounded as well as the size.
pub const JSON_VALUES: usize = 2 << 20;
/// The text that the chat page may have rendered in one request: about 130,000 tokens.
pub const MARKDOWN_BYTES: usize = 512 << 10;
pub const CHOICES_PER_PROMPT: usize = 32;
/// Prompts times `n`.
pub const CHOICES: usize = 256;
pub const EMBEDDING_INPUTS: usize = 2048;
pub const EMBEDDING_NUMBERS: usize = 1 << 23;
/// How many stop strings and the like there may be, and how long each.
pub const SHORT_TEXTS: usize = 64;
pub const SHORT_TEXT_BYTES: usize = 1024;
pub const TOP_LOGPROBS: usize = 100;
pub const LOGIT_BIASES: usize = 65536;
/// For a request's prompts, and again for its replies.
pub const LOGPROBS: usize = 1 << 20;
