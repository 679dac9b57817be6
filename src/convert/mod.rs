//! Writes a model as a GGUF file, with its matrices in a chosen type.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::path::Path;
use std::str::FromStr;

use guanaco_gguf::{Contents, TensorInfo, WriteError, Writer};
use guanaco_quant::{NoQuantiser, Tensor, WeightType, decode, encode};
use rayon::prelude::*;

use crate::progress::{Observer, Progress, Task};

/// The types that matrices can be given, each with its `general.file_type`.
const MATRIX_TYPES: [(WeightType, u32); 5] = [
    (WeightType::F32, 0),
    (WeightType::F16, 1),
    (WeightType::BF16, 32),
    (WeightType::Q8_0, 7),
    (WeightType::Q4_0, 2),
];
/// The `general.file_type` of a model that came with weights in one of these types, which are copied.
const PACKED_TYPES: [(WeightType, u32); 2] = [(WeightType::MXFP4, 38), (WeightType::NVFP4, 39)];
const QUANTIZATION_VERSION: u32 = 2;
/// Weights that are small and sensitive, or that readers expect in F32, although they have two dimensions.
const ALWAYS_F32: &[&str] = &[
    "ffn_gate_inp",
    "ffn_gate_inp_shexp",
    "position_embd",
    "ssm_conv1d",
    "time_mix_decay",
    "time_mix_decay_w1",
    "time_mix_decay_w2",
    "time_mix_first",
    "time_mix_lerp_fused",
    "time_mix_w1",
    "time_mix_w2",
    "token_types",
];
/// Values converted between writes. It bounds the memory in use.
const BATCH_VALUES: usize = 4 << 20;

#[derive(Debug, thiserror::Error)]
pub enum ConvertError {
    #[error(transparent)]
    Write(#[from] WriteError),
    #[error(transparent)]
    NoQuantiser(#[from] NoQuantiser),
    #[error("tensor {tensor} has the value {value}, which {ty} cannot hold; convert to bf16 or f32 instead")]
    OutOfRange { tensor: String, value: f32, ty: WeightType },
    #[error("the conversion was interrupted; nothing was written")]
    Interrupted,
}

#[derive(Debug, thiserror::Error)]
#[error("cannot convert to {0}; choose F32, F16, BF16, Q8_0 or Q4_0")]
pub struct UnknownOutType(pub String);

/// The type of a converted model's matrices. The default, `auto`, is the float type that most of them have.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct OutType(Option<(WeightType, u32)>);

impl OutType {
    fn resolve(self, tensors: &[Tensor]) -> (WeightType, u32) {
        let values_of =
            |ty| tensors.iter().filter(|t| t.ty() == ty && is_matrix(t)).map(Tensor::values).sum::<usize>();
        let floats = MATRIX_TYPES.into_iter().filter(|(ty, _)| ty.is_float());
        self.0.or_else(|| floats.max_by_key(|&(ty, _)| values_of(ty))).unwrap_or(MATRIX_TYPES[0])
    }
}

impl FromStr for OutType {
    type Err = UnknownOutType;

    fn from_str(name: &str) -> Result<Self, UnknownOutType> {
        match MATRIX_TYPES.into_iter().find(|(ty, _)| ty.name().eq_ignore_ascii_case(name)) {
            None if !name.eq_ignore_ascii_case("auto") => Err(UnknownOutType(name.into())),
            choice => Ok(Self(choice)),
        }
    }
}

impl fmt::Display for OutType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0.map_or("auto", |(ty, _)| ty.name()))
    }
}

pub fn convert(
    contents: &Contents,
    out_type: OutType,
    path: &Path,
    observer: &mut dyn Observer,
) -> Result<(), ConvertError> {
    let (matrix_type, file_type) = out_type.resolve(&contents.tensors);
    let plan = plan(&contents.tensors, matrix_type, observer);
    let has = |ty| plan.iter().any(|info| info.ty == ty);
    let mut metadata = contents.metadata.clone();
    let came_quantised = contents.tensors.iter().any(|tensor| !tensor.ty().is_float());
    match PACKED_TYPES.into_iter().find(|&(ty, _)| has(ty)) {
        Some((_, packed_file_type)) => metadata.set("general.file_type", packed_file_type),
        None if came_quantised && metadata.contains("general.file_type") => {}
        None => metadata.set("general.file_type", file_type),
    }
    metadata.set("general.quantization_version", QUANTIZATION_VERSION);

    let name = &path.file_name().unwrap_or_default().to_string_lossy();
    let total =
        contents.tensors.iter().zip(&plan).map(|(t, info)| (t.rows() * row_bytes(t, info.ty)) as u64).sum();
    let mut progress = Progress { task: Task::Convert, name, done: 0, total };
    observer.progress(progress);
    let mut writer = Writer::create(path, &metadata, &plan)?;
    let mut batch = Vec::new();
    for (tensor, info) in contents.tensors.iter().zip(&plan) {
        let step = BATCH_VALUES.div_ceil(tensor.cols());
        for first in (0..tensor.rows()).step_by(step) {
            convert_rows(tensor, first..tensor.rows().min(first + step), info.ty, &mut batch)?;
            writer.write(&batch)?;
            progress.done += batch.len() as u64;
            observer.progress(progress);
            if observer.is_cancelled() {
                return Err(ConvertError::Interrupted);
            }
        }
    }
    Ok(writer.finish()?)
}

