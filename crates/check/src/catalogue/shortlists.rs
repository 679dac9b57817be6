//! The likeliest tokens of a row of logits, which a device may return in its place.

use fastrand::Rng;
use guanaco_graph::{SHORTLIST_LEN, SHORTLIST_WIDTH, Value};

use super::{CaseList, CaseSpec, SLOW};
use crate::builder::{CaseBuilder, uniform};
use crate::compare::Tolerance;
use crate::scenario::Scenario;

#[derive(Clone, Copy, Debug)]
enum Logits {
    Random,
    /// The likeliest are neighbours, at the very end.
    Ascending,
    /// A few of each value, so that equals lie on both sides of the cut.
    Tied,
    /// The likeliest are zeros of both signs, and all others are equal.
    Zeros,
    /// Nothing is above the cut.
    Equal,
    /// The likeliest are at a few places of each run of 256, which a kernel's threads share badly.
    /// They are exact in f16, for the self-check of a device that computes in it.
    Strided,
}

#[derive(Clone, Copy)]
pub struct ShortlistCase(usize, Logits);

impl ShortlistCase {
    /// It takes every path of the GPU's kernels, which are the same for all widths.
    pub const SELF_CHECK: Self = Self(9001, Logits::Strided);

    fn row(self, rng: &mut Rng) -> Vec<f32> {
        let Self(width, logits) = self;
        let mut row = uniform(rng, width, -12.0, 6.0);
        let levels = (width / 7) as f32;
        for (token, logit) in row.iter_mut().enumerate() {
            *logit = match logits {
                Logits::Random => *logit,
                Logits::Ascending => (token as f32 - width as f32) / 64.0,
                Logits::Tied => (rng.f32() * levels).floor(),
                Logits::Zeros if rng.usize(..width) < SHORTLIST_LEN / 2 => 0f32.copysign(*logit),
                Logits::Zeros | Logits::Equal => -1.5,
                Logits::Strided => {
                    let boost = if token % 256 < 40 { 20.0 } else { 0.0 };
                    (*logit * 64.0).round() / 64.0 + boost
                }
            };
        }
        row
    }
}

impl CaseSpec for ShortlistCase {
    fn op(&self) -> &'static str {
        "TopK"
    }

    fn parameters(&self) -> String {
        format!("width={} logits={:?}", self.0, self.1)
    }

    fn build(&self, builder: &mut CaseBuilder) -> Value {
        (builder.tolerance, builder.vocab_size) = (Tolerance::EXACT, 4);
        builder.input_with(|rng| self.row(rng))
    }
}

pub fn list(list: &mut CaseList) {
    use Logits::{Ascending, Equal, Random, Strided, Tied, Zeros};
    let nan = [Scenario::Shortlists(f32::NAN)];
    for width in [SHORTLIST_WIDTH + 1, 8192, 32_003, 151_936, 262_144, 300_001] {
        let group = if width > 32_003 { SLOW } else { "shortlist" };
        for logits in [Random, Ascending, Tied, Zeros, Equal, Strided] {
            list.add(group, ShortlistCase(width, logits), &nan);
        }
    }
    let infinities = [f32::INFINITY, f32::NEG_INFINITY].map(Scenario::Shortlists);
    list.add("shortlist", ShortlistCase(1000, Random), &infinities);
}
