//! The architectures. Each file has a graph, and the mapping from a checkpoint to the names that
//! graph uses.

use guanaco_graph::Value;

use crate::checkpoint::{Config, Import};
use crate::error::{Error, Result};
use crate::keys::Keys;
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

mod bert;
mod deepseek2;
mod gemma2;
mod gemma3;
mod gemma4;
mod glm4moe;
mod gpt_oss;
mod granite;
mod hunyuan;
mod kimi_linear;
mod laguna;
mod lfm2;
mod lfm3;
mod llama;
mod mamba2;
mod minimax_m2;
mod mistral3;
mod modern_bert;
mod muse_glimmer;
mod nemotron_h;
mod nomic_bert;
mod phi3;
mod qwen;
mod qwen35;
mod qwen3next;
mod qwen4;
mod qwen_hybrid;
mod rwkv6;
mod smollm3;

const ALL: &[Architecture] = &[
    bert::ARCHITECTURE,
    deepseek2::ARCHITECTURE,
    gemma2::ARCHITECTURE,
    gemma3::ARCHITECTURE,
    gemma4::ARCHITECTURE,
    glm4moe::ARCHITECTURE,
    gpt_oss::ARCHITECTURE,
    granite::ARCHITECTURE,
    hunyuan::ARCHITECTURE,
    kimi_linear::ARCHITECTURE,
    laguna::ARCHITECTURE,
    lfm2::ARCHITECTURE,
    lfm3::ARCHITECTURE,
    llama::ARCHITECTURE,
    mamba2::ARCHITECTURE,
    minimax_m2::ARCHITECTURE,
    mistral3::ARCHITECTURE,
    modern_bert::ARCHITECTURE,
    muse_glimmer::ARCHITECTURE,
    nemotron_h::ARCHITECTURE,
    nomic_bert::ARCHITECTURE,
    phi3::ARCHITECTURE,
    qwen::ARCHITECTURE,
    qwen35::ARCHITECTURE,
    qwen3next::ARCHITECTURE,
    qwen4::ARCHITECTURE,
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

/// The architectures whose tokens see later ones, unless the file says otherwise.
const ENCODERS: &[&str] = &[
    "bert",
    "gemma-embedding",
    "modern-bert",
    "nomic-bert",
    "nomic-bert-moe",
];
/// The decoders that have been trained further as encoders.
const EITHER_WAY: &[&str] = &["mistral3", "qwen2", "qwen3"];

pub(crate) fn is_causal(keys: &Keys) -> Result<bool> {
    const CAUSAL: &str = "attention.causal";
    let is_encoder = ENCODERS.contains(&keys.architecture);
    let is_causal = keys.flag(CAUSAL)?.unwrap_or(!is_encoder);
    // No file says how far a decoder's window would reach ahead.
    let may_differ =
        EITHER_WAY.contains(&keys.architecture) && !keys.has("attention.sliding_window");
    if is_causal || is_encoder || may_differ {
        Ok(is_causal)
    } else {
        Err(keys.unsupported(CAUSAL, false))
    }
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
    const CLASSIFIERS: [&str; 7] = [
        "bert",
        "camembert",
        "modernbert",
        "nomic_bert",
        "qwen3",
        "roberta",
        "xlm-roberta",
    ];
    let is_known = |head: &str| {
        HEADS.contains(&head)
            || head == "forsequenceclassification" && CLASSIFIERS.contains(&model_type)
    };
    let class_is_known = class
        .map(|class| class.to_lowercase().replace('_', ""))
        .is_none_or(|class| {
            let mut heads = known
                .iter()
                .filter_map(|known| class.strip_prefix(&known.replace(['_', '-'], "")));
            heads.any(is_known)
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
