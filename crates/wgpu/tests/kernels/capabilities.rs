//! The variants that other devices would choose. `GUANACO_TEST_TIER=quick` or `full` runs more
//! cases.

use guanaco_check::{Case, Tier, cases};
use guanaco_gpu::Capabilities;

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
