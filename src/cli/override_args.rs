//! The flags that override a model's metadata.

use std::path::Path;

use anyhow::{Result, anyhow};
use guanaco_gguf::{Contents, Metadata, Value};
use guanaco_runtime::load::{OpenModel, ignored_keys};
use guanaco_runtime::report::warning;

use crate::cli::quantize::key_and_value;

const KEY_FLAG: &str = "--override-kv";

/// As in llama.cpp, a number that is not above zero leaves the model's own.
#[derive(clap::Args)]
#[command(about = None, next_help_heading = "Overrides")]
pub struct OverrideArgs {
    /// Override a metadata key; TYPE is int, float, bool or str
    #[arg(long, value_name = "KEY=TYPE:VALUE", value_delimiter = ',', value_parser = key_and_value)]
    override_kv: Vec<(String, Value)>,
    /// RoPE scaling method
    #[arg(long, env = "LLAMA_ARG_ROPE_SCALING_TYPE", value_name = "KIND")]
    #[arg(value_parser = ["none", "linear", "yarn"])]
    rope_scaling: Option<String>,
    /// RoPE context scaling factor
    #[arg(long, env = "LLAMA_ARG_ROPE_SCALE", value_name = "X")]
    rope_scale: Option<f32>,
    /// The inverse of --rope-scale
    #[arg(long, env = "LLAMA_ARG_ROPE_FREQ_SCALE", value_name = "X")]
    rope_freq_scale: Option<f32>,
    /// RoPE base frequency
    #[arg(long, env = "LLAMA_ARG_ROPE_FREQ_BASE", value_name = "X")]
    rope_freq_base: Option<f32>,
    /// YaRN: the model's original context size
    #[arg(long, env = "LLAMA_ARG_YARN_ORIG_CTX", value_name = "N")]
    yarn_orig_ctx: Option<u32>,
    /// YaRN: extrapolation mix factor; only 1 is supported
    #[arg(long, env = "LLAMA_ARG_YARN_EXT_FACTOR", value_name = "X")]
    yarn_ext_factor: Option<f32>,
    /// YaRN: attention magnitude factor
    #[arg(long, env = "LLAMA_ARG_YARN_ATTN_FACTOR", value_name = "X")]
    yarn_attn_factor: Option<f32>,
    /// YaRN: dimensions with fewer rotations over the original context are fully interpolated
    #[arg(long, env = "LLAMA_ARG_YARN_BETA_SLOW", value_name = "X")]
    yarn_beta_slow: Option<f32>,
    /// YaRN: dimensions with more rotations over the original context are not interpolated
    #[arg(long, env = "LLAMA_ARG_YARN_BETA_FAST", value_name = "X")]
    yarn_beta_fast: Option<f32>,
    /// Set for `--models-dir`, where a flag that one model ignores may be meant for another.
    #[arg(skip)]
    pub are_shared: bool,
}

/// A key to replace, and the flag that asks for it.
struct Override {
    flag: &'static str,
    key: String,
    value: Value,
}

impl Override {
    /// Launchers pass default values explicitly, which is harmless for a model without that RoPE
    /// scaling.
    fn is_default(&self) -> bool {
        let is = |number: f32| self.value == Value::from(number);
        match self.flag {
            "--rope-scaling" => self.value == Value::from("none"),
            "--yarn-beta-fast" => is(32.0),
            "--yarn-ext-factor" => is(0.0) || is(1.0),
            "--rope-scale" | "--rope-freq-scale" | "--yarn-attn-factor" | "--yarn-beta-slow" => {
                is(1.0)
            }
            _ => false,
        }
    }

    fn may_be_for_another_model(&self, architecture: &str) -> bool {
        let prefix = self.key.split('.').next().unwrap_or_default();
        self.flag != KEY_FLAG || ![architecture, "tokenizer", "general"].contains(&prefix)
    }
}

impl OverrideArgs {
    /// If so, the file's own header does not tell whether the model can be run.
    pub fn replaces_keys(&self) -> bool {
        !self.override_kv.is_empty()
    }

    /// Refuses an override that would change nothing.
    pub fn open(&self, path: &Path) -> Result<(OpenModel, Contents)> {
        let mut contents = guanaco_models::open(path)?;
        contents.metadata.extend(self.override_kv.iter().cloned());
        let mut overrides = of_key_flags(&self.override_kv);
        for rope in self.rope_overrides(&contents.metadata) {
            contents.metadata.set(&rope.key, rope.value.clone());
            overrides.extend((!rope.is_default()).then_some(rope));
        }
        for given in ignored(&contents, &overrides)? {
            let architecture = contents.metadata.required("general.architecture")?;
            if !(self.are_shared && given.may_be_for_another_model(architecture)) {
                return Err(refusal(given, architecture));
            }
            warning(no_effect(given, architecture));
        }
        Ok((OpenModel::build(&contents)?, contents))
    }

