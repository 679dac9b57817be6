//! Embedding tables and dense matmuls, in every weight type.

use guanaco_graph::{Lookup, Matrix, Value};
use guanaco_quant::WeightType;

use super::{CaseList, CaseSpec, SLOW, flags};
use crate::builder::{CaseBuilder, uniform};
use crate::compare::Tolerance;
use crate::scenario::Scenario;
use crate::weights::{self, Size};

#[derive(Clone, Copy)]
pub struct EmbedCase(pub WeightType, pub usize, pub Lookup);

impl CaseSpec for EmbedCase {
    fn op(&self) -> &'static str {
        "Embed"
    }

    fn parameters(&self) -> String {
        let by = match self.2 {
            Lookup::Token => "token",
            Lookup::Position => "position",
            Lookup::Segment { .. } => "segment",
            Lookup::Period { .. } => "period",
        };
        format!("type={} width={} by={by}", self.0, self.1)
    }

    fn build(&self, builder: &mut CaseBuilder) -> Value {
        let Self(ty, width, by) = *self;
        builder.tolerance = match ty {
            WeightType::F32 | WeightType::F16 => Tolerance::EXACT,
            _ => Tolerance::Rows(builder.exact_matmul_error(ty)),
        };
        // Few tokens, so that separators are common.
        builder.vocab_size = 12;
        let rows = match by {
            Lookup::Token => 62,
            Lookup::Position | Lookup::Period { .. } => 80,
            Lookup::Segment { .. } => 2,
        };
        let table = builder.weight(ty, &[width, rows]);
        let row = builder.graph.embed_by(table, by);
        if by == Lookup::Token {
            return row;
        }
        // A graph's vocab size comes from its token embeddings, so it needs one such table.
        let one = builder.input(1, 1.0, 1.0);
        builder.graph.mul(row, one)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activations {
    /// No device's rounding changes them.
    Exact,
    /// With a different size in each run of 32.
    Any,
    /// Exact, and far above the largest f16, as some models' are.
    Huge,
}

impl Activations {
    /// Also sets the tolerance of a matmul with weights of this type.
    pub fn input(self, builder: &mut CaseBuilder, ty: WeightType, width: usize) -> Value {
        let error = if self == Self::Any {
            builder.matmul_error(ty)
        } else {
            builder.exact_matmul_error(ty)
        };
        builder.tolerance = Tolerance::Rows(error);
        match self {
            Self::Exact => builder.exact_input(width, 1.0),
            Self::Huge => builder.exact_input(width, 262_144.0),
            Self::Any => builder.input_with(|rng| {
                let mut row = uniform(rng, width, -1.0, 1.0);
                for run in row.chunks_mut(32) {
                    let size = 0.4 + 0.6 * rng.f32();
                    run.iter_mut().for_each(|value| *value *= size);
                }
                row
            }),
        }
    }
}

#[derive(Clone, Copy)]
pub struct MatMulCase {
    pub ty: WeightType,
    pub inputs: usize,
    pub outputs: usize,
    pub activations: Activations,
    pub size: Size,
    pub scale: bool,
    pub bias: bool,
}

impl MatMulCase {
    pub fn new(ty: WeightType, inputs: usize, outputs: usize) -> Self {
        Self {
            ty,
            inputs,
            outputs,
            activations: Activations::Exact,
            size: Size::Unit,
            scale: false,
            bias: false,
        }
    }

    /// `None` makes a dense matrix.
    pub fn matrix(&self, builder: &mut CaseBuilder, experts: Option<usize>) -> Matrix {
        let dims: Vec<usize> = [self.inputs, self.outputs]
            .into_iter()
            .chain(experts)
            .collect();
        let (tensor, count) = (
            weights::tensor(&mut builder.rng, self.ty, self.size, &dims),
            experts.unwrap_or(1),
        );
        // The scale brings the outputs near 1.
        let unit = (self.inputs as f32).sqrt().recip();
        let scale = self
            .scale
            .then(|| builder.vector(count, 0.5 * unit, 1.5 * unit));
        Matrix {
            tensor,
            scale,
            bias: self
                .bias
                .then(|| builder.vector(count * self.outputs, -1.0, 1.0)),
        }
    }

    pub fn apply(&self, builder: &mut CaseBuilder, x: Value) -> Value {
        let matrix = self.matrix(builder, None);
        builder.graph.matmul(x, matrix)
    }
}

impl CaseSpec for MatMulCase {
    fn op(&self) -> &'static str {
        "MatMul"
    }

    fn parameters(&self) -> String {
        let Self {
            ty,
            inputs,
            outputs,
            activations,
            size,
            scale,
            bias,
        } = *self;
        let flags = flags([
            ("inexact", activations == Activations::Any),
            ("huge", activations == Activations::Huge),
            ("small-weights", size == Size::Small),
            ("scale", scale),
            ("bias", bias),
        ]);
        format!("type={ty} inputs={inputs} outputs={outputs}{flags}")
    }

    fn build(&self, builder: &mut CaseBuilder) -> Value {
        let x = self.activations.input(builder, self.ty, self.inputs);
        self.apply(builder, x)
    }
}

