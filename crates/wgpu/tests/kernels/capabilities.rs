//! The variants that other devices would choose. `GUANACO_TEST_TIER=quick` or `full` runs more
//! cases.

use guanaco_check::{Case, Tier, cases};
use guanaco_gpu::Capabilities;
use guanaco_quant::WeightType;

use crate::{failures, gpu_with};

fn check(change: impl Fn(Capabilities) -> Capabilities, also: impl Fn(&Case) -> bool) {
    let chosen = match std::env::var("GUANACO_TEST_TIER").as_deref() {
        Ok("full") => cases(Tier::Full, 1),
        Ok("quick") => cases(Tier::Quick, 1),
        _ => cases(Tier::Smoke, 1)
            .into_iter()
            .chain(cases(Tier::Quick, 1).into_iter().filter(also))
            .collect(),
    };
    assert_eq!(failures(&gpu_with(change), &chosen).join("\n"), "");
}

#[test]
#[ignore = "needs a device"]
fn int8_matmuls_and_f32_tiles() {
    let decodes = |case: &Case| case.op == "MatMul" && case.parameters.ends_with("tokens=1");
    check(
        |own| Capabilities {
            int8_dot: true,
            coopmat_size: None,
            ..own
        },
        decodes,
    );
}

/// The full tier's cases of `op` whose parameters end in one of `endings`.
fn cases_ending(op: &str, endings: &[&str]) -> Vec<Case> {
    let is_chosen =
        |case: &Case| case.op == op && endings.iter().any(|end| case.parameters.ends_with(end));
    cases(Tier::Full, 1).into_iter().filter(is_chosen).collect()
}

/// The other tests have the packed layout. These matrices' rows are off every alignment.
#[test]
#[ignore = "needs a device"]
fn every_type_in_the_files_layout() {
    let gpu = gpu_with(|own| Capabilities {
        packs_weights: false,
        ..own
    });
    let mut chosen = cases_ending("MatMul", &["outputs=131 tokens=1", "outputs=22 tokens=13"]);
    chosen.extend(cases_ending("Embed", &["width=512 by=token tokens=7"]));
    assert_eq!(chosen.len(), 2 * WeightType::ALL.len() + 1);
    assert_eq!(failures(&gpu, &chosen).join("\n"), "");
}

#[test]
#[ignore = "needs a device"]
fn sharded_experts_that_end_within_a_quad_of_rows() {
    let chosen = cases_ending("ExpertMatMul", &["tokens=1", "tokens=65"]);
    let is_large = |case: &Case| case.parameters.contains("type=Q6_K inputs=768 outputs=67");
    let chosen: Vec<_> = chosen.into_iter().filter(is_large).collect();
    for packs_weights in [false, true] {
        // A shard may take half of this, which holds two of the five experts.
        let gpu = gpu_with(|own| Capabilities {
            packs_weights,
            binding_bytes: 192 << 10,
            ..own
        });
        assert_eq!(failures(&gpu, &chosen).join("\n"), "");
    }
}

#[test]
#[ignore = "needs a device"]
fn no_subgroups() {
    check(
        |own| Capabilities {
            subgroups: None,
            ..own
        },
        |_| false,
    );
}

#[test]
#[ignore = "needs a device"]
fn a_subgroup_size_that_only_the_kernel_learns() {
    check(
        |own| Capabilities {
            subgroups: Some([4, 128]),
            ..own
        },
        |_| false,
    );
}
