//! The architectures. Each file has a graph, and the mapping from a checkpoint to the names that
//! graph uses.

use guanaco_graph::Value;

use crate::checkpoint::{Config, Import};
use crate::error::{Error, Result};
use crate::net::Net;

pub(crate) struct Architecture {
    /// The values of `general.architecture` that `graph` runs.
    names: &'static [&'static str],
    /// The values of a config's `model_type` that `import` reads.
    model_types: &'static [&'static str],
    /// Returns the logits.
    pub graph: fn(&mut Net) -> Result<Value>,
    /// Returns one of `names`.
    pub import: fn(&mut Import) -> Result<&'static str>,
}

pub(crate) mod bert;
mod gemma2;
mod gemma3;
mod gemma4;
mod gpt_oss;
mod granite;
mod hunyuan;
mod laguna;
mod lfm2;
mod lfm3;
mod llama;
mod mamba2;
mod mistral3;
mod muse_glimmer;
mod nemotron_h;
mod phi3;
mod qwen;
mod qwen35;
mod rwkv6;
mod smollm3;

const ALL: &[Architecture] = &[
    bert::ARCHITECTURE,
    gemma2::ARCHITECTURE,
    gemma3::ARCHITECTURE,
    gemma4::ARCHITECTURE,
    gpt_oss::ARCHITECTURE,
    granite::ARCHITECTURE,
    hunyuan::ARCHITECTURE,
    laguna::ARCHITECTURE,
    lfm2::ARCHITECTURE,
    lfm3::ARCHITECTURE,
    llama::ARCHITECTURE,
    mamba2::ARCHITECTURE,
    mistral3::ARCHITECTURE,
    muse_glimmer::ARCHITECTURE,
    nemotron_h::ARCHITECTURE,
    phi3::ARCHITECTURE,
    qwen::ARCHITECTURE,
    qwen35::ARCHITECTURE,
    rwkv6::ARCHITECTURE,
    smollm3::ARCHITECTURE,
];

pub(crate) fn named(name: &str) -> Result<&'static Architecture> {
    ALL.iter()
        .find(|architecture| architecture.names.contains(&name))
        .ok_or_else(|| {
            let known = ALL
                .iter()
                .flat_map(|architecture| architecture.names)
                .copied()
                .collect();
            Error::UnknownArchitecture {
                name: name.into(),
                known,
            }
        })
}

pub(crate) fn for_config(config: &Config) -> Result<&'static Architecture> {
    let model_type = config.model_type()?;
    let known: Vec<_> = ALL
        .iter()
        .flat_map(|architecture| architecture.model_types)
        .copied()
        .collect();
    let class = config
        .texts("architectures")?
        .and_then(|classes| classes.first().copied());
    // A class of its own under a known model type means code of its own, which we would not be
    // running. So does a head other than the language model's.
    const HEADS: [&str; 6] = [
        "",
        "model",
        "forcausallm",
        "forconditionalgeneration",
        "formaskedlm",
        "forpretraining",
    ];
    let class_is_known = class
        .map(|class| class.to_lowercase().replace('_', ""))
        .is_none_or(|class| {
            let mut heads = known
                .iter()
                .filter_map(|known| class.strip_prefix(&known.replace('_', "")));
            class == "bertforsequenceclassification" || heads.any(|head| HEADS.contains(&head))
        });
    let found = ALL
        .iter()
        .find(|architecture| architecture.model_types.contains(&model_type));
    found.filter(|_| class_is_known).ok_or_else(|| {
        let name = class.map_or(model_type.into(), |class| {
            format!("{class} (model_type {model_type})")
        });
        Error::UnknownArchitecture { name, known }
    })
}
