//! What only Vulkan needs, for the systems that lack it.

pub fn has_room(_adapter: &wgpu::Adapter, _bytes: u64) -> bool {
    true
}

pub fn allocate_in_other_heap(
    _adapter: &wgpu::Adapter,
    _device: &wgpu::Device,
    _descriptor: &wgpu::BufferDescriptor,
) -> Option<wgpu::Buffer> {
    None
}

pub fn translate_if_needed(
    _device: &wgpu::Device,
    _wgsl: &str,
) -> Result<Option<Vec<u32>>, String> {
    Ok(None)
}

pub fn try_pipeline(
    _device: &wgpu::Device,
    _source: &guanaco_gpu::Source,
    _spirv: Option<&[u32]>,
    _entries: &[wgpu::BindGroupLayoutEntry],
) -> Result<(), String> {
    Ok(())
}
