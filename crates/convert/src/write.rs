//! The pipeline: rows are read, quantised on all cores and written, a batch at a time.

use std::ops::{ControlFlow, Range};
use std::path::Path;

use guanaco_gguf::SplitWriter;
use guanaco_quant::{WeightType, decode, encode, quantise};
use rayon::prelude::*;

use crate::role::experts;
use crate::{Error, Plan, TensorPlan};

/// Values converted between writes. It bounds the memory in use.
const BATCH_VALUES: usize = 4 << 20;
/// Every type holds magnitudes up to this, which is the largest of NVFP4.
const ALWAYS_IN_RANGE: f32 = 6.0 * 448.0;

/// `done` of `total` bytes of tensors are written.
#[derive(Clone, Copy, Debug)]
pub struct Progress {
    pub done: u64,
    pub total: u64,
}

/// How far quantising moved the values of a tensor.
#[derive(Clone, Copy, Debug, Default)]
pub struct Deviation {
    largest_error: f32,
    largest_value: f32,
    squared_errors: f64,
    squared_values: f64,
}

impl Deviation {
    /// The largest error, as a fraction of the largest value.
    pub fn peak(self) -> f64 {
        f64::from(self.largest_error / self.largest_value.max(f32::MIN_POSITIVE))
    }

    /// The root mean square of the errors, as a fraction of that of the values.
    pub fn rms(self) -> f64 {
        (self.squared_errors / self.squared_values.max(f64::MIN_POSITIVE)).sqrt()
    }

    fn between(values: &[f32], stored: &[f32]) -> Self {
        let each = values.iter().zip(stored).map(|(&value, stored)| Self {
            largest_error: (stored - value).abs(),
            largest_value: value.abs(),
            squared_errors: f64::from(stored - value).powi(2),
            squared_values: f64::from(value).powi(2),
        });
        each.fold(Self::default(), Self::join)
    }

    fn join(self, other: Self) -> Self {
        Self {
            largest_error: self.largest_error.max(other.largest_error),
            largest_value: self.largest_value.max(other.largest_value),
            squared_errors: self.squared_errors + other.squared_errors,
            squared_values: self.squared_values + other.squared_values,
        }
    }
}

impl Plan<'_> {
    /// Writes the files that [`guanaco_gguf::part_paths`] names. On an error, or if `report`
    /// breaks, nothing is left behind. For a retyping, returns each rewritten tensor's quantisation
    /// error.
    pub fn write(
        &self,
        path: &Path,
        mut report: impl FnMut(Progress) -> ControlFlow<()>,
    ) -> Result<Vec<(&str, Deviation)>, Error> {
        let pool = rayon::ThreadPoolBuilder::new()
            .num_threads(self.threads.unwrap_or(0))
            .build()?;
        let mut progress = Progress {
            done: 0,
            total: self.bytes(),
        };
        let mut advance = |bytes: usize| {
            progress.done += bytes as u64;
            if report(progress).is_break() {
                Err(Error::Interrupted)
            } else {
                Ok(())
            }
        };
        advance(0)?;
        let infos: Vec<_> = self.steps.iter().map(TensorPlan::info).collect();
        let parts: Vec<_> = self
            .parts()
            .into_iter()
            .map(|steps| &infos[steps])
            .collect();
        let mut writer = SplitWriter::create(path, &self.metadata, &parts)?;
        let mut flush = |batch: &[u8]| {
            if batch.is_empty() {
                Ok(())
            } else {
                writer.write(batch)
            }
        };

        let (mut ready, mut next) = (vec![], vec![]);
        let mut deviations = vec![];
        for step in &self.steps {
            let job = Job::new(self, step);
            let mut deviation = Deviation::default();
            let (rows, batch_rows) = (
                step.source.rows(),
                BATCH_VALUES.div_ceil(step.source.cols()),
            );
            for first in (0..rows).step_by(batch_rows) {
                let mut made = Ok(Deviation::default());
                // One batch is written while the next is quantised.
                pool.in_place_scope(|scope| {
                    scope.spawn(|_| {
                        made = job.batch(first..rows.min(first + batch_rows), &mut next)
                    });
                    flush(&ready)
                })?;
                deviation = deviation.join(made?);
                std::mem::swap(&mut ready, &mut next);
                advance(ready.len())?;
            }
            if job.measures {
                deviations.push((step.name(), deviation));
            }
        }
        flush(&ready)?;
        writer.finish()?;
        Ok(deviations)
    }
}

