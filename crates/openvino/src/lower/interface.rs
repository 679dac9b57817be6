//! The inputs and outputs of a lowered model.
//!
//! One inference is a grid of `S` sequences by `L` tokens, whose `S * L` rows lie sequence by
//! sequence.

use guanaco_graph::{Graph, PAGE_TOKENS, Rope, Rows, Value};

/// One KV pool as attention reads it: columns of earlier positions, and then the `L` new ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct KvRead {
    pub pool: usize,
    /// The runtime keeps the columns from one inference to the next.
    pub is_resident: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Input {
    /// Rows that the host makes: an embedding, an import, or the routing to every head.
    Rows(Value),
    /// `[rows, 2, head]` for one of [`Interface::ropes`]: the cosine that multiplies each value,
    /// then the signed sine for its partner.
    RopeCosSin(usize),
    /// The rows whose outputs are wanted.
    Outputs,
    /// `[S, L]`: 1 for a token, and 0 for padding.
    TokenMask,
    /// `[1]`: the tokens of each sequence, without padding.
    Length,
    /// `[S, L]`: each token's position.
    Positions,
    /// `[S, 1, columns]`: the stored positions to read.
    Past(KvRead),
    /// `[S, 1, L]`: where an earlier section stored the new positions.
    Stored {
        pool: usize,
    },
    /// The number of each column.
    Columns(KvRead),
    /// `[S, 1, L, 1]`: the first column that each token sees.
    First(KvRead),
    Last {
        kv_read: KvRead,
        is_bidirectional: bool,
    },
    /// All pages of a cache's keys (0) or values (1).
    Plane {
        cache: usize,
        part: usize,
        plane: usize,
        /// They are read only to fill the runtime's own copy.
        is_resident: bool,
    },
    State(usize),
    /// `[0]`. The runtime fuses its cache with attention only in a model that could reorder beams.
    Beam,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Output {
    Export {
        value: Value,
        port: usize,
    },
    /// The new keys (0) or values (1).
    Fresh {
        cache: usize,
        part: usize,
    },
    State(usize),
    /// `[rows, nodes]`: NaN where a node's row is not finite, and otherwise 0.
    Checks {
        rows: Rows,
        nodes: Vec<usize>,
    },
}

/// In the model's order.
#[derive(Default)]
pub struct Interface {
    pub inputs: Vec<Input>,
    pub outputs: Vec<Output>,
    pub ropes: Vec<Rope>,
}

/// The sizes of a model with static shapes. It has one sequence, and as many outputs as rows.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Bucket {
    pub length: usize,
    /// By pool, the pages that it has room for. Empty in a section without attention.
    pub pages: Vec<usize>,
}

impl Bucket {
    pub fn past_columns(&self, graph: &Graph, pool: usize) -> usize {
        (self.pages[pool] * PAGE_TOKENS).min(graph.pools()[pool].window.unwrap_or(usize::MAX))
    }
}
