//! A chat template, which comes with a model's file.

use std::fs;
use std::sync::LazyLock;

use guanaco_chat::{Chat, ChatRequest, ChatTemplate, Message, TemplateInputs, Tool};
use guanaco_tokenizer::Tokenizer;
use serde_json::Value;

use super::{Outcome, Target, refusal};
use crate::{mutate, scratch, toy};

pub static TEMPLATE: Target = Target {
    run,
    seeds,
    mutate: mutate::bytes::text,
    words: "{{ }} {% %} {%- -%} {# #} ( ) [ ] [:] [::-1] , . | ~ * ** % // - ' '' none messages tools loop \
            |tojson |join |indent |int |center .format( .split( .strip( range( namespace(",
    sources: &["crates/chat/src/jinja"],
};

fn run(source: &[u8]) -> Outcome {
    static TOKENIZER: LazyLock<Tokenizer> = LazyLock::new(toy::tokenizer);
    static HISTORY: LazyLock<Value> = LazyLock::new(|| {
        let expected = fs::read(scratch::in_repository(
            "crates/chat/tests/fixtures/expected.json",
        ))
        .unwrap();
        serde_json::from_slice::<Value>(&expected).unwrap()["conversations"]["tool_history"].take()
    });
    let template = ChatTemplate::from_source(&String::from_utf8_lossy(source)).map_err(refusal)?;
    let [messages, tools] = ["messages", "tools"].map(|key| &HISTORY[key].as_array().unwrap()[..]);
    let conversation = TemplateInputs {
        tools: Some(tools),
        ..TemplateInputs::new(messages)
    };
    template
        .render(&conversation, &TOKENIZER)
        .map_err(refusal)?;
    // A template may suit one conversation and not another.
    chat(template, &TOKENIZER).or(Ok(()))
}

pub fn chat(template: ChatTemplate, tokenizer: &Tokenizer) -> Outcome {
    let request = ChatRequest {
        messages: vec![Message::user("é </s>")],
        tools: vec![Tool::new("f", "", Value::Null)],
        ..ChatRequest::default()
    };
    Chat::new(template, tokenizer)
        .prepare(&request, tokenizer)
        .map(drop)
        .map_err(refusal)
}

fn seeds() -> Vec<Vec<u8>> {
    let folders =
        ["crates/chat/tests/fixtures", "tests/fixtures/templates"].map(scratch::in_repository);
    let paths = folders.iter().flat_map(|folder| scratch::entries(folder));
    let templates = paths.filter(|path| {
        path.extension()
            .is_some_and(|extension| extension == "jinja")
    });
    templates.map(|path| fs::read(path).unwrap()).collect()
}
