//! The smoke tier: the fewest cases that show that a device works.

use guanaco_graph::{Binary, CacheType, Gate, Gating, Lookup, NormKind, Pairing, Unary};
use guanaco_quant::WeightType::{
    BF16, F16, F32, IQ2_XXS, IQ4_XS, MXFP4, NVFP4, Q4_0, Q4_K, Q5_K, Q6_K, Q8_0,
};

use super::CaseList;
use super::attention::AttentionCase;
use super::chains::Chain;
use super::experts::{CombineCase, ExpertsCase};
use super::latent::HeadMatMulCase;
use super::matmuls::{EmbedCase, MatMulCase};
use super::recurrences::RecurrentCase;
use super::routing::RouteCase;
use super::rows::{ElementwiseCase, Function, NormCase, RopeCase, SliceCase};
use super::shortlists::ShortlistCase;
use super::sparse::PickCase;
use super::streams::MoveCase;
use crate::scenario::Scenario;

pub fn list(list: &mut CaseList) {
    let (few, both) = ([Scenario::Tokens(3)], [1, 33].map(Scenario::Tokens));
    list.add("", EmbedCase(Q8_0, 64, Lookup::Token), &few);
    for function in [
        Function::Unary(Unary::Gelu),
        Function::Gated(Gate::Plain(Unary::Silu)),
        Function::Binary(Binary::Add),
        Function::WithVector(Binary::Mul),
    ] {
        list.add("", ElementwiseCase(function, 67, 12.0), &few);
    }
    list.add("", SliceCase(3, [7, 6, 7]), &few);
    list.add("", NormCase::new(NormKind::Rms, 1027), &few);
    list.add("", RopeCase::new(Pairing::Halves, 3, 64), &few);
    for ty in [F32, F16, Q8_0, Q4_K, Q6_K] {
        list.add("", MatMulCase::new(ty, 512, 37), &both);
    }
    for ty in [BF16, Q4_0, Q5_K, IQ4_XS, IQ2_XXS, MXFP4, NVFP4] {
        list.add("", MatMulCase::new(ty, 512, 37), &both[..1]);
    }
    list.add(
        "",
        MatMulCase::new(Q4_K, 512, 37),
        &[3, 13, 130].map(Scenario::Tokens),
    );
    list.add("", RouteCase::new(Gating::Softmax, 37, 9), &few);
    list.add("", RouteCase::new(Gating::None, 1000, 8), &few);
    list.add(
        "",
        ShortlistCase::SELF_CHECK,
        &[Scenario::Shortlists(f32::NAN)],
    );
    list.add(
        "",
        ExpertsCase::new(MatMulCase::new(Q8_0, 256, 18), 8, 3),
        &both,
    );
    list.add("", CombineCase(67, 9), &few);
    let attention = AttentionCase::new(4, 2, 64);
    list.add(
        "",
        attention,
        &[
            both[1],
            Scenario::After {
                context: 130,
                sequences: 2,
                tokens: 1,
            },
        ],
    );
    list.add(
        "",
        AttentionCase {
            types: [CacheType::Q8_0; 2],
            ..attention
        },
        &few,
    );
    list.add(
        "",
        AttentionCase {
            latent: true,
            ..AttentionCase::new(3, 1, 32)
        },
        &few,
    );
    list.add(
        "",
        AttentionCase {
            sparse: Some(PickCase::new(3, 4)),
            ..attention
        },
        &both[1..],
    );
    list.add("", HeadMatMulCase(MatMulCase::new(Q8_0, 64, 18), 3), &few);
    list.add(
        "",
        MoveCase::Streams {
            width: 40,
            count: 4,
        },
        &few,
    );
    list.add("", MoveCase::Hadamard { runs: 3, block: 32 }, &few);
    RecurrentCase::ALL
        .into_iter()
        .for_each(|scan| list.add("", scan, &few));
    list.add("", RecurrentCase::SSM, &both);
    list.add("", RecurrentCase::DELTA, &both);
    list.add("", Chain::AddNormMatMul(F16, NormKind::Rms), &both[..1]);
    list.add(
        "",
        MatMulCase::new(Q8_0, 512, 37),
        &Scenario::non_finite(f32::NAN, 0)[..1],
    );
}
