//! Why a model cannot be placed.

use guanaco_graph::{DeviceError, GraphError};

use crate::Size;

#[derive(Debug, thiserror::Error)]
pub enum PlacementError {
    #[error("there is no device named {name}; the devices are {}", known.join(", "))]
    UnknownDevice { name: String, known: Vec<String> },
    #[error("the device {0} is named twice")]
    RepeatedDevice(String),
    #[error("there is no device number {index} among {}", devices.join(", "))]
    NoMainDevice { index: usize, devices: Vec<String> },
    #[error("{pattern} is not a regular expression: {problem}")]
    Pattern { pattern: String, problem: String },
    #[error(
        "{device} is out of memory: its part of the model needs {} with {tokens} tokens of context, and {} is \
         free; {remedy}",
        Size(*needed),
        Size(*free)
    )]
    DoesNotFit {
        device: String,
        needed: u64,
        tokens: usize,
        free: u64,
        remedy: String,
    },
    /// The device had less memory than it said, or could not compile what it had accepted.
    #[error("{cause}; {remedy}")]
    Failed { cause: DeviceError, remedy: String },
    #[error(transparent)]
    Device(#[from] DeviceError),
    #[error(transparent)]
    Graph(#[from] GraphError),
}
