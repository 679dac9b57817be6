//! The command line of `quantize`, which is llama-quantize's.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use guanaco_convert::{
    Importance, Mix, Override, ParseError, Recipe, Retype, Split, writable_type,
};
use guanaco_gguf::{Contents, Value};
use guanaco_quant::WeightType;

use crate::cli::engine_args::positive;
use crate::cli::{Usage, text_file};

const RECIPE_FLAGS: [&str; 6] = [
    "pure",
    "leave_output_tensor",
    "output_tensor_type",
    "token_embedding_type",
    "tensor_type",
    "tensor_type_file",
];

#[derive(clap::Args)]
#[command(
    override_usage = "guanaco quantize [OPTIONS] IN [OUT] TYPE [THREADS]\n       \
                            guanaco quantize [OPTIONS] IN OUT --retype FROM=TO"
)]
#[command(after_help = format!("Types: {}, or COPY to change no tensor", Mix::names()))]
pub struct Args {
    /// A GGUF file or a checkpoint folder
    #[arg(value_name = "IN")]
    pub input: PathBuf,
    /// The file to write [default: ggml-model-TYPE.gguf beside IN], the type, and the number of
    /// threads
    #[arg(value_name = "OUT TYPE THREADS")]
    words: Vec<OsString>,
    /// Rewrite only the tensors of one type, and copy all else; may be repeated
    #[arg(long, value_name = "FROM=TO", conflicts_with_all = RECIPE_FLAGS)]
    pub retype: Vec<Retype>,
    /// An importance matrix, as GGUF or in the older .dat format
    #[arg(long, value_name = "FILE")]
    pub imatrix: Option<PathBuf>,
    /// Use the importance matrix only for tensors whose names contain this; may be repeated
    #[arg(
        long,
        value_name = "TEXT",
        requires = "imatrix",
        conflicts_with = "exclude_weights"
    )]
    include_weights: Vec<String>,
    /// Do not use it for tensors whose names contain this; may be repeated
    #[arg(long, value_name = "TEXT", requires = "imatrix")]
    exclude_weights: Vec<String>,
    /// Quantise every matrix to the same type, with no mix
    #[arg(long)]
    pure: bool,
    /// Allow requantising tensors that are already quantised, which loses more quality
    #[arg(long)]
    allow_requantize: bool,
    /// Keep the output tensor as it is
    #[arg(long)]
    leave_output_tensor: bool,
    /// The type of the output tensor
    #[arg(long, value_name = "TYPE", value_parser = writable_type)]
    output_tensor_type: Option<WeightType>,
    /// The type of the token embeddings
    #[arg(long, value_name = "TYPE", value_parser = writable_type)]
    token_embedding_type: Option<WeightType>,
    /// The type of the matrices whose names match a regular expression; may be repeated, and the
    /// first wins
    #[arg(long, value_name = "PATTERN=TYPE")]
    tensor_type: Vec<Override>,
    /// A file of PATTERN=TYPE words
    #[arg(long, value_name = "FILE")]
    pub tensor_type_file: Option<PathBuf>,
    /// Set a metadata key; TYPE is int, float, bool or str; may be repeated
    #[arg(long, value_name = "KEY=TYPE:VALUE", value_parser = key_and_value)]
    pub override_kv: Vec<(String, Value)>,
    /// Write as many files as the input has
    #[arg(long, group = "split")]
    keep_split: bool,
    /// Write files of at most this size, such as 500M or 4G
    #[arg(long, group = "split", value_name = "SIZE", value_parser = size)]
    split_max_size: Option<u64>,
    /// Write files of at most this many tensors
    #[arg(long, group = "split", value_name = "N", value_parser = positive)]
    split_max_tensors: Option<usize>,
    /// Show each tensor's type and size, and write nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Threads to quantise with [default: all cores]
    #[arg(short, long, value_name = "N")]
    threads: Option<usize>,
    #[arg(long, hide = true)]
    prune_layers: Option<String>,
}

#[derive(Clone, Copy)]
pub enum Change {
    Mix(&'static Mix),
    Retype,
    Nothing,
}

/// What the words after the input say.
pub struct Target {
    pub output: PathBuf,
    pub change: Change,
    pub threads: Option<usize>,
}

impl Args {
    pub fn target(&self) -> Result<Target, Usage> {
        if self.prune_layers.is_some() {
            return Err(Usage("--prune-layers is not supported".into()));
        }
        let (output, change, rest) = match (&self.words[..], self.retype.is_empty()) {
            ([], true) => {
                return Err(Usage(format!(
                    "no type was given; choose from {}",
                    Mix::names()
                )));
            }
            ([], false) if self.dry_run => (PathBuf::new(), Change::Retype, &[][..]),
            ([], false) => {
                return Err(Usage("--retype needs the name of the file to write".into()));
            }
            (words, false) if words.iter().any(is_type_name) => {
                return Err(Usage(
                    "--retype takes the place of TYPE; give one or the other".into(),
                ));
            }
            ([output, rest @ ..], false) => (output.into(), Change::Retype, rest),
            ([first, rest @ ..], true) => match (change(first), rest) {
                (Ok(change), _) => (self.default_output(first), change, rest),
                (Err(error), []) => return Err(error),
                (Err(_), [ty, rest @ ..]) => (first.into(), change(ty)?, rest),
            },
        };
        let count = |word: &OsString| word.to_str()?.parse().ok().filter(|_| rest.len() == 1);
        let unexpected =
            |word: &OsString| Usage(format!("expected a number of threads, but got {word:?}"));
        let threads = rest
            .first()
            .map(|word| count(word).ok_or_else(|| unexpected(word)))
            .transpose()?;
        let threads = threads.or(self.threads);
        Ok(Target {
            output,
            change,
            threads,
        })
    }

