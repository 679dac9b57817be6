//! The call that attends over the cache.

use guanaco_graph::{Cache, CacheType, Op, PAGE_TOKENS, PlanOptions, Rows, Value};

use super::DispatchBuilder;
use crate::kernel::params;
use crate::kv_layout::KvLayout;
use crate::lower::cost::{Cost, SEGMENT_PAGES, WIDE_SPEEDUP};
use crate::lower::dispatch::{Access, Condition, Grid, Height, KernelArgs, Resource};
use crate::lower::fusion::Kv;
use crate::lower::schedule::ScratchBuffer;

/// Each takes eight registers of every thread.
const MOST_QUERIES: usize = 8;
/// The part of shared memory that holds them.
const QUERY_FLOATS: usize = 4096;

/// Of `attention_wide.wgsl`, where four threads take each.
const WIDE_QUERIES: usize = 64;
/// How many columns of a page it may stage at a time. Fewer need less shared memory, and more barriers.
const WIDE_CHUNKS: [usize; 3] = [128, 64, 32];
/// The scalar kernel is taken to be this many times slower than a matmul of as many FLOPs.
const SCALAR_SLOWDOWN: usize = 2;

pub fn record(cache: Cache, half: Kv, options: &PlanOptions) -> KvLayout {
    match half {
        Kv::Keys => KvLayout { ty: options.key_type, size: cache.key_size },
        Kv::Values => KvLayout { ty: options.value_type, size: cache.value_size },
    }
}

/// The shared memory of `attention_wide.wgsl`, if it stages `chunk` columns of a page at a time.
fn wide_bytes(records: [KvLayout; 2], chunk: usize) -> usize {
    let [key, value] = records.map(|record| record.size.next_multiple_of(32));
    let halves = WIDE_QUERIES * (key + 8)
        + PAGE_TOKENS * (key.max(value).min(chunk) + 8)
        + WIDE_QUERIES * (PAGE_TOKENS + 8);
    2 * halves + 4 * WIDE_QUERIES * (value.min(chunk).max(PAGE_TOKENS) + 4)
}

impl DispatchBuilder<'_> {
    /// The chunk of the wide kernel, if that can run.
    fn wide_chunk(&mut self, records: [KvLayout; 2]) -> Option<usize> {
        if !self.capabilities.is_wide() {
            return None;
        }
        let has = self.capabilities.shared_bytes as usize;
        let reason = if records.iter().any(|record| record.ty == CacheType::F32) {
            "they would round the F32 cache to F16".into()
        } else if let Some(chunk) = WIDE_CHUNKS.into_iter().find(|&chunk| wide_bytes(records, chunk) <= has) {
            return Some(chunk);
        } else {
            let (size, needs) = (records[0].size, wide_bytes(records, WIDE_CHUNKS[2]));
            format!("key heads of {size} need {needs} bytes of shared memory, and the device has {has}")
        };
        self.prefill_falls_back("prefill's attention does not use the tensor cores", reason);
        None
    }

    pub(super) fn attend(&mut self, node: Value) {
        let Op::Attention(op) = &self.node(node).op else { return };
        let cache = self.graph.caches()[op.cache.0];
        let [key, value] = [Kv::Keys, Kv::Values].map(|half| record(cache, half, self.options));
        let sharing = self.width(op.query) / cache.key_size / cache.heads;
        let heads_among = |queries: usize| sharing.div_ceil(sharing.div_ceil(queries));
        let queries = MOST_QUERIES.min(QUERY_FLOATS / key.padded());
        let (heads, wide_heads) = (heads_among(queries), heads_among(WIDE_QUERIES));
        let decoding = (false, 1, heads, Condition::Decoding(true));
        let chunk = self.wide_chunk([key, value]);
        let variants = match queries / heads {
            _ if chunk.is_some() => {
                vec![decoding, (true, WIDE_QUERIES / wide_heads, wide_heads, Condition::Decoding(false))]
            }
            1 => vec![(false, 1, heads, Condition::Rows(1..=usize::MAX))],
            tokens => vec![decoding, (false, tokens, heads, Condition::Decoding(false))],
        };
        for (is_wide, tokens, heads, when) in variants {
            let mut args = KernelArgs::default();
            args.bind("key_cache", Access::ReadVec4, Resource::Cache(op.cache, Kv::Keys));
            args.bind("value_cache", Access::ReadVec4, Resource::Cache(op.cache, Kv::Values));
            let params = params! {
                tokens,
                heads,
                sharing,
                side: is_wide.then_some(16),
                chunk: chunk.filter(|_| is_wide),
                segment_pages: SEGMENT_PAGES,
                cache_heads: cache.heads,
                key: key.params(),
                value: value.params(),
                columns: (value.padded() / 8).next_power_of_two(),
                bidirectional: op.bidirectional,
                x: self.view(&mut args, op.query, 0),
                out: args.arg(self.start(ScratchBuffer::AttentionSplits(node))),
                pool: args.arg(self.graph.pool_of(op.cache)),
                window: args.arg(cache.window.unwrap_or(usize::MAX)),
                scale: args.float(op.scale),
                cap: op.softcap.map(|cap| args.float(cap)),
            };
            let (template, threads, height) = match is_wide {
                true => ("attention_wide", 4 * WIDE_QUERIES, Height::SpanBlocks(tokens)),
                false => ("attention", PAGE_TOKENS, Height::Blocks(tokens)),
            };
            let width = cache.heads * sharing.div_ceil(heads);
            let per_query = 2 * (key.padded() + value.padded());
            let per_position = match is_wide {
                true => per_query * WIDE_QUERIES / WIDE_SPEEDUP,
                false => per_query * tokens * heads * SCALAR_SLOWDOWN,
            };
            let flops = PAGE_TOKENS * Cost::roofline(per_position, 4 * (key.words() + value.words()));
            let cost = Cost::PerPage { flops, window: cache.window.filter(|_| !op.bidirectional) };
            let grid = Grid { rows: Rows::Tokens, when, width, height, is_split: true, cost };
            let name = format!("{template} {:?} {:?} {} x{tokens}", key.ty, value.ty, key.size);
            self.finish(args, name, threads, params, grid);
        }
    }
}
