//! A native matmul that is wrong or missing gives way to the portable one, and says so.

use guanaco_graph::{Builder, PlanOptions};
use guanaco_quant::{Tensor, WeightType};

use super::{adapter, child, is_child};

/// Prints the fallbacks of a model of one quantised matmul, after its self-check.
fn print_fallbacks() {
    let zeros = |ty: WeightType, rows| {
        let bytes = vec![0; rows * ty.bytes_for(32).unwrap()];
        Tensor::from_bytes("zeros", ty, vec![32, rows], bytes).unwrap()
    };
    let mut builder = Builder::default();
    let x = builder.embed(zeros(WeightType::F32, 2));
    let y = builder.matmul(x, zeros(WeightType::Q8_0, 8).into());
    let graph = builder.finish(y).unwrap();
    let opened = adapter().open().unwrap();
    let checked = opened.self_checked(&graph, &PlanOptions::default());
    for fallback in checked.unwrap().unwrap().fallbacks() {
        println!("fallback: {fallback}");
    }
}

#[test]
#[ignore = "needs the stand-in"]
fn the_self_check_guards_native_matmuls() {
    if is_child() {
        return print_fallbacks();
    }
    let faults: &[_] = if adapter().name() == "CUDA0" {
        // The large tile's sums start from another number.
        &[(
            (
                "STAND_IN_PLANT",
                "matmul_tile_int8 Q8_0 x128|1262485504|1262489600",
            ),
            "runs without native matmuls: its self-check failed",
        )]
    } else {
        &[
            (
                ("STAND_IN_MUBLAS", "wrong"),
                "runs without matrix units: its self-check failed",
            ),
            (("STAND_IN_MUBLAS", "refusing"), "muBLAS's product"),
            (
                ("STAND_IN_MUBLAS", "missing"),
                "runs without matrix units: muBLAS does not start",
            ),
        ]
    };
    let check = |variable| {
        let cache = tempfile::tempdir().unwrap();
        child(&[variable, ("GUANACO_CACHE", cache.path().to_str().unwrap())])
    };
    let sound = check(("STAND_IN_MUBLAS", ""));
    assert!(!sound.contains("fallback: "), "{sound}");
    for &(fault, expected) in faults {
        let log = check(fault);
        assert!(
            log.contains(expected) && log.matches("fallback: ").count() == 1,
            "{log}"
        );
    }
}
