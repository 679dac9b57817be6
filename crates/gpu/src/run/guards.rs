//! For tests of kernels: poisons the arenas before a step, and checks afterwards what was left
//! alone.

use guanaco_graph::DeviceError;

use super::GpuPlan;
use crate::Device;
use crate::lower::{Counts, Resource, ScratchBuffer};

/// A NaN, and an index that is out of every range.
const POISON: u32 = 0x7fde_ad00;
const ARENAS: [Resource; 2] = [Resource::Activations, Resource::MatMulInputs];

impl<D: Device> GpuPlan<D> {
    pub(super) fn poison(&self) -> Result<(), DeviceError> {
        ARENAS.into_iter().try_for_each(|arena| {
            self.memory
                .write(arena, 0, &vec![POISON; self.memory.words(arena)])
        })
    }

    pub(super) fn check_guards(&self, routine: usize, counts: Counts) -> Result<(), DeviceError> {
        let places = &self.program.routines[routine].layout.places;
        for (arena, resource) in ARENAS.into_iter().enumerate() {
            let mut words = vec![0; self.memory.words(resource)];
            self.memory
                .device
                .read(&mut [self.memory.download(resource, 0, &mut words)])?;
            let buffers = || places.iter().filter(|(buffer, _)| buffer.arena() == arena);
            for (buffer, place) in buffers() {
                let has_rows = matches!(
                    buffer,
                    ScratchBuffer::Value(_) | ScratchBuffer::MatMulInput(_)
                );
                let used = if has_rows {
                    buffer.words(&self.graph, &self.capabilities, counts)
                } else {
                    place.len()
                };
                words[place.start..][..used].fill(POISON);
                let library =
                    buffer.library_words(&self.graph, &self.capabilities, self.program.capacity);
                words[place.end - library..place.end].fill(POISON);
            }
            if let Some(at) = words.iter().position(|&word| word != POISON) {
                let before = buffers()
                    .filter(|(_, place)| place.start <= at)
                    .max_by_key(|(_, place)| place.start);
                let what = before.map_or("its first value".into(), |(buffer, _)| {
                    format!("{buffer:?}")
                });
                return Err(DeviceError::Overrun {
                    device: self.memory.device.name().into(),
                    what,
                });
            }
        }
        Ok(())
    }
}
