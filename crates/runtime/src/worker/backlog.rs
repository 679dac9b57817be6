//! Tasks that the engine has not been given yet.
//!
//! The engine serves in order of arrival, so a request with 256 choices would keep everyone after
//! it waiting. Instead each request has one task in the engine, and more only while there is room
//! to spare. Requests with more choices than there are slots have that one task between them, and
//! leave a quarter of the slots for newcomers.

use std::collections::{BTreeMap, VecDeque};
use std::time::Instant;

use super::task::{Client, Task};

/// Enough to fill any step. A later request waits behind these.
const EMBEDDING_TOKENS_AT_ONCE: usize = 16 << 10;
/// A shorter text counts as this long.
const SHORT_TEXT: usize = 32;

/// The tasks of one request.
pub(super) struct Group {
    pub client: Client,
    pub arrived_at: Instant,
    /// Each with its index.
    held: VecDeque<(usize, Task)>,
    takes_slots: bool,
    /// What each task takes of the room for its kind: a slot, or the tokens of an average text.
    weight: usize,
    in_engine: usize,
    /// When it last gave the engine a task, by [`Backlog::served`].
    served_at: u64,
    size: usize,
}

#[derive(Default)]
pub(super) struct Backlog {
    /// In order of arrival.
    groups: BTreeMap<u64, Group>,
    arrivals: u64,
    served: u64,
}

impl Backlog {
    pub fn add(&mut self, tasks: Vec<Task>, client: Client, arrived_at: Instant) -> u64 {
        self.arrivals += 1;
        let takes_slots = matches!(tasks.first(), Some(Task::Generate(_)));
        let weights = tasks.iter().map(|task| match task {
            Task::Generate(_) => 1,
            Task::Embed(request) => request.tokens.len().max(SHORT_TEXT),
        });
        if let Some(weight) = weights.sum::<usize>().checked_div(tasks.len()) {
            let (size, held) = (tasks.len(), tasks.into_iter().enumerate().collect());
            let group = Group {
                client,
                arrived_at,
                held,
                takes_slots,
                weight,
                in_engine: 0,
                served_at: 0,
                size,
            };
            self.groups.insert(self.arrivals, group);
        }
        self.arrivals
    }

    pub fn is_empty(&self) -> bool {
        self.groups.is_empty()
    }

    pub fn held(&self) -> usize {
        self.groups.values().map(|group| group.held.len()).sum()
    }

    pub fn get(&self, group: u64) -> Option<&Group> {
        self.groups.get(&group)
    }

    /// The next task for an engine with so many slots, with its group and its index there.
    pub fn next(&mut self, slots: usize) -> Option<(u64, usize, Task)> {
        let mut in_engine = [0; 2];
        for group in self.groups.values() {
            in_engine[usize::from(group.takes_slots)] += group.in_engine * group.weight;
        }
        let is_bulk = |group: &Group| group.takes_slots && group.size > slots;
        let bulk_waits = self
            .groups
            .values()
            .any(|group| is_bulk(group) && group.in_engine > 0);
        let is_due = |group: &Group| match group.takes_slots {
            _ if is_bulk(group) => !bulk_waits || in_engine[1] < slots - slots / 4,
            true => group.in_engine == 0 || in_engine[1] < slots,
            false => group.in_engine == 0 || in_engine[0] < EMBEDDING_TOKENS_AT_ONCE,
        };
        let due = self
            .groups
            .iter_mut()
            .filter(|(_, group)| !group.held.is_empty() && is_due(group));
        let (&number, group) = due.min_by_key(|(_, group)| (group.in_engine, group.served_at))?;
        self.served += 1;
        group.served_at = self.served;
        let (index, task) = group.held.pop_front()?;
        group.in_engine += 1;
        Some((number, index, task))
    }

    /// One of the group's tasks has left the engine.
    pub fn end_task(&mut self, number: u64) {
        let Some(group) = self.groups.get_mut(&number) else {
            return;
        };
        group.in_engine -= 1;
        if group.in_engine == 0 && group.held.is_empty() {
            self.groups.remove(&number);
        }
    }

    /// Drops whole groups, and says whether there were any.
    pub fn remove(&mut self, mut is_cancelled: impl FnMut(u64, &Group) -> bool) -> bool {
        let before = self.groups.len();
        self.groups
            .retain(|&number, group| !is_cancelled(number, group));
        self.groups.len() < before
    }
}

#[cfg(test)]
mod tests {
    use guanaco_engine::{EmbeddingRequest, Pooling, TextRequest};

    use super::*;

    fn client() -> Client {
        Client {
            sender: tokio::sync::mpsc::unbounded_channel().0,
            meter: None,
        }
    }

    #[test]
    fn bulk_requests_take_turns_and_leave_slots_for_newcomers() {
        let mut backlog = Backlog::default();
        let add = |backlog: &mut Backlog, choices: usize| {
            let tasks = (0..choices).map(|_| Task::Generate(Box::new(TextRequest::new(vec![0]))));
            backlog.add(tasks.collect(), client(), Instant::now())
        };
        let due =
            |backlog: &mut Backlog| Vec::from_iter(std::iter::from_fn(|| Some(backlog.next(4)?.0)));
        (0..5).for_each(|_| _ = add(&mut backlog, 9));
        assert_eq!(due(&mut backlog), [1, 2, 3]);
        backlog.end_task(1);
        assert_eq!(due(&mut backlog), [4]);
        let newcomers = [1, 1].map(|choices| add(&mut backlog, choices));
        assert_eq!(due(&mut backlog), newcomers);
        // With no room to spare, they still go on.
        (0..4).for_each(|_| _ = add(&mut backlog, 1));
        assert_eq!(due(&mut backlog).len(), 4);
        [2, 3, 4]
            .into_iter()
            .for_each(|group| backlog.end_task(group));
        assert_eq!(due(&mut backlog), [5]);
    }

    #[test]
    fn the_engine_is_given_fewer_long_texts_than_short_ones() {
        for (length, at_once) in [(1, 512), (2048, 8), (20_000, 1)] {
            let text = || EmbeddingRequest {
                tokens: vec![0; length],
                pooling: Pooling::Mean,
                normalize: true,
            };
            let mut backlog = Backlog::default();
            backlog.add(
                (0..600).map(|_| Task::Embed(text())).collect(),
                client(),
                Instant::now(),
            );
            assert_eq!(std::iter::from_fn(|| backlog.next(4)).count(), at_once);
        }
    }
}
