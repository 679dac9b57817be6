//! The memory of a changing set of states, with what they share counted once.

use std::iter::once;

use super::{State, StateManager};

#[derive(Default)]
pub(crate) struct Footprint {
    /// By kind, how many of the states hold each number.
    refcounts: Vec<Vec<u32>>,
    bytes: usize,
}

impl Footprint {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn add(&mut self, states: &StateManager, state: &State) {
        self.visit(states, state, |refcounts, bytes, size| {
            *bytes += if *refcounts == 0 { size } else { 0 };
            *refcounts += 1;
        });
    }

    pub fn remove(&mut self, states: &StateManager, state: &State) {
        self.visit(states, state, |refcounts, bytes, size| {
            *refcounts -= 1;
            *bytes -= if *refcounts == 0 { size } else { 0 };
        });
    }

    fn visit(
        &mut self,
        states: &StateManager,
        state: &State,
        change: impl Fn(&mut u32, &mut usize, usize),
    ) {
        self.refcounts.resize(state.tables.len() + 1, vec![]);
        let numbers = state
            .tables
            .iter()
            .map(|table| &table.pages[..])
            .chain(once(state.recurrent.as_slice()));
        for ((allocator, numbers), refcounts) in
            states.allocators().zip(numbers).zip(&mut self.refcounts)
        {
            for &number in numbers {
                refcounts.resize(refcounts.len().max(number as usize + 1), 0);
                change(
                    &mut refcounts[number as usize],
                    &mut self.bytes,
                    allocator.unit_bytes,
                );
            }
        }
    }
}
