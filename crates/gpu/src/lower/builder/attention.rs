//! The dispatches of attention over the KV cache.

use guanaco_graph::{CacheType, KvCache, Op, PAGE_TOKENS, PlanOptions, Rows, Value};

use super::DispatchBuilder;
use crate::kernel::params;
use crate::kv_layout::KvLayout;
use crate::lower::cost::{Cost, MMA_SPEEDUP, SEGMENT_PAGES};
use crate::lower::dispatch::{Access, Condition, Grid, Height, KernelArgs, Resource};
use crate::lower::fusion::Kv;
use crate::lower::schedule::ScratchBuffer;
use crate::lower::sizes::{
    F16_BYTES, F16_ROW_PADDING, F32_BYTES, HALF_SHARED_FLOATS, MAX_THREADS, MMA_SIZE, WARP,
};

/// In a workgroup of `attention.wgsl`. Each takes eight registers of every thread.
const MAX_SCALAR_QUERIES: usize = 8;
/// The scalar kernel is taken to be this many times slower than a matmul of as many FLOPs.
const SCALAR_SLOWDOWN: usize = 2;

/// In a workgroup of `attention_mma.wgsl`, where each pair of warps takes one matrix of queries.
const MMA_QUERIES: usize = MAX_THREADS / (2 * WARP) * MMA_SIZE;
const THREADS_PER_QUERY: usize = MAX_THREADS / MMA_QUERIES;
/// The columns that a pair of warps multiplies at once. Heads are padded to a multiple of it.
const MMA_COLUMNS: usize = 2 * MMA_SIZE;
/// How many columns of a page it may load at a time. Fewer need less shared memory, and more
/// barriers.
const MMA_CHUNKS: [usize; 3] = [4 * MMA_COLUMNS, 2 * MMA_COLUMNS, MMA_COLUMNS];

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

/// The shared memory of `attention_mma.wgsl`, if it loads `chunk` columns of a page at a time.
fn mma_shared_bytes(layouts: [KvLayout; 2], chunk: usize) -> usize {
    let [key, value] = layouts.map(|layout| layout.size.next_multiple_of(MMA_COLUMNS));
    let queries = MMA_QUERIES * (key + F16_ROW_PADDING);
    let kv_tile = PAGE_TOKENS * (key.max(value).min(chunk) + F16_ROW_PADDING);
    let probabilities = MMA_QUERIES * (PAGE_TOKENS + F16_ROW_PADDING);
    let sum_tile = MMA_QUERIES * (value.min(chunk).max(PAGE_TOKENS) + THREADS_PER_QUERY);
    F16_BYTES * (queries + kv_tile + probabilities) + F32_BYTES * sum_tile
}

/// A workgroup takes `heads` query heads of `tokens` rows.
struct Variant {
    /// Set for the tensor cores' kernel.
    mma_chunk: Option<usize>,
    tokens: usize,
    heads: usize,
    when: Condition,
}

