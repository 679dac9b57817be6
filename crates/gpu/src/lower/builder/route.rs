//! The dispatches that choose experts, or the top-k of a long row.

use guanaco_graph::{Gating, Op, Route, Value};

use super::DispatchBuilder;
use crate::kernel::params;
use crate::lower::cost::BYTE_FLOPS;
use crate::lower::dispatch::{Grid, KernelArgs};
use crate::lower::schedule::ScratchBuffer;
use crate::lower::sizes::{F32_BYTES, MAX_THREADS, threads_for};

/// The entries that one workgroup sorts, two for each thread. The work grows with its square.
pub const SORT_RUN: usize = 2 * MAX_THREADS;
/// A sorted entry is a key and an index.
pub const SORT_ENTRY_WORDS: usize = 2;
/// What comparing two keys in shared memory counts as.
const COMPARE_FLOPS: usize = 4;

/// What one dispatch of `route.wgsl` does.
#[derive(Clone, Copy)]
enum Pass {
    Whole,
    SortRuns,
    Weights,
}

impl DispatchBuilder<'_> {
    pub(super) fn route(&mut self, node: Value) {
        let Op::Route { logits, ref route } = self.node(node).op else {
            return;
        };
        let (width, rows) = (self.width(logits), self.node(node).rows);
        // Merge passes go back and forth between its two halves.
        let scratch = self.layout.places[&ScratchBuffer::Sort(node)].clone();
        let [mut sorted, mut source] = [scratch.start, scratch.start + scratch.len() / 2];
        let gating = match route.gating {
            Gating::Softmax => "softmax",
            Gating::Sigmoid => "sigmoid",
            Gating::None => "none",
        };
        let add_pass = |builder: &mut Self, pass: Pass, sorted: usize| {
            let (name, sorts, writes_weights, workgroups) = match pass {
                Pass::Whole => ("route whole", true, true, 1),
                Pass::SortRuns => ("route runs", true, false, width.div_ceil(SORT_RUN)),
                Pass::Weights => ("route weights", false, true, 1),
            };
            let (mut args, run) = (KernelArgs::default(), SORT_RUN.min(width));
            let params = params! {
                sorts,
                writes_weights,
                width,
                run,
                entry_words: SORT_ENTRY_WORDS,
                gating,
                normalise: route.normalise,
                groups: route.groups.filter(|_| sorts).map(|groups| params! {
                    count: groups.count,
                    ranked_by: groups.ranked_by,
                    used: args.uint(groups.used),
                }),
                bias: route.choice_bias.as_ref().map(|bias| args.uint(builder.tables.constants.vector(bias))),
                x: builder.view(&mut args, logits),
                out: args.uint(builder.start(ScratchBuffer::Value(node))),
                sorted: args.uint(sorted),
                top_k: args.uint(route.top_k),
                scale: args.float(route.scale),
                epsilon: args.float(Route::SUM_GUARD),
            };
            // It may read the whole row, and it compares each key of its run with all the others.
            let flops = F32_BYTES * BYTE_FLOPS * width + COMPARE_FLOPS * run.pow(2);
            builder.finish(
                args,
                name.into(),
                threads_for(width),
                params,
                Grid::per_row(rows, workgroups, flops),
            );
        };
        if width <= SORT_RUN {
            return add_pass(self, Pass::Whole, sorted);
        }

        add_pass(self, Pass::SortRuns, sorted);
        for run in (0..)
            .map(|doublings| SORT_RUN << doublings)
            .take_while(|&run| run < width)
        {
            let mut args = KernelArgs::default();
            (sorted, source) = (source, sorted);
            let params = params! {
                entry_words: SORT_ENTRY_WORDS,
                run: args.uint(run),
                width: args.uint(width),
                top_k: args.uint(route.top_k),
                source: args.uint(source),
                sorted: args.uint(sorted),
            };
            // Each thread loads a key at each step of its binary search.
            let flops = F32_BYTES * BYTE_FLOPS * MAX_THREADS * run.ilog2() as usize;
            let grid = Grid::per_row(rows, width.div_ceil(MAX_THREADS), flops);
            self.finish(args, "merge_sort".into(), MAX_THREADS, params, grid);
        }
        add_pass(self, Pass::Weights, sorted);
    }
}
