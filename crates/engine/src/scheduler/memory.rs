//! Finds the memory for a sequence's chunk before the forward pass needs it.

use guanaco_graph::{DeviceError, Plan};

use super::Scheduler;
use super::sequence::Sequence;

impl Scheduler {
    /// Until the chunk fits: evicts snapshots, then drops its draft, then preempts younger
    /// sequences. Returns whether it joins the step, and fails if it does not fit even alone.
    pub(super) fn make_room(
        &mut self,
        index: usize,
        plan: &mut dyn Plan,
    ) -> Result<bool, DeviceError> {
        let sequence = &mut self.running[index];
        if sequence.scheduled == 0 {
            return Ok(false);
        }
        if !sequence.draft.is_empty() && self.states.is_recurrent() {
            sequence.before_draft = Some(self.states.fork(&sequence.state));
        }
        loop {
            let Sequence {
                state,
                scheduled,
                draft,
                ..
            } = &self.running[index];
            let (tokens, limit) = (scheduled + draft.len(), self.limits.state_bytes);
            let needed = self.states.bytes_needed(state, tokens, tokens);
            if needed == 0 {
                return Ok(true);
            }
            let fits = self.states.used_bytes() + needed <= limit
                && self.states.fits_budget(state, tokens, &self.floors, limit);
            let counts = self.states.counts_after(state, tokens);
            if fits && self.reserve(&counts, self.limits.spare_bytes, plan).is_ok() {
                return Ok(true);
            }
            if self.evict() {
                continue;
            }
            // Unlike the prefix cache, a running sequence may take the spare memory.
            if fits && self.reserve(&counts, 0, plan).is_ok() {
                return Ok(true);
            }
            let Sequence {
                draft,
                before_draft,
                ..
            } = &mut self.running[index];
            if !draft.is_empty() {
                draft.clear();
                before_draft
                    .take()
                    .iter_mut()
                    .for_each(|state| self.states.reset(state));
                continue;
            }
            let has_younger = index + 1 < self.running.len();
            match self.running.pop_if(|_| has_younger) {
                Some(youngest) => self.preempt(youngest),
                None if index == 0 => return self.reserve(&counts, 0, plan).map(|()| true),
                None => return Ok(false),
            }
        }
    }

    /// `counts` has the pages of each pool, and then the recurrent states if the model has any.
    fn reserve(
        &mut self,
        counts: &[usize],
        spare: u64,
        plan: &mut dyn Plan,
    ) -> Result<(), DeviceError> {
        self.reserved.resize(counts.len(), 0);
        if counts
            .iter()
            .zip(&self.reserved)
            .any(|(count, reserved)| count > reserved)
        {
            let (pages, recurrent) =
                counts.split_at(counts.len() - usize::from(self.states.is_recurrent()));
            plan.reserve(pages, recurrent.iter().sum(), spare)?;
            for (reserved, &count) in self.reserved.iter_mut().zip(counts) {
                *reserved = count.max(*reserved);
            }
        }
        Ok(())
    }
}
