//! The list of backends.

use guanaco_cpu::Cpu;
use guanaco_cuda::Vendor;
use guanaco_graph::{Backend, DeviceError, DeviceKind, Reference};
use guanaco_placement::{BackendFamily, Catalog, DeviceInfo, Devices, PlacementError};

use super::error::LoadError;
use super::openvino;

/// The best first: of two backends that find the same card, the earlier gets it.
pub const CATALOG: Catalog = Catalog(&[
    BackendFamily {
        prefixes: &["CUDA", "MUSA"],
        is_automatic: true,
        find: cuda_devices,
    },
    BackendFamily {
        prefixes: &["MTL", "Vulkan", "DX12"],
        is_automatic: true,
        find: wgpu_devices,
    },
    BackendFamily {
        prefixes: &[guanaco_openvino::PREFIX],
        is_automatic: false,
        find: openvino::find,
    },
    BackendFamily {
        prefixes: &["CPU"],
        is_automatic: false,
        find: || host("CPU", || Ok(Box::new(Cpu::new()?))),
    },
    BackendFamily {
        prefixes: &["reference"],
        is_automatic: false,
        find: || host("reference", || Ok(Box::new(Reference))),
    },
]);

/// A driver that does not start is listed too, so that skipping it is reported.
fn cuda_devices() -> Vec<DeviceInfo> {
    let found = |adapter: guanaco_cuda::Adapter| DeviceInfo {
        name: adapter.name().into(),
        description: adapter.description(),
        kind: adapter.kind(),
        is_hidden: false,
        open: Box::new(move || adapter.open()),
    };
    let broken_drivers = guanaco_cuda::broken_drivers().map(|(name, reason)| broken(name, reason));
    guanaco_cuda::adapters()
        .into_iter()
        .map(found)
        .chain(broken_drivers)
        .collect()
}

fn wgpu_devices() -> Vec<DeviceInfo> {
    let adapters = match guanaco_wgpu::visible_adapters() {
        Ok(adapters) => adapters,
        Err(reason) => return vec![broken("Vulkan0".into(), reason)],
    };
    let cards: Vec<_> = adapters.iter().map(guanaco_wgpu::Adapter::pci).collect();
    let has_vulkan_list = std::env::var_os(guanaco_wgpu::VISIBLE_VARIABLE).is_some();
    let found = |adapter: guanaco_wgpu::Adapter| DeviceInfo {
        name: adapter.name().into(),
        description: adapter.description(),
        kind: adapter.kind(),
        // That list is final, and DX12 must not bring back what it leaves out.
        is_hidden: match has_vulkan_list {
            true => adapter.name().starts_with("DX12"),
            false => is_hidden_by_its_vendor(&adapter.pci(), &cards),
        },
        open: Box::new(move || adapter.open()),
    };
    adapters.into_iter().map(found).collect()
}

/// Whoever hides a card with `CUDA_VISIBLE_DEVICES` or `MUSA_VISIBLE_DEVICES` wants it left alone.
fn is_hidden_by_its_vendor((id, address): &(u32, String), cards: &[(u32, String)]) -> bool {
    let Some(vendor) = Vendor::ALL
        .into_iter()
        .find(|vendor| vendor.pci_id() == *id)
    else {
        return false;
    };
    let Some(list) = std::env::var_os(format!("{}_VISIBLE_DEVICES", vendor.name())) else {
        return false;
    };
    let shown = guanaco_cuda::adapters()
        .into_iter()
        .filter(|adapter| adapter.vendor() == vendor);
    let shown: Vec<_> = shown
        .map(|adapter| adapter.pci_address().to_owned())
        .collect();
    let all = cards
        .iter()
        .filter(|card| card.0 == *id)
        .map(|card| card.1.as_str());
    !is_visible(address, all.collect(), &shown, &list.to_string_lossy())
}

