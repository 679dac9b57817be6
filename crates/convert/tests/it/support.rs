//! Makes small models, and writes plans.

use std::ops::ControlFlow;

use guanaco_convert::{Error, Plan, Recipe};
use guanaco_gguf::Contents;
use guanaco_quant::{Tensor, WeightType, quantise};

/// Values of about `size`, spread evenly.
pub fn tensor_of_size(name: &str, ty: WeightType, dims: &[usize], size: f32) -> Tensor {
    let noise =
        |index: usize| ((index as u32).wrapping_mul(2_654_435_761) >> 8) as f32 / (1 << 23) as f32;
    let values: Vec<_> = (0..dims.iter().product())
        .map(|index| size * (noise(index ^ index >> 3) - 1.0))
        .collect();
    let mut bytes = vec![0; ty.bytes_for(values.len()).unwrap()];
    quantise(ty, &values, None, &mut bytes).unwrap();
    Tensor::from_bytes(name, ty, dims.into(), bytes).unwrap()
}

pub fn tensor(name: &str, ty: WeightType, dims: &[usize]) -> Tensor {
    tensor_of_size(name, ty, dims, 0.05)
}

pub fn model(architecture: &str, tensors: impl Into<Vec<Tensor>>) -> Contents {
    Contents {
        metadata: [("general.architecture", architecture)]
            .into_iter()
            .collect(),
        tensors: tensors.into(),
    }
}

/// A BF16 model with three experts, and rows of 256.
pub fn layered(layers: usize) -> Contents {
    let layer = |layer| {
        [
            ("attn_norm", &[256][..]),
            ("attn_q", &[256, 4]),
            ("attn_v", &[256, 4]),
            ("ffn_gate_inp", &[256, 3]),
        ]
        .into_iter()
        .chain([("ffn_down_exps", &[256, 4, 3][..])])
        .map(move |(module, dims)| (format!("blk.{layer}.{module}.weight"), dims))
    };
    let ends = ["token_embd.weight", "output.weight"].map(|name| (name.to_owned(), &[256, 8][..]));
    let all = ends.into_iter().chain((0..layers).flat_map(layer));
    model(
        "llama",
        all.map(|(name, dims)| tensor(&name, WeightType::BF16, dims))
            .collect::<Vec<_>>(),
    )
}

pub fn recipe(mix: &str) -> Recipe<'static> {
    Recipe::new(mix.parse().unwrap())
}

pub fn written(plan: &Plan) -> Result<Contents, Error> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("out.gguf");
    plan.write(&path, |_| ControlFlow::Continue(()))?;
    Ok(Contents::open(path).unwrap())
}

pub fn type_in(plan: &Plan, name: &str) -> WeightType {
    plan.steps
        .iter()
        .find(|step| step.name() == name)
        .unwrap()
        .to
}

/// A weight's values, times any companion.
pub fn effective(contents: &Contents, name: &str) -> Vec<f32> {
    let values = contents.tensor(name).unwrap().to_f32();
    let scales = contents
        .tensor(&name.replace(".weight", ".scale"))
        .map_or(vec![1.0], Tensor::to_f32);
    let each = values.len() / scales.len();
    values
        .iter()
        .enumerate()
        .map(|(index, value)| value * scales[index / each])
        .collect()
}

pub fn relative_error(actual: &[f32], expected: &[f32]) -> f32 {
    let squared: f32 = actual
        .iter()
        .zip(expected)
        .map(|(a, b)| (a - b).powi(2))
        .sum();
    (squared / expected.iter().map(|b| b * b).sum::<f32>()).sqrt()
}

#[track_caller]
pub fn assert_refused<T>(result: Result<T, impl ToString>, words: &str) {
    let message = result.err().expect("it is refused").to_string();
    assert!(message.contains(words), "{message}");
}
