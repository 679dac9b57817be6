//! Every kernel variant, at the sizes of real models, for checks that need no device.

use std::collections::HashSet;
use std::sync::Arc;

use guanaco_graph::{
    Attention, Builder, CacheType, CausalConv, DeltaNet, ExpertGroups, Gate, Gating, KvCache,
    Matrix, Norm, NormKind, Pairing, PickBlocks, PlanOptions, Recurrence, Rope, Route, SsmScan,
    Stage, Unary, Value, Vector, Wkv,
};
use guanaco_quant::{RowSource, Tensor, WeightType};

use crate::lower::Program;
use crate::native::Gemm;
use crate::{Capabilities, Source};

/// Lowering never reads a weight.
struct Unread;

impl RowSource for Unread {
    fn row<'a>(&'a self, _index: usize, scratch: &'a mut [u8]) -> &'a [u8] {
        scratch
    }
}

fn tensor(ty: WeightType, dims: &[usize]) -> Tensor {
    Tensor::new("sample", ty, dims.into(), Arc::new(Unread)).expect("the samples fill whole blocks")
}

fn ones(len: usize) -> Vector {
    vec![1.0; len].into()
}

fn input(g: &mut Builder, width: usize) -> Value {
    g.embed(tensor(WeightType::F32, &[width, 1]))
}

fn norm(g: &mut Builder, x: Value, kind: NormKind, group: usize) -> Value {
    g.norm(
        x,
        Norm {
            kind,
            group,
            epsilon: 1e-6,
            weight: Some(ones(group)),
            bias: None,
        },
    )
}

fn route(g: &mut Builder, width: usize, gating: Gating, groups: Option<ExpertGroups>) -> Value {
    let (logits, is_sigmoid) = (input(g, width), gating == Gating::Sigmoid);
    let choice_bias = is_sigmoid.then(|| ones(width));
    g.route(
        logits,
        Route {
            top_k: 9,
            gating,
            choice_bias,
            normalise: is_sigmoid,
            scale: 1.0,
            groups,
        },
    )
}

fn matmuls(g: &mut Builder, ty: WeightType, width: usize) -> Value {
    let (x, routing) = (
        g.embed(tensor(ty, &[width, 1])),
        route(g, 16, Gating::Softmax, None),
    );
    // With so few outputs, the batch alone chooses among tiles.
    let dense = g.matmul(x, tensor(ty, &[width, 64]).into());
    let routed = g.expert_matmul(x, routing, tensor(ty, &[width, 64, 16]).into());
    let routed = g.combine(routed, routing);
    g.add(dense, routed)
}

/// A dense layer with `gqa_ratio` query heads for each KV head.
fn layer(g: &mut Builder, x: Value, head_size: usize, gqa_ratio: usize, unusual: bool) -> Value {
    use WeightType::{Q4_K, Q6_K};
    let width = g.width(x);
    let linear = |g: &mut Builder, x, ty, outputs| {
        g.matmul(x, Matrix::from(tensor(ty, &[g.width(x), outputs])))
    };
    let normed = norm(
        g,
        x,
        if unusual {
            NormKind::Layer
        } else {
            NormKind::Rms
        },
        width,
    );
    let [query, key, value] = [(Q4_K, gqa_ratio), (Q4_K, 1), (Q6_K, 1)]
        .map(|(ty, heads)| linear(g, normed, ty, 8 * heads * head_size));
    let pairing = if unusual {
        Pairing::Adjacent
    } else {
        Pairing::Halves
    };
    let rope = Rope {
        head_size,
        pairing,
        frequencies: ones(head_size / 2),
        magnitude: 1.0,
        lag: 0,
    };
    let [query, key] = [query, key].map(|x| {
        let x = norm(g, x, NormKind::Rms, head_size);
        g.rope(x, rope.clone())
    });
    let cache = g.cache(KvCache {
        heads: 8,
        key_size: head_size,
        value_size: head_size,
        window: None,
    });
    let (softcap, sinks) = (
        unusual.then_some(30.0),
        unusual.then(|| ones(8 * gqa_ratio)),
    );
    let store = Some([key, value]);
    let y = g.attention(Attention {
        query,
        store,
        cache,
        scale: 1.0,
        softcap,
        sinks,
        bidirectional: unusual,
        latent_query: None,
        picks: None,
    });
    let y = linear(g, y, Q4_K, width);
    let x = g.add(x, y);
    let normed = norm(g, x, NormKind::Rms, width);
    let [gate, up] = [(); 2].map(|()| linear(g, normed, Q4_K, 14336));
    let function = if unusual {
        Gate::Clamped {
            alpha: 1.7,
            limit: 7.0,
        }
    } else {
        Gate::Plain(Unary::Silu)
    };
    let y = g.gated(gate, up, function);
    let y = linear(g, y, Q6_K, width);
    let y = if unusual {
        norm(g, y, NormKind::Rms, width)
    } else {
        y
    };
    g.add(x, y)
}

