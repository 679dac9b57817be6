//! Writes measurements in llama-bench's formats, a row at a time.

use std::io::{self, Write};
use std::time::Duration;

use guanaco_graph::DeviceKind;
use serde_json::{Value, json};

use super::args::{Setup, Test};
use super::traffic::{self, Rates};
use crate::cli::cache_type::cache_type_name;

const BUILD: &str = concat!("guanaco ", env!("CARGO_PKG_VERSION"));

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    Md,
    Json,
    Jsonl,
    Csv,
}

pub struct ModelInfo {
    pub path: String,
    /// The architecture and the commonest weight type.
    pub kind: String,
    pub bytes: usize,
    pub parameters: usize,
}

pub struct Measurement<'a> {
    pub model: &'a ModelInfo,
    pub placement: &'a guanaco_placement::Report,
    pub setup: &'a Setup,
    pub flash_attention: i32,
    pub traffic: Option<Rates>,
    pub threads: usize,
    pub test: Test,
    pub depth: usize,
    pub samples: Vec<Duration>,
}

impl Measurement<'_> {
    fn speeds(&self) -> Vec<f64> {
        let tokens = self.test.tokens() * self.setup.sequences;
        self.samples
            .iter()
            .map(|time| tokens as f64 / time.as_secs_f64())
            .collect()
    }

    fn record(&self) -> Value {
        let nanoseconds: Vec<_> = self
            .samples
            .iter()
            .map(|time| time.as_nanos() as u64)
            .collect();
        let (avg_ns, stddev_ns) =
            mean_and_deviation(&Vec::from_iter(nanoseconds.iter().map(|&ns| ns as f64)));
        let (avg_ts, stddev_ts) = mean_and_deviation(&self.speeds());
        let describe = |is_host: bool| {
            let shares = self
                .placement
                .shares
                .iter()
                .filter(|share| (share.kind == DeviceKind::Host) == is_host);
            Vec::from_iter(shares.map(|share| share.description.as_str())).join(", ")
        };
        let or =
            |value: &Option<String>, default: &str| value.as_deref().unwrap_or(default).to_owned();
        let number = |value: &Option<String>| {
            value
                .as_ref()
                .map_or(Some(0), |text| text.parse::<i64>().ok())
        };
        let rate = |field: fn(Rates) -> f64| self.traffic.map(field);
        json!({
            "build_commit": BUILD,
            "build_number": 0,
            "cpu_info": describe(true),
            "gpu_info": describe(false),
            "backends": self.placement.device_names(),
            "model_filename": self.model.path,
            "model_type": self.model.kind,
            "model_size": self.model.bytes,
            "model_n_params": self.model.parameters,
            "n_batch": self.setup.batch,
            "n_ubatch": self.setup.ubatch,
            "n_threads": self.threads,
            "n_parallel": self.setup.sequences,
            "type_k": cache_type_name(self.setup.key_type),
            "type_v": cache_type_name(self.setup.value_type),
            "n_gpu_layers": self.setup.gpu_layers,
            "n_cpu_moe": self.setup.cpu_moe,
            "split_mode": or(&self.setup.split_mode, "layer"),
            "main_gpu": number(&self.setup.main_gpu),
            "tensor_split": or(&self.setup.tensor_split, "0"),
            "tensor_buft_overrides": or(&self.setup.overrides, "none"),
            "fit_target": number(&self.setup.fit_target),
            "flash_attn": self.flash_attention,
            "devices": self.setup.device,
            "n_prompt": self.test.prompt,
            "n_gen": self.test.generated,
            "n_depth": self.depth,
            "dispatches_per_token": rate(|rates| rates.dispatches),
            "dispatches_per_layer": rate(|rates| rates.dispatches_per_layer),
            "submissions_per_token": rate(|rates| rates.submissions),
            "uploaded_bytes_per_token": rate(|rates| rates.uploaded_bytes),
            "downloaded_bytes_per_token": rate(|rates| rates.downloaded_bytes),
            "test_time": jiff::Timestamp::now().strftime("%Y-%m-%dT%H:%M:%SZ").to_string(),
            "avg_ns": avg_ns as u64,
            "stddev_ns": stddev_ns as u64,
            "avg_ts": avg_ts,
            "stddev_ts": stddev_ts,
            "samples_ns": nanoseconds,
            "samples_ts": self.speeds(),
        })
    }

    fn cells(&self, varied: &[&'static str]) -> Vec<Cell> {
        let (bytes, parameters) = (self.model.bytes as f64, self.model.parameters as f64);
        let (mebibytes, (mean, deviation)) = (
            bytes / f64::from(1 << 20),
            mean_and_deviation(&self.speeds()),
        );
        let size = if mebibytes < 1024.0 {
            format!("{mebibytes:.2} MiB")
        } else {
            format!("{:.2} GiB", mebibytes / 1024.0)
        };
        let parameters = if parameters < 1e9 {
            format!("{:.2} M", parameters / 1e6)
        } else {
            format!("{:.2} B", parameters / 1e9)
        };
        let mut cells = vec![
            Cell::left("model", 30, self.model.kind.clone()),
            Cell::right("size", 10, size),
            Cell::right("params", 10, parameters),
            Cell::left("backend", 10, self.placement.device_names()),
        ];
        let record = self.record();
        cells.extend(varied.iter().map(|&field| {
            let title = match field {
                "n_gpu_layers" => "ngl",
                "split_mode" => "sm",
                "tensor_split" => "ts",
                "tensor_buft_overrides" => "ot",
                "fit_target" => "fitt",
                "n_threads" => "threads",
                "flash_attn" => "fa",
                field => field,
            };
            Cell::right(
                title,
                title.len().max(3),
                plain(&record[field]).replace('|', "\\|"),
            )
        }));
        cells.push(Cell::right("test", 15, self.test.name(self.depth)));
        cells.push(Cell::right(
            "t/s",
            20,
            format!("{mean:.2} ± {deviation:.2}"),
        ));
        cells
    }
}

