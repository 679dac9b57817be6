//! Embedding lookups.

use guanaco_graph::{Op, Rows, Value};

use super::DispatchBuilder;
use crate::kernel::params;
use crate::lower::cost::BYTE_FLOPS;
use crate::lower::dispatch::{Grid, KernelArgs};
use crate::lower::schedule::ScratchBuffer;
use crate::lower::sizes::{F32_BYTES, GROUP_SIZE, WARP};

impl DispatchBuilder<'_> {
    pub(super) fn embed(&mut self, node: Value) {
        const THREADS: usize = 2 * WARP;
        let Op::Embed { table, by } = &self.node(node).op else {
            return;
        };
        for shard in self.tables.shards.of(table, self.capabilities) {
            let (mut args, rows) = (
                KernelArgs::default(),
                self.tables.shards.0[shard].rows.clone(),
            );
            let params = params! {
                shards: vec![self.decoder_params(&mut args, 0, shard)],
                inputs: table.cols(),
                lookup_field: args.uint(self.tables.per_row.lookup_field(*by)),
                first_row: args.uint(rows.start),
                rows: args.uint(rows.len()),
                out: args.uint(self.start(ScratchBuffer::Value(node))),
            };
            // Each value is at most an f32 to load, and one to store.
            let flops = 2 * F32_BYTES * BYTE_FLOPS * GROUP_SIZE * THREADS;
            let grid = Grid::per_row(
                Rows::Tokens,
                table.cols().div_ceil(GROUP_SIZE * THREADS),
                flops,
            );
            self.finish(args, format!("embed {}", table.ty()), THREADS, params, grid);
        }
    }
}
