//! The patterns of batches that a case can run. Any graph can run any of them.

use std::fmt;

use fastrand::Rng;
use guanaco_graph::{Batch, Graph, OutputKind, PlanOptions};

use crate::workload::Outputs::{All, Last, None as Nothing, Some as Several};
use crate::workload::{Action, Workload, WorkloadBuilder};

#[derive(Clone, Copy, Debug)]
pub enum Scenario {
    /// One sequence in steps of this many tokens.
    Tokens(usize),
    /// A step for each of the kernels that a device chooses among by the count of tokens, then a
    /// fork.
    EveryPath,
    /// Sequences of different lengths that join, leave and restart.
    Ragged,
    /// Several sequences at once, each in one span, as an encoder takes them.
    Documents,
    /// Sequences with a history of up to `context` tokens each add `tokens`, twice.
    After {
        context: usize,
        sequences: usize,
        tokens: usize,
    },
    /// This many tokens, one at a time.
    Decode(usize),
    /// Spans with some, one or no outputs, and the empty batch.
    FewOutputs,
    /// Invalid batches, between valid ones.
    Malformed,
    /// Hidden rows and logits in turn.
    Hidden,
    /// Steps that want shortlists, with one row and with several. In the last, one span has this
    /// value in its input.
    Shortlists(f32),
    Fork,
    Resume,
    /// One token of one of three spans has `value` in the graph's `input`-th input.
    NonFinite {
        value: f32,
        input: usize,
        tokens: usize,
    },
}

impl Scenario {
    /// Every length that a kernel is likely to treat in its own way.
    pub const LENGTHS: [Self; 10] = {
        use Scenario::Tokens as T;
        [
            T(1),
            T(2),
            T(7),
            T(8),
            T(9),
            T(16),
            T(65),
            T(509),
            T(513),
            T(4096),
        ]
    };

    /// One for each path that devices have: a token, a few, and many.
    pub const PATHS: [Self; 3] = [Self::Tokens(1), Self::Tokens(7), Self::Tokens(65)];

    pub const ONE_AND_MANY: [Self; 2] = [Self::Tokens(1), Self::Tokens(65)];

    pub fn non_finite(value: f32, input: usize) -> [Self; 2] {
        [1, 23].map(|tokens| Self::NonFinite {
            value,
            input,
            tokens,
        })
    }

    pub fn write(self, graph: &Graph, options: &PlanOptions, rng: Rng) -> Workload {
        let mut workload = WorkloadBuilder::new(graph, options, rng);
        match self {
            Self::Tokens(count @ 1..=2) => (0..3).for_each(|_| workload.step(&[(0, count, All)])),
            Self::Tokens(count @ 3..=16) => (0..2).for_each(|_| workload.step(&[(0, count, All)])),
            Self::Tokens(count) => {
                workload.step(&[(0, count, All)]);
                // Shows what the long step left behind.
                if !graph.states().is_empty() || !graph.caches().is_empty() {
                    workload.step(&[(0, 1, All)]);
                }
            }
            Self::EveryPath => {
                [1, 3, 20, 33, 100]
                    .into_iter()
                    .for_each(|count| workload.step(&[(0, count, All)]));
                if !graph.states().is_empty() || !graph.caches().is_empty() {
                    workload.fork(0, 1);
                    workload.step(&[(1, 1, All), (0, 1, All)]);
                }
            }
            Self::Ragged => {
                workload.step(&[(0, 5, All), (1, 1, All), (2, 70, All), (3, 2, Nothing)]);
                workload.step(&[(3, 1, All), (2, 1, All), (0, 1, All)]);
                workload.seek(2, 0);
                workload.step(&[(1, 63, Several), (2, 3, All), (3, 9, Last), (0, 2, All)]);
                workload.step(&[(1, 1, All)]);
            }
            Self::Documents => {
                workload.step(&[(0, 5, All), (1, 1, All), (2, 70, All), (3, 17, Several)]);
                workload.seek(2, 0);
                workload.step(&[(2, 9, All)]);
            }
            Self::After {
                context,
                sequences,
                tokens,
            } => {
                let chunks: Vec<_> = (0..sequences)
                    .map(|sequence| (sequence as u32, tokens, All))
                    .collect();
                (0..sequences).for_each(|at| {
                    workload.fill_random_history(at as u32, context * (sequences - at) / sequences)
                });
                (0..2).for_each(|_| workload.step(&chunks));
            }
            Self::Decode(count) => (0..count).for_each(|_| workload.step(&[(0, 1, All)])),
            Self::FewOutputs => {
                workload.step(&[(0, 9, Nothing)]);
                workload.step(&[]);
                workload.step(&[(1, 3, Nothing), (0, 40, Last), (2, 2, Nothing)]);
                workload.step(&[(2, 1, Nothing)]);
                workload.step(&[(0, 20, Several), (1, 4, Nothing), (2, 7, Last)]);
                workload.step(&[(0, 1, All), (1, 1, All), (2, 1, All)]);
            }
            Self::Malformed => malformed(&mut workload),
            Self::Hidden => {
                use OutputKind::{Hidden, Layer, Logits};
                // All the outputs that the graph has, out of their order.
                let mut several = vec![Logits, Hidden, Layer(1)];
                several.retain(|&kind| graph.output_index(kind).is_some());
                several.dedup_by_key(|kind| graph.output_index(*kind));
                for (count, output_kinds) in [
                    (20, vec![Hidden]),
                    (3, vec![Logits]),
                    (1, vec![Hidden]),
                    (5, several),
                ] {
                    let batch = workload.batch(&[(0, count, All), (1, 2, Last)]);
                    workload.push_step(
                        Batch {
                            output_kinds,
                            ..batch
                        },
                        None,
                    );
                }
            }
            Self::Shortlists(_) => {
                let mut step = |chunks: &[_], non_finite_span: Option<usize>| {
                    let mut batch = workload.batch(chunks);
                    batch.wants_shortlists = true;
                    if let Some(span) = non_finite_span {
                        batch.tokens[batch.spans[span].rows.start] = graph.vocab_size() as u32 - 1;
                    }
                    workload.push_step(batch, non_finite_span);
                };
                step(&[(0, 1, All)], None);
                step(&[(1, 2, Last), (0, 2, All)], None);
                step(&[(0, 2, Last), (1, 1, All)], Some(1));
            }
            Self::Fork | Self::Resume => {
                workload.step(&[(0, 70, Last), (1, 2, Last)]);
                if matches!(self, Self::Fork) {
                    workload.fork(0, 2)
                } else {
                    workload.resume(0, 2)
                }
                workload.step(&[(2, 3, All), (0, 2, All), (1, 1, All)]);
                workload.step(&[(0, 1, All), (2, 1, All)]);
            }
            Self::NonFinite { tokens, .. } => {
                let mut batch =
                    workload.batch(&[(0, tokens, All), (1, tokens, All), (2, tokens, All)]);
                batch.tokens[tokens + tokens / 2] = graph.vocab_size() as u32 - 1;
                workload.push_step(batch, Some(1));
                workload.seek(1, 0);
                workload.step(&[(2, 1, All), (1, 1, All), (0, 1, All)]);
            }
        }
        workload.finish()
    }
}