    fn default_output(&self, ty: &OsString) -> PathBuf {
        let name = format!("ggml-model-{}.gguf", ty.to_ascii_uppercase().display());
        if self.input.is_dir() {
            self.input.join(name)
        } else {
            self.input.with_file_name(name)
        }
    }

    pub fn importance(&self, contents: &Contents) -> Result<Option<Importance>> {
        let Some(path) = &self.imatrix else {
            return Ok(None);
        };
        let mut matrix = Importance::read(path)?;
        matrix.check(contents)?;
        let (included, excluded) = (&self.include_weights, &self.exclude_weights);
        let mentions = |parts: &[String], name: &str| parts.iter().any(|part| name.contains(part));
        matrix.retain(|name| {
            (included.is_empty() || mentions(included, name)) && !mentions(excluded, name)
        });
        Ok(Some(matrix))
    }

    pub fn recipe<'a>(
        &self,
        mix: &'static Mix,
        importance: Option<&'a Importance>,
    ) -> Result<Recipe<'a>> {
        let listed = self
            .tensor_type_file
            .as_deref()
            .map(read_overrides)
            .transpose()?;
        Ok(Recipe {
            mix,
            pure: self.pure,
            allow_requantise: self.allow_requantize,
            leave_output: self.leave_output_tensor,
            output_type: self.output_tensor_type,
            embedding_type: self.token_embedding_type,
            overrides: [self.tensor_type.clone(), listed.unwrap_or_default()].concat(),
            importance,
        })
    }

    pub fn split(&self) -> Split {
        // A checkpoint has no parts to keep.
        let parts = self
            .keep_split
            .then(|| Contents::parts(&self.input).ok())
            .flatten();
        let kept =
            parts.map(|parts| Split::Like(parts.into_iter().map(|(_, tensors)| tensors).collect()));
        let asked = self
            .split_max_size
            .map(Split::Bytes)
            .or(self.split_max_tensors.map(Split::Tensors));
        kept.or(asked).unwrap_or_default()
    }
}

fn change(word: &OsString) -> Result<Change, Usage> {
    if word.eq_ignore_ascii_case("COPY") {
        return Ok(Change::Nothing);
    }
    word.to_string_lossy()
        .parse()
        .map(Change::Mix)
        .map_err(|error: ParseError| Usage(error.to_string()))
}

/// A number names a type too, but it is more likely a number of threads.
fn is_type_name(word: &OsString) -> bool {
    change(word).is_ok() && word.to_string_lossy().parse::<usize>().is_err()
}

fn read_overrides(path: &Path) -> Result<Vec<Override>> {
    let overrides: Result<_, ParseError> = text_file::read(path)?
        .split_whitespace()
        .map(str::parse)
        .collect();
    overrides.with_context(|| format!("cannot use {}", path.display()))
}

/// Units are powers of 1000, as for llama-gguf-split.
fn size(text: &str) -> Result<u64, &'static str> {
    let text = text.to_ascii_uppercase();
    let text = text.strip_suffix('B').unwrap_or(&text);
    let in_unit = |(unit, bytes)| Some(text.strip_suffix(unit)?.parse::<f64>().ok()? * bytes);
    let bytes = [('K', 1e3), ('M', 1e6), ('G', 1e9)]
        .into_iter()
        .find_map(in_unit);
    bytes
        .filter(|&bytes| bytes >= 1.0)
        .map(|bytes| bytes as u64)
        .ok_or("expected a size such as 500M or 4G")
}

pub fn key_and_value(text: &str) -> Result<(String, Value), &'static str> {
    let parsed = || {
        let (key, rest) = text.split_once('=').filter(|(key, _)| !key.is_empty())?;
        let value = match rest.split_once(':')? {
            // Readers insist on 32 bits for counts and ids.
            ("int", value) => (value.parse::<u32>().map(Value::from))
                .or_else(|_| value.parse::<i32>().map(Value::from))
                .or_else(|_| value.parse::<i64>().map(Value::from))
                .ok()?,
            ("float", value) => value.parse::<f32>().ok()?.into(),
            ("bool", value) => value.parse::<bool>().ok()?.into(),
            ("str", value) => value.into(),
            _ => return None,
        };
        Some((key.into(), value))
    };
    parsed().ok_or("expected KEY=TYPE:VALUE, where TYPE is int, float, bool or str")
}
