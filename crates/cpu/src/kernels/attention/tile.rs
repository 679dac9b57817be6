//! Runs one tile's queries over a range of the keys that they see.

use std::ops::Range;

use guanaco_graph::{KvCache, PAGE_TOKENS, Span};

use super::latent::{self, Codes};
use super::scattered::Scattered;
use super::softmax::OnlineSoftmax;
use super::{Layer, split};
use crate::kernels::Scratch;
use crate::kernels::float_tile::{Columns, MAX_ROWS, add_matmul};
use crate::kernels::kv_rows::Entry;
use crate::simd::{LANES, Simd};

/// Queries that share a KV head: some heads of some rows of one span.
#[derive(Clone)]
pub struct Tile {
    pub span: usize,
    pub rows: Range<usize>,
    pub heads: Range<usize>,
    /// The keys to attend to, as [`Layer::visible`] counts them.
    pub keys: Range<usize>,
}

impl Tile {
    pub fn count(&self) -> usize {
        self.rows.len() * self.heads.len()
    }

    /// The batch row and the head of each query.
    pub fn queries(&self) -> impl Iterator<Item = (usize, usize)> {
        let of_row = |row| self.heads.clone().map(move |head| (row, head));
        self.rows.clone().flat_map(of_row)
    }
}

/// For each query, its softmax and a row of whole vectors for its output.
#[derive(Default)]
pub struct Sums {
    pub softmaxes: Vec<OnlineSoftmax>,
    outputs: Scratch,
    width: usize,
}

impl Sums {
    pub fn reset(&mut self, width: usize, sinks: impl Iterator<Item = Option<f32>>) {
        self.softmaxes.clear();
        self.softmaxes.extend(sinks.map(OnlineSoftmax::new));
        self.width = width;
        self.parts().1.fill(0.0);
    }

    pub fn queries(&mut self) -> impl Iterator<Item = (&mut OnlineSoftmax, &mut [f32])> {
        let width = self.width;
        let (softmaxes, outputs) = self.parts();
        softmaxes.iter_mut().zip(outputs.chunks_exact_mut(width))
    }

    fn parts(&mut self) -> (&mut [OnlineSoftmax], &mut [f32]) {
        let outputs = self.outputs.take(self.softmaxes.len() * self.width);
        (&mut self.softmaxes, outputs)
    }
}

#[derive(Default)]
pub struct QueryScratch {
    scaled: Scratch,
    latent: Scratch,
    latent_steps: Vec<f32>,
    visible: Vec<Range<usize>>,
    positions: Vec<usize>,
}

#[derive(Default)]
pub struct PageScratch {
    keys: Scratch,
    values: Scratch,
    transposed: Scratch,
}

/// A page's worth of keys and values, in the form that they are multiplied in.
enum Page<'a> {
    Plain {
        keys: Columns<'a>,
        values: Columns<'a>,
    },
    Latent {
        keys: Columns<'a>,
        values: Columns<'a>,
        values_as_keys: Columns<'a>,
    },
    /// With the next page's stored values, to prefetch.
    LatentCodes {
        keys: Columns<'a>,
        codes: &'a Codes<'a>,
        next: &'a [u8],
    },
    Picked {
        keys: &'a Scattered<'a>,
        values: &'a Scattered<'a>,
    },
}

/// A tile with its queries prepared.
pub struct TileWork<'a, S> {
    layer: &'a Layer<'a, S>,
    span: &'a Span,
    cache_head: usize,
    /// Times the attention's scale, as the latent queries are, and padded as a stored key is.
    queries: &'a [f32],
    /// At most one of these forms is not empty.
    latent_floats: &'a [f32],
    latent_codes: &'a [i16],
    latent_steps: &'a [f32],
    visible: &'a [Range<usize>],
    /// The position of each key, unless that is its index.
    positions: Option<&'a [usize]>,
}

