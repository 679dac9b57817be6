//! OpenVINO's devices, and the options that hold for all of them.

use std::sync::{Arc, Mutex, PoisonError};

use guanaco_check::{KernelSet, OpenedDevice, SelfChecking};
use guanaco_files::DiskCache;
use guanaco_graph::{Backend, DeviceError};
use guanaco_openvino::{
    CACHE_BYTES, Device, Error, Listener, OpenVino, Requant, Settings, devices,
};
use guanaco_placement::DeviceInfo;

/// What flags add to llama.cpp's environment variables. Like those, it holds for the whole process.
#[derive(Clone)]
pub struct Options {
    pub is_stateful: bool,
    /// Makes stateful execution the default, where the device has it.
    pub suits_stateful: bool,
    pub is_unfused: bool,
    pub requant: Option<Requant>,
    pub is_cached: bool,
    pub listener: Option<Listener>,
}

static OPTIONS: Mutex<Options> = Mutex::new(Options::DEFAULT);

impl Options {
    pub const DEFAULT: Self = Self {
        is_stateful: false,
        suits_stateful: false,
        is_unfused: false,
        requant: None,
        is_cached: true,
        listener: None,
    };

    /// For the devices that are opened from now on.
    pub fn set_global(self) {
        *OPTIONS.lock().unwrap_or_else(PoisonError::into_inner) = self;
    }
}

fn settings(device: &Device) -> Result<Settings, Error> {
    let options = OPTIONS
        .lock()
        .unwrap_or_else(PoisonError::into_inner)
        .clone();
    let variables = Settings::from_environment(device, options.suits_stateful)?;
    let cache = DiskCache::of_user("openvino", CACHE_BYTES).filter(|_| options.is_cached);
    Ok(Settings {
        is_stateful: options.is_stateful || variables.is_stateful,
        fuses_experts: !options.is_unfused && variables.fuses_experts,
        requant: options.requant.or(variables.requant),
        cache: cache.map(|cache| cache.folder().into()),
        listener: options.listener,
        ..variables
    })
}

pub(crate) fn find() -> Vec<DeviceInfo> {
    let found = |device: Device| DeviceInfo {
        name: device.name.clone(),
        description: device.description.clone(),
        kind: device.kind,
        is_hidden: false,
        open: Box::new(move || {
            let settings = settings(&device).map_err(|error| error.while_loading(&device.name))?;
            let device = device.clone();
            Ok(Box::new(SelfChecking::open(move || {
                open_kernel_sets(&device, &settings)
            })?))
        }),
    };
    devices()
        .unwrap_or_default()
        .into_iter()
        .map(found)
        .collect()
}

fn open(device: &Device, settings: &Settings) -> Result<Arc<dyn Backend>, DeviceError> {
    let opened = OpenVino::open(device.clone(), settings.clone());
    Ok(Arc::new(
        opened.map_err(|error| error.while_loading(&device.name))?,
    ))
}

fn open_kernel_sets(device: &Device, settings: &Settings) -> Result<OpenedDevice, DeviceError> {
    let set = |(without, device, settings): (String, Device, Settings)| {
        // Rounding that the user asked for is no fault, and no case's model is needed again.
        let exact = Settings {
            requant: None,
            cache: None,
            listener: None,
            ..settings.clone()
        };
        let for_cases = open(&device, &exact)?;
        Ok(KernelSet {
            without,
            for_cases,
            for_model: Box::new(move || open(&device, &settings)),
        })
    };
    let sets = settings
        .fallback_chain(device)
        .into_iter()
        .map(set)
        .collect::<Result<Vec<_>, DeviceError>>()?;
    Ok(OpenedDevice {
        identity: format!("{} {}", sets[0].for_cases.description(), device.driver),
        unchecked: open(device, settings)?,
        sets,
        lacks_f32: device.profile.computes_in_f16 && !device.profile.supports_f32,
    })
}
