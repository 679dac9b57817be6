//! Vulkan's heaps of memory.
//!
//! wgpu takes buffers only from the heap of the first device-local type. On an integrated device
//! that can be a small part of what the GPU reaches, so there the other heaps count too, and are
//! allocated from here.

use ash::{ext, vk};
use wgpu::hal::api::Vulkan;

use super::{AMD, version};
use crate::native::Memory;

/// A further heap no larger than this is the host-visible BAR window onto another one.
const WINDOW_BYTES: u64 = 256 << 20;
/// What is left to wgpu in its own heap, for staging memory and arguments.
const RESERVE_BYTES: u64 = 64 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Heap {
    /// The best memory type in it.
    ty: u32,
    total: u64,
    free: Option<u64>,
}

impl Heap {
    fn holds(&self, bytes: u64) -> bool {
        self.free.unwrap_or(self.total) >= bytes
    }
}

/// wgpu's comes first.
fn usable(
    memory: &vk::PhysicalDeviceMemoryProperties,
    free: Option<&[u64]>,
    is_integrated: bool,
) -> Vec<Heap> {
    use vk::MemoryPropertyFlags as Flags;
    let plain =
        Flags::DEVICE_LOCAL | Flags::HOST_VISIBLE | Flags::HOST_COHERENT | Flags::HOST_CACHED;
    let mut types: Vec<_> = (0..).zip(memory.memory_types_as_slice()).collect();
    types.retain(|(_, ty)| plain.contains(ty.property_flags));
    // The sort is stable, and drivers list faster types first.
    types.sort_by_key(|(_, ty)| !ty.property_flags.contains(Flags::DEVICE_LOCAL));
    let (mut heaps, mut seen) = (vec![], vec![]);
    for (ty, index) in types
        .into_iter()
        .map(|(ty, of)| (ty, of.heap_index as usize))
    {
        let Some(total) = memory
            .memory_heaps_as_slice()
            .get(index)
            .map(|heap| heap.size)
        else {
            continue;
        };
        if seen.is_empty() || (is_integrated && total > WINDOW_BYTES && !seen.contains(&index)) {
            heaps.push(Heap {
                ty,
                total,
                free: free.and_then(|free| free.get(index).copied()),
            });
            seen.push(index);
        }
    }
    heaps
}

fn heaps(adapter: &wgpu::Adapter) -> Vec<Heap> {
    let is_integrated = adapter.get_info().device_type == wgpu::DeviceType::IntegratedGpu;
    // SAFETY: The handles are only queried.
    let Some(adapter) = (unsafe { adapter.as_hal::<Vulkan>() }) else {
        return vec![];
    };
    let (instance, device) = (
        adapter.shared_instance().raw_instance(),
        adapter.raw_physical_device(),
    );
    // SAFETY: The device is one of the instance's.
    let memory = unsafe { instance.get_physical_device_memory_properties(device) };
    let has_budget = version(&adapter) >= vk::API_VERSION_1_1
        && adapter
            .physical_device_capabilities()
            .supports_extension(ext::memory_budget::NAME);
    let free = has_budget.then(|| {
        let mut budget = vk::PhysicalDeviceMemoryBudgetPropertiesEXT::default();
        let mut properties = vk::PhysicalDeviceMemoryProperties2::default().push_next(&mut budget);
        // SAFETY: Vulkan 1.1 has the call, and the device knows the chained structure.
        unsafe { instance.get_physical_device_memory_properties2(device, &mut properties) };
        let free = |heap: usize| {
            budget.heap_budget[heap]
                .min(memory.memory_heaps[heap].size)
                .saturating_sub(budget.heap_usage[heap])
        };
        (0..vk::MAX_MEMORY_HEAPS).map(free).collect::<Vec<_>>()
    });
    usable(&memory, free.as_deref(), is_integrated)
}

pub fn memory(adapter: &wgpu::Adapter) -> Option<Memory> {
    let (info, heaps) = (
        adapter.get_info(),
        Some(heaps(adapter)).filter(|heaps| !heaps.is_empty())?,
    );
    let total: u64 = heaps.iter().map(|heap| heap.total).sum();
    // Vulkan does not say what firmware set aside for an AMD GPU, but it is at least what the
    // system lacks.
    let has_carve_out = info.vendor == AMD && info.device_type == wgpu::DeviceType::IntegratedGpu;
    let system = has_carve_out.then(|| Memory::of_system().total).flatten();
    let dedicated = system.map_or(0, |system| total.saturating_sub(system));
    Some(Memory {
        total: Some(total),
        free: heaps.iter().map(|heap| heap.free).sum(),
        dedicated,
    })
}

/// Whether wgpu's heap is the place for a buffer. Some drivers overcommit a heap rather than fail.
pub fn has_room(adapter: &wgpu::Adapter, bytes: u64) -> bool {
    !matches!(&heaps(adapter)[..], [own, _, ..] if !own.holds(bytes + RESERVE_BYTES))
}

