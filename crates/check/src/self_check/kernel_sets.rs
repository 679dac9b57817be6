//! What a device layer gives the self-check.

use std::sync::Arc;

use guanaco_gpu::{Capabilities, Device, Gpu};
use guanaco_graph::{Backend, DeviceError};

/// One way of running every op on a device.
pub struct KernelSet {
    /// What it leaves unused, as in "runs without int8 dot products". Empty for the first set.
    pub without: String,
    pub for_cases: Arc<dyn Backend>,
    /// The same kernels, for one model.
    pub for_model: Box<dyn Fn() -> Result<Arc<dyn Backend>, DeviceError> + Send + Sync>,
}

pub struct OpenedDevice {
    /// The hardware, driver, compiler and settings. A kept verdict holds only while they stay the
    /// same.
    pub identity: String,
    /// The first set, as `check-ops` runs it.
    pub unchecked: Arc<dyn Backend>,
    /// The fastest first, and at least one.
    pub sets: Vec<KernelSet>,
    /// Whether it has no f32 at all, so that every op may be as coarse as a matmul.
    pub lacks_f32: bool,
}

impl OpenedDevice {
    /// `driver` has whatever the GPU's description does not say of its driver.
    pub fn of_gpu<D: Device>(gpu: Gpu<D>, driver: &str) -> Self {
        let full = gpu.capabilities();
        let set = |(without, capabilities)| {
            let gpu = gpu.clone().with_capabilities(capabilities);
            let for_cases = Arc::new(gpu.clone());
            KernelSet {
                without,
                for_cases,
                for_model: Box::new(move || Ok(Arc::new(gpu.clone().with_warmup()))),
            }
        };
        Self {
            identity: format!("{} {driver} {full:?}", gpu.description()),
            unchecked: Arc::new(gpu.clone()),
            sets: fallback_sets(full).into_iter().map(set).collect(),
            lacks_f32: false,
        }
    }
}

fn fallback_sets(full: Capabilities) -> Vec<(String, Capabilities)> {
    let (coopmat_size, subgroups, int8_dot) = (None, None, false);
    let mut sets: Vec<(String, Capabilities)> = vec![];
    for on in [
        full,
        Capabilities {
            coopmat_size,
            ..full
        },
        Capabilities { int8_dot, ..full },
        Capabilities {
            coopmat_size,
            int8_dot,
            ..full
        },
        Capabilities {
            coopmat_size,
            subgroups,
            ..full
        },
        Capabilities {
            coopmat_size,
            subgroups,
            int8_dot,
            ..full
        },
    ] {
        let unused = [
            (on.coopmat_size != full.coopmat_size, "matrix units"),
            (on.subgroups != full.subgroups, "subgroups"),
            (on.int8_dot != full.int8_dot, "int8 dot products"),
        ];
        let without =
            Vec::from_iter(unused.iter().filter(|part| part.0).map(|part| part.1)).join(" or ");
        if sets.iter().all(|(known, _)| *known != without) {
            sets.push((without, on));
        }
    }
    sets
}
