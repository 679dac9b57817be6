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
//! Both matmuls are the [float tile](super::float_tile), and the [`softmax`] is online.
//!
//! | Variant | Difference |
//! |---|---|
//! | latent | A page's values are [transposed](super::kv_rows) to serve as keys too, or turned into [integers](latent). |
//! | sparse | A tile is one token's heads, and takes its [`scattered`] picks 64 at a time in place of a page. Tokens that see everything share a tile as usual. |
//!
//! Pages start at fixed positions and a masked position has a weight of exactly 0, so a query's
//! result does not depend on the others in its tile.
//!
//! Those two variants have few KV heads, so decode would have too few tiles for the threads. They cut
//! a query's keys into *segments* at fixed places, give each a softmax of its own, and merge those
//! in order. The result is the same whether one thread runs all the segments or each has its own.

#![allow(unsafe_code)]

mod cache;
mod latent;
mod scattered;
mod softmax;
mod tile;

use std::iter::repeat_n;
use std::ops::Range;

use guanaco_graph::{Attention, Batch, PAGE_TOKENS, PagePool, Span};

pub use self::cache::CacheLayout;
use self::softmax::OnlineSoftmax;
use self::tile::{PageScratch, QueryScratch, Sums, Tile, TileWork};
use super::float_tile::MAX_ROWS;
use super::{PerThread, Scratch, split};
use crate::memory::Shared;
use crate::pool::Pool;
use crate::simd::{LANES, Simd};
use crate::state::Blocks;

/// Queries in a tile: eight float tiles. More would spread the cost of fetching a page further, but
/// would leave fewer tiles for the threads. With heads of 128, the queries and outputs of 48 take
/// 48 KiB.
const TILE_QUERIES: usize = 8 * MAX_ROWS;

/// Laying out a page of latents costs as much as about 8 queries do. With a latent of 512, the
/// queries and outputs of 144 take 470 KiB, which leaves room for the page in a 1 MiB L2.
const LATENT_TILE_QUERIES: usize = 24 * MAX_ROWS;

/// Keys in a segment. Merging one costs about 2% of computing it.
const SEGMENT: usize = 8 * PAGE_TOKENS;

/// Threads share out the segments of a step that has at most this many queries, and whose
/// segments' sums take at most this many numbers.
const MAX_SPLIT_QUERIES: usize = 512;
const MAX_SPLIT_SUMS: usize = 1 << 25;

pub struct Layer<'a, S> {
    pub s: S,
    pub op: &'a Attention,
    pub cache: &'a CacheLayout,
    pub window: &'a PagePool,
    pub batch: &'a Batch,
    pub pages: &'a Blocks,
    /// Query heads in a row.
    pub heads: usize,
    pub queries: &'a [f32],
    pub latent_queries: Option<&'a [f32]>,
    /// Empty unless the attention is sparse.
    pub picks: &'a [f32],
}

impl<S> Layer<'_, S> {
    /// Whether it finds each position's row, and so works in segments.
    fn gathers_rows(&self) -> bool {
        self.cache.has_key_rows || self.latent_queries.is_some()
    }

    /// The floats that hold a query's output while it is summed.
    fn width(&self) -> usize {
        self.cache.shape.value_size.next_multiple_of(LANES)
    }

    fn sink(&self, head: usize) -> Option<f32> {
        self.op.sinks.as_ref().map(|sinks| sinks[head])
    }

    /// A row's picks and their block size, unless it has picked every block.
    fn picks_of(&self, span: &Span, row: usize) -> Option<(&[f32], usize)> {
        let (block, count) = (
            self.op.picks?.block,
            self.picks.len() / self.batch.tokens.len(),
        );
        let leaves_some = (span.position + row - span.rows.start + 1) / block > count;
        leaves_some.then(|| (&self.picks[row * count..][..count], block))
    }

    /// The runs of positions that a row sees, if it has [picks](Self::picks_of).
    fn picked(&self, span: &Span, row: usize) -> Option<impl Iterator<Item = Range<usize>>> {
        let (picks, block) = self.picks_of(span, row)?;
        let end = span.position + row - span.rows.start + 1;
        // The picks may come from another device, so they are not trusted to be in range.
        let starts = picks
            .iter()
            .map(move |&pick| (pick as usize).min(end / block - 1) * block);
        let tail = std::iter::once(end - end % block..end);
        Some(starts.map(move |start| start..start + block).chain(tail))
    }

    /// The keys that a row sees: their positions, or their indices among the [picked](Self::picked).
    fn visible(&self, span: &Span, row: usize) -> Range<usize> {
        let position = span.position + row - span.rows.start;
        if let Some((picks, block)) = self.picks_of(span, row) {
            return 0..picks.len() * block + (position + 1) % block;
        }
        let reach = match self.op.bidirectional {
            true => self.cache.shape.window.unwrap_or(usize::MAX),
            false => 1,
        };
        let end = position.saturating_add(reach).min(span.positions().end);
        self.window.first_visible(position)..end
    }
}

