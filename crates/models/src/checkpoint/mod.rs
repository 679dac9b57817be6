//! Presents a safetensors checkpoint as the metadata and tensors of its GGUF.

mod common;
mod config;
mod deepseek_moe;
mod delta_net;
mod encoder;
mod fp8;
mod general;
mod import;
mod int4;
mod latent_attention;
mod ngrams;
mod packed;
mod reranker;
mod rope;
mod rotation;
mod safetensors;
mod sentence_transformers;
mod stored;

use std::collections::BTreeMap;
use std::path::Path;

pub(crate) use common::{
    ATTENTION, MLP, PROJECTIONS, QK_NORMS, Sizes, UNLIMITED_CONTEXT, all_but_every,
};
pub(crate) use config::Config;
use guanaco_gguf::{Contents, Problem};
use guanaco_quant::{Tensor, WeightType};
pub(crate) use import::{Import, Names};
use rotation::Manifest;
use serde_json::{Value as Json, json};
use stored::Stored;

use crate::arch::Architecture;
use crate::blocks::embedding::CLASSIFIER;
use crate::error::{Error, Result};
use crate::{arch, unread, views};

/// Lists the checkpoint's tensors that have no GGUF name, so that building the model can warn of
/// them.
pub(crate) const UNUSED_TENSORS: &str = "guanaco.unused_tensors";
/// The same, for the fields of its config.
pub(crate) const UNUSED_FIELDS: &str = "guanaco.unused_config_fields";

/// Modules that only wrap the language model.
const WRAPPERS: &[&str] = &[
    "bert.",
    "nomic_bert.",
    "roberta.",
    "model.",
    "language_model.",
    "text_model.",
    "backbone.",
    "rwkv.",
];
/// Parts of the names of tensors that text never needs: other modalities, draft heads and derived
/// buffers.
const OPTIONAL: [&str; 11] = [
    "vision",
    "visual",
    "image",
    "video",
    "audio",
    "sound",
    "projector",
    "connector",
    "mlp1.",
    "mtp.",
    "inv_freq",
];

pub(crate) fn open(folder: &Path, chosen: Option<&Path>) -> Result<Contents> {
    if let Some(file) = chosen.filter(|file| !file.exists()) {
        return Err(Problem::Missing.at(file).into());
    }
    let config_path = folder.join("config.json");
    if !config_path.exists() {
        let problem =
            "there is no config.json here; give a GGUF file or a whole checkpoint folder".into();
        return Err(Error::Checkpoint {
            path: folder.into(),
            problem,
        });
    }
    let root = Config::read(&config_path)?;
    let (config, architecture) = language_model(&root)?;
    let ties =
        [&root, &config].map(|config| config.get("tie_word_embeddings").and_then(Json::as_bool));

    let unclaimed = by_short_name(folder, safetensors::read(folder, chosen)?)?;
    let manifest = Manifest::read(folder)?;
    let mut import = Import {
        config: config.clone(),
        unclaimed,
        rotated: manifest.as_ref().map(Manifest::rotated).unwrap_or_default(),
        ..Import::default()
    };
    let name =
        (architecture.import)(&mut import).map_err(|error| with_checkpoint_name(error, &import))?;
    let is_untied = ties.contains(&Some(false)) && !ties.contains(&Some(true));
    let lacks_head = is_untied && !import.made("output.weight");
    sentence_transformers::import(folder, &mut import)?;
    reranker::import(folder, name, &mut import)?;
    // A reranker that is scored by its tokens takes their rows from the head.
    let needs_head = import.made(CLASSIFIER) && !import.config.is_classifier()?;
    if lacks_head && (needs_head || !import.goes_without_head()?) {
        return Err(with_checkpoint_name(
            Error::MissingTensor {
                name: "output.weight".into(),
            },
            &import,
        ));
    }

    let mut contents = assemble(&import, name, folder)?;
    if let Some(manifest) = &manifest {
        manifest.describe(&import, &mut contents.metadata)?;
    }
    let fields = unread::config::unknown(&config)?;
    if !fields.is_empty() {
        contents.metadata.set(UNUSED_FIELDS, fields);
    }
    // So that a bad checkpoint is refused in its own terms, and is never converted.
    let model = crate::build(&contents).map_err(|error| with_checkpoint_name(error, &import))?;
    refuse_unclaimed_weights(&import, name)?;
    let vocab_size = model.graph.vocab_size();
    if let Some(stated) = import
        .config
        .optional_count("vocab_size")?
        .filter(|&stated| stated != vocab_size)
    {
        let embedding = &import.tensors["token_embd.weight"];
        let error = Error::wrong_shape(
            embedding.name(),
            embedding.dims(),
            &[embedding.cols(), stated],
        );
        return Err(with_checkpoint_name(error, &import));
    }
    guanaco_tokenizer::checkpoint::import(folder, vocab_size, &mut contents.metadata)?;
    reranker::add_prompt(name, &import, &mut contents.metadata)?;
    Ok(contents)
}

/// What [`open`] would refuse whatever the tensors are.
pub(crate) fn check_config(json: &str) -> Result {
    let root = Config::parse(json, Path::new("config.json"))?;
    let (config, architecture) = language_model(&root)?;
    match (architecture.import)(&mut Import {
        config: config.clone(),
        ..Import::default()
    }) {
        Ok(_) => unread::config::unknown(&config).map(drop),
        Err(Error::MissingTensor { .. }) => Ok(()),
        Err(error) => Err(error),
    }
}

