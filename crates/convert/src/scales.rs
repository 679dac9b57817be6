//! Keeps `.scale` companions right as weights become NVFP4, or stop being it or FP8.
//!
//! A companion multiplies its weight, whatever the weight's type, so most can stay as they are.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use guanaco_gguf::Contents;
use guanaco_quant::{RowSource, Tensor, WeightType, nvfp4_tensor_scale};

use crate::mix::{architecture, main_layers};
use crate::plan::Notices;
use crate::role::{Name, experts};
use crate::write::largest_magnitude;
use crate::{Error, TensorPlan};

/// llama.cpp refuses a file with a companion to any other module, feed-forward ones aside.
const SCALED_MODULES: &[&str] = &[
    "attn_q",
    "attn_k",
    "attn_v",
    "attn_qkv",
    "attn_gate",
    "attn_output",
    "ssm_in",
    "ssm_out",
    "ssm_alpha",
    "ssm_beta",
    "output",
];
/// In other architectures llama.cpp loads a feed-forward companion, and then leaves it out of the
/// matmul.
const SCALED_FEED_FORWARD: &[&str] = &[
    "lfm2",
    "lfm3",
    "llama",
    "mistral3",
    "qwen3",
    "qwen3moe",
    "qwen35",
    "qwen35moe",
    "gemma4",
    "nemotron_h",
    "nemotron_h_moe",
];
/// It does the same with these modules of these architectures.
const OVERLOOKED: &[(&str, &str)] = &[
    ("laguna", "attn_gate"),
    ("laguna", "output"),
    ("muse-glimmer", "attn_gate"),
];
/// Values read between releases, while looking for the largest.
const SCAN_VALUES: usize = 1 << 20;

pub(crate) fn arrange<'a>(
    contents: &Contents,
    mut steps: Vec<TensorPlan<'a>>,
    notices: &mut Notices,
) -> Result<Vec<TensorPlan<'a>>, Error> {
    let layers = main_layers(contents);
    fold_scales(contents, layers, &mut steps, notices)?;
    let mut changed = HashMap::new();
    let mut arranged = vec![];
    for mut step in steps {
        let companion = (step.to == WeightType::NVFP4 && !step.is_copy())
            .then(|| scale_down(contents, layers, &mut step, notices))
            .transpose()?;
        arranged.push(step);
        match companion.flatten() {
            Some(scale) if contents.tensor(scale.name()).is_some() => {
                changed.insert(scale.name().to_owned(), scale);
            }
            Some(scale) => arranged.push(TensorPlan {
                from: None,
                ..TensorPlan::new(&scale, WeightType::F32)
            }),
            None => {}
        }
    }
    for step in &mut arranged {
        if let Some(scale) = changed.remove(step.name()) {
            (step.source, step.to) = (scale, WeightType::F32);
        }
    }
    Ok(arranged)
}

/// Whether this is FP8 with one scale to a matrix, in a module where llama.cpp applies that scale.
pub(crate) fn may_stay_fp8(tensor: &Tensor) -> bool {
    let module = Name::parse(tensor.name()).module;
    tensor.ty() == WeightType::F8_E4M3
        && (SCALED_MODULES.contains(&module) || is_feed_forward(module))
}

fn is_feed_forward(module: &str) -> bool {
    let projection = module.trim_end_matches("_exps").trim_end_matches("_shexp");
    ["ffn_gate", "ffn_up", "ffn_down"].contains(&projection)
}

/// Multiplies in the companions of former FP8 weights, and those of former NVFP4 weights that
/// llama.cpp would refuse or overlook.
fn fold_scales(
    contents: &Contents,
    layers: usize,
    steps: &mut Vec<TensorPlan>,
    notices: &mut Notices,
) -> Result<(), Error> {
    let mut folded = HashSet::new();
    for step in steps
        .iter_mut()
        .filter(|step| matches!(step.from, Some(WeightType::NVFP4 | WeightType::F8_E4M3)))
    {
        let weight = step.source.clone();
        let name = Name::parse(weight.name());
        let keeps = if weight.ty().is_fp8() {
            // A weight that becomes NVFP4 needs a companion anyway, and `scale_down` updates it.
            step.is_copy() || step.to == WeightType::NVFP4
        } else {
            // The output matrix may have one only while it is NVFP4.
            can_have_companion(contents, layers, name)
                && (step.is_copy() || name.module != "output")
        };
        let Some(factors) = companion_values(contents, &weight)?.filter(|_| !keeps) else {
            continue;
        };
        if step.is_copy() {
            let remark = "llama.cpp cannot apply this weight's scale; to use the file there, multiply it in \
                          with `guanaco quantize --retype NVFP4=Q8_0`";
            notices.add(weight.name(), remark.into());
        } else {
            step.source = times(&weight, move |expert| factors[expert])?;
            folded.extend(["scale", "input_scale"].map(|part| format!("{}.{part}", name.stem)));
            if !weight.ty().is_fp8() {
                let remark = "its scale is multiplied in, since llama.cpp could not apply it";
                notices.add(weight.name(), remark.into());
            }
        }
    }
    steps.retain(|step| !folded.contains(step.name()));
    Ok(())
}

