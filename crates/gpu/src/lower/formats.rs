//! What the decoders in `kernels/formats` are told of each weight type.

use std::collections::HashSet;

use guanaco_quant::{WeightType, codebook};

use crate::Capabilities;

/// The file in `kernels/formats` that decodes a type.
pub fn family(ty: WeightType) -> &'static str {
    use WeightType::*;
    match ty {
        F32 | F16 | BF16 | F8_E4M3 | F8_SCALED => "float",
        Q1_0 | Q2_0 | Q4_0 | Q4_1 | Q5_0 | Q5_1 | Q8_0 | TQ1_0 | TQ2_0 => "linear",
        Q2_K | Q3_K | Q4_K | Q5_K | Q6_K => "k_quants",
        IQ4_NL | IQ4_XS | MXFP4 | NVFP4 => "four_bit",
        IQ1_S | IQ1_M | IQ2_XXS | IQ2_XS | IQ2_S | IQ3_XXS | IQ3_S => "grid",
    }
}

/// Whether a decoded group's offset can be other than 0.
pub fn has_offset(ty: WeightType) -> bool {
    use WeightType::*;
    matches!(family(ty), "linear" | "k_quants") && ty != Q8_0 || matches!(ty, IQ1_S | IQ1_M)
}

/// Whether the halves of a decoded group can differ in scale.
pub fn has_half_scales(ty: WeightType) -> bool {
    use WeightType::*;
    matches!(ty, Q2_K | Q3_K | Q6_K | NVFP4 | IQ1_M | IQ2_XS | IQ2_S)
}

/// The groups of a row that a thread of the one-token mat-vec takes at a time.
pub fn step_groups(ty: WeightType) -> usize {
    if matches!(family(ty), "k_quants" | "grid") {
        2
    } else {
        1
    }
}

/// How a decoder reads a field.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reading {
    /// 16 bytes at a time, wherever it likes.
    Wide,
    /// It is given the group's equal share of the field.
    Share,
    /// It is given the whole field.
    Whole,
}

/// Consecutive bytes of a block.
#[derive(Clone, Copy, Debug)]
pub struct Field {
    pub name: &'static str,
    pub bytes: usize,
    pub reading: Reading,
}

/// A block's fields, in the file's order. Each family's file says what they mean.
pub fn fields(ty: WeightType) -> Vec<Field> {
    use WeightType::*;
    let [wide, share, whole] = [Reading::Wide, Reading::Share, Reading::Whole].map(|reading| {
        move |name, bytes| Field {
            name,
            bytes,
            reading,
        }
    });
    // An f16 scale, alone or with two more bytes that are read with it.
    let (d, d_word) = (whole("d", 2), whole("d", 4));
    match ty {
        F32 | F16 | BF16 | F8_E4M3 | F8_SCALED => vec![],
        Q1_0 | Q2_0 => vec![d, share("qs", 16)],
        Q4_0 | IQ4_NL => vec![d, wide("qs", 16)],
        Q4_1 => vec![d_word, wide("qs", 16)],
        Q5_0 => vec![d, whole("qh", 4), wide("qs", 16)],
        Q5_1 => vec![d_word, whole("qh", 4), wide("qs", 16)],
        Q8_0 => vec![d, wide("qs", 32)],
        TQ1_0 => vec![wide("qs", 48), whole("qh", 4), d],
        TQ2_0 => vec![wide("qs", 64), d],
        Q2_K => vec![share("scales", 16), wide("qs", 64), d_word],
        Q3_K => vec![wide("qh", 32), wide("qs", 64), whole("scales", 12), d],
        Q4_K => vec![wide("head", 16), wide("qs", 128)],
        Q5_K => vec![wide("head", 16), wide("qh", 32), wide("qs", 128)],
        Q6_K => vec![wide("qs", 128), wide("qh", 64), share("scales", 16), d],
        IQ4_XS => vec![d_word, whole("scales", 4), wide("qs", 128)],
        MXFP4 => vec![whole("scales", 1), wide("qs", 16)],
        NVFP4 => vec![share("scales", 4), wide("qs", 32)],
        IQ1_S => vec![d, share("qs", 32), share("qh", 16)],
        IQ1_M => vec![share("qs", 32), share("qh", 16), whole("scales", 8)],
        IQ2_XXS => vec![d, share("qs", 64)],
        IQ2_XS => vec![d, share("qs", 64), share("scales", 8)],
        IQ2_S => vec![
            d,
            share("qs", 32),
            share("signs", 32),
            share("qh", 8),
            share("scales", 8),
        ],
        IQ3_XXS => vec![d, share("qs", 64), share("signs", 32)],
        IQ3_S => vec![
            d,
            share("qs", 64),
            share("qh", 8),
            share("signs", 32),
            whole("scales", 4),
        ],
    }
}

/// A lookup table, of at most 8 KiB.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Table {
    /// The 16 levels of a 4-bit code, which byte permutes look up in registers.
    Iq4Levels,
    Fp4Levels,
    /// For each byte, the levels of both its nibbles, 16 bits apart.
    Iq4,
    /// Each entry's 8 levels, plus 1. The first four are in the low nibbles of a word.
    Iq1,
    /// This and the rest have twice each magnitude, which is still an int8.
    Iq2Xxs,
    Iq2Xs,
    Iq2S,
    Iq3Xxs,
    Iq3S,
}

