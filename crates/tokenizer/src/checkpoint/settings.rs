//! What the configuration files say about special tokens.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;

use guanaco_files::{read_json_text, standardize_json};
use guanaco_gguf::Metadata;
use serde::Deserialize;
use serde_json::Value;

use super::table::{AddedToken, Table};
use super::{if_present, invalid, read_json};
use crate::special::is_usual_end;
use crate::vocabulary::TokenType;
use crate::{Error, keys};

/// Each key with the roles, in transformers' words, that can fill it.
const ROLES: &[(&str, &[&str])] = &[
    (keys::BOS, &["bos", "cls"]),
    (keys::EOS, &["eos", "sep"]),
    (keys::UNKNOWN, &["unk"]),
    (keys::SEPARATOR, &["sep"]),
    (keys::PADDING, &["pad"]),
    (keys::MASK, &["mask"]),
];

pub struct Settings {
    pub tokenizer_config: Value,
    special_tokens_map: Value,
    generation_config: Value,
    model_config: Value,
    added_tokens: Vec<AddedToken>,
}

impl Settings {
    pub fn read(dir: &Path) -> Result<Self, Error> {
        let config_path = dir.join("tokenizer_config.json");
        let tokenizer_config = read_config(&config_path)?;
        let plain: BTreeMap<String, usize> =
            read_json(&dir.join("added_tokens.json"))?.unwrap_or_default();
        let described = Option::<BTreeMap<usize, AddedToken>>::deserialize(
            &tokenizer_config["added_tokens_decoder"],
        )
        .map_err(|error| invalid(&config_path, format!("added_tokens_decoder: {error}")))?;
        let plain = plain.into_iter().map(|(content, id)| AddedToken {
            id,
            content,
            ..AddedToken::default()
        });
        let described = described
            .into_iter()
            .flatten()
            .map(|(id, token)| AddedToken { id, ..token });
        Ok(Self {
            added_tokens: plain.chain(described).collect(),
            tokenizer_config,
            special_tokens_map: read_config(&dir.join("special_tokens_map.json"))?,
            generation_config: read_config(&dir.join("generation_config.json"))?,
            model_config: read_config(&dir.join("config.json"))?,
        })
    }

    pub fn model_type(&self) -> &str {
        self.model_config["model_type"].as_str().unwrap_or_default()
    }

    /// Without `Fast`, which is the same tokenizer.
    pub fn tokenizer_class(&self) -> Option<&str> {
        let configs = [&self.tokenizer_config, &self.model_config];
        let class = configs
            .iter()
            .find_map(|config| config["tokenizer_class"].as_str());
        class.map(|class| class.trim_end_matches("Fast"))
    }

    /// Adds the special tokens and their ids. Keys that the vocabulary's own file has set stay as
    /// they are.
    pub fn import(&self, table: &mut Table, metadata: &mut Metadata) {
        for token in &self.added_tokens {
            table.add(token.clone());
        }
        for config in [&self.tokenizer_config, &self.special_tokens_map] {
            let listed = config["additional_special_tokens"]
                .as_array()
                .into_iter()
                .flatten();
            let mut listed: HashSet<_> = listed
                .filter_map(token_text)
                .filter(|text| !text.is_empty())
                .collect();
            for id in 0..table.texts.len() {
                if !listed.is_empty() && listed.remove(&*table.texts[id]) {
                    table.make_control(id);
                }
            }
        }

        let len = table.texts.len();
        for &(key, roles) in ROLES {
            if metadata.contains(key) {
                continue;
            }
            let named = roles
                .iter()
                .find_map(|role| table.find(self.token_for(role)?));
            // Some configurations name an ordinary token, such as "!", as padding.
            if let Some(id) = named.filter(|&id| {
                table.kinds[id] == TokenType::UserDefined || table.texts[id].len() > 2
            }) {
                table.make_control(id);
            }
            let id = named.or_else(|| self.ids_for(roles[0], len).next());
            metadata.extend(id.map(|id| (key, id as u32)));
        }
        for (key, name) in [
            (keys::ADD_BOS, "add_bos_token"),
            (keys::ADD_EOS, "add_eos_token"),
        ] {
            if let Some(adds) = self.tokenizer_config[name]
                .as_bool()
                .filter(|_| !metadata.contains(key))
            {
                metadata.set(key, adds);
            }
        }

        self.import_ends(table, metadata);
    }

    fn import_ends(&self, table: &mut Table, metadata: &mut Metadata) {
        let len = table.texts.len();
        let is_added = |kind| matches!(kind, TokenType::Control | TokenType::UserDefined);
        let mut ends: Vec<usize> = ids_in(&self.generation_config, "eos", len).collect();
        if ends.is_empty() {
            // A model's configuration often keeps its class's default, which may be an ordinary
            // token here.
            ends.extend(
                self.ids_for("eos", len)
                    .filter(|&id| is_added(table.kinds[id])),
            );
        }
        // Laguna's `</assistant>` is not marked as special, but a user's text must not end a turn.
        for &id in &ends {
            if is_added(table.kinds[id]) {
                table.make_control(id);
            }
        }
        // Other programs know an end only by its spelling, or from one of these keys.
        let eos = metadata.clone().optional::<usize>(keys::EOS).ok().flatten();
        let unusual = ends
            .iter()
            .filter(|&&id| Some(id) != eos && !is_usual_end(&table.texts[id]));
        metadata.extend(
            [keys::EOT, keys::EOM]
                .into_iter()
                .zip(unusual.map(|&id| id as u32)),
        );
        if !ends.is_empty() {
            metadata.set(
                keys::END_IDS,
                ends.into_iter().map(|id| id as u32).collect::<Vec<_>>(),
            );
        }
    }

    fn token_for(&self, role: &str) -> Option<&str> {
        let name = format!("{role}_token");
        token_text(&self.tokenizer_config[&name])
            .or_else(|| token_text(&self.special_tokens_map[&name]))
    }

    fn ids_for(&self, role: &str, len: usize) -> impl Iterator<Item = usize> {
        let model = &self.model_config;
        let configs = [
            model,
            &model["text_config"],
            &model["llm_config"],
            &self.generation_config,
        ];
        configs
            .into_iter()
            .flat_map(move |config| ids_in(config, role, len))
    }
}

/// A token is written as its text, or as an object with options.
fn token_text(token: &Value) -> Option<&str> {
    token.as_str().or_else(|| token["content"].as_str())
}

/// A role has one id or a list of them.
fn ids_in<'a>(config: &'a Value, role: &str, len: usize) -> impl Iterator<Item = usize> + use<'a> {
    let value = &config[format!("{role}_token_id")];
    let values = value
        .as_array()
        .map_or(std::slice::from_ref(value), Vec::as_slice);
    values
        .iter()
        .filter_map(|id| usize::try_from(id.as_u64()?).ok())
        .filter(move |&id| id < len)
}

/// `Null` if the file is missing.
fn read_config(path: &Path) -> Result<Value, Error> {
    let Some(text) = if_present(path, read_json_text(path))? else {
        return Ok(Value::Null);
    };
    serde_json::from_str(&standardize_json(&text)).map_err(|error| invalid(path, error))
}
