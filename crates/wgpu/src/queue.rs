//! An open device, whose failures are errors instead of wgpu's panics.
#![allow(unsafe_code)]

use std::sync::{Arc, OnceLock};

use guanaco_graph::DeviceError;
use wgpu::{BufferUsages, ErrorFilter};

use crate::Adapter;

/// Larger buffers get memory of their own. With wgpu's far larger blocks, weights would leave gaps
/// that no plan has counted.
const BLOCK_BYTES: u64 = 8 << 20;

pub struct Queue {
    pub device: wgpu::Device,
    pub raw: wgpu::Queue,
    /// Waiting on a lost device is an error at this level, and a panic on `device`.
    core: Arc<wgpu::wgc::device::Device>,
    name: String,
    /// The first reason why the device stopped working.
    loss: Arc<OnceLock<String>>,
}

impl Queue {
    pub fn new(adapter: &Adapter, features: wgpu::Features) -> Result<Self, DeviceError> {
        let name = adapter.name().to_owned();
        let unopened = |reason| DeviceError::DeviceLost {
            device: name.clone(),
            reason,
        };
        let (device, raw) =
            pollster::block_on(adapter.raw.request_device(&wgpu::DeviceDescriptor {
                required_features: features,
                required_limits: adapter.raw.limits(),
                // SAFETY: This admits cooperative matrices, whose loads and stores are unchecked
                // like all the others of our kernels.
                experimental_features: unsafe { wgpu::ExperimentalFeatures::enabled() },
                memory_hints: wgpu::MemoryHints::Manual {
                    suballocated_device_memory_block_size: BLOCK_BYTES..BLOCK_BYTES,
                },
                ..Default::default()
            }))
            .map_err(|error| unopened(format!("it could not be opened: {error}")))?;
        let core = device
            .as_core()
            .ok_or_else(|| unopened("it is not a native device".into()))?;

        let loss = Arc::new(OnceLock::new());
        let (on_loss, on_error) = (loss.clone(), loss.clone());
        device.set_device_lost_callback(move |reason, message| {
            if reason != wgpu::DeviceLostReason::Destroyed {
                on_loss.get_or_init(|| message);
            }
        });
        // Nobody is waiting for such an error, so nothing that the device does afterwards can be
        // trusted.
        device.on_uncaptured_error(Arc::new(move |error| {
            on_error.get_or_init(|| message(&error));
        }));
        Ok(Self {
            device,
            raw,
            core,
            name,
            loss,
        })
    }

    /// Fails this call and all later ones.
    pub fn lose(&self, reason: impl ToString) -> DeviceError {
        let reason = self.loss.get_or_init(|| reason.to_string()).clone();
        DeviceError::DeviceLost {
            device: self.name.clone(),
            reason,
        }
    }

    /// As a driver would, with buffers still mapped.
    pub fn destroy(&self) {
        self.core.destroy();
    }

    pub fn check(&self) -> Result<(), DeviceError> {
        if self.loss.get().is_none() && self.core.is_valid() {
            return Ok(());
        }
        Err(self.lose("the driver reset it or dropped it"))
    }

    pub fn unsupported(&self, what: String) -> DeviceError {
        DeviceError::Unsupported {
            device: self.name.clone(),
            what,
        }
    }

    pub fn out_of_memory(&self, what: &'static str, bytes: u64) -> DeviceError {
        DeviceError::OutOfMemory {
            device: self.name.clone(),
            what,
            bytes: bytes as usize,
        }
    }

    /// Runs calls that the device survives the failure of. They make `what`, of about `bytes`.
    pub fn attempt<T>(
        &self,
        what: &'static str,
        bytes: u64,
        calls: impl FnOnce() -> T,
    ) -> Result<T, DeviceError> {
        self.check()?;
        let scopes = [
            ErrorFilter::Validation,
            ErrorFilter::Internal,
            ErrorFilter::OutOfMemory,
        ]
        .map(|filter| self.device.push_error_scope(filter));
        let made = calls();
        // Running out of memory comes first, as the cause of whatever else went wrong.
        let errors = scopes
            .into_iter()
            .rev()
            .map(|scope| pollster::block_on(scope.pop()));
        let error = errors.fold(None, Option::or);
        self.check()?;
        match error {
            None => Ok(made),
            Some(wgpu::Error::OutOfMemory { .. }) => Err(self.out_of_memory(what, bytes)),
            Some(error) => Err(self.unsupported(format!("{what}: {}", message(&error)))),
        }
    }

