//! llama-bench's flags, and the combinations of settings that they expand to.

use std::path::PathBuf;
use std::str::FromStr;

use guanaco_graph::CacheType;

use super::report::Format;
use crate::cli::cache_type::CacheChoice;
use crate::cli::device_args::DeviceArgs;
use crate::cli::engine_args::positive;
use crate::cli::model_args::HubArgs;
use crate::cli::openvino_args::OpenVinoArgs;
use crate::cli::toggle::when;

const MAX_RANGE_VALUES: usize = 4096;
/// Keeps a mistyped count from asking for more memory than there is.
const MAX_COUNT: usize = 1 << 24;

#[derive(clap::Args)]
#[command(
    after_help = "Settings take comma lists, and counts take ranges: 1-4, 0-1024+256, 64-512*2. \
    Every combination is measured."
)]
pub struct Args {
    /// GGUF files or checkpoint folders
    #[arg(
        short,
        long,
        value_name = "PATH",
        value_delimiter = ',',
        help_heading = "Model"
    )]
    pub model: Vec<PathBuf>,
    /// Repositories on the Hugging Face hub
    #[arg(long, aliases = ["hf", "hfr"], value_name = "REPO[:QUANT]", value_delimiter = ',')]
    #[arg(help_heading = "Model")]
    pub hf_repo: Vec<String>,
    #[command(flatten)]
    pub hub: HubArgs,

    /// Prompt tokens to prefill; 0 skips the test
    #[arg(
        short = 'p',
        long,
        value_name = "N",
        value_delimiter = ',',
        default_value = "512"
    )]
    n_prompt: Vec<Counts>,
    /// Tokens to decode; 0 skips the test
    #[arg(
        short = 'n',
        long,
        value_name = "N",
        value_delimiter = ',',
        default_value = "128"
    )]
    n_gen: Vec<Counts>,
    /// Prefill followed by decode, timed together
    #[arg(long, alias = "pg", value_name = "PP,TG")]
    prompt_gen: Vec<Test>,
    /// Tokens already in the KV cache when a test begins
    #[arg(
        short = 'd',
        long,
        value_name = "N",
        value_delimiter = ',',
        default_value = "0"
    )]
    n_depth: Vec<Counts>,
    /// Sequences to run in parallel; the speed is their total
    #[arg(long, aliases = ["npl", "np"], value_name = "N", value_delimiter = ',', default_value = "1")]
    #[arg(value_parser = sizes)]
    parallel: Vec<Counts>,

    /// Devices to run on; separate those that share a model with slashes
    #[arg(
        long,
        alias = "dev",
        value_name = "NAME",
        value_delimiter = ',',
        default_value = "auto"
    )]
    device: Vec<String>,
    /// Layers to offload; -1 is as many as fit
    #[arg(
        long,
        alias = "ngl",
        value_name = "N",
        value_delimiter = ',',
        default_value = "-1"
    )]
    #[arg(value_parser = layers)]
    n_gpu_layers: Vec<Layers>,
    /// Layers whose experts run on the CPU
    #[arg(
        long,
        alias = "ncmoe",
        value_name = "N",
        value_delimiter = ',',
        default_value = "0"
    )]
    n_cpu_moe: Vec<Counts>,
    /// Each device's share of the layers, such as 3/1
    #[arg(long, alias = "ts", value_name = "PARTS", value_delimiter = ',')]
    tensor_split: Vec<String>,
    /// Put matching tensors on a device; separate rules that apply together with semicolons
    #[arg(long, alias = "ot", value_name = "REGEX=DEVICE", value_delimiter = ',')]
    override_tensor: Vec<String>,
    /// layer, or none for one device only
    #[arg(long, alias = "sm", value_name = "MODE", value_delimiter = ',')]
    split_mode: Vec<String>,
    /// The device to use with -sm none
    #[arg(long, alias = "mg", value_name = "N", value_delimiter = ',')]
    main_gpu: Vec<String>,
    /// Memory to leave free on each device
    #[arg(long, alias = "fitt", value_name = "MIB", value_delimiter = ',')]
    fit_target: Vec<String>,
    #[command(flatten)]
    openvino: OpenVinoArgs,
    /// Print the devices and exit
    #[arg(long)]
    pub list_devices: bool,
    /// Number of CPU threads; 0 is automatic
    #[arg(
        short,
        long,
        value_name = "N",
        value_delimiter = ',',
        default_value = "0"
    )]
    threads: Vec<Counts>,
    /// Micro-batch size: the maximum number of tokens in one forward pass
    #[arg(
        long,
        alias = "ub",
        value_name = "N",
        value_delimiter = ',',
        default_value = "512"
    )]
    #[arg(value_parser = sizes)]
    ubatch_size: Vec<Counts>,
    /// Batch size; a forward pass takes the smaller of this and -ub
    #[arg(short, long, value_name = "N", value_delimiter = ',', default_value = "2048", value_parser = sizes)]
    batch_size: Vec<Counts>,
    /// KV cache type for K: f32, f16, q8_0 or q4_0. bf16 falls back to f32, and q4_1, iq4_nl, q5_0
    /// and q5_1 to q8_0
    #[arg(
        long,
        alias = "ctk",
        value_name = "TYPE",
        value_delimiter = ',',
        default_value = "f16"
    )]
    #[arg(value_parser = CacheChoice::parse)]
    cache_type_k: Vec<CacheChoice>,
    /// KV cache type for V
    #[arg(
        long,
        alias = "ctv",
        value_name = "TYPE",
        value_delimiter = ',',
        default_value = "f16"
    )]
    #[arg(value_parser = CacheChoice::parse)]
    cache_type_v: Vec<CacheChoice>,
    /// Treat any fallback, such as an op that runs on the CPU, as an error
    #[arg(long)]
    pub strict: bool,

    /// Timed runs of each test
    #[arg(short, long, value_name = "N", default_value = "5", value_parser = positive)]
    pub repetitions: usize,
    /// Skip the untimed run before each test
    #[arg(long)]
    pub no_warmup: bool,
    /// Seconds to wait before each test
    #[arg(long, value_name = "SECONDS", default_value_t = 0)]
    pub delay: u64,
    /// The format of the results on stdout
    #[arg(short, long, value_name = "FORMAT", default_value = "md")]
    pub output: Format,
    /// Also write the results to stderr, in this format
    #[arg(long, alias = "oe", value_name = "FORMAT")]
    pub output_err: Option<Format>,
    /// Name each test on stderr as it begins
    #[arg(long, short_alias = 'v', alias = "verbose")]
    pub progress: bool,
    /// After each test, print the time of each op to stderr
    #[arg(long)]
    pub profile: bool,

    // This changes nothing, but scripts expect a row for each value.
    #[arg(
        long,
        alias = "fa",
        hide = true,
        value_delimiter = ',',
        default_value = "auto"
    )]
    #[arg(value_parser = flash_attention)]
    flash_attn: Vec<i32>,
}

