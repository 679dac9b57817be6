//! A Vulkan device's properties, and corrections to the capabilities that drivers report.

mod heaps;
mod probe;
mod spirv;

use ash::{amd, khr, vk};
use guanaco_gpu::Capabilities;
use wgpu::hal::api::Vulkan;
use wgpu::hal::vulkan::Adapter;

pub use self::heaps::{allocate_in_other_heap, has_room, memory};
pub use self::probe::try_pipeline;
pub use self::spirv::translate_if_needed;

const AMD: u32 = 0x1002;
const INTEL: u32 = 0x8086;
const QUALCOMM: u32 = 0x5143;
/// AMD's compute units sustain some 30 GFLOP/s or more each, and a GPU has from 2 to about 100 of
/// them.
const FLOPS_PER_COMPUTE_UNIT: u64 = 2_000_000_000;

/// What tells one generation of a vendor's GPUs from another.
#[derive(Clone, Copy, Default)]
struct DeviceProperties {
    vendor: u32,
    driver: vk::DriverId,
    is_discrete: bool,
    min_subgroup: u32,
    has_signed_dot: bool,
    has_mixed_dot: bool,
    has_matrix_conversion: bool,
    /// Only AMD's drivers report it.
    compute_units: u32,
}

impl DeviceProperties {
    fn of(adapter: &wgpu::Adapter) -> Option<Self> {
        let info = adapter.get_info();
        // SAFETY: The handles are only queried.
        let adapter = unsafe { adapter.as_hal::<Vulkan>() }
            .filter(|raw| version(raw) >= vk::API_VERSION_1_1)?;
        let has = |extension| {
            adapter
                .physical_device_capabilities()
                .supports_extension(extension)
        };
        let mut dot = vk::PhysicalDeviceShaderIntegerDotProductProperties::default();
        let mut driver = vk::PhysicalDeviceDriverProperties::default();
        let mut cores = vk::PhysicalDeviceShaderCoreProperties2AMD::default();
        let mut properties = vk::PhysicalDeviceProperties2::default();
        if version(&adapter) >= vk::API_VERSION_1_3 || has(khr::shader_integer_dot_product::NAME) {
            properties = properties.push_next(&mut dot);
        }
        if version(&adapter) >= vk::API_VERSION_1_2 || has(khr::driver_properties::NAME) {
            properties = properties.push_next(&mut driver);
        }
        if has(amd::shader_core_properties2::NAME) {
            properties = properties.push_next(&mut cores);
        }
        let instance = adapter.shared_instance().raw_instance();
        // SAFETY: Vulkan 1.1 has the call, and the device knows the chained structures.
        unsafe {
            instance.get_physical_device_properties2(adapter.raw_physical_device(), &mut properties)
        };
        Some(Self {
            vendor: info.vendor,
            driver: driver.driver_id,
            is_discrete: info.device_type == wgpu::DeviceType::DiscreteGpu,
            min_subgroup: info.subgroup_min_size,
            has_signed_dot: dot.integer_dot_product4x8_bit_packed_signed_accelerated == vk::TRUE,
            has_mixed_dot: dot.integer_dot_product4x8_bit_packed_mixed_signedness_accelerated
                == vk::TRUE,
            has_matrix_conversion: has(c"VK_QCOM_cooperative_matrix_conversion"),
            compute_units: cores.active_compute_unit_count,
        })
    }

    /// Some drivers offer cooperative matrices where they are emulated, or slower than the f32
    /// matmul kernel.
    fn has_fast_coopmat(self) -> bool {
        let is_amd_driver =
            [vk::DriverId::AMD_PROPRIETARY, vk::DriverId::AMD_OPEN_SOURCE].contains(&self.driver);
        match self.vendor {
            // RDNA brought subgroups of 32, and RDNA3 both matrix units and dot products of mixed
            // signs.
            AMD if is_amd_driver => self.min_subgroup == 32 && self.has_mixed_dot,
            // Xe2 dropped subgroups of 8. Of the older GPUs, only integrated ones gain, with
            // Windows's driver.
            INTEL => {
                self.min_subgroup >= 16
                    || (!self.is_discrete && self.driver == vk::DriverId::INTEL_PROPRIETARY_WINDOWS)
            }
            // This extension came with Adreno's matrix units.
            QUALCOMM => self.has_matrix_conversion,
            _ => true,
        }
    }
}

pub fn refine(adapter: &wgpu::Adapter, reported: Capabilities) -> Capabilities {
    let is_real = adapter.get_info().device_type != wgpu::DeviceType::Cpu;
    let properties = DeviceProperties::of(adapter).unwrap_or_default();
    let coopmat_size = reported
        .coopmat_size
        .filter(|_| properties.has_fast_coopmat());
    Capabilities {
        int8_dot: is_real && properties.has_signed_dot,
        coopmat_size,
        ..reported
    }
}

pub fn submission_flops(adapter: &wgpu::Adapter) -> Option<u64> {
    let units = DeviceProperties::of(adapter)?.compute_units;
    (units > 0).then(|| u64::from(units.min(100)) * FLOPS_PER_COMPUTE_UNIT)
}

fn version(adapter: &Adapter) -> u32 {
    let of_device = adapter
        .physical_device_capabilities()
        .properties()
        .api_version;
    of_device.min(adapter.shared_instance().instance_api_version())
}

#[cfg(test)]
mod tests {
    use vk::DriverId as Id;

    use super::*;

    #[test]
    fn matrices_are_trusted_only_where_there_are_units_for_them() {
        let card = |vendor, driver, min_subgroup| DeviceProperties {
            vendor,
            driver,
            min_subgroup,
            is_discrete: true,
            ..Default::default()
        };
        let rdna3 = |driver| DeviceProperties {
            has_mixed_dot: true,
            ..card(AMD, driver, 32)
        };
        let adreno = card(QUALCOMM, Id::QUALCOMM_PROPRIETARY, 64);
        for (name, properties, trusted) in [
            ("Vega", card(AMD, Id::AMD_PROPRIETARY, 64), false),
            ("RDNA2", card(AMD, Id::AMD_PROPRIETARY, 32), false),
            ("RDNA2 on AMDVLK", card(AMD, Id::AMD_OPEN_SOURCE, 32), false),
            ("RDNA3", rdna3(Id::AMD_PROPRIETARY), true),
            ("RDNA3 on AMDVLK", rdna3(Id::AMD_OPEN_SOURCE), true),
            ("RADV", card(AMD, Id::MESA_RADV, 32), true),
            (
                "Arc A770",
                card(INTEL, Id::INTEL_PROPRIETARY_WINDOWS, 8),
                false,
            ),
            (
                "Arc B580",
                card(INTEL, Id::INTEL_OPEN_SOURCE_MESA, 16),
                true,
            ),
            ("older Adreno", adreno, false),
            (
                "newer Adreno",
                DeviceProperties {
                    has_matrix_conversion: true,
                    ..adreno
                },
                true,
            ),
            ("NVIDIA", card(0x10de, Id::NVIDIA_PROPRIETARY, 32), true),
        ] {
            assert_eq!(properties.has_fast_coopmat(), trusted, "{name}");
        }
    }
}