/// The sample standard deviation.
fn mean_and_deviation(values: &[f64]) -> (f64, f64) {
    let count = values.len() as f64;
    let mean = values.iter().sum::<f64>() / count;
    let squares: f64 = values.iter().map(|value| (value - mean).powi(2)).sum();
    (mean, (squares / (count - 1.0).max(1.0)).sqrt())
}

fn plain(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        value => value.to_string(),
    }
}

struct Cell {
    title: &'static str,
    width: usize,
    is_left_aligned: bool,
    text: String,
}

impl Cell {
    fn left(title: &'static str, width: usize, text: String) -> Self {
        Self {
            title,
            width,
            is_left_aligned: true,
            text,
        }
    }

    fn right(title: &'static str, width: usize, text: String) -> Self {
        Self {
            title,
            width,
            is_left_aligned: false,
            text,
        }
    }

    fn pad(&self, text: &str) -> String {
        let width = self.width;
        if self.is_left_aligned {
            format!("{text:<width$}")
        } else {
            format!("{text:>width$}")
        }
    }

    fn rule(&self) -> String {
        "-".repeat(self.width - 1) + if self.is_left_aligned { "-" } else { ":" }
    }
}

pub struct Report {
    format: Format,
    varied: Vec<&'static str>,
    out: Box<dyn Write>,
    has_rows: bool,
    /// Listed under the table.
    devices: Vec<String>,
    /// The rows of a second table.
    traffic: Vec<String>,
}

impl Report {
    pub fn new(format: Format, varied: Vec<&'static str>, out: Box<dyn Write>) -> Self {
        Self {
            format,
            varied,
            out,
            has_rows: false,
            devices: vec![],
            traffic: vec![],
        }
    }

    pub fn add(&mut self, measurement: &Measurement) -> io::Result<()> {
        let is_first = !std::mem::replace(&mut self.has_rows, true);
        let record = measurement.record();
        match self.format {
            Format::Md => {
                let placement = measurement.placement;
                for device in placement
                    .shares
                    .iter()
                    .map(|share| format!("{}: {}", share.device, share.description))
                {
                    if !self.devices.contains(&device) {
                        self.devices.push(device);
                    }
                }
                let test = measurement.test.name(measurement.depth);
                self.traffic.extend(
                    measurement
                        .traffic
                        .map(|rates| rates.row(&placement.device_names(), &test)),
                );
                let cells = measurement.cells(&self.varied);
                let mut line = |text: fn(&Cell) -> String| {
                    writeln!(
                        self.out,
                        "| {} |",
                        cells.iter().map(text).collect::<Vec<_>>().join(" | ")
                    )
                };
                if is_first {
                    line(|cell| cell.pad(cell.title))?;
                    line(Cell::rule)?;
                }
                line(|cell| cell.pad(&cell.text))?;
            }
            Format::Json => {
                let indented = format!("{record:#}").replace('\n', "\n  ");
                write!(
                    self.out,
                    "{}\n  {indented}",
                    if is_first { "[" } else { "," }
                )?;
            }
            Format::Jsonl => writeln!(self.out, "{record}")?,
            Format::Csv => {
                let fields = record
                    .as_object()
                    .into_iter()
                    .flatten()
                    .filter(|(_, value)| !value.is_array());
                let quote = |value| format!("\"{}\"", plain(value).replace('"', "\"\""));
                let (names, values): (Vec<_>, Vec<_>) =
                    fields.map(|(name, value)| (&**name, quote(value))).unzip();
                if is_first {
                    writeln!(self.out, "{}", names.join(","))?;
                }
                writeln!(self.out, "{}", values.join(","))?;
            }
        }
        self.out.flush()
    }

    pub fn finish(mut self) -> io::Result<()> {
        match self.format {
            Format::Md if self.has_rows => {
                if !self.traffic.is_empty() {
                    writeln!(
                        self.out,
                        "\n{}\n{}",
                        traffic::HEADER,
                        self.traffic.join("\n")
                    )?;
                }
                writeln!(self.out, "\n{}\nbuild: {BUILD}", self.devices.join("\n"))
            }
            Format::Json if self.has_rows => writeln!(self.out, "\n]"),
            _ => Ok(()),
        }
    }
}
