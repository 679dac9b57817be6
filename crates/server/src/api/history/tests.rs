//! Histories as each provider spells them.

use guanaco_chat::{Chat, ChatRequest, ChatTemplate, Message, Part, PreparedChat, Role};
use guanaco_gguf::Metadata;
use guanaco_tokenizer::Tokenizer;
use serde_json::{Value, json};

use crate::error::Result;

/// Shows all that it is given.
const TEMPLATE: &str = "{# <tool_call> \"name\" #}{{ tools or '' }}{% for m in messages %}\
    ({{ m.role }}{{ ' ' + m.name if m.name }}){{ '~' + m.reasoning_content + '~' if m.reasoning_content }}\
    {{ m.content }}{% for c in m.tool_calls %}<tool_call>{{ c.function | tojson }}</tool_call>{% endfor %}{% endfor %}";
const IMAGE: &str = "[omitted: an image, which this model cannot read]";

fn read(history: &Value) -> Result<ChatRequest> {
    let mut request = ChatRequest {
        continue_assistant: false,
        ..ChatRequest::default()
    };
    super::read(&Value::Null, history.as_array().unwrap(), &mut request).map(|()| request)
}

fn prepare(history: Value) -> Result<PreparedChat> {
    let mut metadata = Metadata::new();
    metadata.set("tokenizer.ggml.model", "rwkv");
    metadata.set(
        "tokenizer.ggml.tokens",
        Vec::from_iter((0..256).map(|byte| format!("\\x{byte:02x}"))),
    );
    let tokenizer = Tokenizer::from_metadata(&metadata).unwrap();
    let chat = Chat::new(ChatTemplate::from_source(TEMPLATE).unwrap(), &tokenizer);
    Ok(chat.prepare(&read(&history)?, &tokenizer)?)
}

fn say(role: &str, content: &str) -> Value {
    json!({"role": role, "content": content})
}

#[track_caller]
fn prompt(history: Value) -> String {
    prepare(history).unwrap().text
}

fn called(name: &str, arguments: &str) -> String {
    format!("<tool_call>{{\"name\": \"{name}\", \"arguments\": {arguments}}}</tool_call>")
}

#[test]
fn one_turn_gives_one_prompt_in_every_dialect() {
    let (input, text) = (json!({"a": 1}), r#"{"a": 1}"#);
    let call = json!({"id": "c", "type": "function", "function": {"name": "f", "arguments": text}});
    let tool_use = json!({"type": "tool_use", "id": "c", "name": "f", "input": input});
    let result = json!({"role": "tool", "tool_call_id": "c", "content": "Done"});
    let thinking = json!({"type": "thinking", "thinking": "Hm", "signature": "x"});
    let with = |more: Value| {
        let mut message = json!({"role": "assistant", "content": "So", "tool_calls": [call]});
        message
            .as_object_mut()
            .unwrap()
            .extend(more.as_object().unwrap().clone());
        json!([message, result])
    };
    let details = json!([{"type": "reasoning.encrypted", "data": "x"}, {"type": "reasoning.text", "text": "Hm"}]);
    for turn in [
        with(json!({"reasoning_content": "Hm"})),
        with(json!({"reasoning_details": details})),
        with(
            json!({"reasoning": "Hm", "reasoning_details": details, "thinking_blocks": [thinking]}),
        ),
        with(json!({"thinking_blocks": [thinking], "function_call": null, "audio": null})),
        with(
            json!({"content": [{"type": "thinking", "thinking": [{"type": "text", "text": "Hm"}]}, "So"]}),
        ),
        with(json!({"content": [thinking, {"type": "text", "text": "So"}, tool_use]})),
        json!([{"role": "assistant", "content": "So", "reasoning": "Hm", "function_call": call["function"]},
            {"role": "function", "name": "f", "content": "Done"}]),
        json!([{"role": "assistant", "content": "So", "thinking": "Hm", "tool_calls": [{"function": {"name": "f", "arguments": input}}]},
            {"role": "tool", "tool_name": "f", "content": "Done"}]),
        json!([{"role": "assistant", "content": [thinking, {"type": "redacted_thinking", "data": "x"}, {"type": "text", "text": "So"}, tool_use]},
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c", "content": [{"type": "text", "text": "Done"}]}]}]),
        json!([{"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hm"}], "encrypted_content": "x"},
            {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "So"}]},
            {"type": "function_call", "id": "fc", "call_id": "c", "name": "f", "arguments": text},
            {"type": "function_call_output", "call_id": "c", "output": "Done"}]),
        json!([{"role": "model", "parts": [{"text": "Hm", "thought": true}, {"text": "So"}, {"functionCall": {"name": "f", "args": input}}]},
            {"role": "user", "parts": [{"functionResponse": {"name": "f", "response": "Done"}}]}]),
    ] {
        let expected = format!("(assistant)~Hm~So{}(tool f)Done", called("f", text));
        assert_eq!(prompt(turn.clone()), expected, "{turn}");
    }
}