/// Divides each expert by its second-level scale, and returns the companion that undoes that.
fn scale_down(
    contents: &Contents,
    layers: usize,
    step: &mut TensorPlan,
    notices: &mut Notices,
) -> Result<Option<Tensor>, Error> {
    let weight = step.source.clone();
    let name = Name::parse(weight.name());
    let earlier = companion_values(contents, &weight)?;
    if earlier.is_none() && !can_have_companion(contents, layers, name) {
        let remark = "llama.cpp would not apply a second-level scale here, so stored as NVFP4 without one, \
                      which is less precise";
        notices.add(weight.name(), remark.into());
        return Ok(None);
    }
    let count = experts(&weight);
    let scales = Arc::new(SecondLevel {
        weight: weight.clone(),
        found: vec![OnceLock::new(); count],
    });
    let divisors = scales.clone();
    step.source = times(&weight, move |expert| divisors.of(expert).recip())?;
    let earlier = earlier.unwrap_or_else(|| vec![1.0; count]);
    let companion = Arc::new(Companion { scales, earlier });
    Ok(Some(Tensor::new(
        format!("{}.scale", name.stem),
        WeightType::F32,
        vec![count],
        companion,
    )?))
}

fn can_have_companion(
    contents: &Contents,
    layers: usize,
    Name {
        layer,
        module,
        stem,
    }: Name,
) -> bool {
    if layer.is_some_and(|layer| layer >= layers) {
        false
    } else if is_feed_forward(module) {
        SCALED_FEED_FORWARD.contains(&architecture(contents))
            && contents.tensor(&format!("{stem}.bias")).is_none()
    } else {
        SCALED_MODULES.contains(&module) && !OVERLOOKED.contains(&(architecture(contents), module))
    }
}

/// A factor for each expert, if the weight has a companion.
fn companion_values(contents: &Contents, weight: &Tensor) -> Result<Option<Vec<f32>>, Error> {
    let Some(scale) = contents.tensor(&format!("{}.scale", Name::parse(weight.name()).stem)) else {
        return Ok(None);
    };
    let expected = experts(weight);
    match scale.values() {
        1 => Ok(Some(scale.to_f32().repeat(expected))),
        found if found == expected => Ok(Some(scale.to_f32())),
        found => Err(Error::BadScale {
            name: scale.name().into(),
            found,
            expected,
        }),
    }
}

/// The scales of a weight's experts. Each takes a pass over the expert, so it is found only when it
/// is written.
struct SecondLevel {
    weight: Tensor,
    found: Vec<OnceLock<f32>>,
}

impl SecondLevel {
    fn of(&self, expert: usize) -> f32 {
        *self.found[expert].get_or_init(|| {
            let (rows, cols) = (self.weight.rows() / self.found.len(), self.weight.cols());
            let (end, batch) = ((expert + 1) * rows, SCAN_VALUES.div_ceil(cols));
            let mut values = vec![];
            let mut largest = 0.0f32;
            for first in (expert * rows..end).step_by(batch) {
                let scanned = first..end.min(first + batch);
                values.resize(scanned.len() * cols, 0.0);
                self.weight.decode_rows(first, &mut values);
                self.weight.release(scanned);
                largest = largest.max(largest_magnitude(&values));
            }
            nvfp4_tensor_scale(largest)
        })
    }
}

struct Companion {
    scales: Arc<SecondLevel>,
    earlier: Vec<f32>,
}

impl RowSource for Companion {
    fn row<'a>(&'a self, _index: usize, scratch: &'a mut [u8]) -> &'a [u8] {
        for (expert, (bytes, earlier)) in scratch
            .as_chunks_mut()
            .0
            .iter_mut()
            .zip(&self.earlier)
            .enumerate()
        {
            *bytes = (earlier * self.scales.of(expert)).to_le_bytes();
        }
        scratch
    }
}

/// An F32 view of `weight`, with each expert multiplied by its factor.
fn times(
    weight: &Tensor,
    factor_of: impl Fn(usize) -> f32 + Send + Sync + 'static,
) -> Result<Tensor, Error> {
    let source = Scaled {
        weight: weight.clone(),
        rows_each: weight.rows() / experts(weight),
        factor_of,
    };
    Ok(Tensor::new(
        weight.name(),
        WeightType::F32,
        weight.dims().into(),
        Arc::new(source),
    )?)
}

struct Scaled<F> {
    weight: Tensor,
    rows_each: usize,
    factor_of: F,
}

impl<F: Fn(usize) -> f32 + Send + Sync> RowSource for Scaled<F> {
    fn row<'a>(&'a self, index: usize, scratch: &'a mut [u8]) -> &'a [u8] {
        let factor = (self.factor_of)(index / self.rows_each);
        let mut values = vec![0.0; self.weight.cols()];
        self.weight.decode_rows(index, &mut values);
        for (bytes, value) in scratch.as_chunks_mut().0.iter_mut().zip(values) {
            *bytes = (value * factor).to_le_bytes();
        }
        scratch
    }

    fn release(&self, rows: Range<usize>) {
        self.weight.release(rows);
    }
}
