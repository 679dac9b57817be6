//! Finds where top-k, top-p and typical-p cut the vocabulary, without sorting it.

use super::candidate::{Candidate, Order};

/// Logits that are tested against the floor at once.
const CHUNK: usize = 32;

/// Leaves the `k` likeliest in `kept`, in no order. `k` is at least 1.
pub(super) fn top_k(logits: &[f32], k: usize, kept: &mut Vec<Candidate>) {
    kept.clear();
    let mut floor = f32::NEG_INFINITY;
    for (chunk, first) in logits.chunks(CHUNK).zip((0..).step_by(CHUNK)) {
        // With no early exit this compiles to vector instructions.
        if !chunk
            .iter()
            .fold(false, |any, &logit| any | (logit > floor))
        {
            continue;
        }
        let candidates = chunk
            .iter()
            .zip(first..)
            .map(|(&logit, token)| Candidate { token, logit });
        kept.extend(candidates.filter(|candidate| candidate.logit > floor));
        if kept.len() / 2 >= k {
            keep_top(kept, k);
            // A later positive zero outranks a negative one.
            let least = kept[k - 1].logit;
            floor = if least == 0.0 {
                least.next_down()
            } else {
                least
            };
        }
    }
    keep_top(kept, k);
}

/// If there are more than `k`, keeps the `k` likeliest, with the least of them last.
pub(super) fn keep_top(kept: &mut Vec<Candidate>, k: usize) {
    if kept.len() > k {
        kept.select_nth_unstable_by(k - 1, Candidate::rank);
        kept.truncate(k);
    }
}

const BANDS: usize = 512;
const BANDS_PER_NAT: f32 = 16.0;

/// The last of the likeliest candidates that together have probability `p`. `best` is the greatest
/// logit.
///
/// Probability is summed in bands of similar logits, and only the band where the sum reaches `p` is
/// searched.
pub(super) fn top_p(
    candidates: impl Iterator<Item = Candidate> + Clone,
    best: f32,
    p: f32,
    scratch: &mut Vec<Candidate>,
) -> Option<Candidate> {
    let band_of = |candidate: &Candidate| {
        (((best - candidate.logit) * BANDS_PER_NAT) as usize).min(BANDS - 1)
    };
    let weight_of = |candidate: &Candidate| f64::from((candidate.logit - best).exp());
    let mut bands = [0.0; BANDS];
    candidates
        .clone()
        .for_each(|candidate| bands[band_of(&candidate)] += weight_of(&candidate));

    let mut missing = f64::from(p) * bands.iter().sum::<f64>();
    let mut band = 0;
    while *bands.get(band)? < missing {
        missing -= bands[band];
        band += 1;
    }
    scratch.clear();
    scratch.extend(candidates.filter(|candidate| band_of(candidate) == band));
    weighted_select(scratch, missing, Candidate::rank, weight_of)
}

/// The candidate with which the weights, summed in `order`, reach `missing`; or else the last.
///
/// Each round splits what is left at its median and goes on in one half, so the time is linear.
pub(super) fn weighted_select(
    mut rest: &mut [Candidate],
    mut missing: f64,
    order: impl Order,
    weight_of: impl Fn(&Candidate) -> f64,
) -> Option<Candidate> {
    let mut found = None;
    while !rest.is_empty() {
        let (before, median, after) = rest.select_nth_unstable_by(rest.len() / 2, order);
        found = Some(*median);
        let sum: f64 = before.iter().map(&weight_of).sum();
        if sum >= missing {
            rest = before;
            continue;
        }
        missing -= sum + weight_of(median);
        if missing <= 0.0 {
            break;
        }
        rest = after;
    }
    found
}
