//! Checks a card, and measures it beside a peer. `tools/check-card` runs it.

mod checks;
mod devices;
mod layouts;
mod limits;
mod model;
mod options;
mod session;
mod speed;

use std::process::ExitCode;
use std::time::{Duration, Instant};

use guanaco_cuda::{Adapter, adapters};

use self::devices::Device;
use self::limits::Limits;
use self::model::Model;
use self::options::{Options, USAGE};
use self::session::{Session, TimeRanOut};
use self::speed::Workload;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// Beyond the weights and the KV cache: activations, and what placement leaves free.
const SPARE_BYTES: f64 = 2e9;

#[derive(Clone, Copy)]
enum Task<'a> {
    Speed(&'a Model, usize),
    Kernels(&'a Model, usize),
    Logits(&'a Model),
    Ops,
    Conformance,
}

#[derive(Clone, Copy)]
struct Part<'a> {
    device: &'a Device,
    task: Task<'a>,
}

impl Part<'_> {
    fn name(self) -> String {
        let task = match self.task {
            Task::Speed(model, depth) => format!("speed {} d{depth}", model.name),
            Task::Kernels(model, depth) => format!("kernels {} d{depth}", model.name),
            Task::Logits(model) => format!("logits {}", model.name),
            Task::Ops => "ops".into(),
            Task::Conformance => "conformance".into(),
        };
        format!("{} {task}", self.device.name)
    }
}

/// Returns whether the part passed.
fn report(part: &str, result: Result<String>) -> bool {
    match &result {
        Ok(line) => println!("{part:31} {line}"),
        Err(error) => println!("{part:31} FAILED: {error}"),
    }
    result.is_ok()
}

struct Run<'a> {
    options: &'a Options,
    session: Session,
    limits: Option<Limits>,
    /// Of the table of speeds, which is printed again at the end.
    rows: Vec<String>,
    failed: Vec<String>,
}

impl Run<'_> {
    fn attempt(&mut self, Part { device, task }: Part) -> Result<String> {
        if let Task::Speed(model, depth @ 1..) | Task::Kernels(model, depth @ 1..) = task {
            let needed = model.resident_bytes(depth) + SPARE_BYTES;
            if device.total_bytes.is_some_and(|all| (all as f64) < needed) {
                return Ok(format!("not run: it needs {:.1} GB", needed / 1e9));
            }
        }
        let (session, name) = (&self.session, &device.name);
        let (prompt, reply, repetitions, tier) = match self.options.is_tiny {
            true => (32, 4, 1, "smoke"),
            false => (512, 128, 3, "quick"),
        };
        let at = |depth| Workload {
            prompt,
            reply,
            depth,
            repetitions,
        };
        match task {
            Task::Speed(model, depth) => {
                let compared = speed::compare(session, device, model, at(depth), self.limits)?;
                let table = format!("\n{}\n{}", speed::HEADER, compared.rows.join("\n"));
                self.rows.extend(compared.rows);
                match compared.peer_failure {
                    None => Ok(table),
                    Some(failure) => Err(format!("{failure}{table}").into()),
                }
            }
            Task::Kernels(model, depth) => speed::kernel_times(session, device, model, at(depth)),
            Task::Logits(model) => checks::against_the_cpu(session, name, model),
            Task::Ops => checks::ops(session, name, tier),
            Task::Conformance => match &self.options.models {
                Some(models) => checks::conformance(session, name, models),
                None => Ok("not run: no --models".into()),
            },
        }
    }

    fn record(&mut self, name: String, result: Result<String>) {
        if !report(&name, result) {
            self.failed.push(name);
        }
    }

    /// A part that is unfinished fails.
    fn require(&mut self, parts: &[Part]) {
        for &part in parts {
            let result = self.attempt(part);
            self.record(part.name(), result);
        }
    }

    /// Returns the parts that there was no time for.
    fn while_time_lasts<'a, 'b>(&mut self, parts: &'b [Part<'a>]) -> &'b [Part<'a>] {
        for (index, &part) in parts.iter().enumerate() {
            match self.attempt(part) {
                Err(error) if error.is::<TimeRanOut>() => return &parts[index..],
                result => self.record(part.name(), result),
            }
        }
        &[]
    }
}

