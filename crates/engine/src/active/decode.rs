//! What a generating request carries from token to token: its sampler, grammar and token limit.

use crate::constraint::Cursor;
use crate::request::{Finish, Generation, RequestError};
use crate::sampling::Sampler;

pub(crate) struct DecodeState {
    pub(super) sampler: Sampler,
    end_tokens: Vec<u32>,
    ignore_eos: bool,
    pub(super) reports_sampled: bool,
    pub(super) constraint: Option<Cursor>,
    tokens_left: usize,
    /// The finish reason once no tokens are left.
    at_limit: Finish,
    pub(super) may_draft: bool,
}

impl DecodeState {
    pub fn new(
        generation: Generation,
        vocab_size: usize,
        context_left: usize,
    ) -> Result<Self, RequestError> {
        let Generation {
            sampling,
            max_tokens,
            end_tokens,
            ignore_eos,
            reports_sampled,
            constraint,
            tokenizer,
            ..
        } = generation;
        let (tokens_left, at_limit) = match max_tokens {
            Some(max_tokens) if max_tokens <= context_left => (max_tokens, Finish::MaxTokens),
            _ => (context_left, Finish::ContextFull),
        };
        Ok(Self {
            sampler: Sampler::new(sampling, vocab_size)?.with_tokenizer(tokenizer),
            end_tokens,
            ignore_eos,
            reports_sampled,
            constraint: constraint.map(Cursor::new),
            tokens_left,
            at_limit,
            may_draft: true,
        })
    }

    /// The finish reason, if the request ends with its last token.
    pub(super) fn finish(&self, is_grammar_complete: bool) -> Option<Finish> {
        if is_grammar_complete {
            return Some(Finish::GrammarEnd);
        }
        (self.tokens_left == 0).then_some(self.at_limit)
    }

    /// `None` if it should get no draft.
    pub(super) fn max_draft_tokens(&self) -> Option<usize> {
        let has_slow_grammar = self.constraint.as_ref().is_some_and(Cursor::is_slow);
        (self.may_draft && !has_slow_grammar).then(|| self.tokens_left.saturating_sub(1))
    }

    /// The next token, and the finish reason if it is the last. After a chunk's last row, the next
    /// grammar mask may be left to another thread.
    pub(super) fn sample(
        &mut self,
        logits: &mut [f32],
        history: &[u32],
        is_last_row: bool,
    ) -> Result<(u32, Option<Finish>), RequestError> {
        if let Some(constraint) = &self.constraint {
            constraint.mask(logits)?;
        }
        if self.ignore_eos {
            for &token in &self.end_tokens {
                logits
                    .get_mut(token as usize)
                    .into_iter()
                    .for_each(|logit| *logit = f32::NEG_INFINITY);
            }
        }
        let token = self
            .sampler
            .sample(logits, history)
            .ok_or(RequestError::NoTokenAllowed)?;
        self.tokens_left -= 1;
        let finish = if self.end_tokens.contains(&token) {
            Some(Finish::EndToken(token))
        } else {
            let is_at_end = self
                .constraint
                .as_ref()
                .map_or(Some(false), |cursor| cursor.accept(token, is_last_row));
            is_at_end.and_then(|is_at_end| self.finish(is_at_end))
        };
        Ok((token, finish))
    }
}
