//! Whether a loaded model can still be trusted.

use std::sync::{Arc, OnceLock};

use guanaco_gguf::Watch;

use crate::error::Error;

/// Why one of a set of devices was lost. All models that were loaded on the set share it.
pub type DeviceLoss = Arc<OnceLock<String>>;

/// A fault is permanent: the worker ends, and the model has to be loaded again.
#[derive(Default)]
pub struct Health {
    files: Watch,
    device_loss: DeviceLoss,
    fault: OnceLock<Error>,
}

impl Health {
    pub fn new(files: Watch, device_loss: DeviceLoss) -> Self {
        Self {
            files,
            device_loss,
            fault: OnceLock::new(),
        }
    }

    pub(crate) fn fault(&self) -> Option<Error> {
        let changed = || {
            Some(Error::FileChanged(
                self.files.changed()?.file_name()?.display().to_string(),
            ))
        };
        if self.fault.get().is_none()
            && let Some(fault) = self
                .device_loss
                .get()
                .cloned()
                .map(Error::DeviceLost)
                .or_else(changed)
        {
            self.fail(fault);
        }
        self.fault.get().cloned()
    }

    pub(crate) fn fail(&self, error: Error) {
        let _ = self.fault.set(error);
    }

    pub(crate) fn lose_device(&self, cause: String) {
        let _ = self.device_loss.set(cause);
    }
}
