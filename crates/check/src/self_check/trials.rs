//! Runs the cases that the journal does not know yet, and decides which results are worth keeping.

use std::collections::HashMap;
use std::io;
use std::time::{Duration, Instant};

use guanaco_graph::DeviceError;
use tracing::info;

use super::Device;
use super::journal::{Entry, Journal};
use crate::case::CaseError;
use crate::compare::INT8_ERROR;
use crate::{Case, Outcome, Runner};

/// For one case, with its compiling.
const TIME_LIMIT: Duration = Duration::from_secs(120);

pub(super) struct Trials<'a> {
    device: &'a Device,
    journal: Journal,
    /// A kernel that does not compile may only mean a broken install, so these are not kept.
    rejections: HashMap<String, String>,
    /// When the first case ran, if any has.
    start: Option<Instant>,
    unsaved: Option<io::Error>,
}

impl<'a> Trials<'a> {
    pub fn new(device: &'a Device) -> Self {
        let identity = format!("{} {}", device.name, device.opened().identity);
        let journal = Journal::open(device.journals.clone(), &identity);
        Self {
            device,
            journal,
            rejections: HashMap::new(),
            start: None,
            unsaved: None,
        }
    }

    /// Why a kernel set fails the case, if it does. An error ends the check.
    pub fn failure(&mut self, set: usize, case: &Case) -> Result<Option<String>, DeviceError> {
        let name = format!("{case} without {}", self.device.opened().sets[set].without);
        loop {
            match (self.journal.get(&name), self.rejections.get(&name)) {
                (Some(Entry::Passed), _) => return Ok(None),
                (Some(Entry::Failed(why)), _) | (_, Some(why)) => {
                    return Ok(Some(format!("{case}: {why}")));
                }
                (Some(Entry::LostTheDeviceOnce) | None, None) => {
                    self.run(set, case, name.clone())?
                }
            }
        }
    }

    pub fn finish(mut self, has_passed: bool) {
        let Some(start) = self.start else { return };
        self.journal.forget_unless_any_passed();
        let result = if has_passed { "passed" } else { "found faults" };
        let unsaved = self
            .unsaved
            .as_ref()
            .map(|error| format!("; its verdict cannot be kept: {error}"));
        let seconds = start.elapsed().as_secs_f64();
        info!(
            "{}: the self-check {result} in {seconds:.1} s{}",
            self.device.name,
            unsaved.unwrap_or_default()
        );
    }

    fn run(&mut self, set: usize, case: &Case, name: String) -> Result<(), DeviceError> {
        if self.start.is_none() {
            info!(
                "{}: running the self-check on the kernels that it has not used before",
                self.device.name
            );
            self.start = Some(Instant::now());
        }
        let opened = self.device.opened();
        let case = if opened.lacks_f32 {
            case.allowing(INT8_ERROR)
        } else {
            case.clone()
        };
        let mut runner = Runner::new(opened.sets[set].for_cases.clone(), TIME_LIMIT);
        let result = match runner.run(&case, |case, device| Outcome::Ok(case.try_test(device))) {
            Some(Outcome::Ok(result)) => result,
            Some(Outcome::Failed(why)) if runner.has_hung() => {
                // Closing the device would wait for it.
                std::mem::forget(opened);
                self.note_loss(&case, name, &why);
                return Err(self.given_up(&case, &why));
            }
            Some(Outcome::Failed(why) | Outcome::Unsupported(why)) => {
                Err(CaseError::Unsupported(why))
            }
            None => Err(CaseError::Unsupported("it was not run".into())),
        };
        drop((runner, opened));
        match result {
            Ok(()) => self.keep(name, Entry::Passed),
            Err(CaseError::Failed(why)) => self.keep(name, Entry::Failed(why)),
            Err(CaseError::Unsupported(why)) => _ = self.rejections.insert(name, why),
            Err(CaseError::Device(error)) => match error {
                DeviceError::OutOfMemory { .. } => return Err(error),
                DeviceError::Unsupported { .. } => {
                    _ = self.rejections.insert(name, error.to_string())
                }
                DeviceError::Overrun { .. } | DeviceError::Batch(_) => {
                    self.keep(name, Entry::Failed(error.to_string()));
                }
                DeviceError::DeviceLost { ref reason, .. } if blames_memory(reason) => {
                    let _ = self.device.reopen();
                    return Err(error);
                }
                DeviceError::DeviceLost { reason, .. } => {
                    self.note_loss(&case, name, &reason);
                    self.device
                        .reopen()
                        .map_err(|_| self.given_up(&case, &reason))?;
                }
            },
        }
        Ok(())
    }

    /// A case's first loss may be chance. It gets only that one retry, whatever the kernel set,
    /// because each loss may cost the user a restart.
    fn note_loss(&mut self, case: &Case, name: String, why: &str) {
        let in_any_set = case.to_string();
        if self.journal.get(&in_any_set).is_some() {
            self.keep(name, Entry::Failed(why.into()));
        } else {
            self.keep(in_any_set, Entry::LostTheDeviceOnce);
        }
    }

    fn keep(&mut self, name: String, entry: Entry) {
        self.unsaved = self.journal.add(name, entry).err();
    }

    fn given_up(&self, case: &Case, why: &str) -> DeviceError {
        let reason =
            format!("its self-check failed: {case}: {why}; the next run goes on from there");
        DeviceError::DeviceLost {
            device: self.device.name.clone(),
            reason,
        }
    }
}

/// Where a driver runs out in the middle of a step, only its own words say so.
fn blames_memory(reason: &str) -> bool {
    let reason = reason.to_lowercase().replace('_', " ");
    [
        "out of memory",
        "out of host memory",
        "out of device memory",
        "no memory",
        "allocation failure",
        "bad alloc",
    ]
    .iter()
    .any(|words| reason.contains(words))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_that_runs_out_during_a_step_is_no_fault_of_the_kernel() {
        let reasons = [
            "it had no memory for a step during a step",
            "CUDA_ERROR_OUT_OF_MEMORY",
            "a reset",
        ];
        assert_eq!(reasons.map(blames_memory), [true, true, false]);
    }
}
