//! Matmuls with chosen experts, and the sum of what they give.

use guanaco_graph::{Gating, Value};
use guanaco_quant::WeightType;

use super::matmuls::{Activations, MatMulCase};
use super::routing::{Logits, RouteCase};
use super::{CaseList, CaseSpec, SLOW, flags};
use crate::builder::CaseBuilder;
use crate::scenario::Scenario;

#[derive(Clone, Copy)]
pub struct ExpertsCase {
    pub matmul: MatMulCase,
    pub experts: usize,
    pub top_k: usize,
    /// Each choice has its own input, as in a down projection.
    pub own_inputs: bool,
    /// All tokens choose the same experts.
    pub crowded: bool,
    /// One scale for all the experts.
    pub one_scale: bool,
}

impl ExpertsCase {
    pub fn new(matmul: MatMulCase, experts: usize, top_k: usize) -> Self {
        Self {
            matmul,
            experts,
            top_k,
            own_inputs: false,
            crowded: false,
            one_scale: false,
        }
    }
}

impl CaseSpec for ExpertsCase {
    fn op(&self) -> &'static str {
        "ExpertMatMul"
    }

    fn parameters(&self) -> String {
        let Self {
            matmul,
            experts,
            top_k,
            own_inputs,
            crowded,
            one_scale,
        } = *self;
        let flags = flags([
            ("own-inputs", own_inputs),
            ("crowded", crowded),
            ("one-scale", one_scale),
        ]);
        format!(
            "{} experts={experts} top_k={top_k}{flags}",
            matmul.parameters()
        )
    }

    fn build(&self, builder: &mut CaseBuilder) -> Value {
        let Self {
            matmul,
            experts,
            top_k,
            ..
        } = *self;
        let width = matmul.inputs * if self.own_inputs { top_k } else { 1 };
        let x = matmul.activations.input(builder, matmul.ty, width);
        let logits = if self.crowded {
            Logits::Ascending
        } else {
            Logits::Distinct
        };
        let routing = RouteCase {
            logits,
            ..RouteCase::new(Gating::Softmax, experts, top_k)
        }
        .routing(builder);
        let mut matrix = matmul.matrix(builder, Some(experts));
        if self.one_scale {
            matrix.scale = Some([0.3].into());
        }
        builder.graph.expert_matmul(x, routing, matrix)
    }
}

/// A width, and how many experts are added.
#[derive(Clone, Copy)]
pub struct CombineCase(pub usize, pub usize);

impl CaseSpec for CombineCase {
    fn op(&self) -> &'static str {
        "Combine"
    }

    fn parameters(&self) -> String {
        format!("width={} top_k={}", self.0, self.1)
    }

    fn build(&self, builder: &mut CaseBuilder) -> Value {
        let x = builder.input(self.0 * self.1, -1.0, 1.0);
        let routing = RouteCase::new(Gating::Softmax, 37, self.1).routing(builder);
        builder.graph.combine(x, routing)
    }
}

pub fn list(list: &mut CaseList) {
    use WeightType::*;
    for &ty in WeightType::ALL {
        let matmul = MatMulCase::new(ty, 256, 18);
        let plain = ExpertsCase::new(matmul, 8, 3);
        list.add(ty, plain, &Scenario::LENGTHS[..9]);
        let scaled_and_biased = MatMulCase {
            scale: true,
            bias: true,
            ..matmul
        };
        list.add(
            ty,
            ExpertsCase {
                matmul: scaled_and_biased,
                own_inputs: true,
                ..plain
            },
            &Scenario::PATHS,
        );
        let odd = MatMulCase::new(ty, 3 * ty.block_values().max(11), 67);
        list.add(SLOW, ExpertsCase::new(odd, 5, 2), &Scenario::ONE_AND_MANY);
    }
    for ty in [F16, Q8_0, Q4_K, IQ2_XXS, MXFP4, NVFP4] {
        let matmul = MatMulCase::new(ty, 256, 18);
        let plain = ExpertsCase::new(matmul, 8, 3);
        list.add(
            ty,
            plain,
            &[
                Scenario::Tokens(4096),
                Scenario::Ragged,
                Scenario::FewOutputs,
            ],
        );
        list.add(ty, plain, &Scenario::non_finite(f32::NAN, 0));
        list.add(
            "crowded",
            ExpertsCase {
                crowded: true,
                ..plain
            },
            &[7, 65, 513].map(Scenario::Tokens),
        );
        list.add(
            ty,
            ExpertsCase {
                one_scale: true,
                ..plain
            },
            &Scenario::ONE_AND_MANY,
        );
        let with = |activations| ExpertsCase {
            matmul: MatMulCase {
                activations,
                ..matmul
            },
            ..plain
        };
        list.add("inexact", with(Activations::Any), &Scenario::PATHS);
        if ty.has_integer_codes() {
            list.add(
                "huge",
                ExpertsCase {
                    own_inputs: true,
                    ..with(Activations::Huge)
                },
                &Scenario::PATHS,
            );
        }
    }
    let small = MatMulCase::new(Q4_0, 32, 17);
    for top_k in 1..=32 {
        let experts = ExpertsCase {
            own_inputs: top_k % 2 == 0,
            ..ExpertsCase::new(small, 64, top_k)
        };
        list.add("top_k", experts, &Scenario::ONE_AND_MANY);
    }
    for (experts, top_k) in [
        (1, 1),
        (2, 2),
        (15, 9),
        (128, 8),
        (300, 7),
        (512, 1),
        (512, 10),
        (512, 32),
    ] {
        let group = if experts > 256 { "hundreds" } else { "top_k" };
        list.add(
            group,
            ExpertsCase::new(small, experts, top_k),
            &[1, 9, 65, 513].map(Scenario::Tokens),
        );
    }
    list.add(
        SLOW,
        ExpertsCase::new(small, 512, 10),
        &[Scenario::Tokens(4096)],
    );

    list.add("", CombineCase(67, 9), &Scenario::LENGTHS);
    list.add("", CombineCase(67, 9), &Scenario::non_finite(f32::NAN, 1));
    list.add("", CombineCase(2048, 4), &Scenario::PATHS);
    for top_k in 1..=32 {
        list.add("", CombineCase(20, top_k), &Scenario::ONE_AND_MANY);
    }
}
