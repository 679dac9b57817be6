//! One case, which can be tested, timed, or checked for support.

use std::fmt;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use guanaco_graph::{Backend, DeviceError, Graph, PlanOptions, Reference, Value};

use crate::builder::CaseBuilder;
use crate::compare::{Tolerance, compare};
use crate::execute::{execute, poison_state};
use crate::scenario::Scenario;
use crate::timing::{self, Speed, Work};
use crate::workload::Workload;

#[derive(Clone, Debug, PartialEq)]
pub enum Outcome<T = ()> {
    Ok(T),
    Failed(String),
    Unsupported(String),
}

/// Why a case ended early.
pub(crate) enum CaseError {
    Failed(String),
    Unsupported(String),
    Device(DeviceError),
}

impl From<DeviceError> for CaseError {
    fn from(error: DeviceError) -> Self {
        Self::Device(error)
    }
}

impl<T> From<Result<T, CaseError>> for Outcome<T> {
    fn from(result: Result<T, CaseError>) -> Self {
        match result {
            Ok(value) => Self::Ok(value),
            Err(CaseError::Failed(why)) => Self::Failed(why),
            // A device that accepted every node and then cannot compile a kernel has failed.
            Err(CaseError::Device(error)) => Self::Failed(error.to_string()),
            Err(CaseError::Unsupported(why)) => Self::Unsupported(why),
        }
    }
}

/// Adds a case's ops to the graph, and returns their result.
pub(crate) type BuildFn = Arc<dyn Fn(&mut CaseBuilder) -> Value + Send + Sync>;

/// A graph and a scenario. Its tensors are made only when it runs.
#[derive(Clone)]
pub struct Case {
    /// The name of the op under test, or `Chain` for several that a device may fuse.
    pub op: &'static str,
    /// `name=value` pairs with spaces between them. With `op`, they tell the case from every other.
    pub parameters: String,
    pub(crate) scenario: Scenario,
    pub(crate) build: BuildFn,
    pub(crate) seed: u64,
}

pub(crate) struct Prepared {
    pub graph: Graph,
    pub options: PlanOptions,
    pub workload: Workload,
    pub tolerance: Tolerance,
    pub work: Work,
}

impl Case {
    /// Compares the device with `reference`, on poisoned memory.
    pub fn test(&self, device: &dyn Backend) -> Outcome {
        self.try_test(device).into()
    }

    pub(crate) fn try_test(&self, device: &dyn Backend) -> Result<(), CaseError> {
        let Prepared {
            graph,
            options,
            workload,
            tolerance,
            ..
        } = self.prepare(device, true)?;
        let mut plan = device.compile(&graph, &options)?;
        poison_state(&mut *plan, &graph, &workload)?;
        let actual = execute(&mut *plan, &graph, &workload.actions)?;
        let expected = execute(
            &mut *Reference.compile(&graph, &options)?,
            &graph,
            &workload.actions,
        )?;
        compare(&actual, &expected, tolerance).map_err(CaseError::Failed)
    }

    /// The same, for a device that declares an error of this much in every op.
    pub(crate) fn allowing(&self, error: f32) -> Self {
        let build = self.build.clone();
        let build = move |builder: &mut CaseBuilder| {
            let result = build(builder);
            builder.tolerance = builder.tolerance.at_least(error);
            result
        };
        Self {
            build: Arc::new(build),
            ..self.clone()
        }
    }

    /// Asks the device whether it takes every node, and runs nothing.
    pub fn support(&self, device: &dyn Backend) -> Outcome {
        self.prepare(device, false).map(drop).into()
    }

    /// Times the case's last step. Meant for [`perf_cases`](crate::perf_cases), which count their
    /// work.
    pub fn perf(&self, device: &dyn Backend) -> Outcome<Speed> {
        self.prepare(device, false)
            .and_then(|prepared| timing::measure(device, &prepared))
            .into()
    }

    /// The graph and its options, for a test with a workload of its own.
    pub fn graph(&self, device: &dyn Backend) -> Outcome<(Graph, PlanOptions)> {
        self.prepare(device, false)
            .map(|prepared| (prepared.graph, prepared.options))
            .into()
    }

    fn prepare(&self, device: &dyn Backend, guarded: bool) -> Result<Prepared, CaseError> {
        let mut builder = CaseBuilder::new(device, self.hash());
        builder.scenario = Some(self.scenario);
        let result = (self.build)(&mut builder);
        let CaseBuilder {
            graph,
            mut options,
            rng,
            tolerance,
            work,
            ..
        } = builder;
        let graph = graph
            .finish(result)
            .map_err(|error| CaseError::Failed(format!("a faulty case: {error}")))?;
        let workload = self.scenario.write(&graph, &options, rng);
        (options.max_tokens, options.guarded) = (workload.max_tokens, guarded);
        match (0..graph.nodes().len())
            .find_map(|node| device.refusal(&graph, Value(node), &options))
        {
            Some(why) => Err(CaseError::Unsupported(why)),
            None => Ok(Prepared {
                graph,
                options,
                workload,
                tolerance,
                work,
            }),
        }
    }

    /// The same whatever other cases run, so that a filter reproduces a failure.
    pub(crate) fn hash(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        (self.seed, self.op, &self.parameters).hash(&mut hasher);
        hasher.finish()
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}({})", self.op, self.parameters)
    }
}
