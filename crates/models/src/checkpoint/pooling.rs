//! The pooling that a checkpoint of sentence-transformers names.

use std::path::Path;

use guanaco_files::is_contained;
use serde_json::Value as Json;

use super::config::read_json;
use super::{Config, Import};
use crate::error::{Error, Result};

/// Each mode's name, its flag in older files, and its `pooling_type`.
const MODES: [(&str, &str, u32); 3] = [
    ("mean", "pooling_mode_mean_tokens", 1),
    ("cls", "pooling_mode_cls_token", 2),
    ("lasttoken", "pooling_mode_lasttoken", 3),
];
/// Any other module would change the embeddings.
const MODULES: [&str; 3] = [".Transformer", ".Pooling", ".Normalize"];

pub(super) fn import(folder: &Path, import: &mut Import) -> Result {
    let path = folder.join("modules.json");
    if !path.exists() {
        return Ok(());
    }
    let modules: Vec<Json> = read_json(&path, "list")?;
    let mut pooling = None;
    for module in &modules {
        let kind = module["type"].as_str().unwrap_or_default();
        if !MODULES.iter().any(|known| kind.ends_with(known)) {
            return Err(Error::Unsupported {
                key: "a module in modules.json".into(),
                value: kind.into(),
            });
        }
        if kind.ends_with(".Pooling") {
            pooling = Some(module["path"].as_str().unwrap_or_default());
        }
    }
    let Some(name) = pooling else { return Ok(()) };
    if !name.is_empty() && !is_contained(name.trim_end_matches('/')) {
        let problem = format!("the path {name:?} leads outside the checkpoint's folder");
        return Err(Error::Checkpoint { path, problem });
    }
    import.set(
        "pooling_type",
        pooling_type(&Config::read(&folder.join(name).join("config.json"))?)?,
    );
    Ok(())
}

fn pooling_type(config: &Config) -> Result<u32> {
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
