//! The calls that choose experts, or the top of a long row.

use guanaco_graph::{Op, Route, Value};

use super::DispatchBuilder;
use crate::kernel::params;
use crate::lower::cost::BYTE_FLOPS;
use crate::lower::dispatch::{Grid, KernelArgs};
use crate::lower::schedule::ScratchBuffer;

/// What one workgroup sorts.
pub const SORT_RUN: usize = 512;

impl DispatchBuilder<'_> {
    pub(super) fn route(&mut self, node: Value) {
        let Op::Route { logits, ref route } = self.node(node).op else { return };
        let (width, rows) = (self.width(logits), self.node(node).rows);
        let scratch = self.layout.places[&ScratchBuffer::Sort(node)].clone();
        let [mut sorted, mut spare] = [scratch.start, scratch.start + scratch.len() / 2];
        let pass = |builder: &mut Self, pass: &str, sorted: usize, runs: usize| {
            let mut args = KernelArgs::default();
            let params = params! {
                pass,
                width,
                run: SORT_RUN.min(width),
                gating: format!("{:?}", route.gating),
                normalise: route.normalise,
                bias: route.choice_bias.as_ref().map(|bias| args.arg(builder.tables.constants.vector(bias))),
                x: builder.view(&mut args, logits, 0),
                out: args.arg(builder.start(ScratchBuffer::Value(node))),
                sorted: args.arg(sorted),
                top_k: args.arg(route.top_k),
                scale: args.float(route.scale),
                guard: args.float(Route::SUM_GUARD),
            };
            let threads = width.next_power_of_two().clamp(32, 256);
            // It may read the whole row, and it compares each key of its run with all the others.
            let flops = 4 * BYTE_FLOPS * width + 4 * SORT_RUN.min(width).pow(2);
            builder.finish(args, format!("route {pass}"), threads, params, Grid::per_row(rows, runs, flops));
        };
        if width <= SORT_RUN {
            return pass(self, "whole", sorted, 1);
        }

        pass(self, "runs", sorted, width.div_ceil(SORT_RUN));
        for run in (0..).map(|doublings| SORT_RUN << doublings).take_while(|&run| run < width) {
            const THREADS: usize = 256;
            let mut args = KernelArgs::default();
            (sorted, spare) = (spare, sorted);
            let params = params! {
                run: args.arg(run),
                width: args.arg(width),
                top_k: args.arg(route.top_k),
                source: args.arg(spare),
                sorted: args.arg(sorted),
            };
            let flops = 4 * BYTE_FLOPS * THREADS * run.ilog2() as usize;
            self.finish(
                args,
                "merge".into(),
                THREADS,
                params,
                Grid::per_row(rows, width.div_ceil(THREADS), flops),
            );
        }
        pass(self, "weights", sorted, 1);
    }
}
