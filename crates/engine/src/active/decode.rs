//! What a generating request carries from token to token: its sampler, grammar and token limit.

use guanaco_graph::shortlist_entries;

use super::rows::OutputRows;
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

    pub(super) fn needs_all_logits(&self) -> bool {
        self.reports_sampled || !self.sampler.can_use_shortlists()
    }

    /// The token to follow `history`, from the `index`-th row.
    pub(super) fn sample(
        &mut self,
        rows: &mut OutputRows<'_>,
        index: usize,
        history: &[u32],
    ) -> Result<u32, RequestError> {
        let banned = if self.ignore_eos {
            &self.end_tokens[..]
        } else {
            &[]
        };
        if let Some(shortlist) = rows.shortlist(index) {
            let mut listed: Vec<_> = shortlist_entries(shortlist).collect();
            let least = listed.last().map_or(f32::INFINITY, |&(_, logit)| logit);
            listed.retain(|(token, _)| !banned.contains(token));
            if let Some(constraint) = &self.constraint {
                constraint.retain_allowed(&mut listed)?;
            }
            if self.sampler.gather_shortlist(&listed, least, history) {
                return self
                    .sampler
                    .sample_gathered(history)
                    .ok_or(RequestError::NoTokenAllowed);
            }
        }
        let logits = rows.whole(index)?;
        if let Some(constraint) = &self.constraint {
            constraint.mask(logits)?;
        }
        for &token in banned {
            logits
                .get_mut(token as usize)
                .into_iter()
                .for_each(|logit| *logit = f32::NEG_INFINITY);
        }
        self.sampler
            .sample(logits, history)
            .ok_or(RequestError::NoTokenAllowed)
    }

    /// Moves past a sampled token, and returns the finish reason if it is the last. After a chunk's
    /// last row, the next grammar mask may be left to another thread.
    pub(super) fn accept(&mut self, token: u32, is_last_row: bool) -> Option<Finish> {
        self.tokens_left -= 1;
        if self.end_tokens.contains(&token) {
            return Some(Finish::EndToken(token));
        }
        let is_at_end = self
            .constraint
            .as_ref()
            .map_or(Some(false), |cursor| cursor.accept(token, is_last_row));
        is_at_end.and_then(|is_at_end| self.finish(is_at_end))
    }
}
