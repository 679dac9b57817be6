//! Runs of ops that a device may fuse, join or turn into views, and a small model of them all.

use guanaco_graph::{
    CacheType, Gate, Gating, Matrix, Norm, NormKind, OutputKind, Pairing, Stage, Unary, Value,
};
use guanaco_quant::WeightType;

use super::attention::AttentionCase;
use super::matmuls::MatMulCase;
use super::recurrences::RecurrentCase;
use super::routing::RouteCase;
use super::rows::{CLAMPED, NormCase, RopeCase, gate_name};
use super::{CaseList, CaseSpec, flags};
use crate::builder::{CaseBuilder, uniform};
use crate::compare::{F32_ERROR, Tolerance};
use crate::scenario::Scenario;

#[derive(Clone, Copy)]
pub enum Chain {
    /// The sum is read again afterwards, as a residual is.
    AddNormMatMul(WeightType, NormKind),
    /// Three matmuls of one input. Two of them are gated.
    Joined([WeightType; 3], Gate),
    GateDown {
        ty: WeightType,
        after_norm: bool,
    },
    /// A norm, then a gate and what it gates, which are one matmul if `joined`. The norm leaves the
    /// input exact in int8.
    NormGate {
        types: [WeightType; 2],
        inputs: usize,
        outputs: usize,
        joined: bool,
    },
    /// A whole layer of experts. With `fused`, one matmul gives both the gate and what it gates.
    Experts {
        ty: WeightType,
        fused: bool,
    },
    /// The table is also the output head.
    Tied(WeightType),
    /// A slice, `start` numbers into each of `groups` runs, is the input of a matmul.
    SliceMatMul {
        ty: WeightType,
        groups: usize,
        start: usize,
    },
    /// The query, key and value lie in one row, whole or head by head.
    SliceAttention {
        grouped: bool,
    },
    /// All the inputs lie in one row.
    SliceScan(RecurrentCase),
    /// Row ops alone, with values that are read twice.
    Arithmetic,
}

impl Chain {
    pub const TYPES: [WeightType; 6] = {
        use WeightType::*;
        [F32, F16, Q8_0, Q4_K, IQ2_XXS, NVFP4]
    };
}

/// A matmul whose outputs are near 1.
fn scaled(ty: WeightType, inputs: usize, outputs: usize) -> MatMulCase {
    MatMulCase {
        scale: true,
        ..MatMulCase::new(ty, inputs, outputs)
    }
}

/// Whether a device may round 256 activations with one scale. A few large ones then coarsen all the
/// others, and a right result would differ from the reference's as much as a wrong one, so these
/// chains avoid them.
fn is_coarse(ty: WeightType) -> bool {
    ty.block_values() == 256
}

/// A sum and its norm, which int8 holds exactly: its mean is 0, and the norm's weights are signs.
fn exactly_normalised(builder: &mut CaseBuilder, kind: NormKind) -> (Value, Value) {
    let [a, b] = [63i8, 64].map(|most| {
        builder.input_with(|rng| {
            let codes = (0..128).map(|index| {
                if index % 16 == 0 {
                    most
                } else {
                    rng.i8(-most..=most)
                }
            });
            codes
                .flat_map(|code| [code, -code])
                .map(|code| f32::from(code) / 128.0)
                .collect()
        })
    });
    let sum = builder.graph.add(a, b);
    let weight = Some(
        uniform(&mut builder.rng, 256, -1.0, 1.0)
            .into_iter()
            .map(f32::signum)
            .collect(),
    );
    (
        sum,
        builder.graph.norm(
            sum,
            Norm {
                kind,
                group: 256,
                epsilon: 1e-5,
                weight,
                bias: None,
            },
        ),
    )
}

/// A norm that only scales the row, so that what int8 held exactly it still does.
pub fn rescaled(builder: &mut CaseBuilder, x: Value) -> Value {
    let norm = Norm {
        kind: NormKind::Rms,
        group: builder.graph.width(x),
        epsilon: 1e-5,
        weight: None,
        bias: None,
    };
    builder.graph.norm(x, norm)
}