/// One combination of settings.
#[derive(Clone, Default)]
pub struct Setup {
    pub device: String,
    pub gpu_layers: i64,
    pub cpu_moe: usize,
    pub tensor_split: Option<String>,
    pub overrides: Option<String>,
    pub split_mode: Option<String>,
    pub main_gpu: Option<String>,
    pub fit_target: Option<String>,
    pub openvino: OpenVinoArgs,
    pub batch: usize,
    pub ubatch: usize,
    pub key_type: CacheType,
    pub value_type: CacheType,
    pub threads: usize,
    pub sequences: usize,
}

impl Setup {
    pub fn device_args(&self) -> DeviceArgs {
        let mut openvino = self.openvino.clone();
        openvino.tune_for(self.sequences, false, [self.key_type, self.value_type]);
        DeviceArgs {
            device: Some(self.device.replace('/', ",")),
            n_gpu_layers: (self.gpu_layers != -1).then(|| self.gpu_layers.to_string()),
            n_cpu_moe: (self.cpu_moe > 0).then(|| self.cpu_moe.to_string()),
            override_tensor: self
                .overrides
                .iter()
                .flat_map(|rules| rules.split(';'))
                .map(Into::into)
                .collect(),
            tensor_split: self
                .tensor_split
                .as_ref()
                .map(|parts| parts.replace(';', "/")),
            split_mode: self.split_mode.clone(),
            main_gpu: self.main_gpu.clone(),
            fit_target: self.fit_target.clone(),
            openvino,
            ..DeviceArgs::default()
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Test {
    pub prompt: usize,
    pub generated: usize,
}

impl Args {
    pub fn setups(&self) -> Vec<Setup> {
        let base = Setup {
            openvino: self.openvino.clone(),
            ..Setup::default()
        };
        let all = vary(vec![base], &self.device, |setup, device| {
            setup.device = device
        });
        let all = vary(all, &self.n_gpu_layers.concat(), |setup, count| {
            setup.gpu_layers = count
        });
        let all = vary(all, &flat(&self.n_cpu_moe), |setup, count| {
            setup.cpu_moe = count
        });
        let all = vary(all, &given(&self.split_mode), |setup, mode| {
            setup.split_mode = mode
        });
        let all = vary(all, &given(&self.main_gpu), |setup, index| {
            setup.main_gpu = index
        });
        let all = vary(all, &given(&self.tensor_split), |setup, parts| {
            setup.tensor_split = parts
        });
        let all = vary(all, &given(&self.override_tensor), |setup, rules| {
            setup.overrides = rules
        });
        let all = vary(all, &given(&self.fit_target), |setup, size| {
            setup.fit_target = size
        });
        let all = vary(all, &flat(&self.batch_size), |setup, size| {
            setup.batch = size
        });
        let all = vary(all, &flat(&self.ubatch_size), |setup, size| {
            setup.ubatch = size
        });
        let all = vary(all, &self.cache_type_k, |setup, choice| {
            setup.key_type = choice.ty
        });
        let all = vary(all, &self.cache_type_v, |setup, choice| {
            setup.value_type = choice.ty
        });
        let all = vary(all, &flat(&self.threads), |setup, count| {
            setup.threads = count
        });
        vary(all, &flat(&self.parallel), |setup, count| {
            setup.sequences = count
        })
    }

    pub fn flash_attention_modes(&self) -> &[i32] {
        &self.flash_attn
    }

    pub fn depths(&self) -> Vec<usize> {
        flat(&self.n_depth)
    }

    pub fn tests(&self) -> Vec<Test> {
        let prompts = flat(&self.n_prompt).into_iter().map(|prompt| Test {
            prompt,
            generated: 0,
        });
        let decodes = flat(&self.n_gen).into_iter().map(|generated| Test {
            prompt: 0,
            generated,
        });
        prompts
            .chain(decodes)
            .chain(self.prompt_gen.iter().copied())
            .filter(|test| test.tokens() > 0)
            .collect()
    }

    /// The settings that get a column in the table, by their field names: those that are not at
    /// their default.
    pub fn varied(&self) -> Vec<&'static str> {
        let is_f16 =
            |choices: &[CacheChoice]| choices.iter().map(|choice| choice.ty).eq([CacheType::F16]);
        let fields = [
            ("n_gpu_layers", self.n_gpu_layers.concat() != [-1]),
            ("n_cpu_moe", flat(&self.n_cpu_moe) != [0]),
            ("split_mode", !self.split_mode.is_empty()),
            ("main_gpu", !self.main_gpu.is_empty()),
            ("tensor_split", !self.tensor_split.is_empty()),
            ("tensor_buft_overrides", !self.override_tensor.is_empty()),
            ("fit_target", !self.fit_target.is_empty()),
            ("n_threads", true),
            ("n_parallel", flat(&self.parallel) != [1]),
            ("n_batch", flat(&self.batch_size) != [2048]),
            ("n_ubatch", flat(&self.ubatch_size) != [512]),
            ("type_k", !is_f16(&self.cache_type_k)),
            ("type_v", !is_f16(&self.cache_type_v)),
            ("flash_attn", self.flash_attn != [-1]),
        ];
        fields
            .into_iter()
            .filter_map(|(name, varied)| varied.then_some(name))
            .collect()
    }
}

/// Reads `-fa` as llama-bench reports it: 1 for on, 0 for off, -1 for auto.
fn flash_attention(text: &str) -> Result<i32, &'static str> {
    Ok(when(text)?.map_or(-1, i32::from))
}

/// Each of `bases` with each of `values`.
fn vary<B: Clone, T: Clone>(bases: Vec<B>, values: &[T], set: impl Fn(&mut B, T)) -> Vec<B> {
    let pairs = bases
        .iter()
        .flat_map(|base| values.iter().map(|value| (base.clone(), value.clone())));
    let varied = pairs.map(|(mut base, value)| {
        set(&mut base, value);
        base
    });
    varied.collect()
}

/// The values of a flag that has no default.
fn given(values: &[String]) -> Vec<Option<String>> {
    if values.is_empty() {
        vec![None]
    } else {
        values.iter().cloned().map(Some).collect()
    }
}

fn flat(lists: &[Counts]) -> Vec<usize> {
    lists.iter().flat_map(|counts| &counts.0).copied().collect()
}

fn count(text: &str) -> Result<usize, String> {
    let count = text.trim().parse().ok().filter(|&count| count <= MAX_COUNT);
    count.ok_or_else(|| format!("'{text}' is not a whole number from 0 to {MAX_COUNT}"))
}

/// `N`, `FIRST-LAST`, `FIRST-LAST+STEP` or `FIRST-LAST*FACTOR`.
#[derive(Clone, Debug)]
struct Counts(Vec<usize>);

impl FromStr for Counts {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let Some((first, rest)) = text.split_once('-').filter(|(first, _)| !first.is_empty())
        else {
            return Ok(Self(vec![count(text)?]));
        };
        let (last, factor, step) = match (rest.split_once('*'), rest.split_once('+')) {
            (Some((last, factor)), _) => (last, count(factor)?, 0),
            (None, Some((last, step))) => (last, 1, count(step)?),
            (None, None) => (rest, 1, 1),
        };
        let (first, last) = (count(first)?, count(last)?);
        let next = |value: usize| value.saturating_mul(factor).saturating_add(step);
        if first > last || next(first) <= first {
            return Err("a range must rise".into());
        }
        let values = std::iter::successors(Some(first), |&value| Some(next(value)));
        let values: Vec<_> = values
            .take_while(|&value| value <= last)
            .take(MAX_RANGE_VALUES + 1)
            .collect();
        if values.len() > MAX_RANGE_VALUES {
            return Err(format!(
                "a range may have at most {MAX_RANGE_VALUES} values"
            ));
        }
        Ok(Self(values))
    }
}

