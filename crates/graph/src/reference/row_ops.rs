//! The ops that map one row to one row.

use super::{Row, best, dot, softmax};
use crate::{
    Binary, ExpertGroups, Gate, Gating, Matrix, Norm, NormKind, Pairing, Rope, Route, Unary,
};

pub fn matmul(matrix: &Matrix, expert: usize, x: &[f32]) -> Row {
    let mut weights = vec![0.0; matrix.inputs()];
    let (scale, bias) = (f64::from(matrix.scale_of(expert)), matrix.bias_of(expert));
    let output = |index: usize| {
        matrix
            .tensor
            .decode_rows(expert * matrix.outputs() + index, &mut weights);
        (scale * dot(&weights, x) + f64::from(bias.map_or(0.0, |bias| bias[index]))) as f32
    };
    (0..matrix.outputs()).map(output).collect()
}

pub fn norm(norm: &Norm, x: &[f32]) -> Row {
    let mut out = Row::with_capacity(x.len());
    for group in x.chunks(norm.group) {
        let values = || group.iter().map(|&value| f64::from(value));
        let count = group.len() as f64;
        let mean = match norm.kind {
            NormKind::Layer => values().sum::<f64>() / count,
            NormKind::Rms | NormKind::L2 => 0.0,
        };
        let squares: f64 = values().map(|value| (value - mean).powi(2)).sum();
        let spread = match norm.kind {
            NormKind::L2 => squares,
            NormKind::Rms | NormKind::Layer => squares / count,
        };
        out.extend(
            values()
                .map(|value| ((value - mean) / (spread + f64::from(norm.epsilon)).sqrt()) as f32),
        );
    }
    if let Some(weight) = &norm.weight {
        out = binary(Binary::Mul, &out, weight);
    }
    if let Some(bias) = &norm.bias {
        out = binary(Binary::Add, &out, bias);
    }
    out
}

pub fn rope(rope: &Rope, x: &[f32], position: usize) -> Row {
    let (mut out, position) = (x.to_vec(), position.saturating_sub(rope.lag));
    for head in out.chunks_mut(rope.head_size) {
        for (pair, frequency) in rope.frequencies.iter().enumerate() {
            let (first, second) = match rope.pairing {
                Pairing::Adjacent => (2 * pair, 2 * pair + 1),
                Pairing::Halves => (pair, pair + rope.frequencies.len()),
            };
            let (sin, cos) = f64::from(position as f32 * frequency).sin_cos();
            let (a, b) = (f64::from(head[first]), f64::from(head[second]));
            head[first] = (f64::from(rope.magnitude) * (a * cos - b * sin)) as f32;
            head[second] = (f64::from(rope.magnitude) * (a * sin + b * cos)) as f32;
        }
    }
    out
}

/// A routing row is `expert, weight` for each choice.
pub fn route(route: &Route, logits: &[f32]) -> Row {
    let mut scores: Vec<f64> = logits.iter().map(|&logit| logit.into()).collect();
    match route.gating {
        Gating::Softmax => softmax(&mut scores),
        Gating::Sigmoid => scores.iter_mut().for_each(|score| *score = sigmoid(*score)),
        Gating::None => {}
    }
    // Every gating keeps the order of the logits, which do not saturate as the scores do.
    let merit = |expert: usize| match &route.choice_bias {
        Some(bias) => scores[expert] + f64::from(bias[expert]),
        None => f64::from(logits[expert]) + 0.0,
    };
    let mut chosen: Vec<usize> = match route.groups {
        Some(groups) => in_best_groups(groups, &scores, route.choice_bias.as_deref()),
        None => (0..logits.len()).collect(),
    };
    chosen.sort_by(|&a, &b| merit(b).total_cmp(&merit(a)));
    chosen.truncate(route.top_k);
    let total: f64 = chosen.iter().map(|&expert| scores[expert]).sum();
    let factor = f64::from(route.scale)
        / if route.normalise {
            total + Route::SUM_GUARD as f64
        } else {
            1.0
        };
    let spoilt = logits.iter().any(|logit| logit.is_nan());
    let weight = |expert: usize| {
        if spoilt {
            f32::NAN
        } else {
            (scores[expert] * factor) as f32
        }
    };
    chosen
        .iter()
        .flat_map(|&expert| [expert as f32, weight(expert)])
        .collect()
}

