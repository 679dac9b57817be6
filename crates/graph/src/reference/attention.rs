//! Attention over a paged KV cache.

use std::collections::HashMap;

use guanaco_quant::{decode, encode};

use super::{Row, best, dot, row_ops, softmax};
use crate::{
    Attention, Batch, CacheId, CacheType, Graph, PAGE_TOKENS, PickBlocks, PlanOptions, Span, Unary,
    Value,
};

#[derive(Clone, Default)]
struct Entry {
    key: Row,
    value: Row,
}

/// Holds f32, rounded as the cache types would round it.
pub struct KvStore {
    key_type: CacheType,
    value_type: CacheType,
    /// By cache and page number.
    pages: HashMap<(usize, usize), Vec<Entry>>,
}

impl KvStore {
    pub fn new(options: &PlanOptions) -> Self {
        Self {
            key_type: options.key_type,
            value_type: options.value_type,
            pages: HashMap::new(),
        }
    }

    pub fn store(
        &mut self,
        graph: &Graph,
        cache: CacheId,
        page: usize,
        position: usize,
        [key, value]: [&[f32]; 2],
    ) {
        let shape = graph.caches()[cache.0];
        let page = self.pages.entry((cache.0, page)).or_default();
        page.resize(PAGE_TOKENS, Entry::default());
        page[position % PAGE_TOKENS] = Entry {
            key: key
                .chunks(shape.key_size)
                .flat_map(|head| as_stored(self.key_type, head))
                .collect(),
            value: value
                .chunks(shape.value_size.max(1))
                .flat_map(|head| as_stored(self.value_type, head))
                .collect(),
        };
    }

    /// The key, then the value.
    pub fn stored(
        &self,
        cache: CacheId,
        page: usize,
        position: usize,
    ) -> impl Iterator<Item = &f32> {
        let entry = self
            .pages
            .get(&(cache.0, page))
            .and_then(|page| page.get(position));
        entry
            .into_iter()
            .flat_map(|entry| entry.key.iter().chain(&entry.value))
    }

    pub fn copy_page(&mut self, cache: CacheId, from: usize, to: usize) {
        let page = self
            .pages
            .get(&(cache.0, from))
            .cloned()
            .unwrap_or_default();
        self.pages.insert((cache.0, to), page);
    }

    fn entry(&self, graph: &Graph, cache: CacheId, span: &Span, position: usize) -> &Entry {
        let page = span.tables[graph.pool_of(cache)].page_at(position);
        &self.pages[&(cache.0, page)][position % PAGE_TOKENS]
    }

    pub fn pick_blocks(
        &self,
        graph: &Graph,
        op: &PickBlocks,
        (span, position): (&Span, usize),
        query: &[f32],
    ) -> Row {
        let score = |block: usize| {
            let key = &self
                .entry(graph, op.cache, span, (block + 1) * op.block - 1)
                .key;
            query
                .chunks(key.len())
                .map(|head| dot(head, key).max(0.0) + 0.0)
                .sum()
        };
        let scores: Vec<f64> = (0..(position + 1) / op.block).map(score).collect();
        let mut picks: Row = best(&scores, op.count)
            .into_iter()
            .map(|block| block as f32)
            .collect();
        picks.resize(op.count, 0.0);
        picks
    }

    pub fn attend<'a>(
        &self,
        graph: &Graph,
        op: &Attention,
        batch: &Batch,
        row: usize,
        input: impl Fn(Value) -> &'a [f32],
    ) -> Row {
        let (shape, query) = (graph.caches()[op.cache.0], input(op.query));
        let (span, position) = (&batch.spans[batch.span_of(row)], batch.position_of(row));
        let own_mask = 0..if op.bidirectional {
            span.positions().end
        } else {
            position + 1
        };
        let visible = batch.visible.get(row).unwrap_or(&own_mask);
        let first = graph.pools()[graph.pool_of(op.cache)]
            .first_visible(position)
            .max(visible.start);
        let end = match shape.window {
            Some(window) if op.bidirectional => visible.end.min(position.saturating_add(window)),
            _ => visible.end,
        };
        let is_picked = |seen: &usize| {
            op.picks.is_none_or(|picks| {
                let (block, complete) = (seen / picks.block, (position + 1) / picks.block);
                block >= complete
                    || input(picks.blocks)
                        .iter()
                        .take(complete)
                        .any(|&pick| pick as usize == block)
            })
        };
        let entry = |seen| self.entry(graph, op.cache, span, seen);
        let entries: Vec<&Entry> = (first..end).filter(is_picked).map(entry).collect();
        let sharing = query.len() / shape.key_size / shape.heads;
        let mut out = vec![];
        for (head, query) in query.chunks(shape.key_size).enumerate() {
            let score = |entry: &&Entry| {
                let latent = op.latent_query.map_or(0.0, |latent| {
                    let size = shape.value_size;
                    dot(
                        &input(latent)[head * size..][..size],
                        &entry.value[head / sharing * size..],
                    )
                });
                let score = f64::from(op.scale)
                    * (dot(query, &entry.key[head / sharing * shape.key_size..]) + latent);
                op.softcap
                    .map_or(score, |cap| row_ops::unary(Unary::Softcap(cap), score))
            };
            let mut weights: Vec<f64> = entries.iter().map(score).collect();
            weights.extend(op.sinks.as_ref().map(|sinks| f64::from(sinks[head])));
            softmax(&mut weights);
            for index in
                (0..shape.value_size).map(|index| head / sharing * shape.value_size + index)
            {
                let terms = entries.iter().zip(&weights);
                out.push(
                    terms
                        .map(|(entry, weight)| weight * f64::from(entry.value[index]))
                        .sum::<f64>() as f32,
                );
            }
        }
        out
    }
}

fn as_stored(ty: CacheType, head: &[f32]) -> Row {
    let format = ty.weight_type();
    let mut values = head.to_vec();
    if ty == CacheType::F16 {
        values
            .iter_mut()
            .for_each(|value| *value = value.clamp(-CacheType::F16_MAX, CacheType::F16_MAX));
    }
    values.resize(head.len().next_multiple_of(format.block_values()), 0.0);
    let mut bytes = vec![0; values.len() / format.block_values() * format.block_bytes()];
    encode(format, &values, &mut bytes).expect("every cache type has a quantiser");
    decode(format, &bytes, &mut values);
    values.truncate(head.len());
    if head.iter().any(|value| value.is_nan()) {
        values.fill(f32::NAN);
    }
    values
}
