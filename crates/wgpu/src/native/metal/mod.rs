//! Metal's working set, its watchdog, its subgroups, and weights without a copy.

mod residency;

use std::ffi::c_void;
use std::ops::Range;
use std::ptr::NonNull;

use guanaco_gpu::Capabilities;
use guanaco_quant::Tensor;
use objc2_metal::{MTLDevice, MTLGPUFamily, MTLResourceOptions};
use wgpu::hal::api::Metal;

pub use self::residency::{Residency, Resident};
use super::Memory;
use super::pages::Pages;

const PAGE_BYTES: usize = if cfg!(target_arch = "aarch64") {
    16 << 10
} else {
    4 << 10
};

/// The slowest of Apple's GPUs, the M1's, does this in about a tenth of a second.
const APPLE_SUBMISSION_FLOPS: u64 = 100_000_000_000;

/// macOS aborts a command buffer that keeps the display waiting, unless this variable is set when
/// the driver loads. The environment can be changed soundly only while there is one thread, so this
/// runs before `main`.
#[used]
#[unsafe(link_section = "__DATA,__mod_init_func,mod_init_funcs")]
static RELAX_WATCHDOG: extern "C" fn() = {
    extern "C" fn relax() {
        const VARIABLE: &str = "AGX_RELAX_CDM_CTXSTORE_TIMEOUT";
        if std::env::var_os(VARIABLE).is_none() {
            // SAFETY: The loader runs initialisers one at a time, before the program can start a
            // thread.
            unsafe { std::env::set_var(VARIABLE, "1") };
        }
    }
    relax
};

fn is_apple_silicon(adapter: &wgpu::Adapter) -> bool {
    // SAFETY: The handle is only queried.
    let adapter = unsafe { adapter.as_hal::<Metal>() };
    adapter.is_some_and(|adapter| adapter.raw_device().supportsFamily(MTLGPUFamily::Apple7))
}

pub fn submission_flops(adapter: &wgpu::Adapter) -> Option<u64> {
    is_apple_silicon(adapter).then_some(APPLE_SUBMISSION_FLOPS)
}

/// wgpu reports one range of subgroups for all Macs, and matrices on those of AMD and Intel, which
/// have no hardware for them.
pub fn refine(adapter: &wgpu::Adapter, reported: Capabilities) -> Capabilities {
    if is_apple_silicon(adapter) {
        Capabilities {
            subgroups: reported.subgroups.map(|_| [32; 2]),
            packs_weights: false,
            ..reported
        }
    } else {
        Capabilities {
            coopmat_size: None,
            ..reported
        }
    }
}

pub fn memory(adapter: &wgpu::Adapter) -> Option<Memory> {
    // SAFETY: The handle is only queried.
    let adapter = unsafe { adapter.as_hal::<Metal>() }?;
    let total = adapter.raw_device().recommendedMaxWorkingSetSize();
    let allocated = adapter.raw_device().currentAllocatedSize() as u64;
    Some(Memory {
        total: Some(total),
        free: Some(total.saturating_sub(allocated)),
        dedicated: 0,
    })
}

/// A buffer of at most `limit` bytes over the pages that hold `bytes`, and where they start in it.
pub fn import(
    device: &wgpu::Device,
    tensor: &Tensor,
    bytes: Range<usize>,
    limit: u64,
) -> Option<(wgpu::Buffer, u32)> {
    let bytes = tensor.mapped()?.get(bytes)?;
    let pages = Pages::around(bytes.as_ptr().addr(), bytes.len(), PAGE_BYTES)?;
    // SAFETY: The handle only makes a buffer.
    let metal = unsafe { device.as_hal::<Metal>() }?.raw_device().clone();
    if !metal.hasUnifiedMemory() || pages.bytes as u64 > limit {
        return None;
    }
    let start = NonNull::new(bytes.as_ptr().wrapping_sub(pages.offset).cast_mut())?;
    // The buffer holds this block, and so the mapping. wgpu holds the buffer until its last command
    // has ended.
    let owner = tensor.clone();
    let release = block2::RcBlock::new(move |_: NonNull<c_void>, _: usize| {
        let _ = &owner;
    });
    // SAFETY: A mapped tensor's pages are mapped whole while it lives. No kernel writes such a
    // buffer, and its usage admits no copy into it. The block holds only a `Tensor`, which any
    // thread may drop.
    let raw = unsafe {
        metal.newBufferWithBytesNoCopy_length_options_deallocator(
            start.cast(),
            pages.bytes,
            MTLResourceOptions::StorageModeShared,
            Some(&release),
        )
    }?;
    let descriptor = wgpu::BufferDescriptor {
        label: Some(tensor.name()),
        size: pages.bytes as u64,
        usage: wgpu::BufferUsages::STORAGE | wgpu::BufferUsages::COPY_SRC,
        mapped_at_creation: false,
    };
    // SAFETY: The buffer is this device's, as long as described, and initialised, so wgpu does not
    // zero it.
    let buffer = unsafe {
        device.create_buffer_from_hal::<Metal>(
            wgpu::hal::metal::Device::buffer_from_raw(raw),
            &descriptor,
        )
    };
    Some((buffer, pages.offset as u32))
}
