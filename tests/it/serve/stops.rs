//! A stop string ends the answer, and spares reasoning and calls.

use guanaco::{GenerateOptions, LoadOptions, Message, Model};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::harness::{Server, agent_template};
use super::requests::{CHAT, MESSAGES, NATIVE, joined, object, parsed, question, tool, with};
use super::scripted::{ModelFile, script};
use crate::support::{guanaco, succeed};

fn stopping_at(stop: &[&str]) -> Value {
    with(
        &question("Two and two?"),
        json!({"stop": stop, "max_tokens": 100}),
    )
}

/// The whole reply, once a stream has been seen to agree with it.
#[track_caller]
fn reply(server: &Server, request: &Value) -> Value {
    let (reply, events) = (
        server.ask(CHAT, request),
        Vec::from_iter(server.stream(CHAT, request)),
    );
    let choice = &reply["choices"][0];
    for (whole, delta) in [
        ("/message/content", "delta/content"),
        ("/message/reasoning_content", "delta/reasoning_content"),
        (
            "/message/tool_calls/0/function/arguments",
            "delta/tool_calls/0/function/arguments",
        ),
        ("/finish_reason", "finish_reason"),
    ] {
        let whole = choice
            .pointer(whole)
            .and_then(Value::as_str)
            .unwrap_or_default();
        assert_eq!(joined(&events, &format!("/choices/0/{delta}")), whole);
    }
    with(
        &with(choice, choice["message"].clone()),
        reply["usage"].clone(),
    )
}

#[test]
fn a_stop_string_spares_reasoning_in_every_format() {
    let thought = [
        "<think>\n",
        "The ",
        "Task:",
        " is a sum.\n",
        "</think>\n\nFour.",
        "\nTa",
        "sk: more",
        "!",
    ];
    let model = ModelFile::saying(&thought);
    let server = Server::with_template(&model.path, &agent_template(), "");
    let inline = "<think>\nThe Task: is a sum.\n</think>\n\n";
    for (format, before) in [
        ("deepseek", ""),
        ("none", inline),
        ("deepseek-legacy", inline),
    ] {
        for (stop, answer, tokens) in [
            ("Task:", "Four.\n", 7),
            ("\n", "Four.", 6),
            ("ur.", "Fo", 5),
            ("</think>", "Four.\nTask: more!", 9),
            ("more!?", "Four.\nTask: more!", 9),
        ] {
            let said = reply(
                &server,
                &with(&stopping_at(&[stop]), json!({"reasoning_format": format})),
            );
            assert_eq!(
                said["content"],
                format!("{before}{answer}"),
                "{format}, {stop:?}"
            );
            assert_eq!(
                (&said["completion_tokens"], &said["finish_reason"]),
                (&json!(tokens), &json!("stop"))
            );
            assert!(format == "none" || said["reasoning_content"] == "The Task: is a sum.");
        }
    }
    let message = server.ask(MESSAGES, &stopping_at(&["Task:"]));
    assert!(message["stop_reason"] == "stop_sequence" && message["stop_sequence"] == "Task:");
    // A completion has no parts.
    assert_eq!(
        server.ask(NATIVE, &stopping_at(&["Task:"]))["content"],
        "<think>\nThe "
    );
}

#[test]
fn a_stop_string_spares_the_analysis_channel() {
    let folder = TempDir::new().unwrap();
    let template = folder.path().join("harmony.jinja");
    let source = "{% for m in messages %}<|start|>{{ m.role }}\
                  {% if m.role == 'assistant' %}<|channel|>final{% endif %}<|message|>{{ m.content }}<|end|>\
                  {% endfor %}{% if add_generation_prompt %}<|start|>assistant{% endif %}";
    std::fs::write(&template, source).unwrap();
    let model = ModelFile::saying(&[
        "<|channel|>analysis<|message|>",
        "A final sum.",
        "<|end|><|start|>assistant<|channel|>final<|message|>",
        "Four, ",
        "finally.",
        " More.",
    ]);
    let server = Server::with_template(&model.path, &template, "");
    let said = reply(&server, &stopping_at(&["final", "assistant"]));
    assert_eq!(
        (&said["reasoning_content"], &said["content"]),
        (&json!("A final sum."), &json!("Four, "))
    );
    assert_eq!(said["completion_tokens"], 5);
    let said = reply(
        &server,
        &with(
            &stopping_at(&["final"]),
            json!({"reasoning_format": "none"}),
        ),
    );
    let content = said["content"].as_str().unwrap();
    assert!(
        content.contains("A final sum.") && content.ends_with("Four, "),
        "{content}"
    );
}

