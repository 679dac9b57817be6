//! Times a case.

use std::time::{Duration, Instant};

use guanaco_graph::Backend;

use crate::case::{CaseError, Prepared};
use crate::execute::execute;
use crate::workload::Action;

/// A step is repeated until this much time has passed.
const ENOUGH: Duration = Duration::from_millis(300);

/// What one op must do at the least.
#[derive(Clone, Copy, Default)]
pub struct Work {
    pub bytes: usize,
    pub flops: usize,
    /// How many such ops the graph has. They share the fixed cost of a step.
    pub copies: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Speed {
    /// The median time of a step, over the copies of the op in it.
    pub time: Duration,
    pub runs: usize,
    pub bytes: usize,
    pub flops: usize,
}

impl Speed {
    pub fn gigabytes_per_second(&self) -> f64 {
        self.bytes as f64 / self.time.as_secs_f64() / 1e9
    }

    pub fn gigaflops(&self) -> f64 {
        self.flops as f64 / self.time.as_secs_f64() / 1e9
    }
}

pub fn measure(device: &dyn Backend, case: &Prepared) -> Result<Speed, CaseError> {
    let Some(Action::Step { batch, .. }) = case.workload.actions.last() else {
        return Err(CaseError::Failed(
            "a faulty case: it does not end with a step".into(),
        ));
    };
    let mut plan = device.compile(&case.graph, &case.options)?;
    // This also warms the device up.
    execute(&mut *plan, &case.graph, &case.workload.actions)?;
    let (mut times, began) = (vec![], Instant::now());
    while times.is_empty() || began.elapsed() < ENOUGH {
        let start = Instant::now();
        let output = plan.step(batch)?;
        times.push(start.elapsed());
        if let Some(stage) = output.non_finite.iter().flatten().next() {
            return Err(CaseError::Failed(format!(
                "{stage} gave a number that is not finite"
            )));
        }
    }
    times.sort();
    let Work {
        bytes,
        flops,
        copies,
    } = case.work;
    let time = (times[times.len() / 2] / copies.max(1) as u32).max(Duration::from_nanos(1));
    Ok(Speed {
        time,
        runs: times.len(),
        bytes,
        flops,
    })
}
