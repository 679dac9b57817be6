//! Checks and benchmarks a card. `tools/check-card` runs it.

mod model;
mod session;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use guanaco_cuda::{adapters, roofline};
use serde_json::Value;

use self::model::Llama;
use self::session::{Session, read_floats};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const USAGE: &str = "usage: check-card [DEVICE] [--tiny] [--seconds N] [--models FOLDER]";
const FLOAT_LIMIT: f64 = 1e-2;
const QUANTISED_LIMIT: f64 = 6e-2;

struct Options {
    guanaco: PathBuf,
    device: Option<String>,
    /// Everything small, to try this program where there is no card.
    tiny: bool,
    seconds: u64,
    /// Small models with known logits.
    models: Option<PathBuf>,
}

fn options() -> Option<Options> {
    let mut arguments = std::env::args().skip(1);
    let mut options = Options {
        guanaco: arguments.next()?.into(),
        device: None,
        tiny: false,
        seconds: 580,
        models: None,
    };
    while let Some(argument) = arguments.next() {
        match argument.as_str() {
            "--tiny" => options.tiny = true,
            "--seconds" => options.seconds = arguments.next()?.parse::<u32>().ok()?.into(),
            "--models" => options.models = Some(arguments.next()?.into()),
            flag if flag.starts_with('-') => return None,
            _ => options.device = Some(argument),
        }
    }
    Some(options)
}

/// Returns whether the part passed.
fn report(part: &str, result: Result<String>) -> bool {
    println!(
        "{part:12}{}",
        result
            .as_ref()
            .map_or_else(|error| format!("FAILED: {error}"), String::clone)
    );
    result.is_ok()
}

fn speed(session: &Session, model: &Path, prompt: &str, reply: &str, repeats: &str) -> Result<f64> {
    let arguments = [
        "bench",
        "--strict",
        "-dev",
        &session.device,
        "-p",
        prompt,
        "-n",
        reply,
        "-r",
        repeats,
        "-o",
        "json",
    ];
    let results: Value = serde_json::from_str(&session.run(&arguments, &[("-m", model)])?)?;
    Ok(results[0]["avg_ts"].as_f64().ok_or("bench gave no speed")?)
}

fn against_the_cpu(session: &Session, model: &Path, llama: Llama) -> Result<String> {
    let tokens = Value::from_iter((1..=40).map(|i| i * 7919 % llama.vocab_size));
    let expected = session.logits(model, &tokens, "CPU", "512")?;
    let error = session.error(model, &tokens, &expected, QUANTISED_LIMIT)?;
    Ok(format!("median row error {error:.1e} against the CPU"))
}

fn conformance(session: &Session, models: &Path) -> Result<String> {
    let check = |folder: &Path| {
        let summary: Value = serde_json::from_slice(&fs::read(folder.join("expected.json"))?)?;
        let is_float = |ty: &Value| ["F32", "F16", "BF16"].map(Value::from).contains(ty);
        let has_only_floats = summary["tensor_types"]
            .as_array()
            .is_some_and(|types| types.iter().all(is_float));
        let limit = if has_only_floats {
            FLOAT_LIMIT
        } else {
            QUANTISED_LIMIT
        };
        session.error(
            &folder.join("model.gguf"),
            &summary["tokens"],
            &read_floats(&folder.join("logits.f32"))?,
            limit,
        )
    };
    let folders = fs::read_dir(models)?
        .map(|entry| Ok(entry?.path()))
        .collect::<Result<Vec<_>>>()?;
    let failure = |folder: &PathBuf| {
        check(folder)
            .err()
            .map(|error| format!("\n  {}: {error}", folder.display()))
    };
    let failures: Vec<_> = folders.iter().filter_map(failure).collect();
    let line = format!(
        "{} of {} within tolerance{}",
        folders.len() - failures.len(),
        folders.len(),
        failures.concat()
    );
    if failures.is_empty() && !folders.is_empty() {
        Ok(line)
    } else {
        Err(line.into())
    }
}

fn ops(session: &Session, tier: &str) -> Result<String> {
    let output = session.run(&["check-ops", "-b", &session.device, "--tier", tier], &[])?;
    let counts = output
        .lines()
        .rfind(|line| line.contains(" unsupported"))
        .ok_or("check-ops gave no counts")?
        .trim();
    if counts.contains(" 0 unsupported") {
        Ok(format!("{tier} tier, {counts}"))
    } else {
        Err(counts.into())
    }
}