/// For a gate, or what it gates. With a coarse type, a bias keeps the outputs of about one size.
fn gating_matrix(
    builder: &mut CaseBuilder,
    ty: WeightType,
    outputs: usize,
    experts: Option<usize>,
) -> Matrix {
    let matrix = scaled(ty, 256, outputs).matrix(builder, experts);
    if !is_coarse(ty) {
        return matrix;
    }
    let scale = matrix
        .scale
        .map(|scale| scale.iter().map(|factor| factor / 3.0).collect());
    Matrix {
        scale,
        bias: Some(builder.vector(experts.unwrap_or(1) * outputs, 1.0, 2.0)),
        tensor: matrix.tensor,
    }
}

/// A gate multiplies two matmuls' errors together. Its result has outliers, which coarsen int8.
const GATED: f32 = 2.5;

impl CaseSpec for Chain {
    fn op(&self) -> &'static str {
        "Chain"
    }

    fn parameters(&self) -> String {
        match *self {
            Self::AddNormMatMul(ty, kind) => {
                format!("ops=add-norm-product type={ty} kind={kind:?}")
            }
            Self::Joined([a, b, c], gate) => {
                format!("ops=joined types={a}/{b}/{c} gate={}", gate_name(gate))
            }
            Self::GateDown { ty, after_norm } => format!(
                "ops=gate-down type={ty}{}",
                flags([("after-norm", after_norm)])
            ),
            Self::NormGate {
                types: [a, b],
                inputs,
                outputs,
                joined,
            } => {
                format!(
                    "ops=norm-gate types={a}/{b} inputs={inputs} outputs={outputs}{}",
                    flags([("joined", joined)])
                )
            }
            Self::Experts { ty, fused } => {
                format!("ops=experts type={ty}{}", flags([("fused", fused)]))
            }
            Self::Tied(ty) => format!("ops=tied type={ty}"),
            Self::SliceMatMul { ty, groups, start } => {
                format!("ops=slice-product type={ty} groups={groups} start={start}")
            }
            Self::SliceAttention { grouped } => {
                format!("ops=slice-attention{}", flags([("grouped", grouped)]))
            }
            Self::SliceScan(RecurrentCase::ChannelDelta { .. }) => {
                "ops=slice-scan scan=DeltaNet decay=channels".into()
            }
            Self::SliceScan(scan) => format!("ops=slice-scan scan={}", scan.op()),
            Self::Arithmetic => "ops=arithmetic width=21".into(),
        }
    }

    fn build(&self, builder: &mut CaseBuilder) -> Value {
        let (result, error) = match *self {
            Self::AddNormMatMul(ty, kind) if is_coarse(ty) => {
                let (sum, x) = exactly_normalised(builder, kind);
                let y = scaled(ty, 256, 256).apply(builder, x);
                (builder.graph.add(y, sum), builder.matmul_error(ty))
            }
            Self::AddNormMatMul(ty, kind) => {
                let [a, b] = [(); 2].map(|()| builder.input(256, -0.5, 0.5));
                let sum = builder.graph.add(a, b);
                let x = NormCase::new(kind, 256).apply(builder, sum);
                let y = scaled(ty, 256, 256).apply(builder, x);
                (builder.graph.add(y, sum), builder.matmul_error(ty))
            }
            Self::Joined(types, function) => {
                let x = builder.exact_input(256, 1.0);
                let [other, gate, up] = types.map(|ty| {
                    MatMulCase {
                        bias: true,
                        ..scaled(ty, 256, 70)
                    }
                    .apply(builder, x)
                });
                let y = builder.graph.gated(gate, up, function);
                let error = types
                    .map(|ty| builder.exact_matmul_error(ty))
                    .into_iter()
                    .fold(0.0, f32::max);
                (builder.graph.add(y, other), GATED * error)
            }
            Self::GateDown { ty, after_norm } => {
                let x = builder.exact_input(256, 1.0);
                let x = if after_norm { rescaled(builder, x) } else { x };
                let [gate, up] = [(); 2].map(|()| {
                    let matrix = gating_matrix(builder, ty, 256, None);
                    builder.graph.matmul(x, matrix)
                });
                let x = builder.graph.gated(gate, up, Gate::Plain(Unary::Silu));
                (
                    scaled(ty, 256, 37).apply(builder, x),
                    GATED * builder.matmul_error(ty),
                )
            }
            Self::NormGate {
                types,
                inputs,
                outputs,
                joined,
            } => {
                let x = builder.exact_input(inputs, 1.0);
                let x = rescaled(builder, x);
                let mut multiply = |ty, outputs| {
                    MatMulCase {
                        bias: true,
                        ..scaled(ty, inputs, outputs)
                    }
                    .apply(builder, x)
                };
                let [gate, up] = if joined {
                    let both = multiply(types[0], 2 * outputs);
                    builder.graph.split(both, [outputs; 2])
                } else {
                    types.map(|ty| multiply(ty, outputs))
                };
                let errors = types.map(|ty| builder.exact_matmul_error(ty));
                (
                    builder.graph.gated(gate, up, Gate::Plain(Unary::Silu)),
                    GATED * errors[0].max(errors[1]),
                )
            }
            Self::Experts { ty, fused } => (
                experts(builder, ty, fused),
                GATED * builder.matmul_error(ty),
            ),
            Self::Tied(ty) => {
                let table = builder.weight(ty, &[256, 62]);
                let (x, exact) = (
                    builder.graph.embed(table.clone()),
                    builder.exact_input(256, 1.0),
                );
                let head = Matrix {
                    tensor: table,
                    scale: Some([1.0 / 16.0].into()),
                    bias: None,
                };
                let (y, x) = (
                    builder.graph.matmul(exact, head),
                    builder.graph.slice(x, 190, 62),
                );
                (builder.graph.add(y, x), builder.exact_matmul_error(ty))
            }
            Self::SliceMatMul { ty, groups, start } => {
                let len = 256 / groups;
                let x = builder.input(groups * (start + len + 3), -1.0, 1.0);
                let [_, x, _] = builder.graph.split(x, [start, len, 3]);
                (
                    MatMulCase::new(ty, 256, 37).apply(builder, x),
                    builder.matmul_error(ty),
                )
            }
            Self::SliceAttention { grouped } => {
                let x = builder.input(if grouped { 512 } else { 515 }, -1.0, 1.0);
                let parts = match grouped {
                    true => builder.graph.split(x, [128, 64, 64]),
                    false => [(3, 256), (259, 128), (387, 128)]
                        .map(|(start, len)| builder.graph.slice(x, start, len)),
                };
                let attention = AttentionCase {
                    types: [CacheType::F32; 2],
                    ..AttentionCase::new(4, 2, 64)
                };
                (
                    attention.apply(builder, parts),
                    AttentionCase::exact_error(builder),
                )
            }
            Self::SliceScan(scan) => (slice_scan(builder, scan), F32_ERROR),
            Self::Arithmetic => {
                let (x, per_row, vector) = (
                    builder.input(60, 1.0, 2.0),
                    builder.input(1, 1.0, 2.0),
                    builder.vector(21, 1.0, 2.0),
                );
                let g = &mut builder.graph;
                let [first, _, last] = g.split(x, [7, 6, 7]);
                let (product, weighted) = (g.mul(first, last), g.mul_vector(first, vector.clone()));
                let (gate, moved) = (
                    g.unary(per_row, Unary::Sigmoid),
                    g.add_vector(weighted, vector),
                );
                let shifted = g.add(product, gate);
                let (sum, inner) = (g.add(shifted, moved), g.slice(moved, 20, 1));
                let y = g.mul(sum, inner);
                (g.add(y, product), F32_ERROR)
            }
        };
        builder.tolerance = Tolerance::Rows(error);
        result
    }
}

