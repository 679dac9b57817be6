//! `guanaco imatrix`: computes an importance matrix from the activations of a calibration text.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use guanaco_convert::{Collector, Importance};
use guanaco_eval::Perplexity;
use guanaco_eval::imatrix::{Observed, run_chunk};
use guanaco_gguf::{Contents, Metadata, Writer};
use guanaco_graph::{Backend, DeviceKind};
use guanaco_placement::Devices;
use guanaco_runtime::load::{best_device, find_device, open_device};
use guanaco_runtime::report::NOTE;
use guanaco_tokenizer::Tokenizer;
use tracing::{info, warn};

use super::Usage;
use super::engine_args::EngineArgs;
use super::interrupt::Interrupt;
use super::model_args::ModelArgs;
use super::output::check_not_input;
use super::scoring::{ChunkArgs, PerplexityLine, chunk_length, load_scorer, read_chunks};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    text: ChunkArgs,
    /// The GGUF file to write
    #[arg(
        short,
        long,
        alias = "output-file",
        value_name = "FILE",
        default_value = "imatrix.gguf"
    )]
    output: PathBuf,
    /// An importance matrix to merge in; may be repeated. Without -f, they are only merged, and no
    /// model is needed
    #[arg(long, value_name = "FILE", value_delimiter = ',')]
    in_file: Vec<PathBuf>,
    /// Skip this many chunks at the start of the text
    #[arg(long, alias = "from-chunk", value_name = "N", default_value_t = 0)]
    chunk: usize,
    /// Parse special tokens in the text
    #[arg(long)]
    parse_special: bool,
    /// Collect data for the output tensor too
    #[arg(long)]
    process_output: bool,
    /// Do not show the perplexity
    #[arg(long, overrides_with = "ppl")]
    no_ppl: bool,
    #[arg(long, hide = true)]
    ppl: bool,
    #[arg(long, hide = true, aliases = ["ofreq", "save-frequency"])]
    output_frequency: Option<usize>,
    #[arg(long, hide = true)]
    output_format: Option<String>,
    #[arg(long, hide = true)]
    show_statistics: bool,
    #[command(flatten)]
    model: ModelArgs,
    #[command(flatten)]
    engine: EngineArgs,
}

pub fn run(args: Args) -> Result<()> {
    if args.show_statistics {
        return Err(Usage("--show-statistics is not supported".into()).into());
    } else if let Some(format) = args
        .output_format
        .as_ref()
        .filter(|format| *format != "gguf")
    {
        return Err(Usage(format!(
            "--output-format {format} is not supported; llama.cpp reads gguf too"
        ))
        .into());
    } else if args.output_frequency.is_some() {
        warn!(target: NOTE, "note: --output-frequency and --save-frequency have no effect: the matrix is written at the end");
    }
    check_not_input(
        &args.output,
        args.in_file
            .iter()
            .chain(&args.text.file)
            .map(AsRef::as_ref),
    )?;
    // So that a bad path is found before the work, and not after.
    drop(Writer::create(&args.output, &Metadata::new(), &[])?);

    let earlier = args
        .in_file
        .iter()
        .map(|path| Importance::read(path))
        .collect::<Result<Vec<_>, _>>()?;
    let mut matrix = Importance::default();
    earlier.iter().try_for_each(|other| matrix.merge(other))?;
    let interrupt = match args.text.file.is_some() || earlier.is_empty() {
        true => collect(&args, &earlier, &mut matrix)?,
        false => catch_interrupt()?,
    };
    ensure!(!interrupt.is_raised(), "interrupted; nothing was written");
    matrix.write(&args.output)?;
    let (entries, chunks) = (matrix.entries().len(), matrix.chunks);
    info!(
        "wrote {} ({entries} weights, {chunks} chunks)",
        args.output.display()
    );
    Ok(print_unreached(&matrix)?)
}

fn catch_interrupt() -> io::Result<Interrupt> {
    Interrupt::catch(&[Interrupt::CTRL_C, Interrupt::TERMINATE])
}

