//! The scheduler's output: one forward pass. This is the only place that builds a [`Batch`].

use std::ops::Range;

use guanaco_graph::{Batch, DeviceError, Graph, OutputKind, Span};

use super::sequence::Sequence;
use crate::request::RequestId;
use crate::state::StateCopy;

/// One sequence's tokens in a step.
pub(crate) struct Chunk {
    pub id: RequestId,
    /// The last `drafted` of these hold its draft.
    pub positions: Range<usize>,
    pub drafted: usize,
    /// The positions whose output rows the step returns.
    pub outputs: Range<usize>,
}

#[derive(Default)]
pub(crate) struct Step {
    /// Copy-on-write copies, to be done in order before the forward pass.
    pub copies: Vec<StateCopy>,
    pub batch: Batch,
    /// One per span of the batch.
    pub chunks: Vec<Chunk>,
    /// The oldest sequence, if the device has no memory for it even alone. It must be aborted.
    pub failed: Option<(RequestId, DeviceError)>,
    /// How many of the tokens before a span the model reads.
    history_len: usize,
}

impl Step {
    pub fn new(graph: &Graph) -> Self {
        Self {
            history_len: graph.history_len(),
            ..Self::default()
        }
    }

    /// A step has one kind of output.
    pub fn output_kind(&self) -> OutputKind {
        self.batch.output_kinds[0]
    }

    pub(super) fn clear(&mut self) {
        self.copies.clear();
        self.batch.tokens.clear();
        self.batch.spans.clear();
        self.batch.output_rows.clear();
        self.chunks.clear();
    }

    pub(super) fn add(&mut self, sequence: &Sequence) {
        let Sequence {
            id,
            key,
            state,
            outputs_from,
            scheduled,
            draft,
            ..
        } = sequence;
        let positions = state.position()..state.position() + scheduled + draft.len();
        let outputs = (*outputs_from).clamp(positions.start, positions.end)..positions.end;
        let rows = self.batch.tokens.len()..self.batch.tokens.len() + positions.len();
        self.batch.tokens.extend(
            key.tokens()[positions.start..][..*scheduled]
                .iter()
                .chain(draft),
        );
        self.batch
            .output_rows
            .extend(rows.end - outputs.len()..rows.end);
        let (tables, state_index) = (state.tables().to_vec(), state.recurrent().unwrap_or(0));
        let history = positions.start.saturating_sub(self.history_len)..positions.start;
        self.batch.spans.push(Span {
            rows,
            position: positions.start,
            tables,
            state_index,
            history: key.tokens()[history].into(),
        });
        self.chunks.push(Chunk {
            id: *id,
            positions,
            drafted: draft.len(),
            outputs,
        });
    }
}