fn sizes(text: &str) -> Result<Counts, String> {
    let counts: Counts = text.parse()?;
    if counts.0.contains(&0) {
        Err("a step needs at least one token".into())
    } else {
        Ok(counts)
    }
}

/// An alias, so that clap takes one value to be a whole list.
type Layers = Vec<i64>;

fn layers(text: &str) -> Result<Layers, String> {
    match text {
        "-1" | "auto" => Ok(vec![-1]),
        "-2" | "all" => Ok(vec![-2]),
        _ => Ok(text
            .parse::<Counts>()?
            .0
            .into_iter()
            .map(|count| count as i64)
            .collect()),
    }
}

impl Test {
    pub fn tokens(self) -> usize {
        self.prompt + self.generated
    }

    pub fn name(self, depth: usize) -> String {
        let name = match self {
            Self {
                prompt,
                generated: 0,
            } => format!("pp{prompt}"),
            Self {
                prompt: 0,
                generated,
            } => format!("tg{generated}"),
            Self { prompt, generated } => format!("pp{prompt}+tg{generated}"),
        };
        if depth == 0 {
            name
        } else {
            format!("{name} @ d{depth}")
        }
    }
}

impl FromStr for Test {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (prompt, generated) = text
            .split_once(',')
            .ok_or("expected two counts, as in 512,128")?;
        Ok(Self {
            prompt: count(prompt)?,
            generated: count(generated)?,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_expand() {
        let expand = |text: &str| text.parse::<Counts>().map(|counts| counts.0).ok();
        assert_eq!(expand("7"), Some(vec![7]));
        assert_eq!(expand("1-3"), Some(vec![1, 2, 3]));
        assert_eq!(expand("0-10+4"), Some(vec![0, 4, 8]));
        assert_eq!(expand("2-16*2"), Some(vec![2, 4, 8, 16]));
        for bad in [
            "",
            "-1",
            "3-1",
            "0-8*2",
            "1-8*1",
            "1-8+0",
            "1-",
            "0-9999999",
            "99999999999",
        ] {
            assert_eq!(expand(bad), None, "{bad}");
        }
    }
}
