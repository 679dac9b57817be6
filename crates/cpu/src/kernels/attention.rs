//! Flash attention over the paged KV cache.
//!
//! A *tile* is up to [`TILE_QUERIES`] queries that read the same KV head: some tokens of one
//! sequence, times the query heads that share it under GQA. Threads claim tiles. A tile walks the
//! sequence's pages in order and runs all its queries over each, [`MAX_ROWS`] at a time, so a page
//! is fetched, and dequantised if need be, once for the whole tile.
//!
//! ```text
//!              page 0      page 1      page 2         for each page and each 6 queries:
//!            +-----------+-----------+-----------+
//! 6 queries  |###########|###########|###        |    scores   = Q · Kᵀ            6 × 64
//! 6 queries  |###########|###########|#####      |    weights  = exp(scores − max)
//! ...        |###########|###########|#######    |    outputs += weights · V       6 × head size
//!            +-----------+-----------+-----------+
//!             # visible    64 positions a page        at the end: outputs /= Σ weights
//! ```
//!
//! Both matmuls are the [float tile](super::float_tile). The softmax is online: a query keeps its
//! largest score so far, and rescales its sums when a page has a larger one. An attention sink is a
//! first score that has no value.
//!
//! Pages start at fixed positions and a masked position has a weight of exactly 0, so a query's
//! result does not depend on the others in its tile. For the same reason, one query's positions are
//! never split among threads.

#![allow(unsafe_code)]

use std::ops::Range;

use guanaco_graph::{Attention, Batch, KvCache, PAGE_TOKENS, PagePool, Span, Unary};

use super::float_tile::{Columns, MAX_ROWS, add_matmul};
use super::kv_page::HeadFormat;
use super::{PerThread, Scratch};
use crate::memory::Shared;
use crate::pool::Pool;
use crate::simd::{self, Floats, LANES, Simd};
use crate::state::Blocks;

/// Queries in a tile: eight float tiles. More would spread the cost of fetching a page further, but
/// would leave fewer tiles for the threads. With heads of 128, the queries and outputs of 48 take
/// 48 KiB.
const TILE_QUERIES: usize = 8 * MAX_ROWS;

/// Where one layer's cache is within the pages of its pool.
#[derive(Clone, Copy)]
pub struct CacheLayout {
    pub shape: KvCache,
    pub pool: usize,
    pub offset: usize,
    pub keys: HeadFormat,
    pub values: HeadFormat,
}

impl CacheLayout {
    pub fn bytes(&self) -> usize {
        self.shape.heads * self.head_bytes()
    }

    /// Decodes one position's keys and then its values into the front of `out`, and returns the
    /// rest.
    pub fn read<'a>(
        &self,
        page: &[u8],
        position: usize,
        out: &'a mut [f32],
        scratch: &mut Scratch,
    ) -> &'a mut [f32] {
        let KvCache {
            heads,
            key_size,
            value_size,
            ..
        } = self.shape;
        let (keys, out) = out.split_at_mut(heads * key_size);
        let (values, rest) = out.split_at_mut(heads * value_size);
        for (head, (key, value)) in keys
            .chunks_mut(key_size)
            .zip(values.chunks_mut(value_size))
            .enumerate()
        {
            let (key_page, value_page) = page[self.head(head)].split_at(self.keys.page_bytes());
            self.keys.read_key(key_page, position, key, scratch);
            self.values.read_value(value_page, position, value);
        }
        rest
    }

    /// The reverse of [`Self::read`].
    pub fn write<'a, S: Simd>(
        &self,
        s: S,
        page: &mut [u8],
        position: usize,
        numbers: &'a [f32],
        scratch: &mut Scratch,
    ) -> &'a [f32] {
        let KvCache {
            heads,
            key_size,
            value_size,
            ..
        } = self.shape;
        let (keys, numbers) = numbers.split_at(heads * key_size);
        let (values, rest) = numbers.split_at(heads * value_size);
        for (head, (key, value)) in keys
            .chunks(key_size)
            .zip(values.chunks(value_size))
            .enumerate()
        {
            self.store_head(
                s,
                &mut page[self.head(head)],
                position,
                [key, value],
                scratch,
            );
        }
        rest
    }

    fn store_head<S: Simd>(
        &self,
        s: S,
        part: &mut [u8],
        position: usize,
        [key, value]: [&[f32]; 2],
        scratch: &mut Scratch,
    ) {
        let (key_page, value_page) = part.split_at_mut(self.keys.page_bytes());
        self.keys.store_key(s, key, key_page, position, scratch);
        self.values.store_value(s, value, value_page, position);
    }

    fn head_bytes(&self) -> usize {
        self.keys.page_bytes() + self.values.page_bytes()
    }

    fn head(&self, head: usize) -> Range<usize> {
        let start = self.offset + head * self.head_bytes();
        start..start + self.head_bytes()
    }
}

