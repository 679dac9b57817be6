//! The `guanaco` crate, as a program would use it.

mod basics;
mod formats;
mod logprobs;
mod one_runtime;
mod threads;
mod tools;

use std::path::Path;

use guanaco::{GenerateOptions, LoadOptions, Model};
use guanaco_gguf::Contents;

use crate::serve::scripted::ModelFile;

fn load(path: &Path, context_length: Option<usize>) -> Model {
    let mut options = LoadOptions::default();
    (options.device, options.threads, options.context_length) =
        (Some("CPU".into()), Some(1), context_length);
    Model::load(path, &options).unwrap()
}

fn seeded(max_tokens: usize) -> GenerateOptions {
    let mut options = GenerateOptions::default();
    (options.seed, options.max_tokens) = (Some(1), Some(max_tokens));
    options
}

fn with_template(mut contents: Contents, template: &str) -> ModelFile {
    contents.metadata.set("tokenizer.chat_template", template);
    ModelFile::new(&contents)
}
