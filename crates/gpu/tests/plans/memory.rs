//! A step that finds no memory has run nothing, and can be run again.

use std::sync::atomic::Ordering::Relaxed;

use guanaco_gpu::Gpu;
use guanaco_graph::{Backend, DeviceError, DeviceKind, PlanOptions};

use crate::model::{attention_only, batch};
use crate::recorder::{GIB, Recorder};

fn gpu(name: &'static str) -> Gpu<Recorder> {
    Gpu::new(Recorder {
        name,
        ..Recorder::new(DeviceKind::Discrete, 16 * GIB)
    })
}

fn leave(device: &Recorder, bytes: u64) {
    device
        .limit_bytes
        .store(device.used_bytes.load(Relaxed) + bytes, Relaxed);
}

#[test]
fn whichever_allocation_fails_nothing_has_run_and_the_plan_goes_on() {
    let (graph, mut refused) = (attention_only(8, 8), std::collections::BTreeSet::new());
    // The second span's page table outgrows the metadata buffer, and that span is in the step's
    // second sub-batch.
    let (small, large) = (
        batch(&graph, &[(0, 4)], 1),
        batch(&graph, &[(0, 1 << 15), (30_000_000, 1)], 1),
    );
    let gpu = Gpu::new(Recorder {
        has_watchdog: false,
        ..Recorder::new(DeviceKind::Discrete, GIB)
    });
    let options = PlanOptions {
        max_tokens: large.tokens.len(),
        ..Default::default()
    };
    let mut plan = gpu.compile(&graph, &options).unwrap();
    plan.step(&small).unwrap();
    gpu.device().take();
    // Each round grants what the last one asked for, and so fails one allocation later.
    let mut room = 0;
    loop {
        leave(gpu.device(), room);
        match plan.step(&large).map(drop) {
            Ok(()) => break,
            Err(DeviceError::OutOfMemory { what, bytes, .. }) => {
                refused.insert(what);
                room = bytes as u64;
            }
            Err(error) => panic!("{error}"),
        }
        assert_eq!(gpu.device().take().len(), 0);
        leave(gpu.device(), 0);
        plan.step(&small).unwrap();
        assert_eq!(gpu.device().take().len(), 1);
    }
    assert_eq!(gpu.device().take().len(), 2);
    assert_eq!(
        Vec::from_iter(refused),
        ["a step's activations", "staging memory", "the cache"]
    );
}

#[test]
fn state_grows_by_only_what_it_needs_when_there_is_no_more() {
    let (graph, gpu) = (attention_only(64, 64), gpu("Full0"));
    let mut plan = gpu.compile(&graph, &PlanOptions::default()).unwrap();
    plan.step(&batch(&graph, &[(100 * 64 - 1, 1)], 1)).unwrap();
    // Each of the four buffers is replaced in turn.
    let page = plan.page_bytes(0) as u64 / 4;
    leave(gpu.device(), 104 * page);
    plan.step(&batch(&graph, &[(100 * 64, 1)], 1)).unwrap();
}

#[test]
fn a_lack_of_memory_within_a_step_is_not_offered_for_a_retry() {
    let (graph, gpu) = (attention_only(64, 64), gpu("Midway0"));
    let mut plan = gpu.compile(&graph, &PlanOptions::default()).unwrap();
    let failure = DeviceError::OutOfMemory {
        device: "Midway0".into(),
        what: "a step",
        bytes: 0,
    };
    *gpu.device().failure.lock().unwrap() = Some(failure);
    assert!(matches!(
        plan.step(&batch(&graph, &[(0, 1)], 1)),
        Err(DeviceError::DeviceLost { .. })
    ));
}