pub fn list(list: &mut CaseList) {
    use WeightType::*;
    for &ty in WeightType::ALL {
        let block = ty.block_values();
        list.add(ty, EmbedCase(ty, 512, Lookup::Token), &Scenario::PATHS);
        list.add(
            ty,
            EmbedCase(ty, 3 * block, Lookup::Token),
            &Scenario::ONE_AND_MANY,
        );

        let plain = MatMulCase::new(ty, 512, 37);
        list.add(ty, plain, &Scenario::LENGTHS);
        list.add(ty, plain, &[Scenario::Ragged]);
        list.add(ty, plain, &Scenario::non_finite(f32::NAN, 0));
        // An odd count of blocks leaves rows off every alignment.
        let odd = MatMulCase::new(ty, (1280usize.div_ceil(block) | 1) * block, 131);
        list.add(SLOW, odd, &Scenario::LENGTHS[..7]);
        list.add(SLOW, MatMulCase::new(ty, block.max(3), 9), &Scenario::PATHS);
        list.add(
            SLOW,
            MatMulCase::new(ty, 256, 256),
            &[1, 16, 128].map(Scenario::Tokens),
        );
        list.add(
            ty,
            MatMulCase {
                scale: true,
                bias: true,
                ..plain
            },
            &Scenario::PATHS,
        );
        list.add(
            "inexact",
            MatMulCase {
                activations: Activations::Any,
                ..plain
            },
            &Scenario::PATHS,
        );
        if ty.has_integer_codes() {
            list.add(
                "huge",
                MatMulCase {
                    activations: Activations::Huge,
                    ..plain
                },
                &Scenario::PATHS,
            );
        }
    }
    for ty in [F16, Q8_0, Q4_K, Q6_K, IQ3_S, IQ4_XS] {
        let plain = MatMulCase::new(ty, 512, 37);
        list.add(
            "small",
            MatMulCase {
                size: Size::Small,
                ..plain
            },
            &Scenario::PATHS,
        );
        list.add(
            ty,
            MatMulCase {
                scale: true,
                ..plain
            },
            &Scenario::ONE_AND_MANY,
        );
        list.add(
            ty,
            MatMulCase {
                bias: true,
                ..plain
            },
            &Scenario::ONE_AND_MANY,
        );
        list.add(ty, plain, &Scenario::non_finite(f32::INFINITY, 0));
        list.add(
            SLOW,
            MatMulCase::new(ty, 14336, 24),
            &[1, 33].map(Scenario::Tokens),
        );
        list.add(
            SLOW,
            MatMulCase::new(ty, 256, 4099),
            &[1, 33].map(Scenario::Tokens),
        );
    }
    // A device may have a tile for each of these batches. All are cut short on every side.
    for ty in [Q4_0, Q5_1, Q2_K, Q6_K] {
        let matmul = MatMulCase::new(ty, 5 * ty.block_values(), 300);
        list.add("tiles", matmul, &[20, 40, 150].map(Scenario::Tokens));
    }
    // A GPU's mat-vec cuts these into slices of 4 tokens, and gives a row to several runs of threads.
    for tokens in [4, 5, 13] {
        list.add(
            format!("{tokens} tokens"),
            MatMulCase::new(Q6_K, 2304, 22),
            &[Scenario::Tokens(tokens)],
        );
    }
    // More rows than one dimension of a dispatch can count, as in an output head.
    list.add(
        SLOW,
        MatMulCase::new(Q8_0, 32, 262_147),
        &[1, 17].map(Scenario::Tokens),
    );
    list.add(
        "odd",
        MatMulCase::new(F32, 67, 1),
        &[7, 65].map(Scenario::Tokens),
    );
    for ty in [F32, F16, BF16, F8_E4M3] {
        list.add("odd", MatMulCase::new(ty, 67, 35), &Scenario::PATHS);
    }

    list.add(F32, EmbedCase(F32, 67, Lookup::Token), &Scenario::LENGTHS);
    for ty in [F32, F16, Q8_0] {
        for by in [
            Lookup::Position,
            Lookup::Segment { separator: 3 },
            Lookup::Period { len: 7 },
        ] {
            list.add(
                format!("{by:?}"),
                EmbedCase(ty, 96, by),
                &Scenario::ONE_AND_MANY,
            );
            list.add(
                ty,
                EmbedCase(ty, 96, by),
                &[Scenario::Ragged, Scenario::Documents],
            );
        }
    }
}
