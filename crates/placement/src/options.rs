//! Placement options, in the terms of llama.cpp's flags.

use regex_lite::Regex;

use crate::PlacementError;

/// How many layers leave the CPU. They are the last ones, and the output head counts as one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Layers {
    /// As many as fit.
    #[default]
    Auto,
    All,
    Count(usize),
}

/// Sends the weights whose names hold a match to a device.
#[derive(Clone, Debug)]
pub struct Override {
    pub(crate) pattern: Regex,
    pub(crate) device: usize,
}

impl Override {
    /// `device` is an index into [`Devices::all`](crate::Devices::all).
    pub fn new(pattern: &str, device: usize) -> Result<Self, PlacementError> {
        let invalid = |error: regex_lite::Error| PlacementError::Pattern {
            pattern: pattern.into(),
            problem: error.to_string(),
        };
        Ok(Self {
            pattern: Regex::new(pattern).map_err(invalid)?,
            device,
        })
    }
}

#[derive(Clone, Debug)]
pub struct PlacementOptions {
    pub layers: Layers,
    /// The experts of this many layers, from the first on, run on the CPU.
    pub cpu_experts: usize,
    /// The first match counts, and comes before `cpu_experts`.
    pub overrides: Vec<Override>,
    /// Each device's part of the layers. Empty, or all zeros, goes by free memory.
    pub split: Vec<f64>,
    /// Whether what does not fit may move to the CPU, if nothing above was asked for.
    pub fit: bool,
    /// The bytes that fitting leaves free on each device. The last serves for the rest.
    pub margins: Vec<u64>,
    /// The tokens that fitting makes room for, unless the context is given.
    pub fit_context: usize,
}

impl Default for PlacementOptions {
    fn default() -> Self {
        Self {
            layers: Layers::Auto,
            cpu_experts: 0,
            overrides: vec![],
            split: vec![],
            fit: true,
            margins: vec![],
            fit_context: 4096,
        }
    }
}

impl PlacementOptions {
    pub(crate) fn has_split(&self) -> bool {
        self.split.iter().any(|&part| part > 0.0)
    }

    pub(crate) fn allows_fitting(&self) -> bool {
        self.fit
            && self.layers == Layers::Auto
            && self.cpu_experts == 0
            && self.overrides.is_empty()
            && !self.has_split()
    }

    /// For the driver, the desktop, and a context that outgrows what was reserved.
    pub(crate) fn margin(&self, device: usize, free: u64) -> u64 {
        self.margins
            .get(device)
            .or(self.margins.last())
            .copied()
            .unwrap_or((free / 8).min(1 << 30))
    }
}
