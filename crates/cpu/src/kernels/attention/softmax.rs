//! The online softmax: a query keeps its largest score so far, and rescales its sums when it meets
//! a larger one.

use std::ops::Range;

use guanaco_graph::{PAGE_TOKENS, Unary};

use crate::simd::{self, Floats, LANES, Simd};

/// One query's softmax so far: its largest score, and the sum of `exp(score - largest)` by lane.
/// It goes with an `output`, the sum of the values times those same weights.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct OnlineSoftmax {
    totals: [f32; LANES],
    largest: f32,
}

impl OnlineSoftmax {
    /// A sink is a first score that has no value.
    pub fn new(sink: Option<f32>) -> Self {
        let mut totals = [0.0; LANES];
        totals[0] = f32::from(sink.is_some());
        let largest = sink.map_or(f32::MIN, |sink| sink.clamp(f32::MIN, f32::MAX));
        Self { totals, largest }
    }

    /// Turns a page's scores into weights, and rescales what came before if one of them is the
    /// largest yet.
    #[inline(always)]
    pub fn update<S: Simd>(
        &mut self,
        s: S,
        scores: &mut [f32; PAGE_TOKENS],
        visible: Range<usize>,
        softcap: Option<f32>,
        output: &mut [f32],
    ) {
        if let Some(cap) = softcap {
            for scores in scores.as_chunks_mut().0 {
                *scores = simd::unary(s, Unary::Softcap(cap), s.load(scores)).to_array();
            }
        }
        if visible.len() < PAGE_TOKENS {
            scores[..visible.start].fill(f32::NEG_INFINITY);
            scores[visible.end..].fill(f32::NEG_INFINITY);
        }
        let scores = scores.as_chunks_mut().0;
        let mut largest = s.float(self.largest);
        for scores in &*scores {
            largest = largest.at_least(s.load(scores));
        }
        let (largest, mut totals) = (largest.largest(), s.load(&self.totals));
        if largest > self.largest {
            let shrink = simd::exp(s, s.float(self.largest - largest));
            for output in output.as_chunks_mut().0 {
                *output = (s.load(output) * shrink).to_array();
            }
            (self.largest, totals) = (largest, totals * shrink);
        }
        for scores in scores {
            let weights = simd::exp(s, s.load(scores) - s.float(self.largest));
            (*scores, totals) = (weights.to_array(), totals + weights);
        }
        self.totals = totals.to_array();
    }

    /// Adds the softmax over some other positions. One that has seen none changes nothing.
    pub fn merge<S: Simd>(&mut self, s: S, output: &mut [f32], other: &Self, other_output: &[f32]) {
        s.run(
            #[inline(always)]
            || {
                let largest = self.largest.max(other.largest);
                let own = simd::exp(s, s.float(self.largest - largest));
                let added = simd::exp(s, s.float(other.largest - largest));
                let sums = output.as_chunks_mut().0.iter_mut();
                for (sums, terms) in sums.zip(other_output.as_chunks().0) {
                    *sums = s.load(terms).mul_add(added, s.load(sums) * own).to_array();
                }
                let totals = s
                    .load(&other.totals)
                    .mul_add(added, s.load(&self.totals) * own);
                (self.largest, self.totals) = (largest, totals.to_array());
            },
        )
    }

    pub fn finish(&self, output: &[f32], out: &mut [f32]) {
        let factor = 1.0 / self.totals.iter().sum::<f32>();
        out.iter_mut()
            .zip(output)
            .for_each(|(out, output)| *out = output * factor);
    }
}
