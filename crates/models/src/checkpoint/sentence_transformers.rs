//! The modules that a checkpoint of sentence-transformers puts after its model.

use std::path::{Path, PathBuf};

use guanaco_files::is_contained;
use serde_json::{Value as Json, json};

use super::config::read_json;
use super::{Config, Import, reranker, safetensors};
use crate::blocks::embedding::{PROJECTIONS, pooling};
use crate::error::{Error, Result};

/// Each mode's name, its flag in older files, and its `pooling_type`.
const MODES: [(&str, &str, usize); 3] = [
    ("mean", "pooling_mode_mean_tokens", pooling::MEAN),
    ("cls", "pooling_mode_cls_token", pooling::CLS),
    ("lasttoken", "pooling_mode_lasttoken", pooling::LAST),
];

pub(super) fn import(folder: &Path, import: &mut Import) -> Result {
    let path = folder.join("modules.json");
    if !path.exists() {
        return Ok(());
    }
    let modules: Vec<Json> = read_json(&path, "list")?;
    let (mut previous, mut projections) = ("", PROJECTIONS.into_iter());
    for module in &modules {
        let class = module["type"].as_str().unwrap_or_default();
        let kind = class.rsplit('.').next().unwrap_or_default();
        let folder = || module_folder(folder, module, &path);
        let config = || Config::read(&folder()?.join("config.json"));
        let unsupported = || Error::Unsupported {
            key: format!("a module in modules.json after {previous:?}"),
            value: class.into(),
        };
        match (kind, previous) {
            ("Transformer", "") | ("Normalize", _) => {}
            ("Pooling", "" | "Transformer") => {
                import.set_count("pooling_type", pooling_type(&config()?)?);
            }
            ("Dense", "Pooling" | "Dense") => {
                let stem = projections.next().ok_or_else(unsupported)?;
                dense(&folder()?, &config()?, stem, import)?;
            }
            ("LogitScore", "Transformer") => {
                let config = config()?;
                let id = |key| config.optional_count(key).map(Option::unwrap_or_default);
                config.required("true_token_id", config.get("true_token_id"))?;
                let no = config.has("false_token_id").then(|| id("false_token_id"));
                reranker::score_by_tokens(import, id("true_token_id")?, no.transpose()?)?;
            }
            _ => return Err(unsupported()),
        }
        previous = kind;
    }
    Ok(())
}

fn module_folder(folder: &Path, module: &Json, listing: &Path) -> Result<PathBuf> {
    let name = module["path"].as_str().unwrap_or_default();
    if !name.is_empty() && !is_contained(name.trim_end_matches('/')) {
        return Err(Error::Checkpoint {
            path: listing.into(),
            problem: format!("the path {name:?} leads outside the checkpoint's folder"),
        });
    }
    Ok(folder.join(name))
}

fn pooling_type(config: &Config) -> Result<usize> {
    let is_set =
        |key: &&str| key.starts_with("pooling_mode_") && config.get(key) == Some(&Json::Bool(true));
    let chosen: Vec<_> = config
        .text("pooling_mode")?
        .into_iter()
        .chain(config.keys().filter(is_set))
        .collect();
    let found = MODES
        .iter()
        .find(|&&(name, flag, _)| chosen == [name] || chosen == [flag]);
    found
        .map(|mode| mode.2)
        .ok_or_else(|| config.unsupported("pooling_mode", chosen.join(" and ")))
}

fn dense(folder: &Path, config: &Config, stem: &str, import: &mut Import) -> Result {
    const ACTIVATION: &str = "activation_function";
    config.only("use_residual", json!([false]))?;
    config.only("module_input_name", json!(["sentence_embedding"]))?;
    config.only("module_output_name", json!(["sentence_embedding"]))?;
    let class = config.text(ACTIVATION)?.unwrap_or("Tanh");
    match class.rsplit('.').next().unwrap_or_default() {
        "Identity" => {}
        name @ ("Tanh" | "GELU" | "SiLU" | "Sigmoid") => {
            import.set(&format!("{stem}_activation"), name.to_lowercase());
        }
        _ => return Err(config.unsupported(ACTIVATION, class)),
    }
    import.set_count(&format!("{stem}_feat_in"), config.count("in_features")?);
    let outputs = config.count("out_features")?;
    import.set_count(&format!("{stem}_feat_out"), outputs);
    import.set_count("embedding_length_out", outputs);

    let weight = format!("{stem}.weight");
    if import.made(&weight) {
        return Err(config.invalid(
            "a Dense module",
            "follows the model's own projection".into(),
        ));
    }
    for tensor in safetensors::read(folder, None)? {
        let name = format!("{stem}.{}", tensor.name);
        import.unclaimed.insert(name, tensor);
    }
    import.modules(&[(&format!("{stem}.linear"), stem)])?;
    if !import.made(&weight) {
        return Err(Error::MissingTensor { name: weight });
    }
    Ok(())
}