/// Ascending.
fn in_best_groups(groups: ExpertGroups, scores: &[f64], bias: Option<&[f32]>) -> Vec<usize> {
    let size = scores.len() / groups.count;
    let members = |group: usize| group * size..(group + 1) * size;
    let biased = |expert: usize| scores[expert] + bias.map_or(0.0, |bias| bias[expert].into());
    let rank = |group| {
        let scores = Vec::from_iter(members(group).map(biased));
        best(&scores, groups.ranked_by)
            .into_iter()
            .map(|index| scores[index])
            .sum()
    };
    let ranks: Vec<f64> = (0..groups.count).map(rank).collect();
    best(&ranks, groups.used)
        .into_iter()
        .flat_map(members)
        .collect()
}

pub fn choices(routing: &[f32]) -> impl ExactSizeIterator<Item = (usize, f32)> {
    routing
        .chunks(2)
        .map(|choice| (choice[0] as usize, choice[1]))
}

pub fn combine(x: &[f32], routing: &[f32]) -> Row {
    let width = x.len() / choices(routing).len();
    let sum = |index: usize| {
        let terms = choices(routing).zip(x.chunks(width));
        terms
            .map(|((_, weight), output)| f64::from(weight) * f64::from(output[index]))
            .sum::<f64>() as f32
    };
    (0..width).map(sum).collect()
}

pub fn sum(x: &[f32], len: usize, count: usize) -> Row {
    let total = |runs: &[f32], index: usize| {
        runs.chunks(len)
            .map(|run| f64::from(run[index]))
            .sum::<f64>() as f32
    };
    x.chunks(len * count)
        .flat_map(|runs| (0..len).map(move |index| total(runs, index)))
        .collect()
}

pub fn hadamard(x: &[f32], block: usize) -> Row {
    let output = |run: &[f32], i: usize| {
        let sign = |j: usize| {
            if (i & j).count_ones().is_multiple_of(2) {
                1.0
            } else {
                -1.0
            }
        };
        let total: f64 = (0..block).map(|j| sign(j) * f64::from(run[j])).sum();
        (total / (block as f64).sqrt()) as f32
    };
    x.chunks(block)
        .flat_map(|run| (0..block).map(move |i| output(run, i)))
        .collect()
}

fn sigmoid(x: f64) -> f64 {
    1.0 / (1.0 + (-x).exp())
}

pub fn unary(function: Unary, x: f64) -> f64 {
    match function {
        Unary::Scale(factor) => x * f64::from(factor),
        Unary::Silu => x * sigmoid(x),
        Unary::Gelu => {
            let inner = std::f64::consts::FRAC_2_PI.sqrt() * (x + 0.044715 * x.powi(3));
            0.5 * x * (1.0 + inner.tanh())
        }
        Unary::GeluErf => 0.5 * x * libm::erfc(-x / std::f64::consts::SQRT_2),
        Unary::ReluSquared => x.clamp(0.0, f64::INFINITY).powi(2),
        Unary::Sigmoid => sigmoid(x),
        Unary::Tanh => x.tanh(),
        Unary::Exp => x.exp(),
        Unary::Softplus => x.max(0.0) + (-x.abs()).exp().ln_1p(),
        Unary::Softcap(cap) => f64::from(cap) * (x / f64::from(cap)).tanh(),
        Unary::SignedSqrt(_) if x == 0.0 => 0.0,
        Unary::SignedSqrt(floor) => x.signum() * x.abs().max(floor.into()).sqrt(),
    }
}

/// `b` repeats to the length of `a`.
pub fn binary(function: Binary, a: &[f32], b: &[f32]) -> Row {
    let apply = |(a, b): (&f32, &f32)| match function {
        Binary::Add => a + b,
        Binary::Mul => a * b,
    };
    a.iter().zip(b.iter().cycle()).map(apply).collect()
}

pub fn gated(function: Gate, gate: f64, up: f64) -> f64 {
    match function {
        Gate::Plain(function) => unary(function, gate) * up,
        Gate::Clamped { alpha, limit } => {
            // Unlike `f64::min`, this keeps a NaN.
            let at_most = |x: f64| if x > limit.into() { limit.into() } else { x };
            let (gate, up) = (at_most(gate), -at_most(-at_most(up)));
            gate * sigmoid(f64::from(alpha) * gate) * (up + 1.0)
        }
    }
}
