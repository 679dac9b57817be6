//! compressed-tensors' symmetric INT4, in which Kimi K2.5 is published. It is Q4_0 in another order:
//! a value is `(code - 8) * scale`.

use std::ops::Range;
use std::sync::Arc;

use guanaco_quant::{RowSource, Tensor, WeightType, encode};
use serde_json::json;

use super::config::Config;
use super::packed::regroup_codes;
use super::stored::Stored;
use crate::error::{Error, Result};

pub(super) const FORMAT: &str = "pack-quantized";
const BLOCK: usize = 32;

/// The format's name also covers other widths, and zero points.
pub(super) fn check_config(quantization: &Config) -> Result {
    let groups = quantization.section("config_groups")?.unwrap_or_default();
    for name in groups.keys() {
        let group = groups.section(name)?.unwrap_or_default();
        let weights = group.section("weights")?.unwrap_or_default();
        weights.only("num_bits", json!([4]))?;
        weights.only("type", json!(["int"]))?;
        weights.only("symmetric", json!([true]))?;
        weights.only("strategy", json!(["group"]))?;
        if let Some(size) = weights
            .optional_count("group_size")?
            .filter(|size| !size.is_multiple_of(BLOCK))
        {
            return Err(weights.unsupported("group_size", size));
        }
    }
    Ok(())
}

/// Each I32 of `codes` holds eight, the first in its lowest bits.
pub(super) fn unpack(codes: &Stored, scales: &Stored, name: &str) -> Result<Tensor> {
    codes.check_size(4)?;
    let dims = [&[8 * codes.dims[0]], &codes.dims[1..]].concat();
    let scales = scales.tensor(&scales.name)?;
    if scales.dims()[1..] != dims[1..] || !dims[0].is_multiple_of(BLOCK * scales.cols()) {
        let expected = [&[dims[0] / BLOCK], &dims[1..]].concat();
        return Err(Error::wrong_shape(scales.name(), scales.dims(), &expected));
    }
    let source = Int4 {
        codes: codes.clone(),
        scales,
    };
    Ok(Tensor::new(name, WeightType::Q4_0, dims, Arc::new(source))?)
}

struct Int4 {
    codes: Stored,
    scales: Tensor,
}

impl RowSource for Int4 {
    fn row<'a>(&'a self, index: usize, scratch: &'a mut [u8]) -> &'a [u8] {
        let mut scales = vec![0.0; self.scales.cols()];
        self.scales.decode_rows(index, &mut scales);
        let codes = self
            .codes
            .run(index, 4 * self.codes.dims[0])
            .chunks(BLOCK / 2);
        let sharing = codes.len() / scales.len();
        let blocks = scratch.chunks_mut(WeightType::Q4_0.block_bytes());
        for (at, (block, codes)) in blocks.zip(codes).enumerate() {
            let (scale, body) = block.split_at_mut(2);
            encode(WeightType::F16, &[scales[at / sharing]], scale)
                .expect("every float type can be written");
            regroup_codes(codes, body);
        }
        scratch
    }

    fn release(&self, rows: Range<usize>) {
        self.codes
            .release_runs(rows.clone(), 4 * self.codes.dims[0]);
        self.scales.release(rows);
    }
}
