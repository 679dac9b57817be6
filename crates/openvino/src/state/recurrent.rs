//! Recurrent state, in the layout of the runtime's ops.

use std::collections::HashMap;

use guanaco_graph::{Graph, Op, Recurrence, Value};

use super::Allocator;
use crate::error::Result;
use crate::lower::Target;
use crate::runtime::{Element, Tensor};

#[derive(Clone, Copy)]
pub struct StateShape {
    pub dims: [usize; 3],
    /// Whether the last two are in the other order than [`Graph::states`] describes.
    is_transposed: bool,
}

impl StateShape {
    pub fn of(graph: &Graph, recurrence: &Recurrence) -> Self {
        let width = |value: Value| graph.shape(value).width();
        let (dims, is_transposed) = match recurrence {
            Recurrence::CausalConv(op) => ([1, op.taps - 1, width(op.x)], true),
            Recurrence::SsmScan(op) => (
                [
                    op.a.len(),
                    width(op.x) / op.a.len(),
                    width(op.b) / op.groups,
                ],
                false,
            ),
            Recurrence::DeltaNet(op) => (
                [
                    width(op.beta),
                    width(op.key) / op.key_heads,
                    width(op.value) / width(op.beta),
                ],
                true,
            ),
            Recurrence::Wkv(op) => (
                [
                    op.heads,
                    op.bonus.len() / op.heads,
                    op.bonus.len() / op.heads,
                ],
                false,
            ),
        };
        Self {
            dims,
            is_transposed,
        }
    }

    pub fn len(self) -> usize {
        self.dims.iter().product()
    }

    /// Where the number of this index in the graph's order is held.
    fn place(self, index: usize) -> usize {
        let [_, rows, cols] = self.dims;
        let (start, within) = (index - index % (rows * cols), index % (rows * cols));
        if self.is_transposed {
            start + within % rows * cols + within / rows
        } else {
            index
        }
    }
}

/// The runtime's own copy counts too.
pub fn recurrent_bytes(graph: &Graph, target: Target) -> usize {
    Element::F32.bytes_for(graph.states().iter().sum()) * if target.is_stateful { 2 } else { 1 }
}

pub struct RecurrentStates {
    allocator: Allocator,
    pub shapes: Vec<StateShape>,
    /// By a sequence's state index, and by state. One that is missing holds zeros.
    held: HashMap<(u32, usize), Tensor>,
}

impl RecurrentStates {
    pub fn new(graph: &Graph, allocator: Allocator) -> Self {
        let unused = |&len: &usize| StateShape {
            dims: [1, 1, len],
            is_transposed: false,
        };
        let mut shapes: Vec<_> = graph.states().iter().map(unused).collect();
        for node in graph.nodes() {
            if let Op::Recurrent { recurrence, state } = &node.op {
                shapes[state.0] = StateShape::of(graph, recurrence);
            }
        }
        Self {
            allocator,
            shapes,
            held: HashMap::new(),
        }
    }

    /// Room for one state of so many sequences.
    pub fn allocate(&self, state: usize, sequences: usize) -> Result<Tensor> {
        self.allocator.tensor(
            "recurrent state",
            Element::F32,
            &[sequences, self.shapes[state].len().max(1)],
        )
    }

    pub fn open(&mut self, state_index: u32, state: usize) -> Result<&mut Tensor> {
        let tensor = match self.held.remove(&(state_index, state)) {
            Some(tensor) => tensor,
            None => {
                let mut tensor = self.allocate(state, 1)?;
                tensor.bytes_mut().fill(0);
                tensor
            }
        };
        Ok(self.held.entry((state_index, state)).or_insert(tensor))
    }

    /// One that has been [opened](Self::open).
    pub fn get(&self, state_index: u32, state: usize) -> &Tensor {
        &self.held[&(state_index, state)]
    }

    pub fn copy(&mut self, from: u32, to: u32) -> Result {
        for state in (0..self.shapes.len()).filter(|_| from != to) {
            self.open(from, state)?;
            self.open(to, state)?;
            if let [Some(from), Some(to)] =
                self.held.get_disjoint_mut([&(from, state), &(to, state)])
            {
                to.bytes_mut().copy_from_slice(from.bytes());
            }
        }
        Ok(())
    }

    pub fn read(&mut self, state_index: u32, mut out: &mut [f32]) -> Result {
        for (state, shape) in self.shapes.clone().into_iter().enumerate() {
            let (held, own) = (
                self.open(state_index, state)?.floats(),
                out.split_off_mut(..shape.len()).unwrap_or_default(),
            );
            own.iter_mut()
                .enumerate()
                .for_each(|(index, out)| *out = held[shape.place(index)]);
        }
        Ok(())
    }

    pub fn write(&mut self, state_index: u32, mut values: &[f32]) -> Result {
        for (state, shape) in self.shapes.clone().into_iter().enumerate() {
            let (held, own) = (
                self.open(state_index, state)?.floats_mut(),
                values.split_off(..shape.len()).unwrap_or_default(),
            );
            own.iter()
                .enumerate()
                .for_each(|(index, &value)| held[shape.place(index)] = value);
        }
        Ok(())
    }
}
