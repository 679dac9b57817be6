//! The templates that models are published with.

use std::path::Path;

use guanaco_chat::{ChatRequest, Message, Part, Role};
use serde_json::json;

use super::families;
use super::history::{assert_accepted_back, assert_nothing_is_lost};
use super::matcher::Checker;
use super::{TestChat, calls_of, question, reasoned_calls, tool, with_tools};

/// The file, its family, and whether it renders the reasoning before a call.
const TEMPLATES: &[(&str, &str, bool)] = &[
    ("Mistral-Small-3.2-24B-Instruct-2506", "Mistral", false),
    ("NVIDIA-Nemotron-3-Nano-30B-A3B-BF16", "XML", true),
    ("NVIDIA-Nemotron-Nano-v2", "Nemotron Nano v2", false),
    ("Qwen-Qwen2.5-7B-Instruct", "tagged JSON", false),
    ("Qwen-Qwen3-0.6B", "tagged JSON", true),
    ("Qwen3-Coder", "XML", false),
    ("Qwen3.5-4B", "XML", true),
    ("google-gemma-2-2b-it", "generic JSON", false),
    ("google-gemma-4-31B-it", "Gemma 4", true),
    ("ibm-granite-granite-3.3-2B-Instruct", "Granite 3", false),
    ("ibm-granite-granite-4.0", "tagged JSON", false),
    ("meta-llama-Llama-3.1-8B-Instruct", "Llama 3", false),
    ("openai-gpt-oss-120b", "gpt-oss", true),
];
const TURN_ENDS: &[&str] = &[
    "</s>",
    "<|im_end|>",
    "\n<SPECIAL_12>",
    "<end_of_turn>",
    "<|tool_response>",
    "<|end_of_text|>",
    "<|eot_id|>",
    "<|call|>",
    "<|observation|>",
    "[e~[",
    "<｜end▁of▁sentence｜>",
    "<|end|>\n",
    "<|eot|>",
    "</assistant>",
    "<｜hy_eos:opensource｜>",
];

fn load(name: &str, has_controls: bool) -> TestChat {
    let folder = std::env::var("GUANACO_CONFORMANCE").expect("GUANACO_CONFORMANCE is not set");
    let source =
        std::fs::read_to_string(Path::new(&folder).join(format!("templates/{name}.jinja")))
            .unwrap();
    TestChat::new(&source, has_controls)
}

/// `reasons` says whether the template renders the reasoning before a call.
pub fn assert_turn_is_parsed_back(model: &TestChat, name: &str, family: &str, reasons: bool) {
    let arguments =
        json!({"body": "a \"b\"\n<c>", "id": "12", "meta": {"at": [1, 2.5], "on": true}});
    let meta = json!({"type": "object", "properties": {"at": {"type": "array"}, "on": {"type": "boolean"}}});
    let properties = json!({"body": {"type": "string"}, "id": {"type": "string"}, "meta": meta});
    let tools = vec![tool(
        "save",
        json!({"type": "object", "properties": properties}),
    )];
    assert_eq!(model.chat.format().name(), family, "{name}");
    let asked = ChatRequest {
        tools: tools.clone(),
        reasoning: reasons.then_some(true),
        ..question()
    };
    let mut answered = asked.clone();
    let calls = [Part::tool_call("a", "save", arguments.to_string().into())];
    answered.messages.push(reasoned_calls("Hm.", &calls));
    answered.messages.push(Message::text(Role::Tool, "saved"));

    let (prompt, longer) = (model.prepare(&asked), model.prepare(&answered).text);
    // A template that opens reasoning but never renders it leaves the model to close it.
    let (turn, closing) = match longer.strip_prefix(&prompt.text) {
        Some(turn) => (turn, ""),
        None => (
            longer
                .strip_prefix(prompt.text.trim_end_matches("<think>\n"))
                .expect(name),
            "</think>",
        ),
    };
    let len = TURN_ENDS
        .iter()
        .filter_map(|end| turn.find(end))
        .min()
        .expect(name);
    let text = [closing, &turn[..len]].concat();

    let reply = model.parse(&asked, &text);
    assert_eq!(
        calls_of(&reply),
        [("save", arguments.clone())],
        "{name}: {text:?}"
    );
    assert_eq!(
        (reply.reasoning.as_str(), reply.content.as_str()),
        (if reasons { "Hm." } else { "" }, "")
    );
    assert!(
        Checker::new(&prompt.grammar.unwrap(), &model.tokenizer).accepts(&text),
        "{name}: {text:?}"
    );
}

pub fn assert_any_reply_is_accepted_back(model: &TestChat) {
    for family in families::FAMILIES {
        let text = [family.reasoning, family.call, family.reasoning, family.call].concat();
        for len in (0..=text.len()).rev().step_by(13) {
            assert_accepted_back(model, &with_tools(), &text[..text.floor_char_boundary(len)]);
        }
    }
}

#[test]
#[ignore = "needs GUANACO_CONFORMANCE"]
fn a_rendered_turn_is_parsed_back_and_fits_the_grammar() {
    for &(name, family, reasons) in TEMPLATES {
        for has_controls in [true, false] {
            assert_turn_is_parsed_back(&load(name, has_controls), name, family, reasons);
        }
    }
}

#[test]
#[ignore = "needs GUANACO_CONFORMANCE"]
fn every_history_reaches_the_prompt() {
    for (name, ..) in TEMPLATES {
        assert_nothing_is_lost(&load(name, true));
    }
}

#[test]
#[ignore = "needs GUANACO_CONFORMANCE"]
fn any_reply_is_accepted_back() {
    for (name, ..) in TEMPLATES {
        assert_any_reply_is_accepted_back(&load(name, true));
    }
}

#[test]
#[ignore = "needs GUANACO_CONFORMANCE"]
fn a_later_system_message_keeps_the_prefix() {
    for (name, ..) in TEMPLATES {
        let model = load(name, true);
        let messages = [
            Message::system("RULES"),
            Message::user("QUESTION"),
            Message::system("REMINDER"),
        ];
        let prompt = |len| {
            model
                .prepare(&ChatRequest {
                    messages: messages[..len].into(),
                    ..question()
                })
                .text
        };
        assert_eq!(
            prompt(2).split("QUESTION").next(),
            prompt(3).split("QUESTION").next(),
            "{name}"
        );
    }
}
