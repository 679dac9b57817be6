//! JSON schemas and grammars, on a model with random weights.

use guanaco::{ErrorKind, FinishReason, GenerateOptions, Message, ResponseFormat, Tool};
use serde_json::{Value, json};

use super::{load, seeded};
use crate::serve::requests::object;
use crate::support::fixture;

fn formatted(format: ResponseFormat) -> GenerateOptions {
    let mut options = seeded(200);
    options.response_format = format;
    options
}

#[test]
fn a_format_holds_in_a_chat_and_in_a_completion() {
    let model = load(&fixture("llama"), None);
    let both = |format| {
        let options = formatted(format);
        [
            model.chat(&[Message::user("Go")], &options).unwrap(),
            model.complete("Go", &options).unwrap(),
        ]
    };
    let schema = object(json!({"size": {"enum": ["S", "L"]}}));
    for reply in both(ResponseFormat::JsonSchema(schema.to_string())) {
        let answer: Value = serde_json::from_str(&reply.text).unwrap();
        assert!(
            [json!({"size": "S"}), json!({"size": "L"})].contains(&answer),
            "{answer}"
        );
        assert_eq!(reply.finish_reason, FinishReason::Stop);
    }
    for reply in both(ResponseFormat::Grammar(r#"root ::= "yes" | "no""#.into())) {
        assert!(["yes", "no"].contains(&&*reply.text), "{reply:?}");
    }
    for reply in both(ResponseFormat::JsonObject) {
        assert!(reply.text.trim_start().starts_with('{'), "{reply:?}");
    }
}

#[test]
fn a_bad_format_is_invalid_input() {
    let model = load(&fixture("llama"), None);
    for (format, words) in [
        (
            ResponseFormat::JsonSchema("{".into()),
            "response_format: is not JSON",
        ),
        (
            ResponseFormat::JsonSchema(r#"{"pattern": "["}"#.into()),
            "response_format.pattern",
        ),
        (
            ResponseFormat::Grammar("root ::= missing".into()),
            "missing",
        ),
    ] {
        let options = formatted(format);
        for result in [
            model.chat(&[Message::user("Go")], &options),
            model.complete("Go", &options),
        ] {
            let error = result.unwrap_err();
            assert!(
                error.kind() == ErrorKind::InvalidInput && error.to_string().contains(words),
                "{error}"
            );
        }
    }
}

#[test]
fn a_deep_schema_needs_no_large_stack_of_the_caller() {
    let model = load(&fixture("llama"), None);
    let schema = |depth| {
        let opening = r#"{"type":"array","minItems":1,"items":"#;
        format!("{}true{}", opening.repeat(depth), "}".repeat(depth))
    };
    let ask = move || {
        let deep = |depth| formatted(ResponseFormat::JsonSchema(schema(depth)));
        let reply = model.complete("Go", &deep(24)).unwrap();
        assert!(reply.text.matches('[').count() >= 24, "{reply:?}");

        let (question, mut with_tool) = ([Message::user("Go")], seeded(1));
        with_tool.tools = vec![Tool::new("f", "", schema(200))];
        for too_deep in [
            model.complete("Go", &deep(120)),
            model.chat(&question, &deep(120)),
            model.chat(&question, &with_tool),
        ] {
            assert_eq!(too_deep.unwrap_err().kind(), ErrorKind::InvalidInput);
        }
    };
    let thread = std::thread::Builder::new().stack_size(128 << 10);
    thread.spawn(ask).unwrap().join().unwrap();
}
