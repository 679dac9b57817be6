//! The dispatches of scalar attention over the KV cache.

use guanaco_graph::{Attention, KvCache, Op, PAGE_TOKENS, PlanOptions, Rows, Value};

use super::DispatchBuilder;
use super::fused::{Bodies, Host};
use crate::kernel::params;
use crate::kv_layout::KvLayout;
use crate::lower::cost::{Cost, SEGMENT_PAGES};
use crate::lower::dispatch::{Access, Condition, Grid, Height, KernelArgs, Resource};
use crate::lower::fusion::Kv;
use crate::lower::merge::MergedAttention;
use crate::lower::schedule::ScratchBuffer;
use crate::lower::sizes::{F32_BYTES, GROUP_SIZE, HALF_SHARED_FLOATS, MAX_THREADS, SOFTMAX_STATS};

/// The 16-byte loads of keys, and those of values, that a thread starts before it uses one.
const LOADS_IN_FLIGHT: usize = 4;
/// A prologue holds a query head in a few threads' registers, so it takes no larger one.
const MAX_PROLOGUE_HEAD: usize = 576;
/// In a workgroup of `attention.wgsl`. Each takes eight registers of every thread.
const MAX_SCALAR_QUERIES: usize = 8;
/// The scalar kernel is taken to be this many times slower than a matmul of as many FLOPs.
const SCALAR_SLOWDOWN: usize = 2;

pub fn kv_layout(cache: KvCache, part: Kv, options: &PlanOptions) -> KvLayout {
    match part {
        Kv::Keys => KvLayout {
            ty: options.key_type,
            size: cache.key_size,
        },
        Kv::Values => KvLayout {
            ty: options.value_type,
            size: cache.value_size,
        },
    }
}

/// One attention node's sizes.
struct Shape<'a> {
    node: Value,
    op: &'a Attention,
    cache: KvCache,
    key: KvLayout,
    value: KvLayout,
    gqa_ratio: usize,
}

impl Shape<'_> {
    /// Enough that a page's keys are one round of loads, up to heads of 128.
    fn threads(&self) -> usize {
        let vec8s = self.key.vec8s().max(self.value.vec8s()).next_power_of_two();
        (PAGE_TOKENS * vec8s / LOADS_IN_FLIGHT).clamp(PAGE_TOKENS, MAX_THREADS)
    }

    /// A KV head's query heads are dealt evenly to as few workgroups as can hold them.
    fn heads_among(&self, queries: usize) -> usize {
        self.gqa_ratio.div_ceil(self.gqa_ratio.div_ceil(queries))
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
        let own = queries * self.key.padded() + scores + partials + 2 * SOFTMAX_STATS;
        F32_BYTES * (own + if has_prologue { prologue } else { 0 })
    }
}

impl<'a> DispatchBuilder<'a> {
    fn attention_shape(&self, node: Value) -> Option<Shape<'a>> {
        let Op::Attention(op) = &self.node(node).op else {
            return None;
        };
        let cache = self.graph.caches()[op.cache.0];
        let [key, value] = [Kv::Keys, Kv::Values].map(|part| kv_layout(cache, part, self.options));
        let gqa_ratio = self.width(op.query) / cache.key_size / cache.heads;
        Some(Shape {
            node,
            op,
            cache,
            key,
            value,
            gqa_ratio,
        })
    }

    /// The most that a workgroup can take.
    fn scalar_queries(&self, shape: &Shape, has_prologue: bool) -> usize {
        let most = MAX_SCALAR_QUERIES.min(HALF_SHARED_FLOATS / shape.key.padded());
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
        let variants = match (self.matrix_attention(node), queries / heads) {
            (true, _) => vec![decode],
            (false, 1) => vec![(1, Condition::Rows(1..=usize::MAX))],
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
        let Shape {
            node,
            op,
            cache,
            key,
            value,
            gqa_ratio,
        } = *shape;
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
            tokens,
            heads,
            gqa_ratio,
            value_threads: value.vec8s().next_power_of_two().max(threads / PAGE_TOKENS),
            loads_in_flight: LOADS_IN_FLIGHT,
            segment_pages: SEGMENT_PAGES,
            kv_heads: cache.heads,
            key: key.params(),
            value: value.params(),
            bidirectional: op.bidirectional,
            x: loads_query.then(|| self.view(&mut args, op.query)),
            out: args.uint(self.start(ScratchBuffer::AttentionSplits(node))),
            pool: args.uint(self.graph.pool_of(op.cache)),
            window: args.uint(cache.window.unwrap_or(usize::MAX)),
            scale: args.float(op.scale),
            softcap: op.softcap.map(|cap| args.float(cap)),
        };
        let mut name = format!(
            "attention {:?} {:?} {} x{tokens}",
            key.ty, value.ty, key.size
        );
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
        let flops_per_position =
            2 * (key.padded() + value.padded()) * tokens * heads * SCALAR_SLOWDOWN;
        let cost = Cost::PerPage {
            flops: PAGE_TOKENS
                * Cost::roofline(flops_per_position, 4 * (key.words() + value.words())),
            window: cache.window.filter(|_| !op.bidirectional),
        };
        let grid = Grid {
            rows: Rows::Tokens,
            when,
            width: cache.heads * gqa_ratio.div_ceil(heads),
            height: Height::Blocks(tokens),
            is_split: true,
            cost,
        };
        self.finish(args, name, threads, params, grid);
    }
}
