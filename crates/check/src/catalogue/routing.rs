//! Choosing experts, top-k and sorting.

use fastrand::Rng;
use guanaco_graph::{ExpertGroups, Gating, Route, Value, Vector};

use super::{CaseList, CaseSpec, SLOW, flags};
use crate::builder::{CaseBuilder, uniform};
use crate::compare::Tolerance;
use crate::scenario::Scenario;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Logits {
    /// Evenly spaced and shuffled, so that no rounding changes their order.
    Distinct,
    /// Five values, both zeros among them.
    Tied,
    /// Every token has the same order, so a few experts take all the tokens and the rest none.
    Ascending,
    /// Half are minus infinity, as after a grammar.
    Masked,
    /// So far apart that a softmax overflows unless it subtracts the largest.
    Steep,
}

impl Logits {
    fn row(self, rng: &mut Rng, width: usize) -> Vec<f32> {
        let (range, shift) = (if self == Self::Steep { 240.0 } else { 6.0 }, rng.f32());
        let value = |index: usize| match self {
            Self::Tied => {
                [-1.5, -0.0, 0.0, -0.75, 2.0][rng.usize(..if index % 16 == 3 { 5 } else { 4 })]
            }
            Self::Masked if index % 2 == 1 => f32::NEG_INFINITY,
            _ => (index as f32 / width as f32 - 0.5) * range + shift,
        };
        let mut row: Vec<f32> = (0..width).map(value).collect();
        if self != Self::Ascending {
            rng.shuffle(&mut row);
        }
        row
    }
}

#[derive(Clone, Copy)]
pub struct RouteCase {
    pub gating: Gating,
    pub width: usize,
    pub top_k: usize,
    pub logits: Logits,
    pub biased: bool,
    pub normalise: bool,
    pub scaled: bool,
    pub groups: Option<ExpertGroups>,
}

impl RouteCase {
    pub fn new(gating: Gating, width: usize, top_k: usize) -> Self {
        let normalise = gating != Gating::None;
        Self {
            gating,
            width,
            top_k,
            logits: Logits::Distinct,
            biased: false,
            normalise,
            scaled: false,
            groups: None,
        }
    }

    /// Leaves the tolerance alone.
    pub fn routing(&self, builder: &mut CaseBuilder) -> Value {
        let Self {
            gating,
            width,
            top_k,
            normalise,
            ..
        } = *self;
        let bound = if gating == Gating::Softmax {
            2.0 / width as f32
        } else {
            0.2
        };
        let choice_bias: Option<Vector> = self.biased.then(|| builder.vector(width, -bound, bound));
        let logits = builder.input_with(|rng| match &choice_bias {
            None if self.groups.is_none() => self.logits.row(rng, width),
            bias => loop {
                let row = uniform(rng, width, -3.0, 3.0);
                if self.least_gap(&row, bias.as_deref().unwrap_or(&vec![0.0; width])) > 1e-4 * bound
                {
                    break row;
                }
            },
        });
        let scale = if self.scaled { 2.5 } else { 1.0 };
        builder.graph.route(
            logits,
            Route {
                top_k,
                gating,
                choice_bias,
                normalise,
                scale,
                groups: self.groups,
            },
        )
    }

    /// The smallest gap between the scores that decide the choice.
    fn least_gap(&self, logits: &[f32], bias: &[f32]) -> f32 {
        let total: f32 = logits.iter().map(|logit| logit.exp()).sum();
        let score = |(&logit, bias): (&f32, &f32)| match self.gating {
            Gating::Softmax => logit.exp() / total + bias,
            Gating::Sigmoid => 1.0 / (1.0 + (-logit).exp()) + bias,
            Gating::None => logit + bias,
        };
        let mut scores: Vec<f32> = logits.iter().zip(bias).map(score).collect();
        let Some(groups) = self.groups else {
            return sort_for_gap(&mut scores, self.top_k);
        };
        let rank = |members: &mut [f32]| {
            sort_for_gap(members, 0);
            members[..groups.ranked_by].iter().sum()
        };
        let size = self.width / groups.count;
        let ranks: Vec<f32> = scores.chunks_mut(size).map(rank).collect();
        let mut sorted = ranks.clone();
        let between_groups = sort_for_gap(&mut sorted, groups.used);
        let used = scores
            .chunks(size)
            .zip(ranks)
            .filter(|(_, rank)| *rank >= sorted[groups.used - 1]);
        let mut scores = Vec::from_iter(used.flat_map(|(members, _)| members).copied());
        sort_for_gap(&mut scores, self.top_k).min(between_groups)
    }
}

/// Sorts from the highest down, and returns the smallest gap below any of the first `count`.
fn sort_for_gap(scores: &mut [f32], count: usize) -> f32 {
    scores.sort_by(|a, b| b.total_cmp(a));
    scores
        .windows(2)
        .take(count)
        .map(|pair| pair[0] - pair[1])
        .fold(f32::INFINITY, f32::min)
}

