//! The dispatch of prefill's attention on matrix units.

mod coopmat;

use guanaco_graph::{CacheType, Op, PAGE_TOKENS, Rows, Value};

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

    /// The portable kernel, if the device has cooperative matrices and the heads fit.
    fn coopmat_attention(&mut self, layouts: [KvLayout; 2]) -> Option<NativeAttention> {
        let on = self.capabilities;
        // An F32 cache asks for more precision than matrix units have.
        if layouts.iter().any(|layout| layout.ty == CacheType::F32) {
            return None;
        }
        let kernel = coopmat::kernel(on.coopmat_size?, on.subgroups?, layouts);
        if kernel.is_none() {
            let (size, has) = (layouts[0].size, coopmat::SHARED_BYTES);
            self.prefill_falls_back(
                "prefill's attention does not use the matrix units",
                format!("key heads of {size} do not fit in {has} bytes of shared memory"),
            );
        }
        kernel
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
        let (chosen, speedup) = match self.capabilities.native_attention() {
            Some(_) => (self.native_attention([key, value], gqa_ratio), MMA_SPEEDUP),
            None => (self.coopmat_attention([key, value]), 1),
        };
        let Some(NativeAttention { kernel, queries }) = chosen else {
            return false;
        };
        // A KV head's query heads are dealt evenly to as few workgroups as can hold them.
        let heads = gqa_ratio.div_ceil(gqa_ratio.div_ceil(queries));
        let tokens = queries / heads;
        let mut args = KernelArgs::default();
        for (name, part, ty) in [
            ("key_cache", Kv::Keys, key.ty),
            ("value_cache", Kv::Values, value.ty),
        ] {
            // Eight quantised values are less than 16 bytes.
            let access = if ty == CacheType::F16 {
                Access::ReadVec4
            } else {
                Access::ReadWords
            };
            args.bind(name, access, Resource::Cache(op.cache, part));
        }
        let mut params = params! {
            queries,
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
        let flops = 2 * (key.padded() + value.padded()) * queries / speedup;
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
