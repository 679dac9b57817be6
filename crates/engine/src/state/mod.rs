//! The block manager: assigns KV cache pages and recurrent states to sequences.
//!
//! Both are reference-counted and copied on write, so a snapshot is a [fork](StateManager::fork)
//! that is never advanced. The manager touches no device: it lists each [`StateCopy`] that must
//! precede the next step.
//!
//! A *kind* of state is one pool of pages, or the recurrent state. Lists by kind have the pools in
//! order, and then the recurrent state if the model has any.

mod allocator;
mod budget;
mod footprint;

use guanaco_graph::{Graph, PAGE_TOKENS, PagePool, PageTable, Plan};

use allocator::Allocator;
pub(crate) use footprint::Footprint;

/// The kinds of state that a model keeps, and their sizes on its device.
#[derive(Clone, Debug)]
pub struct Layout {
    /// Each pool, with the bytes in one of its pages.
    pub pools: Vec<(PagePool, usize)>,
    /// `None` if the model has no recurrent state.
    pub recurrent_bytes: Option<usize>,
}

impl Layout {
    pub fn of(graph: &Graph, plan: &dyn Plan) -> Self {
        let pools = graph.pools().iter().enumerate();
        Self {
            pools: pools
                .map(|(index, pool)| (pool.clone(), plan.page_bytes(index)))
                .collect(),
            recurrent_bytes: (!graph.states().is_empty()).then(|| plan.recurrent_bytes()),
        }
    }
}

/// A copy-on-write copy, to be done on the device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StateCopy {
    Page { pool: usize, from: u32, to: u32 },
    Recurrent { from: u32, to: u32 },
}

/// One sequence's page tables and recurrent state, held until it is [reset](StateManager::reset).
#[derive(Debug)]
pub struct State {
    position: usize,
    tables: Vec<PageTable>,
    recurrent: Option<u32>,
}

impl State {
    /// How many tokens have been computed into it.
    pub fn position(&self) -> usize {
        self.position
    }

    pub fn tables(&self) -> &[PageTable] {
        &self.tables
    }

    /// The index of its recurrent state on the device.
    pub fn recurrent(&self) -> Option<u32> {
        self.recurrent
    }
}

#[derive(Debug)]
pub struct StateManager {
    pools: Vec<(PagePool, Allocator)>,
    recurrent: Option<Allocator>,
}

impl StateManager {
    pub fn new(layout: Layout) -> Self {
        Self {
            pools: layout
                .pools
                .into_iter()
                .map(|(pool, bytes)| (pool, Allocator::new(bytes)))
                .collect(),
            recurrent: layout.recurrent_bytes.map(Allocator::new),
        }
    }

    /// Whether a state cannot be rolled back, as with recurrent or sliding-window layers. Only a
    /// snapshot taken at a position can then resume from it.
    pub fn needs_snapshots(&self) -> bool {
        self.recurrent.is_some() || self.pools.iter().any(|(pool, _)| pool.window.is_some())
    }

    pub fn is_recurrent(&self) -> bool {
        self.recurrent.is_some()
    }

    /// A state at position 0, which holds no memory.
    pub fn empty(&self) -> State {
        State {
            position: 0,
            tables: vec![PageTable::default(); self.pools.len()],
            recurrent: None,
        }
    }

    /// The bytes that `state` must gain to compute `tokens` more, at most `step` at a time.
    pub fn bytes_needed(&self, state: &State, tokens: usize, step: usize) -> usize {
        self.bytes_needed_by_kind(state, tokens, step)
            .fold(0, usize::saturating_add)
    }

    /// The same, by kind.
    fn bytes_needed_by_kind(
        &self,
        state: &State,
        tokens: usize,
        step: usize,
    ) -> impl Iterator<Item = usize> {
        let missing = self.missing(state, tokens, step).zip(self.allocators());
        missing.map(|(count, kind)| count.saturating_mul(kind.unit_bytes))
    }

    /// By kind, how many units the device needs for `state` to compute `tokens` in one step.
    pub(crate) fn counts_after(&self, state: &State, tokens: usize) -> Vec<usize> {
        let missing = self.missing(state, tokens, tokens).zip(self.allocators());
        missing
            .map(|(count, kind)| kind.peak().max(kind.used() + count))
            .collect()
    }

    fn missing(&self, state: &State, tokens: usize, step: usize) -> impl Iterator<Item = usize> {
        let pages = self
            .pools
            .iter()
            .zip(&state.tables)
            .map(move |((pool, pages), table)| {
                let mut needed = (state.position + tokens).div_ceil(PAGE_TOKENS) - table.skipped;
                if let Some(window) = pool.window {
                    needed = needed.min(window.saturating_add(step).div_ceil(PAGE_TOKENS) + 1);
                }
                let open_page = table
                    .pages
                    .get(state.position / PAGE_TOKENS - table.skipped);
                let copied = usize::from(open_page.is_some_and(|&page| pages.is_shared(page)));
                needed.saturating_sub(table.pages.len()) + copied
            });
        let is_missing = |allocator: &Allocator| {
            state
                .recurrent
                .is_none_or(|index| allocator.is_shared(index))
        };
        pages.chain(
            self.recurrent
                .as_ref()
                .map(|allocator| usize::from(is_missing(allocator))),
        )
    }