fn layers(
    g: &mut Builder,
    count: usize,
    head_size: usize,
    gqa_ratio: usize,
    unusual: bool,
) -> Value {
    (0..count).fold(input(g, 4096), |x, index| {
        g.begin_stage(Stage::Layer(index), x);
        layer(g, x, head_size, gqa_ratio, unusual)
    })
}

/// DeepSeek V3's, between its two matmuls per head.
fn latent_attention(g: &mut Builder) -> Value {
    const HEADS: usize = 128;
    let [query, plain, key, latent] =
        [HEADS * 64, HEADS * 128, 64, 512].map(|width| input(g, width));
    let latent_query = g.head_matmul(plain, tensor(WeightType::Q8_0, &[128, 512, HEADS]).into());
    let cache = g.cache(KvCache {
        heads: 1,
        key_size: 64,
        value_size: 512,
        window: None,
    });
    let y = g.attention(Attention {
        latent_query: Some(latent_query),
        ..Attention::plain(query, Some([key, latent]), cache, 1.0)
    });
    g.head_matmul(y, tensor(WeightType::Q8_0, &[512, 128, HEADS]).into())
}

/// Qwen3.8-Flash-Next's, with its indexer.
fn sparse_attention(g: &mut Builder) -> Value {
    let [query, key] = [4 * 128, 128].map(|width| input(g, width));
    let cache = g.cache(KvCache {
        heads: 1,
        key_size: 128,
        value_size: 0,
        window: None,
    });
    let picks = g.pick_blocks(PickBlocks {
        query,
        key,
        cache,
        block: 4,
        count: 512,
    });
    let [query, key, value] = [24, 2, 2].map(|heads| input(g, heads * 256));
    let cache = g.cache(KvCache {
        heads: 2,
        key_size: 256,
        value_size: 256,
        window: None,
    });
    g.attention(Attention {
        picks: Some(picks),
        ..Attention::plain(query, Some([key, value]), cache, 1.0)
    })
}

/// Four residual streams, mixed as hyper-connections mix them.
fn streams(g: &mut Builder) -> Value {
    const WIDTH: usize = 2560;
    let [x, gate] = [4 * WIDTH, 4].map(|width| input(g, width));
    let weighted = g.gated(x, x, Gate::Plain(Unary::Sigmoid));
    let (mixed, totals) = (g.sum(weighted, WIDTH, 4), g.sum(x, 1, WIDTH));
    let (repeated, gate) = (g.repeat(mixed, 4), g.add(gate, totals));
    let gated = g.mul(repeated, gate);
    g.gather(&[gated, mixed], (0..5 * WIDTH).rev())
}

/// One transform follows a norm, and the other's block is longer than a workgroup's chunk.
fn rotated_matmuls(g: &mut Builder) -> Value {
    let x = input(g, 5120);
    let x = norm(g, x, NormKind::Rms, 5120);
    let x = g.hadamard(x, 1024);
    let x = g.matmul(x, tensor(WeightType::Q8_0, &[5120, 8192]).into());
    g.hadamard(x, 4096)
}

fn recurrences(g: &mut Builder) -> Value {
    let (x, state, per_head) = (input(g, 4096), input(g, 1024), input(g, 32));
    let x = g.recurrent(Recurrence::CausalConv(CausalConv {
        x,
        taps: 4,
        weight: ones(4 * 4096),
        bias: None,
    }));
    let (a, d) = (ones(32), ones(32));
    let x = g.recurrent(Recurrence::SsmScan(SsmScan {
        x,
        b: state,
        c: state,
        dt: per_head,
        a,
        d,
        groups: 8,
    }));
    let (query, key, log_decay, beta) = (state, state, per_head, per_head);
    let delta_net = DeltaNet {
        query,
        key,
        value: x,
        log_decay,
        beta,
        key_heads: 8,
        scale: 1.0,
    };
    let x = g.recurrent(Recurrence::DeltaNet(delta_net.clone()));
    let per_channel = DeltaNet {
        value: x,
        log_decay: x,
        ..delta_net
    };
    let x = g.recurrent(Recurrence::DeltaNet(per_channel));
    g.recurrent(Recurrence::Wkv(Wkv {
        receptance: x,
        key: x,
        value: x,
        decay: x,
        bonus: ones(4096),
        heads: 64,
    }))
}

