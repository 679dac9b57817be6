//! Reads a table of hashed n-grams where it lies, since it may be far larger than memory.

use guanaco_graph::{Batch, NgramHash};
use guanaco_quant::{Tensor, decode};

use super::{PerThread, Scratch};
use crate::pool::Pool;
use crate::system;

/// Asks for all of a step's rows at once. The disk then serves them in parallel, and reads only
/// their pages, where a page fault would read ahead around each.
pub fn request_rows(
    pool: &mut Pool,
    table: &Tensor,
    hash: &NgramHash,
    batch: &Batch,
    scratch: &PerThread<Scratch>,
) {
    let cost = batch.tokens.len() * hash.heads.len() * 512;
    pool.parallel_for(batch.tokens.len(), cost, &|thread, rows| {
        let scratch = &mut *scratch.get(thread);
        for index in rows.flat_map(|row| hash.rows(batch, row)) {
            system::will_read(table.row(index, scratch.take(table.row_bytes())));
        }
    });
}

pub fn embed(
    table: &Tensor,
    indices: impl Iterator<Item = usize>,
    out: &mut [f32],
    scratch: &mut Scratch,
) {
    for (index, out) in indices.zip(out.chunks_exact_mut(table.cols())) {
        decode(
            table.ty(),
            table.row(index, scratch.take(table.row_bytes())),
            out,
        );
    }
}
