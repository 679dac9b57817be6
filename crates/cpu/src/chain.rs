//! Consecutive row-wise ops, which a thread runs on one row before it takes the next.
//!
//! A chain needs one barrier, and its values stay in the core's cache. Those that only the chain
//! reads get a single row in the thread's scratch, and never reach the step's memory.

#![allow(unsafe_code)]

use bytemuck::{cast_slice, cast_slice_mut};
use guanaco_graph::{Batch, Graph, Op, Value};

use crate::kernels::mix::{self, Runs};
use crate::kernels::route::{self, Choice};
use crate::kernels::{Scratch, ngrams, rows};
use crate::lower::MAX_RESULTS;
use crate::memory::Shared;
use crate::plan::Workspace;
use crate::program::Program;
use crate::simd::{LANES, Simd};

/// What an op needs beyond its node.
pub enum Prepared {
    /// An index into the program's weights.
    Table(usize),
    /// An index into the program's ropes.
    Rope(usize),
    Gather(Runs),
    Nothing,
}

#[derive(Clone, Copy)]
enum Home {
    /// The chain's result with this index.
    Result(usize),
    /// The thread's scratch, from this offset.
    Scratch(usize),
}

struct Link {
    value: Value,
    width: usize,
    home: Home,
    prepared: Prepared,
}

pub struct Chain {
    links: Vec<Link>,
    scratch_width: usize,
}

/// What a chain reads, apart from its own values.
pub struct Inputs<'a, 'v, S> {
    pub program: &'a Program<S>,
    pub batch: &'a Batch,
    /// A row of a value from an earlier phase.
    pub row: &'a (dyn Fn(Value, usize) -> &'v [f32] + Sync),
}

impl Chain {
    /// `results` are those of the nodes that are needed afterwards. The last node is one.
    pub fn new(
        graph: &Graph,
        nodes: impl Iterator<Item = (Value, Prepared)>,
        results: &[Value],
    ) -> Self {
        let (mut links, mut scratch_width) = (vec![], 0);
        for (value, prepared) in nodes {
            let width = graph.shape(value).width();
            let result = results.iter().position(|&result| result == value);
            let home = result.map_or(Home::Scratch(scratch_width), Home::Result);
            if result.is_none() {
                scratch_width += width.next_multiple_of(LANES);
            }
            links.push(Link {
                value,
                width,
                home,
                prepared,
            });
        }
        Self {
            links,
            scratch_width,
        }
    }

    pub fn nodes(&self) -> impl Iterator<Item = Value> {
        self.links.iter().map(|link| link.value)
    }

    pub fn run<S: Simd>(
        &self,
        inputs: &Inputs<S>,
        rows: usize,
        results: &mut [&mut [f32]],
        workspace: &mut Workspace,
    ) {
        let results: [_; MAX_RESULTS] = Shared::each(results);
        let row_cost: usize = self.links.iter().map(|link| link.width.max(256)).sum();
        let Workspace {
            pool,
            scratch,
            chain_rows,
            angles,
            ..
        } = workspace;
        pool.parallel_for(rows, rows * row_cost, &|thread, rows| {
            let (scratch, own) = (&mut *scratch.get(thread), &mut *chain_rows.get(thread));
            let own = Shared::new(own.take::<f32>(self.scratch_width));
            for row in rows {
                let place = |link: &Link| match link.home {
                    Home::Result(index) => (&results[index], row * link.width),
                    Home::Scratch(offset) => (&own, offset),
                };
                for (index, link) in self.links.iter().enumerate() {
                    let input = |value: Value| {
                        let Some(link) = self.links[..index].iter().find(|l| l.value == value)
                        else {
                            return (inputs.row)(value, row);
                        };
                        let (memory, start) = place(link);
                        // SAFETY: this thread has finished writing this row of an earlier link.
                        unsafe { memory.part(start, link.width) }
                    };
                    let (memory, start) = place(link);
                    // SAFETY: each row is claimed once, and the links' homes do not overlap.
                    let out = unsafe { memory.part_mut(start, link.width) };
                    link.run(inputs, row, &input, angles, out, scratch);
                }
            }
        });
    }
}

impl Link {
    fn run<'v, S: Simd>(
        &self,
        inputs: &Inputs<S>,
        row: usize,
        input: &dyn Fn(Value) -> &'v [f32],
        angles: &[Vec<f32>],
        out: &mut [f32],
        scratch: &mut Scratch,
    ) {
        let Inputs { program, batch, .. } = *inputs;
        let (s, op) = (program.s, &program.graph.nodes()[self.value.0].op);
        match (op, &self.prepared) {
            (Op::Embed { by, .. }, &Prepared::Table(weight)) => {
                program.weights[weight].decode_row(batch.look_up(*by, row), out, scratch)
            }
            (Op::Rope { x, rope }, &Prepared::Rope(table)) => {
                let angles = &angles[table][row * 2 * rope.frequencies.len()..];
                rows::rope(s, rope, angles, input(*x), out)
            }
            (Op::Gather { from, .. }, Prepared::Gather(runs)) => {
                runs.gather(from.iter().map(|&part| input(part)), out)
            }
            (Op::EmbedNgrams { table, hash }, _) => {
                ngrams::embed(table, hash.rows(batch, row), out, scratch)
            }
            (Op::Norm { x, norm }, _) => rows::norm(s, norm, input(*x), out),
            (Op::Route { logits, route }, _) => {
                route::route(s, route, input(*logits), cast_slice_mut(out), scratch)
            }
            (Op::RouteAll { .. }, _) => {
                for (expert, choice) in cast_slice_mut(out).iter_mut().enumerate() {
                    *choice = Choice {
                        expert: expert as f32,
                        weight: 1.0,
                    };
                }
            }
            (Op::Combine { x, routing }, _) => {
                route::combine(s, input(*x), cast_slice(input(*routing)), out)
            }
            (
                &Op::Slice {
                    x,
                    group,
                    start,
                    len,
                },
                _,
            ) => {
                for (out, run) in out.chunks_exact_mut(len).zip(input(x).chunks_exact(group)) {
                    out.copy_from_slice(&run[start..][..len]);
                }
            }
            (&Op::Sum { x, len, count }, _) => mix::sum(s, len, count, input(x), out),
            (&Op::Hadamard { x, block }, _) => mix::hadamard(s, block, input(x), out),
            (&Op::Unary { x, function }, _) => rows::unary(s, function, input(x), out),
            (&Op::Binary { a, b, function }, _) => {
                rows::binary(s, function, input(a), input(b), out)
            }
            (
                Op::WithVector {
                    x,
                    vector,
                    function,
                },
                _,
            ) => rows::binary(s, *function, input(*x), vector, out),
            (&Op::Gated { gate, up, function }, _) => {
                rows::gated(s, function, input(gate), input(up), out)
            }
            (&Op::SelectOutputs { x }, _) => {
                out.copy_from_slice((inputs.row)(x, batch.output_rows[row]))
            }
            (Op::Embed { .. } | Op::Rope { .. } | Op::Gather { .. }, _) => {
                unreachable!("{} is always prepared", op.name())
            }
            (
                Op::MatMul { .. }
                | Op::ExpertMatMul { .. }
                | Op::Attention(_)
                | Op::PickBlocks(_)
                | Op::Recurrent { .. }
                | Op::Import { .. },
                _,
            ) => unreachable!("{} has its own instruction", op.name()),
        }
    }
}