impl DispatchBuilder<'_> {
    /// The largest chunk with which the tensor cores' kernel can run, if any.
    fn mma_chunk(&mut self, layouts: [KvLayout; 2]) -> Option<usize> {
        if !self.capabilities.suits_mma() {
            return None;
        }
        let has = self.capabilities.shared_bytes as usize;
        let fits = |&chunk: &usize| mma_shared_bytes(layouts, chunk) <= has;
        let reason = if layouts.iter().any(|layout| layout.ty == CacheType::F32) {
            "they would round the F32 cache to F16".into()
        } else if let Some(chunk) = MMA_CHUNKS.into_iter().find(fits) {
            return Some(chunk);
        } else {
            let (size, needs) = (layouts[0].size, mma_shared_bytes(layouts, MMA_COLUMNS));
            format!(
                "key heads of {size} need {needs} bytes of shared memory, and the device has {has}"
            )
        };
        self.prefill_falls_back("prefill's attention does not use the tensor cores", reason);
        None
    }

    pub(super) fn attention(&mut self, node: Value) {
        let Op::Attention(op) = &self.node(node).op else {
            return;
        };
        let cache = self.graph.caches()[op.cache.0];
        let [key, value] = [Kv::Keys, Kv::Values].map(|part| kv_layout(cache, part, self.options));
        let gqa_ratio = self.width(op.query) / cache.key_size / cache.heads;
        // A KV head's query heads are dealt evenly to as few workgroups as can hold them.
        let heads_among = |queries: usize| gqa_ratio.div_ceil(gqa_ratio.div_ceil(queries));
        let queries = MAX_SCALAR_QUERIES.min(HALF_SHARED_FLOATS / key.padded());
        let scalar = |tokens, when| Variant {
            mma_chunk: None,
            tokens,
            heads: heads_among(queries),
            when,
        };
        let (decode, prefill) = (
            scalar(1, Condition::Decoding(true)),
            Condition::Decoding(false),
        );
        let variants = match (self.mma_chunk([key, value]), queries / decode.heads) {
            (mma_chunk @ Some(_), _) => {
                let heads = heads_among(MMA_QUERIES);
                vec![
                    decode,
                    Variant {
                        mma_chunk,
                        tokens: MMA_QUERIES / heads,
                        heads,
                        when: prefill,
                    },
                ]
            }
            (None, 1) => vec![scalar(1, Condition::Rows(1..=usize::MAX))],
            (None, tokens) => vec![decode, scalar(tokens, prefill)],
        };
        for Variant {
            mma_chunk,
            tokens,
            heads,
            when,
        } in variants
        {
            let mut args = KernelArgs::default();
            args.bind(
                "key_cache",
                Access::ReadVec4,
                Resource::Cache(op.cache, Kv::Keys),
            );
            args.bind(
                "value_cache",
                Access::ReadVec4,
                Resource::Cache(op.cache, Kv::Values),
            );
            let mut params = params! {
                tokens,
                heads,
                gqa_ratio,
                segment_pages: SEGMENT_PAGES,
                kv_heads: cache.heads,
                key: key.params(),
                value: value.params(),
                bidirectional: op.bidirectional,
                x: self.view(&mut args, op.query),
                out: args.uint(self.start(ScratchBuffer::AttentionSplits(node))),
                pool: args.uint(self.graph.pool_of(op.cache)),
                window: args.uint(cache.window.unwrap_or(usize::MAX)),
                scale: args.float(op.scale),
                softcap: op.softcap.map(|cap| args.float(cap)),
            };
            let flops_per_query = 2 * (key.padded() + value.padded());
            let (template, threads, height, flops_per_position) = if let Some(chunk) = mma_chunk {
                params.extend(
                    params! { chunk, coopmat_size: MMA_SIZE, threads_per_query: THREADS_PER_QUERY },
                );
                let flops = flops_per_query * MMA_QUERIES / MMA_SPEEDUP;
                (
                    "attention_mma",
                    MAX_THREADS,
                    Height::SpanBlocks(tokens),
                    flops,
                )
            } else {
                params.extend(params! { value_threads: value.vec8s().next_power_of_two() });
                let flops = flops_per_query * tokens * heads * SCALAR_SLOWDOWN;
                ("attention", PAGE_TOKENS, Height::Blocks(tokens), flops)
            };
            let width = cache.heads * gqa_ratio.div_ceil(heads);
            let flops =
                PAGE_TOKENS * Cost::roofline(flops_per_position, 4 * (key.words() + value.words()));
            let cost = Cost::PerPage {
                flops,
                window: cache.window.filter(|_| !op.bidirectional),
            };
            let grid = Grid {
                rows: Rows::Tokens,
                when,
                width,
                height,
                is_split: true,
                cost,
            };
            let name = format!(
                "{template} {:?} {:?} {} x{tokens}",
                key.ty, value.ty, key.size
            );
            self.finish(args, name, threads, params, grid);
        }
    }
}