fn elementwise(g: &mut Builder) -> Value {
    use Unary::*;
    let (x, one) = (input(g, 1000), input(g, 1));
    let [x, _] = g.split(x, [7, 3]);
    let functions = [
        Scale(2.0),
        Silu,
        Gelu,
        GeluErf,
        ReluSquared,
        Sigmoid,
        Tanh,
        Exp,
        Softplus,
        Softcap(2.0),
        SignedSqrt(1e-6),
    ];
    let x = functions
        .into_iter()
        .fold(x, |x, function| g.unary(x, function));
    g.mul(x, one)
}

/// An error names a template that does not render, or says what the device's capabilities cannot
/// run.
pub fn variants(capabilities: Capabilities) -> Result<Vec<Source>, String> {
    let (mut seen, mut sources) = (HashSet::new(), vec![]);
    let mut add = |cache: CacheType, build: &dyn Fn(&mut Builder) -> Value| {
        let mut builder = Builder::default();
        let result = build(&mut builder);
        let graph = builder.finish(result).map_err(|error| error.to_string())?;
        let options = PlanOptions {
            max_tokens: 128,
            key_type: cache,
            value_type: cache,
            ..Default::default()
        };
        for dispatch in Program::new(&graph, &options, &capabilities)?.dispatches {
            if dispatch.kernel.name != Gemm::NAME && seen.insert(dispatch.kernel.clone()) {
                sources.push(dispatch.kernel.source()?);
            }
        }
        Ok::<_, String>(())
    };
    for &ty in WeightType::ALL {
        add(CacheType::F16, &|g| matmuls(g, ty, 4096))?;
        if ty.block_values() == 1 {
            add(CacheType::F16, &|g| matmuls(g, ty, 101))?;
        }
    }
    for cache in CacheType::ALL {
        add(cache, &|g| layers(g, 2, 128, 4, false))?;
    }
    add(CacheType::F16, &|g| layers(g, 2, 64, 1, true))?;
    add(CacheType::F16, &|g| layers(g, 1, 256, 2, false))?;
    add(CacheType::Q8_0, &|g| layers(g, 1, 256, 2, false))?;
    add(CacheType::F16, &|g| layers(g, 1, 80, 4, false))?;
    add(CacheType::F16, &|g| layers(g, 2, 512, 8, false))?;
    add(CacheType::Q4_0, &|g| layers(g, 1, 512, 8, false))?;
    for cache in [CacheType::F16, CacheType::Q8_0] {
        add(cache, &latent_attention)?;
        add(cache, &sparse_attention)?;
    }
    add(CacheType::F16, &streams)?;
    add(CacheType::F16, &rotated_matmuls)?;
    add(CacheType::F16, &recurrences)?;
    add(CacheType::F16, &elementwise)?;
    add(CacheType::F16, &|g| route(g, 512, Gating::Sigmoid, None))?;
    let groups = ExpertGroups {
        count: 8,
        used: 4,
        ranked_by: 2,
    };
    add(CacheType::F16, &|g| {
        route(g, 256, Gating::Sigmoid, Some(groups))
    })?;
    add(CacheType::F16, &|g| route(g, 262_144, Gating::None, None))?;
    Ok(sources)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::lower::{Counts, StepShape};

    /// The dispatches that decode one token, and the distinct kernels of all steps.
    fn cost(count: usize, head_size: usize, unusual: bool) -> [usize; 2] {
        let mut builder = Builder::default();
        let result = layers(&mut builder, count, head_size, 4, unusual);
        let capabilities = Capabilities {
            subgroups: Some([32, 32]),
            coopmat_size: Some(crate::CoopmatSize::square(16)),
            int8_dot: true,
            byte_permute: false,
            native: None,
            packs_weights: true,
            merges_dispatches: true,
            shared_bytes: 32 << 10,
            binding_bytes: 1 << 30,
        };
        let program = Program::new(
            &builder.finish(result).unwrap(),
            &PlanOptions::default(),
            &capabilities,
        )
        .unwrap();
        let step = StepShape {
            counts: Counts {
                tokens: 1,
                outputs: 1,
            },
            spans: 1,
            splits: 4,
        };
        let kernels: HashSet<_> = program
            .dispatches
            .iter()
            .map(|dispatch| &dispatch.kernel)
            .collect();
        [
            program
                .dispatches
                .iter()
                .filter_map(|dispatch| dispatch.grid.at(step))
                .count(),
            kernels.len(),
        ]
    }

    #[test]
    fn one_more_dense_layer_is_six_more_dispatches_and_no_more_kernels() {
        for (head_size, unusual) in [(128, false), (80, true)] {
            let [dispatches, kernels] = cost(3, head_size, unusual);
            assert_eq!(cost(4, head_size, unusual), [dispatches + 6, kernels]);
        }
    }
}
