use std::fs;

use WeightType::{BF16, F16, F32, MXFP4, Q4_0, Q8_0};

use super::*;

fn tensor(name: &str, ty: WeightType, dims: &[usize]) -> Tensor {
    let values: Vec<_> = (0..dims.iter().product()).map(|i| (i % 251) as f32 - 125.0).collect();
    let mut bytes = vec![0; ty.bytes_for(values.len()).unwrap()];
    encode(ty, &values, &mut bytes).unwrap();
    Tensor::from_bytes(name, ty, dims.into(), bytes).unwrap()
}

fn converted(tensors: Vec<Tensor>, out_type: &str) -> Result<(Contents, Vec<String>), ConvertError> {
    let folder = tempfile::tempdir().unwrap();
    let (path, mut notices) = (folder.path().join("out.gguf"), Vec::new());
    convert(&Contents { tensors, ..Contents::default() }, out_type.parse().unwrap(), &path, &mut notices)?;
    Ok((Contents::open(path).unwrap(), notices))
}

#[test]
fn only_matrices_take_the_chosen_type() {
    let cases = [
        ("token_embd.weight", &[64, 4][..], Q8_0),
        ("blk.0.ffn_up_exps.weight", &[32, 2, 2], Q8_0),
        ("blk.0.ffn_down.weight", &[48, 2], F16),
        ("rope_freqs.weight", &[32], F32),
        ("blk.0.ssm_norm.weight", &[32, 2], F32),
        ("blk.0.ffn_gate_inp.weight", &[32, 2], F32),
        ("blk.0.ssm_conv1d.weight", &[4, 32], F32),
        ("blk.0.ffn_up_exps.bias", &[32, 2], F32),
        ("blk.0.ssm_a", &[1, 8], F32),
    ];
    let (contents, notices) =
        converted(cases.map(|(name, dims, _)| tensor(name, BF16, dims)).into(), "q8_0").unwrap();
    for (name, dims, ty) in cases {
        let written = contents.tensor(name).unwrap();
        assert_eq!((name, written.ty(), written.dims()), (name, ty, dims));
        assert_eq!(written.to_f32(), tensor(name, ty, dims).to_f32());
    }
    assert_eq!(
        notices,
        ["blk.0.ffn_down.weight: rows do not divide into Q8_0 blocks of 32, so stored as F16"]
    );
    assert_eq!(contents.metadata.required("general.file_type"), Ok(7));
}

#[test]
fn auto_keeps_the_commonest_float_type_across_batches() {
    let large = tensor("b.weight", F16, &[1000, BATCH_VALUES / 1000 + 7]);
    let (contents, _) = converted(vec![tensor("a.weight", BF16, &[8, 2]), large.clone()], "auto").unwrap();
    assert!(contents.tensors.iter().all(|tensor| tensor.ty() == F16));
    assert!(contents.tensors[1].to_f32() == large.to_f32());
}

#[test]
fn quantised_weights_are_copied() {
    let packed = Tensor::from_bytes("a.weight", MXFP4, vec![32, 2], (100..134).collect()).unwrap();
    let (contents, notices) = converted(vec![packed.clone()], "bf16").unwrap();
    assert_eq!((contents.tensors[0].ty(), contents.tensors[0].to_f32()), (MXFP4, packed.to_f32()));
    assert_eq!(notices, ["a.weight: already quantised, so copied as MXFP4"]);
    assert_eq!(contents.metadata.required("general.file_type"), Ok(38));
}

#[test]
fn a_value_that_does_not_fit_is_an_error() {
    let with = |value| vec![Tensor::from_f32("a.weight", vec![32, 2], &[value; 64]).unwrap()];
    for (value, ty) in [(7e4, F16), (-6e5, Q4_0), (f32::NAN, Q8_0)] {
        assert!(matches!(converted(with(value), ty.name()), Err(ConvertError::OutOfRange { .. })));
        assert!(converted(with(value), "bf16").is_ok());
    }
}

#[test]
fn cancelling_leaves_nothing() {
    struct Cancel;
    impl Observer for Cancel {
        fn notice(&mut self, _text: &str) {}

        fn is_cancelled(&self) -> bool {
            true
        }
    }
    let folder = tempfile::tempdir().unwrap();
    let contents = Contents { tensors: vec![tensor("a.weight", F32, &[4, 4])], ..Contents::default() };
    let result = convert(&contents, OutType::default(), &folder.path().join("out.gguf"), &mut Cancel);
    assert!(matches!(result, Err(ConvertError::Interrupted)));
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
}
