//! The flags that say which devices a model runs on.
//!
//! Their values are read only once the devices are known. A launch line that was written for a GPU
//! then still works on a machine without one.

use std::collections::BTreeSet;
use std::sync::{Mutex, PoisonError};

use anyhow::Result;
use clap::builder::FalseyValueParser;
use guanaco_placement::{Devices, Layers, Override, PlacementOptions};
use guanaco_runtime::load::{find_device, select_devices};
use guanaco_runtime::report::NOTE;
use tracing::warn;

use super::Usage;
use super::openvino_args::OpenVinoArgs;
use super::toggle::parse_bool;

#[derive(Clone, Default, clap::Args)]
#[command(about = None)]
pub struct DeviceArgs {
    /// Comma-separated devices to run on; `guanaco devices` lists them [default: the best]
    #[arg(long, alias = "dev", env = "LLAMA_ARG_DEVICE", value_name = "NAMES")]
    pub device: Option<String>,
    /// Layers to offload to those devices, from the output head backwards: a count, all or auto
    /// [default: auto]
    #[arg(long, aliases = ["ngl", "gpu-layers"], env = "LLAMA_ARG_N_GPU_LAYERS", value_name = "N")]
    pub n_gpu_layers: Option<String>,
    /// Run all experts on the CPU
    #[arg(long, alias = "cmoe", env = "LLAMA_ARG_CPU_MOE", value_parser = FalseyValueParser::new())]
    pub cpu_moe: bool,
    /// Run the experts of the first N layers on the CPU
    #[arg(long, alias = "ncmoe", env = "LLAMA_ARG_N_CPU_MOE", value_name = "N")]
    pub n_cpu_moe: Option<String>,
    /// Run the dense feed-forward weights of the first N layers on the CPU
    #[arg(long, alias = "ncffn", env = "LLAMA_ARG_N_CPU_FFN", value_name = "N")]
    pub n_cpu_ffn: Option<String>,
    /// Put tensors whose names match on a device; may be repeated or comma-separated
    #[arg(
        long,
        alias = "ot",
        env = "LLAMA_ARG_OVERRIDE_TENSOR",
        value_name = "REGEX=DEVICE"
    )]
    #[arg(value_delimiter = ',')]
    pub override_tensor: Vec<String>,
    /// Each device's share of the layers, such as 3,1 [default: by free memory]
    #[arg(
        long,
        alias = "ts",
        env = "LLAMA_ARG_TENSOR_SPLIT",
        value_name = "PARTS"
    )]
    pub tensor_split: Option<String>,
    /// layer, or none for one device only [default: layer]
    #[arg(long, alias = "sm", env = "LLAMA_ARG_SPLIT_MODE", value_name = "MODE")]
    pub split_mode: Option<String>,
    /// The device to use with -sm none, counted from 0
    #[arg(long, alias = "mg", env = "LLAMA_ARG_MAIN_GPU", value_name = "N")]
    pub main_gpu: Option<String>,
    /// Whether layers that do not fit in device memory move to the CPU: on or off [default: on]
    #[arg(long, env = "LLAMA_ARG_FIT", value_name = "ON")]
    pub fit: Option<String>,
    /// Memory that --fit leaves free on each device [default: an eighth, up to 1024]
    #[arg(long, alias = "fitt", env = "LLAMA_ARG_FIT_TARGET", value_name = "MIB")]
    pub fit_target: Option<String>,
    /// The context size that --fit reserves memory for, unless -c is given [default: 4096]
    #[arg(long, alias = "fitc", env = "LLAMA_ARG_FIT_CTX", value_name = "N")]
    pub fit_ctx: Option<String>,
    #[command(flatten)]
    pub openvino: OpenVinoArgs,
}

type Parsed<T> = Result<T, String>;

impl DeviceArgs {
    pub fn open(&self) -> Result<Devices> {
        self.openvino.adopt();
        let wants_none =
            self.n_gpu_layers.as_deref() == Some("0") && self.override_tensor.is_empty();
        let is_chosen = self
            .device
            .as_ref()
            .is_none_or(|name| name.eq_ignore_ascii_case("auto"));
        let mut devices = select_devices(if wants_none && is_chosen {
            Some("CPU")
        } else {
            self.device.as_deref()
        })?;
        self.apply(&mut devices)?;
        Ok(devices)
    }

