//! Every op on every instruction set that this CPU has, through `guanaco-check`'s harness.
//!
//! `check-ops` runs the cases that all devices share. These hold the CPU to more: tighter
//! tolerances, and the same bits whatever the batch or the thread count.

mod attention;
mod isa;
mod latent_attention;
mod matmuls;
mod plan;
mod recurrences;
mod row_ops;
mod sparse_attention;

use guanaco_check::{CaseBuilder, Outcome, Tolerance, test_batch_invariance};
use guanaco_cpu::Cpu;
use guanaco_graph::{Backend, Value};

/// `tolerance` bounds the relative error of each row against `reference`.
#[track_caller]
fn check(name: &str, tokens: usize, tolerance: f32, build: impl FnOnce(&mut CaseBuilder) -> Value) {
    let cpus = Cpu::every_isa();
    let devices: Vec<_> = cpus.iter().map(|cpu| cpu as &dyn Backend).collect();
    let outcome = test_batch_invariance(&devices, tokens, |case| {
        case.tolerance = Tolerance::StrictRows(tolerance);
        build(case)
    });
    assert_eq!(outcome, Outcome::Ok(()), "{name}");
}
