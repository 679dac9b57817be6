//! The stand-in catches what a lenient device would let through.

use super::*;

const TILE: &str = "var<workgroup> tile: array<u32, 256>; var<workgroup> next: array<u32, 256>;";

fn assert_faults(head: &str, body: &str, expected: &str) {
    match run(&kernel(head, body), vec![0; THREADS]) {
        Err(DeviceError::DeviceLost { reason, .. })
            if reason.contains("under test") && reason.contains(expected) => {}
        other => panic!("{body}: {other:?}"),
    }
}

#[test]
#[ignore = "needs the stand-in"]
fn a_barrier_or_shuffle_that_some_thread_skips_is_a_fault() {
    assert_faults(
        "",
        "if data[thread] + thread == 5u { return; } workgroupBarrier();",
        "thread 5 has returned",
    );
    assert_faults(
        "",
        "if data[thread] + thread >= 128u { return; } workgroupBarrier();",
        "thread 128 has returned",
    );
    assert_faults(
        "",
        "if thread < 128u { workgroupBarrier(); } else { workgroupBarrier(); }",
        "but thread 128 waits",
    );
    assert_faults(
        "",
        "if thread != 3u { data[thread] = subgroupShuffleXor(thread, 1u); }",
        "at a shuffle",
    );
    assert_faults(
        "",
        "data[thread] = subgroupShuffleXor(thread, lanes);",
        "outside its warp",
    );
}

#[test]
#[ignore = "needs the stand-in"]
fn an_access_out_of_bounds_is_a_fault() {
    assert_faults(
        "",
        "data[thread + 1u] = 1u;",
        "outside its buffer in thread 255",
    );
    assert_faults(
        "",
        "data[thread] = data[thread - 1u];",
        "outside its buffer in thread 0",
    );
    assert_faults(
        TILE,
        "tile[thread + 1u] = 1u; next[thread] = 1u;",
        "outside its array",
    );
    assert_faults(
        "",
        "var own: array<u32, 255>; own[thread] = 1u; data[0] = own[0];",
        "outside its array",
    );
}

#[test]
#[ignore = "needs the stand-in"]
fn a_missing_barrier_gives_wrong_numbers() {
    let mirror = |barrier| {
        let body = format!("tile[thread] = thread; {barrier} data[thread] = tile[255u - thread];");
        run(&kernel(TILE, &body), vec![0; THREADS]).unwrap()
    };
    assert_eq!(
        mirror("workgroupBarrier();"),
        Vec::from_iter((0..256).rev())
    );
    assert_eq!(
        mirror("").iter().filter(|&&word| word == u32::MAX).count(),
        128
    );
}

#[test]
#[ignore = "needs the stand-in"]
fn threads_come_in_changing_order() {
    let last = || run(&kernel("", "data[0] = thread;"), vec![0; 4]).unwrap()[0];
    let lasts: Vec<_> = (0..16).map(|_| last()).collect();
    assert!(
        lasts.iter().any(|last| last % 32 != lasts[0] % 32)
            && lasts.iter().any(|last| last / 128 != lasts[0] / 128)
    );
}

#[test]
#[ignore = "needs the stand-in"]
fn an_oversized_launch_is_refused() {
    let _turn = turn();
    let device = adapter().device().unwrap();
    let buffer = device.allocate(16, "data").unwrap();
    let bound = [device
        .bind(
            &device.compile(&kernel("", "data[0] = thread;")).unwrap(),
            &[],
            &[&buffer],
        )
        .unwrap()];
    for grid in [[1, 65536, 1], [0, 1, 1]] {
        let launches = [Launch { kernel: 0, grid }];
        let error = device.step(
            &mut device.stream(0, 0).unwrap(),
            std::iter::empty(),
            &bound,
            &launches,
            &mut [],
        );
        assert!(
            error
                .unwrap_err()
                .to_string()
                .contains("launching under test")
        );
    }
}

#[test]
#[ignore = "needs the stand-in"]
fn a_misaligned_access_is_a_fault() {
    if !is_child() {
        return drop(child(&[(
            "STAND_IN_PLANT",
            "under test|g1[1u]|*(u32*)((char*)g1 + 2)",
        )]));
    }
    assert_faults("", "data[1] = thread + args[0].x;", "misaligned");
    if adapter()
        .device()
        .unwrap()
        .capabilities()
        .coopmat_size
        .is_some()
    {
        let head =
            "enable f16; enable wgpu_cooperative_matrix; var<workgroup> tile: array<f16, 512>;";
        assert_faults(
            head,
            "let m = coopLoad<coop_mat16x16<f16, A>>(&tile[4], 16u);",
            "misaligned row",
        );
        assert_faults(
            head,
            "let m = coopLoad<coop_mat16x16<f16, A>>(&tile[264], 16u);",
            "outside shared",
        );
    }
}

#[test]
#[ignore = "needs the stand-in"]
fn a_lost_device_opens_again_while_its_faulted_context_is_still_held() {
    if !is_child() {
        return drop(child(&[]));
    }
    let held = adapter().device().unwrap();
    assert_faults("", "data[thread + 1u] = 1u;", "outside its buffer");
    assert!(matches!(
        held.allocate(16, "data"),
        Err(DeviceError::DeviceLost { .. })
    ));
    assert_eq!(
        run(&kernel("", "data[0] = args[0].w;"), vec![0; 4]).unwrap()[0],
        3
    );
}
