//! KV cache pages and recurrent states: allocating them, copying them, and moving them to and from
//! the host.

use guanaco_graph::{Batch, DeviceError, PAGE_TOKENS};

use super::GpuPlan;
use crate::Device;
use crate::kv_layout::KvLayout;
use crate::lower::StateBuffer;

/// A KV cache page, or one sequence's recurrent state. `kind` is a pool's index, or for a recurrent
/// state the number of pools.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Block {
    pub kind: usize,
    pub number: usize,
}

/// The host's copy of one block, so that saving a page takes one transfer and not one per position.
pub struct HostBlock {
    block: Block,
    /// For each of its state buffers.
    pub words: Vec<Vec<u32>>,
    pub is_changed: bool,
}

impl<D: Device> GpuPlan<D> {
    pub(super) fn state_block(&self, index: u32) -> Block {
        Block {
            kind: self.graph.pools().len(),
            number: index as usize,
        }
    }

    /// Buffers grow by half, so that copying them stays rare, but take little of what other kinds
    /// may need.
    fn reserve_block(&mut self, Block { kind, number }: Block) -> Result<(), DeviceError> {
        let (state_buffers, reserved) = (&self.program.state_buffers[kind], self.reserved[kind]);
        if number < reserved {
            return Ok(());
        }
        let free = self
            .memory
            .device
            .free_bytes()
            .map_or(usize::MAX, |free| free.try_into().unwrap_or(usize::MAX));
        let spare = (reserved / 2).min(free / 16 / self.program.block_bytes(kind).max(1));
        let ample = (reserved + spare)
            .min(self.max_blocks(kind).unwrap_or(usize::MAX))
            .max(number + 1);
        let mut grow = |blocks: usize| {
            let each = |state_buffer: &StateBuffer| {
                self.memory.reserve(
                    &self.program,
                    state_buffer.resource,
                    state_buffer.block_words.saturating_mul(blocks),
                )
            };
            state_buffers.iter().try_for_each(each).map(|()| blocks)
        };
        self.reserved[kind] = match grow(ample) {
            Err(DeviceError::OutOfMemory { .. }) if ample > number + 1 => grow(number + 1)?,
            grown => grown?,
        };
        Ok(())
    }

    /// Makes room for this many pages of each pool, and this many recurrent states.
    /// After [`DeviceError::OutOfMemory`], the plan holds what it held, and can be used as before.
    pub(super) fn reserve_counts(
        &mut self,
        pages: &[usize],
        states: usize,
    ) -> Result<(), DeviceError> {
        let counts = pages
            .iter()
            .copied()
            .enumerate()
            .chain([(self.graph.pools().len(), states)]);
        for (kind, count) in counts.filter(|&(_, count)| count > 0) {
            self.reserve_block(Block {
                kind,
                number: count - 1,
            })?;
        }
        Ok(())
    }

    /// The most bytes of one kind. While a buffer grows, the old one is there too.
    pub(super) fn max_bytes(&self, kind: usize) -> Option<usize> {
        let largest = self.program.state_buffers[kind]
            .iter()
            .map(|state_buffer| 4 * state_buffer.block_words)
            .max()?;
        let block = self.program.block_bytes(kind);
        let in_memory = self
            .memory
            .device
            .free_bytes()
            .and_then(|free| (free as usize).checked_div(block + largest));
        Some(self.max_blocks(kind)?.min(in_memory.unwrap_or(usize::MAX)) * block)
    }

    /// As many as a binding can hold, if they take any memory.
    fn max_blocks(&self, kind: usize) -> Option<usize> {
        let largest = self.program.state_buffers[kind]
            .iter()
            .map(|state_buffer| state_buffer.block_words)
            .max()?;
        self.memory.binding_words.checked_div(largest)
    }

    pub(super) fn reserve_for(&mut self, batch: &Batch) -> Result<(), DeviceError> {
        self.close()?;
        let count = |pool: usize| {
            let last = batch
                .spans
                .iter()
                .flat_map(|span| &span.tables[pool].pages)
                .max();
            last.map_or(1, |&page| page as usize + 1)
        };
        let pages: Vec<usize> = (0..self.graph.pools().len()).map(count).collect();
        self.reserve_counts(
            &pages,
            batch
                .spans
                .iter()
                .map(|span| span.state_index as usize + 1)
                .max()
                .unwrap_or(1),
        )
    }

    pub(super) fn copy(&mut self, from: Block, to: Block) -> Result<(), DeviceError> {
        self.close()?;
        self.reserve_block(from)?;
        self.reserve_block(to)?;
        for state_buffer in self.program.state_buffers[from.kind]
            .iter()
            .filter(|state_buffer| state_buffer.block_words > 0 && from != to)
        {
            let (buffer, bytes) = (
                self.memory.buffer(state_buffer.resource),
                4 * state_buffer.block_words as u64,
            );
            let start = from.number as u64 * bytes;
            self.memory.device.copy(
                buffer,
                start..start + bytes,
                buffer,
                to.number as u64 * bytes,
            )?;
        }
        Ok(())
    }

    pub(super) fn open(
        &mut self,
        block: Block,
    ) -> Result<(&[StateBuffer], &mut HostBlock), DeviceError> {
        let open = match self.open.take_if(|open| open.block == block) {
            Some(open) => open,
            None => {
                self.close()?;
                self.reserve_block(block)?;
                let state_buffers = &self.program.state_buffers[block.kind];
                let mut words: Vec<Vec<u32>> = state_buffers
                    .iter()
                    .map(|state_buffer| vec![0; state_buffer.block_words])
                    .collect();
                let downloads =
                    state_buffers
                        .iter()
                        .zip(&mut words)
                        .map(|(state_buffer, words)| {
                            self.memory.download(
                                state_buffer.resource,
                                block.number * state_buffer.block_words,
                                words,
                            )
                        });
                self.memory
                    .device
                    .read(&mut downloads.collect::<Vec<_>>())?;
                HostBlock {
                    block,
                    words,
                    is_changed: false,
                }
            }
        };
        Ok((
            &self.program.state_buffers[block.kind],
            self.open.insert(open),
        ))
    }

    fn close(&mut self) -> Result<(), DeviceError> {
        if let Some(HostBlock {
            block,
            words,
            is_changed: true,
        }) = self.open.take()
        {
            for (state_buffer, words) in self.program.state_buffers[block.kind].iter().zip(&words) {
                self.memory.write(
                    state_buffer.resource,
                    block.number * state_buffer.block_words,
                    words,
                )?;
            }
        }
        Ok(())
    }
}

impl HostBlock {
    /// The heads of one position of a page, in the order of
    /// [`guanaco_graph::Graph::position_width`].
    pub fn heads<'a>(
        &'a mut self,
        state_buffers: &'a [StateBuffer],
        position: usize,
    ) -> impl Iterator<Item = (KvLayout, &'a mut [u32])> {
        let caches = state_buffers
            .iter()
            .zip(&mut self.words)
            .filter_map(|(state_buffer, words)| Some((state_buffer.kv_layout?, words)));
        caches.flat_map(move |(layout, words)| {
            let len = words.len() / PAGE_TOKENS;
            words[position * len..][..len]
                .chunks_mut(layout.words())
                .map(move |head| (layout, head))
        })
    }
}
