//! What a device layer gives the self-check.

use std::sync::Arc;

use guanaco_gpu::native::Profile;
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
    let keeping = |matmuls: bool, attention: bool| {
        let native = full.native.map(|profile| Profile {
            matmuls: profile.matmuls && matmuls,
            attention: profile.attention && attention,
            ..profile
        });
        let native = native.filter(|profile| profile.matmuls || profile.attention);
        Capabilities { native, ..full }
    };
    let without_int8 = |on| Capabilities {
        int8_dot: false,
        ..on
    };
    let scalar = full.without_matrix_units();
    let serial = Capabilities {
        subgroups: None,
        ..scalar
    };
    let mut sets: Vec<(String, Capabilities)> = vec![];
    for on in [
        full,
        Capabilities {
            merges_dispatches: false,
            ..full
        },
        keeping(true, false),
        keeping(false, true),
        keeping(false, false),
        scalar,
        without_int8(full),
        without_int8(scalar),
        serial,
        without_int8(serial),
        Capabilities {
            packs_weights: false,
            byte_permute: false,
            merges_dispatches: false,
            ..without_int8(serial)
        },
    ] {
        let lacks = |has: fn(&Capabilities) -> bool| has(&full) && !has(&on);
        let lacks_units = lacks(|set| set.coopmat_size.is_some() || set.native.is_some());
        let unused = [
            (lacks_units, "matrix units"),
            (
                !lacks_units && lacks(|set| set.native_matmuls().is_some()),
                "native matmuls",
            ),
            (
                !lacks_units && lacks(|set| set.native_attention().is_some()),
                "native attention",
            ),
            (on.subgroups != full.subgroups, "subgroups"),
            (on.int8_dot != full.int8_dot, "int8 dot products"),
            (on.packs_weights != full.packs_weights, "packed weights"),
            (lacks(|set| set.merges_dispatches), "merged dispatches"),
        ];
        let without =
            Vec::from_iter(unused.iter().filter(|part| part.0).map(|part| part.1)).join(" or ");
        if sets.iter().all(|(known, _)| *known != without) {
            sets.push((without, on));
        }
    }
    sets
}
