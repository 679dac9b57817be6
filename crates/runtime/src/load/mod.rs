//! From a path or a hub repository to a [`LoadedModel`](crate::LoadedModel) on its devices.

pub mod convert;
mod device_pool;
mod devices;
mod error;
mod open_model;
mod openvino;
pub mod progress;
mod recommended;
pub mod source;
mod text;

pub use device_pool::DevicePool;
pub use devices::{
    CATALOG, best as best_device, find as find_device, names as device_names, open as open_device,
    select as select_devices,
};
pub use error::LoadError;
pub use open_model::{EngineSettings, OpenModel};
pub use openvino::Options as OpenVinoOptions;
pub use text::{ignored_keys, load_draft_model};
