//! `guanaco logits`: the model's raw output for every position of a list of token ids.

use std::io::Write;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use guanaco_engine::{Caching, Event, Finish, Request, Task};
use guanaco_runtime::load::OpenModel;

use super::engine_args::EngineArgs;
use super::interrupt::Interrupt;
use super::model_args::ModelArgs;
use super::output::{Output, check_not_input};
use super::text_file;

#[derive(clap::Args)]
pub struct Args {
    /// A file that holds a JSON list of token ids
    #[arg(long, value_name = "IDS.json")]
    tokens: PathBuf,
    /// Where to write one row of little-endian f32 for each id
    #[arg(short, long, value_name = "OUT.f32")]
    output: PathBuf,
    #[command(flatten)]
    model: ModelArgs,
    #[command(flatten)]
    engine: EngineArgs,
}

pub fn run(args: Args) -> Result<()> {
    let tokens = read_ids(&args.tokens)?;
    let devices = args.engine.devices.open()?;
    let path = args.model.resolve()?;
    check_not_input(&args.output, [&*path, &args.tokens])?;
    let mut settings = args.engine.settings();
    settings.plan.max_tokens = settings.plan.max_tokens.min(tokens.len());
    let (mut model, _) = OpenModel::open(&path)?;
    model.limit_sequences(tokens.len());
    let (mut engine, _) = model.start(&devices, &settings)?;

    let cannot_write = || format!("cannot write {}", args.output.display());
    let interrupt = Interrupt::catch(&[Interrupt::CTRL_C, Interrupt::TERMINATE])?;
    let mut output = Output::create(&args.output).with_context(cannot_write)?;
    let mut written = Ok(());
    let request = Request {
        logits_from: Some(0),
        caching: Caching::Off,
        ..Request::new(tokens, Task::Prefill)
    };
    let summary = engine.run(request, |event| {
        if let Event::Logits { logits, .. } = event {
            written = logits
                .iter()
                .try_for_each(|logit| output.writer.write_all(&logit.to_le_bytes()));
        }
        if written.is_err() || interrupt.is_raised() {
            ControlFlow::Break(())
        } else {
            ControlFlow::Continue(())
        }
    })?;
    written.with_context(cannot_write)?;
    ensure!(
        summary.finish != Finish::Cancelled,
        "interrupted; {} was not written",
        args.output.display()
    );
    output.finish().with_context(cannot_write)
}

fn read_ids(path: &Path) -> Result<Vec<u32>> {
    let text = text_file::read(path)?;
    let ids: Vec<u32> = serde_json::from_str(&text)
        .with_context(|| format!("{} is not a JSON list of token ids", path.display()))?;
    ensure!(!ids.is_empty(), "{} lists no token ids", path.display());
    Ok(ids)
}