/// Queries that share a KV head: some heads of some rows of one span.
struct Tile {
    span: usize,
    rows: Range<usize>,
    heads: Range<usize>,
}

/// One query's softmax so far: its largest score, and the sum of `exp(score - largest)` by lane.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct OnlineSoftmax {
    totals: [f32; LANES],
    largest: f32,
}

#[derive(Default)]
struct ThreadScratch {
    queries: Scratch,
    outputs: Scratch,
    softmaxes: Scratch,
    keys: Scratch,
    values: Scratch,
}

pub struct AttentionDriver {
    tiles: Vec<Tile>,
    threads: PerThread<ThreadScratch>,
}

pub struct Layer<'a, S> {
    pub s: S,
    pub op: &'a Attention,
    pub cache: &'a CacheLayout,
    pub window: &'a PagePool,
    pub batch: &'a Batch,
}

impl AttentionDriver {
    pub fn new(threads: usize) -> Self {
        Self {
            tiles: vec![],
            threads: PerThread::new(threads),
        }
    }

    /// Writes the step's keys and values to their pages.
    pub fn store<S: Simd>(
        &self,
        pool: &mut Pool,
        layer: &Layer<S>,
        [keys, values]: [&[f32]; 2],
        pages: &mut Blocks,
    ) {
        let Layer {
            s, cache, batch, ..
        } = *layer;
        let KvCache {
            heads,
            key_size,
            value_size,
            ..
        } = cache.shape;
        let pages = pages.shared();
        pool.parallel_for(heads, 2 * keys.len(), &|thread, claimed| {
            let scratch = &mut self.threads.get(thread).keys;
            for (head, span) in
                claimed.flat_map(|head| batch.spans.iter().map(move |span| (head, span)))
            {
                for (row, position) in span.rows.clone().zip(span.positions()) {
                    // SAFETY: each head is claimed once, and heads do not overlap in a page.
                    let page = unsafe {
                        pages.part_mut(span.tables[cache.pool].page_at(position), cache.head(head))
                    };
                    let index = row * heads + head;
                    let entry = [
                        &keys[index * key_size..][..key_size],
                        &values[index * value_size..][..value_size],
                    ];
                    cache.store_head(s, page, position % PAGE_TOKENS, entry, scratch);
                }
            }
        });
    }

    pub fn attend<S: Simd>(
        &mut self,
        pool: &mut Pool,
        layer: &Layer<S>,
        queries: &[f32],
        pages: &Blocks,
        out: &mut [f32],
    ) {
        let (shape, spans) = (layer.cache.shape, &layer.batch.spans);
        let heads = queries.len() / layer.batch.tokens.len() / shape.key_size;
        let gqa_ratio = heads / shape.heads;
        let tile_rows = (TILE_QUERIES / gqa_ratio).max(1);
        let row_tiles: usize = spans
            .iter()
            .map(|span| span.rows.len().div_ceil(tile_rows))
            .sum();
        // Query heads that share keys go together, unless that would leave threads idle.
        let tile_heads = gqa_ratio.div_ceil(pool.threads().div_ceil(row_tiles * shape.heads));
        self.tiles.clear();
        let mut cost = 0;
        for (index, span) in spans.iter().enumerate() {
            let attended = span.positions().end - layer.window.first_visible(span.position);
            cost += span.rows.len() * heads * attended * shape.key_size / 4;
            for group in (0..heads).step_by(gqa_ratio) {
                for heads in split(group..group + gqa_ratio, tile_heads) {
                    let tiles = split(span.rows.clone(), tile_rows).map(|rows| Tile {
                        span: index,
                        rows,
                        heads: heads.clone(),
                    });
                    self.tiles.extend(tiles);
                }
            }
        }
        let out = Shared::new(out);
        pool.parallel_for(self.tiles.len(), cost, &|thread, claimed| {
            let scratch = &mut *self.threads.get(thread);
            for tile in &self.tiles[claimed] {
                let work = TileWork {
                    layer,
                    tile,
                    span: &spans[tile.span],
                    heads,
                    cache_head: tile.heads.start / gqa_ratio,
                };
                work.run(queries, pages, scratch, &out);
            }
        });
    }
}

