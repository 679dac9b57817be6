//! The memory that a changing set of states holds between them.

use std::iter::once;

use super::{State, StateManager};

#[derive(Default)]
pub(crate) struct Tally {
    /// For each pool and then the slots, how many of the states hold each number.
    holders: Vec<Vec<u32>>,
    bytes: usize,
}

impl Tally {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn add(&mut self, states: &StateManager, state: &State) {
        self.visit(states, state, |holders, bytes, size| {
            *bytes += if *holders == 0 { size } else { 0 };
            *holders += 1;
        });
    }

    pub fn remove(&mut self, states: &StateManager, state: &State) {
        self.visit(states, state, |holders, bytes, size| {
            *holders -= 1;
            *bytes -= if *holders == 0 { size } else { 0 };
        });
    }

    fn visit(&mut self, states: &StateManager, state: &State, change: impl Fn(&mut u32, &mut usize, usize)) {
        self.holders.resize(state.tables.len() + 1, vec![]);
        let numbers = state.tables.iter().map(|table| &table.pages[..]).chain(once(state.slot.as_slice()));
        for ((allocator, numbers), holders) in states.allocators().zip(numbers).zip(&mut self.holders) {
            for &number in numbers {
                holders.resize(holders.len().max(number as usize + 1), 0);
                change(&mut holders[number as usize], &mut self.bytes, allocator.unit_bytes);
            }
        }
    }
}
