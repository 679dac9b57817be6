//! The dispatches of attention over the KV cache.

use guanaco_graph::{KvCache, Op, PAGE_TOKENS, PlanOptions, Rows, Value};

use super::DispatchBuilder;
use crate::kernel::params;
use crate::kv_layout::KvLayout;
use crate::lower::cost::{Cost, SEGMENT_PAGES};
use crate::lower::dispatch::{Access, Condition, Grid, Height, KernelArgs, Resource};
use crate::lower::fusion::Kv;
use crate::lower::schedule::ScratchBuffer;
use crate::lower::sizes::HALF_SHARED_FLOATS;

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

/// A workgroup takes `heads` query heads of `tokens` rows.
struct Variant {
    tokens: usize,
    heads: usize,
    when: Condition,
}

impl DispatchBuilder<'_> {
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
            tokens,
            heads: heads_among(queries),
            when,
        };
        let (decode, prefill) = (
            scalar(1, Condition::Decoding(true)),
            Condition::Decoding(false),
        );
        let variants = match (self.matrix_attention(node), queries / decode.heads) {
            (true, _) => vec![decode],
            (false, 1) => vec![scalar(1, Condition::Rows(1..=usize::MAX))],
            (false, tokens) => vec![decode, scalar(tokens, prefill)],
        };
        for Variant {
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
            let params = params! {
                tokens,
                heads,
                gqa_ratio,
                value_threads: value.vec8s().next_power_of_two(),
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
            let flops_per_position = flops_per_query * tokens * heads * SCALAR_SLOWDOWN;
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
                height: Height::Blocks(tokens),
                is_split: true,
                cost,
            };
            let name = format!(
                "attention {:?} {:?} {} x{tokens}",
                key.ty, value.ty, key.size
            );
            self.finish(args, name, PAGE_TOKENS, params, grid);
        }
    }
}
