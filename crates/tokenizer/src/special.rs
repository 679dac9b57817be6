//! Tokens that are matched whole before the text is split, and those that end a reply.

use foldhash::HashSet;

use crate::prefix_set::PrefixSet;
use crate::vocabulary::{TokenType, Vocabulary};

/// These end a reply, and are control tokens even in files that forgot to say so.
const END_OF_TURN: &[&str] = &[
    "<|endoftext|>",
    "<|end_of_text|>",
    "<|im_end|>",
    "<|eot_id|>",
    "<|eot|>",
    "<|eom_id|>",
    "<|end|>",
    "<|return|>",
    "<|call|>",
    "<|calls|>",
    "<|flush|>",
    "<end_of_turn>",
    "<turn|>",
    "<end_of_utterance>",
    "<｜end▁of▁sentence｜>",
];

/// These end a reply only as control tokens: Qwen and Gemma have `</s>` as an HTML tag.
const ENDS_IF_CONTROL: &[&str] = &[
    "</s>",
    "<eos>",
    "<EOT>",
    "[EOT]",
    "[EOS]",
    "[e~[",
    "<|tool_response>",
    "<|fim_pad|>",
    "<fim_pad>",
    "<|repo_name|>",
    "<reponame>",
    "<|file_sep|>",
];

/// Control tokens that give a reply its structure, so its reader has to see them: gpt-oss's, then
/// Gemma 4's.
const MARKUP: &[&str] = &[
    "<|start|>",
    "<|channel|>",
    "<|constrain|>",
    "<|message|>",
    "<|channel>",
    "<channel|>",
    "<|tool_call>",
    "<tool_call|>",
    "<|tool_response>",
    "<tool_response|>",
    "<|\"|>",
];

/// Whether a control token ends a reply by its spelling alone.
pub fn is_usual_end(text: &str) -> bool {
    END_OF_TURN.contains(&text) || ENDS_IF_CONTROL.contains(&text)
}

/// Corrects the type that a file gives to a well-known token.
pub fn corrected_type(text: &str, kind: TokenType) -> TokenType {
    let known = text.starts_with('<') && (END_OF_TURN.contains(&text) || MARKUP.contains(&text));
    if known { TokenType::Control } else { kind }
}

/// A part of a text.
pub enum Fragment<'a> {
    Text { text: &'a str, starts_text: bool },
    Token(u32),
}

pub struct SpecialTokens {
    control: PrefixSet,
    user_defined: PrefixSet,
    pub markup: HashSet<u32>,
    pub ends: HashSet<u32>,
    /// Added tokens with `lstrip` or `rstrip`, which absorb the white space on that side.
    pub lstrip: HashSet<u32>,
    pub rstrip: HashSet<u32>,
}

impl SpecialTokens {
    pub fn new(vocabulary: &Vocabulary) -> Self {
        let named = |names: &[&str]| -> HashSet<u32> {
            let is_named = |&id: &u32| {
                names
                    .iter()
                    .any(|name| name.as_bytes() == vocabulary.piece(id))
            };
            vocabulary
                .ids_of(&[TokenType::Control])
                .filter(is_named)
                .collect()
        };
        let mut markup = named(MARKUP);
        let mut ends = named(&[END_OF_TURN, ENDS_IF_CONTROL].concat());
        // In gpt-oss's format `<|end|>` closes one message of a reply, and another token ends the
        // reply.
        if !named(&["<|call|>", "<|calls|>"]).is_empty()
            && !named(&["<|return|>", "<|flush|>"]).is_empty()
        {
            let message_ends = named(&["<|end|>"]);
            ends.retain(|id| !message_ends.contains(id));
            markup.extend(message_ends);
        }
        // GLM has no end of turn: a reply ends by starting the user's turn, or a tool's.
        if !named(&["[gMASK]"]).is_empty() {
            ends.extend(named(&["<|user|>", "<|observation|>"]));
        }
        Self {
            control: PrefixSet::new(
                vocabulary,
                vocabulary.ids_of(&[TokenType::Control, TokenType::Unknown]),
            ),
            user_defined: PrefixSet::new(vocabulary, vocabulary.ids_of(&[TokenType::UserDefined])),
            markup,
            ends,
            lstrip: HashSet::default(),
            rstrip: HashSet::default(),
        }
    }

    /// Whether `text` starts with a control token, or is the beginning of one.
    pub fn may_start_control(&self, vocabulary: &Vocabulary, text: &str) -> bool {
        let lookup = self.control.lookup(vocabulary, text.as_bytes());
        lookup.longest.is_some() || lookup.unfinished
    }

    /// Cuts `text` at the leftmost, longest special tokens. Control tokens count only at the
    /// offsets that `allows_control` accepts. `emit` also gets the offset at which each fragment
    /// ends.
    pub fn split<'a, E>(
        &self,
        vocabulary: &Vocabulary,
        text: &'a str,
        allows_control: impl Fn(usize) -> bool,
        mut emit: impl FnMut(Fragment<'a>, usize) -> Result<(), E>,
    ) -> Result<(), E> {
        let (mut run_start, mut position) = (0, 0);
        while position < text.len() {
            let longest_in =
                |set: &PrefixSet| set.lookup(vocabulary, &text.as_bytes()[position..]).longest;
            let control = longest_in(&self.control).filter(|_| allows_control(position));
            let matches = longest_in(&self.user_defined).into_iter().chain(control);
            let Some(id) = matches.max_by_key(|&id| vocabulary.piece(id).len()) else {
                position += 1;
                continue;
            };

            // Special tokens are whole characters, so a match starts and ends on character
            // boundaries.
            let run = &text[run_start..position];
            let run = if self.lstrip.contains(&id) {
                run.trim_end()
            } else {
                run
            };
            if !run.is_empty() {
                emit(
                    Fragment::Text {
                        text: run,
                        starts_text: run_start == 0,
                    },
                    position,
                )?;
            }
            position += vocabulary.piece(id).len();
            emit(Fragment::Token(id), position)?;
            if self.rstrip.contains(&id) {
                position = text.len() - text[position..].trim_start().len();
            }
            run_start = position;
        }
        if run_start < text.len() {
            emit(
                Fragment::Text {
                    text: &text[run_start..],
                    starts_text: run_start == 0,
                },
                text.len(),
            )?;
        }
        Ok(())
    }
}
