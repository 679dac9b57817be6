//! A transposed view, which unlike the others cannot be made one row at a time.

use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use guanaco_quant::{RowSource, Tensor, WeightType, encode};

use crate::error::Result;

/// Swaps the inputs and outputs of each matrix in `tensor`. Quantised blocks run along the inputs,
/// so such a tensor becomes F32, which holds its values exactly.
pub(crate) fn transpose(tensor: &Tensor) -> Result<Tensor> {
    let outputs = tensor.dims().get(1).copied().unwrap_or(1);
    let dims = [outputs, tensor.cols()]
        .into_iter()
        .chain(tensor.dims().iter().skip(2).copied());
    let ty = match tensor.ty() {
        ty @ (WeightType::F16 | WeightType::BF16) => ty,
        _ => WeightType::F32,
    };
    let source = Transposed {
        tensor: tensor.clone(),
        ty,
        outputs,
        matrices: (0..tensor.rows() / outputs)
            .map(|_| Mutex::default())
            .collect(),
    };
    Ok(Tensor::new(
        tensor.name(),
        ty,
        dims.collect(),
        Arc::new(source),
    )?)
}

struct Transposed {
    tensor: Tensor,
    ty: WeightType,
    /// Of each matrix in `tensor`.
    outputs: usize,
    /// Every row takes a value from every row of its source, so a matrix is transposed whole when
    /// it is first read, and kept until its last row is released.
    matrices: Vec<Mutex<Vec<u8>>>,
}

impl Transposed {
    fn lock(&self, matrix: usize) -> MutexGuard<'_, Vec<u8>> {
        self.matrices[matrix]
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }

    fn make(&self, matrix: usize) -> Vec<u8> {
        let inputs = self.tensor.cols();
        let mut values = vec![0.0; inputs * self.outputs];
        self.tensor.decode_rows(matrix * self.outputs, &mut values);
        let column = |input: usize| values[input..].iter().step_by(inputs).copied();
        let values: Vec<_> = (0..inputs).flat_map(column).collect();
        let mut bytes = vec![0; values.len() * self.ty.block_bytes()];
        encode(self.ty, &values, &mut bytes).expect("every float type can be written");
        bytes
    }
}

impl RowSource for Transposed {
    fn row<'a>(&'a self, index: usize, scratch: &'a mut [u8]) -> &'a [u8] {
        let (matrix, row) = (index / self.tensor.cols(), index % self.tensor.cols());
        let mut bytes = self.lock(matrix);
        if bytes.is_empty() {
            *bytes = self.make(matrix);
        }
        let size = scratch.len();
        scratch.copy_from_slice(&bytes[row * size..][..size]);
        scratch
    }

    fn release(&self, rows: Range<usize>) {
        for matrix in rows.start / self.tensor.cols()..rows.end / self.tensor.cols() {
            *self.lock(matrix) = vec![];
            self.tensor
                .release(matrix * self.outputs..(matrix + 1) * self.outputs);
        }
    }
}
