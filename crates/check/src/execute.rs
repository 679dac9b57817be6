//! Runs a workload on a plan, and records every result.

use guanaco_graph::{
    Batch, DeviceError, Graph, PAGE_TOKENS, Plan, SHORTLIST_WIDTH, Shape, Stage, shortlist_of,
};

use crate::case::CaseError;
use crate::workload::{Action, Workload};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Source {
    Step,
    Cache,
    State,
}

pub struct Observation {
    pub source: Source,
    /// Where the numbers came from, for messages.
    pub name: String,
    pub shape: Shape,
    pub values: Vec<f32>,
    /// The rows of a sequence that was given a NaN or infinity, whose values are not compared.
    pub non_finite_rows: Vec<usize>,
    pub non_finite: Vec<Option<Stage>>,
}

impl Observation {
    fn state(source: Source, name: String, values: Vec<f32>) -> Self {
        Self {
            source,
            name,
            shape: Shape::Floats(values.len()),
            values,
            non_finite_rows: vec![],
            non_finite: vec![],
        }
    }
}

/// Fills the workload's KV cache pages and recurrent states with NaN, so that a read of stale state
/// shows.
pub fn poison_state(
    plan: &mut dyn Plan,
    graph: &Graph,
    workload: &Workload,
) -> Result<(), DeviceError> {
    let mut fill = || {
        for pool in 0..graph.pools().len() {
            let values = vec![f32::NAN; graph.position_width(pool)];
            (0..PAGE_TOKENS)
                .try_for_each(|position| plan.write_position(pool, 0, position, &values))?;
            (1..workload.pages).try_for_each(|page| plan.copy_page(pool, 0, page))?;
        }
        let values = vec![f32::NAN; graph.states().iter().sum()];
        (0..workload.states)
            .filter(|_| !values.is_empty())
            .try_for_each(|state| plan.write_recurrent(state, &values))
    };
    match fill() {
        // A device that cannot move state can still run the ops.
        Err(DeviceError::Unsupported { .. }) => Ok(()),
        result => result,
    }
}

pub fn execute(
    plan: &mut dyn Plan,
    graph: &Graph,
    actions: &[Action],
) -> Result<Vec<Observation>, CaseError> {
    let (mut observed, mut steps) = (vec![], 0);
    for action in actions {
        match action {
            Action::Step {
                batch,
                non_finite_span,
            } if batch.wants_shortlists => {
                steps += 1;
                observed.extend(shortlist_step(plan, graph, batch, *non_finite_span, steps)?);
            }
            Action::Step {
                batch,
                non_finite_span,
            } => {
                let output = plan.step(batch)?;
                let spans: Vec<_> = batch
                    .spans
                    .iter()
                    .take(4)
                    .map(|span| span.positions())
                    .collect();
                steps += 1;
                if output.values.len() != batch.output_kinds.len() {
                    return Err(CaseError::Failed(format!(
                        "step {steps} gave {} outputs",
                        output.values.len()
                    )));
                }
                for (&kind, values) in batch.output_kinds.iter().zip(output.values) {
                    observed.push(Observation {
                        source: Source::Step,
                        name: format!(
                            "step {steps} ({} tokens, positions {spans:?})",
                            batch.tokens.len()
                        ),
                        shape: graph.shape(graph.output(kind)),
                        values: values.to_vec(),
                        non_finite_rows: outputs_of(batch, *non_finite_span),
                        non_finite: output.non_finite.to_vec(),
                    });
                    // Samplers work on the logits in place, so no later step may rely on them.
                    values.fill(f32::NAN);
                }
            }
            Action::Refuse(batch, problem) => match plan.step(batch) {
                Err(DeviceError::Batch(_)) => {}
                Err(error) => {
                    return Err(CaseError::Failed(format!(
                        "a batch with {problem} gave: {error}"
                    )));
                }
                Ok(_) => {
                    return Err(CaseError::Failed(format!(
                        "a batch with {problem} was not refused"
                    )));
                }
            },
            &Action::CopyPage { pool, from, to } => plan.copy_page(pool, from, to)?,
            &Action::CopyState { from, to } => plan.copy_recurrent(from, to)?,
            Action::WritePosition(to, values) => {
                plan.write_position(to.pool, to.page, to.position, values)?
            }
            Action::WriteState(state, values) => plan.write_recurrent(*state, values)?,
            Action::MovePosition { from, to } => {
                let mut values = vec![f32::NAN; graph.position_width(from.pool)];
                plan.read_position(from.pool, from.page, from.position, &mut values)?;
                plan.write_position(to.pool, to.page, to.position, &values)?;
                let name = format!(
                    "position {} of page {} of pool {}",
                    from.position, from.page, from.pool
                );
                observed.push(Observation::state(Source::Cache, name, values));
            }
            &Action::MoveState { from, to } => {
                let mut values = vec![f32::NAN; graph.states().iter().sum()];
                plan.read_recurrent(from, &mut values)?;
                plan.write_recurrent(to, &values)?;
                observed.push(Observation::state(
                    Source::State,
                    format!("recurrent state {from}"),
                    values,
                ));
            }
        }
    }
    Ok(observed)
}

/// Indices into the batch's output rows.
fn outputs_of(batch: &Batch, span: Option<usize>) -> Vec<usize> {
    (0..batch.output_rows.len())
        .filter(|&index| Some(batch.span_of(batch.output_rows[index])) == span)
        .collect()
}

/// The step's logits and its shortlists. The host makes the shortlists of a plan that cannot.
fn shortlist_step(
    plan: &mut dyn Plan,
    graph: &Graph,
    batch: &Batch,
    non_finite_span: Option<usize>,
    step: usize,
) -> Result<[Observation; 2], DeviceError> {
    let (can_shortlist, width) = (plan.can_shortlist(batch), graph.logit_count());
    let output = plan.step(batch)?;
    let (returned, non_finite) = (
        output
            .values
            .iter()
            .flat_map(|rows| rows.iter().copied())
            .collect::<Vec<f32>>(),
        output.non_finite.to_vec(),
    );
    let (shortlists, logits) = if can_shortlist {
        let mut logits = vec![f32::NAN; batch.output_rows.len() * width];
        for (index, row) in logits.chunks_mut(width).enumerate() {
            plan.read_logits(index, row)?;
        }
        (returned, logits)
    } else {
        (
            returned.chunks(width).flat_map(shortlist_of).collect(),
            returned,
        )
    };
    let observe = |what, width, values| Observation {
        source: Source::Step,
        name: format!("the {what} of step {step}"),
        shape: Shape::Floats(width),
        values,
        non_finite_rows: outputs_of(batch, non_finite_span),
        non_finite: non_finite.clone(),
    };
    Ok([
        observe("logits", width, logits),
        observe("shortlists", SHORTLIST_WIDTH, shortlists),
    ])
}
