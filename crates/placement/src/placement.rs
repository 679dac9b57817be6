//! Which device runs each node, decided before any weight is read.

use std::sync::Arc;

use guanaco_graph::{DeviceError, DeviceKind, Fallback, Graph, Plan};

use crate::fit::{Candidate, Fitter};
use crate::multi_device::{FallbackMonitor, MultiDevicePlan, StateLimit};
use crate::{Device, Devices, PlacementError, Report, Requirements, Share, report};

/// Is told of a fallback that begins during a step. An error fails that step, and each later one
/// asks again.
pub type OnFallback = Arc<dyn Fn(&Fallback) -> Result<(), DeviceError> + Send + Sync>;

pub struct Placement<'a> {
    graph: &'a Graph,
    /// Those that have work are as their self-checks left them.
    devices: Devices,
    /// Their names.
    checked: Vec<String>,
    requirements: Requirements,
    candidate: Candidate,
    smaller_offload_flags: String,
    pub report: Report,
    pub on_fallback: Option<OnFallback>,
}

impl<'a> Placement<'a> {
    /// Runs the self-check of each device that gets any work.
    pub fn new(
        graph: &'a Graph,
        devices: &Devices,
        requirements: &Requirements,
    ) -> Result<Self, PlacementError> {
        let mut placement = Self::unchecked(graph, devices.clone(), requirements)?;
        placement.check_all()?;
        Ok(placement)
    }

    fn unchecked(
        graph: &'a Graph,
        devices: Devices,
        requirements: &Requirements,
    ) -> Result<Self, PlacementError> {
        let free_bytes: Vec<_> = (0..devices.all().len())
            .map(|device| devices.memory(device).usable())
            .collect();
        let fitter = Fitter::new(graph, &devices, requirements, &free_bytes);
        let (candidate, fallback) = fitter.fit()?;
        let share_of = |owner: &usize| {
            candidate
                .shares
                .partition_point(|(device, _)| device < owner)
        };
        let refusals = report::refusals(graph, &devices, &candidate.assignment);
        let own = candidate
            .shares
            .iter()
            .flat_map(|(device, _)| devices.all()[*device].fallbacks());
        let names = || {
            graph
                .nodes()
                .iter()
                .filter_map(|node| Some(node.op.tensor()?.name()))
        };
        let patterns = devices.options.overrides.iter().map(|rule| &rule.pattern);
        let unmatched = patterns.filter(|pattern| !names().any(|name| pattern.is_match(name)));
        let overflows =
            |(_, share): &(usize, Share)| share.free.is_some_and(|free| share.bytes() > free);
        let report = Report {
            is_short_of_memory: fallback.is_some() || candidate.shares.iter().any(overflows),
            unmatched: unmatched.map(ToString::to_string).collect(),
            shares: candidate
                .shares
                .iter()
                .map(|(_, share)| share.clone())
                .collect(),
            stages: report::stages(graph, candidate.assignment.owners.iter().map(share_of)),
            on_disk: report::on_disk(graph),
            tokens: fitter.tokens,
            fallbacks: devices
                .fallbacks
                .iter()
                .cloned()
                .chain(own)
                .chain(fallback)
                .chain(refusals)
                .collect(),
        };
        let (smaller_offload_flags, requirements) = (
            fitter.smaller_offload_flags(candidate.offload),
            requirements.clone(),
        );
        Ok(Self {
            graph,
            devices,
            checked: vec![],
            requirements,
            candidate,
            smaller_offload_flags,
            report,
            on_fallback: None,
        })
    }

    /// What one device gives up may go to another that had no work before.
    fn check_all(&mut self) -> Result<(), PlacementError> {
        let mut ran_out = false;
        while let Some(&(device, _)) = self
            .candidate
            .shares
            .iter()
            .find(|(_, share)| !self.checked.contains(&share.device))
        {
            self.checked.push(self.devices.all()[device].name().into());
            let checked =
                self.devices.all()[device].self_checked(self.graph, &self.requirements.options);
            ran_out |= matches!(checked, Err(DeviceError::OutOfMemory { .. }));
            if let Some(checked) = checked.transpose() {
                self.place_again(device, checked)?;
            }
        }
        self.report.is_short_of_memory |= ran_out;
        Ok(())
    }

