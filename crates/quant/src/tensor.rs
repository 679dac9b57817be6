//! A named tensor, read a row at a time from wherever it is stored.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use crate::{WeightType, decode};

/// The stored bytes of a tensor.
///
/// Reading by row lets a checkpoint present permuted, split or stacked weights without a copy of
/// them.
pub trait RowSource: Send + Sync {
    /// The bytes of row `index`, borrowed where they are stored as they stand and otherwise
    /// assembled in `scratch`, which is exactly one row long.
    fn row<'a>(&'a self, index: usize, scratch: &'a mut [u8]) -> &'a [u8];

    /// Says that `rows` need not stay resident. They remain readable.
    fn release(&self, _rows: Range<usize>) {}

    /// All the rows, if they lie in order in a mapped file. The memory pages that hold them are
    /// mapped whole.
    fn mapped(&self) -> Option<&[u8]> {
        None
    }
}

impl RowSource for Vec<u8> {
    fn row<'a>(&'a self, index: usize, scratch: &'a mut [u8]) -> &'a [u8] {
        &self[index * scratch.len()..][..scratch.len()]
    }
}

#[derive(Debug, thiserror::Error)]
#[error("tensor {name} has shape {dims:?}, which {problem}")]
pub struct ShapeError {
    pub name: String,
    pub dims: Vec<usize>,
    pub problem: String,
}

/// Cheap to clone. Dimensions are in GGUF order: the first is the length of a row.
#[derive(Clone)]
pub struct Tensor {
    name: String,
    ty: WeightType,
    dims: Vec<usize>,
    row_bytes: usize,
    source: Arc<dyn RowSource>,
}

impl Tensor {
    /// `source` must hold every row that `dims` describes.
    pub fn new(
        name: impl Into<String>,
        ty: WeightType,
        dims: Vec<usize>,
        source: Arc<dyn RowSource>,
    ) -> Result<Self, ShapeError> {
        let name = name.into();
        let size = Self::stored_size(&name, ty, &dims)?;
        let row_bytes = size / dims[1..].iter().product::<usize>();
        Ok(Self {
            name,
            ty,
            dims,
            row_bytes,
            source,
        })
    }

    /// The bytes that a tensor of this type and shape takes, if the shape is a legal one.
    pub fn stored_size(name: &str, ty: WeightType, dims: &[usize]) -> Result<usize, ShapeError> {
        let error = |problem: String| ShapeError {
            name: name.into(),
            dims: dims.into(),
            problem,
        };
        if dims.is_empty() || dims.contains(&0) {
            return Err(error("is empty".into()));
        }
        if !dims[0].is_multiple_of(ty.block_values()) {
            return Err(error(format!(
                "does not divide into {ty} blocks of {}",
                ty.block_values()
            )));
        }
        dims.iter()
            .try_fold(1usize, |values, &dim| values.checked_mul(dim))
            .and_then(|values| ty.bytes_for(values))
            .ok_or_else(|| error("is too large".into()))
    }

    pub fn from_bytes(
        name: impl Into<String>,
        ty: WeightType,
        dims: Vec<usize>,
        bytes: Vec<u8>,
    ) -> Result<Self, ShapeError> {
        let given = bytes.len();
        let tensor = Self::new(name, ty, dims, Arc::new(bytes))?;
        if tensor.size() != given {
            let problem = format!("takes {} bytes, not {given}", tensor.size());
            return Err(ShapeError {
                name: tensor.name,
                dims: tensor.dims,
                problem,
            });
        }
        Ok(tensor)
    }

    pub fn from_f32(
        name: impl Into<String>,
        dims: Vec<usize>,
        values: &[f32],
    ) -> Result<Self, ShapeError> {
        Self::from_bytes(
            name,
            WeightType::F32,
            dims,
            values.iter().flat_map(|v| v.to_le_bytes()).collect(),
        )
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// The same stored bytes under another name.
    pub fn renamed(&self, name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            ..self.clone()
        }
    }

    pub fn ty(&self) -> WeightType {
        self.ty
    }

    pub fn dims(&self) -> &[usize] {
        &self.dims
    }

    /// Values in a row.
    pub fn cols(&self) -> usize {
        self.dims[0]
    }

    /// Rows in the whole tensor, over all outer dimensions.
    pub fn rows(&self) -> usize {
        self.dims[1..].iter().product()
    }

    pub fn values(&self) -> usize {
        self.rows() * self.cols()
    }

    pub fn row_bytes(&self) -> usize {
        self.row_bytes
    }

    /// Stored size in bytes.
    pub fn size(&self) -> usize {
        self.rows() * self.row_bytes
    }

    /// The stored bytes of a row. `scratch` must be at least [`Self::row_bytes`] long.
    pub fn row<'a>(&'a self, index: usize, scratch: &'a mut [u8]) -> &'a [u8] {
        self.source.row(index, &mut scratch[..self.row_bytes])
    }

    /// See [`RowSource::release`].
    pub fn release(&self, rows: Range<usize>) {
        self.source.release(rows);
    }

    /// See [`RowSource::mapped`].
    pub fn mapped(&self) -> Option<&[u8]> {
        self.source.mapped()
    }

    /// Whether both tensors read the same stored bytes, as tied embeddings do.
    pub fn shares_storage(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.source, &other.source)
    }

    /// Decodes consecutive rows, from `first` on, until `out` is full.
    pub fn decode_rows(&self, first: usize, out: &mut [f32]) {
        let mut scratch = vec![0; self.row_bytes];
        for (index, row) in out.chunks_exact_mut(self.cols()).enumerate() {
            decode(self.ty, self.row(first + index, &mut scratch), row);
        }
    }

    pub fn to_f32(&self) -> Vec<f32> {
        let mut values = vec![0.0; self.values()];
        self.decode_rows(0, &mut values);
        values
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} {:?}", self.name, self.ty, self.dims)
    }
}