impl CaseSpec for RouteCase {
    fn op(&self) -> &'static str {
        if self.gating == Gating::None {
            "TopK"
        } else {
            "Route"
        }
    }

    fn parameters(&self) -> String {
        let Self {
            gating,
            width,
            top_k,
            logits,
            biased,
            normalise,
            scaled,
            groups,
        } = *self;
        let groups = groups.map_or(
            String::new(),
            |ExpertGroups {
                 count,
                 used,
                 ranked_by,
             }| format!(" groups={used}/{count} ranked_by={ranked_by}"),
        );
        let sort = gating == Gating::None && top_k == width;
        let flags = flags([
            ("sort", sort),
            ("bias", biased),
            ("normalise", normalise),
            ("scale", scaled),
        ]);
        match gating {
            Gating::None => format!("width={width} top_k={top_k} logits={logits:?}{flags}"),
            _ => {
                format!(
                    "gating={gating:?} experts={width} top_k={top_k} logits={logits:?}{flags}{groups}"
                )
            }
        }
    }

    fn build(&self, builder: &mut CaseBuilder) -> Value {
        let is_plain = self.gating == Gating::None && !self.scaled;
        builder.tolerance = if is_plain {
            Tolerance::EXACT
        } else {
            Tolerance::Each {
                error: 1e-5,
                floor: 0.1,
            }
        };
        if self.width > 4096 {
            builder.vocab_size = 4;
        }
        self.routing(builder)
    }
}

pub fn list(list: &mut CaseList) {
    for gating in [Gating::Softmax, Gating::Sigmoid] {
        let (plain, group) = (RouteCase::new(gating, 37, 9), format!("{gating:?}"));
        list.add(&group, plain, &Scenario::LENGTHS);
        list.add(&group, plain, &[Scenario::Ragged]);
        list.add(&group, plain, &Scenario::non_finite(f32::NAN, 0));
        for top_k in 1..=32 {
            list.add(
                &group,
                RouteCase::new(gating, 128, top_k),
                &Scenario::ONE_AND_MANY,
            );
        }
        for (width, top_k) in [
            (1, 1),
            (2, 1),
            (8, 8),
            (22, 22),
            (64, 6),
            (257, 8),
            (512, 10),
            (512, 32),
        ] {
            let router = RouteCase::new(gating, width, top_k);
            list.add(
                &group,
                RouteCase {
                    normalise: false,
                    ..router
                },
                &Scenario::ONE_AND_MANY,
            );
            list.add(
                "biased",
                RouteCase {
                    biased: true,
                    scaled: true,
                    ..router
                },
                &Scenario::ONE_AND_MANY,
            );
            list.add(
                "tied",
                RouteCase {
                    logits: Logits::Tied,
                    ..router
                },
                &Scenario::ONE_AND_MANY,
            );
        }
        list.add(
            "biased",
            RouteCase {
                biased: true,
                normalise: false,
                ..plain
            },
            &Scenario::ONE_AND_MANY,
        );
        for (width, top_k, [count, used, ranked_by]) in [
            (256, 8, [8, 4, 2]),
            (160, 6, [8, 3, 1]),
            (15, 3, [5, 1, 2]),
            (6, 2, [6, 2, 1]),
            (512, 22, [64, 9, 2]),
            (1050, 8, [7, 2, 2]),
        ] {
            for biased in [false, true] {
                let groups = Some(ExpertGroups {
                    count,
                    used,
                    ranked_by,
                });
                let router = RouteCase {
                    groups,
                    biased,
                    scaled: biased,
                    ..RouteCase::new(gating, width, top_k)
                };
                list.add("groups", router, &Scenario::ONE_AND_MANY);
                if width == 15 {
                    list.add("groups", router, &Scenario::non_finite(f32::NAN, 0));
                }
            }
        }
        // Scores that round to the same number are still ordered by their logits.
        list.add(
            "steep",
            RouteCase {
                logits: Logits::Steep,
                ..plain
            },
            &Scenario::ONE_AND_MANY,
        );
    }

    let top = |width, top_k| RouteCase::new(Gating::None, width, top_k);
    list.add("top", top(67, 9), &Scenario::LENGTHS);
    list.add("top", top(67, 9), &Scenario::non_finite(f32::NAN, 0));
    list.add(
        "top",
        RouteCase {
            biased: true,
            scaled: true,
            ..top(67, 9)
        },
        &Scenario::ONE_AND_MANY,
    );
    list.add("sort", top(67, 67), &Scenario::LENGTHS);
    for top_k in 1..=32 {
        list.add("top", top(1000, top_k), &Scenario::ONE_AND_MANY);
    }
    for width in [1, 2, 256, 1000, 1025] {
        for logits in [Logits::Distinct, Logits::Tied] {
            list.add(
                "sort",
                RouteCase {
                    logits,
                    ..top(width, width)
                },
                &Scenario::ONE_AND_MANY,
            );
        }
    }
    for width in [4097, 32_000, 151_936, 262_144] {
        let group = if width > 4097 { SLOW } else { "wide" };
        for top_k in [1, 40, 1000, width] {
            list.add(group, top(width, top_k), &[1, 3].map(Scenario::Tokens));
            list.add(
                group,
                RouteCase {
                    logits: Logits::Tied,
                    ..top(width, top_k)
                },
                &[Scenario::Tokens(1)],
            );
        }
        for logits in [Logits::Ascending, Logits::Masked] {
            list.add(
                group,
                RouteCase {
                    logits,
                    ..top(width, 40)
                },
                &[Scenario::Tokens(1)],
            );
        }
    }
}