fn split(range: Range<usize>, size: usize) -> impl Iterator<Item = Range<usize>> {
    range
        .clone()
        .step_by(size)
        .map(move |start| start..range.end.min(start + size))
}

struct TileWork<'a, S> {
    layer: &'a Layer<'a, S>,
    tile: &'a Tile,
    span: &'a Span,
    /// Query heads in a whole row.
    heads: usize,
    cache_head: usize,
}

impl<S: Simd> TileWork<'_, S> {
    /// The batch row and the head of one of the tile's queries.
    fn place(&self, query: usize) -> (usize, usize) {
        let heads = &self.tile.heads;
        (
            self.tile.rows.start + query / heads.len(),
            heads.start + query % heads.len(),
        )
    }

    fn visible(&self, query: usize) -> Range<usize> {
        let position = self.span.position + self.place(query).0 - self.span.rows.start;
        let end = if self.layer.op.bidirectional {
            self.span.positions().end
        } else {
            position + 1
        };
        self.layer.window.first_visible(position)..end
    }

    fn run(
        &self,
        all_queries: &[f32],
        pages: &Blocks,
        scratch: &mut ThreadScratch,
        out: &Shared<f32>,
    ) {
        let Layer { s, op, cache, .. } = *self.layer;
        let KvCache {
            key_size,
            value_size,
            ..
        } = cache.shape;
        let (count, width) = (
            self.tile.rows.len() * self.tile.heads.len(),
            value_size.next_multiple_of(LANES),
        );
        let queries = scratch.queries.take::<f32>(count * key_size);
        let outputs = scratch.outputs.take::<f32>(count * width);
        let softmaxes = scratch.softmaxes.take::<OnlineSoftmax>(count);
        outputs.fill(0.0);
        for (index, (query, softmax)) in queries
            .chunks_exact_mut(key_size)
            .zip(&mut *softmaxes)
            .enumerate()
        {
            let (row, head) = self.place(index);
            let source = &all_queries[(row * self.heads + head) * key_size..];
            query
                .iter_mut()
                .zip(source)
                .for_each(|(query, source)| *query = source * op.scale);
            *softmax = OnlineSoftmax {
                totals: [0.0; LANES],
                largest: f32::MIN,
            };
            if let Some(sinks) = &op.sinks {
                (softmax.largest, softmax.totals[0]) = (sinks[head].clamp(f32::MIN, f32::MAX), 1.0);
            }
        }

        let first = self.visible(0).start / PAGE_TOKENS * PAGE_TOKENS;
        let end = self.visible(count - 1).end;
        let page_at = |position: usize| {
            let page = pages.get(self.span.tables[cache.pool].page_at(position.min(end - 1)));
            page[cache.head(self.cache_head)].split_at(cache.keys.page_bytes())
        };
        for start in (first..end).step_by(PAGE_TOKENS) {
            let (page, next) = (page_at(start), page_at(start + PAGE_TOKENS));
            let keys = cache
                .keys
                .keys(s, page.0, &mut scratch.keys)
                .followed_by(page.0, next.0);
            let values = cache
                .values
                .values(s, page.1, &mut scratch.values)
                .followed_by(page.1, next.1);
            for run in split(0..count, MAX_ROWS) {
                let mut rows = [&[][..]; MAX_ROWS];
                let mut visible = [const { 0..0 }; MAX_ROWS];
                for (index, query) in run.clone().enumerate() {
                    let within =
                        |position: usize| position.clamp(start, start + PAGE_TOKENS) - start;
                    let positions = self.visible(query);
                    rows[index] = &queries[query * key_size..][..key_size];
                    visible[index] = within(positions.start)..within(positions.end);
                }
                let outputs = &mut outputs[run.start * width..run.end * width];
                let (rows, visible) = (&rows[..run.len()], &visible[..run.len()]);
                self.add_page(rows, visible, [keys, values], &mut softmaxes[run], outputs);
            }
        }

        for (index, (output, softmax)) in outputs.chunks_exact(width).zip(&*softmaxes).enumerate() {
            let (row, head) = self.place(index);
            // SAFETY: each head of each row is in one tile, and each tile is claimed once.
            let out = unsafe { out.part_mut((row * self.heads + head) * value_size, value_size) };
            let factor = 1.0 / softmax.totals.iter().sum::<f32>();
            out.iter_mut()
                .zip(output)
                .for_each(|(out, output)| *out = output * factor);
        }
    }

    fn add_page(
        &self,
        queries: &[&[f32]],
        visible: &[Range<usize>],
        [keys, values]: [Columns; 2],
        softmaxes: &mut [OnlineSoftmax],
        outputs: &mut [f32],
    ) {
        let (s, softcap) = (self.layer.s, self.layer.op.softcap);
        let attended = visible[0].start..visible[visible.len() - 1].end;
        if attended.is_empty() {
            return;
        }
        let width = outputs.len() / queries.len();
        let mut scores = [[0.0; PAGE_TOKENS]; MAX_ROWS];
        let blocks = attended.start / LANES..attended.end.div_ceil(LANES);
        add_matmul(
            s,
            queries,
            keys,
            blocks,
            scores.as_flattened_mut(),
            PAGE_TOKENS,
        );
        s.run(
            #[inline(always)]
            || {
                let rows = scores
                    .iter_mut()
                    .zip(visible)
                    .zip(softmaxes)
                    .zip(outputs.chunks_exact_mut(width));
                for (((scores, visible), softmax), output) in rows {
                    softmax.update(s, scores, visible.clone(), softcap, output);
                }
            },
        );
        let weights = scores.each_ref().map(|weights| &weights[attended.clone()]);
        add_matmul(
            s,
            &weights[..queries.len()],
            values.skip_rows(attended.start),
            0..width / LANES,
            outputs,
            width,
        );
    }
}

