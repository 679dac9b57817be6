//! Replies and history with the built-in templates that have tool calls.

use guanaco_chat::{ChatRequest, Message, Part, Role, Tool};
use serde_json::json;

use super::history::assert_nothing_is_lost;
use super::published::assert_turn_is_parsed_back;
use super::{TestChat, question, reasoned_calls};

#[test]
fn a_rendered_turn_is_parsed_back() {
    for (name, format) in [
        ("glm-4.7", "GLM"),
        ("laguna-s", "Laguna"),
        ("laguna-xs", "Laguna"),
        ("lfm2.5", "LFM2"),
        ("nemotron3", "XML"),
        ("qwen3", "tagged JSON"),
        ("qwen3.5", "XML"),
    ] {
        let model = TestChat::new(name, true);
        assert_turn_is_parsed_back(&model, name, format, true);
        assert_nothing_is_lost(&model);
    }
}

/// The prompts are mistral-common's.
#[test]
fn early_tekken_versions_list_their_calls() {
    let calls = ["abcdefgh1", "abcdefgh2"].map(|id| Part::tool_call(id, "f", json!({"k": 1})));
    let request = ChatRequest {
        messages: vec![
            Message::user("Q"),
            Message::text(Role::Assistant, "A"),
            Message::user("R"),
            reasoned_calls("", &calls),
            Message::tool_result("abcdefgh1", "ok"),
            Message::tool_result("abcdefgh2", r#"{"n": 2}"#),
        ],
        tools: vec![Tool::new(
            "f",
            "D",
            json!({"type": "object", "properties": {}}),
        )],
        ..question()
    };
    let start = concat!(
        r#"[INST]Q[/INST]A</s>[AVAILABLE_TOOLS][{"type": "function", "function": {"name": "f", "description": "D", "#,
        r#""parameters": {"type": "object", "properties": {}}}}][/AVAILABLE_TOOLS][INST]R[/INST][TOOL_CALLS]"#,
        r#"[{"name": "f", "arguments": {"k": 1}, "id": "abcdefgh1"}, "#,
        r#"{"name": "f", "arguments": {"k": 1}, "id": "abcdefgh2"}]</s>"#,
    );
    let v3 = [
        r#"{"content": "ok", "call_id": "abcdefgh1"}"#,
        r#"{"content": {"n": 2}, "call_id": "abcdefgh2"}"#,
    ];
    let v7 = [
        "abcdefgh1[TOOL_CONTENT]ok",
        r#"abcdefgh2[TOOL_CONTENT]{"n": 2}"#,
    ];
    for (name, results) in [("mistral-v3-tekken", v3), ("mistral-v7-tekken", v7)] {
        let model = TestChat::new(name, true);
        assert_eq!(model.chat.format().name(), "Mistral Nemo");
        let results = results.map(|result| format!("[TOOL_RESULTS]{result}[/TOOL_RESULTS]"));
        assert_eq!(
            model.prepare(&request).text,
            [start, &results.concat()].concat()
        );
        assert_nothing_is_lost(&model);
    }
}
