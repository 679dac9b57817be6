//! What wgpu does not pass on, asked of each API itself.
#![allow(unsafe_code)]

#[cfg(windows)]
mod dx12;
#[cfg(any(target_vendor = "apple", test))]
mod heartbeat;
#[cfg(target_vendor = "apple")]
mod metal;
#[cfg(any(target_vendor = "apple", test))]
mod pages;
#[cfg(not(target_vendor = "apple"))]
mod vulkan;
#[cfg(not(target_vendor = "apple"))]
mod without_metal;
#[cfg(target_vendor = "apple")]
mod without_vulkan;

#[cfg(target_vendor = "apple")]
pub use self::{
    metal::{Residency, Resident, import, refine, submission_flops},
    without_vulkan::{allocate_in_other_heap, has_room, translate_if_needed, try_pipeline},
};
#[cfg(not(target_vendor = "apple"))]
pub use self::{
    vulkan::{
        allocate_in_other_heap, has_room, refine, submission_flops, translate_if_needed,
        try_pipeline,
    },
    without_metal::{Residency, Resident, import},
};

/// In bytes, where known.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Memory {
    pub total: Option<u64>,
    pub free: Option<u64>,
    /// The part of an integrated device's total that the system's memory does not include.
    pub dedicated: u64,
}

impl Memory {
    pub fn of_system() -> Self {
        let mut system = sysinfo::System::new();
        system.refresh_memory();
        let known = |bytes| Some(bytes).filter(|&bytes| bytes > 0);
        Self {
            total: known(system.total_memory()),
            free: known(system.available_memory()),
            dedicated: 0,
        }
    }

    /// For a device that takes its memory from `system`.
    pub fn within(self, system: Self) -> Self {
        let least = |own: Option<u64>, shared: Option<u64>| {
            own.into_iter()
                .chain(shared.map(|shared| shared + self.dedicated))
                .min()
        };
        let (total, free) = (
            least(self.total, system.total),
            least(self.free, system.free),
        );
        Self {
            total,
            free: free.map(|free| free.min(total.unwrap_or(free))),
            ..self
        }
    }
}

pub fn memory(adapter: &wgpu::Adapter) -> Memory {
    match adapter.get_info().backend {
        #[cfg(windows)]
        wgpu::Backend::Dx12 => dx12::memory(adapter),
        #[cfg(target_vendor = "apple")]
        wgpu::Backend::Metal => metal::memory(adapter),
        #[cfg(not(target_vendor = "apple"))]
        wgpu::Backend::Vulkan => vulkan::memory(adapter),
        _ => None,
    }
    .unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shared_memory_is_capped_by_the_system() {
        let memory = |total, free| Memory {
            total: Some(total),
            free,
            dedicated: 0,
        };
        let system = memory(16, Some(9));
        assert_eq!(memory(32, Some(30)).within(system), system);
        assert_eq!(memory(12, Some(4)).within(system), memory(12, Some(4)));
        assert_eq!(memory(2, None).within(system), memory(2, Some(2)));
        assert_eq!(memory(2, None).within(Memory::default()), memory(2, None));
        let carved = |total, free| Memory {
            dedicated: 96,
            ..memory(total, Some(free))
        };
        assert_eq!(carved(112, 110).within(system), carved(112, 105));
    }
}
