//! `general.file_type`: llama.cpp's `ftype`, which names a model's mix of weight types.

use guanaco_quant::{Tensor, WeightType};

use crate::Metadata;

/// The layout of quantised blocks that readers expect.
const QUANTISATION_VERSION: u32 = 2;

#[allow(non_camel_case_types)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileType {
    F32 = 0,
    F16 = 1,
    Q4_0 = 2,
    Q4_1 = 3,
    Q8_0 = 7,
    Q5_0 = 8,
    Q5_1 = 9,
    Q2_K = 10,
    Q3_K_S = 11,
    Q3_K_M = 12,
    Q3_K_L = 13,
    Q4_K_S = 14,
    Q4_K_M = 15,
    Q5_K_S = 16,
    Q5_K_M = 17,
    Q6_K = 18,
    IQ2_XXS = 19,
    IQ2_XS = 20,
    Q2_K_S = 21,
    IQ3_XS = 22,
    IQ3_XXS = 23,
    IQ4_NL = 25,
    IQ3_S = 26,
    IQ3_M = 27,
    IQ2_S = 28,
    IQ2_M = 29,
    IQ4_XS = 30,
    BF16 = 32,
    MXFP4 = 38,
    NVFP4 = 39,
    F8_E4M3 = 42,
}

impl FileType {
    pub const KEY: &str = "general.file_type";

    /// Names a checkpoint after the narrowest type in it.
    pub fn as_published(tensors: &[Tensor]) -> Self {
        let narrowest_first = [
            (WeightType::NVFP4, Self::NVFP4),
            (WeightType::MXFP4, Self::MXFP4),
            (WeightType::F8_E4M3, Self::F8_E4M3),
            (WeightType::BF16, Self::BF16),
            (WeightType::F16, Self::F16),
        ];
        let is_used = |ty| tensors.iter().any(|tensor| tensor.ty() == ty);
        narrowest_first
            .into_iter()
            .find(|&(ty, _)| is_used(ty))
            .map_or(Self::F32, |(_, file_type)| file_type)
    }

    pub fn id(self) -> u32 {
        self as u32
    }

    pub fn record(self, metadata: &mut Metadata) {
        metadata.set(Self::KEY, self.id());
        metadata.set("general.quantization_version", QUANTISATION_VERSION);
    }
}
