//! Makes the inputs of one inference.

use std::ops::Range;

use guanaco_graph::{Batch, Graph, Op, PAGE_TOKENS, Rope, Rows, Value};

use super::stateful::StatefulRequest;
use super::sub_batch::{Chunk, SubBatch};
use crate::lower::{Bucket, Input, Interface, KvRead, pair_of};
use crate::runtime::{Element, View};
use crate::state::{Pages, RecurrentStates, position_number};

/// An input's numbers, kept from step to step for their memory.
#[derive(Default)]
pub struct Staged {
    floats: Vec<f32>,
    ints: Vec<i32>,
    dims: Vec<usize>,
}

pub struct InputBuilder<'a> {
    pub graph: &'a Graph,
    pub interface: &'a Interface,
    pub batch: &'a Batch,
    pub ports: &'a [Vec<f32>],
    pub sub_batch: &'a SubBatch,
    pub bucket: Option<&'a Bucket>,
    pub pages: &'a Pages,
    pub states: &'a RecurrentStates,
}

impl<'a> InputBuilder<'a> {
    pub fn stage(&self, input: Input, request: Option<&StatefulRequest>, staged: &mut Staged) {
        let (Staged { floats, ints, dims }, sub_batch) = (staged, self.sub_batch);
        floats.clear();
        ints.clear();
        let (sequences, length) = (sub_batch.chunks.len(), sub_batch.length());
        let mut numbers = |numbers: &mut dyn Iterator<Item = usize>| {
            ints.extend(numbers.map(|number| number as i32))
        };
        // Padding stands where the last token does.
        let positions = |chunk: &Chunk| {
            chunk
                .positions
                .clone()
                .chain(std::iter::repeat(chunk.positions.end - 1))
                .take(length)
        };
        *dims = match input {
            Input::Rows(value) => self.rows(value, floats),
            Input::RopeCosSin(rope) => self.cos_sin(&self.interface.ropes[rope], floats),
            Input::Outputs => {
                let count = sub_batch.indices(Rows::Outputs).count();
                numbers(
                    &mut (0..count)
                        .map(|at| sub_batch.outputs.get(at).map_or(0, |output| output.1)),
                );
                vec![count]
            }
            Input::TokenMask => {
                floats.extend(
                    sub_batch
                        .indices(Rows::Tokens)
                        .map(|row| f32::from(row.is_some())),
                );
                vec![sequences, length]
            }
            Input::Positions => {
                numbers(&mut sub_batch.chunks.iter().flat_map(positions));
                vec![sequences, length]
            }
            Input::Length | Input::Beam => {
                ints.push(if input == Input::Length {
                    sub_batch.live_length() as i32
                } else {
                    0
                });
                vec![1]
            }
            Input::Past(kv_read) => {
                let is_held = kv_read.is_resident && request.is_some_and(|request| !request.is_new);
                let width = if is_held {
                    0
                } else {
                    self.past_columns(kv_read, request)
                };
                for chunk in sub_batch.chunks.iter().filter(|_| !is_held) {
                    let past = self.past(chunk, kv_read.pool);
                    numbers(&mut std::iter::repeat_n(0, width - past.len()));
                    numbers(&mut past.map(|position| self.number(chunk, kv_read.pool, position)));
                }
                vec![sequences, 1, width]
            }
            Input::Stored { pool } => {
                for chunk in &sub_batch.chunks {
                    numbers(
                        &mut positions(chunk).map(|position| self.number(chunk, pool, position)),
                    );
                }
                vec![sequences, 1, length]
            }
            Input::Columns(kv_read) => {
                let count = self.past_columns(kv_read, request) + length;
                numbers(&mut (0..count));
                vec![count]
            }
            Input::First(kv_read) | Input::Last { kv_read, .. } => {
                let (pool, width) = (
                    &self.graph.pools()[kv_read.pool],
                    self.past_columns(kv_read, request),
                );
                for chunk in &sub_batch.chunks {
                    let bound = |position: usize| match input {
                        Input::First(_) => pool.first_visible(position),
                        Input::Last {
                            is_bidirectional: true,
                            ..
                        } => {
                            chunk
                                .positions
                                .end
                                .min(position.saturating_add(pool.window.unwrap_or(usize::MAX)))
                                - 1
                        }
                        _ => position,
                    };
                    numbers(
                        &mut positions(chunk)
                            .map(|position| width + bound(position) - chunk.positions.start),
                    );
                }
                vec![sequences, 1, length, 1]
            }
            Input::State(state) => {
                for chunk in sub_batch.chunks.iter().filter(|_| sequences > 1) {
                    floats.extend(
                        self.states
                            .get(self.batch.spans[chunk.span].state_index, state)
                            .floats(),
                    );
                }
                [&[sequences][..], &self.states.shapes[state].dims].concat()
            }
            Input::Plane { .. } => vec![],
        };
    }

