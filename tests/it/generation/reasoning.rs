//! What `run` and the library do for the models that need more than their template.

use std::fs;
use std::ops::ControlFlow;

use guanaco::{GenerateOptions, LoadOptions, Message, Model, Piece};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{fixture, guanaco, succeed};

/// Refuses a system message, as Gemma 2's does, and opens the reasoning, as Qwen3.5's does.
const TEMPLATE: &str = "{% for m in messages %}\
    {% if m.role == 'system' %}{{ raise_exception('no system role') }}{% endif %}\
    {{ m.role }}: {{ m.content }}<eos>{% endfor %}{% if add_generation_prompt %}assistant: <think>{% endif %}";

/// The `llama` fixture, able to write only the tokens `allowed`.
fn reasoner(allowed: &[u32]) -> TempDir {
    let folder = TempDir::new().unwrap();
    for name in ["config.json", "model.safetensors", "tokenizer_config.json"] {
        fs::copy(fixture("llama").join(name), folder.path().join(name)).unwrap();
    }
    let mut tokenizer: Value =
        serde_json::from_slice(&fs::read(fixture("llama").join("tokenizer.json")).unwrap())
            .unwrap();
    let closer = json!({"id": CLOSE, "content": "</think>", "special": true});
    tokenizer["added_tokens"]
        .as_array_mut()
        .unwrap()
        .push(closer);
    let suppressed: Vec<_> = (0..1000).filter(|id| !allowed.contains(id)).collect();
    for (name, text) in [
        ("tokenizer.json", tokenizer.to_string()),
        (
            "generation_config.json",
            json!({"suppress_tokens": suppressed}).to_string(),
        ),
        ("chat_template.jinja", TEMPLATE.into()),
    ] {
        fs::write(folder.path().join(name), text).unwrap();
    }
    folder
}

/// The token for "!".
const BANG: u32 = 3;
const CLOSE: u32 = 4;

#[test]
fn run_keeps_reasoning_off_stdout_and_suppressed_tokens_out() {
    let folder = reasoner(&[BANG]);
    let run = |flags: &str| {
        let mut command = guanaco();
        command
            .args("run -t 1 -n 3 -p hi".split(' ').chain(flags.split(' ')))
            .arg("-m")
            .arg(folder.path());
        command
    };
    let output = run("-sys brief").output().unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(
        stderr.contains("[reasoning]\n!!!\n[end of reasoning]\n"),
        "{stderr}"
    );
    assert_eq!(output.stdout, b"\n");
    assert_eq!(
        succeed(&mut run(
            r#"--chat-template-kwargs {"enable_thinking":false}"#
        )),
        "!!!\n"
    );
}

#[test]
fn the_library_tells_reasoning_from_the_answer() {
    let folder = reasoner(&[BANG, CLOSE]);
    let mut load = LoadOptions::default();
    load.threads = Some(1);
    let model = Model::load(folder.path(), &load).unwrap();
    let mut options = GenerateOptions::default();
    // So hot that each of the two tokens is as likely as the other.
    (options.temperature, options.min_p, options.top_p) = (Some(1e6), Some(0.0), Some(1.0));
    options.max_tokens = Some(12);
    let mut has_both = false;
    for seed in 0..16 {
        options.seed = Some(seed);
        let (mut reasoning, mut text) = (String::new(), String::new());
        let messages = [Message::system("brief"), Message::user("hi")];
        let reply = model.chat_streaming(&messages, &options, |piece| {
            match piece {
                Piece::Reasoning(piece) if text.is_empty() => reasoning += piece,
                Piece::Text(piece) => text += piece,
                _ => panic!("{piece:?} after {text:?}"),
            }
            ControlFlow::Continue(())
        });
        let reply = reply.unwrap();
        assert_eq!((&reply.reasoning, &reply.text), (&reasoning, &text));
        assert!(
            reasoning.chars().chain(text.chars()).all(|c| c == '!'),
            "{reply:?}"
        );
        has_both |= !reasoning.is_empty() && !text.is_empty();
    }
    assert!(has_both);
}
