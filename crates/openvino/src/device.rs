//! The devices that the runtime offers, and how each kind is driven.

use guanaco_graph::DeviceKind;

use crate::error::{Error, Result};
use crate::runtime::Core;

pub const PREFIX: &str = "OPENVINO";

/// How a kind of device differs from the others. Tests give the CPU plugin another kind's traits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Profile {
    /// Matmuls and attention run in f16.
    pub computes_in_f16: bool,
    /// It can run them in f32 instead.
    pub supports_f32: bool,
    /// An f16 cache is held as f16. The CPU plugin would widen all of it in every step.
    pub has_f16_kv_cache: bool,
    /// State is allocated by the device's remote context.
    pub has_context: bool,
    /// The fused kernel takes a layer's three matrices in one form, with whole zero points.
    pub needs_uniform_experts: bool,
    pub needs_static_shapes: bool,
}

impl Profile {
    pub const CPU: Self = Self {
        computes_in_f16: false,
        supports_f32: false,
        has_f16_kv_cache: false,
        has_context: false,
        needs_uniform_experts: false,
        needs_static_shapes: false,
    };
    pub const GPU: Self = Self {
        computes_in_f16: true,
        supports_f32: true,
        has_f16_kv_cache: true,
        has_context: true,
        needs_uniform_experts: true,
        needs_static_shapes: false,
    };
    pub const NPU: Self = Self {
        computes_in_f16: true,
        has_f16_kv_cache: true,
        needs_static_shapes: true,
        ..Self::CPU
    };
}

#[derive(Clone, Debug)]
pub struct Device {
    /// What `-dev` calls it.
    pub name: String,
    /// What the runtime calls it, such as `GPU.1`.
    pub plugin: String,
    pub description: String,
    /// The runtime's build, and what its plugin tells of the driver.
    pub driver: String,
    pub kind: DeviceKind,
    pub profile: Profile,
    pub(crate) total_bytes: Option<u64>,
}

/// Our name for the device that llama.cpp's variable asks for. It comes first, as it does there.
pub fn requested() -> Option<&'static str> {
    requested_plugin().map(|_| "OPENVINO0")
}

fn requested_plugin() -> Option<String> {
    let name = std::env::var_os("GGML_OPENVINO_DEVICE").filter(|name| !name.is_empty())?;
    Some(name.to_string_lossy().into())
}

/// Loads the runtime.
pub fn devices() -> Result<Vec<Device>> {
    let core = Core::shared()?;
    let plugins = in_order(core.devices()?, requested_plugin().as_deref())?;
    let describe = |(index, plugin): (usize, String)| {
        Device::new(index, &plugin, core.version(), |key| {
            core.property(&plugin, key).ok()
        })
    };
    Ok(plugins.into_iter().enumerate().map(describe).collect())
}

fn in_order(mut present: Vec<String>, requested: Option<&str>) -> Result<Vec<String>> {
    let Some(name) = requested else {
        return Ok(present);
    };
    // The runtime numbers a plugin's devices only if it has several.
    let plain = |name: &str| name.trim_end_matches(".0").to_ascii_uppercase();
    let Some(index) = present
        .iter()
        .position(|plugin| plain(plugin) == plain(name))
    else {
        return Err(Error::UnknownDevice {
            name: name.into(),
            present,
        });
    };
    present[..=index].rotate_right(1);
    Ok(present)
}

impl Device {
    fn new(
        index: usize,
        plugin: &str,
        version: &str,
        property: impl Fn(&str) -> Option<String>,
    ) -> Self {
        let family = plugin.split('.').next().unwrap_or(plugin);
        let total = property(&format!("{family}_DEVICE_TOTAL_MEM_SIZE"));
        let total_bytes = total
            .and_then(|bytes| bytes.parse().ok())
            .filter(|&bytes| bytes > 0);
        // Placement gives the system's memory to whatever is not discrete.
        let has_own_memory =
            total_bytes.is_some() && property("DEVICE_TYPE").as_deref() == Some("discrete");
        let kind = if has_own_memory {
            DeviceKind::Discrete
        } else {
            DeviceKind::Integrated
        };
        let (kind, profile) = match family {
            "CPU" => (DeviceKind::Software, Profile::CPU),
            "NPU" => (kind, Profile::NPU),
            _ => (kind, Profile::GPU),
        };
        let hardware = property("FULL_DEVICE_NAME").unwrap_or_else(|| "unnamed".into());
        let release = version.split('-').next().unwrap_or(version);
        Self {
            name: format!("{PREFIX}{index}"),
            plugin: plugin.into(),
            description: format!("{}, as {plugin} of OpenVINO {release}", hardware.trim()),
            driver: format!(
                "{version} {}",
                property(&format!("{family}_DRIVER_VERSION")).unwrap_or_default()
            ),
            kind,
            profile,
            total_bytes,
        }
    }

    pub(crate) fn is_npu(&self) -> bool {
        self.plugin.starts_with("NPU")
    }

    pub(crate) fn is_cpu(&self) -> bool {
        self.plugin == "CPU"
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_requested_device_comes_first_or_is_an_error() {
        let order = |name| {
            in_order(
                ["CPU", "GPU.0", "GPU.1", "NPU"].map(Into::into).into(),
                name,
            )
        };
        assert_eq!(order(None).unwrap(), ["CPU", "GPU.0", "GPU.1", "NPU"]);
        assert_eq!(
            order(Some("gpu")).unwrap(),
            ["GPU.0", "CPU", "GPU.1", "NPU"]
        );
        assert_eq!(
            order(Some("GPU.1")).unwrap(),
            ["GPU.1", "CPU", "GPU.0", "NPU"]
        );
        let error = order(Some("GPU.2")).unwrap_err().to_string();
        assert!(
            error.ends_with("GPU.2, but OpenVINO has only CPU, GPU.0, GPU.1, NPU"),
            "{error}"
        );
    }

    #[test]
    fn only_a_discrete_device_that_reports_memory_has_its_own() {
        let gpu = |kind: &str, memory: &str| {
            let device = Device::new(1, "GPU.1", "2026.4.1-7", |key| match key {
                "DEVICE_TYPE" => Some(kind.into()),
                "GPU_DEVICE_TOTAL_MEM_SIZE" => Some(memory.into()),
                _ => None,
            });
            (device.kind, device.total_bytes)
        };
        assert_eq!(gpu("discrete", "4096"), (DeviceKind::Discrete, Some(4096)));
        assert_eq!(
            gpu("integrated", "4096"),
            (DeviceKind::Integrated, Some(4096))
        );
        assert_eq!(gpu("discrete", "0"), (DeviceKind::Integrated, None));
    }
}
