//! DXGI's memory budget.

use wgpu::hal::api::Dx12;

use super::Memory;

pub fn memory(adapter: &wgpu::Adapter) -> Option<Memory> {
    let is_discrete = adapter.get_info().device_type == wgpu::DeviceType::DiscreteGpu;
    // SAFETY: The handle is only queried.
    let adapter = unsafe { adapter.as_hal::<Dx12>() }?;
    let dxgi = adapter.raw_adapter();
    // SAFETY: The call takes no arguments.
    let description = unsafe { dxgi.GetDesc1() }.ok()?;
    let shared = if is_discrete {
        0
    } else {
        description.SharedSystemMemory
    };
    // The default group of segments is the local one, which on an integrated device is all there
    // is.
    let local = dxgi.query_video_memory_info(Default::default()).ok();
    Some(Memory {
        total: Some((description.DedicatedVideoMemory + shared) as u64),
        free: local.map(|local| local.Budget.saturating_sub(local.CurrentUsage)),
        dedicated: if is_discrete {
            0
        } else {
            description.DedicatedVideoMemory as u64
        },
    })
}
