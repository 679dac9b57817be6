//! The indexer of sparse attention: scores every block for each token, and picks the best.
//!
//! A token with no more blocks than it may pick takes them all, and scores none. For the rest, the
//! blocks' keys are [gathered](super::kv_rows) into pages of 64, which the
//! [float tile](super::float_tile) multiplies by the queries. No sum crosses blocks, so threads
//! claim rectangles of the scores, and even one token's are shared out.
//!
//! ```text
//!              512 blocks      512 blocks
//!            +---------------+---------------+
//! 32 tokens  | one claim     |               |    score = Σ over heads of max(query · key, 0)
//!            +---------------+---------------+
//! 32 tokens  |               |               |    then a thread for each token selects, as
//!            +---------------+---------------+    a router does
//! ```

#![allow(unsafe_code)]

use std::ops::Range;

use guanaco_graph::{Batch, PAGE_TOKENS, PickBlocks, Span};

use super::attention::CacheLayout;
use super::float_tile::{MAX_ROWS, add_matmul};
use super::kv_page::PARTS;
use super::route::rank;
use super::{PerThread, Scratch, split};
use crate::memory::Shared;
use crate::pool::Pool;
use crate::simd::{Floats, Simd};
use crate::state::Blocks;

const CLAIM_ROWS: usize = 32;
const CLAIM_BLOCKS: usize = 8 * PAGE_TOKENS;

/// Tokens are scored in waves of about this many scores, 8 MiB, however long the context is.
const WAVE_SCORES: usize = 2 << 20;

pub struct Indexer<'a, S> {
    pub s: S,
    pub op: &'a PickBlocks,
    pub cache: &'a CacheLayout,
    pub batch: &'a Batch,
    pub pages: &'a Blocks,
    pub queries: &'a [f32],
}

impl<S: Simd> Indexer<'_, S> {
    pub fn run(
        &self,
        pool: &mut Pool,
        scores: &mut Scratch,
        scratch: &PerThread<Scratch>,
        out: &mut [f32],
    ) {
        let count = self.op.count;
        for span in &self.batch.spans {
            let mut rows = span.rows.clone();
            while !rows.is_empty() && self.candidates(span, rows.start) <= count {
                let (all, rest) = out[rows.start * count..][..count]
                    .split_at_mut(self.candidates(span, rows.start));
                all.iter_mut()
                    .zip(0..)
                    .for_each(|(pick, block)| *pick = block as f32);
                rest.fill(0.0);
                rows.start += 1;
            }
            let most = self.candidates(span, span.rows.end - 1).max(1);
            for rows in split(rows, (WAVE_SCORES / most).max(CLAIM_ROWS)) {
                let out = &mut out[rows.start * count..rows.end * count];
                self.pick(pool, span, rows, scores, scratch, out);
            }
        }
    }

    fn candidates(&self, span: &Span, row: usize) -> usize {
        (span.position + row - span.rows.start + 1) / self.op.block
    }

    fn pick(
        &self,
        pool: &mut Pool,
        span: &Span,
        rows: Range<usize>,
        scores: &mut Scratch,
        scratch: &PerThread<Scratch>,
        out: &mut [f32],
    ) {
        let blocks = self.candidates(span, rows.end - 1);
        let width = blocks.next_multiple_of(PAGE_TOKENS);
        let scores = scores.take::<f32>(rows.len() * width);
        let (shared, across) = (Shared::new(scores), blocks.div_ceil(CLAIM_BLOCKS));
        let cost = rows.len() * blocks * (self.queries.len() / self.batch.tokens.len()) / 4;
        pool.parallel_for(
            rows.len().div_ceil(CLAIM_ROWS) * across,
            cost,
            &|thread, claims| {
                for claim in claims {
                    let (top, left) = (claim / across * CLAIM_ROWS, claim % across * CLAIM_BLOCKS);
                    let len = CLAIM_BLOCKS.min(width - left);
                    // SAFETY: the rectangles do not overlap, and each is claimed once.
                    let part = |row: usize| unsafe { shared.part_mut(row * width + left, len) };
                    let mut parts =
                        Vec::from_iter((top..rows.len().min(top + CLAIM_ROWS)).map(part));
                    let blocks = left..blocks.min(left + CLAIM_BLOCKS);
                    self.score(
                        span,
                        rows.start + top,
                        blocks,
                        &mut parts,
                        &mut scratch.get(thread),
                    );
                }
            },
        );
        pool.parallel_rows(
            out,
            self.op.count,
            8 * scores.len(),
            &|thread, claimed, out| {
                for (row, out) in claimed.zip(out.chunks_exact_mut(self.op.count)) {
                    let scores = &scores[row * width..][..self.candidates(span, rows.start + row)];
                    select(scores, out, &mut scratch.get(thread));
                }
            },
        );
    }

    /// Fills a row of `out`, in whole pages, for each token from `first_row` on.
    fn score(
        &self,
        span: &Span,
        first_row: usize,
        blocks: Range<usize>,
        out: &mut [&mut [f32]],
        scratch: &mut Scratch,
    ) {
        let (s, size) = (self.s, self.cache.shape.key_size);
        let heads = self.queries.len() / self.batch.tokens.len() / size;
        let queries = &self.queries[first_row * heads * size..];
        let positions = blocks.map(|block| (block + 1) * self.op.block - 1);
        let entries = self.cache.entries(self.pages, span, 0, positions);
        out.iter_mut().for_each(|scores| scores.fill(0.0));
        for start in (0..entries.len()).step_by(PAGE_TOKENS) {
            let keys = self
                .cache
                .key_rows(&entries[start..])
                .transposed(s, scratch);
            for run in split(0..out.len() * heads, MAX_ROWS) {
                let (mut rows, mut dots) = ([&[][..]; MAX_ROWS], [[0.0; PAGE_TOKENS]; MAX_ROWS]);
                for (row, query) in rows.iter_mut().zip(run.clone()) {
                    *row = &queries[query * size..][..size];
                }
                let rows = &rows[..run.len()];
                add_matmul(
                    s,
                    rows,
                    keys,
                    0..PARTS,
                    dots.as_flattened_mut(),
                    PAGE_TOKENS,
                );
                s.run(
                    #[inline(always)]
                    || {
                        for (query, dots) in run.zip(&dots) {
                            let scores = out[query / heads][start..].as_chunks_mut().0;
                            for (dots, scores) in dots.as_chunks().0.iter().zip(scores) {
                                let positive = s.load(dots).at_least(s.float(0.0));
                                *scores = (s.load(scores) + positive).to_array();
                            }
                        }
                    },
                );
            }
        }
    }
}

/// Fills `out` with the indices of the best scores, ascending, in linear time.
fn select(scores: &[f32], out: &mut [f32], scratch: &mut Scratch) {
    let ranks = scratch.take::<u64>(scores.len());
    for (block, (place, &score)) in ranks.iter_mut().zip(scores).enumerate() {
        *place = rank(score, block);
    }
    let worst = *ranks.select_nth_unstable(out.len() - 1).1;
    // Every block is written and only a winner is kept, since a branch would be unpredictable.
    let mut taken = 0;
    for (block, &score) in scores.iter().enumerate() {
        let Some(pick) = out.get_mut(taken) else {
            break;
        };
        *pick = block as f32;
        taken += usize::from(rank(score, block) <= worst);
    }
}
