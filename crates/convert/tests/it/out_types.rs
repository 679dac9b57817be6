//! What `convert` writes.

use guanaco_convert::Plan;
use guanaco_quant::WeightType::{BF16, F8_E4M3, F8_SCALED, F16, F32, MXFP4, Q8_0};
use guanaco_quant::{Tensor, encode};

use crate::support::{effective, model, recipe, relative_error, tensor, written};

fn plan(tensors: impl Into<Vec<Tensor>>, out_type: &str) -> Plan<'static> {
    Plan::convert(model("llama", tensors), out_type.parse().unwrap()).unwrap()
}

#[test]
fn only_matrices_take_the_chosen_type() {
    let cases = [
        ("token_embd.weight", &[64, 4][..], Q8_0),
        ("blk.0.ffn_up_exps.weight", &[32, 2, 2], Q8_0),
        ("blk.0.ffn_down.weight", &[48, 2], F16),
        ("rope_freqs.weight", &[32], F32),
        ("position_embd.weight", &[32, 2], F32),
        ("blk.0.ssm_norm.weight", &[32, 2], F32),
        ("blk.0.ffn_gate_inp.weight", &[32, 2], F32),
        ("blk.0.ssm_conv1d.weight", &[4, 32], F32),
        ("blk.0.ffn_up_exps.bias", &[32, 2], F32),
        ("blk.0.ssm_a", &[1, 8], F32),
    ];
    let plan = plan(
        cases.map(|(name, dims, _)| tensor(name, BF16, dims)),
        "q8_0",
    );
    let contents = written(&plan).unwrap();
    for (name, dims, ty) in cases {
        let values = tensor(name, BF16, dims).to_f32();
        let mut bytes = vec![0; ty.bytes_for(values.len()).unwrap()];
        encode(ty, &values, &mut bytes).unwrap();
        let stored = contents.tensor(name).unwrap();
        assert_eq!((name, stored.ty(), stored.dims()), (name, ty, dims));
        assert_eq!(
            stored.to_f32(),
            Tensor::from_bytes(name, ty, dims.into(), bytes)
                .unwrap()
                .to_f32()
        );
    }
    let notice =
        "blk.0.ffn_down.weight: rows do not divide into Q8_0 blocks of 32, so stored as F16";
    assert_eq!(plan.notices, [notice]);
    assert_eq!(contents.metadata.required("general.file_type"), Ok(7));
}

#[test]
fn auto_keeps_the_commonest_float_type_across_batches() {
    let large = tensor("b.weight", F16, &[1000, 4300]);
    let contents = written(&plan(
        [tensor("a.weight", BF16, &[8, 2]), large.clone()],
        "auto",
    ))
    .unwrap();
    assert!(contents.tensors.iter().all(|tensor| tensor.ty() == F16));
    assert!(contents.tensors[1].to_f32() == large.to_f32());
}

#[test]
fn quantised_weights_are_copied() {
    let packed = tensor("a.weight", MXFP4, &[32, 2]);
    let plan = plan([packed.clone()], "bf16");
    let contents = written(&plan).unwrap();
    assert_eq!(
        (contents.tensors[0].ty(), contents.tensors[0].to_f32()),
        (MXFP4, packed.to_f32())
    );
    assert_eq!(
        plan.notices,
        ["a.weight: already quantised, so copied as MXFP4"]
    );
}

#[test]
fn fp8_is_kept_where_gguf_can_hold_it_and_otherwise_takes_in_its_scale() {
    const NAMES: [&str; 3] = [
        "blk.0.attn_q.weight",
        "blk.0.ffn_latent_up.weight",
        "blk.0.attn_k.weight",
    ];
    let codes: Vec<u8> = (0x30..0x70).collect();
    let block = [&0.3f32.to_le_bytes()[..], &codes].concat();
    let fp8 =
        |name, ty, row: &[u8]| Tensor::from_bytes(name, ty, vec![64, 2], row.repeat(2)).unwrap();
    let scale =
        |name: &str| Tensor::from_f32(name.replace(".weight", ".scale"), vec![1], &[0.3]).unwrap();
    let source = model(
        "llama",
        [
            tensor("token_embd.weight", BF16, &[64, 2]),
            fp8(NAMES[0], F8_E4M3, &codes),
            scale(NAMES[0]),
            fp8(NAMES[1], F8_E4M3, &codes),
            scale(NAMES[1]),
            fp8(NAMES[2], F8_SCALED, &block),
        ],
    );
    let converted = |out_type| plan(source.tensors.clone(), out_type);
    for (plan, types, tensors, limit) in [
        (converted("auto"), [F8_E4M3, BF16, BF16], 5, 3e-3),
        (converted("f32"), [F32; 3], 4, 1e-7),
        (
            Plan::copy(source.clone()),
            [F8_E4M3, F8_E4M3, BF16],
            6,
            3e-3,
        ),
        (
            Plan::quantise(source.clone(), &recipe("Q8_0")).unwrap(),
            [Q8_0; 3],
            4,
            1e-2,
        ),
    ] {
        let contents = written(&plan).unwrap();
        assert_eq!(NAMES.map(|name| contents.tensor(name).unwrap().ty()), types);
        assert_eq!(contents.tensors.len(), tensors);
        for name in NAMES {
            let error = relative_error(&effective(&contents, name), &effective(&source, name));
            assert!(error < limit, "{name} as {types:?} is off by {error}");
        }
    }
}
