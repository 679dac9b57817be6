//! Estimates the work of a dispatch, in FLOPs. Estimates err upwards, since they keep a driver's
//! watchdog away.

use std::ops::Range;

use guanaco_graph::PAGE_TOKENS;

use super::dispatch::{Grid, Height};

/// What moving a byte counts as. The slowest GPUs do about this many FLOPs in that time.
pub const BYTE_FLOPS: usize = 8;
/// The `mma` kernels run only on recent tensor cores, so their FLOPs count this many times less.
pub const MMA_SPEEDUP: usize = 4;
/// Attention walks each split of the context in segments of this many pages, and can stop after any
/// of them.
pub const SEGMENT_PAGES: usize = 64;

/// The work of one workgroup.
#[derive(Clone, Copy, Debug)]
pub enum Cost {
    Fixed(usize),
    /// For each token of its span.
    PerToken(usize),
    /// For each position up to its row, which the splits share.
    PerPosition(usize),
    /// For each page that it attends over.
    PerPage {
        flops: usize,
        window: Option<usize>,
    },
}

#[derive(Clone, Copy, Debug)]
pub struct Estimate {
    pub total: u64,
    /// The most that the workgroups at one x and y do.
    pub cell: u64,
}

impl Cost {
    /// A kernel waits for either its arithmetic or its memory.
    pub fn roofline(flops: usize, bytes: usize) -> usize {
        flops.max(BYTE_FLOPS * bytes)
    }
}

impl Grid {
    fn block_rows(&self) -> usize {
        match self.height {
            Height::Blocks(rows) | Height::SpanBlocks(rows) => rows,
            Height::One | Height::Spans | Height::Pairs { .. } | Height::Tiles { .. } => 1,
        }
    }

    /// The most pages that one block of a span's rows sees.
    fn pages(&self, span: &Range<usize>) -> usize {
        let Cost::PerPage { window, .. } = self.cost else {
            return 0;
        };
        let seen = window.map_or(usize::MAX, |window| {
            window.saturating_add(self.block_rows() + PAGE_TOKENS)
        });
        span.end.min(seen).div_ceil(PAGE_TOKENS)
    }

    /// At least 1. `size` is the grid's in this step, and `spans` are the positions of each of the
    /// step's spans.
    pub fn segments(&self, size: [u32; 3], spans: &[Range<usize>]) -> usize {
        let pages = spans.iter().map(|span| self.pages(span)).max().unwrap_or(0);
        pages.div_ceil(size[2] as usize * SEGMENT_PAGES).max(1)
    }

    pub fn estimate(
        &self,
        size: [u32; 3],
        spans: &[Range<usize>],
        segments: Range<usize>,
    ) -> Estimate {
        let [width, height, splits] = size.map(|size| size as usize);
        // In units of `flops`: all of one column of the grid, and its largest cell.
        let (flops, column, cell) = match self.cost {
            Cost::Fixed(flops) => (flops, height, 1),
            Cost::PerToken(flops) => {
                let tokens = spans.iter().map(Range::len);
                (flops, tokens.clone().sum(), tokens.max().unwrap_or(0))
            }
            Cost::PerPosition(flops) => {
                let ends = spans.iter().map(|span| span.end);
                let column = spans.iter().map(|span| span.len() * span.end).sum();
                (flops, column, ends.max().unwrap_or(0))
            }
            Cost::PerPage { flops, .. } => {
                let (rows, mut column, mut max_pages) = (self.block_rows(), 0, 0);
                for span in spans {
                    let pages = self.pages(span);
                    let done = |segment: usize| pages.div_ceil(splits).min(segment * SEGMENT_PAGES);
                    let walked = pages.min(splits * (done(segments.end) - done(segments.start)));
                    // A span may start at a block's last row.
                    column += walked * (1 + span.len().saturating_sub(1).div_ceil(rows));
                    max_pages = max_pages.max(walked);
                }
                let spans_in_block = if matches!(self.height, Height::Blocks(_)) {
                    rows.min(spans.len())
                } else {
                    1
                };
                (flops, column, max_pages * spans_in_block)
            }
        };
        let flops = flops as u64;
        Estimate {
            total: flops.saturating_mul(width as u64 * column as u64),
            cell: flops * cell as u64,
        }
    }
}
