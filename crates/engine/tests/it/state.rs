//! The state manager against a mock device, whose pages and recurrent states hold the tokens
//! written to them.

use std::collections::HashMap;

use guanaco_engine::state::{Layout, State, StateCopy, StateManager};
use guanaco_graph::{PAGE_TOKENS, PagePool};
use proptest::prelude::*;

#[derive(Default)]
struct Device {
    pages: HashMap<(usize, usize), [u32; PAGE_TOKENS]>,
    recurrent: HashMap<u32, Vec<u32>>,
    last_token: u32,
}

impl Device {
    fn copy(&mut self, copy: StateCopy) {
        match copy {
            StateCopy::Page { pool, from, to } => {
                self.pages
                    .insert((pool, to as usize), self.pages[&(pool, from as usize)]);
            }
            StateCopy::Recurrent { from, to } => {
                self.recurrent.insert(to, self.recurrent[&from].clone());
            }
        }
    }

    /// Writes a token that has never been written before.
    fn append(&mut self, state: &State, history: &mut Vec<u32>) {
        let position = history.len();
        self.last_token += 1;
        history.push(self.last_token);
        for (pool, table) in state.tables().iter().enumerate() {
            let page = self
                .pages
                .entry((pool, table.page_at(position)))
                .or_insert([0; PAGE_TOKENS]);
            page[position % PAGE_TOKENS] = self.last_token;
        }
        if let Some(index) = state.recurrent() {
            let tokens = self.recurrent.entry(index).or_default();
            if position == 0 {
                tokens.clear();
            }
            tokens.push(self.last_token);
        }
    }

    fn check(&self, layout: &Layout, state: &State, history: &[u32]) {
        assert_eq!(state.position(), history.len());
        for (index, ((pool, _), table)) in layout.pools.iter().zip(state.tables()).enumerate() {
            let first = pool.first_visible(history.len());
            for (position, &token) in history.iter().enumerate().skip(first) {
                assert_eq!(
                    self.pages[&(index, table.page_at(position))][position % PAGE_TOKENS],
                    token
                );
            }
            assert_eq!(
                table.pages.len(),
                history.len().div_ceil(PAGE_TOKENS) - first / PAGE_TOKENS
            );
        }
        if layout.recurrent_bytes.is_some() && !history.is_empty() {
            assert_eq!(self.recurrent[&state.recurrent().unwrap()], history);
        }
    }
}

fn layout(windows: &[Option<usize>], recurrent: bool) -> Layout {
    let pools = windows
        .iter()
        .map(|&window| {
            (
                PagePool {
                    window,
                    caches: vec![],
                },
                10,
            )
        })
        .collect();
    Layout {
        pools,
        recurrent_bytes: recurrent.then_some(7),
    }
}

proptest! {
    #![proptest_config(crate::cases(300))]

    #[test]
    fn forks_and_rollbacks_never_corrupt_another_state(
        windows in prop::collection::vec(prop::option::of(1..150usize), 0..3),
        recurrent: bool,
        actions in prop::collection::vec((0..7u8, 0..8usize, 1..140usize), 1..40),
    ) {
        let layout = layout(&windows, recurrent);
        let mut manager = StateManager::new(layout.clone());
        let mut device = Device::default();
        let mut sequences = vec![(manager.empty(), vec![])];
        for (action, which, count) in actions {
            let which = which % sequences.len();
            let (state, history) = &mut sequences[which];
            match action {
                0 => {
                    manager.reset(state);
                    history.clear();
                }
                1 => {
                    let wanted = history.len().saturating_sub(count / 4);
                    manager.roll_back(state, wanted);
                    let may_restart = manager.needs_snapshots();
                    prop_assert!(state.position() == wanted || may_restart && state.position() == 0);
                    history.truncate(state.position());
                }
                2 | 3 => {
                    let fork = (manager.fork(state), history.clone());
                    sequences.push(fork);
                }
                _ => {
                    let expected = manager.used_bytes() + manager.bytes_needed(state, count, count);
                    let mut copies = vec![];
                    manager.reserve(state, count, &mut copies);
                    prop_assert_eq!(manager.used_bytes(), expected);
                    copies.into_iter().for_each(|copy| device.copy(copy));
                    (0..count).for_each(|_| device.append(state, history));
                    manager.commit(state, count);
                }
            }
            sequences.iter().for_each(|(state, history)| device.check(&layout, state, history));
            prop_assert_eq!(manager.used_bytes(), manager.bytes_of(sequences.iter().map(|(state, _)| state)));
        }
    }
}

#[test]
fn the_lowest_free_numbers_are_reused() {
    let mut manager = StateManager::new(layout(&[None], true));
    let mut states = [(); 4].map(|()| manager.empty());
    states[..3]
        .iter_mut()
        .for_each(|state| manager.reserve(state, 1, &mut vec![]));
    manager.reset(&mut states[0]);
    manager.reset(&mut states[2]);
    manager.reserve(&mut states[3], 3 * PAGE_TOKENS, &mut vec![]);
    assert_eq!(
        (&states[3].tables()[0].pages[..], states[3].recurrent()),
        (&[0, 2, 3][..], Some(0))
    );
}
