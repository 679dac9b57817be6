//! What can go wrong with the runtime.

use std::path::PathBuf;

use guanaco_graph::DeviceError;

const REMEDY: &str = "install it with `pip install 'openvino>=2026.4.1'` or from Intel's archive, or set \
                      GUANACO_OPENVINO to the folder of its openvino_c library";

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("no OpenVINO runtime was found: {REMEDY}")]
    Missing,
    #[error("{} is OpenVINO {version}, and 2026.4 or later is needed: {REMEDY}", path.display())]
    TooOld { path: PathBuf, version: String },
    #[error("cannot load {}: {reason}; {REMEDY}", path.display())]
    Unloadable { path: PathBuf, reason: String },
    #[error("GGML_OPENVINO_DEVICE asks for {name}, but OpenVINO has only {}", present.join(", "))]
    UnknownDevice { name: String, present: Vec<String> },
    #[error("{variable} is {value}: {problem}")]
    Variable {
        variable: &'static str,
        value: String,
        problem: String,
    },
    #[error("OpenVINO could not {action}: {reason}")]
    Call {
        action: &'static str,
        reason: String,
    },
    #[error("{what} needs {bytes} bytes")]
    OutOfMemory { what: &'static str, bytes: usize },
}

impl Error {
    pub fn while_loading(self, device: &str) -> DeviceError {
        match self {
            Self::OutOfMemory { .. } => self.while_running(device),
            _ => DeviceError::Unsupported {
                device: device.into(),
                what: format!("this model: {self}"),
            },
        }
    }

    pub(crate) fn while_running(self, device: &str) -> DeviceError {
        match self {
            Self::OutOfMemory { what, bytes } => DeviceError::OutOfMemory {
                device: device.into(),
                what,
                bytes,
            },
            _ => DeviceError::DeviceLost {
                device: device.into(),
                reason: self.to_string(),
            },
        }
    }
}

pub(crate) type Result<T = ()> = std::result::Result<T, Error>;