    fn place_again(
        &mut self,
        device: usize,
        checked: Result<Device, DeviceError>,
    ) -> Result<(), PlacementError> {
        let mut devices = self.devices.clone();
        match checked {
            Ok(checked) => devices.replace(device, checked),
            Err(error) => devices.remove(device, error.to_string()),
        }
        let (checked, on_fallback) = (self.checked.clone(), self.on_fallback.clone());
        *self = Self {
            checked,
            on_fallback,
            ..Self::unchecked(self.graph, devices, &self.requirements)?
        };
        Ok(())
    }

    /// The plan's fallbacks are the report's and the devices' own. Its state limit respects every
    /// device.
    ///
    /// A device that rejects one of the model's kernels is checked again, which takes plainer
    /// kernels or gives the device up. The report then changes.
    pub fn load(&mut self) -> Result<Box<dyn Plan>, PlacementError> {
        loop {
            let (index, cause) = match self.compile() {
                Ok(plan) => return Ok(plan),
                Err(failure) => failure,
            };
            let device = &self.devices.all()[index];
            let remedy = match cause {
                _ if device.kind() == DeviceKind::Host => return Err(cause.into()),
                DeviceError::OutOfMemory { .. } => {
                    format!("leave it less, as with {}", self.smaller_offload_flags)
                }
                _ => match device
                    .self_checked(self.graph, &self.requirements.options)
                    .transpose()
                {
                    Some(checked) => {
                        self.place_again(index, checked)?;
                        self.check_all()?;
                        continue;
                    }
                    None => "`guanaco doctor` checks the device, and -dev CPU avoids it".into(),
                },
            };
            return Err(PlacementError::Failed { cause, remedy });
        }
    }

    /// An error comes with its device's index.
    fn compile(&self) -> Result<Box<dyn Plan>, (usize, DeviceError)> {
        let (mut plans, mut devices) = (vec![], vec![]);
        for &(index, _) in &self.candidate.shares {
            let graph = self
                .candidate
                .partition
                .as_ref()
                .map_or(self.graph, |partition| &partition.subgraphs[index]);
            let device = &self.devices.all()[index];
            plans.push((
                index,
                device
                    .compile(graph, &self.requirements.options)
                    .map_err(|error| (index, error))?,
            ));
            devices.push(device.clone());
        }
        let (fallbacks, on_fallback) = (self.report.fallbacks.clone(), self.on_fallback.clone());
        let monitor = FallbackMonitor {
            devices,
            fallbacks,
            on_fallback,
        };
        Ok(Box::new(MultiDevicePlan::new(
            self.graph,
            self.candidate.partition.as_ref(),
            plans,
            monitor,
            &self.state_limits(),
        )))
    }

    /// What is left for state, once the weights are loaded.
    fn state_limits(&self) -> Vec<StateLimit> {
        let (mut state_limits, mut in_system_memory, mut dedicated) = (vec![], vec![], 0);
        for (part, (device, share)) in self.candidate.shares.iter().enumerate() {
            if share.kind != DeviceKind::Discrete {
                in_system_memory.push(part);
                let set_aside = self.devices.all()[*device].dedicated_bytes();
                dedicated += set_aside.saturating_sub(share.weights + share.scratch);
            }
            // Not every driver counts what was just allocated.
            let predicted = share
                .free
                .map(|free| free.saturating_sub(share.weights + share.scratch));
            let spare = predicted
                .into_iter()
                .chain(self.devices.memory(*device).free)
                .min();
            if let Some(spare) = spare.filter(|_| share.kind != DeviceKind::Host) {
                state_limits.push(StateLimit {
                    parts: vec![part],
                    bytes: (spare - spare / 8).max(share.state.min(spare)),
                });
            }
        }
        // The rest is for a step's scratch, the file cache and other programs.
        let system = self.devices.memory(self.devices.cpu()).free;
        state_limits.extend(system.map(|free| StateLimit {
            parts: in_system_memory,
            bytes: free / 4 * 3 + dedicated,
        }));
        state_limits
    }
}
