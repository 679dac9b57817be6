//! Weights as kernels see them: large tensors in shards that fit a binding, and small ones in one
//! table.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use guanaco_graph::{Matrix, Vector};
use guanaco_quant::Tensor;
use rayon::prelude::*;

use super::builder::MATVEC_ROWS;
use super::formats::Table;
use super::packing::Packing;
use super::sizes::MAX_GRID;
use crate::Capabilities;

/// What a full grid of mat-vec workgroups computes at the least.
pub const MAX_SHARD_OUTPUTS: usize = MATVEC_ROWS * MAX_GRID;

/// What [`Device::map`](crate::Device::map) may add to a shard, in rounding it out to whole pages.
const MAX_MAPPING_SLACK: usize = 128 << 10;

/// Less than this is not worth handing to another thread to pack.
const MIN_TASK_BYTES: usize = 256 << 10;

/// Whole rows of a tensor, and whole experts if it has several.
#[derive(Clone, Debug)]
pub struct Shard {
    pub tensor: Tensor,
    pub rows: Range<usize>,
    pub packing: Packing,
}

impl Shard {
    /// Where it is in the tensor's stored bytes.
    pub fn file_bytes(&self) -> Range<usize> {
        self.rows.start * self.tensor.row_bytes()..self.rows.end * self.tensor.row_bytes()
    }

    /// The rows of each of its matrices: an expert's, or else all.
    fn matrix_rows(&self) -> usize {
        expert_rows(&self.tensor).unwrap_or(self.rows.len())
    }

    /// The rows from one expert's first to the next one's, as kernels count them.
    pub fn expert_stride(&self) -> usize {
        self.matrix_rows()
            .next_multiple_of(self.packing.bundle_rows)
    }

    /// Its bundles of rows. Each expert starts a new one.
    pub fn bundles(&self) -> usize {
        self.rows.len() / self.matrix_rows() * self.expert_stride() / self.packing.bundle_rows
    }

    pub fn device_bytes(&self) -> usize {
        self.bundles() * self.packing.bundle_bytes
    }

    /// Replaces `out` with these bundles, as the device holds them. Returns the tensor's rows that
    /// it read.
    pub fn pack(&self, bundles: Range<usize>, out: &mut Vec<u8>) -> Range<usize> {
        let (packing, rows, stride) = (&self.packing, self.matrix_rows(), self.expert_stride());
        let first_row = |bundle: usize| {
            let padded = bundle * packing.bundle_rows;
            self.rows.start + padded / stride * rows + padded % stride
        };
        out.clear();
        out.resize(bundles.len() * packing.bundle_bytes, 0);
        out.par_chunks_mut(packing.bundle_bytes)
            .zip(bundles.clone())
            .with_min_len(MIN_TASK_BYTES.div_ceil(packing.bundle_bytes))
            .for_each_init(
                || vec![0; self.tensor.row_bytes()],
                |scratch, (out, bundle)| {
                    let rows = first_row(bundle)..first_row(bundle + 1);
                    packing.pack(&self.tensor, rows, scratch, out);
                },
            );
        first_row(bundles.start)..first_row(bundles.end)
    }
}

/// The most bytes in a shard. The rest of a binding is for the memory pages around mapped weights.
pub fn max_shard_bytes(capabilities: &Capabilities) -> usize {
    let binding = usize::try_from(capabilities.binding_bytes).unwrap_or(usize::MAX);
    binding - (binding / 2).min(MAX_MAPPING_SLACK)
}

/// The rows of one expert, if the tensor has several. A shard cannot split them.
pub fn expert_rows(tensor: &Tensor) -> Option<usize> {
    let matrix = Matrix::from(tensor.clone());
    (matrix.experts() > 1).then(|| matrix.outputs())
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
            let (packing, expert_rows) = (Packing::new(tensor, capabilities), expert_rows(tensor));
            let unit = expert_rows.unwrap_or(packing.bundle_rows);
            let fitting = max_shard_bytes(capabilities) / packing.bytes(unit);
            let max_units = match expert_rows {
                None => fitting.min(MAX_SHARD_OUTPUTS / unit),
                Some(_) => fitting,
            };
            let units = tensor.rows().div_ceil(unit);
            let each = unit * units.div_ceil(units.div_ceil(max_units));
            let ranges = (0..tensor.rows())
                .step_by(each)
                .map(|start| start..tensor.rows().min(start + each));
            self.0.extend(ranges.map(|rows| Shard {
                tensor: tensor.clone(),
                rows,
                packing: packing.clone(),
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

/// Vectors and lookup tables. Nothing is at 0, which kernels take to mean "none".
pub struct Constants {
    pub words: Vec<u32>,
    /// By the address of each, which the graph keeps alive.
    vectors: HashMap<(*const f32, usize), usize>,
    tables: HashMap<Table, usize>,
    /// By their contents, since each layer has its own copy.
    indices: HashMap<Arc<[u32]>, usize>,
}

impl Default for Constants {
    fn default() -> Self {
        Self {
            words: vec![0],
            vectors: HashMap::new(),
            tables: HashMap::new(),
            indices: HashMap::new(),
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

    pub fn table(&mut self, table: Table) -> usize {
        *self
            .tables
            .entry(table)
            .or_insert_with(|| append(&mut self.words, table.words().into_iter()))
    }

    pub fn indices(&mut self, indices: &Arc<[u32]>) -> usize {
        *self
            .indices
            .entry(indices.clone())
            .or_insert_with(|| append(&mut self.words, indices.iter().copied()))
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
