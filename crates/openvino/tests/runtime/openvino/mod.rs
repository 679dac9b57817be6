//! The backend on a real runtime, in the ways that `check-ops` does not run it.

mod cache;
mod modes;
mod stateful;
mod weights;

use std::sync::{Arc, Mutex};

use guanaco_check::{Case, Outcome, Tier};
use guanaco_graph::{Backend, Batch, Graph, PAGE_TOKENS, PageTable, PlanOptions, Reference, Span};
use guanaco_openvino::{Device, OpenVino, Profile, Settings, devices};

fn device() -> Device {
    let name =
        std::env::var("GUANACO_TEST_DEVICE").expect("run this under `tools/with-device openvino`");
    devices()
        .unwrap()
        .into_iter()
        .find(|device| device.name == name)
        .expect("no such device")
}

fn open(settings: Settings) -> OpenVino {
    OpenVino::open(device(), settings).unwrap()
}

/// The device, driven as another kind is. It keeps its own way of allocating.
fn open_as(profile: Profile, settings: Settings) -> OpenVino {
    let mut device = device();
    device.profile = Profile {
        has_context: device.profile.has_context,
        ..profile
    };
    OpenVino::open(device, settings).unwrap()
}

/// The notices from a device.
#[derive(Clone, Default)]
struct Notices(Arc<Mutex<Vec<String>>>);

impl Notices {
    fn by(&self, settings: Settings) -> Settings {
        let lines = self.0.clone();
        Settings {
            listener: Some(Arc::new(move |line| {
                lines.lock().unwrap().push(line.into())
            })),
            ..settings
        }
    }

    fn take(&self) -> String {
        std::mem::take(&mut *self.0.lock().unwrap()).join("\n")
    }
}

/// The cases whose names have all the words of any of `patterns`.
fn cases(tier: Tier, patterns: &[&str]) -> Vec<Case> {
    let all = guanaco_check::cases(tier, 0);
    let matches = |case: &Case, pattern: &str| {
        let name = format!("{} {}", case.op, case.parameters);
        pattern
            .split_whitespace()
            .all(|word| name.split(' ').any(|own| own == word))
    };
    patterns
        .iter()
        .for_each(|pattern| assert!(all.iter().any(|case| matches(case, pattern)), "{pattern}"));
    all.into_iter()
        .filter(|case| patterns.iter().any(|pattern| matches(case, pattern)))
        .collect()
}

#[track_caller]
fn assert_pass(device: &dyn Backend, cases: &[Case]) {
    let failure = |case: &Case| match case.test(device) {
        Outcome::Ok(()) => None,
        Outcome::Failed(why) | Outcome::Unsupported(why) => Some(format!("{case}: {why}")),
    };
    let failures: Vec<_> = cases.iter().filter_map(failure).collect();
    assert!(
        failures.is_empty(),
        "{} of {} failed:\n{}",
        failures.len(),
        cases.len(),
        failures.join("\n")
    );
}

fn graph_of(pattern: &str) -> (Graph, PlanOptions) {
    let Outcome::Ok((graph, options)) = cases(Tier::Full, &[pattern])[0].graph(&Reference) else {
        panic!("{pattern}")
    };
    (
        graph,
        PlanOptions {
            max_tokens: 512,
            ..options
        },
    )
}

/// Each sequence has its own recurrent state and 32 pages. A run is a sequence and the positions to
/// process.
fn batch(graph: &Graph, runs: &[(u32, std::ops::Range<usize>)]) -> Batch {
    let mut batch = Batch::default();
    for (sequence, positions) in runs {
        let pages = (32 * sequence..)
            .take(positions.end.div_ceil(PAGE_TOKENS))
            .collect();
        let (tables, first) = (
            vec![PageTable { skipped: 0, pages }; graph.pools().len()],
            batch.tokens.len(),
        );
        batch.tokens.extend(
            positions
                .clone()
                .map(|position| (7 * position as u32 + sequence) % 61),
        );
        batch.spans.push(Span {
            rows: first..batch.tokens.len(),
            position: positions.start,
            tables,
            state_index: *sequence,
            history: vec![],
        });
    }
    batch.output_rows = (0..batch.tokens.len()).collect();
    batch
}

fn relative_error(actual: &[f32], expected: &[f32]) -> f32 {
    assert_eq!(actual.len(), expected.len());
    let error: f32 = actual
        .iter()
        .zip(expected)
        .map(|(a, b)| (a - b).powi(2))
        .sum();
    (error / expected.iter().map(|b| b * b).sum::<f32>()).sqrt()
}

/// The largest error of any step.
fn error_over(
    device: &dyn Backend,
    (graph, options): &(Graph, PlanOptions),
    batches: &[Batch],
) -> f32 {
    let [mut actual, mut expected] =
        [device, &Reference].map(|device| device.compile(graph, options).unwrap());
    let errors = batches.iter().map(|batch| {
        relative_error(
            actual.step(batch).unwrap().values[0],
            expected.step(batch).unwrap().values[0],
        )
    });
    errors.max_by(|a, b| a.abs().total_cmp(&b.abs())).unwrap()
}
