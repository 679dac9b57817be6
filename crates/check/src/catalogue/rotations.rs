//! Hadamard transforms between the ops that a device may fuse them with, as in a model with rotated
//! weights.

use guanaco_graph::{CacheType, Gate, NormKind, Unary, Value};
use guanaco_quant::WeightType;

use super::attention::AttentionCase;
use super::matmuls::MatMulCase;
use super::rows::NormCase;
use super::{CaseList, CaseSpec, SLOW};
use crate::builder::CaseBuilder;
use crate::compare::Tolerance;
use crate::scenario::Scenario;

#[derive(Clone, Copy, Debug)]
enum Source {
    Norm,
    /// That of a norm's two matmuls.
    Gate,
    Attention,
}

/// The source, a transform and a matmul.
#[derive(Clone, Copy)]
struct Rotated {
    source: Source,
    width: usize,
    block: usize,
}

impl CaseSpec for Rotated {
    fn op(&self) -> &'static str {
        "Chain"
    }

    fn parameters(&self) -> String {
        let Self {
            source,
            width,
            block,
        } = self;
        format!("ops=rotated-product after={source:?} width={width} block={block}")
    }

    fn build(&self, builder: &mut CaseBuilder) -> Value {
        let Self {
            source,
            width,
            block,
        } = *self;
        let normed = |builder: &mut CaseBuilder, width| {
            let x = builder.input(width, -1.0, 1.0);
            NormCase::new(NormKind::Rms, width).apply(builder, x)
        };
        let matmul = |builder: &mut CaseBuilder, x, outputs| {
            let inputs = builder.graph.width(x);
            MatMulCase {
                scale: true,
                ..MatMulCase::new(WeightType::F32, inputs, outputs)
            }
            .apply(builder, x)
        };
        let x = match source {
            Source::Norm => normed(builder, width),
            Source::Gate => {
                let x = normed(builder, 32);
                let [gate, up] = [(); 2].map(|()| matmul(builder, x, width));
                builder.graph.gated(gate, up, Gate::Plain(Unary::Silu))
            }
            Source::Attention => {
                let attention = AttentionCase {
                    types: [CacheType::F32; 2],
                    ..AttentionCase::new(width / 64, 1, 64)
                };
                let inputs = [width, 64, 64].map(|width| builder.input(width, -1.0, 1.0));
                builder.tolerance = Tolerance::Rows(AttentionCase::exact_error(builder));
                attention.apply(builder, inputs)
            }
        };
        let rotated = builder.graph.hadamard(x, block);
        matmul(builder, rotated, 37)
    }
}

pub fn list(list: &mut CaseList) {
    for (source, width, block) in [
        (Source::Norm, 384, 128),
        (Source::Norm, 3072, 1024),
        (Source::Norm, 4096, 2048),
        (Source::Gate, 192, 64),
        (Source::Attention, 256, 128),
    ] {
        list.add(
            SLOW,
            Rotated {
                source,
                width,
                block,
            },
            &[Scenario::Tokens(1), Scenario::Tokens(3)],
        );
    }
}
