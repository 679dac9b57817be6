//! What the lowering relies on.

use guanaco_check::{Outcome, Tier, cases};

use super::*;

fn append_digit() -> Source {
    kernel(
        "",
        "if thread == 0u { data[group.x] = 10u * data[group.x] + args[0].x; }",
    )
}

#[test]
#[ignore = "needs the stand-in"]
fn capabilities_come_from_the_driver() {
    let _turn = turn();
    let on = adapter().device().unwrap().capabilities();
    let (warp, side, shared) = match std::env::var("STAND_IN_PROFILE").unwrap().as_str() {
        "sm_75" => (32, None, 64),
        "sm_90" => (32, Some(16), 227),
        "sm_120" => (32, Some(16), 99),
        "mp_22" => (128, None, 72),
        _ => (32, None, 192),
    };
    assert_eq!(
        (on.subgroups, on.coopmat_side(), on.shared_bytes),
        (Some([warp; 2]), side, shared << 10)
    );
}

#[test]
#[ignore = "needs the stand-in"]
fn all_the_shared_memory_can_be_had_and_no_more() {
    let words = {
        let _turn = turn();
        adapter().device().unwrap().capabilities().shared_bytes / 4
    };
    let using = |words: u32| {
        let body = format!(
            "all[{words}u - 1u - thread] = thread; workgroupBarrier(); data[thread] = all[{words}u - 8u];"
        );
        run(
            &kernel(&format!("var<workgroup> all: array<u32, {words}>;"), &body),
            vec![0; THREADS],
        )
    };
    assert_eq!(using(words).unwrap(), [7; THREADS]);
    assert!(
        matches!(using(words + 1), Err(DeviceError::Unsupported { what, .. }) if what.contains("shared memory"))
    );
}

#[test]
#[ignore = "needs the stand-in"]
fn memory_is_zeroed_bounded_and_given_back() {
    let _turn = turn();
    let device = adapter().device().unwrap();
    let free = device.free_bytes().unwrap();
    assert!(matches!(
        device.allocate(free + 16, "too much"),
        Err(DeviceError::OutOfMemory {
            what: "too much",
            ..
        })
    ));
    let buffer = device.allocate(32, "data").unwrap();
    assert_eq!(device.free_bytes(), Some(free - 32));
    device.write(upload(&buffer, 4, &[1, 2])).unwrap();
    device.write(upload(&buffer, 32, &[])).unwrap();
    device.copy(&buffer, 4..12, &buffer, 20).unwrap();
    assert!(device.write(upload(&buffer, 28, &[1, 2])).is_err());
    assert!(device.copy(&buffer, 0..8, &buffer, u64::MAX - 3).is_err());
    let mut words = [9; 8];
    device
        .read(&mut [download(&buffer, 0, &mut words)])
        .unwrap();
    assert_eq!(words, [0, 1, 2, 0, 0, 1, 2, 0]);
    drop(buffer);
    assert_eq!(device.free_bytes(), Some(free));
}

#[test]
#[ignore = "needs the stand-in"]
fn transfers_arrive_whether_or_not_they_fit_in_pinned_memory() {
    let _turn = turn();
    let device = adapter().device().unwrap();
    let (buffer, words) = (device.allocate(64, "data").unwrap(), Vec::from_iter(1..=16));
    let uploads =
        [0..2, 2..14, 14..16].map(|part| upload(&buffer, 4 * part.start as u64, &words[part]));
    let (mut first, mut long, mut last) = ([0; 3], [0; 12], [0; 1]);
    let downloads = &mut [
        download(&buffer, 0, &mut first),
        download(&buffer, 12, &mut long),
        download(&buffer, 60, &mut last),
    ];
    device
        .step(
            &mut device.stream(16, 16).unwrap(),
            uploads.into_iter(),
            &[],
            &[],
            downloads,
        )
        .unwrap();
    assert_eq!([&first[..], &long, &last].concat(), words);
}

