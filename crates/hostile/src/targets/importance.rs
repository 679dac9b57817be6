//! An importance matrix in either format, through to the weights that are quantised with it. The
//! last byte chooses their type.

use std::fs;
use std::ops::ControlFlow;

use guanaco_convert::{Collector, Importance, Plan, Recipe};
use guanaco_gguf::Contents;
use guanaco_quant::Tensor;

use super::{Outcome, Target, refusal};
use crate::mutate::{self, Picker};
use crate::scratch;

pub static IMPORTANCE: Target = Target {
    run,
    seeds,
    mutate,
    words: "imatrix.chunk_count imatrix.chunk_size imatrix.datasets guanaco.imatrix.architecture",
    sources: &["crates/convert/src/importance"],
};

const MIXES: [&str; 12] = [
    "Q4_0", "Q4_1", "Q2_K", "Q3_K_S", "Q4_K_S", "Q6_K", "IQ4_NL", "IQ4_XS", "IQ2_XXS", "IQ3_XXS",
    "MXFP4", "NVFP4",
];
const COLUMNS: usize = 256;

fn model() -> Contents {
    let matrix = |(name, experts): (&str, usize)| {
        let values: Vec<_> = (0..COLUMNS * experts)
            .map(|place| (place * 37 % 101) as f32 / 50.0 - 1.0)
            .collect();
        let dims = if experts == 1 {
            vec![COLUMNS, 1]
        } else {
            vec![COLUMNS, 1, experts]
        };
        Tensor::from_f32(name, dims, &values).unwrap()
    };
    let tensors = [("blk.0.attn_q.weight", 1), ("blk.0.ffn_up_exps.weight", 2)]
        .map(matrix)
        .into();
    Contents {
        metadata: [("general.architecture", "llama")].into_iter().collect(),
        tensors,
    }
}

fn run(input: &[u8]) -> Outcome {
    let (mix, bytes) = input.split_last().ok_or("too short")?;
    let folder = scratch::folder();
    let [given, output] = ["given", "output"].map(|name| folder.path().join(name));
    fs::write(&given, bytes).unwrap();
    let matrix = Importance::read(&given).map_err(refusal)?;

    let mut doubled = matrix.clone();
    doubled.merge(&matrix).unwrap();
    doubled.experts_by_layer().for_each(drop);
    if doubled.write(&output).map_err(refusal).is_ok() {
        Importance::read(&output).unwrap();
    }

    let mix = MIXES[usize::from(*mix) % MIXES.len()].parse().unwrap();
    let recipe = Recipe {
        pure: true,
        importance: Some(&matrix),
        ..Recipe::new(mix)
    };
    let mut plan = Plan::quantise(model(), &recipe).map_err(refusal)?;
    plan.threads = Some(1);
    // The model is sound, so a matrix that was accepted must not spoil it.
    plan.write(&output, |_| ControlFlow::Continue(())).unwrap();
    for tensor in Contents::open(&output).unwrap().tensors {
        assert!(
            tensor.to_f32().iter().all(|value| value.is_finite()),
            "{tensor:?}"
        );
    }
    Ok(())
}

fn seeds() -> Vec<Vec<u8>> {
    let (model, mut collector, mut matrix) =
        (model(), Collector::new(false), Importance::default());
    model
        .tensors
        .iter()
        .for_each(|tensor| collector.observe(tensor, 0, &tensor.to_f32()[..COLUMNS]));
    collector.drain_into(&mut matrix).unwrap();
    let folder = scratch::folder();
    let path = folder.path().join("matrix");
    matrix.write(&path).unwrap();

    let count = |count: usize| (count as u32).to_le_bytes().to_vec();
    let mut older = count(model.tensors.len());
    for (name, entry) in matrix.entries() {
        let means = entry.means();
        older.extend([count(name.len()), name.into(), count(1), count(means.len())].concat());
        older.extend(means.iter().flat_map(|mean| mean.to_le_bytes()));
    }
    older.extend([count(1), count(1), "a".into()].concat());
    let files = [fs::read(path).unwrap(), older];
    (0..MIXES.len())
        .map(|mix| [&files[mix % 2][..], &[mix as u8]].concat())
        .collect()
}

fn mutate(input: &mut Vec<u8>, picker: &mut Picker<'_>) {
    let mix = input
        .pop()
        .filter(|_| !picker.one_in(4))
        .unwrap_or(picker.random.u8(..));
    if picker.one_in(3) {
        // A run of one extreme value, lined up with the floats of either format.
        let (value, start) = (picker.float().to_le_bytes(), picker.below(input.len()));
        let start = if input.starts_with(b"GGUF") {
            start / 4 * 4
        } else {
            start
        };
        let run = input[start..]
            .as_chunks_mut()
            .0
            .iter_mut()
            .take(*picker.pick(&[1, 32, COLUMNS]));
        run.for_each(|float| *float = value);
    } else {
        mutate::gguf::mutate(input, picker);
    }
    input.push(mix);
}
