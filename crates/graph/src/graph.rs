//! A model's forward pass with checked shapes, and the state that it keeps.

use std::fmt;
use std::ops::Range;

use crate::{Op, Shape};

/// The result of the node at this index.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Value(pub usize);

/// An index into [`Graph::caches`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CacheId(pub usize);

/// An index into [`Graph::states`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StateId(pub usize);

/// Which rows of a batch a node computes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rows {
    Tokens,
    /// Only those in [`Batch::output_rows`](crate::Batch::output_rows).
    Outputs,
}

/// The part of the model that a node belongs to, for messages and placement.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    Embedding,
    Layer(usize),
    Output,
}

impl fmt::Display for Stage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Embedding => f.write_str("the embedding"),
            Self::Layer(index) => write!(f, "layer {index}"),
            Self::Output => f.write_str("the output head"),
        }
    }
}

/// The name of a value that a step can return.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum OutputKind {
    #[default]
    Logits,
    /// The final hidden state, which is the output head's input.
    Hidden,
    /// The hidden state after a layer, if the graph [marked](crate::Builder::mark_output) it.
    Layer(usize),
}

impl fmt::Display for OutputKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Logits => f.write_str("the logits"),
            Self::Hidden => f.write_str("the final hidden state"),
            Self::Layer(index) => write!(f, "the hidden state of layer {index}"),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Node {
    pub op: Op,
    pub shape: Shape,
    pub rows: Rows,
    pub stage: Stage,
    /// It is a stage's result, which devices check for NaN and infinity.
    pub ends_stage: bool,
    /// It is the token lookup that [`Batch::embeddings`](crate::Batch::embeddings) replace.
    pub takes_embeddings: bool,
}

/// The KV cache of one attention layer, or the keys of an indexer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KvCache {
    pub heads: usize,
    pub key_size: usize,
    /// 0 for an indexer.
    pub value_size: usize,
    /// A query sees this many positions, its own included. `None` sees them all.
    pub window: Option<usize>,
}

/// The KV caches that have the same sliding window. They share page numbers: a page holds its
/// tokens for all of them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PagePool {
    pub window: Option<usize>,
    pub caches: Vec<CacheId>,
}

impl PagePool {
    /// The oldest position that a query at `position` reads.
    pub fn first_visible(&self, position: usize) -> usize {
        self.window
            .map_or(0, |window| (position + 1).saturating_sub(window))
    }
}

/// Consecutive nodes that run on one device. They read only each other's values; the rest arrive by
/// [`Op::Import`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Section {
    pub nodes: Range<usize>,
    /// Values that leave the device when the section ends, each with its port.
    pub exports: Vec<(Value, usize)>,
}

/// Made by [`Builder`](crate::Builder), so every node has passed its shape rule.
#[derive(Clone, Debug)]
pub struct Graph {
    pub(crate) nodes: Vec<Node>,
    pub(crate) caches: Vec<KvCache>,
    pub(crate) pools: Vec<PagePool>,
    pub(crate) states: Vec<usize>,
    pub(crate) vocab_size: usize,
    pub(crate) max_positions: usize,
    pub(crate) history_len: usize,
    pub(crate) embedding_width: usize,
    /// Ascending. Empty in a subgraph.
    pub(crate) outputs: Vec<Value>,
    /// Each with its index into `outputs`, or in a subgraph into the whole graph's.
    pub(crate) output_kinds: Vec<(OutputKind, usize)>,
    pub(crate) sections: Vec<Section>,
    pub(crate) has_logits: bool,
}

impl Graph {
    /// In an order they can run in. The last gives the logits.
    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    /// Empty for a whole model. One device's subgraph is all in sections, and has no outputs.
    pub fn sections(&self) -> &[Section] {
        &self.sections
    }

    pub fn shape(&self, value: Value) -> Shape {
        self.nodes[value.0].shape
    }

    pub fn caches(&self) -> &[KvCache] {
        &self.caches
    }

    pub fn pools(&self) -> &[PagePool] {
        &self.pools
    }

    /// The index of the pool that holds `cache`.
    pub fn pool_of(&self, cache: CacheId) -> usize {
        self.pools
            .iter()
            .position(|pool| pool.caches.contains(&cache))
            .expect("every cache is in a pool")
    }

    /// How many numbers each recurrent op keeps. A sequence's recurrent state is all of them.
    ///
    /// In [`read_recurrent`](crate::StateStore::read_recurrent), an op's numbers are a row for each
    /// channel of its result: a convolution's earlier inputs, oldest first, or a scan's state along
    /// the key.
    pub fn states(&self) -> &[usize] {
        &self.states
    }

    /// Token ids must be below this.
    pub fn vocab_size(&self) -> usize {
        self.vocab_size
    }

    /// Positions must be below this.
    pub fn max_positions(&self) -> usize {
        self.max_positions
    }

    /// How many of the tokens before a span it reads, from [`Span::history`](crate::Span::history).
    pub fn history_len(&self) -> usize {
        self.history_len
    }

    /// Whether `routing` makes its matmuls one per head, rather than a choice among experts.
    pub fn routes_all(&self, routing: Value) -> bool {
        matches!(self.nodes[routing.0].op, Op::RouteAll { .. })
    }

    /// The length of a row of [`Batch::embeddings`](crate::Batch::embeddings).
    pub fn embedding_width(&self) -> usize {
        self.embedding_width
    }

    /// The values that a step can return, in the order in which they are computed. The logits are
    /// last.
    pub fn outputs(&self) -> &[Value] {
        &self.outputs
    }

    /// An index into [`outputs`](Self::outputs). Two kinds may name the same value.
    pub fn output_index(&self, kind: OutputKind) -> Option<usize> {
        self.output_kinds
            .iter()
            .find(|(known, _)| *known == kind)
            .map(|&(_, index)| index)
    }

    /// A whole graph always has the logits and the final hidden state. Any other kind must be one
    /// that it marked, as are those of a checked batch.
    pub fn output(&self, kind: OutputKind) -> Value {
        self.outputs[self.output_index(kind).expect("the graph has this output")]
    }

    /// Whether tokens see later ones, so that a sequence must be one span and can reuse no prefix.
    pub fn is_bidirectional(&self) -> bool {
        self.nodes
            .iter()
            .any(|node| matches!(&node.op, Op::Attention(op) if op.bidirectional))
    }

    /// How many numbers one position takes in a pool: for each cache, the keys of all heads, then
    /// the values.
    pub fn position_width(&self, pool: usize) -> usize {
        let caches = self.pools[pool]
            .caches
            .iter()
            .map(|cache| self.caches[cache.0]);
        caches
            .map(|cache| cache.heads * (cache.key_size + cache.value_size))
            .sum()
    }

    /// The last node, except in a subgraph that leaves the logits to another.
    pub fn logits(&self) -> Option<Value> {
        self.has_logits.then(|| Value(self.nodes.len() - 1))
    }

    /// The length of a row of logits.
    pub fn logit_count(&self) -> usize {
        self.nodes.last().map_or(0, |node| node.shape.width())
    }
}
