//! Prompt lookup: drafts what followed the last tokens where they occurred before.
//!
//! Every generated token is compared with the prediction for it, drafted or not, so acceptance
//! rates are learnt without verifying anything.

use std::collections::HashMap;

use super::acceptance::{AcceptanceRates, BUCKETS, DraftEstimate};

/// The shortest match of each bucket.
const BUCKET_BOUNDS: [usize; BUCKETS] = [2, 3, 4, 6, 10, 20];
/// How many earlier occurrences of the last bigram are compared, and how far back.
const MAX_CANDIDATES: usize = 32;
const MAX_MATCH: usize = 48;

/// The tokens before `next` equal the sequence's last `length` tokens.
#[derive(Clone, Copy)]
struct Match {
    next: usize,
    length: usize,
}

#[derive(Default)]
pub(super) struct NgramIndex {
    /// The position after the latest occurrence of each bigram.
    latest: HashMap<[u32; 2], u32>,
    /// For each position from 1 on, the one before it that follows the same bigram, or zero.
    earlier: Vec<u32>,
    best: Option<Match>,
    rates: AcceptanceRates,
}

impl NgramIndex {
    pub fn draft(
        &mut self,
        tokens: &[u32],
        max_tokens: usize,
        mut estimate: DraftEstimate,
        draft: &mut Vec<u32>,
    ) {
        self.catch_up(tokens);
        let Some(Match { next, length }) = self.best else {
            return;
        };
        while draft.len() < max_tokens
            && estimate.try_extend(self.rates.rate(bucket(length + draft.len())))
        {
            // A match that reaches the end of the sequence is a loop, which the draft continues.
            let source = next + draft.len();
            draft.push(if source < tokens.len() {
                tokens[source]
            } else {
                draft[source - tokens.len()]
            });
        }
    }

    fn catch_up(&mut self, tokens: &[u32]) {
        let is_prompt = self.earlier.is_empty();
        for end in self.earlier.len() + 1..=tokens.len() {
            let pair = tokens[..end].last_chunk();
            self.earlier.push(
                pair.and_then(|&pair| self.latest.insert(pair, end as u32))
                    .unwrap_or(0),
            );
            if !is_prompt || end == tokens.len() {
                self.follow(&tokens[..end]);
            }
        }
    }

    /// Scores the prediction of the last token, and finds the match that predicts the next.
    fn follow(&mut self, tokens: &[u32]) {
        let continued = self.best.and_then(|Match { next, length }| {
            let is_accepted = tokens.last() == tokens.get(next);
            self.rates.record(bucket(length), is_accepted);
            is_accepted.then_some(Match {
                next: next + 1,
                length: length + 1,
            })
        });
        let before =
            |&position: &usize| Some(self.earlier[position - 1] as usize).filter(|&next| next > 0);
        let found = std::iter::successors(before(&tokens.len()), before)
            .take(MAX_CANDIDATES)
            .map(|next| {
                let pairs = tokens[..next]
                    .iter()
                    .rev()
                    .zip(tokens.iter().rev())
                    .take(MAX_MATCH);
                Match {
                    next,
                    length: pairs.take_while(|(a, b)| a == b).count(),
                }
            });
        self.best = continued
            .into_iter()
            .chain(found)
            .reduce(|a, b| if b.length > a.length { b } else { a });
    }
}

fn bucket(length: usize) -> usize {
    BUCKET_BOUNDS
        .partition_point(|&shortest| shortest <= length)
        .saturating_sub(1)
}