impl<'a, S: Simd> TileWork<'a, S> {
    pub fn new(layer: &'a Layer<'a, S>, tile: &Tile, scratch: &'a mut QueryScratch) -> Self {
        let KvCache {
            key_size,
            value_size,
            ..
        } = layer.cache.shape;
        let (span, scale) = (&layer.batch.spans[tile.span], layer.op.scale);
        let sources = |all: &'a [f32], size: usize| {
            tile.queries()
                .map(move |(row, head)| &all[(row * layer.heads + head) * size..][..size])
        };
        let scaled = |all, size: usize, padded: usize, scratch: &'a mut Scratch| {
            let out = scratch.take::<f32>(tile.count() * padded);
            for (out, source) in out.chunks_exact_mut(padded).zip(sources(all, size)) {
                out.iter_mut()
                    .zip(source)
                    .for_each(|(out, source)| *out = source * scale);
                out[size..].fill(0.0);
            }
            &*out
        };
        let padded = layer.cache.keys.vectors() * LANES;
        scratch.latent_steps.clear();
        let (latent_floats, latent_codes): (&[f32], &[i16]) = match layer.latent_queries {
            Some(all) if latent::uses_codes(layer.cache) => {
                let codes = scratch.latent.take(tile.count() * value_size);
                for (out, query) in codes.chunks_mut(value_size).zip(sources(all, value_size)) {
                    let step = latent::quantise_query(layer.s, query, out);
                    scratch.latent_steps.push(step * scale);
                }
                (&[], codes)
            }
            Some(all) => (
                scaled(all, value_size, value_size, &mut scratch.latent),
                &[],
            ),
            None => (&[], &[]),
        };
        scratch.visible.clear();
        let visible = tile.queries().map(|(row, _)| layer.visible(span, row));
        scratch.visible.extend(visible);
        let positions = layer.picked(span, tile.rows.start).map(|picked| {
            scratch.positions.clear();
            picked.for_each(|run| scratch.positions.extend(run));
            &scratch.positions[..]
        });
        Self {
            layer,
            span,
            cache_head: tile.heads.start / (layer.heads / layer.cache.shape.heads),
            queries: scaled(layer.queries, key_size, padded, &mut scratch.scaled),
            latent_floats,
            latent_codes,
            latent_steps: &scratch.latent_steps,
            visible: &scratch.visible,
            positions,
        }
    }

    /// Adds `keys` to the sums. The range ends with a page, or with the last key that is visible.
    pub fn attend(&self, keys: Range<usize>, sums: &mut Sums, scratch: &mut PageScratch) {
        let Layer {
            s, cache, pages, ..
        } = *self.layer;
        let first = keys.start / PAGE_TOKENS * PAGE_TOKENS;
        let end = self.visible[self.visible.len() - 1].end;
        let entries = if self.layer.gathers_rows() {
            let keys = first..end.min(keys.end + PAGE_TOKENS);
            let positions = keys.map(|key| self.positions.map_or(key, |positions| positions[key]));
            cache.entries(pages, self.span, self.cache_head, positions)
        } else {
            vec![]
        };
        let page_at = |position: usize| {
            let page = cache.page(pages, self.span, self.cache_head, position.min(end - 1));
            page.split_at(cache.keys.page_bytes())
        };
        for start in (first..keys.end).step_by(PAGE_TOKENS) {
            let entries: &[Entry] = entries.get(start - first..).unwrap_or_default();
            let (key_rows, value_rows) = (cache.key_rows(entries), cache.value_rows(entries));
            if self.positions.is_some() {
                let keys = &Scattered::new(s, key_rows, &mut scratch.keys);
                let values = &Scattered::new(s, value_rows, &mut scratch.values);
                self.add_page(start, &Page::Picked { keys, values }, sums);
                continue;
            }
            let (page, next) = (page_at(start), page_at(start + PAGE_TOKENS));
            let skipped = keys.start.saturating_sub(start);
            let keys = if cache.has_key_rows {
                key_rows.transposed(s, &mut scratch.keys)
            } else {
                cache
                    .keys
                    .keys(s, page.0, &mut scratch.keys)
                    .followed_by(page.0, next.0)
            };
            if !self.latent_codes.is_empty() {
                let codes = &Codes::new(s, value_rows, skipped, &mut scratch.values);
                self.add_page(
                    start,
                    &Page::LatentCodes {
                        keys,
                        codes,
                        next: next.1,
                    },
                    sums,
                );
                continue;
            }
            let values = cache
                .values
                .values(s, page.1, &mut scratch.values)
                .followed_by(page.1, next.1);
            if self.latent_floats.is_empty() {
                self.add_page(start, &Page::Plain { keys, values }, sums);
            } else {
                let values_as_keys = value_rows.transposed(s, &mut scratch.transposed);
                self.add_page(
                    start,
                    &Page::Latent {
                        keys,
                        values,
                        values_as_keys,
                    },
                    sums,
                );
            }
        }
    }

    /// Runs all the queries over the page whose first key is `start`.
    fn add_page(&self, start: usize, page: &Page, sums: &mut Sums) {
        let (s, softcap) = (self.layer.s, self.layer.op.softcap);
        let (count, width) = (self.visible.len(), sums.width);
        let (softmaxes, outputs) = sums.parts();
        let within = |key: usize| key.clamp(start, start + PAGE_TOKENS) - start;
        // Runs of equal size, since a short one has too few sums to hide their latency.
        for queries in split(0..count, count.div_ceil(count.div_ceil(MAX_ROWS))) {
            let visible = &self.visible[queries.clone()];
            let attended = within(visible[0].start)..within(visible[visible.len() - 1].end);
            if attended.is_empty() {
                continue;
            }
            let softmaxes = &mut softmaxes[queries.clone()];
            let run = Run {
                queries,
                of: count,
                attended,
            };
            let outputs = &mut outputs[run.part(width)];
            let scores = &mut [[0.0; PAGE_TOKENS]; MAX_ROWS][..visible.len()];
            self.score(&run, page, scores);
            s.run(
                #[inline(always)]
                || {
                    for (index, (softmax, visible)) in softmaxes.iter_mut().zip(visible).enumerate()
                    {
                        let visible = within(visible.start)..within(visible.end);
                        let output = &mut outputs[index * width..][..width];
                        softmax.update(s, &mut scores[index], visible, softcap, output);
                    }
                },
            );
            self.add_outputs(&run, page, scores, outputs);
        }
    }

    /// `scores` start as zeros.
    fn score(&self, run: &Run, page: &Page, scores: &mut [[f32; PAGE_TOKENS]]) {
        let Layer { s, cache, .. } = *self.layer;
        let KvCache {
            key_size,
            value_size,
            ..
        } = cache.shape;
        let padded = cache.keys.vectors() * LANES;
        let mut add = |queries: &[f32], step: usize, size: usize, keys| {
            let mut rows = [&[][..]; MAX_ROWS];
            for (row, query) in rows.iter_mut().zip(run.queries.clone()) {
                *row = &queries[query * step..][..size];
            }
            let blocks = run.attended.start / LANES..run.attended.end.div_ceil(LANES);
            add_matmul(
                s,
                &rows[..scores.len()],
                keys,
                blocks,
                scores.as_flattened_mut(),
                PAGE_TOKENS,
            );
        };
        match *page {
            Page::Plain { keys, .. } => add(self.queries, padded, key_size, keys),
            Page::Latent {
                keys,
                values_as_keys,
                ..
            } => {
                add(self.queries, padded, key_size, keys);
                add(self.latent_floats, value_size, value_size, values_as_keys);
            }
            Page::LatentCodes { keys, codes, next } => {
                add(self.queries, padded, key_size, keys);
                codes.add_scores(
                    s,
                    &self.latent_codes[run.part(value_size)],
                    &self.latent_steps[run.part(1)],
                    scores.as_flattened_mut(),
                    run.halves(next).0,
                );
            }
            Page::Picked { keys, .. } => keys.score(
                s,
                &self.queries[run.part(padded)],
                scores,
                run.share(PAGE_TOKENS),
            ),
        }
    }

    fn add_outputs(
        &self,
        run: &Run,
        page: &Page,
        weights: &[[f32; PAGE_TOKENS]],
        outputs: &mut [f32],
    ) {
        let (s, width) = (self.layer.s, self.layer.width());
        match *page {
            Page::Plain { values, .. } | Page::Latent { values, .. } => {
                let mut rows = [&[][..]; MAX_ROWS];
                for (row, weights) in rows.iter_mut().zip(weights) {
                    *row = &weights[run.attended.clone()];
                }
                let values = values.skip_rows(run.attended.start);
                add_matmul(
                    s,
                    &rows[..weights.len()],
                    values,
                    0..width / LANES,
                    outputs,
                    width,
                );
            }
            Page::LatentCodes { codes, next, .. } => {
                codes.add_outputs(s, weights, outputs, run.halves(next).1)
            }
            Page::Picked { values, .. } => {
                values.add_outputs(s, weights, outputs, run.share(PAGE_TOKENS))
            }
        }
    }
}

/// Up to [`MAX_ROWS`] of a tile's queries, at one page.
struct Run {
    queries: Range<usize>,
    /// How many the tile has.
    of: usize,
    /// The page's keys that any of them sees.
    attended: Range<usize>,
}

impl Run {
    /// Its part of an array that has `size` items for each query.
    fn part(&self, size: usize) -> Range<usize> {
        self.queries.start * size..self.queries.end * size
    }

    /// Its share of `len` things to prefetch.
    fn share(&self, len: usize) -> Range<usize> {
        len * self.queries.start / self.of..len * self.queries.end / self.of
    }

    /// Its share of `bytes`, cut in two for its two matmuls.
    fn halves<'a>(&self, bytes: &'a [u8]) -> (&'a [u8], &'a [u8]) {
        let share = &bytes[self.share(bytes.len())];
        share.split_at(share.len() / 2)
    }
}
