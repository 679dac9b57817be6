//! `guanaco bench`: prefill and decode speed, measured as llama-bench measures it.

mod args;
mod profile;
mod report;
mod traffic;

use std::collections::HashMap;
use std::io;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use guanaco_engine::{CacheOptions, Caching, Engine, Event, Random, Request, Task};
use guanaco_gguf::Contents;
use guanaco_graph::PlanOptions;
use guanaco_runtime::load::{EngineSettings, OpenModel};
use guanaco_runtime::report::NOTE;
use tracing::{info, warn};

pub use args::Args;
use args::{Setup, Test};
use report::{Measurement, ModelInfo, Report};
use traffic::Rates;

use super::Usage;
use super::model_args::{Location, existing};

pub fn run(args: Args) -> Result<()> {
    if args.list_devices {
        return super::devices::run(Default::default());
    } else if args.tests().is_empty() {
        return Err(Usage(
            "there is nothing to measure; give -p, -n or -pg a count above 0".into(),
        )
        .into());
    }
    if args.flash_attention_modes().contains(&0) {
        warn!(target: NOTE, "note: --flash-attn has no effect: flash attention is always on");
    }
    let paths = resolve_models(&args)?;
    let mut reports = vec![Report::new(
        args.output,
        args.varied(),
        Box::new(io::stdout()),
    )];
    reports.extend(
        args.output_err
            .map(|format| Report::new(format, args.varied(), Box::new(io::stderr()))),
    );
    let measured = paths
        .iter()
        .try_for_each(|path| measure_model(&args, path, &mut reports));
    // What was measured before a failure stays well-formed.
    let finished = reports.into_iter().try_for_each(Report::finish);
    measured.and(finished.map_err(Into::into))
}

fn resolve_models(args: &Args) -> Result<Vec<PathBuf>> {
    let mut paths = args
        .model
        .iter()
        .cloned()
        .map(existing)
        .collect::<Result<Vec<_>>>()?;
    for repository in &args.hf_repo {
        paths.push(args.hub.locate(repository).and_then(Location::resolve)?);
    }
    if paths.is_empty() {
        return Err(Usage("no model was given; use -m PATH or -hf REPO[:QUANT]".into()).into());
    }
    Ok(paths)
}

fn measure_model(args: &Args, path: &Path, reports: &mut [Report]) -> Result<()> {
    let (model, contents) = OpenModel::open(path)?;
    let info = describe(path, &model.architecture, contents);
    let (tests, depths) = (args.tests(), args.depths());
    let longest = tests.iter().map(|test| test.tokens()).max().unwrap_or(0);
    let context = longest + depths.iter().max().unwrap_or(&0);
    for setup in args.setups() {
        let devices = setup.device_args().open()?;
        let (engine, placement) = model.start(&devices, &settings(&setup, context, args.strict))?;
        let mut bench = Bench {
            engine,
            random: Random::new(0),
            prefix: vec![],
            sequences: setup.sequences,
            steps: 0,
        };
        for &flash_attention in args.flash_attention_modes() {
            for (&depth, &test) in depths
                .iter()
                .flat_map(|depth| tests.iter().map(move |test| (depth, test)))
            {
                std::thread::sleep(Duration::from_secs(args.delay));
                if args.progress {
                    info!("{}: {}", path.display(), test.name(depth));
                }
                bench.prefill_to_depth(depth)?;
                if !args.no_warmup {
                    bench.time(Test {
                        generated: test.generated.min(1),
                        ..test
                    })?;
                }
                if args.profile {
                    bench.engine.start_profile();
                }
                let (before, first_step) = (bench.engine.plan().traffic(), bench.steps);
                let samples = (0..args.repetitions)
                    .map(|_| bench.time(test))
                    .collect::<Result<_>>()?;
                let traffic = before
                    .zip(bench.engine.plan().traffic())
                    .map(|(before, after)| {
                        let tokens = test.tokens() * setup.sequences * args.repetitions;
                        Rates::between(
                            before,
                            after,
                            tokens,
                            bench.steps - first_step,
                            placement.accelerated_layers(),
                        )
                    });
                let measurement = Measurement {
                    samples,
                    traffic,
                    threads: bench.engine.plan().threads(),
                    placement: &placement,
                    model: &info,
                    setup: &setup,
                    flash_attention,
                    test,
                    depth,
                };
                reports
                    .iter_mut()
                    .try_for_each(|report| report.add(&measurement))?;
                if args.profile {
                    info!(
                        "{}",
                        profile::table(
                            &bench.engine.take_profile(),
                            measurement.samples.iter().sum()
                        )
                    );
                }
            }
        }
    }
    Ok(())
}

