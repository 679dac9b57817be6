//! The dispatches of scalar attention over the KV cache.

use guanaco_graph::{PAGE_TOKENS, Rows, Value};

use super::DispatchBuilder;
use super::attention_shape::Shape;
use super::fused::{Bodies, Host};
use crate::kernel::params;
use crate::lower::dispatch::{Access, Condition, Height, KernelArgs, Resource};
use crate::lower::fusion::Kv;
use crate::lower::merge::MergedAttention;
use crate::lower::sizes::{F32_BYTES, GROUP_SIZE, HALF_SHARED_FLOATS, MAX_THREADS, SOFTMAX_STATS};

/// The 16-byte loads of keys, and those of values, that a thread starts before it uses one.
const LOADS_IN_FLIGHT: usize = 4;
/// A prologue holds a query head in a few threads' registers, so it takes no larger one.
const MAX_PROLOGUE_HEAD: usize = 576;
/// In a workgroup of `attention.wgsl`. Each takes eight registers of every thread.
const MAX_SCALAR_QUERIES: usize = 8;
/// With this many heads on one latent, a single token fills the matrix units' smallest tile, and
/// decode is bound by arithmetic and not by memory.
const MIN_MATRIX_HEADS: usize = 16;
/// The scalar kernel is taken to be this many times slower than a matmul of as many FLOPs.
const SCALAR_SLOWDOWN: usize = 2;

impl Shape<'_> {
    /// Enough that a page's keys are one round of loads, up to heads of 128.
    fn threads(&self) -> usize {
        let vec8s = self.key.vec8s().max(self.value.vec8s()).next_power_of_two();
        (PAGE_TOKENS * vec8s / LOADS_IN_FLIGHT).clamp(PAGE_TOKENS, MAX_THREADS)
    }

    fn shared_bytes(&self, queries: usize, has_prologue: bool) -> usize {
        let threads = self.threads();
        let scores = 2 * PAGE_TOKENS * queries.next_multiple_of(4);
        // A thread's 8 sums, and a vec4 for a device that reduces without shuffles.
        let partials = (8 + 4) * threads;
        let head = self
            .key
            .size
            .max(self.value.size)
            .next_multiple_of(GROUP_SIZE);
        // Each team's head, the encoded one, and a float for each thread in a norm's reduction.
        let prologue = (queries.next_power_of_two() + 1) * head + threads;
        let slots = self.op.picks.map_or(0, |_| 3 * PAGE_TOKENS);
        let own = queries * self.query_width() + scores + partials + slots + 2 * SOFTMAX_STATS;
        F32_BYTES * (own + if has_prologue { prologue } else { 0 })
    }
}

impl DispatchBuilder<'_> {
    /// The most that a workgroup can take.
    fn scalar_queries(&self, shape: &Shape, has_prologue: bool) -> usize {
        let most = MAX_SCALAR_QUERIES.min(HALF_SHARED_FLOATS / shape.query_width());
        let fits = |&queries: &usize| {
            shape.shared_bytes(queries, has_prologue) <= self.capabilities.shared_bytes as usize
        };
        (2..=most).rev().find(fits).unwrap_or(1)
    }

    pub(super) fn attention(&mut self, node: Value) {
        let Some(shape) = self.attention_shape(node) else {
            return;
        };
        let queries = self.scalar_queries(&shape, false);
        let heads = shape.heads_among(queries);
        let decode = (1, Condition::Decoding(true));
        let always = Condition::Rows(1..=usize::MAX);
        let decodes_on_matrices =
            shape.op.latent_query.is_some() && shape.gqa_ratio >= MIN_MATRIX_HEADS;
        let when = if decodes_on_matrices {
            always.clone()
        } else {
            Condition::Decoding(false)
        };
        let variants = match (
            self.matrix_attention(&shape, when),
            shape.tokens_among(queries),
        ) {
            (true, _) if decodes_on_matrices => vec![],
            (true, _) => vec![decode],
            (false, 1) => vec![(1, always)],
            (false, tokens) => vec![decode, (tokens, Condition::Decoding(false))],
        };
        for (tokens, when) in variants {
            self.scalar_attention(&shape, [tokens, heads], when, None);
        }
    }

    pub(super) fn merged_attention(&mut self, merged: &MergedAttention) -> usize {
        let shape = self.attention_shape(merged.node);
        let Some(shape) = shape.filter(|shape| shape.key.size <= MAX_PROLOGUE_HEAD) else {
            return 0;
        };
        let heads = shape.heads_among(self.scalar_queries(&shape, true));
        self.scalar_attention(&shape, [1, heads], Condition::ONE_ROW, Some(merged));
        2
    }

    /// A workgroup takes `heads` query heads of `tokens` rows.
    fn scalar_attention(
        &mut self,
        shape: &Shape,
        [tokens, heads]: [usize; 2],
        when: Condition,
        merged: Option<&MergedAttention>,
    ) {
        let op = shape.op;
        let (mut args, threads) = (KernelArgs::default(), shape.threads());
        let writes = merged.is_some_and(|merged| !merged.kv_writes.is_empty());
        let access = if writes {
            Access::WriteVec4
        } else {
            Access::ReadVec4
        };
        args.bind("key_cache", access, Resource::Cache(op.cache, Kv::Keys));
        args.bind("value_cache", access, Resource::Cache(op.cache, Kv::Values));
        let loads_query = merged.is_none_or(|merged| merged.query.is_none());
        let mut params = params! {
            value_threads: shape.value.vec8s().next_power_of_two().max(threads / PAGE_TOKENS),
            loads_in_flight: LOADS_IN_FLIGHT,
            x: loads_query.then(|| self.view(&mut args, op.query)),
        };
        params.extend(self.attention_params(&mut args, shape, [tokens, heads]));
        let mut name = shape.kernel_name("attention", tokens);
        if let Some(merged) = merged {
            let kernels = || merged.query.iter().chain(merged.kv_writes.iter().copied());
            let mut bodies = Bodies::new(threads / heads.next_power_of_two());
            for kernel in kernels() {
                self.write_body(
                    &mut args,
                    &mut bodies,
                    kernel,
                    Host::AttentionPrologue { query: op.query },
                );
            }
            params.extend(bodies.params(Rows::Tokens, self.capabilities));
            name += &self.op_names(kernels());
            name += if writes { " KvWrite" } else { "" };
        }
        let flops = shape.flops() * tokens * heads * SCALAR_SLOWDOWN;
        let grid = shape.grid(when, heads, Height::Blocks(tokens), flops);
        self.finish(args, name, threads, params, grid);
    }
}
