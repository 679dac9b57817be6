//! Compiles kernels with RADV, Mesa's driver for AMD's GPUs, and asks for their statistics. With
//! `RADV_FORCE_FAMILY` set, it has a device that can do nothing else.
#![allow(unsafe_code)]

use ash::{khr, vk};
use guanaco_gpu::Source;
use naga::back::spv;
use naga::proc::{BoundsCheckPolicies, BoundsCheckPolicy};
use naga::valid::{self, ValidationFlags, Validator};
use serde_json::{Map, Value};

use crate::Result;

/// Nothing is destroyed, since the process ends when its kernels are compiled.
pub struct Radv {
    device: ash::Device,
    executables: khr::pipeline_executable_properties::Device,
}

impl Radv {
    pub fn open() -> Result<Self> {
        // SAFETY: A Mesa driver's entry point is called as the loader's is, and the library stays
        // loaded. Each call has valid arguments that outlive it.
        unsafe {
            let library = Box::leak(Box::new(libloading::Library::new("libvulkan_radeon.so")?));
            let entry = ash::Entry::from_static_fn(ash::StaticFn {
                get_instance_proc_addr: *library.get(b"vk_icdGetInstanceProcAddr")?,
            });
            let application = vk::ApplicationInfo::default().api_version(vk::API_VERSION_1_3);
            let info = vk::InstanceCreateInfo::default().application_info(&application);
            let instance = entry.create_instance(&info, None)?;
            let physical = instance.enumerate_physical_devices()?;
            let physical = *physical.first().ok_or("RADV has no device")?;

            let queues = [vk::DeviceQueueCreateInfo::default().queue_priorities(&[1.0])];
            let extensions = [khr::pipeline_executable_properties::NAME.as_ptr()];
            let mut features = vk::PhysicalDevicePipelineExecutablePropertiesFeaturesKHR::default()
                .pipeline_executable_info(true);
            let info = vk::DeviceCreateInfo::default()
                .queue_create_infos(&queues)
                .enabled_extension_names(&extensions)
                .push_next(&mut features);
            let device = instance.create_device(physical, &info, None)?;
            let executables = khr::pipeline_executable_properties::Device::new(&instance, &device);
            Ok(Self {
                device,
                executables,
            })
        }
    }

    /// By RADV's names for them, such as `VGPRs`.
    pub fn statistics(&self, source: &Source) -> Result<Map<String, Value>> {
        let (words, device) = (spirv(&source.wgsl)?, &self.device);
        let storage = source.writes.iter();
        let types = [vk::DescriptorType::UNIFORM_BUFFER]
            .into_iter()
            .chain(storage.map(|_| vk::DescriptorType::STORAGE_BUFFER));
        let binding = |(index, ty)| {
            vk::DescriptorSetLayoutBinding::default()
                .binding(index)
                .descriptor_type(ty)
                .descriptor_count(1)
                .stage_flags(vk::ShaderStageFlags::COMPUTE)
        };
        let bindings: Vec<_> = (0..).zip(types).map(binding).collect();
        // SAFETY: naga has validated the module, and the layout is the one that it was written for.
        // All of RADV's statistics are 64-bit integers.
        unsafe {
            let info = vk::DescriptorSetLayoutCreateInfo::default().bindings(&bindings);
            let sets = [device.create_descriptor_set_layout(&info, None)?];
            let info = vk::PipelineLayoutCreateInfo::default().set_layouts(&sets);
            let layout = device.create_pipeline_layout(&info, None)?;
            let info = vk::ShaderModuleCreateInfo::default().code(&words);
            let stage = vk::PipelineShaderStageCreateInfo::default()
                .stage(vk::ShaderStageFlags::COMPUTE)
                .module(device.create_shader_module(&info, None)?)
                .name(c"main");
            let info = vk::ComputePipelineCreateInfo::default()
                .flags(vk::PipelineCreateFlags::CAPTURE_STATISTICS_KHR)
                .stage(stage)
                .layout(layout);
            let pipelines = device
                .create_compute_pipelines(vk::PipelineCache::null(), &[info], None)
                .map_err(|(_, error)| error)?;
            let info = vk::PipelineExecutableInfoKHR::default().pipeline(pipelines[0]);
            let statistics = self.executables.get_pipeline_executable_statistics(&info)?;
            let named = statistics.iter().map(|statistic| {
                let name = statistic.name_as_c_str()?.to_str()?;
                Ok((name.into(), statistic.value.u64.into()))
            });
            named.collect()
        }
    }
}

/// Without run-time checks, as `crates/wgpu` asks for it.
fn spirv(wgsl: &str) -> Result<Vec<u32>> {
    let module = naga::front::wgsl::parse_str(wgsl)?;
    let info =
        Validator::new(ValidationFlags::all(), valid::Capabilities::all()).validate(&module)?;
    let options = spv::Options {
        lang_version: (1, 6),
        fake_missing_bindings: true,
        bounds_check_policies: BoundsCheckPolicies {
            index: BoundsCheckPolicy::Unchecked,
            buffer: BoundsCheckPolicy::Unchecked,
            ..Default::default()
        },
        zero_initialize_workgroup_memory: spv::ZeroInitializeWorkgroupMemoryMode::None,
        force_loop_bounding: false,
        emit_int_div_checks: false,
        ..Default::default()
    };
    Ok(spv::write_vec(&module, &info, &options, None)?)
}