fn experts(builder: &mut CaseBuilder, ty: WeightType, fused: bool) -> Value {
    let (x, routing) = (
        builder.exact_input(256, 1.0),
        RouteCase::new(Gating::Sigmoid, 5, 2).routing(builder),
    );
    let inner = ty.block_values().max(64);
    let matmul = |builder: &mut CaseBuilder, outputs| {
        let matrix = gating_matrix(builder, ty, outputs, Some(5));
        builder.graph.expert_matmul(x, routing, matrix)
    };
    let [gate, up] = if fused {
        let both = matmul(builder, 2 * inner);
        builder.graph.split(both, [inner; 2])
    } else {
        [(); 2].map(|()| matmul(builder, inner))
    };
    let x = builder.graph.gated(gate, up, Gate::Plain(Unary::Silu));
    let down = scaled(ty, inner, 37).matrix(builder, Some(5));
    let y = builder.graph.expert_matmul(x, routing, down);
    builder.graph.combine(y, routing)
}

fn slice_scan(builder: &mut CaseBuilder, scan: RecurrentCase) -> Value {
    // The first number puts the rest off every alignment.
    let parts: Vec<_> = [(1, 0.0, 1.0)]
        .into_iter()
        .chain(scan.inputs(false))
        .collect();
    let row = builder.input_with(|rng| {
        parts
            .iter()
            .flat_map(|&(width, low, high)| uniform(rng, width, low, high))
            .collect()
    });
    let mut start = 0;
    let slices = parts.iter().map(|&(width, ..)| {
        start += width;
        builder.graph.slice(row, start - width, width)
    });
    let slices: Vec<Value> = slices.collect();
    scan.apply(builder, &slices[1..])
}

