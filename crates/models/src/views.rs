//! Tensors that rearrange others as their rows are read, so that no large weight is ever copied.

use std::ops::Range;
use std::sync::Arc;

use guanaco_quant::{RowSource, Tensor, WeightType, encode};

use crate::error::{Error, Result};
use crate::keys::MAX_COUNT;

/// Row `i` of the result is row `source_of(i)` of `tensor`.
pub(crate) fn rows(
    tensor: &Tensor,
    name: &str,
    dims: Vec<usize>,
    source_of: impl Fn(usize) -> usize + Send + Sync + 'static,
) -> Result<Tensor> {
    Ok(Tensor::new(
        name,
        tensor.ty(),
        dims,
        Arc::new(PickedRows {
            tensor: tensor.clone(),
            source_of,
        }),
    )?)
}

/// Every `step`-th of these outputs of a matrix, or of each of its experts.
pub(crate) fn outputs(
    tensor: &Tensor,
    name: &str,
    range: Range<usize>,
    step: usize,
) -> Result<Tensor> {
    let (count, all) = (
        range.len().div_ceil(step),
        tensor.dims().get(1).copied().unwrap_or(1),
    );
    let dims = [tensor.cols(), count]
        .into_iter()
        .chain(tensor.dims().iter().skip(2).copied())
        .collect();
    rows(tensor, name, dims, move |row| {
        row / count * all + range.start + row % count * step
    })
}

/// Column `i` of the result is column `sources[i]` of `tensor`, which must have a float type.
pub(crate) fn columns(tensor: &Tensor, name: &str, sources: Vec<usize>) -> Result<Tensor> {
    let dims = [&[sources.len()], &tensor.dims()[1..]].concat();
    Ok(Tensor::new(
        name,
        tensor.ty(),
        dims,
        Arc::new(PickedColumns {
            tensor: tensor.clone(),
            sources,
        }),
    )?)
}

/// Every second column from `first` on, of a small tensor of any type.
pub(crate) fn alternate_columns(tensor: &Tensor, name: &str, first: usize) -> Result<Tensor> {
    let cols = tensor.cols();
    if cols > 2 * MAX_COUNT {
        return Err(Error::wrong_shape(
            tensor.name(),
            tensor.dims(),
            &[2 * MAX_COUNT],
        ));
    }
    let floats = map(tensor, WeightType::F32, |value| value)?;
    columns(&floats, name, (first..cols).step_by(2).collect())
}

/// Applies `function` to each value, and stores the result as `ty`. If that is not a float type, it
/// is stored as one that holds the values of a checkpoint's `ty` exactly.
pub(crate) fn map(
    tensor: &Tensor,
    ty: WeightType,
    function: impl Fn(f32) -> f32 + Send + Sync + 'static,
) -> Result<Tensor> {
    let ty = match ty {
        _ if ty.is_float() => ty,
        WeightType::F8_SCALED | WeightType::Q4_0 => WeightType::F32,
        _ => WeightType::BF16,
    };
    let source = Arc::new(Mapped {
        tensor: tensor.clone(),
        ty,
        function,
    });
    Ok(Tensor::new(
        tensor.name(),
        ty,
        tensor.dims().into(),
        source,
    )?)
}

/// Joins tensors of one type and shape along a new last dimension.
pub(crate) fn stack(name: &str, parts: Vec<Tensor>) -> Result<Tensor> {
    let each = parts.first().map_or(&[][..], Tensor::dims);
    if let Some(part) = parts.iter().find(|part| part.dims() != each) {
        return Err(Error::wrong_shape(part.name(), part.dims(), each));
    }
    let dims = [each, &[parts.len()]].concat();
    joined(name, dims, parts)
}

/// The rows of matrices of one type and width, one after another.
pub(crate) fn join_rows(name: &str, parts: Vec<Tensor>) -> Result<Tensor> {
    let cols = parts.first().map_or(0, Tensor::cols);
    if let Some(part) = parts.iter().find(|part| part.cols() != cols) {
        let expected = [cols, part.rows()];
        return Err(Error::wrong_shape(part.name(), part.dims(), &expected));
    }
    joined(
        name,
        vec![cols, parts.iter().map(Tensor::rows).sum()],
        parts,
    )
}