/// The parts that begin every run, the further measurements in order of value, and the long checks.
fn plan<'a>(devices: &'a [Device], models: &'a [Model], deep: usize) -> [Vec<Part<'a>>; 3] {
    let on = |device, task| Part { device, task };
    let (card, llama) = (&devices[0], &models[0]);
    let first = [Task::Speed(llama, 0), Task::Logits(llama)];
    let mut further = vec![];
    for (index, device) in devices.iter().enumerate() {
        let mut tasks = if index == 0 { vec![] } else { first.to_vec() };
        tasks.extend([Task::Kernels(llama, 0), Task::Speed(llama, deep)]);
        for model in &models[1..] {
            tasks.extend([Task::Speed(model, 0), Task::Logits(model)]);
        }
        further.extend(tasks.into_iter().map(|task| on(device, task)));
    }
    for device in devices {
        further.push(on(device, Task::Kernels(llama, deep)));
        for model in &models[1..] {
            further.extend(
                [Task::Kernels(model, 0), Task::Speed(model, deep)].map(|task| on(device, task)),
            );
        }
    }
    further.extend(devices[1..].iter().map(|device| on(device, Task::Ops)));
    let [first, long] = [first, [Task::Ops, Task::Conformance]]
        .map(|tasks| tasks.map(|task| on(card, task)).to_vec());
    [first, further, long]
}

/// Fails if the device opens with a fallback, such as launching without graphs.
fn describe(device: &Device, adapter: Option<&Adapter>) -> Result<String> {
    if let Some(error) = &device.error {
        return Err(error.as_str().into());
    }
    let fallbacks = match adapter {
        Some(adapter) => adapter.open()?.fallbacks(),
        None => vec![],
    };
    let mut line = device.description.clone();
    line.extend(fallbacks.iter().map(|fallback| format!("; {fallback}")));
    if fallbacks.is_empty() {
        Ok(line)
    } else {
        Err(line.into())
    }
}

fn run(options: &Options) -> Result<bool> {
    let (start, allowed) = (Instant::now(), Duration::from_secs(options.seconds));
    let is_tiny = options.is_tiny;
    let session = Session {
        guanaco: options.guanaco.clone(),
        scratch: tempfile::tempdir()?,
        deadline: start + allowed,
    };
    let mut devices = devices::of_one_card(&session, options.device.as_deref(), is_tiny)?;
    if let Some(error) = &devices[0].error {
        return Err(error.as_str().into());
    }
    for peer in &options.peers {
        devices::assign_peer(&session, peer, &mut devices, is_tiny)?;
    }
    let mut run = Run {
        options,
        session,
        limits: None,
        rows: vec![],
        failed: vec![],
    };

    let adapters = adapters();
    let adapter_of = |device: &Device| adapters.iter().find(|own| own.name() == device.name);
    for device in &devices {
        run.record(device.name.clone(), describe(device, adapter_of(device)));
        let peer = device.peer.as_ref().map_or("none".into(), |peer| {
            format!("{} -dev {}", peer.program.display(), peer.device)
        });
        report(&format!("{} peer", device.name), Ok(peer));
    }
    devices.retain(|device| device.error.is_none());
    if let Some(adapter) = adapter_of(&devices[0]) {
        run.limits = Some(limits::measure(adapter, is_tiny)?);
    }
    let models = [layouts::llama, layouts::bolt, layouts::delta_net].map(|layout| layout(is_tiny));
    for model in &models {
        let [size, read] = [model.resident_bytes(0), model.decode_bytes(0)].map(|all| all / 1e9);
        let tiny = if is_tiny { "a tiny copy of " } else { "" };
        let line = format!(
            "{tiny}{}: {size:.3} GB, {read:.3} GB read per token",
            model.description
        );
        report(model.name, Ok(line));
    }

    let mut parts = plan(&devices, &models, if is_tiny { 64 } else { 32_768 });
    for parts in &mut parts {
        parts.retain(|part| options.selects(&part.name()));
    }
    if parts.iter().all(Vec::is_empty) {
        return Err("no part has the words of --only".into());
    }
    let [first, further, long] = parts;
    run.require(&first);
    // The long checks keep half of the time, and the measurements get what they leave.
    if !long.is_empty() {
        run.session.deadline = start + allowed / 2;
    }
    let rest = run.while_time_lasts(&further);
    run.session.deadline = start + allowed;
    run.require(&long);
    let rest = run.while_time_lasts(rest);

    if !run.rows.is_empty() {
        println!("\n{}\n{}\n", speed::HEADER, run.rows.join("\n"));
    }
    let rest = Vec::from_iter(rest.iter().map(|part| part.name()));
    for (title, names) in [("no time for", &rest), ("failed", &run.failed)] {
        if !names.is_empty() {
            report(title, Ok(names.join(", ")));
        }
    }
    report("time", Ok(format!("{} s", start.elapsed().as_secs())));
    Ok(run.failed.is_empty())
}

fn main() -> ExitCode {
    let Some(options) = Options::parse(std::env::args().skip(1)) else {
        eprintln!("{USAGE}");
        return ExitCode::from(2);
    };
    match run(&options).inspect_err(|error| eprintln!("check-card: {error}")) {
        Ok(true) => ExitCode::SUCCESS,
        _ => ExitCode::FAILURE,
    }
}
