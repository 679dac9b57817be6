//! A device that has less memory than the engine was told.

use guanaco_engine::{Engine, Limits, RequestError};
use guanaco_graph::{
    Backend, Batch, DeviceError, Forward, PAGE_TOKENS, PendingStep, Plan, PlanOptions, Reference,
    Reporting, StateStore,
};

use crate::support::{Layer, MODELS, Record, cold, generate, graph, run, tokens};

/// Pages of each pool, and recurrent states.
const ROOM: usize = 4;

type Done = Result<(), DeviceError>;

struct Small(Box<dyn Plan>);

impl Forward for Small {
    fn submit<'plan: 'batch, 'batch>(
        &'plan mut self,
        batch: &'batch Batch,
    ) -> Result<PendingStep<'plan, 'batch>, DeviceError> {
        for span in &batch.spans {
            let pages = span.tables.iter().flat_map(|table| &table.pages);
            assert!(
                pages
                    .chain([&span.state_index])
                    .all(|&number| (number as usize) < ROOM)
            );
        }
        self.0.submit(batch)
    }
}

impl Reporting for Small {}

impl StateStore for Small {
    fn reserve(&mut self, pages: &[usize], slots: usize, _spare: u64) -> Done {
        let fits = pages.iter().chain([&slots]).all(|&count| count <= ROOM);
        fits.then_some(()).ok_or(DeviceError::OutOfMemory {
            device: "Small".into(),
            what: "state",
            bytes: 1,
        })
    }

    fn copy_page(&mut self, pool: usize, from: u32, to: u32) -> Done {
        self.0.copy_page(pool, from, to)
    }

    fn copy_recurrent(&mut self, from: u32, to: u32) -> Done {
        self.0.copy_recurrent(from, to)
    }

    fn read_position(&mut self, pool: usize, page: u32, position: usize, out: &mut [f32]) -> Done {
        self.0.read_position(pool, page, position, out)
    }

    fn write_position(&mut self, pool: usize, page: u32, position: usize, values: &[f32]) -> Done {
        self.0.write_position(pool, page, position, values)
    }

    fn read_recurrent(&mut self, index: u32, out: &mut [f32]) -> Done {
        self.0.read_recurrent(index, out)
    }

    fn write_recurrent(&mut self, index: u32, values: &[f32]) -> Done {
        self.0.write_recurrent(index, values)
    }

    fn page_bytes(&self, pool: usize) -> usize {
        self.0.page_bytes(pool)
    }

    fn recurrent_bytes(&self) -> usize {
        self.0.recurrent_bytes()
    }
}

fn small_engine(layers: &[Layer]) -> Engine {
    let (graph, options) = (graph(layers, 7), PlanOptions::default());
    let plan = Small(Reference.compile(&graph, &options).unwrap());
    Engine::with_plan(
        Box::new(plan),
        &graph,
        &options,
        Limits::new(&graph, &options, 1 << 20),
    )
}

#[test]
fn a_failed_allocation_evicts_and_preempts_and_changes_no_output() {
    for layers in MODELS {
        let (mut engine, mut record) = (small_engine(layers), Record::default());
        let requests: Vec<_> = (0..8).map(|seed| generate(tokens(seed, 50), 30)).collect();
        let ids: Vec<_> = requests
            .iter()
            .map(|request| engine.submit(request.clone()).unwrap())
            .collect();
        record.drain(&mut engine);
        for (id, request) in ids.iter().zip(&requests) {
            assert_eq!(
                record.outputs[id],
                cold(&Reference, layers, request),
                "{layers:?}"
            );
        }
    }
}

#[test]
fn a_sequence_that_does_not_fit_alone_fails_and_the_next_runs() {
    let (mut engine, mut record) = (small_engine(MODELS[0]), Record::default());
    let id = engine
        .submit(generate(tokens(1, ROOM * PAGE_TOKENS - 5), 30))
        .unwrap();
    record.drain(&mut engine);
    assert!(
        matches!(&record.endings[&id], Err(RequestError::Device(error)) if error.to_string().contains("memory"))
    );
    assert_eq!(
        run(&mut engine, generate(tokens(2, 50), 3))
            .1
            .generated_tokens,
        3
    );
}
