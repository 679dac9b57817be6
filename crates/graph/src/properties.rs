//! What code that is not a kernel needs to know about an op.
//!
//! The matches here have no wildcard, so a new op does not compile until it says what it touches.

use guanaco_quant::Tensor;

use crate::{CacheId, Op, StateId};

/// The state that an op keeps from one step to the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StateUse {
    /// It reads a KV cache that an earlier op has written.
    ReadsCache(CacheId),
    /// It writes this step's keys and values, and then reads the cache.
    WritesCache(CacheId),
    Recurrent(StateId),
}

#[derive(Clone, Copy, Debug)]
pub struct OpProperties<'a> {
    /// It reads a row's token id or position from the batch.
    pub reads_positions: bool,
    /// A row of its result depends on other rows of its inputs.
    pub mixes_rows: bool,
    /// The large weight that it reads.
    pub weight: Option<&'a Tensor>,
    pub state: Option<StateUse>,
}

impl OpProperties<'_> {
    /// Whether it must run on all of a batch's rows, even if few are to be returned.
    pub fn needs_every_row(&self) -> bool {
        self.reads_positions || self.mixes_rows
    }

    pub fn cache(&self) -> Option<CacheId> {
        match self.state? {
            StateUse::ReadsCache(cache) | StateUse::WritesCache(cache) => Some(cache),
            StateUse::Recurrent(_) => None,
        }
    }
}

impl Op {
    pub fn properties(&self) -> OpProperties<'_> {
        let row_wise = OpProperties {
            reads_positions: false,
            mixes_rows: false,
            weight: None,
            state: None,
        };
        let stateful = |state| OpProperties {
            reads_positions: true,
            mixes_rows: true,
            state: Some(state),
            ..row_wise
        };
        match self {
            Self::Embed { table, .. } | Self::EmbedNgrams { table, .. } => OpProperties {
                reads_positions: true,
                weight: Some(table),
                ..row_wise
            },
            Self::Rope { .. } => OpProperties {
                reads_positions: true,
                ..row_wise
            },
            Self::MatMul { matrix, .. } | Self::ExpertMatMul { matrix, .. } => OpProperties {
                weight: Some(&matrix.tensor),
                ..row_wise
            },
            Self::Attention(op) if op.store.is_some() => stateful(StateUse::WritesCache(op.cache)),
            Self::Attention(op) => stateful(StateUse::ReadsCache(op.cache)),
            Self::PickBlocks(op) => stateful(StateUse::WritesCache(op.cache)),
            Self::Recurrent { state, .. } => stateful(StateUse::Recurrent(*state)),
            Self::SelectOutputs { .. } => OpProperties {
                mixes_rows: true,
                ..row_wise
            },
            Self::Norm { .. }
            | Self::Route { .. }
            | Self::Combine { .. }
            | Self::Slice { .. }
            | Self::Unary { .. }
            | Self::Binary { .. }
            | Self::WithVector { .. }
            | Self::Gated { .. }
            | Self::RouteAll { .. }
            | Self::Gather { .. }
            | Self::Sum { .. }
            | Self::Hadamard { .. }
            | Self::Import { .. } => row_wise,
        }
    }

    /// Changes the ids that [`OpProperties::state`] reports.
    pub(crate) fn renumber_state(
        &mut self,
        cache: impl FnOnce(CacheId) -> CacheId,
        recurrent: impl FnOnce(StateId) -> StateId,
    ) {
        match self {
            Self::Attention(op) => op.cache = cache(op.cache),
            Self::PickBlocks(op) => op.cache = cache(op.cache),
            Self::Recurrent { state, .. } => *state = recurrent(*state),
            Self::Embed { .. }
            | Self::MatMul { .. }
            | Self::Norm { .. }
            | Self::Rope { .. }
            | Self::Route { .. }
            | Self::ExpertMatMul { .. }
            | Self::Combine { .. }
            | Self::Slice { .. }
            | Self::Unary { .. }
            | Self::Binary { .. }
            | Self::WithVector { .. }
            | Self::Gated { .. }
            | Self::SelectOutputs { .. }
            | Self::EmbedNgrams { .. }
            | Self::RouteAll { .. }
            | Self::Gather { .. }
            | Self::Sum { .. }
            | Self::Hadamard { .. }
            | Self::Import { .. } => {}
        }
    }
}
