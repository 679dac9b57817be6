//! Latent attention, and the matmuls per head that go with it.

use guanaco_graph::{CacheType, Value};
use guanaco_quant::WeightType;

use super::attention::{AttentionCase, Contents};
use super::matmuls::{Activations, MatMulCase};
use super::{CaseList, CaseSpec, SLOW};
use crate::builder::CaseBuilder;
use crate::scenario::Scenario;

/// A matmul, and how many heads have one.
#[derive(Clone, Copy)]
pub struct HeadMatMulCase(pub MatMulCase, pub usize);

impl CaseSpec for HeadMatMulCase {
    fn op(&self) -> &'static str {
        "RouteAll"
    }

    fn parameters(&self) -> String {
        format!("{} heads={}", self.0.parameters(), self.1)
    }

    fn build(&self, builder: &mut CaseBuilder) -> Value {
        let Self(matmul, heads) = *self;
        // Each head is rounded to int8 on its own, so each must be exact on its own.
        let parts = Vec::from_iter(
            (0..heads.min(3)).map(|_| Activations::Exact.input(builder, matmul.ty, matmul.inputs)),
        );
        let width = parts.len() * matmul.inputs;
        let x = builder.graph.gather(
            &parts,
            (0..heads * matmul.inputs).map(|index| index % width),
        );
        let matrix = matmul.matrix(builder, Some(heads));
        builder.graph.head_matmul(x, matrix)
    }
}

fn latent(heads: usize, rope: usize, latent: usize) -> AttentionCase {
    AttentionCase {
        latent: true,
        ..AttentionCase::new(heads, 1, 0).sizes(rope, latent)
    }
}

pub fn list(list: &mut CaseList) {
    let after = |context, sequences, tokens| Scenario::After {
        context,
        sequences,
        tokens,
    };
    let usual = [
        Scenario::Tokens(1),
        Scenario::Tokens(7),
        Scenario::Tokens(65),
        Scenario::Ragged,
        after(700, 1, 1),
    ];
    let plain = latent(5, 16, 64);
    for ty in CacheType::ALL {
        let typed = AttentionCase {
            types: [ty; 2],
            ..plain
        };
        list.add("latent", typed, &usual);
        list.add(
            "latent",
            typed,
            &[Scenario::Fork, Scenario::Resume, after(500, 3, 4)],
        );
        list.add(
            SLOW,
            AttentionCase {
                types: [ty; 2],
                ..latent(20, 64, 512)
            },
            &[usual[0], usual[1], usual[4]],
        );
    }
    list.add("latent", plain, &Scenario::non_finite(f32::NAN, 2));
    for variant in [
        latent(3, 6, 21),
        latent(17, 8, 40),
        AttentionCase {
            contents: Contents::Steep,
            ..plain
        },
        AttentionCase {
            softcap: true,
            sinks: true,
            ..plain.window(20)
        },
        AttentionCase {
            types: [CacheType::F16, CacheType::Q8_0],
            ..plain
        },
        AttentionCase {
            latent: true,
            ..AttentionCase::new(4, 2, 32)
        },
    ] {
        list.add("latent", variant, &usual);
    }
    list.add(
        SLOW,
        latent(20, 64, 512),
        &[Scenario::Tokens(130), after(4095, 1, 1)],
    );
    list.add(
        SLOW,
        latent(128, 64, 512),
        &[after(200, 1, 1), after(100, 2, 9)],
    );

    use WeightType::{BF16, F16, F32, Q4_K, Q5_0, Q8_0};
    for (ty, inputs, outputs, heads) in [
        (F32, 7, 21, 3),
        (F16, 40, 10, 1),
        (BF16, 64, 37, 5),
        (Q5_0, 192, 64, 20),
        (Q8_0, 128, 18, 128),
        (Q4_K, 512, 32, 4),
    ] {
        let case = HeadMatMulCase(MatMulCase::new(ty, inputs, outputs), heads);
        list.add("", case, &Scenario::PATHS);
    }
    let scaled = MatMulCase {
        scale: true,
        bias: true,
        ..MatMulCase::new(Q8_0, 64, 18)
    };
    list.add("", HeadMatMulCase(scaled, 3), &Scenario::LENGTHS);
    list.add("", HeadMatMulCase(scaled, 3), &[Scenario::FewOutputs]);
}
