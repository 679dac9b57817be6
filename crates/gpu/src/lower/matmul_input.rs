//! The layout of one input row of a matmul, which the fused kernel before it writes.
//!
//! A row is padded with zeros to whole groups of 32, and each part is aligned for 16-byte loads.
//! Only the parts that the device's kernels read are present:
//!
//! ```text
//! | f32 values | int8 values | f32 scale per group | factors     | f16 values | their inverse scale |
//!   always       for dp4a      for dp4a, or any      native int8   matrix units only; padded to whole
//!                              matrix units          tiles         stages of `matmul_tile_mma.wgsl`
//! ```
//!
//! A group's factors are two f32: its scale, and the sum of its int8s times that.

use super::sizes::{F16_STAGE_GROUPS, GROUP_SIZE};
use crate::Capabilities;
use crate::kernel::{TemplateParams, params};

/// The words in a 16-byte load.
const VEC4: usize = 4;

/// Its offsets are in words.
#[derive(Clone, Copy, Debug)]
pub struct InputLayout {
    pub inputs: usize,
    has_int8: bool,
    has_scales: bool,
    has_factors: bool,
    has_f16: bool,
}

impl InputLayout {
    pub fn new(inputs: usize, capabilities: &Capabilities) -> Self {
        let (has_int8, has_scales) = (capabilities.int8_dot, capabilities.needs_input_scales());
        Self {
            inputs,
            has_int8,
            has_scales,
            has_factors: capabilities.needs_input_factors(),
            has_f16: capabilities.has_matrix_tiles(),
        }
    }

    pub fn groups(self) -> usize {
        self.inputs.div_ceil(GROUP_SIZE)
    }

    pub fn int8_at(self) -> usize {
        self.groups() * GROUP_SIZE
    }

    pub fn scales_at(self) -> usize {
        self.int8_at()
            + if self.has_int8 {
                self.groups() * GROUP_SIZE / 4
            } else {
                0
            }
    }

    pub fn factors_at(self) -> usize {
        self.scales_at()
            + if self.has_scales {
                self.groups().next_multiple_of(VEC4)
            } else {
                0
            }
    }

    pub fn f16_at(self) -> usize {
        self.factors_at()
            + if self.has_factors {
                (2 * self.groups()).next_multiple_of(VEC4)
            } else {
                0
            }
    }

    pub fn inverse_scale_at(self) -> usize {
        self.f16_at() + self.groups().next_multiple_of(F16_STAGE_GROUPS) * GROUP_SIZE / 2
    }

    pub fn words(self) -> usize {
        if self.has_f16 {
            self.inverse_scale_at() + VEC4
        } else {
            self.f16_at()
        }
    }

    pub fn params(self) -> TemplateParams {
        params! {
            groups: self.groups(),
            int8_at: self.int8_at(),
            scales_at: self.scales_at(),
            factors_at: self.factors_at(),
            f16_at: self.f16_at(),
            inverse_scale_at: self.inverse_scale_at(),
            words: self.words(),
        }
    }
}
