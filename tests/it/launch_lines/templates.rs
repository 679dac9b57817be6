//! The built-in chat templates.

use guanaco_chat::{
    Chat, ChatRequest, ChatTemplate, Error, Message, Part, PreparedChat, Role, Tool,
};
use guanaco_tokenizer::Tokenizer;
use serde_json::json;

use super::run_on;
use crate::serve::requests::object;
use crate::serve::scripted::{ModelFile, script};
use crate::support::{fixture, succeed};

fn prepare(name: &str, messages: &[Message], tools: &[Tool]) -> PreparedChat {
    let tokenizer =
        Tokenizer::from_metadata(&guanaco_models::open(fixture("llama")).unwrap().metadata)
            .unwrap();
    let request = ChatRequest {
        messages: messages.into(),
        tools: tools.into(),
        ..ChatRequest::default()
    };
    Chat::new(ChatTemplate::from_source(name).unwrap(), &tokenizer)
        .prepare(&request, &tokenizer)
        .unwrap()
}

/// Each name, and its prompt for the conversation of the test below.
fn expected_prompts() -> impl Iterator<Item = (&'static str, String)> {
    let rows = include_str!("prompts.txt")
        .lines()
        .map(|line| line.split_once(' ').unwrap());
    rows.map(|(name, prompt)| (name, serde_json::from_str(prompt).unwrap()))
}

#[test]
fn every_name_gives_its_prompt() {
    let messages = [
        Message::system("S"),
        Message::user(" Q "),
        Message::assistant(" A "),
        Message::user("R"),
    ];
    for (name, expected) in expected_prompts() {
        assert_eq!(prepare(name, &messages, &[]).text, expected, "{name}");
    }
    assert_eq!(
        prepare("Llama-3", &messages, &[]).text,
        prepare("llama3", &messages, &[]).text
    );
}

#[test]
fn a_stop_string_is_what_follows_a_reply() {
    let messages = [
        Message::user("Q"),
        Message::assistant("ANSWER"),
        Message::user("R"),
    ];
    for (name, _) in expected_prompts() {
        let PreparedChat { text, stop, .. } = prepare(name, &messages, &[]);
        let after = text.split_once("ANSWER").unwrap().1;
        match stop {
            Some(stop) => assert!(
                after.starts_with(stop) || after.trim_start().starts_with(stop),
                "{name}"
            ),
            None => {
                assert!(
                    after.starts_with("<eos>") || ["gpt-oss", "deepseek-ocr"].contains(&name),
                    "{name}"
                )
            }
        }
    }
}

#[test]
fn no_name_loses_a_message_or_a_tool() {
    let call = Part::tool_call("1", "look", json!({"at": "SKY"}));
    let messages = [
        Message::system("RULES"),
        Message::assistant("GREETING"),
        Message::user("FIRST"),
        Message::user("SECOND"),
        Message::new(Role::Assistant, vec![call]),
        Message::tool_result("1", "BLUE"),
        Message::system("REMINDER"),
    ];
    let tools = [Tool::new(
        "look",
        "A tool.",
        object(json!({"at": {"type": "string"}})),
    )];
    for (name, _) in expected_prompts() {
        let text = prepare(name, &messages, &tools).text;
        let places = [
            "RULES", "GREETING", "FIRST", "SECOND", "SKY", "BLUE", "REMINDER",
        ]
        .map(|word| text.find(word));
        assert!(
            places[0].is_some() && places.is_sorted() && text.contains("A tool."),
            "{name}: {text}"
        );
    }
}

#[test]
fn the_docs_list_every_name() {
    let Err(Error::UnknownName { known, .. }) = ChatTemplate::from_source("nothing") else {
        panic!()
    };
    for name in known.split(", ") {
        assert!(
            include_str!("../../../docs/from-llama-cpp.md").contains(&format!("`{name}`")),
            "{name}"
        );
    }
}

#[test]
fn replies_end_and_are_parsed_as_the_format_says() {
    let reply = |model: &ModelFile, name| {
        succeed(&mut run_on(
            &model.path,
            &format!("-p hi --chat-template {name}"),
        ))
    };
    let mut contents = script(&["Yes.", "<|separator|>", "More."]);
    assert_eq!(reply(&ModelFile::new(&contents), "grok-2"), "Yes.\n");
    // The same with a control token, which is not among the model's end tokens.
    let mut types: Vec<i32> = contents
        .metadata
        .required("tokenizer.ggml.token_type")
        .unwrap();
    let separator = types.len() - 2;
    types[separator] = 3;
    contents.metadata.set("tokenizer.ggml.token_type", types);
    assert_eq!(reply(&ModelFile::new(&contents), "grok-2"), "Yes.\n");

    assert_eq!(
        reply(
            &ModelFile::saying(&["<think>", "Hm.", "</think>", "Yes."]),
            "deepseek3"
        ),
        "Yes.\n"
    );
    let harmony = [
        "<|channel|>analysis<|message|>",
        "Hm.",
        "<|end|><|start|>assistant<|channel|>final<|message|>",
        "Yes.",
    ];
    assert_eq!(reply(&ModelFile::saying(&harmony), "gpt-oss"), "Yes.\n");
}