impl OnlineSoftmax {
    /// Turns a page's scores into weights, and rescales what came before if one of them is the
    /// largest yet.
    #[inline(always)]
    fn update<S: Simd>(
        &mut self,
        s: S,
        scores: &mut [f32; PAGE_TOKENS],
        visible: Range<usize>,
        softcap: Option<f32>,
        output: &mut [f32],
    ) {
        if let Some(cap) = softcap {
            for scores in scores.as_chunks_mut().0 {
                *scores = simd::unary(s, Unary::Softcap(cap), s.load(scores)).to_array();
            }
        }
        if visible.len() < PAGE_TOKENS {
            scores[..visible.start].fill(f32::NEG_INFINITY);
            scores[visible.end..].fill(f32::NEG_INFINITY);
        }
        let scores = scores.as_chunks_mut().0;
        let mut largest = s.float(self.largest);
        for scores in &*scores {
            largest = largest.at_least(s.load(scores));
        }
        let (largest, mut totals) = (largest.largest(), s.load(&self.totals));
        if largest > self.largest {
            let shrink = simd::exp(s, s.float(self.largest - largest));
            for output in output.as_chunks_mut().0 {
                *output = (s.load(output) * shrink).to_array();
            }
            (self.largest, totals) = (largest, totals * shrink);
        }
        for scores in scores {
            let weights = simd::exp(s, s.load(scores) - s.float(self.largest));
            (*scores, totals) = (weights.to_array(), totals + weights);
        }
        self.totals = totals.to_array();
    }
}
