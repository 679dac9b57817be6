//! What a model writes comes back as the reasoning, content and calls that it meant.

use serde_json::{Value, json};

use super::harness::{Server, agent_template};
use super::requests::{CHAT, NATIVE, object, parsed, question, tool, with};
use super::scripted::ModelFile;

#[test]
fn a_scripted_model_says_its_script() {
    let model = ModelFile::saying(&["Hello, ", "world.\n"]);
    let reply = Server::start(&model.path, "").ask(CHAT, &question("Hi"));
    assert_eq!(reply["choices"][0]["message"]["content"], "Hello, world.\n");
}

/// The message of a model that says `pieces`, with one tool that takes a `text`. Its calls are in
/// XML.
fn message(pieces: &[&str], reasons: bool) -> Value {
    let model = ModelFile::saying(pieces);
    let tools = [tool("save", object(json!({"text": {"type": "string"}})))];
    let request = json!({"tools": tools, "max_tokens": 50, "chat_template_kwargs": {"enable_thinking": reasons}});
    let server = Server::with_template(&model.path, &agent_template(), "");
    server.ask(CHAT, &with(&question("Hi"), request))["choices"][0]["message"].take()
}

fn arguments(message: &Value) -> Value {
    parsed(&message["tool_calls"][0]["function"]["arguments"])
}

#[test]
fn a_bare_function_is_a_call() {
    let call = "<function=save>\n<parameter=text>\nsrc\n</parameter>\n</function>\n";
    let message = message(&["Let me see.\n\n", call, "</tool_call>"], false);
    assert_eq!(
        (arguments(&message), &message["content"]),
        (json!({"text": "src"}), &json!("Let me see."))
    );
}

#[test]
fn a_mention_in_reasoning_is_no_call() {
    let message = message(
        &[
            "I need not write ",
            "<tool_call>",
            " for this.\n",
            "</think>",
            "\n\nFour.",
        ],
        true,
    );
    assert_eq!(
        message["reasoning_content"],
        "I need not write <tool_call> for this."
    );
    assert_eq!(
        (&message["content"], &message["tool_calls"]),
        (&json!("Four."), &Value::Null)
    );
}

#[test]
fn a_string_may_spell_its_closing_tag() {
    let (start, end) = (
        "<tool_call>\n<function=save>\n<parameter=text>\n",
        "\n</parameter>\n</function>\n</tool_call>",
    );
    let message = message(
        &[start, "<cfg><parameter>7", "</parameter>", "</cfg>", end],
        false,
    );
    assert_eq!(
        arguments(&message),
        json!({"text": "<cfg><parameter>7</parameter></cfg>"})
    );
}

#[test]
fn a_random_model_keeps_to_a_schema() {
    let server = Server::agent("");
    let hot = |seed: u32| {
        with(
            &question("Go."),
            json!({"temperature": 5, "seed": seed, "max_tokens": 250}),
        )
    };
    let mut parameters = object(json!({"x": {"$ref": "#/$defs/Verb", "enum": ["read"]}}));
    parameters["$defs"] = json!({"Verb": {"type": "string", "enum": ["read", "write", "delete"]}});
    let call = json!({"tools": [tool("set", parameters)], "tool_choice": "required", "parallel_tool_calls": false,
        "reasoning_effort": "none"});
    let id = json!({"json_schema": {"type": "string", "pattern": r"^[a[\]]{3}$"}});
    for seed in 0..4 {
        let reply = server.ask(CHAT, &with(&hot(seed), call.clone()));
        assert_eq!(
            arguments(&reply["choices"][0]["message"]),
            json!({"x": "read"})
        );
        let text = parsed(&server.ask(NATIVE, &with(&hot(seed), id.clone()))["content"]);
        assert!(
            text.as_str()
                .is_some_and(|text| text.len() == 3 && text.chars().all(|c| "a[]".contains(c)))
        );
    }
}

#[test]
fn more_tools_than_one_grammar_holds_are_still_callable() {
    let call =
        "<tool_call>\n<function=t7>\n<parameter=p7_0>\n5\n</parameter>\n</function>\n</tool_call>";
    let model = ModelFile::saying(&[call]);
    // The declarations would take long to prefill.
    let template = std::fs::read_to_string(agent_template()).unwrap();
    let template = template.replace("tool.function | tojson", "tool.function.description");
    let file = model.path.with_file_name("template.jinja");
    std::fs::write(&file, template).unwrap();
    let mut server = Server::with_template(&model.path, &file, "-c 20000");
    let tools = (0..1000).map(|tool| {
        let properties =
            (0..30).map(|place| (format!("p{tool}_{place}"), json!({"type": "integer"})));
        super::requests::tool(
            &format!("t{tool}"),
            json!({"properties": Value::from_iter(properties)}),
        )
    });
    let reply = server.ask(
        CHAT,
        &with(&question("Go"), json!({"tools": Value::from_iter(tools)})),
    );
    let function = &reply["choices"][0]["message"]["tool_calls"][0]["function"];
    assert_eq!(
        function,
        &json!({"name": "t7", "arguments": "{\"p7_0\":5}"}),
        "{reply}"
    );
    server.wait_for_log("fallback: tools that are not strict take any arguments");
}
