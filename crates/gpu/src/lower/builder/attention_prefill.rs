//! The dispatch of prefill's attention on matrix units.

use guanaco_graph::{CacheType, Op, PAGE_TOKENS, Rows, Value};

use super::{DispatchBuilder, kv_layout};
use crate::kernel::params;
use crate::kv_layout::KvLayout;
use crate::lower::cost::{Cost, MMA_SPEEDUP, SEGMENT_PAGES};
use crate::lower::dispatch::{Access, Condition, Grid, Height, KernelArgs, Resource};
use crate::lower::fusion::Kv;
use crate::lower::schedule::ScratchBuffer;
use crate::lower::sizes::{F16_BYTES, F16_ROW_PADDING, F32_BYTES, MAX_THREADS, MMA_SIZE, WARP};

/// In a workgroup of `attention_mma.wgsl`, where each pair of warps takes one matrix of queries.
const MMA_QUERIES: usize = MAX_THREADS / (2 * WARP) * MMA_SIZE;
const THREADS_PER_QUERY: usize = MAX_THREADS / MMA_QUERIES;
/// The columns that a pair of warps multiplies at once. Heads are padded to a multiple of it.
const MMA_COLUMNS: usize = 2 * MMA_SIZE;
/// How many columns of a page it may load at a time. Fewer need less shared memory, and more
/// barriers.
const MMA_CHUNKS: [usize; 3] = [4 * MMA_COLUMNS, 2 * MMA_COLUMNS, MMA_COLUMNS];

/// The shared memory of `attention_mma.wgsl`, if it loads `chunk` columns of a page at a time.
fn mma_shared_bytes(layouts: [KvLayout; 2], chunk: usize) -> usize {
    let [key, value] = layouts.map(|layout| layout.size.next_multiple_of(MMA_COLUMNS));
    let queries = MMA_QUERIES * (key + F16_ROW_PADDING);
    let kv_tile = PAGE_TOKENS * (key.max(value).min(chunk) + F16_ROW_PADDING);
    let probabilities = MMA_QUERIES * (PAGE_TOKENS + F16_ROW_PADDING);
    let sum_tile = MMA_QUERIES * (value.min(chunk).max(PAGE_TOKENS) + THREADS_PER_QUERY);
    F16_BYTES * (queries + kv_tile + probabilities) + F32_BYTES * sum_tile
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

    /// Adds the dispatch for steps that are not decode, if matrix units can run it. Returns whether
    /// they can.
    pub(super) fn matrix_attention(&mut self, node: Value) -> bool {
        let Op::Attention(op) = &self.node(node).op else {
            return false;
        };
        let cache = self.graph.caches()[op.cache.0];
        let [key, value] = [Kv::Keys, Kv::Values].map(|part| kv_layout(cache, part, self.options));
        let Some(chunk) = self.mma_chunk([key, value]) else {
            return false;
        };
        let gqa_ratio = self.width(op.query) / cache.key_size / cache.heads;
        // A KV head's query heads are dealt evenly to as few workgroups as can hold them.
        let heads = gqa_ratio.div_ceil(gqa_ratio.div_ceil(MMA_QUERIES));
        let tokens = MMA_QUERIES / heads;
        let mut args = KernelArgs::default();
        for (name, part) in [("key_cache", Kv::Keys), ("value_cache", Kv::Values)] {
            args.bind(name, Access::ReadVec4, Resource::Cache(op.cache, part));
        }
        let params = params! {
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
            chunk,
            coopmat_size: MMA_SIZE,
            threads_per_query: THREADS_PER_QUERY,
        };
        let flops = 2 * (key.padded() + value.padded()) * MMA_QUERIES / MMA_SPEEDUP;
        let grid = Grid {
            rows: Rows::Tokens,
            when: Condition::Decoding(false),
            width: cache.heads * gqa_ratio.div_ceil(heads),
            height: Height::SpanBlocks(tokens),
            is_split: true,
            cost: Cost::PerPage {
                flops: PAGE_TOKENS * Cost::roofline(flops, 4 * (key.words() + value.words())),
                window: cache.window.filter(|_| !op.bidirectional),
            },
        };
        let name = format!(
            "attention_mma {:?} {:?} {} x{tokens}",
            key.ty, value.ty, key.size
        );
        self.finish(args, name, MAX_THREADS, params, grid);
        true
    }
}
