//! Finding the machine's devices and naming them.

use std::sync::Mutex;

use guanaco_check::{OpenedDevice, SelfChecking};
use guanaco_gpu::Gpu;
use guanaco_graph::{Backend, DeviceError, DeviceKind};
use wgpu::{Backend as Api, DeviceType};

use crate::Wgpu;

/// llama.cpp's: the Vulkan devices to use, by their numbers in the loader's list.
pub const VISIBLE_VARIABLE: &str = "GGML_VK_VISIBLE_DEVICES";

/// A device that has not been opened.
#[derive(Clone, Debug)]
pub struct Adapter {
    name: String,
    pub(crate) raw: wgpu::Adapter,
}

/// Real devices come first. On Windows a card is listed twice, under Vulkan and then under DX12.
pub fn adapters() -> Vec<Adapter> {
    visible_adapters().unwrap_or_default()
}

/// An error says what is wrong with [`VISIBLE_VARIABLE`]. Each call starts the drivers afresh, so
/// that a device that was lost can be opened again.
pub fn visible_adapters() -> Result<Vec<Adapter>, String> {
    let instance = wgpu::Instance::new(wgpu::InstanceDescriptor {
        // Debug builds too leave the drivers' validation off, unless WGPU_VALIDATION=1.
        flags: wgpu::InstanceFlags::empty().with_env(),
        ..wgpu::InstanceDescriptor::new_without_display_handle()
    });
    let mut found = pollster::block_on(instance.enumerate_adapters(wgpu::Backends::PRIMARY));
    if let Some(list) = std::env::var_os(VISIBLE_VARIABLE) {
        let vulkan: Vec<_> = found
            .extract_if(.., |raw| raw.get_info().backend == Api::Vulkan)
            .collect();
        found.extend(listed(&vulkan, &list.to_string_lossy())?);
    }
    let named = name_in_order(found, |raw| {
        let info = raw.get_info();
        (info.backend, info.device_type)
    });
    Ok(named
        .into_iter()
        .map(|(name, raw)| Adapter { name, raw })
        .collect())
}

/// With no devices any list will do, so that one launch line serves machines with and without a
/// GPU.
fn listed<T: Clone>(devices: &[T], list: &str) -> Result<Vec<T>, String> {
    let mut indices = vec![];
    for word in list
        .split([',', ' '])
        .filter(|word| !word.is_empty() && !devices.is_empty())
    {
        match word.parse::<usize>() {
            Ok(index) if indices.contains(&index) => {}
            Ok(index) if index < devices.len() => indices.push(index),
            _ => {
                let last = devices.len() - 1;
                return Err(format!(
                    "{VISIBLE_VARIABLE} has {word}, but Vulkan's devices are numbered 0 to {last}"
                ));
            }
        }
    }
    Ok(indices
        .into_iter()
        .map(|index| devices[index].clone())
        .collect())
}

fn name_in_order<T>(
    mut found: Vec<T>,
    class: impl Fn(&T) -> (Api, DeviceType),
) -> Vec<(String, T)> {
    found.sort_by_key(|adapter| {
        let (api, ty) = class(adapter);
        (ty == DeviceType::Cpu, api == Api::Dx12)
    });
    let mut counts = [0; 3];
    let name = |adapter| {
        let (prefix, count) = match class(&adapter).0 {
            Api::Metal => ("MTL", &mut counts[0]),
            Api::Dx12 => ("DX12", &mut counts[1]),
            _ => ("Vulkan", &mut counts[2]),
        };
        *count += 1;
        (format!("{prefix}{}", *count - 1), adapter)
    };
    found.into_iter().map(name).collect()
}

impl Adapter {
    /// What `-dev` calls it.
    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn description(&self) -> String {
        let info = self.raw.get_info();
        match info.driver_info.lines().next() {
            Some(driver) => format!("{}, driver {}", info.name, driver.trim()),
            None => info.name,
        }
    }

    pub fn kind(&self) -> DeviceKind {
        match self.raw.get_info().device_type {
            DeviceType::DiscreteGpu => DeviceKind::Discrete,
            DeviceType::Cpu => DeviceKind::Software,
            // Where it is unknown whose memory a device uses, the system's is the safer limit.
            DeviceType::IntegratedGpu | DeviceType::VirtualGpu | DeviceType::Other => {
                DeviceKind::Integrated
            }
        }
    }

    pub fn device(&self) -> Result<Wgpu, DeviceError> {
        Wgpu::new(self)
    }

    /// The card's vendor ID, and its address as in `0000:01:00.0`, which is empty if the API does
    /// not tell it.
    pub fn pci(&self) -> (u32, String) {
        let info = self.raw.get_info();
        (info.vendor, info.device_pci_bus_id)
    }

    pub fn open(&self) -> Result<Box<dyn Backend>, DeviceError> {
        let (name, unused) = (self.name.clone(), Mutex::new(Some(self.clone())));
        let hardware = (self.description(), self.pci());
        let open = move || {
            // An adapter does not outlive a reset of its driver, so each later opening finds it
            // anew.
            let adapter = unused.lock().ok().and_then(|mut unused| unused.take());
            // If it has gone, its name is now the next device's.
            let is_same =
                |other: &Self| other.name == name && (other.description(), other.pci()) == hardware;
            let adapter = adapter.or_else(|| adapters().into_iter().find(is_same));
            let gone = || DeviceError::DeviceLost {
                device: name.clone(),
                reason: "it is no longer there".into(),
            };
            adapter.ok_or_else(gone)?.open_kernel_sets()
        };
        Ok(Box::new(SelfChecking::open(open)?))
    }

    fn open_kernel_sets(&self) -> Result<OpenedDevice, DeviceError> {
        // Metal's compiler comes with the system, and has no version of its own.
        let driver = format!(
            "{:?} {:?}",
            self.raw.get_info(),
            sysinfo::System::os_version()
        );
        Ok(OpenedDevice::of_gpu(
            Gpu::from_environment(self.device()?)?,
            &driver,
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_of_visible_devices_picks_and_orders_them() {
        let pick = |list| listed(&['a', 'b', 'c'], list).map(String::from_iter);
        assert_eq!(
            ["2,0", "1 1", ""].map(|list| pick(list).unwrap()),
            ["ca", "b", ""]
        );
        assert!(
            pick("0,3")
                .unwrap_err()
                .ends_with("has 3, but Vulkan's devices are numbered 0 to 2")
        );
        assert_eq!(listed::<char>(&[], "1"), Ok(vec![]));
    }

    #[test]
    fn real_devices_come_first_and_each_api_counts_from_zero() {
        let found = [
            (Api::Dx12, DeviceType::Cpu),
            (Api::Dx12, DeviceType::DiscreteGpu),
            (Api::Vulkan, DeviceType::Cpu),
            (Api::Vulkan, DeviceType::IntegratedGpu),
            (Api::Vulkan, DeviceType::DiscreteGpu),
        ];
        let (names, order): (Vec<_>, Vec<_>) =
            name_in_order((0..5).collect(), |&index: &usize| found[index])
                .into_iter()
                .unzip();
        assert_eq!(names, ["Vulkan0", "Vulkan1", "DX120", "Vulkan2", "DX121"]);
        assert_eq!(order, [3, 4, 1, 2, 0]);
    }
}
