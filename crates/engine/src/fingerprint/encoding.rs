//! The bytes that stand for an op in the fingerprint.
//!
//! The patterns that take ops apart have no `..` and no `_`, so a new op, variant or field does not
//! compile until it is listed here, and what is listed is hashed. Variants and fields are hashed by
//! name, and numbers at a fixed width: renaming one changes the fingerprint, and reordering cannot
//! make two ops alike. Fields after a `;` are hashed only when set, so that adding one keeps the
//! fingerprints of the models that don't use it.

use std::sync::Arc;

use guanaco_graph::{
    Attention, Binary, CacheId, CausalConv, DeltaNet, ExpertGroups, Gate, Gating, Graph, KvCache,
    Lookup, Matrix, NgramHash, Norm, NormKind, Op, Pairing, PickBlocks, Picks, Recurrence, Rope,
    Route, SsmScan, StateId, StateUse, Unary, Value, Wkv,
};
use guanaco_quant::{Tensor, WeightType};
use xxhash_rust::xxh3::Xxh3;

/// How much of a tensor is read before its pages are released.
const RESIDENT_BYTES: usize = 32 << 20;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Digest(pub u128);

pub(super) struct Encoder<'a> {
    graph: &'a Graph,
    hash: Xxh3,
    /// Of each node so far.
    values: Vec<Digest>,
    /// Of the op that stores to each cache, once it has been added.
    cache_writers: Vec<Option<Digest>>,
}

impl<'a> Encoder<'a> {
    pub fn new(graph: &'a Graph) -> Self {
        Self {
            graph,
            hash: Xxh3::new(),
            values: vec![],
            cache_writers: vec![None; graph.caches().len()],
        }
    }

    /// Takes the graph's nodes in their order.
    pub fn add_node(&mut self, op: &Op) -> Digest {
        let digest = match *op {
            // It changes no number, and where the builder puts it is no property of the model.
            Op::SelectOutputs { x } => self.values[x.0],
            Op::EmbedNgrams {
                ref table,
                ref hash,
            } => {
                self.field("ngrams", &Sampled(table));
                self.field("hash", hash);
                self.finish()
            }
            _ => {
                op.encode(self);
                self.finish()
            }
        };
        if let Some(StateUse::WritesCache(cache)) = op.properties().state {
            self.cache_writers[cache.0] = Some(digest);
        }
        self.values.push(digest);
        digest
    }

    pub fn writer_of(&self, cache: CacheId) -> Option<Digest> {
        self.cache_writers[cache.0]
    }

    pub fn field(&mut self, name: &str, value: &impl Encode) {
        name.encode(self);
        value.encode(self);
    }

    /// The digest of all that was encoded since the last one.
    pub fn finish(&mut self) -> Digest {
        let digest = Digest(self.hash.digest128());
        self.hash.reset();
        digest
    }
}

