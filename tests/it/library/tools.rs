//! Declaring tools, reading calls and returning their results.

use std::ops::ControlFlow;

use guanaco::{ErrorKind, FinishReason, GenerateOptions, Message, Model, Piece, Tool, ToolChoice};
use guanaco_gguf::Contents;
use serde_json::{Value, json};

use super::{load, seeded, with_template};
use crate::serve::harness::agent_template;
use crate::serve::requests::object;
use crate::serve::scripted::script;
use crate::support::fixture;

fn agent(contents: Contents) -> Model {
    load(
        &with_template(
            contents,
            &std::fs::read_to_string(agent_template()).unwrap(),
        )
        .path,
        Some(4096),
    )
}

fn offering(tools: &[Tool], choice: ToolChoice) -> GenerateOptions {
    let mut options = seeded(400);
    (options.tools, options.tool_choice) = (tools.into(), choice);
    options
}

fn weather() -> Tool {
    Tool::new(
        "weather",
        "Today's weather.",
        object(json!({"city": {"enum": ["Lima", "Cusco"]}})),
    )
}

fn call_for(city: &str) -> String {
    format!(
        "<tool_call>\n<function=weather>\n<parameter=city>\n{city}\n</parameter>\n</function>\n</tool_call>"
    )
}

#[test]
fn calls_are_streamed_whole_and_their_results_reach_the_prompt() {
    let (first, second) = (call_for("Lima"), format!("\n{}", call_for("Cusco")));
    let model = agent(script(&[
        "<think>\nTwo cities.\n</think>\n\n",
        &first,
        &second,
    ]));
    let options = offering(&[weather()], ToolChoice::Auto);
    let (mut messages, mut streamed) = (vec![Message::user("Lima or Cusco?")], vec![]);
    let reply = model.chat_streaming(&messages, &options, |piece| {
        if let Piece::ToolCall(call) = piece {
            streamed.push(call.clone());
        }
        ControlFlow::Continue(())
    });
    let reply = reply.unwrap();
    assert_eq!((&*reply.text, &*reply.reasoning), ("", "Two cities."));
    assert_eq!(
        (reply.finish_reason, &reply.tool_calls),
        (FinishReason::ToolCalls, &streamed)
    );
    let [lima, cusco] = &streamed[..] else {
        panic!("{reply:?}")
    };
    assert_eq!(
        (&*lima.name, &*lima.arguments),
        ("weather", r#"{"city":"Lima"}"#)
    );
    assert_eq!(cusco.arguments, r#"{"city":"Cusco"}"#);
    assert_ne!(lima.id, cusco.id);

    let before = reply.prompt_tokens;
    messages.extend([
        reply.into(),
        Message::tool_result(lima, "fog"),
        Message::tool_result(cusco, "sun"),
    ]);
    let added = format!(
        "<think>\nTwo cities.\n</think>\n\n{first}{}<eos>tool:\nfog<eos>tool:\nsun<eos>assistant:\n",
        call_for("Cusco")
    );
    assert_eq!(
        model.chat(&messages, &options).unwrap().prompt_tokens,
        before + model.tokenize(&added).len()
    );
}

#[test]
fn the_tool_choice_binds_a_model_with_random_weights() {
    let model = agent(guanaco_models::open(fixture("llama")).unwrap());
    let tools = [
        weather(),
        Tool::new("ping", "", r#"{"type": "object", "properties": {}}"#),
    ];
    let ask = |choice| {
        model
            .chat(&[Message::user("Hello")], &offering(&tools, choice))
            .unwrap()
    };
    let named = ask(ToolChoice::Named("weather".into()));
    let [call] = &named.tool_calls[..] else {
        panic!("{named:?}")
    };
    let arguments: Value = serde_json::from_str(&call.arguments).unwrap();
    assert!(
        call.name == "weather"
            && [json!({"city": "Lima"}), json!({"city": "Cusco"})].contains(&arguments)
    );
    assert!(!ask(ToolChoice::Required).tool_calls.is_empty());

    let eager = agent(script(&[&call_for("Lima")]));
    let forbidden = eager
        .chat(
            &[Message::user("Hello")],
            &offering(&tools, ToolChoice::None),
        )
        .unwrap();
    assert_eq!(forbidden.tool_calls, []);
}

#[test]
fn a_schema_that_cannot_be_enforced_is_a_warning_unless_the_tool_is_strict() {
    let model = agent(script(&["Hello."]));
    let number = json!({"type": "number", "maximum": f64::MAX, "multipleOf": 0.12345677});
    let mut options = offering(
        &[Tool::new("f", "", object(json!({"a": number})))],
        ToolChoice::Auto,
    );
    let reply = model.chat(&[Message::user("Hello")], &options).unwrap();
    assert!(
        matches!(&reply.warnings[..], [only] if only.starts_with("fallback: ")),
        "{reply:?}"
    );
    options.tools[0].strict = true;
    assert_eq!(
        model
            .chat(&[Message::user("Hello")], &options)
            .unwrap_err()
            .kind(),
        ErrorKind::InvalidInput
    );
}

#[test]
fn bad_tools_are_refused_by_name() {
    let model = agent(script(&["Hello."]));
    for (tool, choice, words) in [
        (
            Tool::new("f", "", "{"),
            ToolChoice::Auto,
            "tools[1].parameters: is not JSON",
        ),
        (Tool::new(" ", "", "{}"), ToolChoice::Auto, "tools[1].name"),
        (
            Tool::new("f", "", "{}"),
            ToolChoice::Named("g".into()),
            "tool_choice",
        ),
    ] {
        let error = model
            .chat(
                &[Message::user("Hello")],
                &offering(&[weather(), tool], choice),
            )
            .unwrap_err();
        assert!(
            error.kind() == ErrorKind::InvalidInput && error.to_string().starts_with(words),
            "{error}"
        );
    }
    for options in [
        offering(&[weather()], ToolChoice::Auto),
        offering(&[], ToolChoice::Required),
    ] {
        let error = model.complete("Hello", &options).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidInput);
    }
    assert_eq!(
        model
            .chat(&[Message::user("Hello")], &seeded(9))
            .unwrap()
            .text,
        "Hello."
    );
}
