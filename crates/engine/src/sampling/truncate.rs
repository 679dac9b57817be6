//! Finds where top-k and top-p cut the vocabulary, without sorting it.

use std::cmp::Ordering;

#[derive(Clone, Copy, Debug)]
pub(super) struct Candidate {
    pub token: u32,
    pub logit: f32,
}

impl Candidate {
    /// Likelier first; the lower id wins a tie.
    pub fn rank(&self, other: &Self) -> Ordering {
        other.logit.total_cmp(&self.logit).then(self.token.cmp(&other.token))
    }
}

/// Leaves the `k` likeliest in `kept`, in the order of their ids.
pub(super) fn top_k(candidates: impl Iterator<Item = Candidate>, k: usize, kept: &mut Vec<Candidate>) {
    let thin = |kept: &mut Vec<Candidate>| {
        let floor = kept.select_nth_unstable_by(k - 1, Candidate::rank).1.logit;
        kept.truncate(k);
        floor
    };
    kept.clear();
    let mut floor = f32::NEG_INFINITY;
    for candidate in candidates {
        if candidate.logit > floor {
            kept.push(candidate);
            if kept.len() == 2 * k {
                floor = thin(kept);
            }
        }
    }
    if kept.len() > k {
        thin(kept);
    }
    kept.sort_unstable_by_key(|candidate| candidate.token);
}

const BANDS: usize = 512;
const BANDS_PER_NAT: f32 = 16.0;

/// The last of the likeliest candidates that together have probability `p`. `best` is the greatest logit.
///
/// Probability is summed in bands of like logits, and only the band where the sum reaches `p` is sorted.
pub(super) fn top_p(
    candidates: impl Iterator<Item = Candidate> + Clone,
    best: f32,
    p: f32,
    scratch: &mut Vec<Candidate>,
) -> Option<Candidate> {
    let band_of =
        |candidate: &Candidate| (((best - candidate.logit) * BANDS_PER_NAT) as usize).min(BANDS - 1);
    let weight_of = |candidate: &Candidate| f64::from((candidate.logit - best).exp());
    let mut bands = [0.0; BANDS];
    candidates.clone().for_each(|candidate| bands[band_of(&candidate)] += weight_of(&candidate));

    let mut missing = f64::from(p) * bands.iter().sum::<f64>();
    let mut band = 0;
    while *bands.get(band)? < missing {
        missing -= bands[band];
        band += 1;
    }
    scratch.clear();
    scratch.extend(candidates.filter(|candidate| band_of(candidate) == band));
    scratch.sort_unstable_by(Candidate::rank);
    let reaching = scratch.iter().find(|candidate| {
        missing -= weight_of(candidate);
        missing <= 0.0
    });
    reaching.or(scratch.last()).copied()
}
