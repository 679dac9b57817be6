//! A tensor as a checkpoint stores it, and the ways of reading one as GGUF rows.

use std::ops::Range;
use std::sync::Arc;

use guanaco_gguf::MappedFile;
use guanaco_quant::{RowSource, ShapeError, Tensor, WeightType};

use crate::error::{Error, Result};
use crate::views::gather;

#[derive(Clone)]
pub(crate) struct Stored {
    pub name: String,
    pub dtype: String,
    /// In GGUF order, and never empty.
    pub dims: Vec<usize>,
    pub(super) file: MappedFile,
    /// Lies within `file`.
    pub(super) range: Range<usize>,
}

impl Stored {
    pub fn tensor(&self, name: &str) -> Result<Tensor> {
        self.as_type(self.float_type()?, name)
    }

    /// `ty` has a value to a block, and the size has been checked for it.
    pub(super) fn as_type(&self, ty: WeightType, name: &str) -> Result<Tensor> {
        let source = self
            .file
            .rows(self.range.clone(), self.dims[0] * ty.block_bytes());
        Ok(Tensor::new(
            name,
            ty,
            self.dims.clone(),
            source.expect("the range was checked with the header"),
        )?)
    }

    /// The bits of a vector of `count` 64-bit integers.
    pub fn integers(&self, count: usize) -> Result<Vec<u64>> {
        if self.dims != [count] {
            return Err(Error::wrong_shape(&self.name, &self.dims, &[count]));
        } else if self.dtype != "I64" {
            return Err(self.bad_shape(&format!("holds {}, where I64 is needed", self.dtype)));
        }
        self.check_size(size_of::<u64>())?;
        let numbers = self.run(0, self.range.len()).as_chunks().0;
        Ok(numbers.iter().copied().map(u64::from_le_bytes).collect())
    }

    /// Swaps the first two dimensions.
    pub fn transposed(&self, name: &str) -> Result<Tensor> {
        let ty = self.float_type()?;
        let [cols, rows, ref rest @ ..] = self.dims[..] else {
            return Err(self.bad_shape("is not a matrix"));
        };
        let source = Transposed {
            stored: self.clone(),
            ty,
            cols,
            rows,
        };
        Ok(Tensor::new(
            name,
            ty,
            [&[rows, cols], rest].concat(),
            Arc::new(source),
        )?)
    }

    /// Joins MXFP4 codes, `[16, blocks, rows, experts]` bytes, with their `[blocks, rows, experts]`
    /// exponents.
    pub fn mxfp4(&self, scales: &Self, name: &str) -> Result<Tensor> {
        super::packed::mxfp4_blocks(self, scales, name)
    }

    fn float_type(&self) -> Result<WeightType> {
        let ty = WeightType::from_name(&self.dtype).filter(|ty| ty.is_float());
        let ty = ty.ok_or_else(|| self.unsupported())?;
        self.check_size(ty.block_bytes()).map(|()| ty)
    }

    pub(super) fn check_size(&self, value_bytes: usize) -> Result {
        match self
            .dims
            .iter()
            .try_fold(value_bytes, |bytes, &dim| bytes.checked_mul(dim))
        {
            Some(0) => Err(self.bad_shape("is empty")),
            Some(bytes) if bytes == self.range.len() => Ok(()),
            _ => Err(self.bad_shape(&format!(
                "does not fit its {} bytes of {}",
                self.range.len(),
                self.dtype
            ))),
        }
    }

    pub(super) fn bad_shape(&self, problem: &str) -> Error {
        ShapeError {
            name: self.name.clone(),
            dims: self.dims.clone(),
            problem: problem.into(),
        }
        .into()
    }

    pub(super) fn unsupported(&self) -> Error {
        Error::UnsupportedDtype {
            name: self.name.clone(),
            dtype: self.dtype.clone(),
        }
    }

    /// The `index`-th run of `size` bytes.
    pub(super) fn run(&self, index: usize, size: usize) -> &[u8] {
        &self.file.bytes()[self.range.clone()][index * size..][..size]
    }

    pub(super) fn release_runs(&self, runs: Range<usize>, size: usize) {
        self.file
            .release(self.range.start + runs.start * size..self.range.start + runs.end * size);
    }
}

/// `cols` and `rows` describe each stored matrix.
struct Transposed {
    stored: Stored,
    ty: WeightType,
    cols: usize,
    rows: usize,
}

impl Transposed {
    fn matrix_bytes(&self) -> usize {
        self.cols * self.rows * self.ty.block_bytes()
    }
}

impl RowSource for Transposed {
    fn row<'a>(&'a self, index: usize, scratch: &'a mut [u8]) -> &'a [u8] {
        let matrix = self.stored.run(index / self.cols, self.matrix_bytes());
        gather(
            self.ty,
            matrix,
            (index % self.cols..).step_by(self.cols),
            scratch,
        );
        scratch
    }

    /// Every row reads all of its matrix, so a matrix goes only with its last row.
    fn release(&self, rows: Range<usize>) {
        let finished = rows.start / self.cols..rows.end / self.cols;
        if !finished.is_empty() {
            self.stored.release_runs(finished, self.matrix_bytes());
        }
    }
}