    pub fn apply(&self, devices: &mut Devices) -> Result<(), Usage> {
        let flags = Flags::new(devices);
        match flags.read("split-mode", &self.split_mode, split_mode)? {
            Some(SplitMode::None) => {
                let keep = |text: &str| {
                    devices
                        .keep_only(count(text)?)
                        .map_err(|error| error.to_string())
                };
                flags.read(
                    "main-gpu",
                    &self.main_gpu.clone().or(Some("0".into())),
                    keep,
                )?;
            }
            mode => {
                if mode == Some(SplitMode::WithinLayers) {
                    log_ignored(
                        "split-mode",
                        "a model is split between layers, and never within one",
                    );
                }
                if flags.read("main-gpu", &self.main_gpu, count)?.is_some() {
                    log_ignored("main-gpu", "it chooses the device for -sm none");
                }
            }
        }
        let mut overrides = vec![];
        for text in &self.override_tensor {
            overrides
                .extend(flags.read("override-tensor", &Some(text), |text| rule(text, devices))?);
        }
        if let Some(layers @ 1..) = flags.read("n-cpu-ffn", &self.n_cpu_ffn, count)? {
            // No model has more layers, and the pattern must stay small.
            let numbers =
                Vec::from_iter((0..layers.min(1024)).map(|layer| layer.to_string())).join("|");
            let text = format!(r"blk\.({numbers})\.ffn_(up|down|gate)\.=CPU");
            overrides.push(rule(&text, devices).map_err(Usage)?);
        }
        let asked_layers = self
            .n_gpu_layers
            .as_ref()
            .filter(|text| *text != "0" || !flags.is_cpu_alone);
        let all_experts = flags.read("cpu-moe", &self.cpu_moe.then_some(""), |_| Ok(usize::MAX))?;
        let defaults = PlacementOptions::default();
        devices.options = PlacementOptions {
            layers: flags
                .read("n-gpu-layers", &asked_layers, layers)?
                .unwrap_or_default(),
            cpu_experts: all_experts
                .or(flags.read("n-cpu-moe", &self.n_cpu_moe, count)?)
                .unwrap_or(0),
            overrides,
            split: flags
                .read("tensor-split", &self.tensor_split, |text| list(text, part))?
                .unwrap_or_default(),
            fit: flags
                .read("fit", &self.fit, switch)?
                .unwrap_or(defaults.fit),
            margins: flags
                .read("fit-target", &self.fit_target, |text| list(text, mebibytes))?
                .unwrap_or_default(),
            fit_context: flags
                .read("fit-ctx", &self.fit_ctx, count)?
                .unwrap_or(defaults.fit_context),
        };
        for name in self.openvino.ignored_flags(devices) {
            log_ignored(name, "the model is on no OpenVINO device");
        }
        let targets = devices.targets().len();
        if devices
            .options
            .split
            .iter()
            .skip(targets)
            .any(|&part| part > 0.0)
        {
            log_ignored(
                "tensor-split",
                &format!("there is no device for its parts after the first {targets}"),
            );
        }
        Ok(())
    }
}

pub struct Flags {
    is_cpu_alone: bool,
    has_accelerator: bool,
}

impl Flags {
    pub fn new(devices: &Devices) -> Self {
        Self {
            is_cpu_alone: devices.is_cpu_alone(),
            has_accelerator: devices.has_accelerator(),
        }
    }

    pub fn read<T>(
        &self,
        name: &str,
        value: &Option<impl AsRef<str>>,
        parse: impl FnOnce(&str) -> Parsed<T>,
    ) -> Result<Option<T>, Usage> {
        let Some(text) = value.as_ref().map(AsRef::as_ref) else {
            return Ok(None);
        };
        let parsed = if self.is_cpu_alone {
            Err("only the CPU is in use".into())
        } else {
            parse(text)
        };
        match parsed {
            Ok(value) => Ok(Some(value)),
            Err(problem) if self.has_accelerator => {
                Err(Usage(format!("--{name} {text}: {problem}")))
            }
            Err(problem) => {
                log_ignored(name, &problem);
                Ok(None)
            }
        }
    }
}

/// Logs each line once, although `bench` and `serve` open their devices many times.
fn log_ignored(name: &str, reason: &str) {
    static LOGGED: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    let line = format!("note: --{name} has no effect: {reason}");
    if LOGGED
        .lock()
        .unwrap_or_else(PoisonError::into_inner)
        .insert(line.clone())
    {
        warn!(target: NOTE, "{line}");
    }
}

#[derive(PartialEq)]
enum SplitMode {
    None,
    Layer,
    WithinLayers,
}

fn split_mode(text: &str) -> Parsed<SplitMode> {
    match text {
        "none" => Ok(SplitMode::None),
        "layer" => Ok(SplitMode::Layer),
        "row" | "tensor" => Ok(SplitMode::WithinLayers),
        _ => Err("expected layer or none".into()),
    }
}

pub fn layers(text: &str) -> Parsed<Layers> {
    match text {
        "auto" | "-1" => Ok(Layers::Auto),
        "all" => Ok(Layers::All),
        _ if text.parse::<i64>().is_ok_and(|count| count < -1) => Ok(Layers::All),
        _ => text
            .parse()
            .map(Layers::Count)
            .map_err(|_| "expected a count, all or auto".into()),
    }
}

fn count(text: &str) -> Parsed<usize> {
    text.trim()
        .parse()
        .map_err(|_| "expected a whole number from 0 up".into())
}

fn mebibytes(text: &str) -> Parsed<u64> {
    Ok((count(text)? as u64).saturating_mul(1 << 20))
}

fn part(text: &str) -> Parsed<f64> {
    let part = text
        .trim()
        .parse()
        .ok()
        .filter(|part| (0.0..=1e15).contains(part));
    part.ok_or("expected numbers from 0 up, as in 3,1".into())
}

fn switch(text: &str) -> Parsed<bool> {
    parse_bool(text).ok_or("expected on or off".into())
}

fn list<T>(text: &str, parse: fn(&str) -> Parsed<T>) -> Parsed<Vec<T>> {
    text.split([',', '/']).map(parse).collect()
}

/// Opens the rule's device if need be.
fn rule(text: &str, devices: &mut Devices) -> Parsed<Override> {
    let (pattern, name) = text.rsplit_once('=').ok_or("expected REGEX=DEVICE")?;
    // llama.cpp names buffer types here, and these are the CPU's.
    let name = if name.ends_with("_Host") || name.starts_with("CPU_") {
        "CPU"
    } else {
        name
    };
    let device = match devices.position(name) {
        Some(device) => device,
        None => {
            let found = find_device(name).map_err(|error| error.to_string())?;
            devices.add((found.open)().map_err(|error| error.to_string())?.into())
        }
    };
    Override::new(pattern, device).map_err(|error| error.to_string())
}
