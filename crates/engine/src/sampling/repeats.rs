//! The repetition penalties and DRY. Each takes time in proportion to
//! its window, whatever that holds.

use guanaco_tokenizer::Tokenizer;
use memchr::memmem;

use super::kind::SamplerKind;
use super::settings::Sampling;

/// A longer repeat counts as this long. By then the usual penalty is beyond any logit.
const MAX_REPEAT: usize = 256;

/// Changes the logit of a token, if that is still a candidate.
pub(super) type Adjust<'a> = &'a mut dyn FnMut(u32, &dyn Fn(f32) -> f32);

pub(super) struct Repeats {
    counts: TokenCounts,
    /// Whether each token holds a sequence breaker, once that has been looked up.
    breaks: Vec<Option<bool>>,
}

impl Repeats {
    pub fn new(vocab_size: usize) -> Self {
        Self {
            counts: TokenCounts {
                vocab_size,
                values: vec![],
                tokens: vec![],
            },
            breaks: vec![],
        }
    }

    /// `stage` is DRY or the penalties.
    pub fn apply(
        &mut self,
        stage: SamplerKind,
        settings: &Sampling,
        history: &[u32],
        tokenizer: Option<&Tokenizer>,
        adjust: Adjust,
    ) {
        match stage {
            SamplerKind::Dry => self.dry(settings, history, tokenizer, adjust),
            _ => self.penalise(settings, history, adjust),
        }
    }

    fn penalise(&mut self, settings: &Sampling, history: &[u32], adjust: Adjust) {
        let Sampling {
            repeat_last_n,
            repeat_penalty,
            presence_penalty,
            frequency_penalty,
            ..
        } = *settings;
        for &token in latest(history, repeat_last_n) {
            self.counts.raise(token, |count| count + 1);
        }
        for (token, count) in self.counts.drain() {
            adjust(token, &|logit| {
                let scaled = if logit > 0.0 {
                    logit / repeat_penalty
                } else {
                    logit * repeat_penalty
                };
                scaled - (count as f32 * frequency_penalty + presence_penalty)
            });
        }
    }

    fn dry(
        &mut self,
        settings: &Sampling,
        history: &[u32],
        tokenizer: Option<&Tokenizer>,
        adjust: Adjust,
    ) {
        let Sampling {
            dry_multiplier,
            dry_base,
            dry_allowed_length,
            ..
        } = *settings;
        let unbroken = |tokens: &[u32]| {
            tokenizer.map_or(tokens.len(), |tokenizer| {
                since_breaker(tokens, &settings.dry_sequence_breakers, tokenizer)
            })
        };
        let history = latest(history, settings.dry_penalty_last_n);
        for_each_repeat(
            history,
            unbroken(latest(history, MAX_REPEAT)),
            |token, length| {
                if length >= dry_allowed_length.max(1) {
                    self.counts
                        .raise(token, |longest| longest.max(length as u32));
                }
            },
        );
        self.breaks.resize(self.counts.vocab_size, None);
        for (token, length) in self.counts.drain() {
            if !*self.breaks[token as usize].get_or_insert_with(|| unbroken(&[token]) == 0) {
                let penalty =
                    dry_multiplier * dry_base.powi(length as i32 - dry_allowed_length as i32);
                // A penalty must never leave a grammar without a token.
                adjust(token, &|logit| logit - penalty.min(f32::MAX / 4.0));
            }
        }
    }
}

/// A number above zero for some of the vocabulary's tokens. It takes no memory until it is used.
struct TokenCounts {
    vocab_size: usize,
    values: Vec<u32>,
    tokens: Vec<u32>,
}

impl TokenCounts {
    fn raise(&mut self, token: u32, change: impl FnOnce(u32) -> u32) {
        if self.values.is_empty() {
            self.values = vec![0; self.vocab_size];
        }
        if let Some(value) = self.values.get_mut(token as usize) {
            if *value == 0 {
                self.tokens.push(token);
            }
            *value = change(*value);
        }
    }

    fn drain(&mut self) -> impl Iterator<Item = (u32, u32)> {
        self.tokens
            .drain(..)
            .map(|token| (token, std::mem::take(&mut self.values[token as usize])))
    }
}

/// Visits each token of `history`, with the number of tokens before it, up to `longest`, that are
/// the same as those at the end.
///
/// This is the Z algorithm, run backwards. Within a stretch that is known to repeat the end, a
/// position has at least the repeat of its counterpart there, so no token is matched twice.
fn for_each_repeat(history: &[u32], longest: usize, mut visit: impl FnMut(u32, usize)) {
    let from_end = |distance: usize| history[history.len() - 1 - distance];
    let (mut lengths, mut known) = ([0; MAX_REPEAT], 0..0);
    for distance in 1..history.len() {
        let mut length = if distance < known.end {
            (known.end - distance).min(lengths[distance - known.start])
        } else {
            0
        };
        while length < longest.min(history.len() - distance)
            && from_end(length) == from_end(distance + length)
        {
            length += 1;
        }
        if distance + length > known.end {
            known = distance..distance + length;
        }
        if let Some(kept) = lengths.get_mut(distance) {
            *kept = length;
        }
        visit(from_end(distance - 1), length);
    }
}

/// How many of `tokens` come after the one in which the latest breaker ends.
fn since_breaker(tokens: &[u32], breakers: &[String], tokenizer: &Tokenizer) -> usize {
    let pieces = tokens.iter().map(|&token| tokenizer.piece(token));
    let text: Vec<u8> = pieces.clone().flatten().copied().collect();
    let possible = breakers
        .iter()
        .filter(|breaker| (1..=text.len()).contains(&breaker.len()));
    let ends = possible
        .filter_map(|breaker| Some(memmem::rfind(&text, breaker.as_bytes())? + breaker.len()));
    let mut left = ends.max().unwrap_or(0);
    let before = pieces.take_while(|piece| {
        let is_before = left > 0;
        left = left.saturating_sub(piece.len());
        is_before
    });
    tokens.len() - before.count()
}

fn latest(history: &[u32], count: usize) -> &[u32] {
    &history[history.len().saturating_sub(count)..]
}
