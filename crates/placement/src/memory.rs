//! What a device has, and what a model needs.

use std::fmt;

use guanaco_graph::{Backend, DeviceKind, Footprint, Graph, PAGE_TOKENS, PlanOptions};

/// A sequence's own recurrent state, and one snapshot.
const RESERVED_STATES: u64 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Memory {
    pub total: Option<u64>,
    pub free: Option<u64>,
}

impl Memory {
    /// A device without memory of its own has no more than `cpu` and what firmware has set aside
    /// for it, whatever its driver says.
    pub fn of(device: &dyn Backend, cpu: &dyn Backend) -> Self {
        let own = Self {
            total: device.total_bytes(),
            free: device.free_bytes(),
        };
        if device.kind() == DeviceKind::Discrete {
            return own;
        }
        let least = |sizes: &[Option<u64>]| sizes.iter().flatten().copied().min();
        let dedicated = device.dedicated_bytes();
        let reach = |system: Option<u64>| Some(system?.saturating_add(dedicated));
        Self {
            total: least(&[own.total, reach(cpu.total_bytes())]),
            free: least(&[own.free, own.total, reach(cpu.free_bytes())]),
        }
    }

    /// A device that does not know what is free is taken to be empty.
    pub(crate) fn usable(self) -> Option<u64> {
        self.free.or(self.total)
    }
}

/// How a model is to be run.
#[derive(Clone, Debug)]
pub struct Requirements {
    pub options: PlanOptions,
    /// The most tokens in a sequence.
    pub context: usize,
    /// Whether the user chose `context`, so that all of it must fit.
    pub context_is_given: bool,
}

impl Requirements {
    /// What one sequence of this length keeps.
    pub(crate) fn state_bytes(&self, graph: &Graph, footprint: &Footprint, tokens: usize) -> u64 {
        let pools = graph
            .pools()
            .iter()
            .zip(&footprint.pages)
            .map(|(pool, page_bytes)| {
                let span = |window: usize| {
                    window
                        .saturating_add(self.options.max_tokens)
                        .saturating_add(PAGE_TOKENS)
                };
                let held = pool
                    .window
                    .map_or(tokens, |window| span(window).min(tokens));
                page_bytes.saturating_mul(held.div_ceil(PAGE_TOKENS) as u64)
            });
        pools.fold(RESERVED_STATES * footprint.recurrent, u64::saturating_add)
    }
}

/// Bytes, for people.
#[derive(Clone, Copy, Debug)]
pub struct Size(pub u64);

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let in_units = |power: i32| self.0 as f64 / 2f64.powi(power);
        f.pad(&match self.0 {
            0 => "0".into(),
            1..0x10_0000 => format!("{:.1} KiB", in_units(10)),
            0x10_0000..0x4000_0000 => format!("{:.1} MiB", in_units(20)),
            _ => format!("{:.2} GiB", in_units(30)),
        })
    }
}
