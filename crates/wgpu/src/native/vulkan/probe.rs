//! Asks the driver whether it accepts a kernel.
//!
//! wgpu gives up the whole device when Vulkan fails to create a pipeline. So a kernel that this
//! driver has not accepted before is first compiled one level down, where a failure is only an
//! error.

use std::borrow::Cow;

use guanaco_files::DiskCache;
use guanaco_gpu::Source;
use wgpu::hal::api::Vulkan;
use wgpu::hal::{self, Device as _, ShaderInput};

/// Each entry is only a checksum of 16 bytes.
const ACCEPTED_BYTES: u64 = 16 * 2048;

/// `spirv` is the kernel's translation, if that is not left to wgpu.
pub fn try_pipeline(
    device: &wgpu::Device,
    source: &Source,
    spirv: Option<&[u32]>,
    entries: &[wgpu::BindGroupLayoutEntry],
) -> Result<(), String> {
    let info = device.adapter_info();
    // SAFETY: The handle only makes and destroys objects that wgpu never sees.
    let Some(hal) = (unsafe { device.as_hal::<Vulkan>() }) else {
        return Ok(());
    };
    let accepted = DiskCache::of_user("vulkan-accepted", ACCEPTED_BYTES);
    let key = format!(
        "{} {} {}\n{}",
        env!("CARGO_PKG_VERSION"),
        info.name,
        info.driver_info,
        source.wgsl
    );
    if accepted
        .as_ref()
        .is_some_and(|accepted| accepted.read(&key).is_some())
    {
        return Ok(());
    }
    let input = match spirv {
        Some(words) => ShaderInput::SpirV(words),
        None => {
            let (module, info) = super::spirv::parse(&source.wgsl)?;
            ShaderInput::Naga(hal::NagaShader {
                module: Cow::Owned(module),
                info,
                debug_source: None,
            })
        }
    };
    create(&hal, input, "main", entries)
        .map_err(|error| format!("the driver rejected it: {error}"))?;
    let _ = accepted.map(|accepted| accepted.write(&key, &[]));
    Ok(())
}

fn create(
    device: &hal::vulkan::Device,
    input: ShaderInput,
    entry_point: &str,
    entries: &[wgpu::BindGroupLayoutEntry],
) -> Result<(), Box<dyn std::error::Error>> {
    let label = None;
    let module = hal::ShaderModuleDescriptor {
        label,
        runtime_checks: wgpu::ShaderRuntimeChecks::unchecked(),
    };
    let group = hal::BindGroupLayoutDescriptor {
        label,
        flags: hal::BindGroupLayoutFlags::empty(),
        entries,
    };
    // SAFETY: The module has passed wgpu's validation, and the layout is the one that it was
    // written for. Nothing is dispatched, and each object is destroyed once, after those that were
    // made from it.
    unsafe {
        let module = device.create_shader_module(&module, input)?;
        let made = device.create_bind_group_layout(&group).and_then(|group| {
            let (flags, bind_group_layouts) = (hal::PipelineLayoutFlags::empty(), &[Some(&group)]);
            let layout = hal::PipelineLayoutDescriptor {
                label,
                flags,
                bind_group_layouts,
                immediate_size: 0,
            };
            let made = device.create_pipeline_layout(&layout).map(|layout| {
                let stage = hal::ProgrammableStage {
                    module: &module,
                    entry_point,
                    constants: &Default::default(),
                    zero_initialize_workgroup_memory: false,
                };
                let pipeline = hal::ComputePipelineDescriptor {
                    label,
                    layout: &layout,
                    stage,
                    cache: None,
                };
                let made = device.create_compute_pipeline(&pipeline);
                let made = made.map(|pipeline| device.destroy_compute_pipeline(pipeline));
                device.destroy_pipeline_layout(layout);
                made
            });
            device.destroy_bind_group_layout(group);
            made
        });
        device.destroy_shader_module(module);
        Ok(made??)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kernel::Pipeline;
    use crate::stream::counting_kernel;

    /// Mesa refuses a module that lacks the entry point, as it does one that it cannot compile.
    #[test]
    #[ignore = "needs a device"]
    fn a_pipeline_that_the_driver_refuses_leaves_the_device_alive() {
        let queue = crate::queue::tests::queue();
        if !queue.device.adapter_info().name.contains("llvmpipe") {
            return;
        }
        let wgsl = "enable wgpu_cooperative_matrix;
            @compute @workgroup_size(1) fn other(@builtin(local_invocation_index) thread: u32) {}";
        let words = super::super::translate_if_needed(&queue.device, wgsl)
            .unwrap()
            .unwrap();
        // SAFETY: As in `try_pipeline`.
        let hal = unsafe { queue.device.as_hal::<Vulkan>() }.unwrap();
        create(&hal, ShaderInput::SpirV(&words), "other", &[]).unwrap();
        drop(hal);

        let refused = Pipeline::compile(
            &queue,
            &Source {
                wgsl: wgsl.into(),
                ..counting_kernel()
            },
            None,
        );
        let message = refused.err().unwrap().to_string();
        assert!(
            message.contains("cannot run the kernel count_passes: the driver rejected it"),
            "{message}"
        );
        Pipeline::compile(&queue, &counting_kernel(), None).unwrap();
    }
}
