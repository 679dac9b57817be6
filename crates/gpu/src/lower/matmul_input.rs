//! The form in which products read an input: padded with zeros to groups of 32, and aligned for wide loads.

use crate::Capabilities;
use crate::kernel::{TemplateParams, params};

/// A row is its floats, then int8 codes if the device multiplies those, then a scale per group if codes or
/// f16 tiles need one. For wide tiles there follow its f16 values, padded to an even count of groups, and the
/// factor that they are to be multiplied by.
#[derive(Clone, Copy, Debug)]
pub struct InputLayout {
    pub inputs: usize,
    has_codes: bool,
    has_scales: bool,
    has_halves: bool,
}

impl InputLayout {
    pub fn new(inputs: usize, capabilities: &Capabilities) -> Self {
        let has_codes = capabilities.int8_dot;
        let has_scales = has_codes || capabilities.coopmat_size.is_some();
        Self { inputs, has_codes, has_scales, has_halves: capabilities.is_wide() }
    }

    pub fn groups(self) -> usize {
        self.inputs.div_ceil(32)
    }

    fn scales(self) -> usize {
        self.groups() * if self.has_codes { 40 } else { 32 }
    }

    fn halves(self) -> usize {
        self.scales() + if self.has_scales { self.groups().next_multiple_of(4) } else { 0 }
    }

    fn factor(self) -> usize {
        self.halves() + 16 * self.groups().next_multiple_of(2)
    }

    pub fn words(self) -> usize {
        if self.has_halves { self.factor() + 4 } else { self.halves() }
    }

    pub fn params(self) -> TemplateParams {
        params! {
            inputs: self.inputs,
            groups: self.groups(),
            has_codes: self.has_codes,
            has_scales: self.has_scales,
            codes: 32 * self.groups(),
            scales: self.scales(),
            halves: self.halves(),
            factor: self.factor(),
            words: self.words(),
        }
    }
}
