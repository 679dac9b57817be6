//! Finds devices by name, and chooses when there is none.

use guanaco_graph::{Backend, DeviceError, DeviceKind, Fallback};

use crate::{Device, Devices, PlacementError};

const CPU: &str = "CPU";

/// A device that is present, and not yet opened.
pub struct DeviceInfo {
    pub name: String,
    pub description: String,
    pub kind: DeviceKind,
    /// Whether the user has hidden the card from another API, so that it is used only when named.
    pub is_hidden: bool,
    pub open: Box<dyn Fn() -> Result<Box<dyn Backend>, DeviceError>>,
}

/// The devices of one backend.
pub struct BackendFamily {
    /// What their names begin with, one for each API, the best first.
    pub prefixes: &'static [&'static str],
    /// Whether they may be used without being named.
    pub is_automatic: bool,
    /// Loads the backend's libraries, so it is called only when need be.
    pub find: fn() -> Vec<DeviceInfo>,
}

/// Families with the best first. One of them has the device `CPU`.
#[derive(Clone, Copy)]
pub struct Catalog<'a>(pub &'a [BackendFamily]);

fn begins_with(name: &str, prefix: &str) -> bool {
    name.get(..prefix.len())
        .is_some_and(|start| start.eq_ignore_ascii_case(prefix))
}

impl Catalog<'_> {
    pub fn list(self) -> Vec<DeviceInfo> {
        self.0.iter().flat_map(|family| (family.find)()).collect()
    }

    /// Takes any letter case. As in llama.cpp, `none` means no accelerator.
    pub fn find(self, name: &str) -> Result<DeviceInfo, PlacementError> {
        let name = if name.eq_ignore_ascii_case("none") {
            CPU
        } else {
            name
        };
        let own = self.0.iter().filter(|family| {
            family
                .prefixes
                .iter()
                .any(|prefix| begins_with(name, prefix))
        });
        own.flat_map(|family| (family.find)())
            .find(|found| found.name.eq_ignore_ascii_case(name))
            .ok_or_else(|| {
                let known = self.list().into_iter().map(|found| found.name).collect();
                PlacementError::UnknownDevice {
                    name: name.into(),
                    known,
                }
            })
    }

    pub fn open(self, name: &str) -> Result<Device, PlacementError> {
        Ok((self.find(name)?.open)()?.into())
    }

    /// `names` has commas between. `None` and `auto` leave the choice.
    pub fn select(self, names: Option<&str>) -> Result<Devices, PlacementError> {
        let cpu = self.open(CPU)?;
        let Some(names) = names.filter(|names| !names.eq_ignore_ascii_case("auto")) else {
            return Ok(self.choose(cpu));
        };
        let mut targets: Vec<Device> = vec![];
        for name in names.split(',') {
            let found = self.find(name.trim())?;
            if targets.iter().any(|target| target.name() == found.name) {
                return Err(PlacementError::RepeatedDevice(found.name));
            }
            targets.push((found.open)()?.into());
        }
        Ok(Devices::new(targets, cpu))
    }

    /// Sets of devices that can share a model, the best first: an API's discrete ones, or one
    /// integrated one.
    pub fn candidates(self) -> impl Iterator<Item = Vec<DeviceInfo>> {
        let mut families = self.0.iter().filter(|family| family.is_automatic);
        let (mut discrete, mut integrated) = (vec![], vec![]);
        std::iter::from_fn(move || {
            while discrete.is_empty()
                && let Some(family) = families.next()
            {
                let mut found = (family.find)();
                found.retain(|found| !found.is_hidden);
                for prefix in family.prefixes {
                    let mut take = |kind| -> Vec<_> {
                        found
                            .extract_if(.., |found| {
                                found.kind == kind && begins_with(&found.name, prefix)
                            })
                            .collect()
                    };
                    discrete.extend(Some(take(DeviceKind::Discrete)).filter(|set| !set.is_empty()));
                    integrated.extend(
                        take(DeviceKind::Integrated)
                            .into_iter()
                            .map(|found| vec![found]),
                    );
                }
            }
            let sets = if discrete.is_empty() {
                &mut integrated
            } else {
                &mut discrete
            };
            (!sets.is_empty()).then(|| sets.remove(0))
        })
    }

    fn choose(self, cpu: Device) -> Devices {
        let mut fallbacks = vec![];
        let mut open = |found: DeviceInfo| {
            let what = format!("{} ({}) is not used", found.name, found.description);
            let report = |error: DeviceError| {
                fallbacks.push(Fallback {
                    what,
                    reason: error.to_string(),
                })
            };
            (found.open)().map(Device::from).map_err(report).ok()
        };
        let mut opened = self
            .candidates()
            .map(|set| set.into_iter().filter_map(&mut open).collect::<Vec<_>>());
        let mut devices = Devices::new(opened.find(|set| !set.is_empty()).unwrap_or_default(), cpu);
        let names = Vec::from_iter(devices.targets().iter().map(|device| device.name())).join(", ");
        fallbacks
            .iter_mut()
            .for_each(|fallback| fallback.what += &format!(", which leaves {names}"));
        (devices.are_named, devices.fallbacks) = (false, fallbacks);
        devices
    }
}
