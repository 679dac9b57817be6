//! Saves a slot's snapshot to a file, and restores it.

mod format;
mod stream;
mod version_1;

use std::cmp::Reverse;
use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::path::Path;

use guanaco_files::Replacement;
use guanaco_graph::{Graph, PAGE_TOKENS, Plan};

pub use format::SlotError;
use format::{
    MAGIC, MAX_SNAPSHOTS, VERSION, read_states, read_tokens, read_version, stored_positions,
};
use stream::Stream;
pub use version_1::Prefill;

use crate::cache_key::CacheKey;
use crate::engine::Engine;
use crate::fingerprint::Fingerprint;
use crate::prefix_cache::Snapshot;
use crate::state::State;

/// What was saved or restored.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SlotFile {
    pub tokens: usize,
    pub bytes: u64,
    /// Set if the file's state could not be used. The slot is unchanged until this is prefilled.
    pub prefill: Option<Prefill>,
}

impl Engine {
    /// The first save or restore reads every weight, for the fingerprint. This does that
    /// beforehand, on any thread, while the engine goes on stepping. `None` once it is done.
    pub fn fingerprint_job(&self) -> Option<impl FnOnce() + Send + use<>> {
        self.fingerprint.get().is_none().then(|| {
            let (fingerprint, graph, options) = (
                self.fingerprint.clone(),
                self.graph.clone(),
                self.options.clone(),
            );
            move || _ = fingerprint.get_or_init(|| Fingerprint::of(&graph, &options))
        })
    }

    /// Writes a temporary file and renames it, so `path` is never left incomplete.
    pub fn save_slot(&mut self, slot: usize, path: &Path) -> Result<SlotFile, SlotError> {
        self.check_idle(slot)?;
        let Self {
            plan,
            graph,
            options,
            scheduler,
            fingerprint,
            ..
        } = self;
        let fingerprint = fingerprint.get_or_init(|| Fingerprint::of(graph, options));
        let last = scheduler
            .slots
            .snapshot(slot)
            .filter(|last| !last.key.is_empty());
        // The format has only tokens, so another key would be restored as the wrong one.
        if last.is_some_and(|last| !last.key.is_text()) {
            return Err(SlotError::NotText(slot));
        }
        let tokens = last.map_or(&[][..], |last| last.key.tokens());
        // A prefix needs saving only if the last state cannot be rolled back to it.
        let is_needed = |Snapshot { key, .. }: &&Snapshot| {
            last.is_some_and(|last| {
                last.key.starts_with(key)
                    && last.reusable_len(&scheduler.states, key, usize::MAX) < key.len()
            })
        };
        let mut snapshots: Vec<_> = last
            .into_iter()
            .chain(scheduler.cache.snapshots().filter(is_needed))
            .collect();
        snapshots.sort_by_key(|snapshot| Reverse(snapshot.key.len()));
        snapshots.truncate(1 + MAX_SNAPSHOTS);

        let mut out = Stream::new(BufWriter::new(Replacement::create_private(path)?));
        for number in [MAGIC, VERSION, fingerprint.hash, tokens.len() as u64] {
            out.put(number)?;
        }
        out.put_tokens(tokens)?;
        out.put(snapshots.len() as u64)?;
        for (index, Snapshot { state, .. }) in snapshots.into_iter().enumerate() {
            out.put(state.position() as u64)?;
            save_state(
                plan.as_mut(),
                graph,
                fingerprint,
                state,
                index == 0,
                &mut out,
            )?;
        }
        out.put(out.checksum())?;
        let saved = SlotFile {
            tokens: tokens.len(),
            bytes: out.length,
            prefill: None,
        };
        out.inner.into_inner().map_err(io::Error::from)?.finish()?;
        Ok(saved)
    }