    pub fn buffer(
        &self,
        what: &'static str,
        size: u64,
        usage: BufferUsages,
    ) -> Result<wgpu::Buffer, DeviceError> {
        let descriptor = wgpu::BufferDescriptor {
            label: Some(what),
            size,
            usage,
            mapped_at_creation: false,
        };
        let create = || self.attempt(what, size, || self.device.create_buffer(&descriptor));
        // Dropped buffers keep their memory while work on them is under way.
        create().or_else(|_| self.wait().and_then(|()| create()))
    }

    pub fn record<T>(
        &self,
        what: &'static str,
        commands: impl FnOnce(&mut wgpu::CommandEncoder) -> T,
    ) -> Result<(wgpu::CommandBuffer, T), DeviceError> {
        self.attempt(what, 0, || {
            let mut encoder = self.device.create_command_encoder(&Default::default());
            let result = commands(&mut encoder);
            (encoder.finish(), result)
        })
    }

    pub fn submit(&self, commands: wgpu::CommandBuffer) -> Result<(), DeviceError> {
        self.raw.submit([commands]);
        self.check()
    }

    pub fn clear(&self, buffer: &wgpu::Buffer) -> Result<(), DeviceError> {
        let (commands, ()) = self.record("a new buffer", |encoder| {
            encoder.clear_buffer(buffer, 0, None)
        })?;
        self.submit(commands)
    }

    /// For everything submitted so far.
    pub fn wait(&self) -> Result<(), DeviceError> {
        self.check()?;
        let everything = wgpu::wgt::PollType::Wait {
            submission_index: None,
            timeout: None,
        };
        self.core
            .poll(everything)
            .map_err(|error| self.lose(error))?;
        self.check()
    }
}

fn message(error: &wgpu::Error) -> String {
    let text = error.to_string();
    text.split_once("Caused by:")
        .map_or(&*text, |(_, causes)| causes)
        .trim()
        .into()
}

#[cfg(test)]
pub mod tests {
    use super::*;

    pub fn adapter() -> Adapter {
        let name =
            std::env::var("GUANACO_TEST_DEVICE").expect("run under tools/with-device vulkan");
        crate::adapters()
            .into_iter()
            .find(|adapter| adapter.name() == name)
            .unwrap()
    }

    pub fn queue() -> Queue {
        Queue::new(&adapter(), wgpu::Features::PASSTHROUGH_SHADERS).unwrap()
    }

    /// lavapipe crashes rather than refuse memory, so the error is planted where wgpu reports a
    /// driver's.
    #[test]
    #[ignore = "needs a device"]
    fn running_out_of_memory_is_survived_unless_nobody_expects_it() {
        let queue = queue();
        let run_out = || {
            queue
                .core
                .handle_error_nolabel(wgpu::wgc::device::DeviceError::OutOfMemory, "test")
        };
        let result = queue.attempt("weights", 64, || {
            run_out();
            // A second error, of another kind.
            let usage = BufferUsages::empty();
            let descriptor = wgpu::BufferDescriptor {
                label: None,
                size: 16,
                usage,
                mapped_at_creation: false,
            };
            queue.device.create_buffer(&descriptor)
        });
        assert!(matches!(
            result,
            Err(DeviceError::OutOfMemory {
                what: "weights",
                bytes: 64,
                ..
            })
        ));
        queue.buffer("weights", 64, BufferUsages::STORAGE).unwrap();
        run_out();
        assert!(matches!(queue.wait(), Err(DeviceError::DeviceLost { .. })));
    }
}
