//! Test cases for every op, and the harness that runs them on a device.
//!
//! A [`Case`] is a small graph, whose inputs are rows of seeded embedding tables, and a workload of
//! batches and state copies. It passes if a device gives the same numbers as `reference`.
//! [`test_batch_invariance`] asks more of a device that promises the same bits in any batch.
//! [`SelfChecking`] runs a model's cases before an accelerator first gets that model.

#![forbid(unsafe_code)]

mod batch_invariance;
mod builder;
mod case;
mod catalogue;
mod compare;
mod execute;
mod runner;
mod scenario;
mod self_check;
mod timing;
mod weights;
mod workload;

pub use batch_invariance::test_batch_invariance;
pub use builder::CaseBuilder;
pub use case::{Case, Outcome};
pub use catalogue::{ModelCase, Tier, cases, model_cases, perf_cases};
pub use compare::Tolerance;
pub use runner::{Counts, Runner};
pub use self_check::{KernelSet, OpenedDevice, SelfChecking};
pub use timing::Speed;
pub use workload::{Outputs, WorkloadBuilder};
