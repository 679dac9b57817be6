//! `guanaco plan`: where a model would run and what memory it would take, without loading it.

use std::io::{self, Write};

use anyhow::Result;
use guanaco_graph::Stage;
use guanaco_placement::{Part, Report, Size};
use guanaco_runtime::load::OpenModel;
use serde_json::{Value, json};

use super::devices::kind_name;
use super::engine_args::EngineArgs;
use super::model_args::ModelArgs;

#[derive(clap::Args)]
pub struct Args {
    /// Write JSON, with sizes in bytes
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    model: ModelArgs,
    #[command(flatten)]
    engine: EngineArgs,
}

pub fn run(args: Args) -> Result<()> {
    let devices = args.engine.devices.open()?;
    let (model, _) = OpenModel::open(&args.model.resolve()?)?;
    let report = model.place(&devices, &args.engine.settings())?.report;
    let mut out = io::stdout().lock();
    Ok(if args.json {
        writeln!(out, "{:#}", record(&report))
    } else {
        tabulate(&report, &mut out)
    }?)
}

fn stage_name(stage: Stage) -> String {
    match stage {
        Stage::Embedding => "embedding".into(),
        Stage::Layer(index) => format!("layer {index}"),
        Stage::Output => "output".into(),
    }
}

fn distinct_ops(part: &Part) -> Vec<&'static str> {
    let firsts = part
        .ops
        .iter()
        .enumerate()
        .filter(|&(index, op)| !part.ops[..index].contains(op));
    firsts.map(|(_, &op)| op).collect()
}

fn tabulate(report: &Report, out: &mut impl Write) -> io::Result<()> {
    writeln!(out, "{:<10} {:<10} {:>10}", "stage", "device", "weights")?;
    for place in &report.stages {
        for (index, part) in place.parts.iter().enumerate() {
            let (stage, ops) = match index {
                0 => (stage_name(place.stage), String::new()),
                _ => (
                    String::new(),
                    format!("  {}", distinct_ops(part).join(", ")),
                ),
            };
            writeln!(
                out,
                "{stage:<10} {:<10} {:>10}{ops}",
                report.shares[part.share].device,
                Size(part.weights)
            )?;
        }
    }
    let mut row = |name: &str, cells: [String; 5]| {
        writeln!(
            out,
            "{name:<10}{}",
            cells.map(|cell| format!(" {cell:>10}")).concat()
        )
    };
    row(
        "\ndevice    ",
        ["weights", "scratch", "state", "total", "free"].map(Into::into),
    )?;
    for share in &report.shares {
        let sizes = [
            Some(share.weights),
            Some(share.scratch),
            Some(share.state),
            Some(share.bytes()),
            share.free,
        ];
        row(
            &share.device,
            sizes.map(|bytes| bytes.map_or("?".into(), |bytes| Size(bytes).to_string())),
        )?;
    }
    writeln!(
        out,
        "\nState is the KV cache and recurrent state for one sequence of {} tokens, allocated as it fills.",
        report.tokens
    )?;
    if report.on_disk > 0 {
        let size = Size(report.on_disk);
        writeln!(
            out,
            "The n-gram table, of {size}, stays on disk. The CPU reads its rows as tokens need them."
        )?;
    }
    report
        .fallbacks
        .iter()
        .try_for_each(|fallback| writeln!(out, "fallback: {fallback}"))
}

fn record(report: &Report) -> Value {
    let devices = report.shares.iter().map(|share| {
        json!({
            "name": share.device,
            "description": share.description,
            "kind": kind_name(share.kind),
            "weight_bytes": share.weights,
            "scratch_bytes": share.scratch,
            "state_bytes": share.state,
            "free_bytes": share.free,
        })
    });
    let part = |part: &Part| json!({"device": report.shares[part.share].device, "weight_bytes": part.weights, "ops": distinct_ops(part)});
    let stages = report.stages.iter();
    let stages = stages.map(|place| json!({"name": stage_name(place.stage), "parts": Value::from_iter(place.parts.iter().map(part))}));
    json!({
        "context": report.tokens,
        "on_disk_bytes": report.on_disk,
        "devices": Value::from_iter(devices),
        "stages": Value::from_iter(stages),
        "fallbacks": Value::from_iter(report.fallbacks.iter().map(ToString::to_string)),
    })
}