/// Four stages, two pools and two recurrent states. Input 0 is the embedding, and input 1 enters in
/// layer 1.
#[derive(Clone, Copy)]
pub struct SmallModel;

impl CaseSpec for SmallModel {
    fn op(&self) -> &'static str {
        "Chain"
    }

    fn parameters(&self) -> String {
        "ops=model layers=3".into()
    }

    fn build(&self, builder: &mut CaseBuilder) -> Value {
        let attention = AttentionCase {
            types: [CacheType::F32; 2],
            ..AttentionCase::new(2, 2, 32)
        };
        let mut x = builder.input(64, -1.0, 1.0);
        for (layer, attention) in [attention, attention.window(20), attention]
            .into_iter()
            .enumerate()
        {
            builder.graph.begin_stage(Stage::Layer(layer), x);
            if layer == 1 {
                let other = builder.input(64, -1.0, 1.0);
                x = builder.graph.add(x, other);
            }
            let normal = NormCase::new(NormKind::Rms, 64).apply(builder, x);
            let (query, key) = (
                builder.graph.scale(normal, 0.3),
                RopeCase::new(Pairing::Halves, 2, 32).apply(builder, normal),
            );
            let mut y = attention.apply(builder, [query, key, normal]);
            if layer > 0 {
                y = RecurrentCase::Conv {
                    width: 64,
                    taps: 2 + layer,
                    bias: false,
                }
                .apply(builder, &[y]);
            }
            x = builder.graph.add(x, y);
            if layer == 1 {
                builder.graph.mark_output(OutputKind::Layer(layer), x);
            }
        }
        builder.graph.begin_stage(Stage::Output, x);
        let hidden = NormCase::new(NormKind::Rms, 64).apply(builder, x);
        builder.graph.mark_hidden(hidden);
        builder.tolerance = Tolerance::Rows(
            2.0 * AttentionCase::exact_error(builder).max(builder.matmul_error(WeightType::F32)),
        );
        MatMulCase::new(WeightType::F32, 64, 37).apply(builder, hidden)
    }
}

