//! The stricter test for a device whose results must not depend on the batch or the thread count.

use guanaco_graph::{Backend, Graph, PlanOptions, Reference, Value};

use crate::builder::CaseBuilder;
use crate::case::{CaseError, Outcome};
use crate::compare::{Tolerance, compare};
use crate::execute::{Observation, execute, poison_state};
use crate::workload::{Outputs, WorkloadBuilder};

/// One way of running a sequence.
#[derive(Clone, Copy, Debug)]
struct Schedule {
    threads: usize,
    /// Tokens of the sequence in each step.
    chunk: usize,
    /// Another sequence goes first in each batch, and keeps restarting.
    shares_batch: bool,
    /// Otherwise there is no memory for packed weights, and they are read from their source.
    packs_weights: bool,
    guarded: bool,
}

const WHOLE: Schedule = Schedule {
    threads: 1,
    chunk: usize::MAX,
    shares_batch: false,
    packs_weights: true,
    guarded: true,
};

/// Decode, chunks that end in partial tiles, and chunks that cross KV cache pages.
const OTHERS: [Schedule; 3] = [
    Schedule {
        threads: 2,
        chunk: 1,
        shares_batch: false,
        packs_weights: true,
        guarded: false,
    },
    Schedule {
        threads: 3,
        chunk: 7,
        shares_batch: true,
        packs_weights: true,
        guarded: false,
    },
    Schedule {
        threads: 2,
        chunk: 70,
        shares_batch: true,
        packs_weights: false,
        guarded: false,
    },
];

/// Runs a sequence of `length` tokens through the graph that `build` makes. On each device, the
/// result must be within the builder's tolerance of `reference`, and have the same bits however
/// the sequence is chunked, whatever shares its batches, and on any number of threads.
///
/// The devices share one run of `reference`, which is the slow part.
pub fn test_batch_invariance(
    devices: &[&dyn Backend],
    length: usize,
    build: impl FnOnce(&mut CaseBuilder) -> Value,
) -> Outcome {
    let Some(&first) = devices.first() else {
        return Outcome::Failed("there is no device to test".into());
    };
    let mut builder = CaseBuilder::new(first, 1);
    let result = build(&mut builder);
    let CaseBuilder {
        graph,
        options,
        tolerance,
        vocab_size,
        ..
    } = builder;
    let tokens = (0..length)
        .map(|index| (index * index % (vocab_size - 1)) as u32)
        .collect();
    match graph.finish(result) {
        Ok(graph) => Sequence {
            graph,
            options,
            tokens,
        }
        .test(devices, tolerance)
        .into(),
        Err(error) => Outcome::Failed(format!("a faulty case: {error}")),
    }
}

struct Sequence {
    graph: Graph,
    options: PlanOptions,
    tokens: Vec<u32>,
}

impl Sequence {
    fn test(&self, devices: &[&dyn Backend], tolerance: Tolerance) -> Result<(), CaseError> {
        let bits = |steps: &[Observation]| -> Vec<u32> {
            steps
                .iter()
                .flat_map(|step| &step.values)
                .map(|value| value.to_bits())
                .collect()
        };
        let expected = self.run(&Reference, WHOLE)?;
        for &device in devices {
            let failure = |why| CaseError::Failed(format!("on {}, {why}", device.description()));
            let whole = self.run(device, WHOLE)?;
            compare(&whole, &expected, tolerance).map_err(failure)?;
            for schedule in OTHERS {
                if bits(&self.run(device, schedule)?) != bits(&whole) {
                    return Err(failure(format!("{schedule:?} changes the result")));
                }
            }
        }
        Ok(())
    }

    fn run(&self, device: &dyn Backend, schedule: Schedule) -> Result<Vec<Observation>, CaseError> {
        let mut workload = WorkloadBuilder::for_graph(&self.graph);
        for (index, tokens) in self.tokens.chunks(schedule.chunk).enumerate() {
            if index % 2 == 0 {
                workload.seek(1, 0);
            }
            let chunks = [
                (1, &[3, 1, 4][..], Outputs::None),
                (0, tokens, Outputs::All),
            ];
            let batch = workload.batch_of(if schedule.shares_batch {
                &chunks
            } else {
                &chunks[1..]
            });
            workload.push_step(batch, None);
        }
        let workload = workload.finish();
        let options = PlanOptions {
            threads: Some(schedule.threads),
            weight_budget: Some(if schedule.packs_weights { u64::MAX } else { 0 }),
            max_tokens: workload.max_tokens,
            guarded: schedule.guarded,
            ..self.options
        };
        let mut plan = device.compile(&self.graph, &options)?;
        poison_state(&mut *plan, &self.graph, &workload)?;
        let steps = execute(&mut *plan, &self.graph, &workload.actions)?;
        match steps
            .iter()
            .find(|step| step.non_finite.iter().any(Option::is_some))
        {
            Some(step) => Err(CaseError::Failed(format!(
                "on {}, {} is not finite",
                device.description(),
                step.name
            ))),
            None => Ok(steps),
        }
    }
}