fn segments(keys: Range<usize>) -> impl Iterator<Item = Range<usize>> {
    let indices = keys.start / SEGMENT..keys.end.div_ceil(SEGMENT);
    indices.map(move |index| keys.start.max(index * SEGMENT)..keys.end.min((index + 1) * SEGMENT))
}

#[derive(Default)]
struct ThreadScratch {
    queries: QueryScratch,
    page: PageScratch,
    total: Sums,
    segment: Sums,
    stored: Scratch,
}

pub struct AttentionDriver {
    tiles: Vec<Tile>,
    /// By segment and query, when threads share out the segments.
    softmaxes: Scratch,
    outputs: Scratch,
    threads: PerThread<ThreadScratch>,
}

impl AttentionDriver {
    pub fn new(threads: usize) -> Self {
        Self {
            tiles: vec![],
            softmaxes: Scratch::default(),
            outputs: Scratch::default(),
            threads: PerThread::new(threads),
        }
    }

    /// Writes the step's keys and values to their pages.
    pub fn store<S: Simd>(
        &self,
        s: S,
        pool: &mut Pool,
        cache: &CacheLayout,
        batch: &Batch,
        stored: [&[f32]; 2],
        pages: &mut Blocks,
    ) {
        let pages = pages.shared();
        pool.parallel_for(cache.shape.heads, 2 * stored[0].len(), &|thread, heads| {
            let scratch = &mut self.threads.get(thread).stored;
            for head in heads {
                // SAFETY: each head is claimed once.
                unsafe { cache.store(s, batch, head, stored, &pages, scratch) };
            }
        });
    }

    pub fn attend<S: Simd>(&mut self, pool: &mut Pool, layer: &Layer<S>, out: &mut [f32]) {
        let (shape, queries) = (layer.cache.shape, layer.batch.tokens.len() * layer.heads);
        let ends = layer.batch.spans.iter().map(|span| span.positions().end);
        let sums = queries * layer.width() * ends.max().unwrap_or(0).div_ceil(SEGMENT);
        let splits = layer.gathers_rows()
            && pool.threads() > 1
            && queries <= MAX_SPLIT_QUERIES
            && sums <= MAX_SPLIT_SUMS;
        self.plan_tiles(layer, splits, pool.threads());
        let depth = shape.key_size + layer.latent_queries.map_or(0, |_| shape.value_size);
        let cost_of = |tile: &Tile| tile.count() * tile.keys.len() * depth / 4;
        let cost = self.tiles.iter().map(cost_of).sum();
        if splits {
            self.attend_by_segments(pool, layer, cost, out);
        } else {
            self.attend_by_tiles(pool, layer, cost, out);
        }
    }

    /// If `splits`, a tile has only one segment of its keys.
    fn plan_tiles<S>(&mut self, layer: &Layer<S>, splits: bool, threads: usize) {
        let cache_heads = layer.cache.shape.heads;
        let gqa_ratio = layer.heads / cache_heads;
        let most = layer
            .latent_queries
            .map_or(TILE_QUERIES, |_| LATENT_TILE_QUERIES);
        self.tiles.clear();
        for (index, span) in layer.batch.spans.iter().enumerate() {
            let mut rows = span.rows.clone();
            let sparse = rows.find(|&row| layer.picks_of(span, row).is_some());
            let sparse = sparse.unwrap_or(span.rows.end)..span.rows.end;
            let dense = split(span.rows.start..sparse.start, (most / gqa_ratio).max(1));
            for rows in dense.chain(split(sparse, 1)) {
                let [first, last] = [rows.start, rows.end - 1].map(|row| layer.visible(span, row));
                let tile = |keys| Tile {
                    span: index,
                    rows: rows.clone(),
                    heads: 0..0,
                    keys,
                };
                if splits {
                    self.tiles.extend(segments(first.start..last.end).map(tile));
                } else {
                    self.tiles.push(tile(first.start..last.end));
                }
            }
        }
        // Query heads that share keys go together, unless that would leave threads idle.
        let row_tiles = self.tiles.len();
        let tile_heads = gqa_ratio.div_ceil(threads.div_ceil(row_tiles * cache_heads));
        for group in split(0..layer.heads, gqa_ratio) {
            for heads in split(group, tile_heads) {
                let first = self.tiles.len();
                self.tiles.extend_from_within(..row_tiles);
                self.tiles[first..]
                    .iter_mut()
                    .for_each(|tile| tile.heads = heads.clone());
            }
        }
        self.tiles.drain(..row_tiles);
    }