/// Chooses each tensor's type, and reports the matrices that do not get `matrix_type`.
fn plan(tensors: &[Tensor], matrix_type: WeightType, observer: &mut dyn Observer) -> Vec<TensorInfo> {
    let mut exceptions = BTreeMap::<String, Vec<&str>>::new();
    let mut plan = Vec::new();
    for tensor in tensors {
        let block = matrix_type.block_values();
        let (ty, reason) = if !tensor.ty().is_float() {
            (tensor.ty(), Some(format!("already quantised, so copied as {}", tensor.ty())))
        } else if !is_matrix(tensor) {
            (WeightType::F32, None)
        } else if !tensor.cols().is_multiple_of(block) {
            let reason = format!("rows do not divide into {matrix_type} blocks of {block}, so stored as F16");
            (WeightType::F16, Some(reason))
        } else {
            (matrix_type, None)
        };
        if let Some(reason) = reason.filter(|_| ty != matrix_type) {
            exceptions.entry(reason).or_default().push(tensor.name());
        }
        plan.push(TensorInfo { ty, ..tensor.into() });
    }
    for (reason, names) in exceptions {
        observer.notice(&match names.len() - 1 {
            0 => format!("{}: {reason}", names[0]),
            others => format!("{} and {others} more: {reason}", names[0]),
        });
    }
    plan
}

/// Whether a tensor is one of the large weights that take the model's type. Biases, scales and the parameters of
/// state-space layers have no `.weight` in their names.
fn is_matrix(tensor: &Tensor) -> bool {
    let Some(stem) = tensor.name().strip_suffix(".weight") else { return false };
    let role = stem.rsplit_once('.').map_or(stem, |(_, role)| role);
    tensor.rows() > 1 && !role.ends_with("_norm") && !ALWAYS_F32.contains(&role)
}

fn row_bytes(tensor: &Tensor, ty: WeightType) -> usize {
    tensor.cols() / ty.block_values() * ty.block_bytes()
}

fn convert_rows(
    tensor: &Tensor,
    rows: Range<usize>,
    ty: WeightType,
    out: &mut Vec<u8>,
) -> Result<(), ConvertError> {
    let row_bytes = row_bytes(tensor, ty);
    out.resize(rows.len() * row_bytes, 0);
    let buffers = || (vec![0; tensor.row_bytes()], vec![0.0; tensor.cols()]);
    out.par_chunks_exact_mut(row_bytes).zip(rows.clone()).try_for_each_init(
        buffers,
        |(scratch, values), (out, row)| {
            let stored = tensor.row(row, scratch);
            if ty == tensor.ty() {
                out.copy_from_slice(stored);
                return Ok(());
            }
            decode(tensor.ty(), stored, values);
            match value_out_of_range(values, ty) {
                Some(value) => Err(ConvertError::OutOfRange { tensor: tensor.name().into(), value, ty }),
                None => Ok(encode(ty, values, out)?),
            }
        },
    )?;
    tensor.release(rows);
    Ok(())
}

/// A value that would silently turn into an infinity, or spoil the rest of its block.
fn value_out_of_range(values: &[f32], ty: WeightType) -> Option<f32> {
    // Block scales are f16 too.
    const F16_MAX: f32 = 65504.0;
    let limit = match ty {
        WeightType::F16 => F16_MAX,
        WeightType::Q8_0 => F16_MAX * 127.0,
        WeightType::Q4_0 => F16_MAX * 8.0,
        _ => return None,
    };
    // Magnitudes order as their bits do, with NaN above the rest, and integers vectorise.
    let largest = values.iter().fold(0, |largest, value| largest.max(value.abs().to_bits()));
    (largest > limit.to_bits()).then(|| f32::from_bits(largest))
}

#[cfg(test)]
mod tests;