#[test]
#[ignore = "needs the stand-in"]
fn a_graph_is_replayed_only_for_the_same_launches_of_the_same_bindings() {
    if !is_child() {
        let counts = |graphs| {
            let trace = child(&[("STAND_IN_TRACE", "1"), ("GUANACO_GRAPHS", graphs)]);
            ["capture 2", "replay 2"].map(|event| trace.matches(event).count())
        };
        assert_eq!([counts("1"), counts("0")], [[3, 6], [0, 0]]);
        return assert_eq!(
            counts(""),
            counts(if adapter().name() == "CUDA0" {
                "1"
            } else {
                "0"
            })
        );
    }
    let device = adapter().device().unwrap();
    let (pipeline, mut stream) = (
        device.compile(&append_digit()).unwrap(),
        device.stream(8, 8).unwrap(),
    );
    let buffer = device.allocate(4096, "data").unwrap();
    let bind = |digits: [u32; 2]| {
        digits.map(|digit| device.bind(&pipeline, &[digit], &[&buffer]).unwrap())
    };
    let mut step = |bound: &[_], groups, first: u32| {
        let (launches, mut words) = (
            [0, 1].map(|kernel| Launch {
                kernel,
                grid: [groups, 1, 1],
            }),
            [0; 2],
        );
        let (first, downloads) = ([first; 2], &mut [download(&buffer, 0, &mut words)]);
        device
            .step(
                &mut stream,
                [upload(&buffer, 0, &first)].into_iter(),
                bound,
                &launches,
                downloads,
            )
            .unwrap();
        words
    };
    let mut bound = bind([1, 2]);
    for first in 1..=3 {
        assert_eq!(step(&bound, 1, first), [100 * first + 12, first]);
        assert_eq!(step(&bound, 2, first), [100 * first + 12; 2]);
    }
    bound = bind([3, 4]);
    for first in 1..=3 {
        assert_eq!(step(&bound, 2, first), [100 * first + 34; 2]);
    }
    // More than the 512 that are kept push that graph out, and it is not replayed again.
    for groups in (3..520).chain([2]) {
        assert_eq!(step(&bound, groups, 5), [534; 2]);
    }
}

#[test]
#[ignore = "needs the stand-in"]
fn graphs_are_not_kept_for_prompts_or_beyond_their_budget() {
    if !is_child() {
        let trace = child(&[("STAND_IN_TRACE", "1"), ("GUANACO_GRAPHS", "1")]);
        let captures = ["capture 2 ", "capture 1100 ", "capture 1101 "]
            .map(|event| trace.matches(event).count());
        return assert_eq!(captures, [0, 1, 0]);
    }
    let device = adapter().device().unwrap();
    let (buffer, mut stream) = (
        device.allocate(16, "data").unwrap(),
        device.stream(0, 0).unwrap(),
    );
    let idle = Source {
        wgsl: "@compute @workgroup_size(1) fn main() {}".into(),
        ..append_digit()
    };
    let bound = [device
        .bind(&device.compile(&idle).unwrap(), &[0], &[&buffer])
        .unwrap()];
    // The stand-in's driver is old enough to have room for 2,048 launches.
    for (count, rows) in [
        (2, 512),
        (2, 512),
        (1100, 1),
        (1100, 1),
        (1101, 1),
        (1100, 1),
        (1101, 1),
    ] {
        let launches = vec![
            Launch {
                kernel: 0,
                grid: [1, rows, 1]
            };
            count
        ];
        device
            .step(&mut stream, std::iter::empty(), &bound, &launches, &mut [])
            .unwrap();
    }
}

/// Vulkan takes these tiles on NVIDIA's and AMD's cards, and its software driver has no matrices of
/// their size.
#[test]
#[ignore = "needs the stand-in"]
fn tiles_are_right_with_the_shared_memory_of_vulkan() {
    let _turn = turn();
    let device = guanaco_gpu::Gpu::new(adapter().device().unwrap());
    let capabilities = guanaco_gpu::Capabilities {
        native: None,
        shared_bytes: 48 << 10,
        ..device.capabilities()
    };
    let device = device.with_capabilities(capabilities);
    let mut cases = cases(Tier::Smoke, 0);
    cases.retain(|case| case.op.ends_with("MatMul") && case.parameters.contains("tokens=33"));
    assert!(cases.len() > 3);
    cases
        .iter()
        .for_each(|case| assert_eq!(case.test(&device), Outcome::Ok(()), "{case}"));
}
