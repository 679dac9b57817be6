//! Norms, rope and elementwise ops, which map one token's row to one row.
//!
//! They do a few operations for each number that they load, so they have no tiles: threads claim
//! whole rows, and a row is read as vectors of [`LANES`], with zeros after its end. A norm sums
//! lane by lane and adds the lanes up last, so the order depends only on the length of the row.
//!
//! ```text
//! row    | 16 values | 16 values | ... | 5 values, 11 zeros |
//!
//! rope, one head with n frequencies:
//!   Adjacent   | a0 b0 | a1 b1 | ...       | copied |     a' = a·cos − b·sin
//!   Halves     | a0 a1 ...  | b0 b1 ...    | copied |     b' = a·sin + b·cos
//!   angles     | n cosines  | n sines      |
//! ```
//!
//! A token's angles are computed once a step, and shared by all heads and all layers with that
//! rope.

use guanaco_graph::{Binary, Gate, Norm, NormKind, Pairing, Rope, Unary};

use crate::simd::{self, Floats, LANES, Simd};

/// Normalises one row.
pub fn norm<S: Simd>(s: S, norm: &Norm, x: &[f32], out: &mut [f32]) {
    s.run(
        #[inline(always)]
        || {
            let groups = x
                .chunks_exact(norm.group)
                .zip(out.chunks_exact_mut(norm.group));
            for (index, (x, out)) in groups.enumerate() {
                let (is_centred, count) = match norm.kind {
                    NormKind::Rms => (false, x.len() as f32),
                    NormKind::Layer => (true, x.len() as f32),
                    NormKind::L2 => (false, 1.0),
                };
                let mean = if is_centred {
                    total(s, x, false) / x.len() as f32
                } else {
                    0.0
                };
                if is_centred {
                    out.iter_mut().zip(x).for_each(|(out, x)| *out = x - mean);
                }
                let centred = if is_centred { &*out } else { x };
                let spread = total(s, centred, true) / count + norm.epsilon;
                // Squares that overflow would otherwise give a row of zeros, and hide the overflow.
                let factor = if spread.is_finite() {
                    1.0 / spread.sqrt()
                } else {
                    f32::NAN
                };
                let start = |vector: &[f32]| index * norm.group % vector.len();
                let pairs = out.iter_mut().zip(x);
                match &norm.weight {
                    Some(weight) => pairs
                        .zip(&weight[start(weight)..])
                        .for_each(|((out, x), w)| *out = (x - mean) * factor * w),
                    None => pairs.for_each(|(out, x)| *out = (x - mean) * factor),
                }
                if let Some(bias) = &norm.bias {
                    out.iter_mut()
                        .zip(&bias[start(bias)..])
                        .for_each(|(x, bias)| *x += bias);
                }
            }
        },
    )
}

#[inline(always)]
pub fn total<S: Simd>(s: S, x: &[f32], squared: bool) -> f32 {
    let (mut sums, (vectors, rest)) = (s.float(0.0), x.as_chunks::<LANES>());
    for vector in vectors {
        sums = s.load(vector).mul_add(
            if squared {
                s.load(vector)
            } else {
                s.float(1.0)
            },
            sums,
        );
    }
    if !rest.is_empty() {
        let rest = s.load_partial(rest);
        sums = rest.mul_add(if squared { rest } else { s.float(1.0) }, sums);
    }
    sums.sum()
}

/// Writes the cosines and then the sines for one position, each times the magnitude.
pub fn rope_angles(rope: &Rope, position: usize, out: &mut [f32]) {
    let position = position.saturating_sub(rope.lag);
    let (cosines, sines) = out.split_at_mut(rope.frequencies.len());
    for ((frequency, cos_out), sin_out) in rope.frequencies.iter().zip(cosines).zip(sines) {
        let (sin, cos) = (position as f32 * frequency).sin_cos();
        (*cos_out, *sin_out) = (cos * rope.magnitude, sin * rope.magnitude);
    }
}

/// Rotates one row by the result of [`rope_angles`].
pub fn rope<S: Simd>(s: S, rope: &Rope, angles: &[f32], x: &[f32], out: &mut [f32]) {
    s.run(
        #[inline(always)]
        || {
            let pairs = rope.frequencies.len();
            let (cos, sin) = (&angles[..pairs], &angles[pairs..][..pairs]);
            let rotate = |a: f32, b: f32, pair: usize| {
                [a * cos[pair] - b * sin[pair], a * sin[pair] + b * cos[pair]]
            };
            for (x, out) in x
                .chunks_exact(rope.head_size)
                .zip(out.chunks_exact_mut(rope.head_size))
            {
                let ((x, rest), (out, out_rest)) =
                    (x.split_at(2 * pairs), out.split_at_mut(2 * pairs));
                if !rest.is_empty() {
                    out_rest.copy_from_slice(rest);
                }
                match rope.pairing {
                    Pairing::Adjacent => {
                        let (x, out) = (
                            &x.as_chunks::<2>().0[..pairs],
                            &mut out.as_chunks_mut::<2>().0[..pairs],
                        );
                        for pair in 0..pairs {
                            out[pair] = rotate(x[pair][0], x[pair][1], pair);
                        }
                    }
                    Pairing::Halves => {
                        let ((a, b), (first, second)) =
                            (x.split_at(pairs), out.split_at_mut(pairs));
                        let (b, second) = (&b[..pairs], &mut second[..pairs]);
                        for pair in 0..pairs {
                            [first[pair], second[pair]] = rotate(a[pair], b[pair], pair);
                        }
                    }
                }
            }
        },
    )
}

pub fn unary<S: Simd>(s: S, function: Unary, x: &[f32], out: &mut [f32]) {
    s.run(
        #[inline(always)]
        || {
            for (x, out) in x.chunks(LANES).zip(out.chunks_mut(LANES)) {
                simd::unary(s, function, s.load_partial(x)).store(out);
            }
        },
    )
}

pub fn gated<S: Simd>(s: S, function: Gate, gate: &[f32], up: &[f32], out: &mut [f32]) {
    s.run(
        #[inline(always)]
        || {
            for ((gate, up), out) in gate
                .chunks(LANES)
                .zip(up.chunks(LANES))
                .zip(out.chunks_mut(LANES))
            {
                simd::gate(s, function, s.load_partial(gate), s.load_partial(up)).store(out);
            }
        },
    )
}

/// `b` has one number for each of equal runs of `a`.
pub fn binary<S: Simd>(s: S, function: Binary, a: &[f32], b: &[f32], out: &mut [f32]) {
    s.run(
        #[inline(always)]
        || {
            if a.len() == b.len() {
                let terms = out.iter_mut().zip(a).zip(b);
                return match function {
                    Binary::Add => terms.for_each(|((out, a), b)| *out = a + b),
                    Binary::Mul => terms.for_each(|((out, a), b)| *out = a * b),
                };
            }
            let len = a.len() / b.len();
            for ((out, a), &b) in out.chunks_exact_mut(len).zip(a.chunks_exact(len)).zip(b) {
                let terms = out.iter_mut().zip(a);
                match function {
                    Binary::Add => terms.for_each(|(out, a)| *out = a + b),
                    Binary::Mul => terms.for_each(|(out, a)| *out = a * b),
                }
            }
        },
    )
}

pub fn all_finite<S: Simd>(s: S, x: &[f32]) -> bool {
    s.run(
        #[inline(always)]
        || {
            x.iter()
                .fold(0, |largest, x| largest.max(x.to_bits() & 0x7fff_ffff))
                < f32::INFINITY.to_bits()
        },
    )
}
