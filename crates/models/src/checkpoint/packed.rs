//! Quantised checkpoints: NVFP4, MXFP4, FP8 and INT4, as ModelOpt, compressed-tensors and transformers
//! write them.
//!
//! The tensors themselves say which format a weight has, since one checkpoint may mix several.

use std::ops::Range;
use std::sync::Arc;

use guanaco_quant::{RowSource, Tensor, WeightType, decode, encode};
use serde_json::Value as Json;

use super::config::Config;
use super::stored::Stored;
use super::{fp8, int4};
use crate::error::{Error, Result};
use crate::views;

/// Ends of the names of tensors that only an engine which quantises activations or its cache needs.
pub(super) const IGNORED: [&str; 7] = [
    ".activation_scale",
    "_activation_scale",
    ".input_scale",
    ".input_global_scale",
    ".k_scale",
    ".v_scale",
    ".weight_shape",
];
/// Ends of the names of tensors that change what a weight means, in ways that are not implemented.
pub(super) const REFUSED: [&str; 3] = [".pre_quant_scale", ".weight_zero_point", ".weight_g_idx"];

const E4M3: &str = "F8_E4M3";
const MXFP4_GROUP: usize = 32;
const NVFP4_GROUP: usize = 16;

pub(super) fn check_config(config: &Config) -> Result {
    const KNOWN: [(&str, &[&str]); 3] = [
        (
            "quant_method",
            &["modelopt", "compressed-tensors", "mxfp4", "fp8", "mxfp8"],
        ),
        (
            "quant_algo",
            &[
                "NVFP4",
                "W4A16_NVFP4",
                "FP8",
                "FP8_PER_CHANNEL_PER_TOKEN",
                "FP8_PB_WO",
                "MXFP8",
                "MIXED_PRECISION",
            ],
        ),
        (
            "format",
            &[
                "nvfp4-pack-quantized",
                "mxfp4-pack-quantized",
                "float-quantized",
                int4::FORMAT,
                "mixed-precision",
            ],
        ),
    ];
    let Some(section) = config.section("quantization_config")? else {
        return Ok(());
    };
    let refuse = |method: &str| {
        Err(Error::UnsupportedQuantisation {
            method: method.into(),
        })
    };
    for (key, known) in KNOWN {
        if let Some(method) = section.text(key)?.filter(|method| !known.contains(method)) {
            return refuse(method);
        }
    }
    if section.text("format")? == Some(int4::FORMAT) {
        int4::check_config(&section)?;
    }
    let block = section.get("weight_block_size").and_then(Json::as_array);
    if KNOWN.iter().all(|(key, _)| !section.has(key)) {
        refuse("an unnamed method")
    } else if section
        .section("transform_config")?
        .is_some_and(|rotations| rotations.keys().next().is_some())
    {
        refuse("transform_config")
    } else if block
        .into_iter()
        .flatten()
        .any(|size| !size.as_u64().is_some_and(u64::is_power_of_two))
    {
        refuse("a weight_block_size that is not a power of two")
    } else {
        Ok(())
    }
}

/// A weight, and the factors that multiply it: one in all, or one for each expert.
pub(super) struct Weight {
    pub tensor: Tensor,
    pub factors: Vec<f32>,
}

/// `companion` claims the tensor whose name is the weight's with this ending.
pub(super) fn unpack(
    stored: &Stored,
    name: &str,
    mut companion: impl FnMut(&str) -> Option<Stored>,
) -> Result<Weight> {
    let plain = |tensor| Weight {
        tensor,
        factors: vec![1.0],
    };
    let is_packed = ["U8", "I32", E4M3].contains(&stored.dtype.as_str());
    // Despite its name, a `_scale_inv` multiplies too.
    let Some(scales) = is_packed
        .then(|| companion("_scale").or_else(|| companion("_scale_inv")))
        .flatten()
    else {
        return stored.tensor(name).map(plain);
    };
    match (stored.dtype.as_str(), scales.dtype.as_str()) {
        (E4M3, _) => fp8::unpack(stored, &scales, name),
        ("I32", _) => int4::unpack(stored, &scales, name).map(plain),
        (_, "U8") => four_bit(stored, &scales, MXFP4_GROUP, name).map(plain),
        (_, E4M3) => {
            let tensor = four_bit(stored, &scales, NVFP4_GROUP, name)?;
            let factors = match (companion("_scale_2"), companion("_global_scale")) {
                (Some(factors), _) => second_level(&factors, &tensor)?,
                (None, Some(divisors)) => second_level(&divisors, &tensor)?
                    .iter()
                    .map(|d| d.recip())
                    .collect(),
                (None, None) => {
                    return Err(Error::MissingTensor {
                        name: format!("{}_2", scales.name),
                    });
                }
            };
            Ok(Weight { tensor, factors })
        }
        _ => Err(stored.unsupported()),
    }
}

fn second_level(stored: &Stored, weight: &Tensor) -> Result<Vec<f32>> {
    let (tensor, experts) = (
        stored.tensor(&stored.name)?,
        weight.dims().iter().skip(2).product(),
    );
    if ![1, experts].contains(&tensor.values()) {
        return Err(Error::wrong_shape(&stored.name, &stored.dims, &[experts]));
    }
    Ok(tensor.to_f32())
}

/// gpt-oss gives each block of codes a dimension of its own.
pub(super) fn mxfp4_blocks(codes: &Stored, scales: &Stored, name: &str) -> Result<Tensor> {
    let expected = [&[MXFP4_GROUP / 2], &scales.dims[..]].concat();
    if let Some(other) = [codes, scales].into_iter().find(|part| part.dtype != "U8") {
        return Err(other.unsupported());
    } else if codes.dims != expected {
        return Err(Error::wrong_shape(&codes.name, &codes.dims, &expected));
    }
    let dims = [
        &[scales.dims[0].saturating_mul(MXFP4_GROUP / 2)],
        &scales.dims[1..],
    ]
    .concat();
    four_bit(
        &Stored {
            dims,
            ..codes.clone()
        },
        scales,
        MXFP4_GROUP,
        name,
    )
}

