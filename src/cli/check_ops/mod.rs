//! `guanaco check-ops`: checks, times or lists every op on a device.

mod filter;
mod report;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::ValueEnum;
use guanaco_check::{Case, Outcome, Runner};
use guanaco_graph::{Backend, DeviceKind, Reference};
use guanaco_runtime::load::{OpenVinoOptions, device_names, open_device};
use guanaco_runtime::report::NOTE;
use tracing::{error, warn};

use self::report::{Format, Report};

#[derive(clap::Args)]
pub struct Args {
    #[arg(value_enum, default_value_t = Mode::Test)]
    mode: Mode,
    /// The device [default: all but `reference` and software adapters]
    #[arg(short, long, value_name = "DEVICE", value_delimiter = ',', aliases = ["dev", "device"])]
    backend: Vec<String>,
    /// Only these ops, such as MatMul or MUL_MAT, or single cases as the output names them
    #[arg(short, long, value_name = "OP", value_delimiter = ',')]
    op: Vec<String>,
    /// Only cases whose parameters contain this text or regular expression, in any letter case
    #[arg(short, long, value_name = "PATTERN")]
    params: Option<String>,
    #[arg(long, value_enum, default_value_t = Format::Console)]
    output: Format,
    /// How many cases `test` and `support` have
    #[arg(long, value_enum, default_value_t = Tier::Full)]
    tier: Tier,
    /// Seeds each case's inputs, and the choice of cases in the quick tier
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    /// A case that takes longer fails, and ends its device's run
    #[arg(long, value_name = "SECONDS", default_value = "120", value_parser = seconds)]
    time_limit: Duration,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Mode {
    /// Compare each case with `reference`
    Test,
    /// Time ops at the sizes of real models
    Perf,
    /// Ask whether each case can run
    Support,
}

#[derive(Clone, Copy, ValueEnum)]
enum Tier {
    /// About 50 tiny cases
    Smoke,
    /// A few hundred, with every op and weight type
    Quick,
    /// Thousands
    Full,
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let limit = text
        .parse()
        .ok()
        .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    limit
        .filter(|limit| !limit.is_zero())
        .ok_or("expected a number of seconds above 0")
}

pub fn run(args: Args) -> Result<()> {
    let cases = match (args.mode, args.tier) {
        (Mode::Perf, _) => guanaco_check::perf_cases(args.seed),
        (_, Tier::Smoke) => guanaco_check::cases(guanaco_check::Tier::Smoke, args.seed),
        (_, Tier::Quick) => guanaco_check::cases(guanaco_check::Tier::Quick, args.seed),
        (_, Tier::Full) => guanaco_check::cases(guanaco_check::Tier::Full, args.seed),
    };
    let cases = filter::apply(cases, &args.op, args.params.as_deref())?;
    // Each case is compiled once, so caching it would only fill the disk.
    OpenVinoOptions {
        is_cached: false,
        ..OpenVinoOptions::DEFAULT
    }
    .set_global();
    let (devices, mut failures) = devices(&args.backend)?;
    let mut report = Report::new(args.output, args.mode == Mode::Perf)?;
    for device in devices {
        report.begin(&*device)?;
        // A GPU never gets the table of n-grams, so it lacks nothing by refusing that lookup.
        let applies = |case: &&Case| {
            case.op != "EmbedNgrams" || !matches!(case.support(&*device), Outcome::Unsupported(_))
        };
        let cases = Vec::from_iter(cases.iter().filter(applies));
        let mut runner = Runner::new(device, args.time_limit);
        for case in cases {
            match args.mode {
                Mode::Test => report.result(case, runner.run(case, Case::test), "ok")?,
                Mode::Support => {
                    report.result(case, runner.run(case, Case::support), "supported")?
                }
                Mode::Perf => report.speed(case, runner.run(case, Case::perf))?,
            }
        }
        report.end(runner.counts())?;
        failures += runner.counts().failed;
    }
    ensure!(failures == 0, "{failures} failed");
    Ok(())
}

/// Also counts the devices that were not named and could not be opened.
fn devices(names: &[String]) -> Result<(Vec<Arc<dyn Backend>>, usize)> {
    let (mut devices, mut failures) = (Vec::<Arc<dyn Backend>>::new(), 0);
    for name in names {
        devices.push(open_device(Some(name))?.into());
    }
    if names.is_empty() {
        // A device that a variable asks for must be present.
        guanaco_openvino::requested()
            .map(|name| open_device(Some(name)))
            .transpose()?;
        for name in device_names() {
            match open_device(Some(&name)) {
                Ok(device) if device.name() == Reference.name() => {}
                Ok(device) if device.kind() == DeviceKind::Software => {
                    warn!(target: NOTE, "note: {name} is a software adapter; check it with -b {name}");
                }
                Ok(device) => devices.push(device.into()),
                Err(error) => {
                    error!("cannot open {name}: {error}");
                    failures += 1;
                }
            }
        }
    }
    Ok((devices, failures))
}
