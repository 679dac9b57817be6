//! Finding the machine's devices and asking what they can do.

#![allow(unsafe_code)]

use std::ffi::c_int;
use std::fmt;

use guanaco_check::{OpenedDevice, SelfChecking};
use guanaco_gpu::Gpu;
use guanaco_graph::{Backend, DeviceError, DeviceKind};

use crate::driver::{self, Driver};
use crate::library::text_of;
use crate::{Architecture, Cuda, Target, Vendor, graph_check, graphs, overlap};

/// A device that has not been opened.
#[derive(Clone)]
pub struct Adapter {
    name: String,
    model: String,
    is_integrated: bool,
    pci_address: String,
    pub(crate) has_watchdog: bool,
    pub(crate) driver: &'static Driver,
    pub(crate) raw: c_int,
    pub(crate) architecture: Architecture,
    pub(crate) target: Target,
    pub(crate) max_threads: u32,
    /// What a kernel gets without asking for more.
    pub(crate) default_shared_bytes: u32,
}

/// Empty on a machine with neither driver. A device is listed even if there is no compiler for it.
pub fn adapters() -> Vec<Adapter> {
    Vendor::ALL
        .into_iter()
        .flat_map(devices)
        .flatten()
        .collect()
}

/// The name of each device that does not answer, or whose driver is installed and does not start,
/// and why.
pub fn broken_drivers() -> impl Iterator<Item = (String, String)> {
    Vendor::ALL
        .into_iter()
        .flat_map(devices)
        .filter_map(Result::err)
}

fn devices(vendor: Vendor) -> Vec<Result<Adapter, (String, String)>> {
    let broken = |ordinal: c_int, why| (format!("{}{ordinal}", vendor.name()), why);
    let driver = match Driver::get(vendor) {
        Ok(Some(driver)) => driver,
        Ok(None) => return vec![],
        Err(why) => return vec![Err(broken(0, format!("its driver does not start: {why}")))],
    };
    let unanswered = |ordinal, status| {
        broken(
            ordinal,
            format!("it does not answer: {}", driver.describe(status)),
        )
    };
    let mut count = 0;
    // SAFETY: `count` is valid to write.
    let status = unsafe { (driver.device_count)(&mut count) };
    if status != 0 {
        return vec![Err(unanswered(0, status))];
    }
    (0..count)
        .map(|ordinal| Adapter::ask(driver, ordinal).map_err(|status| unanswered(ordinal, status)))
        .collect()
}

impl Adapter {
    /// An error is the driver's status.
    fn ask(driver: &'static Driver, ordinal: c_int) -> Result<Self, c_int> {
        let (vendor, mut raw, mut model) = (driver.vendor, 0, [0u8; 256]);
        // SAFETY: both are valid to write, the name for the length given.
        let status = unsafe {
            match (driver.device)(&mut raw, ordinal) {
                0 => (driver.device_name)(model.as_mut_ptr().cast(), 255, raw),
                failure => failure,
            }
        };
        if status != 0 {
            return Err(status);
        }
        let answer = |attribute| {
            let mut value = 0;
            // SAFETY: `value` is valid to write.
            let status = unsafe { (driver.device_attribute)(&mut value, attribute, raw) };
            (status == 0).then_some(value.max(0) as u32)
        };
        let attribute = |attribute| answer(attribute).unwrap_or(0);
        let level = 10 * attribute(driver::DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)
            + attribute(driver::DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
        let architecture = match (vendor, level) {
            (Vendor::Musa, 0) => Architecture::DEFAULT_MUSA,
            _ => Architecture { vendor, level },
        };
        let default_shared_bytes = attribute(driver::DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK);
        let [domain, bus, device] = [
            driver::DEVICE_ATTRIBUTE_PCI_DOMAIN_ID,
            driver::DEVICE_ATTRIBUTE_PCI_BUS_ID,
            driver::DEVICE_ATTRIBUTE_PCI_DEVICE_ID,
        ]
        .map(attribute);
        Ok(Self {
            pci_address: format!("{domain:04x}:{bus:02x}:{device:02x}"),
            name: format!("{}{ordinal}", vendor.name()),
            model: text_of(&model),
            is_integrated: attribute(driver::DEVICE_ATTRIBUTE_INTEGRATED) != 0,
            has_watchdog: answer(driver::DEVICE_ATTRIBUTE_KERNEL_EXEC_TIMEOUT) != Some(0),
            driver,
            raw,
            architecture,
            target: Target {
                warp: attribute(driver::DEVICE_ATTRIBUTE_WARP_SIZE),
                ptx: vendor == Vendor::Cuda,
                level: architecture.level,
                multiprocessors: attribute(driver::DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT),
                shared_bytes: default_shared_bytes.max(attribute(
                    driver::DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN,
                )),
            },
            max_threads: attribute(driver::DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK),
            default_shared_bytes,
        })
    }

    /// What `-dev` calls it.
    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn description(&self) -> String {
        let version = match (self.driver.vendor, self.driver.version) {
            (Vendor::Cuda, version) => format!("{}.{}", version / 1000, version % 1000 / 10),
            (Vendor::Musa, version) => version.to_string(),
        };
        format!("{}, {}, driver {version}", self.model, self.architecture)
    }

    pub fn kind(&self) -> DeviceKind {
        if self.is_integrated {
            DeviceKind::Integrated
        } else {
            DeviceKind::Discrete
        }
    }

    pub fn vendor(&self) -> Vendor {
        self.driver.vendor
    }

    /// Domain, bus and device, as in `0000:01:00`.
    pub fn pci_address(&self) -> &str {
        &self.pci_address
    }

    /// Fails if the compiler or the driver cannot run a trivial kernel, so that another API can
    /// take the card.
    pub fn open(&self) -> Result<Box<dyn Backend>, DeviceError> {
        let adapter = self.clone();
        Ok(Box::new(SelfChecking::open(move || {
            adapter.open_kernel_sets()
        })?))
    }

    fn open_kernel_sets(&self) -> Result<OpenedDevice, DeviceError> {
        let mut device = self.device()?;
        if let Some(why) = graph_check::check(&device)? {
            // The fault may have left a sticky error in the context.
            drop(device);
            device = Cuda {
                graphs: None,
                ..self.device()?
            };
            device.fallbacks.add(graphs::fallback(
                self,
                format!("its self-check failed: {why}"),
            ));
        }
        if let Some(why) = graph_check::check_overlap(&device) {
            let (graphs, fallbacks) = (device.graphs, device.fallbacks.clone());
            drop(device);
            fallbacks.add(overlap::fallback(
                self,
                format!("its self-check failed: {why}"),
            ));
            device = Cuda {
                graphs,
                overlap: None,
                fallbacks,
                ..self.device()?
            };
        }
        let (fallbacks, compiler) = (device.fallbacks.clone(), device.compiler.identity());
        let overhead = device
            .graphs
            .map_or(0, |_| graphs::Budget::of(self.driver).bytes);
        let gpu = Gpu::from_environment(device)?
            .with_fallbacks(fallbacks)
            .with_overhead(overhead);
        Ok(OpenedDevice::of_gpu(gpu, &compiler))
    }

    /// The bare device, with no self-check.
    pub fn device(&self) -> Result<Cuda, DeviceError> {
        Cuda::new(self)
    }

    pub(crate) fn unsupported(&self, what: impl fmt::Display) -> DeviceError {
        DeviceError::Unsupported {
            device: self.name.clone(),
            what: what.to_string(),
        }
    }
}

impl fmt::Debug for Adapter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.name, self.description())
    }
}