#[test]
fn a_stop_string_spares_a_call() {
    let call = [
        "<tool_call>",
        "\n<function=note>\n",
        "<parameter=text>\n",
        "a STOP b",
        "\n</parameter>\n",
    ];
    let model = ModelFile::saying(
        &[
            &["Noting.\n"],
            &call[..],
            &["</function>\n", "</tool_call>"],
        ]
        .concat(),
    );
    let server = Server::with_template(&model.path, &agent_template(), "");
    let tools = json!({"tools": [tool("note", object(json!({"text": {"type": "string"}})))]});
    for stop in ["STOP", "\n", "</parameter>", "note", ".a"] {
        let said = reply(&server, &with(&stopping_at(&[stop]), tools.clone()));
        assert_eq!(
            (&said["content"], &said["finish_reason"]),
            (&json!("Noting."), &json!("tool_calls"))
        );
        assert_eq!(
            parsed(&said["tool_calls"][0]["function"]["arguments"]),
            json!({"text": "a STOP b"})
        );
    }
    let said = reply(&server, &with(&stopping_at(&["ing"]), tools));
    assert_eq!(
        (&said["content"], &said["tool_calls"]),
        (&json!("Not"), &Value::Null)
    );
}

#[test]
fn the_templates_end_of_turn_ends_reasoning_too() {
    let model = ModelFile::saying(&["<think>", "Hm.", "<|im_", "end|>", "</think>", "Four."]);
    let said = reply(
        &Server::start(&model.path, "--chat-template chatml"),
        &stopping_at(&["Four"]),
    );
    assert_eq!(
        (&said["completion_tokens"], &said["finish_reason"]),
        (&json!(4), &json!("stop"))
    );
}

#[test]
fn run_and_the_library_stop_in_the_answer_too() {
    let mut contents = script(&[
        "<think>\n",
        "A Task:",
        " sum.\n",
        "</think>\n\n",
        "Four.",
        " Task:",
        " more",
    ]);
    contents.metadata.set(
        "tokenizer.chat_template",
        std::fs::read_to_string(agent_template()).unwrap(),
    );
    let file = ModelFile::new(&contents);
    let printed = succeed(
        guanaco()
            .args("run -t 1 -p hi -r Task: -m".split(' '))
            .arg(&file.path),
    );
    assert_eq!(printed.trim_end(), "Four.");

    let (mut load, mut options) = (LoadOptions::default(), GenerateOptions::default());
    (load.threads, options.stop) = (Some(1), vec!["Task:".into()]);
    let reply = Model::load(&file.path, &load)
        .unwrap()
        .chat(&[Message::user("hi")], &options)
        .unwrap();
    assert_eq!(
        (&*reply.reasoning, &*reply.text, reply.generated_tokens),
        ("A Task: sum.", "Four. ", 6)
    );
}

/// The parser holds back what may be a call, and then gives up reasoning and answer at once.
#[test]
fn a_stop_string_fires_right_after_a_call_that_reasoning_only_drafts() {
    let draft = format!(
        "<think>\nSay <tool_call>\n<function=note>\n<parameter=text>\n{}",
        "STOP ".repeat(150)
    );
    let model = ModelFile::saying(&[
        &draft,
        "\n</parameter>\n",
        "</think>",
        "\n\nA STOP",
        " and more.",
    ]);
    let server = Server::with_template(&model.path, &agent_template(), "");
    let tools = json!({"tools": [tool("note", object(json!({"text": {"type": "string"}})))]});
    for format in ["deepseek", "none"] {
        let request = with(
            &with(&stopping_at(&["STOP"]), tools.clone()),
            json!({"reasoning_format": format}),
        );
        let said = reply(&server, &request);
        let content = said["content"].as_str().unwrap();
        assert_eq!(content.rsplit("</think>\n\n").next(), Some("A "), "{said}");
    }
}
