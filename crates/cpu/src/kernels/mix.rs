//! The ops that move numbers within a token's row, or add them up: gather, sum and Hadamard.

use super::rows::total;
use crate::simd::{Floats, LANES, Simd, unrolled};

/// A gather's indices as arithmetic progressions, most of which are long copies or fills.
pub struct Runs {
    /// For each input, the runs that read it.
    by_input: Vec<Vec<Run>>,
}

/// `out[to + i] = input[from + i * step]`, for `i` below `len`.
struct Run {
    to: usize,
    from: usize,
    step: usize,
    len: usize,
}

impl Runs {
    pub fn new(widths: impl Iterator<Item = usize>, indices: &[u32]) -> Self {
        let mut starts = vec![0];
        widths.for_each(|width| starts.push(starts[starts.len() - 1] + width));
        let mut by_input: Vec<Vec<Run>> = starts[1..].iter().map(|_| vec![]).collect();
        for (to, &index) in indices.iter().enumerate() {
            let input = starts.partition_point(|&start| start <= index as usize) - 1;
            let (runs, from) = (&mut by_input[input], index as usize - starts[input]);
            match runs.last_mut().filter(|run| run.to + run.len == to) {
                Some(run) if run.len == 1 && from >= run.from => {
                    (run.step, run.len) = (from - run.from, 2)
                }
                Some(run) if from == run.from + run.len * run.step => run.len += 1,
                _ => runs.push(Run {
                    to,
                    from,
                    step: 0,
                    len: 1,
                }),
            }
        }
        Self { by_input }
    }

    pub fn gather<'a>(&self, inputs: impl Iterator<Item = &'a [f32]>, out: &mut [f32]) {
        for (input, runs) in inputs.zip(&self.by_input) {
            for run in runs {
                let (input, out) = (&input[run.from..], &mut out[run.to..][..run.len]);
                match run.step {
                    0 => out.fill(input[0]),
                    1 => out.copy_from_slice(&input[..run.len]),
                    step => (out.iter_mut().zip(input.iter().step_by(step)))
                        .for_each(|(out, input)| *out = *input),
                }
            }
        }
    }
}

pub fn sum<S: Simd>(s: S, len: usize, count: usize, x: &[f32], out: &mut [f32]) {
    s.run(
        #[inline(always)]
        || {
            for (runs, out) in x.chunks_exact(len * count).zip(out.chunks_exact_mut(len)) {
                if len == 1 {
                    out[0] = total(s, runs, false);
                    continue;
                }
                out.copy_from_slice(&runs[..len]);
                for run in runs[len..].chunks_exact(len) {
                    out.iter_mut().zip(run).for_each(|(out, x)| *out += x);
                }
            }
        },
    )
}

/// The fast transform: at each stride 1, 2, 4 and so on, `a, b` become `a + b, a - b`. Strides below
/// [`LANES`] swap lanes within a vector, and the rest pair whole vectors.
pub fn hadamard<S: Simd>(s: S, block: usize, x: &[f32], out: &mut [f32]) {
    s.run(
        #[inline(always)]
        || {
            let scale = s.float((block as f32).sqrt().recip());
            for (x, out) in x.chunks(LANES).zip(out.chunks_mut(LANES)) {
                let mut vector = s.load_partial(x) * scale;
                unrolled!(stage in 4 => {
                    if 1 << stage < block {
                        let (lanes, mut partners, mut signs) =
                            (vector.to_array(), [0.0; LANES], [1.0; LANES]);
                        for lane in 0..LANES {
                            partners[lane] = lanes[lane ^ (1 << stage)];
                            signs[lane] = if lane & (1 << stage) == 0 { 1.0 } else { -1.0 };
                        }
                        vector = vector.mul_add(s.load(&signs), s.load(&partners));
                    }
                });
                vector.store(out);
            }
            let mut stride = 1;
            while stride * LANES < block {
                for run in out.as_chunks_mut().0.chunks_exact_mut(2 * stride) {
                    let (firsts, seconds) = run.split_at_mut(stride);
                    for (first, second) in firsts.iter_mut().zip(seconds) {
                        let (a, b) = (s.load(first), s.load(second));
                        (*first, *second) = ((a + b).to_array(), (a - b).to_array());
                    }
                }
                stride *= 2;
            }
        },
    )
}