/// `shown` has the cards that the vendor's driver lists. Without that driver, cards are numbered in
/// the bus's order.
fn is_visible(address: &str, mut all: Vec<&str>, shown: &[String], list: &str) -> bool {
    all.sort_unstable();
    all.dedup();
    match shown {
        [] => {
            // As in CUDA, the list ends at the first entry that names no card.
            let mut listed = list
                .split(',')
                .map_while(|word| all.get(word.trim().parse::<usize>().ok()?));
            listed.any(|&card| card == address)
        }
        // An API that tells no addresses cannot be matched card by card.
        _ if address.is_empty() => false,
        _ => shown.iter().any(|card| address.starts_with(card)),
    }
}

fn broken(name: String, reason: String) -> DeviceInfo {
    DeviceInfo {
        name: name.clone(),
        description: "an unknown card".into(),
        kind: DeviceKind::Discrete,
        is_hidden: false,
        open: Box::new(move || {
            Err(DeviceError::DeviceLost {
                device: name.clone(),
                reason: reason.clone(),
            })
        }),
    }
}

fn host(name: &str, open: fn() -> Result<Box<dyn Backend>, DeviceError>) -> Vec<DeviceInfo> {
    vec![DeviceInfo {
        name: name.into(),
        description: "the processor".into(),
        kind: DeviceKind::Host,
        is_hidden: false,
        open: Box::new(open),
    }]
}

/// Loads every backend's libraries.
pub fn names() -> impl Iterator<Item = String> {
    CATALOG.list().into_iter().map(|found| found.name)
}

/// Takes any letter case.
pub fn find(name: &str) -> Result<DeviceInfo, LoadError> {
    CATALOG.find(name).map_err(explain)
}

/// The device that a model goes to when none is named.
pub fn best() -> Result<DeviceInfo, LoadError> {
    match guanaco_openvino::requested() {
        Some(name) => find(name),
        None => CATALOG
            .candidates()
            .flatten()
            .next()
            .map_or_else(|| find("CPU"), Ok),
    }
}

/// Opens the device of this name. `None` and `auto` take the best one.
pub fn open(name: Option<&str>) -> Result<Box<dyn Backend>, LoadError> {
    let found = name
        .filter(|name| !name.eq_ignore_ascii_case("auto"))
        .map_or_else(best, find)?;
    (found.open)().map_err(LoadError::device)
}

/// Opens the devices that `names` lists with commas between, or else the best ones.
pub fn select(names: Option<&str>) -> Result<Devices, LoadError> {
    let names = names.filter(|names| !names.eq_ignore_ascii_case("auto"));
    CATALOG
        .select(names.or(guanaco_openvino::requested()))
        .map_err(explain)
}

/// Says why OpenVINO has no devices, to whoever named one.
fn explain(error: PlacementError) -> LoadError {
    if let PlacementError::UnknownDevice { name, known } = &error
        && name
            .to_ascii_uppercase()
            .starts_with(guanaco_openvino::PREFIX)
        && let Err(cause) = guanaco_openvino::devices()
    {
        return LoadError::Device(
            format!("{cause}; the other devices are {}", known.join(", ")).into(),
        );
    }
    LoadError::device(error)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_card_that_cuda_hides_is_hidden_from_vulkan_too() {
        const CARDS: [&str; 2] = ["0000:41:00.0", "0000:01:00.0"];
        let visible = |shown: &[&str], list| {
            let shown = Vec::from_iter(shown.iter().map(ToString::to_string));
            CARDS.map(|card| is_visible(card, CARDS.into(), &shown, list))
        };
        assert_eq!(visible(&["0000:41:00"], "GPU-8932f937"), [true, false]);
        assert_eq!(visible(&[], "0"), [false, true]);
        assert_eq!(visible(&[], "1,0"), [true, true]);
        for list in ["", "-1", "2,0", "none"] {
            assert_eq!(visible(&[], list), [false, false], "{list}");
        }
    }
}
