//! Programmatic dependent launch: a kernel is set up on the device while the one before it runs.
//!
//! From sm_90 on, every kernel begins by letting the next one launch, and then waits until the one
//! before has finished and its writes are visible. That one waited likewise, so the order of a
//! step's work is unchanged, and only the latency of each launch is hidden.

use std::ffi::{c_int, c_uint};

use guanaco_gpu::SharedFallbacks;
use guanaco_graph::{DeviceError, Fallback};

use crate::Adapter;
use crate::driver::OverlapCalls;
use crate::library::Handle;

const VARIABLE: &str = "GUANACO_OVERLAP";
/// The first driver whose captured graphs can hold such launches.
const FIRST_VERSION_IN_GRAPHS: c_int = 12030;
pub(crate) const PROGRAMMATIC_STREAM_SERIALIZATION: c_uint = 6;

/// `CUlaunchAttribute`, whose value is a union of 64 bytes that begins with this flag.
#[repr(C, align(8))]
pub(crate) struct LaunchAttribute {
    pub id: c_uint,
    padding: c_uint,
    pub is_allowed: c_int,
    rest: [c_int; 15],
}

pub(crate) static MAY_OVERLAP: LaunchAttribute = LaunchAttribute {
    id: PROGRAMMATIC_STREAM_SERIALIZATION,
    padding: 0,
    is_allowed: 1,
    rest: [0; 15],
};

/// `CUlaunchConfig`.
#[repr(C)]
pub(crate) struct LaunchConfig {
    pub grid: [c_uint; 3],
    pub block: [c_uint; 3],
    pub shared_bytes: c_uint,
    pub stream: Handle,
    pub attributes: &'static LaunchAttribute,
    pub attribute_count: c_uint,
}

pub(crate) fn fallback(adapter: &Adapter, reason: String) -> Fallback {
    Fallback {
        what: format!("{} does not overlap its launches", adapter.name()),
        reason,
    }
}

/// The driver's calls, if the device's launches are to overlap.
pub(crate) fn choose(
    adapter: &Adapter,
    has_graphs: bool,
    fallbacks: &SharedFallbacks,
) -> Result<Option<&'static OverlapCalls>, DeviceError> {
    let driver = adapter.driver;
    let is_recent = !has_graphs || driver.version >= FIRST_VERSION_IN_GRAPHS;
    let is_possible = adapter.target.overlaps_launches();
    let calls = driver.overlap.as_ref().filter(|_| is_possible && is_recent);
    let value = std::env::var_os(VARIABLE).unwrap_or_default();
    let refuse =
        |why| Err(adapter.unsupported(format!("with {VARIABLE}={}: {why}", value.display())));
    match value.to_str() {
        Some("0") => return Ok(None),
        Some("1") if calls.is_none() => {
            return refuse("that needs sm_90 and a driver for CUDA 12.3");
        }
        Some("" | "1") => {}
        _ => return refuse("use 0 or 1"),
    }
    if is_possible && calls.is_none() {
        fallbacks.add(fallback(
            adapter,
            "its driver is older than CUDA 12.3".into(),
        ));
    }
    Ok(calls)
}
