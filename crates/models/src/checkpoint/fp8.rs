//! A checkpoint's FP8 weights, with scales by tensor, expert, row or block. Nothing is rounded.

use std::ops::Range;
use std::sync::Arc;

use guanaco_quant::{RowSource, Tensor, WeightType, decode, encode};

use super::packed::Weight;
use super::stored::Stored;
use crate::error::Result;

const BLOCK: usize = WeightType::F8_SCALED.block_values();

/// A weight with one scale for each matrix is F8_E4M3 with factors, as GGUF has it. One with more
/// is F8_SCALED, or floats if its scales do not fall on that type's blocks.
pub(super) fn unpack(codes: &Stored, scales: &Stored, name: &str) -> Result<Weight> {
    codes.check_size(1)?;
    let are_exponents = ["U8", "F8_E8M0"].contains(&scales.dtype.as_str());
    let values = if are_exponents {
        scales.check_size(1)?;
        let exponents = scales.run(0, scales.range.len()).iter();
        let power = |&exponent: &u8| 2f64.powi(i32::from(exponent) - 127) as f32;
        exponents.map(power).collect()
    } else {
        scales.tensor(&scales.name)?.to_f32()
    };
    let axes = axes(&codes.dims, &scales.dims)
        .ok_or_else(|| scales.bad_shape(&format!("does not tile {:?}", codes.dims)))?;

    let is_by_expert = matches!(&axes[..], [_, _, experts] if experts.block == 1);
    if (values.len() == 1 || is_by_expert) && axes.iter().take(2).all(|axis| axis.count == 1) {
        return Ok(Weight {
            tensor: codes.as_type(WeightType::F8_E4M3, name)?,
            factors: values,
        });
    }
    let Axis { dim, block, .. } = axes[0];
    let ty = if dim.is_multiple_of(BLOCK) && block.is_multiple_of(BLOCK) {
        WeightType::F8_SCALED
    } else if are_exponents {
        WeightType::BF16
    } else {
        WeightType::F32
    };
    let source = Arc::new(ScaledRows {
        codes: codes.clone(),
        scales: values,
        axes,
        ty,
    });
    Ok(Weight {
        tensor: Tensor::new(name, ty, codes.dims.clone(), source)?,
        factors: vec![1.0],
    })
}

/// A dimension of a weight, which has `count` scales that each cover `block` places.
struct Axis {
    dim: usize,
    block: usize,
    count: usize,
}

/// How a grid of scales tiles a weight, in blocks whose sides are powers of two.
fn axes(dims: &[usize], grid: &[usize]) -> Option<Vec<Axis>> {
    let counts: Vec<_> = if grid.iter().all(|&count| count == 1) {
        vec![1; dims.len()]
    } else if grid.len() == 2 * dims.len() && grid.iter().step_by(2).all(|&count| count == 1) {
        // ModelOpt gives the inside of a block its own dimensions, of 1.
        grid.iter().copied().skip(1).step_by(2).collect()
    } else {
        [&vec![1; dims.len().checked_sub(grid.len())?], grid].concat()
    };
    let axis = |(&dim, count): (&usize, usize)| {
        let block = dim.div_ceil(count).next_power_of_two();
        (dim.div_ceil(block) == count).then_some(Axis { dim, block, count })
    };
    dims.iter().zip(counts).map(axis).collect()
}

struct ScaledRows {
    codes: Stored,
    scales: Vec<f32>,
    axes: Vec<Axis>,
    ty: WeightType,
}

impl RowSource for ScaledRows {
    fn row<'a>(&'a self, index: usize, scratch: &'a mut [u8]) -> &'a [u8] {
        let columns = &self.axes[0];
        let (mut rest, mut first, mut stride) = (index, 0, columns.count);
        for Axis { dim, block, count } in &self.axes[1..] {
            first += rest % dim / block * stride;
            (rest, stride) = (rest / dim, stride * count);
        }
        let (codes, scales) = (self.codes.run(index, columns.dim), &self.scales[first..]);
        if self.ty == WeightType::F8_SCALED {
            let blocks = scratch.chunks_mut(self.ty.block_bytes());
            for (number, (block, codes)) in blocks.zip(codes.chunks(BLOCK)).enumerate() {
                let (scale, body) = block.split_at_mut(size_of::<f32>());
                scale.copy_from_slice(&scales[number * BLOCK / columns.block].to_le_bytes());
                body.copy_from_slice(codes);
            }
        } else {
            let mut values = vec![0.0; codes.len()];
            decode(WeightType::F8_E4M3, codes, &mut values);
            for (block, scale) in values.chunks_mut(columns.block).zip(scales) {
                block.iter_mut().for_each(|value| *value *= scale);
            }
            encode(self.ty, &values, scratch).expect("every float type can be written");
        }
        scratch
    }

    fn release(&self, rows: Range<usize>) {
        self.codes.release_runs(rows, self.axes[0].dim);
    }
}
