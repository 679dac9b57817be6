//! Finds where messages start in a prompt, which is where a cached state is worth a snapshot. It
//! searches for each message's text, so that the prompt is rendered only once.

use guanaco_tokenizer::Tokenizer;

use super::format::{ReplyFormat, ReplyStart};
use super::history::Turn;

/// A template may rewrite or drop a text, and each search for such a text reads the whole prompt.
const MAX_MISSES: usize = 16;

pub fn find(
    tokens: &[u32],
    messages: &[Turn],
    format: &ReplyFormat,
    tokenizer: &Tokenizer,
) -> Vec<usize> {
    let mut bytes = Vec::new();
    let mut token_ends = Vec::with_capacity(tokens.len());
    for &token in tokens {
        bytes.extend_from_slice(tokenizer.piece(token));
        token_ends.push(bytes.len());
    }
    let text = String::from_utf8_lossy(&bytes);

    let mut rest = before_reply(&text, format);
    let mut offsets = vec![rest.len()];
    let mut misses = 0;
    for content in messages
        .iter()
        .rev()
        .map(|message| message.content.trim())
        .filter(|text| !text.is_empty())
    {
        match rest.rfind(content) {
            Some(offset) => {
                rest = &rest[..offset];
                offsets.push(offset);
            }
            None if misses == MAX_MISSES => break,
            None => misses += 1,
        }
    }
    let tokens_before = |&offset: &usize| token_ends.partition_point(|&end| end <= offset);
    let mut boundaries: Vec<usize> = offsets
        .iter()
        .rev()
        .map(tokens_before)
        .filter(|&len| len > 0)
        .collect();
    boundaries.dedup();
    boundaries
}

/// Leaves out the reasoning markers that end a prompt: the template drops them once another turn
/// follows.
fn before_reply<'a>(text: &'a str, format: &ReplyFormat) -> &'a str {
    let style = format
        .reasoning
        .filter(|_| format.reply_start_after(text) != ReplyStart::Undecided);
    &text[..style
        .and_then(|style| text.rfind(style.open))
        .unwrap_or(text.len())]
}
