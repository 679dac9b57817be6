//! The devices that a model may use.

use std::sync::Arc;

use guanaco_graph::{Backend, DeviceKind, Fallback};

use crate::{Memory, PlacementError, PlacementOptions};

pub type Device = Arc<dyn Backend>;

#[derive(Clone)]
pub struct Devices {
    /// The targets, then those that take only what is sent to them.
    all: Vec<Device>,
    targets: usize,
    cpu: usize,
    /// Whether the user named the targets.
    pub(crate) are_named: bool,
    pub options: PlacementOptions,
    /// Accelerators that were passed over because they could not be opened.
    pub fallbacks: Vec<Fallback>,
}

impl Devices {
    /// Layers are spread over `targets`, which may be empty or hold the CPU too.
    pub fn new(targets: Vec<Device>, cpu: Device) -> Self {
        let mut devices = Self {
            targets: targets.len().max(1),
            all: targets,
            cpu: 0,
            are_named: true,
            options: PlacementOptions::default(),
            fallbacks: vec![],
        };
        devices.cpu = devices.add(cpu);
        devices
    }

    /// The device does everything itself, and nothing can move.
    pub fn only(device: Device) -> Self {
        Self::new(vec![], device)
    }

    /// The same, less what loading a first model has already reported.
    pub fn for_another_model(&self) -> Self {
        Self {
            fallbacks: vec![],
            ..self.clone()
        }
    }

    pub fn all(&self) -> &[Device] {
        &self.all
    }

    pub fn targets(&self) -> &[Device] {
        &self.all[..self.targets]
    }

    pub fn position(&self, name: &str) -> Option<usize> {
        self.all
            .iter()
            .position(|device| device.name().eq_ignore_ascii_case(name))
    }

    /// Makes a device available to overrides, and returns its index.
    pub fn add(&mut self, device: Device) -> usize {
        self.position(device.name()).unwrap_or_else(|| {
            self.all.push(device);
            self.all.len() - 1
        })
    }

    /// Drops all targets but one, and resets the placement options.
    pub fn keep_only(&mut self, index: usize) -> Result<(), PlacementError> {
        let Some(kept) = self.targets().get(index) else {
            let devices = self
                .targets()
                .iter()
                .map(|device| device.name().into())
                .collect();
            return Err(PlacementError::NoMainDevice { index, devices });
        };
        let fallbacks = self.fallbacks.clone();
        *self = Self {
            fallbacks,
            ..Self::new(vec![kept.clone()], self.all[self.cpu].clone())
        };
        Ok(())
    }

    pub fn is_cpu_alone(&self) -> bool {
        self.all.len() == 1
    }

    pub fn has_accelerator(&self) -> bool {
        self.targets()
            .iter()
            .any(|device| device.kind() != DeviceKind::Host)
    }

    pub(crate) fn replace(&mut self, index: usize, device: Device) {
        self.all[index] = device;
    }

    /// Gives an accelerator's layers to the other targets, or else to the CPU, which also takes its
    /// overrides.
    pub(crate) fn remove(&mut self, index: usize, reason: String) {
        let (old, cpu) = (self.all.clone(), self.all[self.cpu].clone());
        let mut targets = self.targets().to_vec();
        if index < targets.len() {
            targets.remove(index);
            let PlacementOptions { split, margins, .. } = &mut self.options;
            split.drain(index.min(split.len())..(index + 1).min(split.len()));
            if index + 1 < margins.len() {
                margins.remove(index);
            }
        }
        Self {
            all: self.all,
            targets: self.targets,
            cpu: self.cpu,
            ..
        } = Self::new(targets, cpu);
        for (_, device) in old.iter().enumerate().filter(|&(other, _)| other != index) {
            self.add(device.clone());
        }
        let moved: Vec<_> = old
            .iter()
            .map(|device| self.position(device.name()).unwrap_or(self.cpu))
            .collect();
        self.options
            .overrides
            .iter_mut()
            .for_each(|rule| rule.device = moved[rule.device]);
        let left = Vec::from_iter(self.targets().iter().map(|device| device.name())).join(", ");
        let what = format!("{} is not used, which leaves {left}", old[index].name());
        self.fallbacks.push(Fallback { what, reason });
    }

    pub(crate) fn cpu(&self) -> usize {
        self.cpu
    }

    pub(crate) fn memory(&self, device: usize) -> Memory {
        Memory::of(self.all[device].as_ref(), self.all[self.cpu].as_ref())
    }
}
