//! Split output, and what stops a conversion.

use std::fs;
use std::ops::ControlFlow;

use guanaco_convert::{Plan, Split};
use guanaco_gguf::{Contents, part_paths};
use guanaco_quant::Tensor;

use crate::support::*;

fn values(contents: &Contents) -> Vec<(&str, Vec<f32>)> {
    contents
        .tensors
        .iter()
        .map(|tensor| (tensor.name(), tensor.to_f32()))
        .collect()
}

#[test]
fn neither_splitting_nor_threads_change_the_model() {
    let mut plan = Plan::quantise(layered(2), &recipe("IQ3_M")).unwrap();
    let whole = written(&plan).unwrap();
    for (threads, split, lengths) in [
        (1, Split::Tensors(5), vec![5, 5, 2]),
        (3, Split::Like(vec![0, 9, 3]), vec![0, 9, 3]),
        (2, Split::Bytes(plan.bytes() - 1), vec![11, 1]),
    ] {
        (plan.threads, plan.split) = (Some(threads), split);
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("out.gguf");
        plan.write(&path, |_| ControlFlow::Continue(())).unwrap();
        let first = &part_paths(&path, lengths.len())[0];
        assert_eq!(
            Contents::parts(first)
                .unwrap()
                .into_iter()
                .map(|part| part.1)
                .collect::<Vec<_>>(),
            lengths
        );
        let joined = Contents::open(first).unwrap();
        assert!(joined.metadata == whole.metadata && values(&joined) == values(&whole));
    }
}

#[test]
fn stopping_at_any_point_leaves_only_the_earlier_output() {
    let mut plan = Plan::quantise(layered(1), &recipe("Q8_0")).unwrap();
    plan.split = Split::Tensors(4);
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("out.gguf");
    let earlier = &part_paths(&path, 2)[0];
    fs::write(earlier, "earlier").unwrap();
    for limit in [0, plan.bytes() / 2, plan.bytes()] {
        let stop = |done| {
            if done >= limit {
                ControlFlow::Break(())
            } else {
                ControlFlow::Continue(())
            }
        };
        assert_refused(
            plan.write(&path, |progress| stop(progress.done)),
            "interrupted",
        );
        assert_eq!(fs::read(earlier).unwrap(), b"earlier");
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
    }
}

#[test]
fn a_value_that_cannot_be_stored_is_named() {
    for (name, value, mix, words) in [
        (
            "a.weight",
            f32::NAN,
            "Q4_K_M",
            "tensor a.weight has the non-finite value NaN in row 1",
        ),
        (
            "a.weight",
            f32::NEG_INFINITY,
            "F32",
            "non-finite value -inf",
        ),
        (
            "a_norm.weight",
            f32::NAN,
            "Q8_0",
            "tensor a_norm.weight has the non-finite",
        ),
        ("a.weight", 7e4, "F16", "F16 cannot hold"),
        ("a.weight", -6e6, "Q4_0", "Q4_0 cannot hold"),
    ] {
        let (mut source, mut values) = (layered(0), [0.5; 512]);
        values[300] = value;
        source
            .tensors
            .push(Tensor::from_f32(name, vec![256, 2], &values).unwrap());
        assert_refused(
            written(&Plan::quantise(source, &recipe(mix)).unwrap()),
            words,
        );
    }
}
