//! Refuses a history that is far too long before it is rendered, which would copy it several times.

use guanaco_tokenizer::{Exceeded, Limit, Tokenizer};

use super::format::ReplyFormat;
use super::history::Turn;
use crate::Role;

/// Up to this size a history is rendered in any case, so that a refusal has the exact count.
const RENDERED_BYTES: usize = 1 << 20;
/// Several times what text takes, so that a history that fits is not tokenized twice.
const BYTES_PER_TOKEN: usize = 16;
/// Rendering a message costs about as much as this many bytes of text.
const BYTES_PER_MESSAGE: usize = 256;

/// Counts only text that every template shows, and stops at the limit.
pub fn check(
    messages: &[Turn],
    format: &ReplyFormat,
    tokenizer: &Tokenizer,
    limit: &Limit,
) -> Result<(), Exceeded> {
    let size: usize = messages
        .iter()
        .map(|message| message.content.len() + BYTES_PER_MESSAGE)
        .sum();
    if size
        <= limit
            .tokens
            .saturating_mul(BYTES_PER_TOKEN)
            .saturating_add(RENDERED_BYTES)
    {
        return Ok(());
    }
    let (mut room, mut count) = (limit.clone(), 0);
    for message in messages {
        // Templates drop the reasoning in an earlier message, up to its closing marker.
        let close = format
            .reasoning
            .filter(|_| message.role == Role::Assistant)
            .map(|style| style.close);
        let answer = close.and_then(|close| message.content.rsplit(close).next());
        room.tokens = limit.tokens - count;
        match tokenizer.encode_with_literals_within(
            answer.unwrap_or(&message.content).trim(),
            &[],
            &room,
        ) {
            Ok(tokens) => count += tokens.len(),
            Err(Exceeded { at_least }) => {
                return Err(Exceeded {
                    at_least: count + at_least,
                });
            }
        }
    }
    Ok(())
}