fn four_bit(codes: &Stored, scales: &Stored, group: usize, name: &str) -> Result<Tensor> {
    [codes, scales]
        .into_iter()
        .try_for_each(|part| part.check_size(1))?;
    let dims = [&[2 * codes.dims[0]], &codes.dims[1..]].concat();
    let expected = [&[dims[0] / group], &dims[1..]].concat();
    if scales.dims != expected || !dims[0].is_multiple_of(group) {
        return Err(Error::wrong_shape(&scales.name, &scales.dims, &expected));
    }
    let ty = if group == MXFP4_GROUP {
        WeightType::MXFP4
    } else {
        WeightType::NVFP4
    };
    let source = FourBit {
        codes: codes.clone(),
        scales: scales.clone(),
        ty,
        group,
    };
    if dims[0].is_multiple_of(ty.block_values()) {
        Ok(Tensor::new(name, ty, dims, Arc::new(source))?)
    } else {
        Ok(Tensor::new(
            name,
            WeightType::BF16,
            dims,
            Arc::new(Widened(source)),
        )?)
    }
}

/// A checkpoint packs neighbouring codes into a byte. GGUF packs each with the one that is half a
/// group later.
pub(super) fn regroup_codes(group: &[u8], out: &mut [u8]) {
    let (first, second) = group.split_at(group.len() / 2);
    for ((pair, low), high) in out.as_chunks_mut().0.iter_mut().zip(first).zip(second) {
        *pair = [(low & 0x0f) | (high << 4), (low >> 4) | (high & 0xf0)];
    }
}

struct FourBit {
    codes: Stored,
    scales: Stored,
    ty: WeightType,
    /// Values that share a scale.
    group: usize,
}

impl RowSource for FourBit {
    /// GGUF puts a block's scales first.
    fn row<'a>(&'a self, index: usize, scratch: &'a mut [u8]) -> &'a [u8] {
        let (group_bytes, groups) = (self.group / 2, self.ty.block_values() / self.group);
        let codes = self
            .codes
            .run(index, self.codes.dims[0])
            .chunks(groups * group_bytes);
        let scales = self.scales.run(index, self.scales.dims[0]).chunks(groups);
        let mask = if self.ty == WeightType::NVFP4 {
            0x7f
        } else {
            0xff
        };
        for ((block, codes), scales) in scratch
            .chunks_mut(self.ty.block_bytes())
            .zip(codes)
            .zip(scales)
        {
            let (head, body) = block.split_at_mut(groups);
            head.iter_mut()
                .zip(scales)
                .for_each(|(stored, scale)| *stored = scale & mask);
            for (out, codes) in body.chunks_mut(group_bytes).zip(codes.chunks(group_bytes)) {
                regroup_codes(codes, out);
            }
        }
        scratch
    }

    fn release(&self, rows: Range<usize>) {
        [&self.codes, &self.scales]
            .iter()
            .for_each(|part| part.release_runs(rows.clone(), part.dims[0]));
    }
}

/// Rows that do not fill whole GGUF blocks, as BF16, which holds every product of a code and a
/// scale exactly.
struct Widened(FourBit);

impl RowSource for Widened {
    fn row<'a>(&'a self, index: usize, scratch: &'a mut [u8]) -> &'a [u8] {
        let ty = self.0.ty;
        let blocks = (2 * self.0.codes.dims[0]).div_ceil(ty.block_values());
        let mut values = vec![0.0; blocks * ty.block_values()];
        decode(
            ty,
            self.0.row(index, &mut vec![0; blocks * ty.block_bytes()]),
            &mut values,
        );
        encode(WeightType::BF16, &values, scratch).expect("every float type can be written");
        scratch
    }

    fn release(&self, rows: Range<usize>) {
        self.0.release(rows);
    }
}

/// Column `i` of the result is column `sources[i]` of a quantised tensor. It keeps its type if whole
/// blocks move.
pub(super) fn columns(tensor: &Tensor, sources: Vec<usize>) -> Result<Tensor> {
    let size = tensor.ty().block_values();
    let is_block = |run: &[usize]| {
        run[0].is_multiple_of(size) && run.iter().copied().eq(run[0]..run[0] + size)
    };
    if !sources.chunks(size).all(is_block) {
        return views::columns(
            &views::map(tensor, tensor.ty(), |value| value)?,
            tensor.name(),
            sources,
        );
    }
    let blocks = sources
        .iter()
        .step_by(size)
        .map(|column| column / size)
        .collect();
    let source = Arc::new(PickedBlocks {
        tensor: tensor.clone(),
        blocks,
    });
    Ok(Tensor::new(
        tensor.name(),
        tensor.ty(),
        tensor.dims().into(),
        source,
    )?)
}

struct PickedBlocks {
    tensor: Tensor,
    blocks: Vec<usize>,
}

impl RowSource for PickedBlocks {
    fn row<'a>(&'a self, index: usize, scratch: &'a mut [u8]) -> &'a [u8] {
        let (mut whole, size) = (vec![0; scratch.len()], self.tensor.ty().block_bytes());
        let whole = self.tensor.row(index, &mut whole);
        for (out, block) in scratch.chunks_mut(size).zip(&self.blocks) {
            out.copy_from_slice(&whole[block * size..][..size]);
        }
        scratch
    }

    fn release(&self, rows: Range<usize>) {
        self.tensor.release(rows);
    }
}
