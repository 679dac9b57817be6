//! What the dispatches of scalar attention and of attention on matrix units share.

use guanaco_graph::{Attention, KvCache, Op, PAGE_TOKENS, PlanOptions, Rows, Value};

use super::DispatchBuilder;
use crate::kernel::{TemplateParams, params};
use crate::kv_layout::KvLayout;
use crate::lower::cost::{Cost, SEGMENT_PAGES};
use crate::lower::dispatch::{Condition, Grid, Height, KernelArgs};
use crate::lower::fusion::Kv;
use crate::lower::schedule::ScratchBuffer;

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
pub struct Shape<'a> {
    node: Value,
    pub op: &'a Attention,
    cache: KvCache,
    pub key: KvLayout,
    pub value: KvLayout,
    pub gqa_ratio: usize,
}

impl Shape<'_> {
    /// A KV head's query heads are dealt evenly to as few workgroups as can hold them.
    pub fn heads_among(&self, queries: usize) -> usize {
        self.gqa_ratio.div_ceil(self.gqa_ratio.div_ceil(queries))
    }

    pub fn kernel_name(&self, template: &str, tokens: usize) -> String {
        let Self { key, value, .. } = self;
        format!(
            "{template} {:?} {:?} {} x{tokens}",
            key.ty, value.ty, key.size
        )
    }

    /// For one query and one position.
    pub fn flops(&self) -> usize {
        2 * (self.key.padded() + self.value.padded())
    }

    /// A workgroup takes `heads` query heads, and does `flops` for each position.
    pub fn grid(&self, when: Condition, heads: usize, height: Height, flops: usize) -> Grid {
        let bytes = 4 * (self.key.words() + self.value.words());
        Grid {
            rows: Rows::Tokens,
            when,
            width: self.cache.heads * self.gqa_ratio.div_ceil(heads),
            height,
            is_split: true,
            cost: Cost::PerPage {
                flops: PAGE_TOKENS * Cost::roofline(flops, bytes),
                window: self.cache.window.filter(|_| !self.op.bidirectional),
            },
        }
    }
}

impl<'a> DispatchBuilder<'a> {
    pub(super) fn attention_shape(&self, node: Value) -> Option<Shape<'a>> {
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

    /// What every attention kernel is told, but for where its queries are.
    pub(super) fn attention_params(
        &self,
        args: &mut KernelArgs,
        shape: &Shape,
        [tokens, heads]: [usize; 2],
    ) -> TemplateParams {
        let Shape { op, cache, .. } = *shape;
        params! {
            tokens,
            heads,
            gqa_ratio: shape.gqa_ratio,
            segment_pages: SEGMENT_PAGES,
            kv_heads: cache.heads,
            key: shape.key.params(),
            value: shape.value.params(),
            bidirectional: op.bidirectional,
            out: args.uint(self.start(ScratchBuffer::AttentionSplits(shape.node))),
            pool: args.uint(self.graph.pool_of(op.cache)),
            window: args.uint(cache.window.unwrap_or(usize::MAX)),
            scale: args.float(op.scale),
            softcap: op.softcap.map(|cap| args.float(cap)),
        }
    }
}
