//! A token with its logit, and their order.

use std::cmp::Ordering;

#[derive(Clone, Copy, Debug)]
pub(super) struct Candidate {
    pub token: u32,
    pub logit: f32,
}

impl Candidate {
    /// Likelier first; the lower id wins a tie.
    pub fn rank(&self, other: &Self) -> Ordering {
        other
            .logit
            .total_cmp(&self.logit)
            .then(self.token.cmp(&other.token))
    }
}

/// A total order of candidates, with no ties.
pub(super) trait Order: Fn(&Candidate, &Candidate) -> Ordering + Copy {}

impl<F: Fn(&Candidate, &Candidate) -> Ordering + Copy> Order for F {}
