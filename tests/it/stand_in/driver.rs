//! The real program on the stand-in for CUDA's and MUSA's drivers, with faults of the driver and
//! its compilers.

use serde_json::Value;

use crate::device::self_check::{Install, assert_has};
use crate::support::{guanaco, succeed};

fn is_sm_80_or_later() -> bool {
    matches!(
        std::env::var("STAND_IN_PROFILE").unwrap().as_str(),
        "sm_90" | "sm_120"
    )
}

#[test]
#[ignore = "needs the stand-in"]
fn the_self_check_runs_the_very_kernels_of_the_model() {
    let log = Install::new().run("qwen3moe", &["--strict"], &[("STAND_IN_TRACE", "1")]);
    let (during, after) = log.split_once("the self-check passed").expect(&log);
    assert_has(
        during,
        &[
            "load matvec ",
            "load matvec_fused",
            "Norm Rope KvWrite",
            "load matmul_tile",
            "load attention",
            "load route",
            "load group",
        ],
    );
    // Only kernels that fuse row ops are made for the model alone.
    let later: Vec<_> = after
        .lines()
        .filter_map(|line| line.strip_prefix("stand-in: load "))
        .collect();
    let fuses = |name: &&str| name.contains("fused") || name.ends_with("KvWrite");
    assert!(!later.is_empty() && later.iter().all(fuses), "{later:?}");
}

#[test]
#[ignore = "needs the stand-in"]
fn a_wrong_kernel_gives_way_to_its_portable_form() {
    let (plant, without) = match is_sm_80_or_later() {
        true => (
            "matmul_tile_int8|{%4, %5, %6, %7}|{%4, %6, %5, %7}",
            "runs without native matmuls: ",
        ),
        false => (
            "matvec|dot_bytes((i32)|dot_bytes(0x7f7f7f7f & (i32)",
            "runs without int8 dot products: ",
        ),
    };
    let output = Install::new()
        .command("plan", "gpt_oss")
        .env("STAND_IN_PLANT", plant)
        .output()
        .unwrap();
    let plan = String::from_utf8_lossy(&output.stdout);
    assert_has(&plan, &[without, "its self-check failed"]);
    assert_eq!(plan.matches("fallback:").count(), 1, "{plan}");
}

#[test]
#[ignore = "needs the stand-in"]
fn a_kernel_that_loses_the_device_moves_its_op_to_the_cpu() {
    let plant = (
        "STAND_IN_PLANT",
        "attention|((u32)threadIdx.x);|threadIdx.x; if (threadIdx.x == 9) return;",
    );
    let expected = ["the CPU runs 2 Attention", "thread 9 has returned"];
    assert_has(&Install::new().run("llama", &[], &[plant]), &expected);

    // Where a fault outlasts the context, the CPU has the model until runs have got past every such
    // kernel.
    let install = Install::new();
    let mut logs =
        (0..16).map(|_| install.run("llama", &[], &[plant, ("STAND_IN_FAULTS_LAST", "1")]));
    assert_has(
        &logs.next().unwrap(),
        &["is not used, which leaves CPU", "the next run goes on"],
    );
    assert_has(
        &logs.find(|log| !log.contains("is not used")).unwrap(),
        &expected,
    );
}

#[test]
#[ignore = "needs the stand-in"]
fn a_kernel_that_the_compiler_rejects_is_not_held_against_a_mended_install() {
    let install = Install::new();
    let log = install.run("llama", &[], &[("STAND_IN_REJECT", "__shfl_xor_sync")]);
    assert_has(
        &log,
        &[
            "subgroups: its self-check failed",
            "it does not know __shfl_xor_sync",
        ],
    );
    install.run("llama", &["--strict"], &[]);
}

#[test]
#[ignore = "needs the stand-in"]
fn a_kernel_that_is_rejected_only_at_its_first_launch_in_the_model_falls_back() {
    // No case has this fusion.
    let log = Install::new().run(
        "llama",
        &[],
        &[("STAND_IN_REJECT_LAUNCH", "fused Binary Norm")],
    );
    assert_has(
        &log,
        &[
            "the self-check passed",
            "is not used, which leaves CPU",
            "loading failed",
        ],
    );
}

#[test]
#[ignore = "needs the stand-in"]
fn graphs_that_are_wrong_or_cannot_be_captured_are_given_up() {
    let install = Install::new();
    for (plant, reason) in [
        ("graphs", "its self-check failed"),
        ("capture", "capturing a graph: out of memory"),
    ] {
        let variables = [("STAND_IN_PLANT", plant), ("GUANACO_GRAPHS", "1")];
        let log = install.run("llama", &["-ub", "8"], &variables);
        assert_eq!(
            log.matches(&format!("runs without graphs: {reason}"))
                .count(),
            1,
            "{log}"
        );
        install.assert_strict_refuses("llama", "runs without graphs", &variables);
    }
}

#[test]
#[ignore = "needs the stand-in"]
fn an_integrated_device_may_use_what_the_system_has_free() {
    let free = |is_integrated| {
        let mut command = guanaco();
        command
            .args(["devices", "--json"])
            .env("STAND_IN_MIB", "16")
            .env("STAND_IN_USED_MIB", "12");
        let devices: Value =
            serde_json::from_str(&succeed(command.env("STAND_IN_INTEGRATED", is_integrated)))
                .unwrap();
        devices[0]["free_bytes"].as_u64().unwrap() >> 20
    };
    assert_eq!(["", "1"].map(free), [4, 16]);
}