#[test]
fn an_image_is_refused_only_in_the_users_latest_message() {
    let call = json!({"type": "function_call", "call_id": "c", "name": "f", "arguments": ""});
    let output =
        |output: Value| json!({"type": "function_call_output", "call_id": "c", "output": output});
    for image in [
        json!({"type": "image_url", "image_url": {"url": "data:image/png;base64,QUJD"}}),
        json!({"type": "input_image", "image_url": "data:image/png;base64,QUJD"}),
        json!({"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "QUJD"}}),
        json!({"inline_data": {"mime_type": "image/png", "data": "QUJD"}}),
    ] {
        let shown = json!({"role": "user", "content": ["See", image]});
        let result = json!({"type": "tool_result", "tool_use_id": "c", "content": "ok"});
        for history in [
            json!([shown, say("assistant", "No"), say("user", "Go on")]),
            json!([shown, say("user", "Never mind")]),
            json!([shown, call, output("ok".into())]),
            json!([call, output(json!([image]))]),
            json!([call, output("ok".into()), shown, shown]),
            json!([call, shown, output("ok".into())]),
            json!([call, {"role": "tool", "tool_call_id": "c", "content": [image]}]),
            json!([call, {"role": "user", "content": [result, image]}]),
            json!([{"role": "system", "content": [image]}, say("user", "Hi")]),
        ] {
            let prepared =
                prepare(history.clone()).unwrap_or_else(|error| panic!("{history}: {error}"));
            assert!(
                prepared.text.contains(IMAGE) && !prepared.text.contains("QUJD"),
                "{}",
                prepared.text
            );
            assert_eq!(prepared.notes, ["the model was not shown: an image"]);
        }
        for (history, index) in [
            (json!([shown]), 0),
            (
                json!([
                    shown,
                    say("system", "Remember"),
                    say("assistant", "It shows")
                ]),
                0,
            ),
            (
                json!([call, output("ok".into()), say("assistant", "Done"), shown]),
                3,
            ),
        ] {
            let error = prepare(history).unwrap_err();
            assert_eq!(
                error.field,
                Some(format!("messages[{index}].content[1].type"))
            );
            assert!(
                error.problem.starts_with("an image cannot be shown"),
                "{error}"
            );
        }
    }
    let ollama = json!({"role": "user", "content": "See", "images": ["QUJD"]});
    assert_eq!(
        prepare(json!([ollama])).unwrap_err().field.unwrap(),
        "messages[0].images"
    );
    assert_eq!(
        prompt(json!([ollama, say("user", "Hi")])),
        format!("(user)See\n{IMAGE}(user)Hi")
    );
}

#[test]
fn text_is_extracted_from_any_kind_of_part() {
    let pdf = json!({"type": "base64", "media_type": "application/pdf", "data": "JVBERi0="});
    let note = |what: &str| format!("[omitted: {what}, which this model cannot read]");
    for (part, text) in [
        (
            json!({"type": "document", "title": "T", "source": {"type": "text", "data": "Body"}}),
            "T\nBody".into(),
        ),
        (
            json!({"type": "document", "source": {"type": "content", "content": [{"type": "text", "text": "Body"}]}}),
            "Body".into(),
        ),
        (
            json!({"type": "search_result", "title": "T", "source": "S", "content": [{"type": "text", "text": "Body"}]}),
            "T\nS\nBody".into(),
        ),
        (
            json!({"type": "file", "file": {"filename": "a.txt", "file_data": "data:text/plain;base64,Qm9keQ=="}}),
            "a.txt\nBody".into(),
        ),
        (
            json!({"type": "input_file", "file_data": "Qm9keQ=="}),
            "Body".into(),
        ),
        // UTF-8 and UTF-16, each with a byte order mark.
        (
            json!({"type": "input_file", "file_data": "77u/Qm9keQ=="}),
            "Body".into(),
        ),
        (
            json!({"type": "input_file", "file_data": "//5CAG8AZAB5AA=="}),
            "Body".into(),
        ),
        (
            json!({"type": "compaction", "content": "Body", "encrypted_content": "x"}),
            "Body".into(),
        ),
        (
            json!({"type": "from_the_future", "text": "Body"}),
            "Body".into(),
        ),
        (json!({"type": "document", "source": pdf}), note("a PDF")),
        (
            json!({"type": "input_file", "file_data": "JVBERi0="}),
            note("a file"),
        ),
        (
            json!({"type": "input_file", "file_id": "file_1"}),
            note("a file"),
        ),
        (
            json!({"type": "input_audio", "input_audio": {"data": "QUJD", "format": "wav"}}),
            note("audio"),
        ),
        (
            json!({"type": "from_the_future", "data": "QUJD"}),
            note("a part of type `from_the_future`"),
        ),
    ] {
        let history = json!([{"role": "user", "content": [part]}, say("user", "Hi")]);
        assert_eq!(prompt(history), format!("(user){text}(user)Hi"));
    }
}

#[test]
fn a_result_may_be_any_json() {
    let blob = "QUJD".repeat(100);
    for (content, text) in [
        (json!([{"id": 1}, 2]), r#"[{"id":1},2]"#),
        (
            json!({"text": "Hi", "language": "en"}),
            r#"{"text":"Hi","language":"en"}"#,
        ),
        (
            json!([{"type": "file", "name": "a.rs"}]),
            r#"{"type":"file","name":"a.rs"}"#,
        ),
        (
            json!({"data": blob}),
            r#"{"data":"[omitted: binary data, which this model cannot read]"}"#,
        ),
        (Value::Null, ""),
    ] {
        let call = json!({"type": "function_call", "call_id": "c", "name": "f"});
        let history = json!([call, {"role": "tool", "tool_call_id": "c", "content": content}]);
        assert_eq!(
            prompt(history),
            format!("(assistant){}(tool f){text}", called("f", "{}"))
        );
    }
}

#[test]
fn the_use_of_a_hosted_tool_is_a_call_and_a_result() {
    let expected = |result: &str| {
        format!(
            "(assistant){}(tool web_search){result}(assistant)Noon",
            called("web_search", r#"{"query": "tides"}"#)
        )
    };
    let item = json!({"type": "web_search_call", "id": "w", "status": "completed", "action": {"query": "tides"}});
    assert_eq!(
        prompt(json!([item, say("assistant", "Noon")])),
        expected("completed")
    );

    let blocks = json!([
        {"type": "server_tool_use", "id": "w", "name": "web_search", "input": {"query": "tides"}},
        {"type": "web_search_tool_result", "tool_use_id": "w", "content": [{"type": "web_search_result", "title": "Sea", "encrypted_content": "x"}]},
        {"type": "text", "text": "Noon"},
    ]);
    let found = r#"{"type":"web_search_result","title":"Sea","encrypted_content":"[omitted: encrypted content, which this model cannot read]"}"#;
    assert_eq!(
        prompt(json!([{"role": "assistant", "content": blocks}])),
        expected(found)
    );

    let item = json!({"type": "mcp_call", "id": "m", "server_label": "sea", "name": "tides", "arguments": "{}", "output": "High"});
    assert_eq!(
        prompt(json!([item])),
        format!(
            "(assistant){}(tool sea__tides)High",
            called("sea__tides", "{}")
        )
    );
}

#[test]
fn nothing_comes_between_a_call_and_its_result() {
    let call = |id| json!({"type": "function_call", "call_id": id, "name": id, "arguments": "{}"});
    let output = |id| json!({"type": "function_call_output", "call_id": id, "output": "ok"});
    let history = json!([call("f"), {"id": "msg_1"}, call("g"), output("g"), say("user", "Look"), output("f")]);
    let calls = called("f", "{}") + &called("g", "{}");
    let note = "[omitted: a reference to a stored item, which this model cannot read]";
    assert_eq!(
        prompt(history),
        format!("(assistant){calls}(tool f)ok(tool g)ok(system){note}(user)Look")
    );
}

#[test]
fn a_system_message_can_expire() {
    let reminder = json!({"role": "system", "content": "Now", "clear_at": "next_user_message"});
    assert_eq!(
        prompt(json!([say("user", "A"), reminder])),
        "(user)A(system)Now"
    );
    assert_eq!(
        prompt(json!([say("user", "A"), reminder, say("user", "B")])),
        "(user)A(user)B"
    );
}

#[test]
fn openai_messages_become_typed_ones() {
    let call = |id, arguments| json!({"id": id, "function": {"name": "f", "arguments": arguments}});
    let history = json!([
        say("developer", "A"),
        {"role": "user", "content": [{"type": "text", "text": "B"}, {"type": "text", "text": "C"}]},
        {"role": "assistant", "tool_calls": []},
        {"role": "assistant", "content": null, "tool_calls": [call("c", "{\"cut"), call("", "")]},
        {"role": "tool", "tool_call_id": "c", "content": {"sky": "D"}},
    ]);
    let calls = vec![
        Part::tool_call("c", "f", json!({"arguments": "{\"cut"})),
        Part::tool_call("call_3_1", "f", json!({})),
    ];
    let expected = [
        Message::system("A"),
        Message::user("B\nC"),
        Message::new(Role::Assistant, vec![]),
        Message::new(Role::Assistant, calls),
        Message::tool_result("c", r#"{"sky":"D"}"#),
    ];
    assert_eq!(read(&history).unwrap().messages, expected);
}

#[test]
fn bad_messages_are_refused_by_name() {
    for (history, field) in [
        (json!([]), "messages"),
        (json!([7]), "messages[0].role"),
        (
            json!([{"role": "wizard", "content": ""}]),
            "messages[0].role",
        ),
        (json!([{"role": "user"}]), "messages[0].content"),
        (
            json!([{"role": "user", "content": [{"type": "image_url"}]}]),
            "messages[0].content[0].type",
        ),
        (
            json!([{"role": "assistant", "tool_calls": [{}]}]),
            "messages[0].tool_calls[0].function.name",
        ),
    ] {
        assert_eq!(prepare(history).unwrap_err().field.unwrap(), field);
    }
}
