//! Importance matrices: gathering, files, and use.

use std::fs;

use guanaco_convert::{Collector, Importance, ImportanceError, Plan, Recipe};
use guanaco_gguf::Contents;

use crate::support::*;

const EXPERTS: &str = "blk.0.ffn_down_exps.weight";

/// Every fourth input is strong, starting from the expert's number. No token is routed to the last
/// expert.
fn gathered(contents: &Contents) -> Importance {
    let (mut collector, mut matrix) = (Collector::new(false), Importance::default());
    for weight in contents.tensors.iter().filter(|tensor| tensor.rows() > 1) {
        for expert in 0..weight.dims().len() - 1 {
            let row: Vec<_> = (0..weight.cols())
                .map(|col| if col % 4 == expert { 30.0 } else { 1.0 })
                .collect();
            (0..2).for_each(|_| collector.observe(weight, expert, &row));
        }
    }
    collector.drain_into(&mut matrix).unwrap();
    matrix
}

fn means(matrix: &Importance, name: &str) -> Vec<f32> {
    matrix
        .entries()
        .find(|(known, _)| *known == name)
        .unwrap()
        .1
        .means()
}

fn read(bytes: &[u8]) -> Result<Importance, ImportanceError> {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, bytes).unwrap();
    Importance::read(file.path())
}

fn legacy(values: &[f32]) -> Vec<u8> {
    let numbers = |numbers: &[usize]| {
        numbers
            .iter()
            .flat_map(|&n| (n as i32).to_le_bytes())
            .collect::<Vec<_>>()
    };
    let floats = values
        .iter()
        .flat_map(|value| value.to_le_bytes())
        .collect();
    [
        numbers(&[1, EXPERTS.len()]),
        EXPERTS.into(),
        numbers(&[4, values.len()]),
        floats,
    ]
    .concat()
}

#[test]
fn each_expert_has_its_own_means_and_an_unreached_one_has_ones() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("matrix.gguf");
    gathered(&layered(1)).write(&path).unwrap();
    let file = Contents::open(&path).unwrap();
    assert_eq!(
        file.tensor(&format!("{EXPERTS}.in_sum2")).unwrap().dims(),
        [256, 3]
    );
    assert_eq!(
        file.tensor(&format!("{EXPERTS}.counts")).unwrap().to_f32(),
        [2.0, 2.0, 0.0]
    );
    assert!(file.tensor("output.weight.counts").is_none());

    let means = means(&Importance::read(&path).unwrap(), EXPERTS);
    assert_eq!(
        [&means[..2], &means[256..258], &means[512..514]],
        [[900.0, 1.0], [1.0, 900.0], [1.0, 1.0]]
    );
}

#[test]
fn it_lowers_the_error_where_each_expert_needs_that() {
    let (source, matrix) = (layered(1), gathered(&layered(1)));
    let errors = |importance| {
        let plan = Plan::quantise(
            source.clone(),
            &Recipe {
                importance,
                pure: true,
                ..recipe("Q3_K_S")
            },
        );
        let (new, old) = (
            effective(&written(&plan.unwrap()).unwrap(), EXPERTS),
            effective(&source, EXPERTS),
        );
        [0, 1].map(|expert| {
            let strong = |all: &[f32]| {
                all[expert * 1024..][..1024]
                    .iter()
                    .skip(expert)
                    .step_by(4)
                    .copied()
                    .collect()
            };
            let (new, old): (Vec<_>, Vec<_>) = (strong(&new), strong(&old));
            relative_error(&new, &old)
        })
    };
    let (guided, plain) = (errors(Some(&matrix)), errors(None));
    assert!(
        guided
            .iter()
            .zip(plain)
            .all(|(guided, plain)| *guided < 0.85 * plain),
        "{guided:?} {plain:?}"
    );
}

#[test]
fn the_older_format_is_read_and_damage_is_refused() {
    let bytes = legacy(&[8.0, 2.0].repeat(384));
    let matrix = read(&bytes).unwrap();
    assert_eq!(means(&matrix, EXPERTS)[..2], [2.0, 0.5]);
    matrix.check(&layered(1)).unwrap();
    for length in [3, 20, bytes.len() - 1] {
        assert_refused(read(&bytes[..length]), "not a usable importance matrix");
    }
    assert_refused(read(&legacy(&[1.0, f32::NAN])), "has the value NaN");
}

#[test]
fn a_matrix_from_another_model_is_refused() {
    let mut foreign = gathered(&layered(2));
    foreign.architecture = Some("qwen3".into());
    for (matrix, difference) in [
        (gathered(&layered(3)), "which this model lacks"),
        (
            gathered(&layered(1)),
            "it covers 1 layers, but this model has 2",
        ),
        (read(&legacy(&[1.0; 512])).unwrap(), "needs 3 x 256"),
        (foreign, "its architecture is qwen3"),
    ] {
        let recipe = Recipe {
            importance: Some(&matrix),
            ..recipe("Q4_K_M")
        };
        assert_refused(Plan::quantise(layered(2), &recipe), difference);
    }
}

#[test]
fn what_goes_unguided_is_stated() {
    let mut matrix = gathered(&layered(2));
    matrix.retain(|name| name.starts_with("blk.0."));
    for (importance, words) in [
        (Some(&matrix), "not in the importance matrix"),
        (None, "guanaco imatrix"),
    ] {
        let plan = Plan::quantise(
            layered(2),
            &Recipe {
                importance,
                ..recipe("IQ2_XXS")
            },
        )
        .unwrap();
        assert!(
            plan.notices.iter().any(|notice| notice.contains(words)),
            "{:?}",
            plan.notices
        );
    }
}

#[test]
fn a_merge_whose_counts_overflow_is_not_written() {
    let entry = [("a.in_sum2", 1.0), ("a.counts", f32::MAX)];
    let tensors = entry
        .map(|(name, value)| guanaco_quant::Tensor::from_f32(name, vec![1], &[value]).unwrap());
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("matrix.gguf");
    model("llama", tensors).write(&path).unwrap();
    let mut matrix = Importance::read(&path).unwrap();
    matrix.merge(&matrix.clone()).unwrap();
    assert_refused(matrix.write(&path), "has the value inf");
}

#[test]
fn heads_have_entries_but_are_no_experts() {
    const HEADS: &str = "blk.0.attn_v_b.weight";
    let stacks = [HEADS, EXPERTS, "blk.0.attn_kv_b.values"];
    let stacks = stacks.map(|name| tensor(name, guanaco_quant::WeightType::BF16, &[256, 4, 3]));
    let matrix = gathered(&model("deepseek2", stacks));
    let names: Vec<_> = matrix.entries().map(|(name, _)| name).collect();
    assert_eq!(names, [HEADS, EXPERTS]);
    assert_eq!(means(&matrix, HEADS), means(&matrix, EXPERTS));
    assert_eq!(matrix.experts_by_layer().count(), 1);
}