fn language_model(root: &Config) -> Result<(Config, &'static Architecture)> {
    let mut config = root.text_section()?.unwrap_or_else(|| root.clone());
    config.default_to(json!({ "model_type": root.get("model_type") }));
    let mut architecture = arch::for_config(&config)?;
    // Mistral Small 3.x is a plain Mistral, which GGUF names after its wrapper.
    if root.text("model_type")? == Some("mistral3") && config.model_type()? == "mistral" {
        architecture = arch::named("mistral3")?;
    }
    [root, &config]
        .into_iter()
        .try_for_each(packed::check_config)?;
    Ok((config, architecture))
}

/// A conversion would leave them out.
fn refuse_unclaimed_weights(import: &Import, architecture: &str) -> Result {
    let layers = import.config.layer_count("num_hidden_layers")?;
    let mut unclaimed = import
        .unclaimed
        .iter()
        .filter(|(name, _)| !is_optional(name));
    match unclaimed.find(|(name, _)| unread::tensors::is_layer_weight(name, layers)) {
        Some((_, tensor)) => Err(Error::UnsupportedTensor {
            name: tensor.name.clone(),
            architecture: architecture.into(),
        }),
        None => Ok(()),
    }
}

fn is_optional(name: &str) -> bool {
    OPTIONAL.iter().any(|part| name.contains(part))
}

/// Whether a GGUF file keeps this tensor as F32, whatever the type of its matrices.
pub fn stays_f32(tensor: &Tensor) -> bool {
    const SENSITIVE: &[&str] = &[
        "_norm",
        "position_embd",
        "token_types",
        "cls.output",
        "ffn_gate_inp",
        "ffn_gate_inp_shexp",
        "ssm_conv1d",
        "ssm_conv1d_q",
        "ssm_conv1d_k",
        "ssm_conv1d_v",
        "shortconv.conv",
        "ple_conv1d",
        "time_mix_first",
        "time_mix_lerp_fused",
        "time_mix_w1",
        "time_mix_w2",
        "time_mix_decay_w1",
        "time_mix_decay_w2",
    ];
    let stem = tensor.name().strip_suffix(".weight");
    tensor.dims().len() == 1
        || stem.is_none_or(|stem| SENSITIVE.iter().any(|end| stem.ends_with(end)))
}

fn by_short_name(folder: &Path, tensors: Vec<Stored>) -> Result<BTreeMap<String, Stored>> {
    let mut named = BTreeMap::new();
    for tensor in tensors {
        let mut name = tensor.name.strip_suffix("_packed").unwrap_or(&tensor.name);
        if packed::IGNORED.iter().any(|end| name.ends_with(end)) {
            continue;
        } else if packed::REFUSED.iter().any(|end| name.ends_with(end)) {
            return Err(Error::UnsupportedQuantisation {
                method: format!("the tensor {name}"),
            });
        }
        while let Some(rest) = WRAPPERS
            .iter()
            .find_map(|wrapper| name.strip_prefix(wrapper))
        {
            name = rest;
        }
        let name = name
            .strip_prefix("blocks.")
            .map_or_else(|| name.into(), |rest| format!("layers.{rest}"));
        if let Some(earlier) = named.insert(name, tensor) {
            return Err(Problem::DuplicateTensor(earlier.name).at(folder).into());
        }
    }
    Ok(named)
}

fn assemble(import: &Import, architecture: &str, folder: &Path) -> Result<Contents> {
    let tensors = import.tensors.values().map(|tensor| {
        match tensor.ty() != WeightType::F32 && stays_f32(tensor) {
            true => views::map(tensor, WeightType::F32, |value| value),
            false => Ok(tensor.clone()),
        }
    });
    let tensors = tensors.collect::<Result<Vec<_>>>()?;

    let mut metadata = general::describe(architecture, folder, &tensors)?;
    metadata.extend(
        import
            .keys
            .iter()
            .map(|(key, value)| (format!("{architecture}.{key}"), value.clone())),
    );
    let unclaimed = import.unclaimed.values().map(|tensor| tensor.name.as_str());
    let unused: Vec<_> = unclaimed.filter(|name| !is_optional(name)).collect();
    if !unused.is_empty() {
        metadata.set(UNUSED_TENSORS, unused);
    }
    Ok(Contents { metadata, tensors })
}

/// Adds the checkpoint's own name to the GGUF name in an error.
fn with_checkpoint_name(mut error: Error, import: &Import) -> Error {
    let (name, origin) = match &mut error {
        Error::MissingTensor { name }
        | Error::WrongShape { name, .. }
        | Error::UnsupportedTensor { name, .. } => {
            let origin = import.origins.get(name);
            (name, origin)
        }
        Error::InvalidKey { key, .. } | Error::Unsupported { key, .. } => {
            let origin = key
                .split_once('.')
                .and_then(|(_architecture, key)| import.origins.get(key));
            (key, origin)
        }
        _ => return error,
    };
    if let Some(origin) = origin {
        *name = format!("{name} (the checkpoint's {origin})");
    }
    error
}
