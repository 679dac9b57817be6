//! How the prompt ends: with the start of a new reply, or in the middle of the last message, which
//! the model then continues (llama.cpp's `--prefill-assistant`, transformers'
//! `continue_final_message`).

use guanaco_tokenizer::Tokenizer;

use super::format::{ReplyFormat, ReplyStart};
use super::history::Turn;
use super::request::{ChatRequest, Continuation, RequestError, ResponseFormat};
use super::variables::wants_reasoning;
use crate::{Role, escape};

/// Rendered at the end of a message that is continued. Its space shows whether the template trims.
const END_MARK: &str = "GUANACO_CONTINUES_HERE ";
const FIELD: &str = "continue_final_message";

pub enum PromptEnd {
    /// The template ends the prompt, with or without the opening of a reply.
    Template,
    /// The assistant's last message, to be appended after the template's generation prompt.
    Append(Box<Turn>),
    /// The last message ends in a mark, at which the prompt is [cut](cut_at_mark).
    Cut,
}

impl PromptEnd {
    /// If the last message is to be continued, removes it from `messages` or marks its end.
    pub fn of(messages: &mut Vec<Turn>, request: &ChatRequest) -> Result<Self, RequestError> {
        let Some(last) = messages.last_mut() else {
            return Ok(Self::Template);
        };
        let is_open = last.role == Role::Assistant && last.calls.is_empty();
        let is_json = matches!(
            request.response_format,
            ResponseFormat::JsonObject | ResponseFormat::JsonSchema(_)
        );
        let is_appended = match request.continue_final_message {
            // Agents ask for a structured answer after their last message, which no JSON could
            // continue.
            None if is_json && !last.content.is_empty() && !has_open_bracket(&last.content) => {
                return Ok(Self::Template);
            }
            None if is_open && request.continue_assistant && request.add_generation_prompt => true,
            None => return Ok(Self::Template),
            Some(_) if !last.calls.is_empty() => {
                return Err(RequestError::new(
                    FIELD,
                    "cannot continue a message that has tool calls",
                ));
            }
            Some(Continuation::Reasoning) if !is_open => {
                return Err(RequestError::new(
                    FIELD,
                    "only the assistant's message has reasoning to continue",
                ));
            }
            Some(Continuation::Reasoning) => {
                (last.content, last.closes_reasoning) = (String::new(), false);
                true
            }
            Some(continuation) => {
                last.closes_reasoning |= continuation == Continuation::Content;
                is_open && last.content.is_empty()
            }
        };
        if is_json && !last.content.is_empty() {
            let problem = "cannot be enforced on a reply that is already begun; remove the last assistant message";
            return Err(RequestError::new(&request.paths.response_format, problem));
        }
        if is_appended {
            return Ok(messages
                .pop()
                .map(Box::new)
                .map_or(Self::Template, Self::Append));
        }
        last.content.push_str(END_MARK);
        Ok(Self::Cut)
    }
}

fn has_open_bracket(text: &str) -> bool {
    text.matches(['{', '[']).count() > text.matches(['}', ']']).count()
}

/// Ends the prompt with the last message's text as the template wrote it, as transformers does.
pub fn cut_at_mark(prompt: &mut String, messages: &mut [Turn]) -> Result<ReplyStart, RequestError> {
    let mark = prompt.rfind(END_MARK.trim_end());
    let mark = mark
        .ok_or_else(|| RequestError::new(FIELD, "the template does not show the last message"))?;
    let is_trimmed = !prompt[mark..].starts_with(END_MARK);
    prompt.truncate(if is_trimmed {
        prompt[..mark].trim_end().len()
    } else {
        mark
    });
    if let Some(last) = messages.last_mut() {
        last.content.truncate(last.content.len() - END_MARK.len());
    }
    Ok(ReplyStart::MidContent)
}

/// Appends the message to continue, if any. Closes reasoning that the template opened if the model
/// may not go on with it.
pub fn open_reply(
    prompt: &mut String,
    continued: Option<&Turn>,
    request: &ChatRequest,
    format: &ReplyFormat,
    tokenizer: &Tokenizer,
) -> ReplyStart {
    let mut reply_start = format.reply_start_after(prompt);
    let (reasoning, content) =
        continued.map_or(("", ""), |message| (&message.reasoning, &message.content));
    if let Some(style) = format
        .reasoning
        .filter(|_| request.add_generation_prompt || continued.is_some())
    {
        let is_closed = continued.is_some_and(|message| message.closes_reasoning);
        let is_off = wants_reasoning(request) == Some(false);
        let is_empty_block = is_off && style.is_always_written;
        if (!reasoning.is_empty() || is_closed || is_empty_block)
            && reply_start != ReplyStart::Answer
        {
            if reply_start == ReplyStart::Undecided {
                prompt.extend([style.open, style.padding]);
            }
            prompt.push_str(&escape::escape(reasoning, tokenizer, false));
            reply_start = ReplyStart::Reasoning;
        }
        let grammar_has_no_reasoning = matches!(&request.response_format, ResponseFormat::Gbnf(source)
            if !format.is_handled_by_gbnf(source, tokenizer));
        let starts_content = !content.is_empty() || grammar_has_no_reasoning;
        let ends_reasoning = starts_content || is_closed || is_off;
        if reply_start == ReplyStart::Reasoning && ends_reasoning {
            prompt.extend([style.padding, style.close, style.before_answer]);
            reply_start = ReplyStart::Answer;
        }
        if let Some(channels) = format.syntax().channels.as_ref().filter(|_| starts_content) {
            prompt.push_str(channels.answer);
            reply_start = ReplyStart::MidContent;
        }
    }
    if !content.is_empty() {
        prompt.push_str(&escape::escape(content, tokenizer, false));
        reply_start = ReplyStart::MidContent;
    }
    reply_start
}