/// A refused batch must leave the state as it was.
fn malformed(workload: &mut WorkloadBuilder) {
    workload.step(&[(0, 3, All), (1, 2, All)]);
    let good = workload.batch(&[(0, 2, All), (1, 3, All)]);
    let unknown = workload.graph.vocab_size() as u32;
    let mut refuse = |problem, corrupt: &dyn Fn(&mut Batch)| {
        let mut batch = good.clone();
        corrupt(&mut batch);
        workload.push(Action::Refuse(batch, problem));
    };
    refuse("a span of no rows", &|batch| {
        (batch.spans[0].rows, batch.spans[1].rows) = (0..0, 0..5)
    });
    refuse("a row in no span", &|batch| batch.spans[1].rows.end -= 1);
    refuse("an unknown token", &|batch| batch.tokens[4] = unknown);
    refuse("an output past the last row", &|batch| {
        batch.output_rows[4] = 5
    });
    refuse("an unknown output", &|batch| {
        batch.output_kinds.push(OutputKind::Layer(usize::MAX))
    });
    refuse("too many tokens", &|batch| {
        batch.tokens.push(0);
        batch.spans[1].rows.end += 1;
    });
    if let Some(pool) = good.spans[1].tables.len().checked_sub(1) {
        refuse("a missing page", &|batch| {
            batch.spans[1].tables[pool].pages.clear()
        });
    }
    workload.push_step(good, None);
}

impl fmt::Display for Scenario {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tokens(count) => write!(f, "tokens={count}"),
            Self::EveryPath => f.write_str("steps=every-path"),
            Self::Ragged => f.write_str("steps=ragged"),
            Self::Documents => f.write_str("steps=documents"),
            Self::After {
                context: 0,
                sequences: 1,
                tokens,
            } => write!(f, "tokens={tokens}"),
            Self::After {
                context,
                sequences,
                tokens,
            } => {
                write!(f, "context={context} sequences={sequences} tokens={tokens}")
            }
            Self::Decode(count) => write!(f, "steps=decode count={count}"),
            Self::FewOutputs => f.write_str("steps=few-outputs"),
            Self::Malformed => f.write_str("steps=malformed"),
            Self::Hidden => f.write_str("steps=hidden"),
            Self::Shortlists(value) => write!(f, "steps=shortlists value={value}"),
            Self::Fork => f.write_str("steps=fork"),
            Self::Resume => f.write_str("steps=resume"),
            Self::NonFinite {
                value,
                input,
                tokens,
            } => {
                write!(f, "steps=spoilt value={value} input={input} span={tokens}")
            }
        }
    }
}
