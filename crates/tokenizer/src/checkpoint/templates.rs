//! Finds a checkpoint's chat templates.

use std::collections::BTreeMap;
use std::path::Path;

use guanaco_gguf::Metadata;
use serde::Deserialize;
use serde_json::Value;

use super::settings::Settings;
use super::{files_named, invalid, read_json, read_text};
use crate::{Error, keys};

const DEFAULT: &str = "default";

#[derive(Deserialize)]
#[serde(untagged)]
enum Stored {
    One(String),
    List(Vec<Named>),
    Map(BTreeMap<String, String>),
}

#[derive(Deserialize)]
struct Named {
    name: String,
    template: String,
}

pub fn import(dir: &Path, settings: &Settings, metadata: &mut Metadata) -> Result<(), Error> {
    // As in transformers, template files win over what the configuration holds.
    let mut templates = from_files(dir)?;
    if templates.is_empty() {
        templates = from_config(
            &settings.tokenizer_config,
            &dir.join("tokenizer_config.json"),
        )?;
    }
    if templates.is_empty() {
        let path = dir.join("chat_template.json");
        templates = from_config(&read_json(&path)?.unwrap_or_default(), &path)?;
    }

    metadata.extend(
        templates
            .remove(DEFAULT)
            .map(|template| (keys::CHAT_TEMPLATE, template)),
    );
    let mut names = Vec::new();
    for (name, template) in templates {
        let name = name.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        metadata.set(format!("{}.{name}", keys::CHAT_TEMPLATE), template);
        names.push(name);
    }
    if !names.is_empty() {
        metadata.set(keys::CHAT_TEMPLATE_NAMES, names);
    }
    Ok(())
}

fn from_files(dir: &Path) -> Result<BTreeMap<String, String>, Error> {
    let mut templates = BTreeMap::new();
    templates
        .extend(read_text(&dir.join("chat_template.jinja"))?.map(|text| (DEFAULT.into(), text)));
    for path in files_named(&dir.join("additional_chat_templates"), "", ".jinja")? {
        let name = path
            .file_stem()
            .unwrap_or_default()
            .to_string_lossy()
            .into_owned();
        templates.extend(read_text(&path)?.map(|text| (name, text)));
    }
    Ok(templates)
}

fn from_config(config: &Value, path: &Path) -> Result<BTreeMap<String, String>, Error> {
    match Option::<Stored>::deserialize(&config["chat_template"]) {
        Ok(None) => Ok(BTreeMap::new()),
        Ok(Some(Stored::One(template))) => Ok([(DEFAULT.into(), template)].into()),
        Ok(Some(Stored::List(list))) => Ok(list
            .into_iter()
            .map(|named| (named.name, named.template))
            .collect()),
        Ok(Some(Stored::Map(map))) => Ok(map),
        Err(_) => Err(invalid(
            path,
            "chat_template is neither text nor a list of named templates",
        )),
    }
}