fn open_cpu_backend(name: Option<&str>) -> Result<Box<dyn Backend>> {
    let name = name.filter(|name| !name.eq_ignore_ascii_case("auto"));
    let wanted = name.map_or_else(best_device, find_device)?;
    match Some(wanted)
        .filter(|found| found.kind != DeviceKind::Host)
        .map(|found| found.name)
    {
        Some(device) if name.is_some() => {
            bail!(
                "imatrix needs each matmul's input activations, which stay on {device}; use -dev CPU"
            )
        }
        Some(device) => {
            warn!(target: NOTE, "note: imatrix runs on the CPU: it needs each matmul's input activations, which stay on {device}")
        }
        None => {}
    }
    Ok(open_device(name.or(Some("CPU")))?)
}

/// Adds the text to `matrix`, or as much of it as comes before an interrupt.
fn collect(args: &Args, earlier: &[Importance], matrix: &mut Importance) -> Result<Interrupt> {
    let (file, mut settings) = (args.text.required_file()?, args.engine.settings());
    let length = chunk_length(&mut settings)?;
    let device = Arc::new(Observed::new(
        open_cpu_backend(args.engine.devices.device.as_deref())?,
        Collector::new(args.process_output),
    ));
    let devices = Devices::only(device.clone());
    args.engine.devices.apply(&mut devices.clone())?;
    let path = args.model.resolve()?;
    check_not_input(&args.output, [&*path])?;
    let prepare = |_: &mut _, contents: &Contents, tokenizer: &Tokenizer| {
        earlier.iter().try_for_each(|other| other.check(contents))?;
        matrix.architecture = contents
            .metadata
            .optional::<&str>("general.architecture")?
            .map(Into::into);
        let mut chunks = read_chunks(file, tokenizer, length, args.parse_special)?;
        let count = chunks.count();
        ensure!(
            args.chunk < count,
            "{} is too short: --chunk skips all its {count} chunks",
            file.display()
        );
        chunks.skip(args.chunk);
        args.text.limit(&mut chunks)?;
        Ok(chunks)
    };
    let (mut scorer, tokenizer, chunks) = load_scorer(&path, &devices, &settings, prepare)?;

    let interrupt = catch_interrupt()?;
    info!("processing {} chunks of {length} tokens", chunks.count());
    let (mut perplexity, mut line) = (Perplexity::default(), PerplexityLine::default());
    for (number, prompt) in (1..).zip(chunks.prompts(&tokenizer)) {
        run_chunk(
            &mut scorer,
            &prompt,
            (!args.no_ppl).then_some(&mut perplexity),
        )?;
        if args.no_ppl {
            info!("chunk {number} of {}", chunks.count());
        } else {
            line.print_chunk(number, perplexity)?;
        }
        if interrupt.is_raised() {
            return Ok(interrupt);
        }
        device.collector().drain_into(matrix)?;
    }
    matrix.datasets.push(file.display().to_string());
    (matrix.chunks, matrix.chunk_size) = (matrix.chunks.saturating_add(chunks.count()), length);
    if !args.no_ppl {
        line.print_final(perplexity)?;
    }
    Ok(interrupt)
}

/// A layer's weights share their router, so each layer gets one line.
fn print_unreached(matrix: &Importance) -> io::Result<()> {
    let layers: BTreeMap<_, _> = matrix.experts_by_layer().collect();
    let mut out = io::stdout().lock();
    let (mut total, mut missed) = (0, 0);
    for (layer, counts) in layers {
        let unreached = (0..counts.len()).filter(|&expert| counts[expert] == 0.0);
        let unreached: Vec<_> = unreached.map(|expert| expert.to_string()).collect();
        if !unreached.is_empty() {
            writeln!(
                out,
                "layer {layer}: unreached experts {}",
                unreached.join(", ")
            )?;
        }
        (total, missed) = (total + counts.len(), missed + unreached.len());
    }
    match (total, missed) {
        (0, _) => Ok(()),
        (_, 0) => writeln!(out, "the text reached all {total} experts"),
        _ => writeln!(
            out,
            "the text never reached {missed} of {total} experts, so they will be quantised without importance data; a longer or \
             more varied text may reach them"
        ),
    }
}
