//! Mixture-of-experts routing: choosing each token's experts, and combining their outputs.
//!
//! One token is routed at a time. Each expert gets a 64-bit key whose unsigned order is that of
//! descending score and then ascending index, so that a plain integer selection finds the top k in
//! linear time and breaks ties as the op requires. Only those k are sorted, which also keeps top-k
//! over a whole vocabulary cheap.
//!
//! ```text
//! key           | score, as bits that sort descending | expert index |
//!                 63                               32   31         0
//!
//! routing row   | expert | weight | expert | weight | ...     top_k pairs of f32, best first
//! ```
//!
//! Without a choice bias the score in the key is the logit, since different logits can round to the
//! same probability.

use bytemuck::{Pod, Zeroable, cast_slice_mut};
use guanaco_graph::{ExpertGroups, Gating, Route, Unary};

use super::Scratch;
use crate::simd::{self, Floats, LANES, Simd};

/// A routing row is one of these per chosen expert.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Choice {
    /// A float, as on every device, so that a row can cross to another.
    pub expert: f32,
    pub weight: f32,
}

pub fn route<S: Simd>(
    s: S,
    route: &Route,
    logits: &[f32],
    chosen: &mut [Choice],
    scratch: &mut Scratch,
) {
    let group_count = route.groups.map_or(0, |groups| groups.count);
    let (group_ranks, rest) = scratch
        .take::<u64>(group_count + 2 * logits.len())
        .split_at_mut(group_count);
    let (ranks, scores) = rest.split_at_mut(logits.len());
    let scores = &mut cast_slice_mut::<u64, f32>(scores)[..logits.len()];
    let largest = logits.iter().copied().fold(f32::MIN, f32::max);
    s.run(
        #[inline(always)]
        || {
            for (logits, scores) in logits.chunks(LANES).zip(scores.chunks_mut(LANES)) {
                let logits = s.load_partial(logits);
                match route.gating {
                    Gating::Softmax => simd::exp(s, logits - s.float(largest)).store(scores),
                    Gating::Sigmoid => simd::unary(s, Unary::Sigmoid, logits).store(scores),
                    Gating::None => logits.store(scores),
                }
            }
        },
    );
    if route.gating == Gating::Softmax {
        let total: f32 = scores.iter().sum();
        scores.iter_mut().for_each(|score| *score /= total);
    }

    for (expert, (place, &logit)) in ranks.iter_mut().zip(logits).enumerate() {
        *place = rank(
            route
                .choice_bias
                .as_ref()
                .map_or(logit, |bias| scores[expert] + bias[expert]),
            expert,
        );
    }
    if let Some(groups) = route.groups {
        let bias = route.choice_bias.as_deref();
        let biased = |expert: usize| scores[expert] + bias.map_or(0.0, |bias| bias[expert]);
        demote_other_groups(groups, biased, group_ranks, ranks);
    }
    ranks
        .select_nth_unstable(chosen.len() - 1)
        .0
        .sort_unstable();
    for (choice, &rank) in chosen.iter_mut().zip(&*ranks) {
        let expert = rank as u32;
        *choice = Choice {
            expert: expert as f32,
            weight: scores[expert as usize],
        };
    }

    let chosen_total = || chosen.iter().map(|choice| choice.weight).sum::<f32>() + Route::SUM_GUARD;
    let divisor = if route.normalise { chosen_total() } else { 1.0 };
    let has_nan = logits
        .iter()
        .fold(false, |has_nan, logit| has_nan | logit.is_nan());
    let factor = if has_nan {
        f32::NAN
    } else {
        route.scale / divisor
    };
    chosen.iter_mut().for_each(|choice| choice.weight *= factor);
}

/// Ranks last every expert outside the best groups.
fn demote_other_groups(
    groups: ExpertGroups,
    score_of: impl Fn(usize) -> f32,
    group_ranks: &mut [u64],
    ranks: &mut [u64],
) {
    let size = ranks.len() / groups.count;
    for (group, place) in group_ranks.iter_mut().enumerate() {
        let [mut best, mut second] = [f32::NEG_INFINITY; 2];
        for score in (group * size..(group + 1) * size).map(&score_of) {
            (best, second) = (best.max(score), second.max(best.min(score)));
        }
        *place = rank(
            if groups.ranked_by > 1 {
                best + second
            } else {
                best
            },
            group,
        );
    }
    for &group in &*group_ranks.select_nth_unstable(groups.used - 1).2 {
        let members = &mut ranks[group as u32 as usize * size..][..size];
        members.iter_mut().for_each(|rank| *rank |= u64::MAX << 32);
    }
}

/// The sort key: smaller for a higher score and, among equal scores, for a lower index.
pub fn rank(score: f32, index: usize) -> u64 {
    // Adding zero turns -0 into 0.
    let bits = (score + 0.0).to_bits();
    let descending = if bits >> 31 == 0 {
        bits ^ 0x7fff_ffff
    } else {
        bits
    };
    u64::from(descending) << 32 | index as u64
}

/// Adds up one token's expert outputs, each times its weight, in the order of choice.
pub fn combine<S: Simd>(s: S, x: &[f32], chosen: &[Choice], out: &mut [f32]) {
    s.run(
        #[inline(always)]
        || {
            out.fill(0.0);
            for (choice, x) in chosen.iter().zip(x.chunks_exact(out.len())) {
                out.iter_mut()
                    .zip(x)
                    .for_each(|(sum, x)| *sum += choice.weight * x);
            }
        },
    )
}
