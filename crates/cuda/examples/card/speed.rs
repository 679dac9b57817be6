//! Prefill and decode speed beside a peer's, and each kernel's time.

use std::path::Path;

use serde_json::Value;

use crate::Result;
use crate::devices::Device;
use crate::limits::Limits;
use crate::model::Model;
use crate::session::{Session, TimeRanOut};

/// guanaco's speed over the peer's.
const PREFILL_GOAL: f64 = 1.3;
const DECODE_GOAL: f64 = 1.15;

pub const HEADER: &str = "\
| device | model | test | tokens/s | peer's | ratio | goal | of the card's limits |
|---|---|---|--:|--:|--:|---|---|";

#[derive(Clone, Copy)]
pub struct Workload {
    pub prompt: usize,
    pub reply: usize,
    pub depth: usize,
    pub repetitions: usize,
}

/// Tokens a second in each repetition.
#[derive(Default)]
struct Samples {
    prefill: Vec<f64>,
    decode: Vec<f64>,
}

#[derive(Default)]
pub struct Comparison {
    /// Of the table that [`HEADER`] begins.
    pub rows: Vec<String>,
    /// guanaco's speeds are worth having even so.
    pub peer_failure: Option<String>,
}

impl Workload {
    /// The flags that `guanaco bench` shares with `llama-bench`.
    fn flags(self, device: &str) -> String {
        let Self {
            prompt,
            reply,
            depth,
            repetitions,
        } = self;
        format!("-dev {device} -p {prompt} -n {reply} -d {depth} -r {repetitions} -o jsonl")
    }
}

impl Samples {
    fn measure(
        &mut self,
        session: &Session,
        program: &Path,
        line: &str,
        file: &Path,
    ) -> Result<()> {
        let arguments = Vec::from_iter(line.split(' '));
        let output = session.run(program, &arguments, &[("-m", file)])?.stdout;
        // Some builds print notes among their results.
        for line in output.lines().filter(|line| line.starts_with('{')) {
            let result: Value = serde_json::from_str(line)?;
            let speeds = result["samples_ts"].as_array().into_iter().flatten();
            let test = match result["n_gen"] == 0 {
                true => &mut self.prefill,
                false => &mut self.decode,
            };
            test.extend(speeds.filter_map(Value::as_f64));
        }
        if self.prefill.is_empty() || self.decode.is_empty() {
            return Err(format!("{} printed no speeds", program.display()).into());
        }
        Ok(())
    }

    fn medians(self) -> [Option<f64>; 2] {
        [self.prefill, self.decode].map(|mut speeds| {
            speeds.sort_by(f64::total_cmp);
            let upper = speeds.get(speeds.len() / 2)?;
            Some(upper.midpoint(speeds[(speeds.len() - 1) / 2]))
        })
    }
}

/// Runs guanaco, the peer twice, and guanaco again, so that a card that warms up favours neither.
pub fn compare(
    session: &Session,
    device: &Device,
    model: &Model,
    workload: Workload,
    limits: Option<Limits>,
) -> Result<Comparison> {
    let (file, mut comparison) = (session.file_of(model)?, Comparison::default());
    let (mut ours, mut theirs) = (Samples::default(), Samples::default());
    let line = format!("bench --strict {}", workload.flags(&device.name));
    ours.measure(session, &session.guanaco, &line, &file)?;
    if let Some(peer) = &device.peer {
        let flags = format!("-ngl 999 {}", workload.flags(&peer.device));
        match (0..2).try_for_each(|_| theirs.measure(session, &peer.program, &flags, &file)) {
            Ok(()) => ours.measure(session, &session.guanaco, &line, &file)?,
            Err(error) if error.is::<TimeRanOut>() => return Err(error),
            Err(error) => {
                theirs = Samples::default();
                comparison.peer_failure = Some(error.to_string());
            }
        }
    }

    let Workload {
        prompt,
        reply,
        depth,
        ..
    } = workload;
    // A test's average token is halfway through it.
    let flops = model.prefill_flops(depth + prompt / 2);
    let bytes = model.decode_bytes(depth + reply / 2);
    let mut fractions = [vec![], vec![]];
    if let Some(limits) = limits {
        fractions[0].push((flops / limits.peak_flops, "the peak"));
        fractions[0].extend(limits.cublas_flops.map(|rate| (flops / rate, "cuBLAS")));
        fractions[1].push((bytes / limits.bytes, "bandwidth"));
    }
    let tests = [("pp", prompt, PREFILL_GOAL), ("tg", reply, DECODE_GOAL)];
    let speeds = ours.medians().into_iter().zip(theirs.medians());
    for (((test, tokens, goal), fractions), (ours, theirs)) in
        tests.into_iter().zip(fractions).zip(speeds)
    {
        let ours = ours.ok_or("bench gave no speed")?;
        let against = theirs.map_or("- | - | -".into(), |theirs| {
            let ratio = ours / theirs;
            let verdict = if ratio >= goal { "met" } else { "missed" };
            format!("{theirs:.1} | {ratio:.2} | {goal:.2}, {verdict}")
        });
        let fractions = fractions
            .iter()
            .map(|(seconds, limit)| format!("{:.1}% of {limit}", 100.0 * seconds * ours));
        comparison.rows.push(format!(
            "| {} | {} | {test}{tokens} @ d{depth} | {ours:.1} | {against} | {} |",
            device.name,
            model.name,
            Vec::from_iter(fractions).join(", ")
        ));
    }
    Ok(comparison)
}

/// The tables of `bench --profile`, each under its test's name.
pub fn kernel_times(
    session: &Session,
    device: &Device,
    model: &Model,
    workload: Workload,
) -> Result<String> {
    let workload = Workload {
        reply: workload.reply.min(16),
        repetitions: 1,
        ..workload
    };
    let file = session.file_of(model)?;
    let flags = workload.flags(&device.name);
    // Without `--strict`, so that a fallback that fails the comparison shows its cost here.
    let line = format!("bench --profile --progress {flags}");
    let log = session.guanaco(&Vec::from_iter(line.split(' ')), &[("-m", &file)])?;
    let progress = format!("{}: ", file.display());
    let lines = log.stderr.lines().filter_map(|line| {
        let test = line.split_once(&progress).map(|(_, test)| test);
        test.or(line.starts_with('|').then_some(line))
    });
    Ok(Vec::from_iter(lines).join("\n"))
}
