//! `--retype`.

use std::ops::ControlFlow;

use guanaco_convert::{Plan, Retype};
use guanaco_gguf::Contents;
use guanaco_quant::Tensor;
use guanaco_quant::WeightType::*;

use crate::support::*;

fn scaled_model() -> Contents {
    let scaled = ["blk.0.ssm_in", "blk.0.ffn_latent_up", "output"]
        .into_iter()
        .flat_map(|stem| {
            let scale = Tensor::from_f32(format!("{stem}.scale"), vec![1], &[0.003]).unwrap();
            [
                tensor_of_size(&format!("{stem}.weight"), NVFP4, &[128, 4], 100.0),
                scale,
            ]
        });
    let others = [
        tensor("blk.0.ffn_up_exps.weight", IQ2_XXS, &[256, 2, 2]),
        tensor("blk.0.ssm_a", F16, &[1, 8]),
    ];
    model("nemotron_h_moe", scaled.chain(others).collect::<Vec<_>>())
}

fn plan(retype: &str) -> Result<Plan<'static>, guanaco_convert::Error> {
    Plan::retype(scaled_model(), &[retype.parse().unwrap()], None)
}

#[test]
fn only_the_named_type_changes_and_scales_stay_right() {
    let (before, after) = (
        scaled_model(),
        written(&plan("nvfp4=q8_0").unwrap()).unwrap(),
    );
    assert_eq!(before.metadata, after.metadata);
    for old in before
        .tensors
        .iter()
        .filter(|tensor| !tensor.name().ends_with(".scale"))
    {
        let (name, new) = (old.name(), after.tensor(old.name()).unwrap());
        if old.ty() == NVFP4 {
            assert_eq!(new.ty(), Q8_0);
            assert!(
                relative_error(&effective(&after, name), &effective(&before, name)) < 0.005,
                "{name}"
            );
        } else {
            let bytes =
                |tensor: &Tensor, row| tensor.row(row, &mut vec![0; tensor.row_bytes()]).to_vec();
            assert!(
                new.ty() == old.ty()
                    && (0..old.rows()).all(|row| bytes(old, row) == bytes(new, row))
            );
        }
    }
    // llama.cpp would refuse the other two.
    let scales = after
        .tensors
        .iter()
        .map(Tensor::name)
        .filter(|name| name.ends_with(".scale"));
    assert_eq!(scales.collect::<Vec<_>>(), ["blk.0.ssm_in.scale"]);
}

#[test]
fn the_reported_error_is_that_of_the_file() {
    let (plan, folder) = (plan("NVFP4=Q4_0").unwrap(), tempfile::tempdir().unwrap());
    let path = folder.path().join("out.gguf");
    let deviations = plan.write(&path, |_| ControlFlow::Continue(())).unwrap();
    assert_eq!(deviations.len(), 3);
    for (name, deviation) in deviations {
        let (new, old) = (
            effective(&Contents::open(&path).unwrap(), name),
            effective(&scaled_model(), name),
        );
        let largest = |values: Vec<f32>| values.into_iter().map(f32::abs).fold(0.0, f32::max);
        let peak =
            largest(new.iter().zip(&old).map(|(a, b)| a - b).collect()) / largest(old.clone());
        assert!((deviation.peak() as f32 / peak - 1.0).abs() < 1e-3);
        assert!((deviation.rms() as f32 / relative_error(&new, &old) - 1.0).abs() < 1e-3);
    }
}

#[test]
fn a_retyping_that_does_nothing_is_refused() {
    assert_refused(plan("Q4_K=Q8_0"), "no tensor has the type Q4_K");
    for (text, words) in [
        ("Q8_0", "FROM=TO"),
        ("Q8_0=Q8_0", "different"),
        ("Q9=Q8_0", "Q9"),
    ] {
        assert_refused(text.parse::<Retype>(), words);
    }
}
