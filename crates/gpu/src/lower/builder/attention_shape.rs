//! What the dispatches of scalar attention and of attention on matrix units share.

use guanaco_graph::{Attention, Graph, KvCache, Op, PAGE_TOKENS, PlanOptions, Rows, Value};

use super::DispatchBuilder;
use crate::kernel::{TemplateParams, params};
use crate::kv_layout::KvLayout;
use crate::lower::cost::{Cost, SEGMENT_PAGES};
use crate::lower::dispatch::{Condition, Grid, Height, KernelArgs};
use crate::lower::fusion::Kv;
use crate::lower::schedule::ScratchBuffer;

/// Attention splits the context until it has this many workgroups: four for each multiprocessor of
/// the largest cards.
const WORKGROUPS: usize = 512;
/// Latent attention has one KV head, and so many query heads that each few of them count as a
/// workgroup. More splits would have results larger than the cache that they read.
const LATENT_WORKGROUP_HEADS: usize = 8;

/// The most splits of the context that any op can use.
pub fn useful_splits(graph: &Graph) -> usize {
    let workgroups = graph.nodes().iter().filter_map(|node| {
        let cache = graph.caches()[node.op.properties().cache()?.0];
        Some(
            if matches!(&node.op, Op::Attention(op) if op.latent_query.is_some()) {
                let heads = node.shape.width() / cache.value_size;
                cache.heads.max(heads / LATENT_WORKGROUP_HEADS)
            } else {
                cache.heads
            },
        )
    });
    WORKGROUPS.div_ceil(workgroups.min().unwrap_or(1))
}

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
    /// The most positions that a query sees.
    reach: Option<usize>,
}

impl Shape<'_> {
    /// A KV head's query heads are dealt evenly to as few workgroups as can hold them.
    pub fn heads_among(&self, queries: usize) -> usize {
        self.gqa_ratio.div_ceil(self.gqa_ratio.div_ceil(queries))
    }

    pub fn kernel_name(&self, template: &str, tokens: usize) -> String {
        let Self { key, value, op, .. } = self;
        let kind = match (op.latent_query, op.picks) {
            (Some(_), _) => " latent",
            (None, Some(_)) => " sparse",
            (None, None) => "",
        };
        format!(
            "{template} {:?} {:?} {}{kind} x{tokens}",
            key.ty, value.ty, key.size
        )
    }

    /// The columns that a latent adds to each score's dot product.
    pub fn latent_width(&self) -> usize {
        self.op.latent_query.map_or(0, |_| self.value.padded())
    }

    /// The padded length of a score's dot product.
    pub fn query_width(&self) -> usize {
        self.key.padded() + self.latent_width()
    }

    /// The rows in a workgroup with room for `queries`. In sparse attention no two see the same keys.
    pub fn tokens_among(&self, queries: usize) -> usize {
        match self.op.picks {
            Some(_) => 1,
            None => queries / self.heads_among(queries),
        }
    }

    /// For one query and one position.
    pub fn flops(&self) -> usize {
        2 * (self.query_width() + self.value.padded())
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
                window: self.reach,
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
        let sides = 1 + usize::from(op.bidirectional);
        let reach = match op.picks {
            Some(picks) => Some((self.width(picks.blocks) + 1).saturating_mul(picks.block)),
            None => cache.window.map(|window| window.saturating_mul(sides)),
        };
        Some(Shape {
            node,
            op,
            cache,
            key,
            value,
            gqa_ratio,
            reach,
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
            latent: op.latent_query.map(|latent| self.view(args, latent)),
            picks: op.picks.map(|picks| {
                let sizes = params! { block: picks.block, count: self.width(picks.blocks) };
                [sizes, self.view(args, picks.blocks)].concat()
            }),
            out: args.uint(self.start(ScratchBuffer::AttentionSplits(shape.node))),
            pool: args.uint(self.graph.pool_of(op.cache)),
            window: args.uint(cache.window.unwrap_or(usize::MAX)),
            scale: args.float(op.scale),
            softcap: op.softcap.map(|cap| args.float(cap)),
        }
    }
}
