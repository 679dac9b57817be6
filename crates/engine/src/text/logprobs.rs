//! A token's log-probability, and those of the likeliest tokens in its place.

use crate::sampling::{log_sum_exp, top_tokens};

#[derive(Clone, Debug, PartialEq)]
pub struct Logprobs {
    /// Of the token that came.
    pub logprob: f32,
    /// The likeliest tokens and their log-probabilities, in descending order.
    pub top: Vec<(u32, f32)>,
}

impl Logprobs {
    pub(super) fn of(token: u32, logits: &[f32], top: usize) -> Self {
        let total = log_sum_exp(logits);
        let logprob = |token: u32| {
            logits
                .get(token as usize)
                .map_or(f32::MIN, |logit| logit - total)
        };
        let top = top_tokens(logits, top)
            .into_iter()
            .map(|token| (token, logprob(token)))
            .collect();
        Self {
            logprob: logprob(token),
            top,
        }
    }
}