pub fn list(list: &mut CaseList) {
    use WeightType::*;
    let usual = [
        Scenario::Tokens(1),
        Scenario::Tokens(7),
        Scenario::Tokens(65),
        Scenario::Ragged,
    ];
    for ty in Chain::TYPES {
        for kind in [NormKind::Rms, NormKind::Layer] {
            list.add("norm", Chain::AddNormMatMul(ty, kind), &usual);
        }
        for (after_norm, scenarios) in [(false, &usual[..]), (true, &usual[..1])] {
            list.add("down", Chain::GateDown { ty, after_norm }, scenarios);
        }
        for fused in [false, true] {
            list.add(
                format!("experts {fused}"),
                Chain::Experts { ty, fused },
                &Scenario::PATHS,
            );
        }
        for (groups, start) in [(1, 64), (1, 5), (4, 64), (8, 1)] {
            list.add(
                "slice-product",
                Chain::SliceMatMul { ty, groups, start },
                &Scenario::ONE_AND_MANY,
            );
        }
    }
    // A router that gives NaN must still choose experts that exist.
    list.add(
        "",
        Chain::Experts {
            ty: Q8_0,
            fused: false,
        },
        &Scenario::non_finite(f32::NAN, 1),
    );
    for &ty in WeightType::ALL {
        list.add("tied", Chain::Tied(ty), &Scenario::ONE_AND_MANY);
        list.add(
            "joined",
            Chain::Joined([ty; 3], Gate::Plain(Unary::Silu)),
            &Scenario::ONE_AND_MANY,
        );
    }
    for &ty in WeightType::ALL {
        let chain = Chain::NormGate {
            types: [ty; 2],
            inputs: 256,
            outputs: 70,
            joined: false,
        };
        list.add("norm-gate", chain, &[Scenario::Tokens(1)]);
    }
    for (types, inputs, outputs, joined) in [
        ([Q4_K, Q6_K], 4096, 96, false),
        ([Q8_0, F16], 5120, 33, false),
        ([IQ2_XXS, NVFP4], 8192, 32, false),
        ([Q4_0; 2], 14336, 8, false),
        ([Q8_0; 2], 576, 68, true),
        ([Q8_0; 2], 96, 70, true),
        ([F32, BF16], 101, 5, false),
    ] {
        let chain = Chain::NormGate {
            types,
            inputs,
            outputs,
            joined,
        };
        list.add(
            "norm-gate-sizes",
            chain,
            &[Scenario::Tokens(1), Scenario::Tokens(2)],
        );
    }
    for types in [
        [BF16, Q6_K, Q8_0],
        [Q6_K, Q4_K, Q4_K],
        [Q4_0, F32, IQ4_XS],
        [MXFP4; 3],
    ] {
        for gate in [Gate::Plain(Unary::Gelu), CLAMPED] {
            list.add("mixed", Chain::Joined(types, gate), &usual);
            list.add(
                "mixed",
                Chain::Joined(types, gate),
                &[Scenario::Tokens(513)],
            );
        }
    }
    for grouped in [false, true] {
        list.add("slice-attention", Chain::SliceAttention { grouped }, &usual);
    }
    for scan in RecurrentCase::ALL {
        list.add("slice-scan", Chain::SliceScan(scan), &usual);
    }
    list.add("arithmetic", Chain::Arithmetic, &usual);

    list.add("model", SmallModel, &usual);
    list.add(
        "model",
        SmallModel,
        &[
            Scenario::FewOutputs,
            Scenario::Malformed,
            Scenario::Hidden,
            Scenario::Fork,
            Scenario::Resume,
        ],
    );
    list.add(
        "model",
        SmallModel,
        &[
            Scenario::Decode(70),
            Scenario::After {
                context: 300,
                sequences: 9,
                tokens: 1,
            },
        ],
    );
    for (value, input) in [
        (f32::NAN, 0),
        (f32::NAN, 1),
        (f32::INFINITY, 0),
        (f32::NEG_INFINITY, 1),
    ] {
        list.add("model", SmallModel, &Scenario::non_finite(value, input));
    }

    let few = [
        &usual[..],
        &[Scenario::FewOutputs, Scenario::Malformed, Scenario::Hidden],
    ]
    .concat();
    for (width, scenarios) in [(1, &few[..]), (67, &Scenario::LENGTHS), (2048, &few)] {
        list.add_with(
            "SelectOutputs",
            "",
            &format!("width={width}"),
            scenarios,
            move |builder| {
                builder.tolerance = Tolerance::EXACT;
                builder.input(width, -1.0, 1.0)
            },
        );
    }
}
