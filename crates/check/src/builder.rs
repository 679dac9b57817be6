//! Builds a case's graph, with seeded random inputs and weights.

use fastrand::Rng;
use guanaco_graph::{Backend, Builder, CacheType, PlanOptions, Rounding, Value, Vector};
use guanaco_quant::{Tensor, WeightType};

use crate::compare::{F16_ERROR, F32_ERROR, INT8_ERROR, Tolerance};
use crate::scenario::Scenario;
use crate::timing::Work;
use crate::weights::{self, Size};

/// A graph under construction, with the options to compile it with and the tolerance of its result.
pub struct CaseBuilder<'a> {
    pub graph: Builder,
    pub options: PlanOptions,
    pub rng: Rng,
    pub tolerance: Tolerance,
    pub(crate) work: Work,
    /// The rows of each input table. The last is reserved for the NaN or infinity of some
    /// scenarios.
    pub vocab_size: usize,
    pub(crate) scenario: Option<Scenario>,
    device: &'a dyn Backend,
    inputs: usize,
}

impl<'a> CaseBuilder<'a> {
    pub fn new(device: &'a dyn Backend, seed: u64) -> Self {
        Self {
            graph: Builder::default(),
            options: PlanOptions::default(),
            rng: Rng::with_seed(seed),
            tolerance: Tolerance::Rows(F32_ERROR),
            work: Work::default(),
            vocab_size: 62,
            device,
            scenario: None,
            inputs: 0,
        }
    }

    pub fn vector(&mut self, len: usize, low: f32, high: f32) -> Vector {
        uniform(&mut self.rng, len, low, high).into()
    }

    /// A table with a row from `row` for each token.
    pub fn input_with(&mut self, mut row: impl FnMut(&mut Rng) -> Vec<f32>) -> Value {
        let mut values = (0..self.vocab_size)
            .map(|_| row(&mut self.rng))
            .collect::<Vec<_>>()
            .concat();
        let width = values.len() / self.vocab_size;
        let non_finite = match self.scenario {
            Some(Scenario::NonFinite { value, input, .. }) if input == self.inputs => Some(value),
            Some(Scenario::Shortlists(value)) => Some(value),
            _ => None,
        };
        if let Some(value) = non_finite {
            values[(self.vocab_size - 1) * width + width / 2] = value;
        }
        let name = format!("input {}", self.inputs);
        self.inputs += 1;
        let table = Tensor::from_f32(name, vec![width, self.vocab_size], &values);
        self.graph
            .embed(table.expect("the rows of an input are alike, and not empty"))
    }

    pub fn input(&mut self, width: usize, low: f32, high: f32) -> Value {
        self.input_with(|rng| uniform(rng, width, low, high))
    }

    /// Numbers of up to twice `size`, a power of two, that f16 holds exactly, as does int8 in
    /// blocks of 32 or 256.
    pub fn exact_input(&mut self, width: usize, size: f32) -> Value {
        self.input_with(|rng| exact_row(rng, width, size, 127))
    }

    /// An [exact input](Self::exact_input) in which every fifth row has only the int8 code -127.
    /// With [extreme weights](Self::extreme_weight), that is where a 16-bit sum overflows first.
    pub fn extreme_input(&mut self, width: usize) -> Value {
        let mut highest = [-127, 127, 127, 127, 127];
        self.input_with(|rng| {
            let row = exact_row(rng, width, 1.0, highest[0]);
            highest.rotate_left(1);
            row
        })
    }

    pub fn weight(&mut self, ty: WeightType, dims: &[usize]) -> Tensor {
        weights::tensor(&mut self.rng, ty, Size::Unit, dims)
    }

    /// A weight in which every seventh row has nearly all bits set, which gives the largest codes.
    pub fn extreme_weight(&mut self, ty: WeightType, dims: &[usize]) -> Tensor {
        let size = |row: usize| {
            if row.is_multiple_of(7) {
                Size::Saturated
            } else {
                Size::Unit
            }
        };
        weights::tensor_by_row(&mut self.rng, ty, size, dims)
    }

    /// Whether the device says that it may work in f16.
    pub fn may_use_f16(&self) -> bool {
        self.device.rounding(WeightType::F16) != Rounding::None
    }

    /// The error allowed to a matmul with an [exact input](Self::exact_input): only the weights can
    /// round.
    pub fn exact_matmul_error(&self, ty: WeightType) -> f32 {
        match self.device.rounding(ty) {
            Rounding::F16 => F16_ERROR,
            Rounding::Int8 if self.may_use_f16() => F16_ERROR,
            Rounding::Int8 | Rounding::None => F32_ERROR,
        }
    }

    /// The error allowed to a matmul with any input.
    pub fn matmul_error(&self, ty: WeightType) -> f32 {
        match self.device.rounding(ty) {
            Rounding::None => F32_ERROR,
            Rounding::F16 => F16_ERROR,
            Rounding::Int8 => INT8_ERROR,
        }
    }
}

pub fn uniform(rng: &mut Rng, len: usize, low: f32, high: f32) -> Vec<f32> {
    (0..len).map(|_| low + (high - low) * rng.f32()).collect()
}

/// int8 codes from -127 to `highest`, times a power of two for each 256.
fn exact_row(rng: &mut Rng, width: usize, size: f32, highest: i8) -> Vec<f32> {
    let mut row = Vec::with_capacity(width);
    for start in (0..width).step_by(256) {
        let step = size / f32::from(64u16 << rng.u8(..3));
        row.extend(
            codes(rng, 256.min(width - start), -127, highest)
                .iter()
                .map(|code| code * step),
        );
    }
    row
}

/// Whole numbers, with `lowest` in every run of 32 so that it sets the run's scale.
fn codes(rng: &mut Rng, len: usize, lowest: i8, highest: i8) -> Vec<f32> {
    let mut codes: Vec<f32> = (0..len).map(|_| rng.i8(lowest..=highest).into()).collect();
    for run in codes.chunks_mut(32) {
        run[rng.usize(..run.len())] = lowest.into();
    }
    codes
}

/// Keys or values of up to 2 that a cache of this type holds exactly, however a device breaks ties.
pub fn exact_heads(rng: &mut Rng, ty: CacheType, heads: usize, size: usize) -> Vec<f32> {
    let (lowest, highest, step) = match ty {
        CacheType::F32 => return uniform(rng, heads * size, -2.0, 2.0),
        CacheType::F16 => {
            return (0..heads * size)
                .map(|_| f32::from(rng.i16(-2047..2048)) / 1024.0)
                .collect();
        }
        CacheType::Q8_0 => (-127, 127, 1.0 / 64.0),
        CacheType::Q4_0 => (-8, 7, 0.25),
    };
    let mut values = Vec::with_capacity(heads * size);
    for start in (0..heads).flat_map(|_| (0..size).step_by(32)) {
        let step = step * [1.0, -1.0, 0.5, -0.5][rng.usize(..4)];
        values.extend(
            codes(rng, 32.min(size - start), lowest, highest)
                .iter()
                .map(|code| code * step),
        );
    }
    values
}
