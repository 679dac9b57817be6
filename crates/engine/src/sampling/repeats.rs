//! The samplers that discourage what has been said: the penalties, and DRY.

use std::cmp::Reverse;
use std::sync::Arc;

use guanaco_tokenizer::Tokenizer;

use super::Sampling;

/// A longer repeat counts as this long. By then the usual penalty is beyond any logit.
const LONGEST_REPEAT: usize = 256;

/// Changes the logit of a token, if that is still a candidate.
pub(super) type Adjust<'a> = &'a mut dyn FnMut(u32, &dyn Fn(f32) -> f32);

#[derive(Default)]
pub(super) struct Repeats {
    pub tokenizer: Option<Arc<Tokenizer>>,
    recent: Vec<u32>,
    /// Tokens that would extend a repeat, and its length.
    extensions: Vec<(u32, Reverse<usize>)>,
}

impl Repeats {
    pub fn penalise(&mut self, settings: &Sampling, history: &[u32], adjust: Adjust) {
        let Sampling { repeat_last_n, repeat_penalty, presence_penalty, frequency_penalty, .. } = *settings;
        self.recent.clear();
        self.recent.extend(latest(history, repeat_last_n));
        self.recent.sort_unstable();
        for repeats in self.recent.chunk_by(|a, b| a == b) {
            adjust(repeats[0], &|logit| {
                let scaled = if logit > 0.0 { logit / repeat_penalty } else { logit * repeat_penalty };
                scaled - (repeats.len() as f32 * frequency_penalty + presence_penalty)
            });
        }
    }

    pub fn dry(&mut self, settings: &Sampling, history: &[u32], adjust: Adjust) {
        let Sampling { dry_multiplier, dry_base, dry_allowed_length, .. } = *settings;
        let breakers = &settings.dry_sequence_breakers;
        let history = latest(history, settings.dry_penalty_last_n);
        let tail = self.after_breaker(latest(history, LONGEST_REPEAT), breakers);
        self.extensions.clear();
        for (index, &token) in history.iter().enumerate() {
            let pairs = history[..index].iter().rev().zip(tail.iter().rev());
            let length = pairs.take_while(|(a, b)| a == b).count();
            if length >= dry_allowed_length.max(1) {
                self.extensions.push((token, Reverse(length)));
            }
        }
        self.extensions.sort_unstable();
        self.extensions.dedup_by_key(|&mut (token, _)| token);
        for &(token, Reverse(length)) in &self.extensions {
            if !self.after_breaker(&[token], breakers).is_empty() {
                let penalty = dry_multiplier * dry_base.powi((length - dry_allowed_length) as i32);
                // A penalty must never leave a grammar without a token.
                adjust(token, &|logit| logit - penalty.min(f32::MAX / 4.0));
            }
        }
    }

    /// The tokens after the one in which the latest breaker ends.
    fn after_breaker<'a>(&self, tokens: &'a [u32], breakers: &[String]) -> &'a [u32] {
        let Some(tokenizer) = &self.tokenizer else { return tokens };
        let pieces = tokens.iter().map(|&token| tokenizer.piece(token));
        let text: Vec<u8> = pieces.clone().flatten().copied().collect();
        let ends = breakers.iter().filter(|breaker| !breaker.is_empty()).filter_map(|breaker| {
            Some(
                text.windows(breaker.len()).rposition(|window| window == breaker.as_bytes())? + breaker.len(),
            )
        });
        let mut left = ends.max().unwrap_or(0);
        let before = pieces.take_while(|piece| {
            let is_before = left > 0;
            left = left.saturating_sub(piece.len());
            is_before
        });
        &tokens[before.count()..]
    }
}

fn latest(history: &[u32], count: usize) -> &[u32] {
    &history[history.len().saturating_sub(count)..]
}
