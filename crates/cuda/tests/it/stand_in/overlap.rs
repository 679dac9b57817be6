//! Launches that overlap, which sm_90 and later have.

use super::*;

const COPY: &str = "
    @group(0) @binding(1) var<storage, read> source: array<u32>;
    @group(0) @binding(2) var<storage, read_write> next: array<u32>;
    @compute @workgroup_size(1) fn main() { next[0] = source[0] + 1u; }";

/// Three steps, each of three kernels that read what the one before wrote.
fn count_up(head: &str) -> Result<u32, DeviceError> {
    let device = adapter().device()?;
    let kernel = device.compile(&Source {
        name: "under test".into(),
        wgsl: [head, COPY].concat(),
        args: 4,
        writes: vec![false, true],
    })?;
    let (a, b) = (device.allocate(16, "data")?, device.allocate(16, "data")?);
    let bound = [
        device.bind(&kernel, &[], &[&a, &b])?,
        device.bind(&kernel, &[], &[&b, &a])?,
    ];
    let launches = [0, 1, 0].map(|kernel| Launch {
        kernel,
        grid: [1; 3],
    });
    let (mut stream, mut count) = (device.stream(4, 4)?, [0]);
    for _ in 0..3 {
        let start = count;
        let (uploads, downloads) = ([upload(&a, 0, &start)], &mut [download(&b, 0, &mut count)]);
        device.step(
            &mut stream,
            uploads.into_iter(),
            &bound,
            &launches,
            downloads,
        )?;
    }
    Ok(count[0])
}

/// What a child prints as sm_90, unless `variables` name another profile.
fn child_on_cuda(variables: &[(&str, &str)]) -> Option<String> {
    let usual = [("STAND_IN_PROFILE", "sm_90"), ("STAND_IN_TRACE", "1")];
    (adapter().name() == "CUDA0").then(|| child(&[&usual, variables].concat()))
}

#[test]
#[ignore = "needs the stand-in"]
fn launches_overlap_where_the_card_and_the_driver_allow() {
    if is_child() {
        assert_eq!(count_up("").unwrap(), 9);
        return println!("{:?}", adapter().open().unwrap().fallbacks());
    }
    let old_driver = ("STAND_IN_DRIVER", "12020");
    // A replayed step makes no launch, and a step's first never overlaps.
    for (variables, launches, fallback) in [
        (&[][..], 4, None),
        (&[("GUANACO_OVERLAP", "0")], 0, None),
        (&[("STAND_IN_PROFILE", "sm_75")], 0, None),
        (&[old_driver], 0, Some("its driver is older")),
        (&[old_driver, ("GUANACO_GRAPHS", "0")], 6, None),
        (
            &[("STAND_IN_PLANT", "overlap")],
            6,
            Some("its self-check failed"),
        ),
    ] {
        let Some(trace) = child_on_cuda(variables) else {
            return;
        };
        assert_eq!(
            trace.matches("overlap under test").count(),
            launches,
            "{trace}"
        );
        assert_eq!(
            trace.contains("does not overlap"),
            fallback.is_some(),
            "{trace}"
        );
        assert!(
            trace.contains(fallback.unwrap_or("[]")) && !trace.contains("without graphs"),
            "{trace}"
        );
    }
}

#[test]
#[ignore = "needs the stand-in"]
fn a_launch_that_could_see_stale_data_is_a_fault() {
    if is_child() {
        let wrongly_constant = count_up("const HOST_WRITTEN_BINDINGS = 2u;");
        return println!("{wrongly_constant:?} {:?}", count_up(""));
    }
    let Some(trace) = child_on_cuda(&[]) else {
        return;
    };
    assert!(
        trace.contains("an earlier kernel writes its const u32* __restrict__")
            && trace.contains("Ok(9)"),
        "{trace}"
    );
    let trace = child_on_cuda(&[(
        "STAND_IN_PLANT",
        "under test|griddepcontrol.wait|griddepcontrol.launch_dependents",
    )]);
    assert!(trace.is_some_and(|trace| trace.contains("does not wait") && !trace.contains("Ok(9)")));
}
