//! The ops that move numbers within a row, and the lookup of n-grams.

use guanaco_graph::{Gate, NgramHash, NormKind, Unary, Value};
use guanaco_quant::WeightType;

use super::rows::NormCase;
use super::{CaseList, CaseSpec};
use crate::builder::CaseBuilder;
use crate::compare::Tolerance;
use crate::scenario::Scenario;

#[derive(Clone, Copy, Debug)]
pub enum MoveCase {
    /// Random indices into this many inputs of about this width.
    Shuffle {
        inputs: usize,
        width: usize,
    },
    Concat {
        inputs: usize,
        width: usize,
    },
    Repeat {
        width: usize,
        count: usize,
    },
    Sum {
        runs: usize,
        len: usize,
        count: usize,
    },
    Hadamard {
        runs: usize,
        block: usize,
    },
    /// The row-wise ops of a hyper-connection, which a device may fuse.
    Streams {
        width: usize,
        count: usize,
    },
}

impl CaseSpec for MoveCase {
    fn op(&self) -> &'static str {
        match self {
            Self::Shuffle { .. } | Self::Concat { .. } | Self::Repeat { .. } => "Gather",
            Self::Sum { .. } => "Sum",
            Self::Hadamard { .. } => "Hadamard",
            Self::Streams { .. } => "Chain",
        }
    }

    fn parameters(&self) -> String {
        match *self {
            Self::Shuffle { inputs, width } => {
                format!("form=shuffle inputs={inputs} width={width}")
            }
            Self::Concat { inputs, width } => format!("form=concat inputs={inputs} width={width}"),
            Self::Repeat { width, count } => format!("form=repeat width={width} count={count}"),
            Self::Sum { runs, len, count } => format!("runs={runs} len={len} count={count}"),
            Self::Hadamard { runs, block } => format!("runs={runs} block={block}"),
            Self::Streams { width, count } => {
                format!("ops=hyper-connection width={width} streams={count}")
            }
        }
    }

    fn build(&self, builder: &mut CaseBuilder) -> Value {
        if self.op() == "Gather" {
            builder.tolerance = Tolerance::EXACT;
        }
        let mut input = |width| builder.input(width, -1.0, 1.0);
        match *self {
            Self::Shuffle { inputs, width } => {
                let parts = Vec::from_iter((0..inputs).map(|index| input(width + index)));
                let total: usize = (width..width + inputs).sum();
                let indices = Vec::from_iter((0..width + 9).map(|_| builder.rng.usize(..total)));
                builder.graph.gather(&parts, indices)
            }
            Self::Concat { inputs, width } => {
                let parts = Vec::from_iter((0..inputs).map(|index| input(width + index)));
                builder.graph.concat(&parts)
            }
            Self::Repeat { width, count } => {
                let x = input(width);
                builder.graph.repeat(x, count)
            }
            Self::Sum { runs, len, count } => {
                let x = input(runs * count * len);
                builder.graph.sum(x, len, count)
            }
            Self::Hadamard { runs, block } => {
                let x = input(runs * block);
                builder.graph.hadamard(x, block)
            }
            Self::Streams { width, count } => {
                let [streams, gate, weights] = [width * count, width * count, count].map(input);
                let norm = NormCase {
                    group: width,
                    ..NormCase::new(NormKind::Rms, width * count)
                };
                let normed = norm.apply(builder, streams);
                let graph = &mut builder.graph;
                let gated = graph.gated(gate, normed, Gate::Plain(Unary::Sigmoid));
                let mixed = graph.sum(gated, width, count);
                let repeated = graph.repeat(mixed, count);
                let weights = graph.unary(weights, Unary::Sigmoid);
                let update = graph.mul(repeated, weights);
                graph.add(streams, update)
            }
        }
    }
}

/// A table's type and width, and the length of the longest n-gram.
#[derive(Clone, Copy)]
pub struct NgramCase(pub WeightType, pub usize, pub usize);

impl CaseSpec for NgramCase {
    fn op(&self) -> &'static str {
        "EmbedNgrams"
    }

    fn parameters(&self) -> String {
        format!("type={} width={} ngram={}", self.0, self.1, self.2)
    }

    fn build(&self, builder: &mut CaseBuilder) -> Value {
        let Self(ty, width, longest) = *self;
        // Few tokens, so that separators are common.
        builder.vocab_size = 12;
        let heads = 2 * (longest - 1);
        let hash = NgramHash {
            multipliers: (0..longest).map(|_| builder.rng.i64(..) | 1).collect(),
            heads: (0..heads).map(|head| [20 * head, 19 - head]).collect(),
            separator: 3,
        };
        let table = builder.weight(ty, &[width, 20 * heads]);
        let rows = builder.graph.embed_ngrams(table, hash);
        // A graph's vocab size comes from its token embeddings, so it needs one such table.
        let one = builder.input(1, 1.0, 1.0);
        builder.graph.mul(rows, one)
    }
}

pub fn list(list: &mut CaseList) {
    use MoveCase::*;
    for case in [
        Shuffle {
            inputs: 2,
            width: 67,
        },
        Sum {
            runs: 2,
            len: 35,
            count: 3,
        },
        Hadamard { runs: 3, block: 32 },
        Streams {
            width: 40,
            count: 4,
        },
    ] {
        list.add("streams", case, &Scenario::LENGTHS);
        list.add("streams", case, &[Scenario::FewOutputs]);
        if case.op() != "Gather" {
            list.add("streams", case, &Scenario::non_finite(f32::NAN, 0));
        }
    }
    for case in [
        Shuffle {
            inputs: 1,
            width: 1,
        },
        Shuffle {
            inputs: 5,
            width: 1500,
        },
        Concat {
            inputs: 3,
            width: 64,
        },
        Repeat {
            width: 1,
            count: 70,
        },
        Repeat {
            width: 2560,
            count: 4,
        },
        Sum {
            runs: 1,
            len: 2560,
            count: 4,
        },
        Sum {
            runs: 4,
            len: 1,
            count: 2560,
        },
        Sum {
            runs: 3,
            len: 1,
            count: 21,
        },
        Sum {
            runs: 5,
            len: 7,
            count: 1,
        },
        Hadamard { runs: 5, block: 1 },
        Hadamard { runs: 7, block: 2 },
        Hadamard { runs: 3, block: 8 },
        Hadamard {
            runs: 9,
            block: 128,
        },
        Streams {
            width: 2560,
            count: 4,
        },
        Streams {
            width: 21,
            count: 3,
        },
    ] {
        list.add("streams", case, &Scenario::PATHS);
    }
    for (runs, block) in [(5, 1024), (1, 4096)] {
        list.add("streams", Hadamard { runs, block }, &[Scenario::Tokens(2)]);
    }
    for case in [
        NgramCase(WeightType::F32, 5, 2),
        NgramCase(WeightType::F16, 40, 4),
        NgramCase(WeightType::Q4_0, 160, 3),
    ] {
        list.add("", case, &Scenario::LENGTHS);
        list.add("", case, &[Scenario::Ragged, Scenario::Decode(9)]);
    }
}
