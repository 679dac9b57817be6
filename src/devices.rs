//! The list of backends.

use guanaco_cpu::Cpu;
use guanaco_graph::{Backend, DeviceError, Reference};

use crate::{Error, ErrorKind};

type Open = fn() -> Result<Box<dyn Backend>, DeviceError>;

/// The first is the default.
const DEVICES: &[(&str, Open)] =
    &[("CPU", || Ok(Box::new(Cpu::new()?))), ("reference", || Ok(Box::new(Reference)))];

pub fn names() -> impl Iterator<Item = &'static str> {
    DEVICES.iter().map(|&(name, _)| name)
}

/// Opens the device of this name, in any letter case. As in llama.cpp, `none` means no accelerator.
pub fn open(name: Option<&str>) -> Result<Box<dyn Backend>, Error> {
    let name = match name.map(str::to_ascii_lowercase).as_deref() {
        None | Some("auto") => DEVICES[0].0,
        Some("none") => "CPU",
        Some(_) => name.unwrap_or_default(),
    };
    let Some((_, open)) = DEVICES.iter().find(|(known, _)| known.eq_ignore_ascii_case(name)) else {
        let known: Vec<_> = names().collect();
        let message = format!("there is no device named {name}; the devices are {}", known.join(", "));
        return Err(Error::new(ErrorKind::Device, message));
    };
    open().map_err(Error::device)
}
