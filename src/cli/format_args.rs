//! The flags that constrain replies to a grammar or a JSON schema.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use guanaco_chat::ResponseFormat;
use serde_json::Value;

use super::text_file;

/// The last one given wins.
#[derive(clap::Args)]
#[command(about = None)]
pub struct FormatArgs {
    /// A GBNF grammar that every reply must follow
    #[arg(long, value_name = "GBNF", overrides_with_all = ["grammar_file", "json_schema", "json_schema_file"])]
    grammar: Option<String>,
    /// The same, from a file
    #[arg(long, value_name = "FILE", overrides_with_all = ["json_schema", "json_schema_file"])]
    grammar_file: Option<PathBuf>,
    /// A JSON schema that every reply must follow
    #[arg(short, long, value_name = "JSON", value_parser = str::parse::<Value>, overrides_with = "json_schema_file")]
    json_schema: Option<Value>,
    /// The same, from a file
    #[arg(long, alias = "jf", value_name = "FILE")]
    json_schema_file: Option<PathBuf>,
}

impl FormatArgs {
    pub fn read(&self) -> Result<ResponseFormat> {
        let grammar = self
            .grammar_file
            .as_deref()
            .map(text_file::read)
            .transpose()?
            .or(self.grammar.clone());
        let schema = self
            .json_schema_file
            .as_deref()
            .map(read_json)
            .transpose()?
            .or(self.json_schema.clone());
        let grammar = grammar.filter(|source| !source.is_empty());
        Ok(grammar
            .map(ResponseFormat::Gbnf)
            .or(schema.map(ResponseFormat::JsonSchema))
            .unwrap_or_default())
    }
}

fn read_json(path: &Path) -> Result<Value> {
    text_file::read(path)?
        .parse()
        .with_context(|| format!("{} is not JSON", path.display()))
}
