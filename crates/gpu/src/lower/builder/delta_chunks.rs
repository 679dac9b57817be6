//! The chunked Gated DeltaNet, for prefill. `scans/delta_chunk.wgsl` explains it.

use guanaco_graph::{Graph, Op, Recurrence, Rows, Value};

use super::DispatchBuilder;
use super::recurrent::{ScanDispatch, ScanShape};
use crate::kernel::params;
use crate::lower::cost::BYTE_FLOPS;
use crate::lower::dispatch::{Condition, Grid, Height};
use crate::lower::schedule::ScratchBuffer;
use crate::lower::sizes::F32_BYTES;

/// Tokens in a chunk, and threads that share a channel's state.
const CHUNK: usize = 8;
/// A row of each of two matrices, and a decay.
const RECORD_WORDS: usize = 2 * CHUNK + 1;
/// One for each entry of a chunk's matrix.
const SOLVE_THREADS: usize = CHUNK * CHUNK;
/// One for each entry of both.
const SCAN_THREADS: usize = 2 * SOLVE_THREADS;
/// In a workgroup of the scan, whose threads hold parts of two channels each.
const CHANNELS: usize = 2 * SCAN_THREADS / CHUNK;
/// The largest key head whose chunks fit in 32 KiB of shared memory.
pub(super) const MAX_DELTA_STATE: usize = 128;

/// The words that a recurrence's records take for each token, if it has any.
pub fn delta_record_words(graph: &Graph, node: Value) -> usize {
    let Op::Recurrent {
        recurrence: Recurrence::DeltaNet(op),
        ..
    } = &graph.nodes()[node.0].op
    else {
        return 0;
    };
    let is_chunked = graph.shape(op.log_decay) == graph.shape(op.beta);
    usize::from(is_chunked) * RECORD_WORDS * graph.shape(op.beta).width()
}

impl DispatchBuilder<'_> {
    pub(super) fn delta_chunks(&mut self, node: Value, shape: ScanShape, mut scan: ScanDispatch) {
        let padded = shape.state_size.next_multiple_of(4 * CHUNK);
        scan.params.extend(params! {
            chunk: CHUNK,
            key_vec4s: padded / 4,
            records: scan.args.uint(self.start(ScratchBuffer::DeltaRecords(node))),
            record_words: RECORD_WORDS,
        });
        // A thread reads three vectors from shared memory, and under four records for each head.
        let words = 3 * padded + 4 * RECORD_WORDS * shape.heads.div_ceil(shape.vector_heads);
        let flops = F32_BYTES * BYTE_FLOPS * SOLVE_THREADS * words;
        let solve = Grid {
            when: Condition::Decoding(false),
            height: Height::SpanBlocks(CHUNK),
            ..Grid::per_row(Rows::Tokens, shape.vector_heads, flops)
        };
        let ScanDispatch { args, params } = scan.clone();
        let name = "delta_chunk_solve".into();
        self.finish(args, name, SOLVE_THREADS, params, solve);

        let carry = Grid {
            when: Condition::Decoding(false),
            ..shape.grid(CHANNELS)
        };
        let name = "delta_chunk_scan".into();
        self.finish(scan.args, name, SCAN_THREADS, scan.params, carry);
    }
}