/// The work on one tensor.
struct Job<'a> {
    step: &'a TensorPlan<'a>,
    /// A number for each column of each expert.
    importance: Option<Vec<f32>>,
    round_to_nearest: bool,
    measures: bool,
}

struct Scratch {
    bytes: Vec<u8>,
    values: Vec<f32>,
    stored: Vec<f32>,
}

impl<'a> Job<'a> {
    fn new(plan: &Plan, step: &'a TensorPlan) -> Self {
        Self {
            step,
            importance: step.importance.map(|entry| entry.means()),
            round_to_nearest: plan.round_to_nearest,
            measures: plan.measures && step.from.is_some_and(|from| from != step.to),
        }
    }

    fn batch(&self, rows: Range<usize>, out: &mut Vec<u8>) -> Result<Deviation, Error> {
        let (source, row_bytes) = (&self.step.source, self.step.row_bytes_as(self.step.to));
        out.resize(rows.len() * row_bytes, 0);
        let values = || vec![0.0; source.cols()];
        let scratch = || Scratch {
            bytes: vec![0; source.row_bytes()],
            values: values(),
            stored: values(),
        };
        let deviation = (out.par_chunks_exact_mut(row_bytes).zip(rows.clone()))
            .map_init(scratch, |scratch, (out, row)| self.row(row, scratch, out))
            .try_reduce(Deviation::default, |first, second| Ok(first.join(second)));
        source.release(rows);
        deviation
    }

    fn row(&self, row: usize, scratch: &mut Scratch, out: &mut [u8]) -> Result<Deviation, Error> {
        let Scratch {
            bytes,
            values,
            stored,
        } = scratch;
        let (source, ty) = (&self.step.source, self.step.to);
        let bytes = source.row(row, bytes);
        decode(source.ty(), bytes, values);
        let largest = largest_magnitude(values);
        if !largest.is_finite() {
            let value = values
                .iter()
                .copied()
                .find(|value| !value.is_finite())
                .unwrap_or(largest);
            return Err(Error::NonFinite {
                tensor: source.name().into(),
                row,
                value,
            });
        }
        if self.step.is_copy() {
            out.copy_from_slice(bytes);
            return Ok(Deviation::default());
        } else if self.round_to_nearest || ty.is_float() {
            encode(ty, values, out)?;
        } else {
            quantise(ty, values, self.importance_of(row), out)?;
        }
        let may_overflow = largest > ALWAYS_IN_RANGE && ty != WeightType::F32;
        if !may_overflow && !self.measures {
            return Ok(Deviation::default());
        }
        decode(ty, out, stored);
        let kept = largest_magnitude(stored);
        if may_overflow && !(kept.is_finite() && kept >= largest / 2.0) {
            return Err(Error::OutOfRange {
                tensor: source.name().into(),
                value: largest,
                ty,
            });
        }
        Ok(Deviation::between(values, stored))
    }

    fn importance_of(&self, row: usize) -> Option<&[f32]> {
        let source = &self.step.source;
        let expert = row / (source.rows() / experts(source));
        self.importance
            .as_ref()
            .map(|all| &all[expert * source.cols()..][..source.cols()])
    }
}

/// Magnitudes order as their bits do, with NaN above the rest, and integers vectorise.
pub(crate) fn largest_magnitude(values: &[f32]) -> f32 {
    let largest = values.iter().fold(0, |largest, value| {
        largest.max(value.abs().to_bits().cast_signed())
    });
    f32::from_bits(largest.cast_unsigned())
}