pub(super) trait Encode {
    fn encode(&self, to: &mut Encoder<'_>);
}

trait Optional {
    fn is_set(&self) -> bool;
}

impl<T> Optional for Option<T> {
    fn is_set(&self) -> bool {
        self.is_some()
    }
}

impl Optional for usize {
    fn is_set(&self) -> bool {
        *self != 0
    }
}

macro_rules! encode_structs {
    ($($name:ident { $($field:ident),* $(; $($optional:ident),*)? })*) => {$(
        impl Encode for $name {
            fn encode(&self, to: &mut Encoder<'_>) {
                let Self { $($field),* $(, $($optional),*)? } = self;
                $(to.field(stringify!($field), $field);)*
                $($(if $optional.is_set() {
                    to.field(stringify!($optional), $optional);
                })*)?
            }
        }
    )*};
}

macro_rules! encode_enums {
    ($($name:ident { $($variant:ident $(($inner:ident))? $({ $($field:ident),* })?),* })*) => {$(
        impl Encode for $name {
            fn encode(&self, to: &mut Encoder<'_>) {
                match self {$(
                    Self::$variant $(($inner))? $({ $($field),* })? => {
                        stringify!($variant).encode(to);
                        $($inner.encode(to);)?
                        $($(to.field(stringify!($field), $field);)*)?
                    }
                )*}
            }
        }
    )*};
}

encode_enums! {
    Op {
        Embed { table, by },
        EmbedNgrams { table, hash },
        MatMul { x, matrix },
        Norm { x, norm },
        Rope { x, rope },
        Attention(attention),
        PickBlocks(op),
        Route { logits, route },
        RouteAll { experts },
        ExpertMatMul { x, routing, matrix },
        Combine { x, routing },
        Recurrent { recurrence, state },
        Slice { x, group, start, len },
        Gather { from, indices },
        Sum { x, len, count },
        Hadamard { x, block },
        Unary { x, function },
        Binary { a, b, function },
        WithVector { x, vector, function },
        Gated { gate, up, function },
        SelectOutputs { x },
        Import { port }
    }
    Recurrence { CausalConv(op), SsmScan(op), DeltaNet(op), Wkv(op) }
    Lookup { Token, Position, Segment { separator }, Period { len } }
    NormKind { Rms, Layer, L2 }
    Pairing { Adjacent, Halves }
    Gating { Softmax, Sigmoid, None }
    Unary {
        Scale(factor), Silu, Gelu, GeluErf, ReluSquared, Sigmoid, Tanh, Exp, Softplus, Softcap(cap),
        SignedSqrt(floor)
    }
    Binary { Add, Mul }
    Gate { Plain(function), Clamped { alpha, limit } }
}

encode_structs! {
    Matrix { tensor, scale, bias }
    Norm { kind, group, epsilon, weight, bias }
    Rope { head_size, pairing, frequencies, magnitude; lag }
    Attention { query, store, cache, scale, softcap, sinks, bidirectional; latent_query, picks }
    Picks { blocks, block }
    PickBlocks { query, key, cache, block, count }
    NgramHash { multipliers, heads, separator }
    KvCache { heads, key_size, value_size, window }
    Route { top_k, gating, choice_bias, normalise, scale; groups }
    ExpertGroups { count, used, ranked_by }
    CausalConv { x, taps, weight, bias }
    SsmScan { x, b, c, dt, a, d, groups }
    DeltaNet { query, key, value, log_decay, beta, key_heads, scale }
    Wkv { receptance, key, value, decay, bonus, heads }
}

// An index depends on the order of nodes, so what it points to is encoded in its place.

impl Encode for Value {
    fn encode(&self, to: &mut Encoder<'_>) {
        let digest = to.values[self.0];
        digest.encode(to);
    }
}

impl Encode for CacheId {
    fn encode(&self, to: &mut Encoder<'_>) {
        (to.graph.caches()[self.0], to.writer_of(*self)).encode(to);
    }
}

impl Encode for StateId {
    fn encode(&self, to: &mut Encoder<'_>) {
        let size = to.graph.states()[self.0];
        size.encode(to);
    }
}

/// Every row counts: a fine-tune may change only a few tokens' embeddings, or one expert.
impl Encode for Tensor {
    fn encode(&self, to: &mut Encoder<'_>) {
        self.ty().encode(to);
        self.dims().encode(to);
        let (rows, at_once) = (self.rows(), RESIDENT_BYTES.div_ceil(self.row_bytes()));
        let mut scratch = vec![0; self.row_bytes()];
        for first in (0..rows).step_by(at_once) {
            let chunk = first..rows.min(first + at_once);
            chunk
                .clone()
                .for_each(|row| to.hash.update(self.row(row, &mut scratch)));
            self.release(chunk);
        }
    }
}

/// An n-gram table, which would take minutes to read. Training changes rows all over it, so evenly
/// spaced runs of them stand for the whole. A small table is covered completely.
struct Sampled<'a>(&'a Tensor);

impl Encode for Sampled<'_> {
    fn encode(&self, to: &mut Encoder<'_>) {
        const RUNS: usize = 256;
        const RUN_ROWS: usize = 64;
        let table = self.0;
        table.ty().encode(to);
        table.dims().encode(to);
        let mut scratch = vec![0; table.row_bytes()];
        let stride = table.rows().div_ceil(RUNS).max(RUN_ROWS);
        for first in (0..table.rows()).step_by(stride) {
            let run = first..table.rows().min(first + RUN_ROWS);
            run.for_each(|row| to.hash.update(table.row(row, &mut scratch)));
        }
    }
}

impl Encode for WeightType {
    fn encode(&self, to: &mut Encoder<'_>) {
        self.name().encode(to);
    }
}

macro_rules! encode_numbers {
    ($($name:ty: $number:ident => $fixed_width:expr;)*) => {$(
        impl Encode for $name {
            fn encode(&self, to: &mut Encoder<'_>) {
                let $number = *self;
                to.hash.update(&$fixed_width.to_le_bytes());
            }
        }
    )*};
}

encode_numbers! {
    bool: flag => u8::from(flag);
    u32: number => number;
    i64: number => number;
    usize: number => number as u64;
    f32: number => number;
    Digest: digest => digest.0;
}

impl Encode for str {
    fn encode(&self, to: &mut Encoder<'_>) {
        self.len().encode(to);
        to.hash.update(self.as_bytes());
    }
}

impl<T: Encode> Encode for [T] {
    fn encode(&self, to: &mut Encoder<'_>) {
        self.len().encode(to);
        self.iter().for_each(|item| item.encode(to));
    }
}

macro_rules! encode_as_slices {
    ($($name:ty),*) => {$(
        impl<T: Encode> Encode for $name {
            fn encode(&self, to: &mut Encoder<'_>) {
                self[..].encode(to);
            }
        }
    )*};
}

encode_as_slices!([T; 2], Vec<T>, Arc<[T]>);

impl<T: Encode> Encode for Option<T> {
    fn encode(&self, to: &mut Encoder<'_>) {
        self.as_slice().encode(to);
    }
}

impl<A: Encode, B: Encode> Encode for (A, B) {
    fn encode(&self, to: &mut Encoder<'_>) {
        self.0.encode(to);
        self.1.encode(to);
    }
}
