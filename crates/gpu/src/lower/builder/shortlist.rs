//! The two dispatches that find the likeliest tokens, so that the logits can stay on the device.

use guanaco_graph::{Graph, Rows, SHORTLIST_LEN, SHORTLIST_WIDTH, Shape, Value};

use super::DispatchBuilder;
use crate::kernel::params;
use crate::lower::cost::BYTE_FLOPS;
use crate::lower::dispatch::{Access, Grid, KernelArgs, Resource};
use crate::lower::schedule::ScratchBuffer;
use crate::lower::sizes::F32_BYTES;

/// One for each column of cells. With twice the list's length, the floor is the columns' median.
const THREADS: usize = 2 * SHORTLIST_LEN;
/// The tokens in a cell, one for each bit of a mask.
const DEPTH: usize = 32;
/// The best key, its token, and the second best key.
const CELL_WORDS: usize = 3;
/// What comparing two slots counts as, in each of the two rank sorts.
const COMPARE_FLOPS: usize = 8;

/// The graph's logits, if it has them and a shortlist is shorter than they are.
pub fn shortlisted_logits(graph: &Graph) -> Option<Value> {
    let is_long = |&logits: &Value| matches!(graph.shape(logits), Shape::Floats(width) if width > SHORTLIST_WIDTH);
    graph
        .logits()
        .filter(is_long)
        .filter(|_| !graph.is_bidirectional())
}

/// What a row of logits needs. The lists of all rows come first, and then the cells of all.
pub fn shortlist_words(width: usize) -> usize {
    SHORTLIST_WIDTH + CELL_WORDS * cells(width)
}

fn cells(width: usize) -> usize {
    width.div_ceil(DEPTH).next_multiple_of(THREADS)
}

impl DispatchBuilder<'_> {
    pub(super) fn shortlist(&mut self, logits: Value) {
        let (width, lists) = (
            self.width(logits),
            self.start(ScratchBuffer::Shortlist(logits)),
        );
        let (cells, scratch) = (
            cells(width),
            lists + self.capacity.outputs * SHORTLIST_WIDTH,
        );
        let common = |builder: &Self, args: &mut KernelArgs| {
            params! {
                depth: DEPTH,
                cell_words: CELL_WORDS,
                x: builder.view(args, logits),
                width: args.uint(width),
                cells: args.uint(cells),
                scratch: args.uint(scratch),
            }
        };

        let mut args = KernelArgs::default();
        args.bind("flags", Access::Atomic, Resource::Flags);
        let mut params = common(self, &mut args);
        params.extend(params! { node: args.uint(logits.0) });
        let flops = F32_BYTES * BYTE_FLOPS * THREADS * DEPTH;
        let grid = Grid::per_row(Rows::Outputs, cells / THREADS, flops);
        self.finish(args, "shortlist_cells".into(), THREADS, params, grid);

        let mut args = KernelArgs::default();
        let mut params = common(self, &mut args);
        params.extend(params! { len: SHORTLIST_LEN, out: args.uint(lists) });
        let flops =
            F32_BYTES * BYTE_FLOPS * CELL_WORDS * cells + 2 * COMPARE_FLOPS * THREADS.pow(2);
        let grid = Grid::per_row(Rows::Outputs, 1, flops);
        self.finish(args, "shortlist".into(), THREADS, params, grid);
    }
}
