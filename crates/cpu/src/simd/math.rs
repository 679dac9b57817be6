//! Transcendental functions and activations. All of them keep a NaN.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_PI, LOG2_E};

use guanaco_graph::{Gate, Unary};

use super::{Floats, Ints, Simd};

/// Within 2e-7 of the true value. Exactly 0 from -88 down, which masks rely on, and finite for
/// large inputs.
#[inline(always)]
pub fn exp<S: Simd>(s: S, x: S::F) -> S::F {
    // ln 2 in two parts, the first short enough for its product with a whole number to be exact.
    const LN_2: [f32; 2] = [
        355.0 / 512.0,
        (std::f64::consts::LN_2 - 355.0 / 512.0) as f32,
    ];
    let x = x.at_least(s.float(-88.0)).at_most(s.float(88.0));
    let power = (x * s.float(LOG2_E)).round();
    let rest = power.to_floats().mul_add(s.float(-LN_2[0]), x);
    let rest = power.to_floats().mul_add(s.float(-LN_2[1]), rest);
    let mut series = s.float(1.0 / 5040.0);
    for factorial in [720.0, 120.0, 24.0, 6.0, 2.0, 1.0, 1.0] {
        series = series.mul_add(rest, s.float(1.0 / factorial));
    }
    series * ((power + s.int(127)) << 23).as_floats()
}

/// `x * sigmoid(inner)`
#[inline(always)]
fn times_sigmoid<S: Simd>(s: S, x: S::F, inner: S::F) -> S::F {
    x / (s.float(1.0) + exp(s, s.float(0.0) - inner))
}

#[inline(always)]
fn tanh<S: Simd>(s: S, x: S::F) -> S::F {
    let grown = exp(s, (x + x).at_most(s.float(40.0)));
    (grown - s.float(1.0)) / (grown + s.float(1.0))
}

#[inline(always)]
fn softplus<S: Simd>(s: S, x: S::F) -> S::F {
    // ln(1 + e) = 2 atanh(e / (2 + e)), whose series converges fast for e up to 1 and keeps small
    // results exact.
    let small = exp(s, s.float(0.0) - (x.as_ints() & 0x7fff_ffff).as_floats());
    let ratio = small / (small + s.float(2.0));
    let mut series = s.float(2.0 / 15.0);
    for odd in [13.0, 11.0, 9.0, 7.0, 5.0, 3.0, 1.0] {
        series = series.mul_add(ratio * ratio, s.float(2.0 / odd));
    }
    series.mul_add(ratio, x.at_least(s.float(0.0)))
}

/// With Abramowitz and Stegun's formula 7.1.26 for erf, which is within 1.5e-7.
#[inline(always)]
fn gelu_erf<S: Simd>(s: S, x: S::F) -> S::F {
    let size = (x.as_ints() & 0x7fff_ffff).as_floats();
    let t = s.float(1.0) / size.mul_add(s.float(0.327_591_1 * FRAC_1_SQRT_2), s.float(1.0));
    let mut series = s.float(1.061_405_4);
    for coefficient in [-1.453_152, 1.421_413_7, -0.284_496_74, 0.254_829_6, 0.0] {
        series = series.mul_add(t, s.float(coefficient));
    }
    let tail = series * exp(s, x * x * s.float(-0.5)) * s.float(0.5);
    x.at_least(s.float(0.0)) - size * tail
}

#[inline(always)]
fn signed_sqrt<S: Simd>(s: S, x: S::F, floor: f32) -> S::F {
    let size = (x.as_ints() & 0x7fff_ffff).as_floats();
    let mut roots = size.at_least(s.float(floor)).to_array();
    for (root, x) in roots.iter_mut().zip(x.to_array()) {
        *root = if x == 0.0 {
            0.0
        } else {
            root.sqrt().copysign(x)
        };
    }
    s.load(&roots)
}

#[inline(always)]
pub fn unary<S: Simd>(s: S, function: Unary, x: S::F) -> S::F {
    match function {
        Unary::Scale(factor) => x * s.float(factor),
        Unary::Silu => times_sigmoid(s, x, x),
        Unary::Gelu => {
            let slope = 2.0 * FRAC_2_PI.sqrt();
            times_sigmoid(
                s,
                x,
                x * (x * x).mul_add(s.float(0.044715 * slope), s.float(slope)),
            )
        }
        Unary::GeluErf => gelu_erf(s, x),
        Unary::ReluSquared => {
            let positive = x.at_least(s.float(0.0));
            positive * positive
        }
        Unary::Sigmoid => times_sigmoid(s, s.float(1.0), x),
        Unary::Tanh => tanh(s, x),
        Unary::Exp => exp(s, x),
        Unary::Softplus => softplus(s, x),
        Unary::SignedSqrt(floor) => signed_sqrt(s, x, floor),
        Unary::Softcap(cap) => tanh(s, x * s.float(1.0 / cap)) * s.float(cap),
    }
}

#[inline(always)]
pub fn gate<S: Simd>(s: S, function: Gate, gate: S::F, up: S::F) -> S::F {
    match function {
        Gate::Plain(function) => unary(s, function, gate) * up,
        Gate::Clamped { alpha, limit } => {
            let gate = gate.at_most(s.float(limit));
            let up = up.at_most(s.float(limit)).at_least(s.float(-limit));
            times_sigmoid(s, gate, gate * s.float(alpha)) * (up + s.float(1.0))
        }
    }
}
