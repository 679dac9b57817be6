//! Cases of a model's size: about those of a dense model of 8B parameters, and of a sparse one of
//! 30B.

use guanaco_graph::{CacheType, Gate, Gating, NormKind, Pairing, Unary, Value};
use guanaco_quant::WeightType;

use super::attention::AttentionCase;
use super::experts::{CombineCase, ExpertsCase};
use super::matmuls::MatMulCase;
use super::recurrences::RecurrentCase;
use super::routing::RouteCase;
use super::rows::{ElementwiseCase, Function, NormCase, RopeCase};
use super::{CaseList, CaseSpec};
use crate::builder::CaseBuilder;
use crate::scenario::Scenario;
use crate::timing::Work;

const PREFILL: usize = 512;

/// Copies of an op with their own data make up this many bytes, so that no processor's cache holds
/// them.
const UNCACHED: usize = 256 << 20;

/// `bytes` is what the op must read and write, and `flops` counts a multiply and an add as two.
fn add(
    list: &mut CaseList,
    spec: impl CaseSpec,
    (context, tokens): (usize, usize),
    bytes: usize,
    flops: usize,
) {
    let copies = UNCACHED.div_ceil(bytes).min(match spec.op() {
        // A prefill step is long enough without copies.
        _ if tokens == PREFILL => 1,
        // Choices cannot be added up.
        "TopK" => 1,
        // The workload holds each copy's KV cache in f32.
        "Attention" => 8,
        _ => 32,
    });
    let scenario = Scenario::After {
        context,
        sequences: 1,
        tokens,
    };
    list.add_with(
        spec.op(),
        "",
        &spec.parameters(),
        &[scenario],
        move |builder| {
            builder.work = Work {
                bytes,
                flops,
                copies,
            };
            if spec.op() == "ExpertMatMul" {
                // Enough different tokens to spread a prompt over the experts.
                builder.vocab_size = PREFILL;
            }
            let first = one_column(builder, spec);
            (1..copies).fold(first, |sum, _| {
                let next = one_column(builder, spec);
                builder.graph.add(sum, next)
            })
        },
    );
}

/// So that the time is not that of reading the result back.
fn one_column(builder: &mut CaseBuilder, spec: impl CaseSpec) -> Value {
    let result = spec.build(builder);
    if matches!(spec.op(), "Route" | "TopK") {
        result
    } else {
        builder.graph.slice(result, 0, 1)
    }
}

fn stored(ty: WeightType, values: usize) -> usize {
    values / ty.block_values() * ty.block_bytes()
}

pub fn list(list: &mut CaseList) {
    use WeightType::*;
    for &ty in WeightType::ALL {
        let (inputs, outputs) = (4096, 14336);
        for tokens in [1, 8, PREFILL] {
            let bytes = stored(ty, inputs * outputs) + 4 * tokens * (inputs + outputs);
            add(
                list,
                MatMulCase::new(ty, inputs, outputs),
                (0, tokens),
                bytes,
                2 * tokens * inputs * outputs,
            );
        }
    }
    for ty in [Q8_0, Q4_K, IQ2_XXS, MXFP4, NVFP4] {
        let (inputs, outputs, top_k) = (2048, 768, 8);
        // One token's copies would take gigabytes with all the experts that it does not read.
        for (tokens, experts) in [(1, 16), (PREFILL, 128)] {
            let spec = ExpertsCase::new(MatMulCase::new(ty, inputs, outputs), experts, top_k);
            let used = stored(ty, inputs * outputs) * experts.min(tokens * top_k);
            let (bytes, flops) = (
                used + 4 * tokens * (inputs + top_k * outputs),
                2 * tokens * top_k * inputs * outputs,
            );
            add(list, spec, (0, tokens), bytes, flops);
        }
    }
    for ty in [CacheType::F16, CacheType::Q8_0] {
        let (heads, cache_heads, size) = (32, 8, 128);
        for (context, tokens) in [(512, 1), (4096, 1), (2048, PREFILL)] {
            // The second step is the one that is timed.
            let (seen, query) = (context + 2 * tokens, heads * size);
            let bytes =
                stored(ty.weight_type(), 2 * seen * cache_heads * size) + 8 * tokens * query;
            let flops = 4 * query * tokens * (seen - tokens / 2);
            add(
                list,
                AttentionCase {
                    types: [ty; 2],
                    ..AttentionCase::new(heads, cache_heads, size)
                },
                (context, tokens),
                bytes,
                flops,
            );
        }
    }
    for (scan, width, state, flops_per_cell) in [
        (
            RecurrentCase::Conv {
                width: 8192,
                taps: 4,
                bias: true,
            },
            8192,
            4,
            2,
        ),
        (
            RecurrentCase::Ssm {
                heads: 64,
                head: 64,
                groups: 8,
                state: 128,
            },
            4096,
            128,
            5,
        ),
        (
            RecurrentCase::Delta {
                heads: 32,
                key_heads: 16,
                key: 128,
                value: 128,
            },
            4096,
            128,
            7,
        ),
        (
            RecurrentCase::Wkv {
                heads: 64,
                head: 64,
            },
            4096,
            64,
            7,
        ),
    ] {
        let row = width
            + scan
                .inputs(false)
                .iter()
                .map(|input| input.0)
                .sum::<usize>();
        for tokens in [1, PREFILL] {
            add(
                list,
                scan,
                (0, tokens),
                8 * width * state + 4 * tokens * row,
                flops_per_cell * tokens * width * state,
            );
        }
    }

    let (prompt, numbers) = ((0, PREFILL), PREFILL * 4096);
    add(
        list,
        NormCase::new(NormKind::Rms, 4096),
        prompt,
        8 * numbers,
        4 * numbers,
    );
    add(
        list,
        RopeCase::new(Pairing::Halves, 32, 128),
        prompt,
        8 * numbers,
        3 * numbers,
    );
    add(
        list,
        ElementwiseCase(Function::Gated(Gate::Plain(Unary::Silu)), 4096, 4.0),
        prompt,
        12 * numbers,
        5 * numbers,
    );
    add(
        list,
        CombineCase(4096, 8),
        prompt,
        36 * numbers,
        16 * numbers,
    );
    add(
        list,
        RouteCase::new(Gating::Softmax, 128, 8),
        prompt,
        4 * PREFILL * (128 + 16),
        0,
    );
    for top_k in [40, 151_936] {
        add(
            list,
            RouteCase::new(Gating::None, 151_936, top_k),
            (0, 1),
            4 * (151_936 + 2 * top_k),
            0,
        );
    }
}
