//! How much work one submission may have.
//!
//! Drivers reset a GPU whose submission runs too long: amdgpu and Windows after 2 s. The budgets
//! aim at a tenth of that on the slowest device of each class.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};

use guanaco_graph::DeviceKind;

use crate::Device;

const GFLOP: u64 = 1_000_000_000;
/// Small integrated GPUs sustain about 100 GFLOP/s.
const MIN_FLOPS: u64 = 20 * GFLOP;
const MAX_FLOPS: u64 = 200 * GFLOP;
/// A card's memory is the only sign of its speed that every API gives.
const PER_GIB: u64 = MAX_FLOPS / 16;
const MAX_LOSSES: u32 = 2;

/// By device name. A device that is opened again must not be lost to the same step once more.
static LOSSES: Mutex<BTreeMap<String, u32>> = Mutex::new(BTreeMap::new());

/// In FLOPs.
pub fn of(device: &impl Device) -> u64 {
    if !device.has_watchdog() {
        return u64::MAX;
    }
    let usual = || match (device.kind(), device.total_bytes()) {
        (DeviceKind::Discrete, Some(bytes)) => {
            ((bytes >> 20) * (PER_GIB >> 10)).clamp(MIN_FLOPS, MAX_FLOPS)
        }
        _ => MIN_FLOPS,
    };
    let losses = LOSSES
        .lock()
        .unwrap_or_else(PoisonError::into_inner)
        .get(device.name())
        .copied();
    device.submission_flops().unwrap_or_else(usual) / 4u64.pow(losses.unwrap_or(0))
}

pub fn note_loss(device: &impl Device) {
    let mut losses = LOSSES.lock().unwrap_or_else(PoisonError::into_inner);
    let count = losses.entry(device.name().into()).or_default();
    *count = MAX_LOSSES.min(*count + 1);
}