/// A storage buffer with undefined contents, in one of the heaps that wgpu does not use.
pub fn allocate_in_other_heap(
    adapter: &wgpu::Adapter,
    device: &wgpu::Device,
    descriptor: &wgpu::BufferDescriptor,
) -> Option<wgpu::Buffer> {
    let mut others = heaps(adapter)
        .into_iter()
        .skip(1)
        .filter(|heap| heap.holds(descriptor.size));
    others.find_map(|heap| allocate(device, heap.ty, descriptor))
}

fn allocate(
    device: &wgpu::Device,
    ty: u32,
    descriptor: &wgpu::BufferDescriptor,
) -> Option<wgpu::Buffer> {
    use vk::BufferUsageFlags as Usage;
    let usage = Usage::STORAGE_BUFFER | Usage::TRANSFER_SRC | Usage::TRANSFER_DST;
    // SAFETY: The handle only makes a buffer and its memory.
    let raw = unsafe { device.as_hal::<Vulkan>() }?.raw_device().clone();
    // SAFETY: The memory is of a type and size that the buffer accepts. Both are freed here on
    // failure, and are otherwise wgpu's alone, with every usage that a storage buffer of ours has.
    unsafe {
        let buffer = raw
            .create_buffer(
                &vk::BufferCreateInfo::default()
                    .size(descriptor.size)
                    .usage(usage),
                None,
            )
            .ok()?;
        let needs = raw.get_buffer_memory_requirements(buffer);
        let wanted = vk::MemoryAllocateInfo::default()
            .allocation_size(needs.size)
            .memory_type_index(ty);
        let memory = (needs.memory_type_bits >> ty & 1 == 1)
            .then(|| raw.allocate_memory(&wanted, None).ok())
            .flatten();
        match memory {
            Some(memory) if raw.bind_buffer_memory(buffer, memory, 0).is_ok() => {
                let buffer =
                    wgpu::hal::vulkan::Buffer::from_raw_managed(buffer, memory, 0, needs.size);
                Some(device.create_buffer_from_hal::<Vulkan>(buffer, descriptor))
            }
            _ => {
                raw.destroy_buffer(buffer, None);
                memory
                    .into_iter()
                    .for_each(|memory| raw.free_memory(memory, None));
                None
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use guanaco_gpu::{Download, Launch};
    use vk::MemoryPropertyFlags as Flags;

    use super::*;
    use crate::kernel::Pipeline;
    use crate::queue::tests::{adapter, queue};
    use crate::stream::{Stream, counting_kernel};

    #[test]
    fn an_integrated_device_uses_every_heap_once_and_a_card_only_its_own() {
        const GIB: u64 = 1 << 30;
        let heaps = [16 * GIB, GIB / 2, WINDOW_BYTES].map(|size| vk::MemoryHeap {
            size,
            ..Default::default()
        });
        let host = Flags::HOST_VISIBLE | Flags::HOST_COHERENT;
        let types = [
            (0, Flags::PROTECTED),
            (0, host),
            (1, Flags::DEVICE_LOCAL),
            (2, Flags::DEVICE_LOCAL | host),
            (0, host | Flags::HOST_CACHED),
        ];
        let types = types.map(|(heap_index, property_flags)| vk::MemoryType {
            heap_index,
            property_flags,
        });
        let memory = vk::PhysicalDeviceMemoryProperties::default()
            .memory_heaps(&heaps)
            .memory_types(&types);
        let own = Heap {
            ty: 2,
            total: GIB / 2,
            free: Some(5),
        };
        assert_eq!(
            usable(&memory, Some(&[9, 5, 1]), true),
            [
                own,
                Heap {
                    ty: 1,
                    total: 16 * GIB,
                    free: Some(9)
                }
            ]
        );
        assert_eq!(usable(&memory, None, false), [Heap { free: None, ..own }]);
    }

    #[test]
    #[ignore = "needs a device"]
    fn a_kernel_can_use_a_buffer_from_any_heap() {
        let queue = queue();
        let counting = Pipeline::compile(&queue, &counting_kernel(), None).unwrap();
        let mut stream = Stream::new(&queue, &counting, 0, 16).unwrap();
        for heap in heaps(&adapter().raw) {
            let descriptor = crate::device::storage("data", 16);
            let buffer = crate::device::Buffer::plain(
                allocate(&queue.device, heap.ty, &descriptor).unwrap(),
            );
            queue.clear(&buffer).unwrap();
            let (kernels, mut bytes) = ([counting.bind(&queue, &[], &[&buffer]).unwrap()], [9; 4]);
            let launches = [Launch {
                kernel: 0,
                grid: [1; 3],
            }; 3];
            let mut downloads = [Download {
                buffer: &buffer,
                offset: 0,
                bytes: &mut bytes,
            }];
            stream
                .step(&queue, &[(&[], &launches)], &kernels, &mut downloads)
                .unwrap();
            assert_eq!(bytes, [3, 0, 0, 0]);
        }
    }
}
