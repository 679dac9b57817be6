//! Weights, rewritten in the forms that the runtime multiplies without expanding them.

mod fit;
mod form;

use guanaco_graph::Vector;
use guanaco_quant::{Tensor, WeightType};
use rayon::prelude::*;
use xxhash_rust::xxh3::Xxh3;

pub use self::form::{Fit, Form};
use crate::runtime::Element;

/// Even, so that a task's 4-bit zero points fill whole bytes.
const TASK_ROWS: usize = 64;

/// Sums of squares, of the errors and of the weights that were rounded.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Loss {
    pub error: f64,
    pub weights: f64,
}

impl Loss {
    pub fn plus(self, other: Self) -> Self {
        Self {
            error: self.error + other.error,
            weights: self.weights + other.weights,
        }
    }
}

/// A matrix that is to be written. Nothing is read before [`write`](Self::write) or
/// [`hash`](Self::hash).
pub struct Packing {
    pub tensor: Tensor,
    pub form: Form,
    /// Multiplies each expert's weights. A float form with factors is f32 or f16.
    pub factors: Option<Vector>,
}

impl Packing {
    pub fn sizes(&self) -> [usize; 3] {
        self.form.sizes(self.tensor.values())
    }

    pub fn hash(&self, hasher: &mut Xxh3) {
        let tensor = &self.tensor;
        let task = |first: usize| {
            let (mut hasher, mut scratch) = (Xxh3::new(), vec![0; tensor.row_bytes()]);
            (first..tensor.rows().min(first + TASK_ROWS))
                .for_each(|row| hasher.update(tensor.row(row, &mut scratch)));
            hasher.digest128()
        };
        let parts: Vec<u128> = (0..tensor.rows())
            .into_par_iter()
            .step_by(TASK_ROWS)
            .map(task)
            .collect();
        hasher.update(bytemuck::cast_slice(&parts));
        hasher.update(format!("{} {:?} {:?}", tensor.ty(), self.form, self.factors).as_bytes());
        tensor.release(0..tensor.rows());
    }

    /// The three parts have the lengths that [`sizes`](Self::sizes) gives.
    pub fn write(&self, mut parts: [&mut [u8]; 3]) -> Loss {
        let (rows, cols) = (self.tensor.rows(), self.tensor.cols());
        let tasks = (0..rows).step_by(TASK_ROWS).map(|first| {
            let count = TASK_ROWS.min(rows - first);
            let mut sizes = self.form.sizes(count * cols).into_iter();
            let own = parts
                .each_mut()
                .map(|part| part.split_off_mut(..sizes.next()?));
            (first, count, own.map(Option::unwrap_or_default))
        });
        let tasks: Vec<_> = tasks.collect();
        let losses = tasks
            .into_par_iter()
            .map(|(first, count, parts)| self.write_rows(first, count, parts));
        let loss = losses
            .collect::<Vec<_>>()
            .into_iter()
            .fold(Loss::default(), Loss::plus);
        self.tensor.release(0..rows);
        loss
    }

    fn write_rows(
        &self,
        first: usize,
        count: usize,
        [codes, scales, zeros]: [&mut [u8]; 3],
    ) -> Loss {
        let (tensor, cols) = (&self.tensor, self.tensor.cols());
        let factor = |row: usize| {
            let expert = (first + row) / tensor.dims().get(1).unwrap_or(&1);
            self.factors
                .as_ref()
                .map_or(1.0, |factors| factors[expert % factors.len()])
        };
        let (mut values, mut scratch) = (vec![0.0; cols], vec![0; tensor.row_bytes()]);
        let (mut wide_codes, mut loss) = (vec![0; cols], Loss::default());
        for (row, codes) in codes.chunks_exact_mut(codes.len() / count).enumerate() {
            let stored = tensor.row(first + row, &mut scratch);
            let is_float = matches!(self.form, Form::Float(_)) && tensor.ty().is_float();
            if is_float && self.factors.is_none() {
                codes.copy_from_slice(stored);
                continue;
            }
            guanaco_quant::decode(tensor.ty(), stored, &mut values);
            let factor = factor(row);
            let Form::Groups { code, group, fit } = self.form else {
                values.iter_mut().for_each(|value| *value *= factor);
                let ty = match self.form {
                    Form::Float(Element::F16) => WeightType::F16,
                    _ => WeightType::F32,
                };
                guanaco_quant::encode(ty, &values, codes).expect("floats can be encoded");
                continue;
            };
            let groups = values
                .chunks_exact(group)
                .zip(wide_codes.chunks_exact_mut(group));
            for (index, (values, wide_codes)) in (row * cols / group..).zip(groups) {
                let grid = fit::fit(fit, code.bits(), values, wide_codes);
                scales[4 * index..][..4].copy_from_slice(&(grid.scale * factor).to_le_bytes());
                match self.form.zero_point() {
                    None => {}
                    Some(Element::F32) => {
                        let stored = match fit {
                            Fit::Offset(_) => -grid.zero * grid.scale * factor,
                            _ => grid.zero,
                        };
                        zeros[4 * index..][..4].copy_from_slice(&stored.to_le_bytes())
                    }
                    Some(Element::U8) => zeros[index] = grid.zero as u8,
                    Some(_) if index % 2 == 0 => zeros[index / 2] = grid.zero as u8,
                    Some(_) => zeros[index / 2] |= (grid.zero as u8) << 4,
                }
                if grid.error > 0.0 {
                    let squares: f32 = values.iter().map(|value| value * value).sum();
                    let [error, weights] =
                        [grid.error, squares].map(|sum| f64::from(sum) * f64::from(factor).powi(2));
                    loss = loss.plus(Loss { error, weights });
                }
            }
            if code.bits() == 8 {
                codes.copy_from_slice(&wide_codes);
            } else {
                let pairs = wide_codes.as_chunks::<2>().0;
                codes
                    .iter_mut()
                    .zip(pairs)
                    .for_each(|(byte, [low, high])| *byte = low & 15 | high << 4);
            }
        }
        loss
    }
}