    /// Pages, and the state of one sequence, are read where they lie.
    pub fn view(
        &self,
        input: Input,
        request: Option<&StatefulRequest>,
        staged: &'a Staged,
    ) -> View<'a> {
        let dims = staged.dims.clone();
        match (input, &self.sub_batch.chunks[..]) {
            (
                Input::Plane {
                    cache,
                    part,
                    plane,
                    is_resident,
                },
                _,
            ) => {
                // A discrete card gets a copy of every input, so pages that will not be read are
                // left out.
                let is_held = is_resident && request.is_some_and(|request| !request.is_new);
                let pool = self.graph.pool_of(guanaco_graph::CacheId(cache));
                self.pages.view(
                    if is_held {
                        0
                    } else {
                        self.pages.capacities[pool]
                    },
                    cache,
                    part,
                    plane,
                )
            }
            (Input::State(state), [only]) => View::new(
                Element::F32,
                dims,
                self.states
                    .get(self.batch.spans[only.span].state_index, state)
                    .bytes(),
            ),
            _ if staged.floats.is_empty() => {
                View::new(Element::I32, dims, bytemuck::cast_slice(&staged.ints))
            }
            _ => View::new(Element::F32, dims, bytemuck::cast_slice(&staged.floats)),
        }
    }

    /// Embeddings are looked up here, so that their tables take none of the device's memory.
    fn rows(&self, value: Value, out: &mut Vec<f32>) -> Vec<usize> {
        let node = &self.graph.nodes()[value.0];
        let width = node.shape.width();
        for (at, row) in self.sub_batch.indices(node.rows).enumerate() {
            out.resize((at + 1) * width, 0.0);
            match (&node.op, row) {
                (Op::Embed { table, by }, Some(row)) => {
                    table.decode_rows(self.batch.look_up(*by, row), &mut out[at * width..])
                }
                (Op::EmbedNgrams { table, hash }, Some(row)) => {
                    for (row, out) in hash
                        .rows(self.batch, row)
                        .zip(out[at * width..].chunks_mut(table.cols()))
                    {
                        table.decode_rows(row, out);
                    }
                }
                (Op::Import { port }, Some(row)) => {
                    out[at * width..].copy_from_slice(&self.ports[*port][row * width..][..width]);
                }
                // Also for padding: the runtime's ops count on a token's experts being different ones.
                _ if matches!(node.shape, guanaco_graph::Shape::Routing { .. }) => {
                    out[at * width..]
                        .chunks_mut(2)
                        .enumerate()
                        .for_each(|(expert, out)| out.copy_from_slice(&[expert as f32, 1.0]));
                }
                _ => {}
            }
        }
        vec![out.len() / width, width]
    }

    fn cos_sin(&self, rope: &Rope, out: &mut Vec<f32>) -> Vec<usize> {
        let head = rope.head_size;
        for (at, row) in self.sub_batch.indices(Rows::Tokens).enumerate() {
            out.extend(
                [1.0, 0.0]
                    .into_iter()
                    .flat_map(|factor| std::iter::repeat_n(factor, head)),
            );
            let (own, other) = out[2 * at * head..].split_at_mut(head);
            let position = row.map_or(0, |row| {
                self.batch.position_of(row).saturating_sub(rope.lag)
            });
            for (pair, frequency) in rope.frequencies.iter().enumerate() {
                let ([first, second], (sin, cos)) = (
                    pair_of(rope, pair),
                    f64::from(position as f32 * frequency).sin_cos(),
                );
                let [sin, cos] = [sin, cos].map(|ratio| (ratio * f64::from(rope.magnitude)) as f32);
                (own[first], own[second], other[first], other[second]) = (cos, cos, -sin, sin);
            }
        }
        vec![out.len() / (2 * head), 2, head]
    }

    fn past(&self, chunk: &Chunk, pool: usize) -> Range<usize> {
        self.graph.pools()[pool].first_visible(chunk.positions.start)..chunk.positions.start
    }

    fn number(&self, chunk: &Chunk, pool: usize, position: usize) -> usize {
        position_number(
            self.batch.spans[chunk.span].tables[pool].page_at(position),
            position,
        )
    }

    /// Each sequence's past ends in the last of these. The runtime prepares kernels for each shape
    /// that it meets, so the count goes by whole pages.
    fn past_columns(&self, kv_read: KvRead, request: Option<&StatefulRequest>) -> usize {
        let chunks = &self.sub_batch.chunks;
        match (request.filter(|_| kv_read.is_resident), self.bucket) {
            (Some(request), _) => chunks[0].positions.start - request.starts[kv_read.pool],
            (_, Some(bucket)) => bucket.past_columns(self.graph, kv_read.pool),
            _ => {
                let longest = chunks
                    .iter()
                    .map(|chunk| self.past(chunk, kv_read.pool).len())
                    .max();
                longest.unwrap_or(0).max(1).next_multiple_of(PAGE_TOKENS)
            }
        }
    }
}