    fn rope_overrides(&self, metadata: &Metadata) -> Vec<Override> {
        let Ok(architecture) = metadata.required::<&str>("general.architecture") else {
            return vec![];
        };
        let positive = |number: Option<f32>| number.filter(|&number| number > 0.0).map(Value::from);
        let original = self
            .yarn_orig_ctx
            .filter(|&length| length > 0)
            .map(Value::from);
        let inverse = self
            .rope_freq_scale
            .filter(|&scale| scale > 0.0)
            .map(f32::recip);
        let mix = self
            .yarn_ext_factor
            .filter(|&mix| mix >= 0.0)
            .map(Value::from);
        [
            (
                "--rope-freq-base",
                "freq_base",
                positive(self.rope_freq_base),
            ),
            (
                "--rope-scaling",
                "scaling.type",
                self.rope_scaling.as_deref().map(Value::from),
            ),
            ("--rope-freq-scale", "scaling.factor", positive(inverse)),
            ("--rope-scale", "scaling.factor", positive(self.rope_scale)),
            (
                "--yarn-orig-ctx",
                "scaling.original_context_length",
                original,
            ),
            ("--yarn-ext-factor", "scaling.yarn_ext_factor", mix),
            (
                "--yarn-attn-factor",
                "scaling.attn_factor",
                positive(self.yarn_attn_factor),
            ),
            (
                "--yarn-beta-slow",
                "scaling.yarn_beta_slow",
                positive(self.yarn_beta_slow),
            ),
            (
                "--yarn-beta-fast",
                "scaling.yarn_beta_fast",
                positive(self.yarn_beta_fast),
            ),
        ]
        .into_iter()
        .filter_map(|(flag, name, value)| {
            Some(Override {
                flag,
                key: format!("{architecture}.rope.{name}"),
                value: value?,
            })
        })
        .collect()
    }
}

/// For a command that writes its overrides to a file. A key that looks like a setting must be one
/// that the model reads; any other is the user's own metadata.
pub fn check_written(contents: &Contents, pairs: &[(String, Value)]) -> Result<()> {
    // Any GGUF file can be quantised, but only the keys of a model that runs can be judged.
    let Some(Ok(model)) = (!pairs.is_empty()).then(|| guanaco_models::build(contents)) else {
        return Ok(());
    };
    let is_setting = |key: &str| {
        let (prefix, name) = key.split_once('.').unwrap_or((key, ""));
        // Other programs read templates under further names.
        (prefix == "tokenizer" && !name.starts_with("chat_template."))
            || key.starts_with("general.sampling.")
            || prefix == model.architecture
            || contents
                .metadata
                .contains(&format!("{}.{name}", model.architecture))
    };
    let mut changed = contents.clone();
    changed.metadata.extend(pairs.iter().cloned());
    let mut settings = of_key_flags(pairs);
    settings.retain(|setting| is_setting(&setting.key));
    ignored(&changed, &settings)?
        .first()
        .map_or(Ok(()), |given| Err(refusal(given, &model.architecture)))
}

fn of_key_flags(pairs: &[(String, Value)]) -> Vec<Override> {
    pairs
        .iter()
        .cloned()
        .map(|(key, value)| Override {
            flag: KEY_FLAG,
            key,
            value,
        })
        .collect()
}

fn ignored<'a>(contents: &Contents, overrides: &'a [Override]) -> Result<Vec<&'a Override>> {
    if overrides.is_empty() {
        return Ok(vec![]);
    }
    let keys: Vec<_> = overrides.iter().map(|given| given.key.as_str()).collect();
    let ignored = ignored_keys(contents, &keys)?;
    Ok(overrides
        .iter()
        .filter(|given| ignored.contains(&&*given.key))
        .collect())
}

fn no_effect(Override { flag, key, .. }: &Override, architecture: &str) -> String {
    format!("{flag} sets {key}, which has no effect on this {architecture} model")
}

fn refusal(given: &Override, architecture: &str) -> anyhow::Error {
    let remedy = match given.flag {
        KEY_FLAG => "`guanaco inspect` lists its keys",
        flag if flag.starts_with("--yarn") => {
            "leave the flag out, or add --rope-scaling yarn if the model uses RoPE"
        }
        _ => "leave the flag out",
    };
    anyhow!("{}; {remedy}", no_effect(given, architecture))
}
