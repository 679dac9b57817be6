//! Recognises weight types that other programs write, so that their files are not called damaged.

use guanaco_quant::WeightType;

/// What a type number that GGUF does not have, or no longer has, is known to mean.
pub(crate) fn unknown_type(id: u32) -> Option<&'static str> {
    Some(match id {
        4 => "Ollama's first MXFP4, or the retired Q4_2",
        5 => "the retired Q4_3",
        31..=33 => "Q4_0 interleaved for Arm, which llama.cpp has retired",
        36 => "I2_S, of bitnet.cpp",
        142 => "PQ2_0, of Prism's fork of llama.cpp",
        133..=158 | 202..=233 | 335..=399 => "a type of the fork ik_llama.cpp",
        _ => return None,
    })
}

/// A fork's layout under one of GGUF's own type numbers. Only the room that a tensor takes in the
/// file tells the two apart.
pub(crate) struct Variant {
    ty: WeightType,
    block_values: usize,
    block_bytes: usize,
    pub description: &'static str,
}

const VARIANTS: [Variant; 2] = [
    Variant {
        ty: WeightType::Q2_0,
        block_values: 128,
        block_bytes: 34,
        description: "Q2_0 in blocks of 128, not 64, as Prism's fork of llama.cpp wrote it for Bonsai 1",
    },
    Variant {
        ty: WeightType::F8_E4M3,
        block_values: 32,
        block_bytes: 33,
        description: "Unsloth's FP8 of 33 bytes for 32 values, which has the type number of F8_E4M3",
    },
];

/// The variant that fills the `room` from a tensor's start to whatever follows it, where the
/// tensor's own `size` does not.
pub(crate) fn variant(
    ty: WeightType,
    size: usize,
    room: usize,
    alignment: usize,
) -> Option<&'static Variant> {
    let fills = |bytes: usize| bytes.div_ceil(alignment) == room.div_ceil(alignment);
    let values = (size / ty.block_bytes()).checked_mul(ty.block_values())?;
    VARIANTS.iter().find(|variant| {
        let other = (values / variant.block_values).checked_mul(variant.block_bytes);
        variant.ty == ty
            && values.is_multiple_of(variant.block_values)
            && other.is_some_and(fills)
            && !fills(size)
    })
}
