//! The dispatch of prefill's attention on matrix units.

use guanaco_graph::{Op, PAGE_TOKENS, Rows, Value};

use super::{DispatchBuilder, kv_layout};
use crate::kernel::params;
use crate::kv_layout::KvLayout;
use crate::lower::cost::{Cost, MMA_SPEEDUP, SEGMENT_PAGES};
use crate::lower::dispatch::{Access, Condition, Grid, Height, KernelArgs, Resource};
use crate::lower::fusion::Kv;
use crate::lower::schedule::ScratchBuffer;
use crate::native::{NativeAttention, PrefillAttention};

impl DispatchBuilder<'_> {
    /// The device's own kernel, if it has one that fits.
    fn native_attention(
        &mut self,
        [key, value]: [KvLayout; 2],
        gqa_ratio: usize,
    ) -> Option<NativeAttention> {
        let attention = PrefillAttention {
            key_type: key.ty,
            value_type: value.ty,
            key_size: key.size,
            value_size: value.size,
            gqa_ratio,
        };
        let kernels = self.capabilities.native_attention()?.kernels;
        kernels
            .prefill_attention(&attention, self.capabilities)
            .map_err(|reason| {
                self.prefill_falls_back("prefill's attention does not use the tensor cores", reason)
            })
            .ok()
    }

    /// Adds the dispatch for steps that are not decode, if matrix units can run it. Returns whether
    /// they can.
    pub(super) fn matrix_attention(&mut self, node: Value) -> bool {
        let Op::Attention(op) = &self.node(node).op else {
            return false;
        };
        let cache = self.graph.caches()[op.cache.0];
        let [key, value] = [Kv::Keys, Kv::Values].map(|part| kv_layout(cache, part, self.options));
        let gqa_ratio = self.width(op.query) / cache.key_size / cache.heads;
        let Some(NativeAttention { kernel, queries }) =
            self.native_attention([key, value], gqa_ratio)
        else {
            return false;
        };
        // A KV head's query heads are dealt evenly to as few workgroups as can hold them.
        let heads = gqa_ratio.div_ceil(gqa_ratio.div_ceil(queries));
        let tokens = queries / heads;
        let mut args = KernelArgs::default();
        for (name, part) in [("key_cache", Kv::Keys), ("value_cache", Kv::Values)] {
            args.bind(name, Access::ReadVec4, Resource::Cache(op.cache, part));
        }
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
        params.extend(kernel.params);
        let flops = 2 * (key.padded() + value.padded()) * queries / MMA_SPEEDUP;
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
            "{} {:?} {:?} {} x{tokens}",
            kernel.template, key.ty, value.ty, key.size
        );
        self.finish(args, name, kernel.threads, params, grid);
        true
    }
}