    /// Allocates or unshares all that the next `tokens` write. [`Self::commit`] follows the step.
    pub fn reserve(&mut self, state: &mut State, tokens: usize, copies: &mut Vec<StateCopy>) {
        for (pool, ((_, pages), table)) in self.pools.iter_mut().zip(&mut state.tables).enumerate()
        {
            if let Some(page) = table
                .pages
                .get_mut(state.position / PAGE_TOKENS - table.skipped)
            {
                copies.extend(pages.unshare(page).map(|from| StateCopy::Page {
                    pool,
                    from,
                    to: *page,
                }));
            }
            let needed = (state.position + tokens).div_ceil(PAGE_TOKENS) - table.skipped;
            table
                .pages
                .resize_with(needed.max(table.pages.len()), || pages.allocate());
        }
        if let Some(allocator) = &mut self.recurrent {
            let index = state.recurrent.get_or_insert_with(|| allocator.allocate());
            copies.extend(
                allocator
                    .unshare(index)
                    .map(|from| StateCopy::Recurrent { from, to: *index }),
            );
        }
    }

    /// Records that a step computed `tokens`, and frees the pages that have left a sliding window.
    pub fn commit(&mut self, state: &mut State, tokens: usize) {
        state.position += tokens;
        for ((pool, pages), table) in self.pools.iter_mut().zip(&mut state.tables) {
            let first = pool.first_visible(state.position) / PAGE_TOKENS;
            table
                .pages
                .drain(..first - table.skipped)
                .for_each(|page| pages.release(page));
            table.skipped = first;
        }
    }

    pub fn fork(&mut self, state: &State) -> State {
        for ((_, pages), table) in self.pools.iter_mut().zip(&state.tables) {
            table.pages.iter().for_each(|&page| pages.share(page));
        }
        if let Some((allocator, index)) = self.recurrent.as_mut().zip(state.recurrent) {
            allocator.share(index);
        }
        State {
            position: state.position,
            tables: state.tables.clone(),
            recurrent: state.recurrent,
        }
    }

    /// A state at `position` for the caller to fill. It shares the pools without a window with
    /// `longer`, a later state of the same sequence.
    pub fn allocate(&mut self, position: usize, longer: Option<&State>) -> State {
        let tables = self
            .pools
            .iter_mut()
            .enumerate()
            .map(|(index, (pool, pages))| {
                let (skipped, end) = (
                    pool.first_visible(position) / PAGE_TOKENS,
                    position.div_ceil(PAGE_TOKENS),
                );
                let page = |number: usize| match longer.filter(|_| pool.window.is_none()) {
                    Some(longer) => {
                        let page = longer.tables[index].pages[number];
                        pages.share(page);
                        page
                    }
                    None => pages.allocate(),
                };
                PageTable {
                    skipped,
                    pages: (skipped..end).map(page).collect(),
                }
            });
        let tables = tables.collect();
        State {
            position,
            tables,
            recurrent: self
                .recurrent
                .as_mut()
                .filter(|_| position > 0)
                .map(Allocator::allocate),
        }
    }

    /// The latest position, no later than `target`, that `state` can continue from.
    pub fn resume_position(&self, state: &State, target: usize) -> usize {
        if target >= state.position {
            return state.position;
        }
        let mut pools = self.pools.iter().zip(&state.tables);
        let held = pools
            .all(|((pool, _), table)| pool.first_visible(target) / PAGE_TOKENS >= table.skipped);
        if held && self.recurrent.is_none() {
            target
        } else {
            0
        }
    }

    /// Truncates `state` to its [resume position](Self::resume_position) for `target`.
    pub fn roll_back(&mut self, state: &mut State, target: usize) {
        state.position = self.resume_position(state, target);
        for ((_, pages), table) in self.pools.iter_mut().zip(&mut state.tables) {
            if state.position == 0 {
                table.skipped = 0;
            }
            let kept = state.position.div_ceil(PAGE_TOKENS) - table.skipped;
            table
                .pages
                .drain(kept..)
                .for_each(|page| pages.release(page));
        }
        if let Some((allocator, index)) = self
            .recurrent
            .as_mut()
            .zip(state.recurrent.take_if(|_| state.position == 0))
        {
            allocator.release(index);
        }
    }

    /// Frees everything that `state` holds.
    pub fn reset(&mut self, state: &mut State) {
        self.roll_back(state, 0);
    }

    pub fn used_bytes(&self) -> usize {
        self.allocators().map(Allocator::used_bytes).sum()
    }

    /// The high-water mark, which the device keeps allocated.
    pub fn peak_bytes(&self) -> usize {
        self.allocators().map(Allocator::peak_bytes).sum()
    }

    /// The memory of `states`, with what they share counted once.
    pub fn bytes_of<'a>(&self, states: impl Iterator<Item = &'a State>) -> usize {
        let mut footprint = Footprint::default();
        states.for_each(|state| footprint.add(self, state));
        footprint.bytes()
    }

    fn allocators(&self) -> impl Iterator<Item = &Allocator> {
        self.pools
            .iter()
            .map(|(_, pages)| pages)
            .chain(&self.recurrent)
    }
}
