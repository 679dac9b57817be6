//! The kernels of `guanaco-gpu` on a device, in the ways that `check-ops` does not run them.

mod capabilities;
mod faults;
mod small_bindings;
mod submissions;

use guanaco_check::{Case, Outcome};
use guanaco_gpu::{Capabilities, Gpu};
use guanaco_graph::Backend;
use guanaco_wgpu::Wgpu;

fn device() -> Wgpu {
    let name =
        std::env::var("GUANACO_TEST_DEVICE").expect("run this under `tools/with-device vulkan`");
    guanaco_wgpu::adapters()
        .into_iter()
        .find(|adapter| adapter.name() == name)
        .unwrap()
        .device()
        .unwrap()
}

fn gpu_with(change: impl Fn(Capabilities) -> Capabilities) -> Gpu<Wgpu> {
    let gpu = Gpu::new(device());
    let capabilities = change(gpu.capabilities());
    gpu.with_capabilities(capabilities)
}

fn failures(device: &dyn Backend, cases: &[Case]) -> Vec<String> {
    assert!(!cases.is_empty());
    let failure = |case: &Case| match case.test(device) {
        Outcome::Ok(()) => None,
        Outcome::Failed(why) | Outcome::Unsupported(why) => Some(format!("{case}: {why}")),
    };
    cases.iter().filter_map(failure).collect()
}
