//! The driver's compiled pipelines, kept on disk. Only Vulkan hands them out; Metal and DX12 keep
//! their own.
#![allow(unsafe_code)]

use std::sync::{Mutex, PoisonError};
use std::time::Instant;

use guanaco_files::DiskCache;

use crate::queue::Queue;

const DEVICE_BYTES: usize = 64 << 20;
const FOLDER_BYTES: u64 = 256 << 20;
/// A save writes everything, so a run of many small plans spends at most one part in this many of
/// its time on saving.
const SAVE_TIME_RATIO: u32 = 20;

pub struct PipelineCache {
    pub raw: wgpu::PipelineCache,
    disk: DiskCache,
    key: String,
    saved: Mutex<Saved>,
}

struct Saved {
    /// The cache only grows, so its size tells whether it has changed.
    bytes: usize,
    next_due: Instant,
}

impl PipelineCache {
    pub fn load(queue: &Queue) -> Option<Self> {
        if !queue
            .device
            .features()
            .contains(wgpu::Features::PIPELINE_CACHE)
        {
            return None;
        }
        let info = queue.device.adapter_info();
        let key = format!(
            "{} {}",
            wgpu::util::pipeline_cache_key(&info)?,
            info.driver_info
        );
        let disk = DiskCache::of_user("vulkan", FOLDER_BYTES)?;
        let stored = disk.read(&key).filter(|data| !data.is_empty());
        let descriptor = wgpu::PipelineCacheDescriptor {
            label: None,
            data: stored.as_deref(),
            fallback: true,
        };
        // SAFETY: The checksum shows that the data is what `get_data` gave for this device and
        // driver.
        let create = || unsafe { queue.device.create_pipeline_cache(&descriptor) };
        let raw = queue.attempt("the cache of kernels", 0, create).ok()?;
        let saved = Saved {
            bytes: stored.map_or(0, |data| data.len()),
            next_due: Instant::now(),
        };
        Some(Self {
            raw,
            disk,
            key,
            saved: Mutex::new(saved),
        })
    }

    pub fn save_if_due(&self) {
        let mut saved = self.saved.lock().unwrap_or_else(PoisonError::into_inner);
        let start = Instant::now();
        if start >= saved.next_due {
            self.save(&mut saved);
            saved.next_due = start + start.elapsed() * SAVE_TIME_RATIO;
        }
    }

    fn save(&self, saved: &mut Saved) {
        let Some(data) = self.raw.get_data().filter(|data| data.len() != saved.bytes) else {
            return;
        };
        saved.bytes = data.len();
        // Single pipelines cannot be taken out, so a full cache starts afresh.
        let _ = self.disk.write(
            &self.key,
            if data.len() > DEVICE_BYTES {
                &[]
            } else {
                &data
            },
        );
    }
}

impl Drop for PipelineCache {
    fn drop(&mut self) {
        self.save(&mut self.saved.lock().unwrap_or_else(PoisonError::into_inner));
    }
}
