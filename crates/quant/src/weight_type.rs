//! The table of weight types.

use std::fmt;

macro_rules! weight_types {
    ($($name:ident = $id:literal: $values:literal in $bytes:literal,)*) => {
        /// How a tensor's values are stored. Names and ids are GGUF's.
        #[allow(non_camel_case_types)]
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        pub enum WeightType {
            $($name = $id,)*
        }

        impl WeightType {
            pub const ALL: &[Self] = &[$(Self::$name,)*];

            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$name => stringify!($name),)*
                }
            }

            pub const fn block_values(self) -> usize {
                match self {
                    $(Self::$name => $values,)*
                }
            }

            pub const fn block_bytes(self) -> usize {
                match self {
                    $(Self::$name => $bytes,)*
                }
            }
        }
    };
}

// name = GGUF id: values per block in bytes per block
weight_types! {
    F32 = 0: 1 in 4,
    F16 = 1: 1 in 2,
    Q4_0 = 2: 32 in 18,
    Q4_1 = 3: 32 in 20,
    Q5_0 = 6: 32 in 22,
    Q5_1 = 7: 32 in 24,
    Q8_0 = 8: 32 in 34,
    Q2_K = 10: 256 in 84,
    Q3_K = 11: 256 in 110,
    Q4_K = 12: 256 in 144,
    Q5_K = 13: 256 in 176,
    Q6_K = 14: 256 in 210,
    IQ2_XXS = 16: 256 in 66,
    IQ2_XS = 17: 256 in 74,
    IQ3_XXS = 18: 256 in 98,
    IQ1_S = 19: 256 in 50,
    IQ4_NL = 20: 32 in 18,
    IQ3_S = 21: 256 in 110,
    IQ2_S = 22: 256 in 82,
    IQ4_XS = 23: 256 in 136,
    IQ1_M = 29: 256 in 56,
    BF16 = 30: 1 in 2,
    TQ1_0 = 34: 256 in 54,
    TQ2_0 = 35: 256 in 66,
    MXFP4 = 39: 32 in 17,
    NVFP4 = 40: 64 in 36,
    Q1_0 = 41: 128 in 18,
    Q2_0 = 42: 64 in 18,
    F8_E4M3 = 43: 1 in 1,
    // Not GGUF's: FP8 with a scale for each block, which is how a checkpoint's weights are held
    // when they have scales by row or by block.
    F8_SCALED = 0xffff: 64 in 68,
}

impl WeightType {
    pub const fn id(self) -> u32 {
        self as u32
    }

    pub fn from_id(id: u32) -> Option<Self> {
        let found = Self::ALL.iter().copied().find(|ty| ty.id() == id);
        found.filter(|ty| ty.is_in_gguf())
    }

    /// Whether a GGUF file can hold this type.
    pub const fn is_in_gguf(self) -> bool {
        !matches!(self, Self::F8_SCALED)
    }

    /// Accepts any letter case.
    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL
            .iter()
            .copied()
            .find(|ty| ty.name().eq_ignore_ascii_case(name))
    }

    /// Whether this is a float type wide enough to need no scale. FP8 is not.
    pub const fn is_float(self) -> bool {
        matches!(self, Self::F32 | Self::F16 | Self::BF16)
    }

    pub const fn is_fp8(self) -> bool {
        matches!(self, Self::F8_E4M3 | Self::F8_SCALED)
    }

    /// Whether values are scaled integers, which kernels multiply by int8 activations. The other
    /// types are multiplied as floats.
    pub const fn has_integer_codes(self) -> bool {
        !self.is_float() && !self.is_fp8()
    }

    /// The size of `values` values, or `None` if they don't fill whole blocks or the size
    /// overflows.
    pub fn bytes_for(self, values: usize) -> Option<usize> {
        if !values.is_multiple_of(self.block_values()) {
            return None;
        }
        (values / self.block_values()).checked_mul(self.block_bytes())
    }
}

impl fmt::Display for WeightType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