fn run(options: Options) -> Result<bool> {
    let start = Instant::now();
    let is_wanted = |name: &str| {
        options
            .device
            .as_ref()
            .is_none_or(|wanted| wanted.eq_ignore_ascii_case(name))
    };
    let adapter = adapters()
        .into_iter()
        .find(|adapter| is_wanted(adapter.name()))
        .ok_or("no such CUDA or MUSA device")?;
    let (llama, bytes, [size, side], [prompt, reply, repeats], tier) = match options.tiny {
        true => (Llama::TINY, 1 << 20, [4, 128], ["32", "8", "1"], "smoke"),
        false => (
            Llama::EIGHT_B,
            1 << 30,
            [4096, 8192],
            ["512", "128", "5"],
            "quick",
        ),
    };

    let opened = adapter.open()?;
    let remarks = String::from_iter(
        opened
            .fallbacks()
            .iter()
            .map(|fallback| format!("; {fallback}")),
    );
    let (description, is_sound) = (
        format!("{}: {}{remarks}", adapter.name(), opened.description()),
        remarks.is_empty(),
    );
    drop(opened);
    let mut passed = report(
        "device",
        if is_sound {
            Ok(description)
        } else {
            Err(description.into())
        },
    );
    let device = adapter.device()?;
    let bandwidth = roofline::bandwidth(&device, bytes)?;
    report("bandwidth", Ok(format!("{:.1} GB/s", bandwidth / 1e9)));
    let peak = roofline::peak_rate(&device, size)?;
    report("peak", Ok(format!("{:.1} TFLOP/s", peak / 1e12)));
    let rate = roofline::f16_rate(&device, side)
        .inspect_err(|error| println!("{error}"))
        .ok()
        .flatten();
    report(
        "cuBLAS f16",
        Ok(rate.map_or("not measured: no cuBLAS".into(), |rate| {
            format!("{:.1} TFLOP/s", rate / 1e12)
        })),
    );
    drop(device);

    let (device, deadline) = (
        adapter.name().into(),
        start + Duration::from_secs(options.seconds),
    );
    let session = Session {
        guanaco: options.guanaco,
        device,
        scratch: tempfile::tempdir()?,
        deadline,
    };
    let model = &session.scratch.path().join("random.gguf");
    llama.write(model)?;
    report(
        "model",
        Ok(format!(
            "Llama {} Q4_K, random, {:.3} GB read per token",
            llama.name,
            llama.decode_bytes() as f64 / 1e9
        )),
    );
    let prefill = speed(&session, model, prompt, "0", repeats).map(|speed| {
        let share = |limit: f64| 200.0 * llama.layer_weights() as f64 * speed / limit;
        let of_cublas = rate.map(|rate| format!(", {:.1}% of cuBLAS", share(rate)));
        format!(
            "{speed:.1} tokens/s, {:.1}% of the peak{}",
            share(peak),
            of_cublas.unwrap_or_default()
        )
    });
    passed &= report(&format!("pp{prompt}"), prefill);
    let decode = speed(&session, model, "0", reply, repeats).map(|speed| {
        format!(
            "{speed:.1} tokens/s, {:.1}% of bandwidth",
            100.0 * llama.decode_bytes() as f64 * speed / bandwidth
        )
    });
    passed &= report(&format!("tg{reply}"), decode);
    passed &= report("logits", against_the_cpu(&session, model, llama));
    passed &= report("ops", ops(&session, tier));
    passed &= report(
        "conformance",
        options
            .models
            .map_or(Ok("not run: no --models".into()), |models| {
                conformance(&session, &models)
            }),
    );
    report("time", Ok(format!("{} s", start.elapsed().as_secs())));
    Ok(passed)
}

fn main() -> ExitCode {
    let Some(options) = options() else {
        eprintln!("{USAGE}");
        return ExitCode::from(2);
    };
    match run(options).inspect_err(|error| eprintln!("check-card: {error}")) {
        Ok(true) => ExitCode::SUCCESS,
        _ => ExitCode::FAILURE,
    }
}