impl Table {
    /// What the type's decoder looks values up in, if anything.
    pub fn of(ty: WeightType, capabilities: &Capabilities) -> Option<Self> {
        use WeightType::*;
        match ty {
            IQ4_NL | IQ4_XS if capabilities.byte_permute => Some(Self::Iq4Levels),
            MXFP4 | NVFP4 if capabilities.byte_permute => Some(Self::Fp4Levels),
            IQ4_NL | IQ4_XS => Some(Self::Iq4),
            IQ1_S | IQ1_M => Some(Self::Iq1),
            IQ2_XXS => Some(Self::Iq2Xxs),
            IQ2_XS => Some(Self::Iq2Xs),
            IQ2_S => Some(Self::Iq2S),
            IQ3_XXS => Some(Self::Iq3Xxs),
            IQ3_S => Some(Self::Iq3S),
            F32 | F16 | BF16 | Q1_0 | Q2_0 | Q4_0 | Q4_1 | Q5_0 | Q5_1 | Q8_0 | TQ1_0 | TQ2_0
            | Q2_K | Q3_K | Q4_K | Q5_K | Q6_K | MXFP4 | NVFP4 | F8_E4M3 | F8_SCALED => None,
        }
    }

    pub fn is_in_registers(self) -> bool {
        matches!(self, Self::Iq4Levels | Self::Fp4Levels)
    }

    /// Its entries, and the words in each.
    pub fn shape(self) -> [usize; 2] {
        match self {
            Self::Iq4Levels | Self::Fp4Levels => [1, 4],
            Self::Iq4 => [1 << u8::BITS, 1],
            Self::Iq1 => [codebook::IQ1.len(), 1],
            Self::Iq2Xxs => [codebook::IQ2_XXS.len(), 2],
            Self::Iq2Xs => [codebook::IQ2_XS.len(), 2],
            Self::Iq2S => [codebook::IQ2_S.len(), 2],
            Self::Iq3Xxs => [codebook::IQ3_XXS.len(), 1],
            Self::Iq3S => [codebook::IQ3_S.len(), 1],
        }
    }

    pub fn words(self) -> Vec<u32> {
        let iq4 = |code: usize| codebook::IQ4[code].cast_unsigned();
        let iq1 = |levels: &[i8; 8]| {
            let codes = levels.map(|level| (level + 1).cast_unsigned());
            u32::from_le_bytes(std::array::from_fn(|i| codes[i] | (codes[i + 4] << 4)))
        };
        let doubled = |magnitudes| words_of(magnitudes).iter().map(|word| 2 * word).collect();
        match self {
            Self::Iq4Levels => words_of(&codebook::IQ4.map(i8::cast_unsigned)),
            Self::Fp4Levels => words_of(&codebook::FP4_DOUBLED.map(i8::cast_unsigned)),
            Self::Iq4 => (0..self.shape()[0])
                .map(|byte| u32::from_le_bytes([iq4(byte & 15), 0, iq4(byte >> 4), 0]))
                .collect(),
            Self::Iq1 => codebook::IQ1.iter().map(iq1).collect(),
            Self::Iq2Xxs => doubled(codebook::IQ2_XXS.as_flattened()),
            Self::Iq2Xs => doubled(codebook::IQ2_XS.as_flattened()),
            Self::Iq2S => doubled(codebook::IQ2_S.as_flattened()),
            Self::Iq3Xxs => doubled(codebook::IQ3_XXS.as_flattened()),
            Self::Iq3S => doubled(codebook::IQ3_S.as_flattened()),
        }
    }
}

/// The shared memory that a kernel with `shared_tables` takes to decode these types.
pub fn table_bytes(
    types: impl IntoIterator<Item = WeightType>,
    capabilities: &Capabilities,
) -> usize {
    let tables: HashSet<_> = types
        .into_iter()
        .filter_map(|ty| Table::of(ty, capabilities))
        .collect();
    let shared = tables.into_iter().filter(|table| !table.is_in_registers());
    shared
        .map(|table| size_of::<u32>() * table.shape().iter().product::<usize>())
        .sum()
}

fn words_of(bytes: &[u8]) -> Vec<u32> {
    let (words, _) = bytes.as_chunks();
    words.iter().copied().map(u32::from_le_bytes).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What packing and `formats/fields.wgsl` rely on.
    #[test]
    fn fields_fill_their_block_and_are_whole_loads() {
        for &ty in WeightType::ALL.iter().filter(|ty| ty.has_integer_codes()) {
            let mut at = 0;
            for field in fields(ty) {
                let is_sound = match (field.reading, field.bytes) {
                    (Reading::Whole, 1 | 2) => at % 4 == 0,
                    (Reading::Wide, bytes) => bytes % 16 == 0,
                    (Reading::Share | Reading::Whole, bytes) => bytes % 4 == 0,
                };
                let may_start = match ty.block_bytes() % 4 {
                    0 => at % 4 == 0,
                    2 => at % 2 == 0,
                    _ => at <= 1,
                };
                assert!(is_sound && may_start, "{ty} {field:?}");
                at += field.bytes;
            }
            assert_eq!(at, ty.block_bytes(), "{ty}");
        }
    }
}
