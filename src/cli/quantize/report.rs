//! What `quantize` prints.

use std::collections::BTreeMap;
use std::io::{self, BufWriter, Write};
use std::path::Path;

use guanaco_convert::{Deviation, Plan, TensorPlan};
use guanaco_gguf::part_paths;
use indicatif::HumanBytes;
use tracing::info;

/// A line for each tensor, one for each type, and the total.
pub fn show_plan(plan: &Plan) -> io::Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    let width = plan
        .steps
        .iter()
        .map(|step| step.name().len())
        .max()
        .unwrap_or(0);
    let mut by_type = BTreeMap::<_, Vec<_>>::new();
    for step in &plan.steps {
        let (name, shape) = (step.name(), format!("{:?}", step.dims()));
        let (from, to) = (step.from.map_or("new", |ty| ty.name()), step.to);
        let [before, after] =
            [step.bytes_before(), step.bytes_after()].map(|n| HumanBytes(n).to_string());
        writeln!(
            out,
            "{name:width$}  {shape:20}  {from:>7} -> {to:7}  {before:>11} -> {after:>11}"
        )?;
        by_type.entry(to).or_default().push(step);
    }
    writeln!(out)?;
    for (ty, steps) in by_type {
        let size = HumanBytes(steps.iter().map(|step| step.bytes_after()).sum());
        writeln!(out, "{ty:7}  {:4} tensors  {size}", steps.len())?;
    }
    let before = HumanBytes(plan.steps.iter().map(TensorPlan::bytes_before).sum());
    writeln!(
        out,
        "\n{before} -> {} ({} bytes)",
        totals(plan),
        plan.bytes()
    )?;
    out.flush()
}

pub fn log_written(plan: &Plan, output: &Path) {
    let paths = part_paths(output, plan.parts().len());
    let others = if paths.len() > 1 {
        format!(" and {} more", paths.len() - 1)
    } else {
        String::new()
    };
    info!(
        "wrote {}{others} ({} tensors, {})",
        paths[0].display(),
        plan.steps.len(),
        totals(plan)
    );
}

fn totals(plan: &Plan) -> String {
    let values: usize = plan.steps.iter().map(TensorPlan::values).sum();
    let bits = plan.bytes() as f64 * 8.0 / values.max(1) as f64;
    format!("{}, {bits:.2} bits per weight", HumanBytes(plan.bytes()))
}

pub fn show_deviations(deviations: &[(&str, Deviation)]) -> io::Result<()> {
    let mut out = io::stdout().lock();
    let mut show_worst = |label, measure: fn(Deviation) -> f64| {
        let errors = deviations
            .iter()
            .map(|&(name, deviation)| (name, measure(deviation)));
        let Some((name, error)) = errors.max_by(|a, b| a.1.total_cmp(&b.1)) else {
            return Ok(());
        };
        writeln!(
            out,
            "worst relative {label}: {:.2}% in {name}",
            100.0 * error
        )
    };
    show_worst("error", Deviation::peak)?;
    show_worst("RMS error", Deviation::rms)
}