    fn attend_by_tiles<S: Simd>(
        &self,
        pool: &mut Pool,
        layer: &Layer<S>,
        cost: usize,
        out: &mut [f32],
    ) {
        let (out, size) = (Shared::new(out), layer.cache.shape.value_size);
        pool.parallel_for(self.tiles.len(), cost, &|thread, claimed| {
            let ThreadScratch {
                queries,
                page,
                total,
                segment,
                ..
            } = &mut *self.threads.get(thread);
            for tile in &self.tiles[claimed] {
                let work = TileWork::new(layer, tile, queries);
                total.reset(
                    layer.width(),
                    tile.queries().map(|(_, head)| layer.sink(head)),
                );
                if layer.gathers_rows() {
                    for keys in segments(tile.keys.clone()) {
                        segment.reset(layer.width(), repeat_n(None, tile.count()));
                        work.attend(keys, segment, page);
                        for ((softmax, output), part) in total.queries().zip(segment.queries()) {
                            softmax.merge(layer.s, output, part.0, part.1);
                        }
                    }
                } else {
                    work.attend(tile.keys.clone(), total, page);
                }
                for ((row, head), (softmax, output)) in tile.queries().zip(total.queries()) {
                    // SAFETY: each head of each row is in one tile, and each tile is claimed once.
                    let out = unsafe { out.part_mut((row * layer.heads + head) * size, size) };
                    softmax.finish(output, out);
                }
            }
        });
    }

    fn attend_by_segments<S: Simd>(
        &mut self,
        pool: &mut Pool,
        layer: &Layer<S>,
        cost: usize,
        out: &mut [f32],
    ) {
        let (tiles, threads, batch) = (&self.tiles, &self.threads, layer.batch);
        let (count, width) = (batch.tokens.len() * layer.heads, layer.width());
        let place = |keys: &Range<usize>, query: usize| keys.start / SEGMENT * count + query;
        let places = tiles
            .iter()
            .fold(0, |end, tile| place(&tile.keys, count).max(end));
        let softmaxes = self.softmaxes.take::<OnlineSoftmax>(places);
        let outputs = self.outputs.take::<f32>(places * width);
        let shared = (Shared::new(softmaxes), Shared::new(outputs));
        pool.parallel_for(tiles.len(), cost, &|thread, claimed| {
            let ThreadScratch {
                queries,
                page,
                segment,
                ..
            } = &mut *threads.get(thread);
            for tile in &tiles[claimed] {
                segment.reset(width, repeat_n(None, tile.count()));
                TileWork::new(layer, tile, queries).attend(tile.keys.clone(), segment, page);
                for ((row, head), (softmax, output)) in tile.queries().zip(segment.queries()) {
                    let place = place(&tile.keys, row * layer.heads + head);
                    // SAFETY: each segment of each query is in one tile, which is claimed once.
                    unsafe {
                        shared.0.part_mut(place, 1)[0] = *softmax;
                        shared
                            .1
                            .part_mut(place * width, width)
                            .copy_from_slice(output);
                    }
                }
            }
        });
        let size = layer.cache.shape.value_size;
        pool.parallel_rows(out, size, outputs.len(), &|thread, queries, out| {
            let total = &mut threads.get(thread).total;
            total.reset(
                width,
                queries.clone().map(|query| layer.sink(query % layer.heads)),
            );
            let sums = total.queries().zip(out.chunks_exact_mut(size));
            for (query, ((softmax, output), out)) in queries.zip(sums) {
                let row = query / layer.heads;
                for keys in segments(layer.visible(&batch.spans[batch.span_of(row)], row)) {
                    let place = place(&keys, query);
                    softmax.merge(
                        layer.s,
                        output,
                        &softmaxes[place],
                        &outputs[place * width..],
                    );
                }
                softmax.finish(output, out);
            }
        });
    }
}
