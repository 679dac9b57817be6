//! Keeps a device's buffers wired between turns.
//!
//! macOS unwires them after about a second without work, and wiring a large model again delays the
//! next reply. A residency set prevents that for as long as its request is repeated.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use objc2::Message;
use objc2::rc::{Retained, autoreleasepool};
use objc2::runtime::ProtocolObject;
use objc2_metal::{
    MTLAllocation, MTLDevice, MTLGPUFamily, MTLResidencySet, MTLResidencySetDescriptor,
};
use wgpu::hal::api::Metal;

use crate::native::heartbeat::Heartbeat;

const PERIOD: Duration = Duration::from_millis(250);
/// Three minutes. An idle model's memory then goes back to being the system's to page out.
const BEATS: u32 = 3 * 60 * 4;

struct Set {
    raw: Retained<ProtocolObject<dyn MTLResidencySet>>,
    has_changed: bool,
}

// SAFETY: A residency set belongs to no thread. Its calls must not overlap, and it is only reached
// through a mutex.
unsafe impl Send for Set {}

pub struct Residency {
    set: Arc<Mutex<Set>>,
    heartbeat: Heartbeat,
}

/// A buffer's place in the set, which would otherwise keep the buffer alive.
pub struct Resident {
    set: Arc<Mutex<Set>>,
    allocation: Retained<ProtocolObject<dyn MTLAllocation>>,
}

// SAFETY: The allocation is only named to the set and released, which any thread may do.
unsafe impl Send for Resident {}
// SAFETY: A shared reference gives no access to it.
unsafe impl Sync for Resident {}

fn lock(set: &Mutex<Set>) -> MutexGuard<'_, Set> {
    set.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Residency {
    /// `None` where there are no residency sets: before macOS 15, and on GPUs that are not Apple's.
    pub fn new(device: &wgpu::Device) -> Result<Option<Self>, String> {
        // SAFETY: The handle only makes a residency set.
        let Some(hal) = (unsafe { device.as_hal::<Metal>() }) else {
            return Ok(None);
        };
        if !objc2::available!(macos = 15.0, ios = 18.0, tvos = 18.0, visionos = 2.0)
            || !hal.raw_device().supportsFamily(MTLGPUFamily::Apple6)
        {
            return Ok(None);
        }
        let raw = hal
            .raw_device()
            .newResidencySetWithDescriptor_error(&MTLResidencySetDescriptor::new());
        let set = Arc::new(Mutex::new(Set {
            raw: raw.map_err(|error| error.to_string())?,
            has_changed: false,
        }));
        let shared = Arc::downgrade(&set);
        let request = move || {
            let Some(set) = shared.upgrade() else { return };
            let mut set = lock(&set);
            autoreleasepool(|_| {
                if std::mem::take(&mut set.has_changed) {
                    set.raw.commit();
                }
                set.raw.requestResidency();
            });
        };
        let heartbeat =
            Heartbeat::new(PERIOD, BEATS, request).map_err(|error| error.to_string())?;
        Ok(Some(Self { set, heartbeat }))
    }

    pub fn add(&self, buffer: &wgpu::Buffer) -> Option<Resident> {
        // SAFETY: The handle is only retained.
        let hal = unsafe { buffer.as_hal::<Metal>() }?;
        let allocation = ProtocolObject::<dyn MTLAllocation>::from_ref(hal.raw_handle()).retain();
        let mut set = lock(&self.set);
        autoreleasepool(|_| set.raw.addAllocation(&allocation));
        set.has_changed = true;
        Some(Resident {
            set: self.set.clone(),
            allocation,
        })
    }

    /// Says that the device is in use.
    pub fn renew(&self) {
        self.heartbeat.renew();
    }
}

impl Drop for Resident {
    fn drop(&mut self) {
        let set = lock(&self.set);
        autoreleasepool(|_| {
            set.raw.removeAllocation(&self.allocation);
            set.raw.commit();
        });
    }
}

impl Drop for Set {
    fn drop(&mut self) {
        autoreleasepool(|_| self.raw.endResidency());
    }
}
