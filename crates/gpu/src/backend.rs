//! The [`Backend`] over any [`Device`].

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, PoisonError};

use guanaco_graph::{
    Backend, DeviceError, DeviceKind, Fallback, Footprint, Graph, Plan, PlanOptions, Rounding,
    Value,
};
use guanaco_quant::WeightType;
use rayon::prelude::*;

use crate::kernel::Kernel;
use crate::lower::{Program, limits};
use crate::run::{GpuPlan, Memory};
use crate::{Capabilities, Device};

/// Lists capabilities to leave unused, for a driver that gets them wrong.
pub const WITHOUT_VARIABLE: &str = "GUANACO_GPU_WITHOUT";

/// The fallbacks of a whole device, which its layer may add to at any time.
#[derive(Clone, Default)]
pub struct SharedFallbacks(Arc<Mutex<Vec<Fallback>>>);

impl SharedFallbacks {
    /// Only the first reason for each counts.
    pub fn add(&self, fallback: Fallback) {
        let mut all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if all.iter().all(|known| known.what != fallback.what) {
            all.push(fallback);
        }
    }

    pub fn get(&self) -> Vec<Fallback> {
        self.0
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .clone()
    }
}

/// Its clones share the device and its compiled kernels.
pub struct Gpu<D: Device> {
    device: Arc<D>,
    capabilities: Capabilities,
    pipelines: Arc<Mutex<HashMap<Kernel, Arc<D::Pipeline>>>>,
    fallbacks: SharedFallbacks,
    /// What the device layer itself takes for each plan.
    overhead_bytes: u64,
    warms_up: bool,
}

impl<D: Device> Clone for Gpu<D> {
    fn clone(&self) -> Self {
        let (device, pipelines) = (self.device.clone(), self.pipelines.clone());
        Self {
            device,
            pipelines,
            fallbacks: self.fallbacks.clone(),
            ..*self
        }
    }
}

impl<D: Device> Gpu<D> {
    /// With all that the device can do.
    pub fn new(device: D) -> Self {
        let (capabilities, (pipelines, fallbacks)) = (device.capabilities(), Default::default());
        Self {
            device: Arc::new(device),
            capabilities,
            pipelines,
            fallbacks,
            overhead_bytes: 0,
            warms_up: false,
        }
        .with_capabilities(capabilities)
    }

    /// Without the capabilities that [`WITHOUT_VARIABLE`] lists.
    pub fn from_environment(device: D) -> Result<Self, DeviceError> {
        let gpu = Self::new(device);
        let (mut capabilities, without) = (
            gpu.capabilities,
            std::env::var_os(WITHOUT_VARIABLE).unwrap_or_default(),
        );
        for name in without
            .to_string_lossy()
            .split(',')
            .map(|name| name.trim().to_ascii_lowercase())
        {
            match name.as_str() {
                "" => {}
                "matrices" => capabilities = capabilities.without_matrix_units(),
                "native" => capabilities.native = None,
                "subgroups" => capabilities.subgroups = None,
                "int8" => capabilities.int8_dot = false,
                "merging" => capabilities.merges_dispatches = false,
                _ => {
                    let choices = format!(
                        "{WITHOUT_VARIABLE} may list matrices, native, subgroups, int8 and merging"
                    );
                    return Err(gpu.unsupported(format!("without {name:?}; {choices}")));
                }
            }
        }
        Ok(gpu.with_capabilities(capabilities))
    }

    pub fn device(&self) -> &D {
        &self.device
    }

    pub fn capabilities(&self) -> Capabilities {
        self.capabilities
    }

    /// Kernels use these from now on. The device must be able to run them.
    pub fn with_capabilities(mut self, capabilities: Capabilities) -> Self {
        self.capabilities = match capabilities.subgroups {
            Some(_) => capabilities,
            None => capabilities.without_matrix_units(),
        };
        self
    }

    pub fn with_fallbacks(self, fallbacks: SharedFallbacks) -> Self {
        Self { fallbacks, ..self }
    }

    /// Counts this much more in the footprint of each plan.
    pub fn with_overhead(self, overhead_bytes: u64) -> Self {
        Self {
            overhead_bytes,
            ..self
        }
    }

    /// Each plan launches all its kernels as it loads, since a driver may not reject one before
    /// that.
    pub fn with_warmup(self) -> Self {
        Self {
            warms_up: true,
            ..self
        }
    }

    fn unsupported(&self, what: String) -> DeviceError {
        DeviceError::Unsupported {
            device: self.name().into(),
            what,
        }
    }

    fn pipelines(&self, program: &Program) -> Result<Vec<Arc<D::Pipeline>>, DeviceError> {
        let known = || {
            self.pipelines
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
        };
        let mut missing: HashSet<&Kernel> = program
            .dispatches
            .iter()
            .map(|dispatch| &dispatch.kernel)
            .collect();
        missing.retain(|kernel| !known().contains_key(kernel));
        missing.par_iter().try_for_each(|&kernel| {
            let source = kernel
                .source()
                .map_err(|error| self.unsupported(format!("{}: {error}", kernel.name)))?;
            let pipeline = Arc::new(self.device.compile(&source)?);
            known().insert(kernel.clone(), pipeline);
            Ok::<_, DeviceError>(())
        })?;
        if !missing.is_empty() {
            self.device.compiled();
        }
        let known = known();
        Ok(program
            .dispatches
            .iter()
            .map(|dispatch| known[&dispatch.kernel].clone())
            .collect())
    }
}

impl<D: Device> Backend for Gpu<D> {
    fn name(&self) -> &str {
        self.device.name()
    }

    fn description(&self) -> String {
        self.device.description()
    }

    fn kind(&self) -> DeviceKind {
        self.device.kind()
    }

    fn total_bytes(&self) -> Option<u64> {
        self.device.total_bytes()
    }

    fn free_bytes(&self) -> Option<u64> {
        self.device.free_bytes()
    }

    fn dedicated_bytes(&self) -> u64 {
        self.device.dedicated_bytes()
    }

    fn rounding(&self, weights: WeightType) -> Rounding {
        if self.capabilities.int8_dot && weights.has_integer_codes() {
            Rounding::Int8
        } else if self.capabilities.has_matrix_tiles() && weights != WeightType::F32 {
            Rounding::F16
        } else {
            Rounding::None
        }
    }

    fn refusal(&self, graph: &Graph, node: Value, _options: &PlanOptions) -> Option<String> {
        limits::check(graph, node, &self.capabilities).err()
    }

    fn footprint(&self, graph: &Graph, options: &PlanOptions) -> Option<Footprint> {
        let footprint = Program::new(graph, options, &self.capabilities)
            .ok()?
            .footprint();
        Some(Footprint {
            scratch: footprint.scratch + self.overhead_bytes,
            ..footprint
        })
    }

    fn fallbacks(&self) -> Vec<Fallback> {
        self.fallbacks.get()
    }

    fn compile(&self, graph: &Graph, options: &PlanOptions) -> Result<Box<dyn Plan>, DeviceError> {
        let program = Program::new(graph, options, &self.capabilities)
            .map_err(|what| self.unsupported(what))?;
        let (pipelines, binding_bytes) =
            (self.pipelines(&program)?, self.capabilities.binding_bytes);
        let memory = Memory::new(
            self.device.clone(),
            &program,
            pipelines,
            binding_bytes,
            options.guarded,
        )?;
        let mut plan = GpuPlan::new(memory, graph, program, self.capabilities, options, vec![])?;
        if self.warms_up {
            plan.warm_up()?;
        }
        Ok(Box::new(plan))
    }
}
