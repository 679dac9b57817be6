//! Compiling kernels and giving them their arguments.
#![allow(unsafe_code)]

use std::panic::{AssertUnwindSafe, catch_unwind};

use guanaco_gpu::Source;
use guanaco_graph::DeviceError;
use wgpu::{BufferBindingType, BufferUsages};

use crate::native;
use crate::queue::Queue;

pub struct Pipeline {
    raw: wgpu::ComputePipeline,
    layout: wgpu::BindGroupLayout,
}

pub struct Bound {
    pipeline: wgpu::ComputePipeline,
    group: wgpu::BindGroup,
}

impl Pipeline {
    /// A kernel that the translator or the driver rejects is [`DeviceError::Unsupported`].
    pub fn compile(
        queue: &Queue,
        source: &Source,
        cache: Option<&wgpu::PipelineCache>,
    ) -> Result<Self, DeviceError> {
        // naga panics on some modules that it has no translation for.
        catch_unwind(AssertUnwindSafe(|| Self::build(queue, source, cache)))
            .unwrap_or_else(|_| Err(rejected(queue, source, "its translation panicked")))
    }

    fn build(
        queue: &Queue,
        source: &Source,
        cache: Option<&wgpu::PipelineCache>,
    ) -> Result<Self, DeviceError> {
        let (device, label) = (&queue.device, Some(source.name.as_str()));
        let storage = source
            .writes
            .iter()
            .map(|&writes| BufferBindingType::Storage { read_only: !writes });
        let entries: Vec<_> = (0..)
            .zip([BufferBindingType::Uniform].into_iter().chain(storage))
            .map(|(binding, ty)| wgpu::BindGroupLayoutEntry {
                binding,
                visibility: wgpu::ShaderStages::COMPUTE,
                ty: wgpu::BindingType::Buffer {
                    ty,
                    has_dynamic_offset: false,
                    min_binding_size: None,
                },
                count: None,
            })
            .collect();
        let reject = |why: String| rejected(queue, source, &why);
        let spirv = native::translate_if_needed(device, &source.wgsl).map_err(reject)?;
        let module = match &spirv {
            Some(words) => pass_through(queue, source, words)?,
            None => translate(queue, source)?,
        };
        native::try_pipeline(device, source, spirv.as_deref(), &entries).map_err(reject)?;
        queue
            .attempt("a kernel", source.wgsl.len() as u64, || {
                let layout = device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor {
                    label,
                    entries: &entries,
                });
                let groups = device.create_pipeline_layout(&wgpu::PipelineLayoutDescriptor {
                    label,
                    bind_group_layouts: &[Some(&layout)],
                    immediate_size: 0,
                });
                let raw = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
                    label,
                    layout: Some(&groups),
                    module: &module,
                    entry_point: Some("main"),
                    compilation_options: wgpu::PipelineCompilationOptions {
                        zero_initialize_workgroup_memory: false,
                        ..Default::default()
                    },
                    cache,
                });
                Self { raw, layout }
            })
            .map_err(|error| match error {
                DeviceError::Unsupported { what, .. } => {
                    reject(what.trim_start_matches("a kernel: ").into())
                }
                error => error,
            })
    }

    pub fn bind(
        &self,
        queue: &Queue,
        args: &[u32],
        buffers: &[&wgpu::Buffer],
    ) -> Result<Bound, DeviceError> {
        let what = "a kernel's arguments";
        let bytes = size_of_val(args).max(16) as u64;
        let uniform = queue.buffer(what, bytes, BufferUsages::UNIFORM | BufferUsages::COPY_DST)?;
        let entries: Vec<_> = (0..)
            .zip([&uniform].iter().chain(buffers))
            .map(|(binding, buffer)| wgpu::BindGroupEntry {
                binding,
                resource: buffer.as_entire_binding(),
            })
            .collect();
        queue.attempt(what, bytes, || {
            queue
                .raw
                .write_buffer(&uniform, 0, bytemuck::cast_slice(args));
            let descriptor = wgpu::BindGroupDescriptor {
                label: None,
                layout: &self.layout,
                entries: &entries,
            };
            Bound {
                pipeline: self.raw.clone(),
                group: queue.device.create_bind_group(&descriptor),
            }
        })
    }
}

impl Bound {
    pub fn launch(&self, pass: &mut wgpu::ComputePass, [x, y, z]: [u32; 3]) {
        pass.set_pipeline(&self.pipeline);
        pass.set_bind_group(0, &self.group, &[]);
        pass.dispatch_workgroups(x, y, z);
    }
}

fn rejected(queue: &Queue, source: &Source, why: &str) -> DeviceError {
    queue.unsupported(format!("the kernel {}: {why}", source.name))
}

fn pass_through(
    queue: &Queue,
    source: &Source,
    spirv: &[u32],
) -> Result<wgpu::ShaderModule, DeviceError> {
    // Only Metal reads the size from here.
    let entry_points = [wgpu::PassthroughShaderEntryPoint {
        name: "main".into(),
        workgroup_size: (0, 0, 0),
    }];
    let descriptor = wgpu::ShaderModuleDescriptorPassthrough {
        label: Some(&source.name),
        entry_points: entry_points[..].into(),
        spirv: Some(spirv.into()),
        ..Default::default()
    };
    // SAFETY: This is the translation of a `Source` that naga has validated, with the bindings that
    // it declares.
    let create = || unsafe { queue.device.create_shader_module_passthrough(descriptor) };
    queue.attempt("a kernel", size_of_val(spirv) as u64, create)
}

fn translate(queue: &Queue, source: &Source) -> Result<wgpu::ShaderModule, DeviceError> {
    let wgsl = wgpu::ShaderSource::Wgsl(source.wgsl.as_str().into());
    let descriptor = wgpu::ShaderModuleDescriptor {
        label: Some(&source.name),
        source: wgsl,
    };
    let mut messages = vec![];
    let translated = queue.attempt("a kernel", source.wgsl.len() as u64, || {
        let checks = wgpu::ShaderRuntimeChecks::unchecked();
        // SAFETY: A `Source` stays within its buffers, ends its loops and never divides by zero.
        let module = unsafe {
            queue
                .device
                .create_shader_module_trusted(descriptor, checks)
        };
        messages = pollster::block_on(module.get_compilation_info()).messages;
        module
    });
    // The error itself says only that there are messages.
    translated.map_err(|error| match error {
        DeviceError::Unsupported { .. } if !messages.is_empty() => {
            let texts: Vec<_> = messages
                .iter()
                .map(|message| message.message.trim())
                .collect();
            rejected(queue, source, &texts.join("\n"))
        }
        error => error,
    })
}
