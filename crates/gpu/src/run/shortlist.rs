//! The logits that a step leaves on the device when it returns shortlists.

use std::iter::empty;

use guanaco_graph::{Batch, BatchError, DeviceError, OutputKind};

use super::GpuPlan;
use crate::Device;
use crate::lower::{Resource, ScratchBuffer};

impl<D: Device> GpuPlan<D> {
    /// Where the logits are among the activations, if the program can shortlist them.
    pub(super) fn logits_start(&self) -> Option<usize> {
        let (logits, routine) = (self.graph.logits()?, self.program.routines.last()?);
        let places = &routine.layout.places;
        places
            .contains_key(&ScratchBuffer::Shortlist(logits))
            .then(|| places[&ScratchBuffer::Value(logits)].start)
    }

    /// A later sub-batch would overwrite the logits of the one before.
    pub(super) fn keeps_all_logits_of(&self, batch: &Batch) -> bool {
        let capacity = self.program.capacity;
        batch.output_kinds == [OutputKind::Logits]
            && batch.tokens.len() <= capacity.tokens
            && (1..=capacity.outputs).contains(&batch.output_rows.len())
    }

    pub(super) fn read_kept_logits(
        &mut self,
        index: usize,
        out: &mut [f32],
    ) -> Result<(), DeviceError> {
        let is_kept = index < self.kept_logits && out.len() == self.graph.logit_count();
        let start = self.logits_start().filter(|_| is_kept);
        let (Some(start), Some(stream)) = (start, &mut self.stream) else {
            return Err(BatchError::Malformed("the latest step kept no such logits").into());
        };
        self.traffic.submissions += 1;
        self.traffic.downloaded_bytes += size_of_val(out) as u64;
        let at = start + index * out.len();
        let row = self
            .memory
            .download(Resource::Activations, at, bytemuck::cast_slice_mut(out));
        // The stream has staging memory already, which a plain read would have to allocate.
        let read = self
            .memory
            .device
            .step(stream, empty(), &[], &[], &mut [row]);
        read.map_err(|error| self.failed_midway(error))
    }
}