    /// A file that is refused leaves the slot as it was.
    pub fn restore_slot(&mut self, slot: usize, path: &Path) -> Result<SlotFile, SlotError> {
        self.check_idle(slot)?;
        let mut input = Stream::new(BufReader::new(File::open(path)?));
        let (version, saved_hash) = (read_version(&mut input)?, input.get()?);
        let context = self.limits().context;
        let Self {
            plan,
            graph,
            options,
            scheduler,
            fingerprint,
            ..
        } = self;
        if version == 1 {
            let tokens = read_tokens(&mut input, context)?;
            let prefill = version_1::read(graph, tokens, &mut input)?;
            let tokens = prefill.tokens.len();
            if tokens == 0 {
                scheduler
                    .slots
                    .set_snapshot(&mut scheduler.states, slot, None);
            }
            return Ok(SlotFile {
                tokens,
                bytes: input.length,
                prefill: (tokens > 0).then_some(prefill),
            });
        }
        let fingerprint = fingerprint.get_or_init(|| Fingerprint::of(graph, options));
        if saved_hash != fingerprint.hash {
            return Err(SlotError::OtherModel);
        }
        let (key, mut restored) = (CacheKey::from(read_tokens(&mut input, context)?), vec![]);
        let result = read_states(&mut input, key.len(), |input, position, is_first| {
            let state = scheduler.states.allocate(position, restored.first());
            let result = restore_state(plan.as_mut(), graph, fingerprint, &state, is_first, input);
            restored.push(state);
            result
        });
        if result.is_ok() {
            restored.iter().rev().for_each(|state| {
                scheduler
                    .cache
                    .insert(&mut scheduler.states, &key, state, key.len())
            });
            let snapshot = restored
                .first()
                .map(|state| Snapshot::new(&mut scheduler.states, &key, state));
            scheduler
                .slots
                .set_snapshot(&mut scheduler.states, slot, snapshot);
        }
        restored
            .iter_mut()
            .for_each(|state| scheduler.states.reset(state));
        result.map(|()| SlotFile {
            tokens: key.len(),
            bytes: input.length,
            prefill: None,
        })
    }

    /// Forgets a slot's sequence, in the prefix cache too. Returns how many tokens it had.
    pub fn erase_slot(&mut self, slot: usize) -> Result<usize, SlotError> {
        self.check_idle(slot)?;
        let scheduler = &mut self.scheduler;
        let key = scheduler.slots.snapshot(slot).map(|snapshot| &snapshot.key);
        scheduler.cache.remove(&mut scheduler.states, |_, cached| {
            key.is_some_and(|key| key.starts_with(&cached.key))
        });
        let count = key.map_or(0, CacheKey::len);
        scheduler
            .slots
            .set_snapshot(&mut scheduler.states, slot, None);
        Ok(count)
    }

    fn check_idle(&self, slot: usize) -> Result<(), SlotError> {
        match self.slot_count() {
            count if slot >= count => Err(SlotError::Unknown { slot, count }),
            _ if self.scheduler.slots.request(slot).is_some() => Err(SlotError::Busy(slot)),
            _ => Ok(()),
        }
    }
}

fn save_state(
    plan: &mut dyn Plan,
    graph: &Graph,
    fingerprint: &Fingerprint,
    state: &State,
    is_first: bool,
    out: &mut Stream<impl Write>,
) -> Result<(), SlotError> {
    let mut file_row = vec![];
    for &(pool, ref layout) in &fingerprint.pools {
        let mut row = vec![0.0; layout.plan_width];
        for position in stored_positions(&graph.pools()[pool], state.position(), is_first) {
            let page = state.tables()[pool].page_at(position) as u32;
            plan.read_position(pool, page, position % PAGE_TOKENS, &mut row)?;
            layout.gather(&row, &mut file_row);
            out.put_row(&file_row)?;
        }
    }
    if let Some(index) = state.recurrent() {
        let mut row = vec![0.0; fingerprint.recurrent.plan_width];
        plan.read_recurrent(index, &mut row)?;
        fingerprint.recurrent.gather(&row, &mut file_row);
        out.put_row(&file_row)?;
    }
    Ok(())
}

fn restore_state(
    plan: &mut dyn Plan,
    graph: &Graph,
    fingerprint: &Fingerprint,
    state: &State,
    is_first: bool,
    input: &mut Stream<impl Read>,
) -> Result<(), SlotError> {
    for &(pool, ref layout) in &fingerprint.pools {
        let (mut file_row, mut row) =
            (vec![0.0; layout.file_width()], vec![0.0; layout.plan_width]);
        for position in stored_positions(&graph.pools()[pool], state.position(), is_first) {
            input.get_row(&mut file_row)?;
            layout.scatter(&file_row, &mut row);
            let page = state.tables()[pool].page_at(position) as u32;
            plan.write_position(pool, page, position % PAGE_TOKENS, &row)?;
        }
    }
    if let Some(index) = state.recurrent() {
        let layout = &fingerprint.recurrent;
        let (mut file_row, mut row) =
            (vec![0.0; layout.file_width()], vec![0.0; layout.plan_width]);
        input.get_row(&mut file_row)?;
        layout.scatter(&file_row, &mut row);
        plan.write_recurrent(index, &row)?;
    }
    Ok(())
}
