//! Formats of tool calls from the model's tokens to the client and back, with markers that are
//! control tokens.

use guanaco_gguf::{Array, Value as Entry};
use serde_json::{Value, json};

use super::harness::Server;
use super::requests::{CHAT, object, parsed, question, tool, with};
use super::scripted::{ModelFile, script};

const CONTROL: i32 = 3;
const TURNS: &str = "{{ tools | tojson }}{% for m in messages %}({{ m.role }})\n\
    {{ THOUGHT }}{{ m.content }}{% for call in m.tool_calls or [] %}CALL{% endfor %}\
    {{ eos_token }}{% endfor %}(assistant)\n\n";

/// A model that says `pieces`, of which those in angle brackets are control tokens. In its template,
/// `thought` and `call` are how past ones are shown, and `hint` is a comment.
fn model(pieces: &[&str], hint: &str, thought: &str, call: &str) -> ModelFile {
    let mut contents = script(pieces);
    let metadata = &mut contents.metadata;
    let mut types: Vec<i32> = metadata.required("tokenizer.ggml.token_type").unwrap();
    for (kind, piece) in types.iter_mut().rev().zip(pieces.iter().rev()) {
        if piece.starts_with('<') && piece.find('>') == Some(piece.len() - 1) {
            *kind = CONTROL;
        }
    }
    metadata.set("tokenizer.ggml.token_type", Entry::Array(Array::I32(types)));
    let turns = TURNS.replace("THOUGHT", thought).replace("CALL", call);
    metadata.set("tokenizer.chat_template", format!("{{# {hint} #}}{turns}"));
    ModelFile::new(&contents)
}

/// The model must reason and then call `save`, in the same way with any `tool_choice` and in a
/// stream. When that is sent back, the prompt must have all that it wrote.
fn assert_round_trip(model: &ModelFile, format: &str, reasoning: Value, text: &str) -> Value {
    let server = Server::start(&model.path, "");
    assert!(server.get("/props").ok().to_string().contains(format));
    let tools = [tool("save", object(json!({"text": {"type": "string"}})))];
    let request = with(&question("Hi"), json!({"tools": tools, "max_tokens": 50}));
    let forced = with(&request, json!({"tool_choice": "required"}));
    let [_, reply] = [&forced, &request].map(|request| {
        let reply = server.ask(CHAT, request);
        let choice = &reply["choices"][0];
        let function = &choice["message"]["tool_calls"][0]["function"];
        assert_eq!(choice["finish_reason"], "tool_calls", "{reply}");
        assert_eq!(choice["message"]["reasoning_content"], reasoning);
        assert_eq!(function["name"], "save");
        assert_eq!(parsed(&function["arguments"]), json!({"text": text}));
        reply
    });
    let message = &reply["choices"][0]["message"];

    let stream = with(&request, json!({"stream": true}));
    let mut arguments = String::new();
    for chunk in server.stream(CHAT, &stream) {
        let delta = &chunk["choices"][0]["delta"];
        assert_eq!(delta["content"].as_str().unwrap_or_default(), "");
        let piece = &delta["tool_calls"][0]["function"]["arguments"];
        arguments += piece.as_str().unwrap_or_default();
    }
    assert_eq!(parsed(&arguments.into()), json!({"text": text}));

    let id = &message["tool_calls"][0]["id"];
    let result = json!({"role": "tool", "tool_call_id": id, "content": "saved"});
    let messages = json!([request["messages"][0], message, result]);
    let next = server.ask(CHAT, &with(&request, json!({"messages": messages})));
    let cached = next["usage"]["prompt_tokens_details"]["cached_tokens"].as_u64();
    // The token that ended the reply was never decoded.
    assert!(
        cached
            >= reply["usage"]["total_tokens"]
                .as_u64()
                .map(|total| total - 1),
        "{reply} {next}"
    );
    id.clone()
}

#[test]
fn glm() {
    let pieces = [
        "<think>",
        "Hm.",
        "</think>",
        "<tool_call>",
        "save",
        "<arg_key>",
        "text",
        "</arg_key>",
        "<arg_value>",
        "a \"b\"\n<c>",
        "</arg_value>",
        "</tool_call>",
    ];
    let thought = "'<think>' ~ m.reasoning_content ~ '</think>' if m.reasoning_content";
    let call = "<tool_call>{{ call.function.name }}{% for key, value in call.function.arguments.items() %}\
        <arg_key>{{ key }}</arg_key><arg_value>{{ value }}</arg_value>{% endfor %}</tool_call>";
    assert_round_trip(
        &model(&pieces, "", thought, call),
        "GLM",
        json!("Hm."),
        pieces[9],
    );
}

#[test]
fn kimi() {
    let pieces = [
        "<|tool_calls_section_begin|>",
        "<|tool_call_begin|>",
        "functions.save:0",
        "<|tool_call_argument_begin|>",
        r#"{"text": "a}"}"#,
        "<|tool_call_end|>",
        "<|tool_calls_section_end|>",
    ];
    let call = pieces.concat().replace(pieces[2], "{{ call.id }}");
    let call = call.replace(pieces[4], "{{ call.function.arguments | tojson }}");
    let model = model(&pieces, "", "''", &call);
    let id = assert_round_trip(&model, "Kimi K2", Value::Null, "a}");
    assert_eq!(id, "functions.save:0");
}

#[test]
fn lfm_whose_template_shows_no_calls() {
    let pieces = [
        "<|tool_call_start|>",
        r#"[save(text="it's\n")]"#,
        "<|tool_call_end|>",
    ];
    let model = model(&pieces, "List of tools: []", "''", "");
    assert_round_trip(&model, "LFM2", Value::Null, "it's\n");
}