fn joined(name: &str, dims: Vec<usize>, parts: Vec<Tensor>) -> Result<Tensor> {
    let ty = parts
        .first()
        .ok_or_else(|| Error::MissingTensor { name: name.into() })?
        .ty();
    if let Some(part) = parts.iter().find(|part| part.ty() != ty) {
        return Err(Error::MixedTypes {
            name: part.name().into(),
            expected: ty.name(),
            actual: part.ty().name(),
        });
    }
    let starts = parts.iter().scan(0, |end, part| {
        Some(std::mem::replace(end, *end + part.rows()))
    });
    let starts = starts.collect();
    let source = Arc::new(Joined { parts, starts });
    Ok(Tensor::new(name, ty, dims, source)?)
}

struct PickedRows<F> {
    tensor: Tensor,
    source_of: F,
}

impl<F: Fn(usize) -> usize + Send + Sync> RowSource for PickedRows<F> {
    fn row<'a>(&'a self, index: usize, scratch: &'a mut [u8]) -> &'a [u8] {
        self.tensor.row((self.source_of)(index), scratch)
    }

    /// Memory is released by the page, so scattered rows are released together with those between
    /// them.
    fn release(&self, rows: Range<usize>) {
        let sources = rows.map(&self.source_of);
        if let (Some(first), Some(last)) = (sources.clone().min(), sources.max()) {
            self.tensor.release(first..last + 1);
        }
    }
}

struct PickedColumns {
    tensor: Tensor,
    sources: Vec<usize>,
}

impl RowSource for PickedColumns {
    fn row<'a>(&'a self, index: usize, scratch: &'a mut [u8]) -> &'a [u8] {
        let mut whole = vec![0; self.tensor.row_bytes()];
        let whole = self.tensor.row(index, &mut whole);
        gather(
            self.tensor.ty(),
            whole,
            self.sources.iter().copied(),
            scratch,
        );
        scratch
    }

    fn release(&self, rows: Range<usize>) {
        self.tensor.release(rows);
    }
}

/// Fills `out` with the floats at `indices` of `from`.
pub(crate) fn gather(
    ty: WeightType,
    from: &[u8],
    indices: impl Iterator<Item = usize>,
    out: &mut [u8],
) {
    fn sized<const BYTES: usize>(
        from: &[u8],
        indices: impl Iterator<Item = usize>,
        out: &mut [u8],
    ) {
        let from = from.as_chunks::<BYTES>().0;
        out.as_chunks_mut()
            .0
            .iter_mut()
            .zip(indices)
            .for_each(|(out, index)| *out = from[index]);
    }
    if ty == WeightType::F32 {
        sized::<4>(from, indices, out)
    } else {
        sized::<2>(from, indices, out)
    }
}

struct Mapped<F> {
    tensor: Tensor,
    ty: WeightType,
    function: F,
}

impl<F: Fn(f32) -> f32 + Send + Sync> RowSource for Mapped<F> {
    fn row<'a>(&'a self, index: usize, scratch: &'a mut [u8]) -> &'a [u8] {
        let mut values = vec![0.0; self.tensor.cols()];
        self.tensor.decode_rows(index, &mut values);
        values
            .iter_mut()
            .for_each(|value| *value = (self.function)(*value));
        encode(self.ty, &values, scratch).expect("every float type can be written");
        scratch
    }

    fn release(&self, rows: Range<usize>) {
        self.tensor.release(rows);
    }
}

struct Joined {
    parts: Vec<Tensor>,
    /// The first row of each.
    starts: Vec<usize>,
}

impl Joined {
    fn part_of(&self, row: usize) -> usize {
        self.starts.partition_point(|&start| start <= row) - 1
    }
}

impl RowSource for Joined {
    fn row<'a>(&'a self, index: usize, scratch: &'a mut [u8]) -> &'a [u8] {
        let part = self.part_of(index);
        self.parts[part].row(index - self.starts[part], scratch)
    }

    fn release(&self, rows: Range<usize>) {
        let parts = self.parts.iter().zip(&self.starts);
        let touched = parts.skip(self.part_of(rows.start));
        for (part, &first) in touched.take_while(|&(_, &first)| first < rows.end) {
            part.release(rows.start.saturating_sub(first)..part.rows().min(rows.end - first));
        }
    }
}
