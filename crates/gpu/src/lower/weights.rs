//! Weights as kernels see them: large tensors in shards that fit a binding, and small ones in one
//! table.

use std::collections::HashMap;
use std::ops::Range;

use guanaco_graph::{Matrix, Vector};
use guanaco_quant::{Tensor, WeightType, codebook};

use super::builder::MATVEC_ROWS;
use super::sizes::MAX_GRID;
use crate::Capabilities;

/// What a full grid of mat-vec workgroups computes at the least.
pub const MAX_SHARD_OUTPUTS: usize = MATVEC_ROWS * MAX_GRID;

/// What [`Device::map`](crate::Device::map) may add to a shard, in rounding it out to whole pages.
const MAX_MAPPING_SLACK: usize = 128 << 10;

/// Whole rows of a tensor, and whole experts if it has several.
#[derive(Clone, Debug)]
pub struct Shard {
    pub tensor: Tensor,
    pub rows: Range<usize>,
}

impl Shard {
    pub fn bytes(&self) -> Range<usize> {
        self.rows.start * self.tensor.row_bytes()..self.rows.end * self.tensor.row_bytes()
    }

    /// What kernels assume of the address of every block, or of every row of floats.
    pub fn alignment(&self) -> usize {
        let ty = self.tensor.ty();
        match if ty.is_float() {
            self.tensor.row_bytes()
        } else {
            ty.block_bytes()
        }
        .trailing_zeros()
        {
            4.. => 16,
            bits => 1 << bits.min(2),
        }
    }
}

/// The most bytes in a shard. The rest of a binding is for the memory pages around mapped weights.
pub fn max_shard_bytes(capabilities: &Capabilities) -> usize {
    let binding = usize::try_from(capabilities.binding_bytes).unwrap_or(usize::MAX);
    binding - (binding / 2).min(MAX_MAPPING_SLACK)
}

/// The rows that a shard cannot split.
pub fn unit_rows(tensor: &Tensor) -> usize {
    let matrix = Matrix::from(tensor.clone());
    if matrix.experts() > 1 {
        matrix.outputs()
    } else {
        1
    }
}

#[derive(Default)]
pub struct Shards(pub Vec<Shard>);

impl Shards {
    /// The tensor's shards. Tied weights share theirs.
    pub fn of(&mut self, tensor: &Tensor, capabilities: &Capabilities) -> Range<usize> {
        let same = |shard: &Shard| {
            shard.tensor.shares_storage(tensor) && shard.tensor.dims() == tensor.dims()
        };
        let first = self.0.iter().position(same).unwrap_or(self.0.len());
        if first == self.0.len() {
            let unit = unit_rows(tensor);
            let fitting = max_shard_bytes(capabilities) / (unit * tensor.row_bytes());
            let max_units = if unit == 1 {
                fitting.min(MAX_SHARD_OUTPUTS)
            } else {
                fitting
            };
            let units = tensor.rows() / unit;
            let each = unit * units.div_ceil(units.div_ceil(max_units));
            let ranges = (0..tensor.rows())
                .step_by(each)
                .map(|start| start..tensor.rows().min(start + each));
            self.0.extend(ranges.map(|rows| Shard {
                tensor: tensor.clone(),
                rows,
            }));
        }
        first
            ..first
                + self.0[first..]
                    .iter()
                    .take_while(|shard| same(shard))
                    .count()
    }
}

/// The file in `kernels/formats` that decodes a type.
pub fn family(ty: WeightType) -> &'static str {
    use WeightType::*;
    match ty {
        F32 | F16 | BF16 => "float",
        Q1_0 | Q2_0 | Q4_0 | Q4_1 | Q5_0 | Q5_1 | Q8_0 | TQ1_0 | TQ2_0 => "linear",
        Q2_K | Q3_K | Q4_K | Q5_K | Q6_K => "k_quants",
        IQ4_NL | IQ4_XS | MXFP4 | NVFP4 => "four_bit",
        IQ1_S | IQ1_M | IQ2_XXS | IQ2_XS | IQ2_S | IQ3_XXS | IQ3_S => "grid",
    }
}

fn codebook_bytes(ty: WeightType) -> Vec<u8> {
    use WeightType::*;
    let both_nibbles = |levels: [i8; 16]| {
        let level = move |code: usize| levels[code].cast_unsigned();
        (0..256)
            .flat_map(|byte| [level(byte & 15), 0, level(byte >> 4), 0])
            .collect()
    };
    match ty {
        IQ4_NL | IQ4_XS => both_nibbles(codebook::IQ4),
        MXFP4 | NVFP4 => both_nibbles(codebook::FP4_DOUBLED),
        IQ1_S | IQ1_M => codebook::IQ1
            .as_flattened()
            .iter()
            .map(|level| (level + 1).cast_unsigned())
            .collect(),
        IQ2_XXS => codebook::IQ2_XXS.concat(),
        IQ2_XS => codebook::IQ2_XS.concat(),
        IQ2_S => codebook::IQ2_S.concat(),
        IQ3_XXS => codebook::IQ3_XXS.concat(),
        IQ3_S => codebook::IQ3_S.concat(),
        F32 | F16 | BF16 | Q1_0 | Q2_0 | Q4_0 | Q4_1 | Q5_0 | Q5_1 | Q8_0 | TQ1_0 | TQ2_0
        | Q2_K | Q3_K | Q4_K | Q5_K | Q6_K => vec![],
    }
}

/// Vectors and codebooks. Nothing is at 0, which kernels take to mean "none".
pub struct Constants {
    pub words: Vec<u32>,
    /// By the address of each, which the graph keeps alive.
    vectors: HashMap<(*const f32, usize), usize>,
    codebooks: HashMap<WeightType, usize>,
}

impl Default for Constants {
    fn default() -> Self {
        Self {
            words: vec![0],
            vectors: HashMap::new(),
            codebooks: HashMap::new(),
        }
    }
}

impl Constants {
    pub fn vector(&mut self, vector: &Vector) -> usize {
        self.repeated(vector, vector.len())
    }

    /// A factor for each expert.
    pub fn scales(&mut self, matrix: &Matrix) -> usize {
        static ONE: [f32; 1] = [1.0];
        self.repeated(matrix.scale.as_deref().unwrap_or(&ONE), matrix.experts())
    }

    pub fn codebook(&mut self, ty: WeightType) -> usize {
        *self.codebooks.entry(ty).or_insert_with(|| {
            let bytes = codebook_bytes(ty);
            append(
                &mut self.words,
                bytes
                    .as_chunks()
                    .0
                    .iter()
                    .map(|&word| u32::from_le_bytes(word)),
            )
        })
    }

    fn repeated(&mut self, values: &[f32], len: usize) -> usize {
        let words = values.iter().cycle().take(len).map(|value| value.to_bits());
        *self
            .vectors
            .entry((values.as_ptr(), len))
            .or_insert_with(|| append(&mut self.words, words))
    }
}

fn append(words: &mut Vec<u32>, more: impl Iterator<Item = u32>) -> usize {
    let at = words.len();
    words.extend(more);
    at
}
