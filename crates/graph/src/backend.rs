//! A device that compiles graphs, and the options and errors of compiling.

use std::fmt;
use std::sync::Arc;

use guanaco_quant::WeightType;

use crate::{BatchError, Graph, Plan, Value};

/// How cached keys or values are stored. The block types pad a head with zeros to a multiple of 32.
#[allow(non_camel_case_types)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum CacheType {
    F32,
    /// Saturates at the largest finite f16.
    #[default]
    F16,
    Q8_0,
    Q4_0,
}

impl CacheType {
    pub const ALL: [Self; 4] = [Self::F32, Self::F16, Self::Q8_0, Self::Q4_0];
    pub const F16_MAX: f32 = 65504.0;

    pub fn weight_type(self) -> WeightType {
        match self {
            Self::F32 => WeightType::F32,
            Self::F16 => WeightType::F16,
            Self::Q8_0 => WeightType::Q8_0,
            Self::Q4_0 => WeightType::Q4_0,
        }
    }
}

#[derive(Clone, Debug)]
pub struct PlanOptions {
    /// The most tokens in one step.
    pub max_tokens: usize,
    pub key_type: CacheType,
    pub value_type: CacheType,
    /// `None` leaves the choice to the device.
    pub threads: Option<usize>,
    /// Bytes that the device may spend on its own copy of the weights. `None` goes by what is free.
    pub weight_budget: Option<u64>,
    /// For tests of kernels: values start as NaN and lie between guard bytes, and a step that has
    /// changed a guard ends with [`DeviceError::Overrun`].
    pub guarded: bool,
}

impl Default for PlanOptions {
    fn default() -> Self {
        Self {
            max_tokens: 512,
            key_type: CacheType::F16,
            value_type: CacheType::F16,
            threads: None,
            weight_budget: None,
            guarded: false,
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum DeviceError {
    #[error("{device} cannot run {what}")]
    Unsupported { device: String, what: String },
    #[error("{device} is out of memory: {what} needs {bytes} bytes")]
    OutOfMemory {
        device: String,
        what: &'static str,
        bytes: usize,
    },
    #[error("{device} stopped working: {reason}")]
    DeviceLost { device: String, reason: String },
    #[error("{device} wrote outside {what}")]
    Overrun { device: String, what: String },
    #[error(transparent)]
    Batch(#[from] BatchError),
}

/// Something that runs in a slower way than was asked for. Always shown to the user.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fallback {
    pub what: String,
    pub reason: String,
}

impl fmt::Display for Fallback {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.what, self.reason)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeviceKind {
    Host,
    /// An accelerator with memory of its own.
    Discrete,
    /// An accelerator that shares the system's memory.
    Integrated,
    /// An accelerator's interface, run by the CPU.
    Software,
}

/// The coarsest form that a matmul's activations may take on a device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rounding {
    None,
    /// Weights too.
    F16,
    Int8,
}

/// A plan's memory, in bytes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Footprint {
    pub weights: u64,
    /// The activations of the largest step.
    pub scratch: u64,
    /// One page of each pool.
    pub pages: Vec<u64>,
    /// One sequence's recurrent state.
    pub recurrent: u64,
}

pub trait Backend: Send + Sync {
    /// What `-dev` calls it.
    fn name(&self) -> &str;

    /// The hardware and kernels in use, for people.
    fn description(&self) -> String;

    fn kind(&self) -> DeviceKind {
        DeviceKind::Host
    }

    fn total_bytes(&self) -> Option<u64> {
        None
    }

    /// The memory that is still free, if the device knows.
    fn free_bytes(&self) -> Option<u64> {
        None
    }

    /// The part of an integrated device's memory that firmware has set aside, which the system does
    /// not count.
    fn dedicated_bytes(&self) -> u64 {
        0
    }

    fn rounding(&self, _weights: WeightType) -> Rounding {
        Rounding::None
    }

    /// Why the device cannot run one node, by the code that [`compile`](Self::compile) itself uses.
    /// A backend refuses every op that it does not accept here by name.
    fn refusal(&self, graph: &Graph, node: Value, _options: &PlanOptions) -> Option<String> {
        Some(format!(
            "it has no kernel for {}",
            graph.nodes()[node.0].op.name()
        ))
    }

    /// What [`compile`](Self::compile) would take, without reading a weight or allocating. `None`
    /// if unknown.
    fn footprint(&self, _graph: &Graph, _options: &PlanOptions) -> Option<Footprint> {
        None
    }

    /// The device with only those kernels that pass its self-check for this model, or `None` if it
    /// has no self-check. An error says why the model should not use the device at all.
    fn self_checked(
        &self,
        _graph: &Graph,
        _options: &PlanOptions,
    ) -> Result<Option<Arc<dyn Backend>>, DeviceError> {
        Ok(None)
    }

    /// Those that hold for every plan on the device. A step may add to them.
    fn fallbacks(&self) -> Vec<Fallback> {
        vec![]
    }

    fn compile(&self, graph: &Graph, options: &PlanOptions) -> Result<Box<dyn Plan>, DeviceError>;
}
