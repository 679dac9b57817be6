//! The flags that replace a model's chat template, or give it variables.

use std::path::PathBuf;

use anyhow::Result;
use guanaco_chat::ChatTemplate;
use serde_json::{Map, Value};

use super::text_file;

#[derive(clap::Args)]
#[command(about = None)]
pub struct TemplateArgs {
    /// A Jinja template to use instead of the model's own, or a name such as chatml or llama3
    #[arg(long, env = "LLAMA_ARG_CHAT_TEMPLATE", value_name = "JINJA")]
    #[arg(
        overrides_with = "chat_template_file",
        conflicts_with = "chat_template_file"
    )]
    chat_template: Option<String>,
    /// The same, from a file
    #[arg(long, env = "LLAMA_ARG_CHAT_TEMPLATE_FILE", value_name = "FILE")]
    chat_template_file: Option<PathBuf>,
    /// Variables for the template, as in {"enable_thinking": false}; may be repeated
    #[arg(long, env = "LLAMA_ARG_CHAT_TEMPLATE_KWARGS", value_name = "JSON")]
    chat_template_kwargs: Vec<Map<String, Value>>,
}

impl TemplateArgs {
    pub fn read(&self) -> Result<Option<ChatTemplate>> {
        let file = self
            .chat_template_file
            .as_deref()
            .map(text_file::read_template)
            .transpose()?;
        let text = self
            .chat_template
            .as_deref()
            .filter(|text| !text.is_empty());
        Ok(file
            .as_deref()
            .or(text)
            .map(ChatTemplate::from_source)
            .transpose()?)
    }

    pub fn variables(&self) -> Map<String, Value> {
        self.chat_template_kwargs
            .iter()
            .flat_map(Map::clone)
            .collect()
    }
}
