//! The CPU posing as an accelerator that refuses ops and gets lost.

mod driver;

use std::env;
use std::io::{self, Write};
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use guanaco_cpu::Cpu;
use guanaco_engine::{CacheOptions, Event, Request, Task};
use guanaco_graph::*;
use guanaco_placement::Devices;
use guanaco_runtime::load::{EngineSettings, OpenModel};
use guanaco_runtime::report::{collect_warnings, subscriber};
use guanaco_runtime::{LoadedModel, Models};
use guanaco_server::{Access, Settings};
use serde_json::json;

use crate::serve::harness::{Server, wait_until};
use crate::serve::requests::NATIVE;
use crate::support::fixture;

/// A step with this token loses the device.
const FATAL_TOKEN: u32 = 200;
const STATE_LIMIT: usize = 1 << 20;

struct StandIn {
    /// It refuses every node whose index is a multiple of this.
    refuses_every: Option<usize>,
}

impl Backend for StandIn {
    fn name(&self) -> &str {
        "Card0"
    }

    fn description(&self) -> String {
        "a stand-in".into()
    }

    fn kind(&self) -> DeviceKind {
        DeviceKind::Discrete
    }

    fn refusal(&self, _: &Graph, node: Value, _: &PlanOptions) -> Option<String> {
        self.refuses_every
            .filter(|&every| node.0.is_multiple_of(every))
            .map(|_| "no kernel".into())
    }

    fn compile(&self, graph: &Graph, options: &PlanOptions) -> Result<Box<dyn Plan>, DeviceError> {
        Ok(Box::new(Fragile(Cpu::new()?.compile(graph, options)?)))
    }
}

struct Fragile(Box<dyn Plan>);

type Done = Result<(), DeviceError>;

impl Forward for Fragile {
    fn submit<'plan: 'batch, 'batch>(
        &'plan mut self,
        batch: &'batch Batch,
    ) -> Result<PendingStep<'plan, 'batch>, DeviceError> {
        if batch.tokens.contains(&FATAL_TOKEN) {
            return Err(DeviceError::DeviceLost {
                device: "Card0".into(),
                reason: "it was unplugged".into(),
            });
        }
        self.0.submit(batch)
    }

    fn run_section(
        &mut self,
        batch: &Batch,
        section: usize,
        ports: &mut [Vec<f32>],
    ) -> Result<&[Option<Stage>], DeviceError> {
        self.0.run_section(batch, section, ports)
    }
}

impl Reporting for Fragile {}

impl StateStore for Fragile {
    fn copy_page(&mut self, pool: usize, from: u32, to: u32) -> Done {
        self.0.copy_page(pool, from, to)
    }

    fn copy_recurrent(&mut self, from: u32, to: u32) -> Done {
        self.0.copy_recurrent(from, to)
    }

    fn read_position(&mut self, pool: usize, page: u32, position: usize, out: &mut [f32]) -> Done {
        self.0.read_position(pool, page, position, out)
    }

    fn write_position(&mut self, pool: usize, page: u32, position: usize, values: &[f32]) -> Done {
        self.0.write_position(pool, page, position, values)
    }

    fn read_recurrent(&mut self, index: u32, out: &mut [f32]) -> Done {
        self.0.read_recurrent(index, out)
    }

    fn write_recurrent(&mut self, index: u32, values: &[f32]) -> Done {
        self.0.write_recurrent(index, values)
    }

    fn state_limit(&self) -> Option<usize> {
        Some(STATE_LIMIT)
    }

    fn page_bytes(&self, pool: usize) -> usize {
        self.0.page_bytes(pool)
    }

    fn recurrent_bytes(&self) -> usize {
        self.0.recurrent_bytes()
    }
}

fn devices(refuses_every: Option<usize>) -> Devices {
    Devices::new(
        vec![Arc::new(StandIn { refuses_every })],
        Arc::new(Cpu::new().unwrap()),
    )
}

fn settings(strict: bool) -> EngineSettings {
    let plan = PlanOptions {
        max_tokens: 9,
        threads: Some(1),
        guarded: true,
        ..PlanOptions::default()
    };
    EngineSettings {
        plan,
        context: Some(128),
        cache: CacheOptions::default(),
        strict,
    }
}

#[test]
fn the_cpu_gives_the_same_bits_however_a_model_is_cut() {
    let folders = ["", "../encoders"].map(|folder| std::fs::read_dir(fixture(folder)).unwrap());
    for folder in folders
        .into_iter()
        .flatten()
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.is_dir())
    {
        let (model, _) = OpenModel::open(&folder).unwrap();
        let logits = |refuses_every| {
            let (mut engine, _) = model
                .start(&devices(refuses_every), &settings(false))
                .unwrap();
            let (request, mut bits) = (Request::new((10..40).collect(), Task::Prefill), vec![]);
            let keep = |event: Event| {
                if let Event::Logits { logits, .. } = event {
                    bits.extend(logits.iter().map(|logit| logit.to_bits()));
                }
                ControlFlow::Continue(())
            };
            engine
                .run(
                    Request {
                        logits_from: Some(20),
                        ..request
                    },
                    keep,
                )
                .unwrap();
            bits
        };
        let whole = logits(None);
        assert!(!whole.is_empty());
        [2, 3, 7]
            .into_iter()
            .for_each(|every| assert!(logits(Some(every)) == whole, "{folder:?}, {every}"));
    }
}

