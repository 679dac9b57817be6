//! Runs one tile's queries over a range of the keys that they see.

use std::ops::Range;

use guanaco_graph::{KvCache, PAGE_TOKENS, Span};

use super::latent::{self, Codes};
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
    gathered: Scratch,
}

enum Values<'a> {
    Plain(Columns<'a>),
    /// The values, and the same again as keys.
    Latent(Columns<'a>, Columns<'a>),
    LatentCodes(&'a Codes<'a>),
}

/// A tile with its queries prepared.
pub struct TileWork<'a, S> {
    layer: &'a Layer<'a, S>,
    span: &'a Span,
    cache_head: usize,
    /// Times the attention's scale, as the latent queries are.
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
        let scaled = |all, size: usize, scratch: &'a mut Scratch| {
            let out = scratch.take::<f32>(tile.count() * size);
            for (out, source) in out.chunks_exact_mut(size).zip(sources(all, size)) {
                out.iter_mut()
                    .zip(source)
                    .for_each(|(out, source)| *out = source * scale);
            }
            &*out
        };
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
            Some(all) => (scaled(all, value_size, &mut scratch.latent), &[]),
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
            queries: scaled(layer.queries, key_size, &mut scratch.scaled),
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
            let (page, next) = (page_at(start), page_at(start + PAGE_TOKENS));
            let key_page = if cache.has_key_rows {
                cache.key_rows(entries).transposed(s, &mut scratch.keys)
            } else {
                cache
                    .keys
                    .keys(s, page.0, &mut scratch.keys)
                    .followed_by(page.0, next.0)
            };
            let (rows, codes) = (cache.value_rows(entries), &mut None);
            let values = if !self.latent_codes.is_empty() {
                let skipped = keys.start.saturating_sub(start);
                Values::LatentCodes(codes.insert(Codes::new(s, rows, skipped, &mut scratch.values)))
            } else if self.positions.is_some() {
                let page = rows.copied(&mut scratch.gathered);
                Values::Plain(cache.values.values(s, page, &mut scratch.values))
            } else {
                let values = cache.values.values(s, page.1, &mut scratch.values);
                match self.latent_floats {
                    [] => Values::Plain(values.followed_by(page.1, next.1)),
                    _ => Values::Latent(values, rows.transposed(s, &mut scratch.gathered)),
                }
            };
            // Runs of equal size, since a short one has too few sums to hide their latency.
            let count = self.visible.len();
            for run in split(0..count, count.div_ceil(count.div_ceil(MAX_ROWS))) {
                self.add_page(run, start, key_page, &values, sums);
            }
        }
    }

    /// Runs up to [`MAX_ROWS`] queries over the page whose first key is `start`.
    fn add_page(
        &self,
        run: Range<usize>,
        start: usize,
        keys: Columns,
        values: &Values,
        sums: &mut Sums,
    ) {
        let (s, softcap) = (self.layer.s, self.layer.op.softcap);
        let KvCache {
            key_size,
            value_size,
            ..
        } = self.layer.cache.shape;
        let within = |key: usize| key.clamp(start, start + PAGE_TOKENS) - start;
        let visible = &self.visible[run.clone()];
        let attended = within(visible[0].start)..within(visible[run.len() - 1].end);
        if attended.is_empty() {
            return;
        }
        let part = |size: usize| run.start * size..run.end * size;
        let mut scores = [[0.0; PAGE_TOKENS]; MAX_ROWS];
        let mut add_scores = |queries: &[f32], size: usize, keys| {
            let mut rows = [&[][..]; MAX_ROWS];
            for (row, query) in rows.iter_mut().zip(run.clone()) {
                *row = &queries[query * size..][..size];
            }
            let blocks = attended.start / LANES..attended.end.div_ceil(LANES);
            add_matmul(
                s,
                &rows[..run.len()],
                keys,
                blocks,
                scores.as_flattened_mut(),
                PAGE_TOKENS,
            );
        };
        add_scores(self.queries, key_size, keys);
        match values {
            Values::Plain(_) => {}
            Values::Latent(_, keys) => add_scores(self.latent_floats, value_size, *keys),
            Values::LatentCodes(codes) => codes.add_scores(
                s,
                &self.latent_codes[part(value_size)],
                &self.latent_steps[run.clone()],
                scores.as_flattened_mut(),
            ),
        }
        let width = sums.width;
        let (softmaxes, outputs) = sums.parts();
        let (softmaxes, outputs) = (&mut softmaxes[run.clone()], &mut outputs[part(width)]);
        s.run(
            #[inline(always)]
            || {
                for (index, (softmax, visible)) in softmaxes.iter_mut().zip(visible).enumerate() {
                    let visible = within(visible.start)..within(visible.end);
                    let output = &mut outputs[index * width..][..width];
                    softmax.update(s, &mut scores[index], visible, softcap, output);
                }
            },
        );
        match values {
            Values::Plain(values) | Values::Latent(values, _) => {
                let weights = scores.each_ref().map(|weights| &weights[attended.clone()]);
                let values = values.skip_rows(attended.start);
                add_matmul(
                    s,
                    &weights[..run.len()],
                    values,
                    0..width / LANES,
                    outputs,
                    width,
                );
            }
            Values::LatentCodes(codes) => codes.add_outputs(s, &scores[..run.len()], outputs),
        }
    }
}