fn settings(setup: &Setup, context: usize, strict: bool) -> EngineSettings {
    let plan = PlanOptions {
        max_tokens: setup.ubatch.min(setup.batch),
        key_type: setup.key_type,
        value_type: setup.value_type,
        threads: Some(setup.threads).filter(|&count| count > 0),
        ..PlanOptions::default()
    };
    let cache = CacheOptions {
        entries: 1,
        ..CacheOptions::MINIMAL
    };
    EngineSettings {
        plan,
        context: Some(context),
        cache,
        strict,
    }
}

fn describe(path: &Path, architecture: &str, contents: Contents) -> ModelInfo {
    let mut values_by_type = HashMap::new();
    for tensor in &contents.tensors {
        *values_by_type.entry(tensor.ty().name()).or_insert(0) += tensor.values();
    }
    let commonest = values_by_type
        .iter()
        .max_by_key(|&(name, values)| (values, name));
    ModelInfo {
        path: path.display().to_string(),
        kind: format!("{architecture} {}", commonest.map_or("", |(name, _)| name)),
        bytes: contents.tensors.iter().map(|tensor| tensor.size()).sum(),
        parameters: values_by_type.values().sum(),
    }
}

struct Bench {
    engine: Engine,
    random: Random,
    /// The tokens that every test starts after. They are the only entry in the prefix cache.
    prefix: Vec<u32>,
    sequences: usize,
    /// Forward passes in all tests so far.
    steps: usize,
}

impl Bench {
    fn prefill_to_depth(&mut self, depth: usize) -> Result<()> {
        if depth != self.prefix.len() {
            self.engine.clear_cache();
            self.prefix = self.random.tokens(depth, self.engine.vocab_size());
            if depth > 0 {
                self.engine
                    .run(Request::new(self.prefix.clone(), Task::Prefill), |_| {
                        ControlFlow::Continue(())
                    })?;
            }
        }
        Ok(())
    }

    /// Computes logits where a real request would: at the prompt's last token, and at each
    /// generated one. It reads back what the default samplers would.
    fn time(&mut self, test: Test) -> Result<Duration> {
        let depth = self.prefix.len();
        for _ in 0..self.sequences {
            let fresh = self.random.tokens(test.tokens(), self.engine.vocab_size());
            self.engine.submit(Request {
                logits_from: Some(depth + test.prompt.saturating_sub(1)),
                needs_all_logits: false,
                caching: Caching::ReadOnly,
                ..Request::new(
                    [&self.prefix[..], &fresh].concat(),
                    Task::Replay {
                        from: depth + test.prompt,
                    },
                )
            })?;
        }
        let (started, mut results) = (Instant::now(), vec![]);
        while !self.engine.is_idle() {
            self.steps += 1;
            self.engine.step(|_, event| {
                if let Event::Ended(result) = event {
                    results.push(result);
                }
                ControlFlow::Continue(())
            });
        }
        let elapsed = started.elapsed();
        for result in results {
            let began = result?.cached_tokens;
            ensure!(began == depth, "a test began at depth {began}, not {depth}");
        }
        Ok(elapsed)
    }
}