#[test]
fn a_context_is_cut_to_what_the_device_holds_unless_it_was_chosen() {
    let (mut model, _) = OpenModel::open(&fixture("llama")).unwrap();
    model.context_length = 1 << 20;
    let mut devices = devices(None);
    devices.options.fit_context = 64;
    let start = |context| {
        let ((engine, _), notices) = collect_warnings(|| {
            model
                .start(
                    &devices,
                    &EngineSettings {
                        context,
                        ..settings(true)
                    },
                )
                .unwrap()
        });
        (
            engine.limits().context,
            engine.plan().page_bytes(0),
            notices.concat(),
        )
    };
    let (context, page_bytes, notice) = start(None);
    assert_eq!(
        context,
        STATE_LIMIT / page_bytes * guanaco_graph::PAGE_TOKENS
    );
    assert!(
        notice.starts_with(&format!("the context is {context} of")),
        "{notice}"
    );
    assert_eq!(start(Some(context)).2, "");
    let (chosen, _, notice) = start(Some(context + 1));
    assert!(
        chosen == context + 1 && notice.contains("may not fit on Card0"),
        "{notice}"
    );
}

#[test]
fn a_refusal_is_reported_once_and_strict_mode_refuses_it() {
    let (model, _) = OpenModel::open(&fixture("llama")).unwrap();
    let devices = devices(Some(usize::MAX));
    let ((engine, _), notices) =
        collect_warnings(|| model.start(&devices, &settings(false)).unwrap());
    assert!(
        notices.len() == 1
            && notices[0].starts_with("fallback: the CPU runs 1 Embed of the embedding"),
        "{notices:?}"
    );
    assert_eq!(
        (engine.plan().fallbacks().len(), engine.limits().state_bytes),
        (1, STATE_LIMIT)
    );
    let error = model
        .start(&devices, &settings(true))
        .err()
        .unwrap()
        .to_string();
    assert!(
        error.starts_with("strict mode refuses") && error.ends_with("Card0 refuses it: no kernel"),
        "{error}"
    );
}

fn load_on_the_stand_in(path: &Path) -> LoadedModel {
    let (model, contents) = OpenModel::open(path).unwrap();
    let mut loaded = LoadedModel::load(&model, contents, &devices(None), &settings(true)).unwrap();
    loaded.engine.engine_mut().set_slots(2);
    loaded.defaults.max_tokens = Some(1);
    loaded
}

/// The device is there whenever `plug` is.
fn serve_on_the_stand_in(plug: PathBuf) {
    // The parent reads this log. `eprintln!` would be captured by the test harness.
    let log = subscriber(
        |_| true,
        |event, text| {
            let _ = writeln!(
                io::stderr(),
                "{}: {text}",
                event.level().as_str().to_lowercase()
            );
        },
    );
    tracing::dispatcher::set_global_default(log).unwrap();
    let settings = Settings {
        host: "127.0.0.1".into(),
        port: 0,
        prefix: String::new(),
        access: Access::default(),
        has_page: false,
        has_slots: false,
        has_metrics: false,
        slot_folder: None,
        max_queue: 1,
        request_memory: 1 << 30,
        memory_left: || None,
        timeout: Duration::from_secs(300),
        ping_interval: None,
        sleep_after: None,
    };
    let load = move || match plug.exists() {
        true => Ok(load_on_the_stand_in(&fixture("llama"))),
        false => Err("there is no Card0".into()),
    };
    guanaco_server::serve(settings, Models::One(Box::new(load))).unwrap();
}

#[test]
fn a_lost_device_fails_its_requests_and_is_opened_again() {
    // A server takes over its process's signals, so this test runs again in another process to be
    // the server.
    const PLUG: &str = "GUANACO_TEST_PLUG";
    if let Some(plug) = env::var_os(PLUG) {
        return serve_on_the_stand_in(plug.into());
    }
    let plug = tempfile::tempdir().unwrap();
    let mut command = Command::new(env::current_exe().unwrap());
    command
        .arg("stand_in::a_lost_device")
        .env(PLUG, plug.path())
        .stdout(std::process::Stdio::null());
    let mut server = Server::spawn(&mut command).ready();
    let ask = |token: u32| server.post(NATIVE, &json!({"prompt": [5, token], "seed": 1}));
    let before = ask(6).ok();
    server.get("/health").ok();
    std::fs::remove_dir(&plug).unwrap();
    ask(FATAL_TOKEN).refusal(503, "Card0 stopped working: it was unplugged");
    ask(6).refusal(503, "there is no Card0");
    server.get("/health").refusal(503, "there is no Card0");
    std::fs::create_dir(&plug).unwrap();
    wait_until("it is back", || server.get("/health").status == 200);
    assert_eq!(ask(6).ok()["content"], before["content"]);
    server.wait_for_log("error: Card0 stopped working");
}
