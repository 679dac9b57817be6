//! Drafts what followed the latest tokens when they came before.
//!
//! Every token is guessed at, drafted or not, so the odds are learnt without a wasted row.

use std::collections::HashMap;

use super::odds::{Bet, GRADES, Odds};

/// The shortest match of each grade.
const MATCHES: [usize; GRADES] = [2, 3, 4, 6, 10, 20];
/// How many earlier occurrences of the latest pair are compared, and how far back.
const TRIES: usize = 32;
const LONGEST_MATCH: usize = 48;

/// The tokens before `next` are the same as the sequence's latest, for `length` of them.
#[derive(Clone, Copy)]
struct Match {
    next: usize,
    length: usize,
}

#[derive(Default)]
pub(super) struct Ngrams {
    /// The position after the latest occurrence of each pair.
    latest: HashMap<[u32; 2], u32>,
    /// For each position from 1 on, the one before it that follows the same pair, or zero.
    earlier: Vec<u32>,
    best: Option<Match>,
    odds: Odds,
}

impl Ngrams {
    pub fn draft(&mut self, tokens: &[u32], most: usize, mut bet: Bet, draft: &mut Vec<u32>) {
        self.catch_up(tokens);
        let Some(Match { next, length }) = self.best else { return };
        while draft.len() < most && bet.raise(self.odds.chance(grade(length + draft.len()))) {
            // A match that runs into the present is a loop, and goes on in the draft.
            let source = next + draft.len();
            draft.push(if source < tokens.len() { tokens[source] } else { draft[source - tokens.len()] });
        }
    }

    fn catch_up(&mut self, tokens: &[u32]) {
        let is_prompt = self.earlier.is_empty();
        for end in self.earlier.len() + 1..=tokens.len() {
            let pair = tokens[..end].last_chunk();
            self.earlier.push(pair.and_then(|&pair| self.latest.insert(pair, end as u32)).unwrap_or(0));
            if !is_prompt || end == tokens.len() {
                self.follow(&tokens[..end]);
            }
        }
    }

    /// Scores the guess at the last token, and makes the next.
    fn follow(&mut self, tokens: &[u32]) {
        let continued = self.best.and_then(|Match { next, length }| {
            let was_right = tokens.last() == tokens.get(next);
            self.odds.record(grade(length), was_right);
            was_right.then_some(Match { next: next + 1, length: length + 1 })
        });
        let before = |&position: &usize| Some(self.earlier[position - 1] as usize).filter(|&next| next > 0);
        let found = std::iter::successors(before(&tokens.len()), before).take(TRIES).map(|next| {
            let pairs = tokens[..next].iter().rev().zip(tokens.iter().rev()).take(LONGEST_MATCH);
            Match { next, length: pairs.take_while(|(a, b)| a == b).count() }
        });
        self.best = continued.into_iter().chain(found).reduce(|a, b| if b.length > a.length { b } else { a });
    }
}

fn grade(length: usize) -> usize {
    MATCHES.partition_point(|&shortest| shortest <= length).saturating_sub(1)
}
