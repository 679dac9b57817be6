//! Metal, Vulkan and DX12 devices.

mod adapter;
mod capabilities;
mod device;
mod kernel;
mod native;
mod pipeline_cache;
mod queue;
mod stream;

pub use adapter::{Adapter, VISIBLE_VARIABLE, adapters, visible_adapters};
pub use device::Wgpu;
