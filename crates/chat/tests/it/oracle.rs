//! Compares rendering with transformers', as recorded by tools/chat_fixtures.py.

use std::fs;
use std::path::{Path, PathBuf};

use guanaco_chat::{ChatTemplate, Error, TemplateInputs};
use guanaco_tokenizer::EncodeOptions;
use serde_json::Value;

use crate::byte_tokenizer;

fn fixture(name: &str) -> String {
    fs::read_to_string(
        Path::new(env!("CARGO_MANIFEST_DIR"))
            .join("tests/fixtures")
            .join(name),
    )
    .unwrap()
}

fn conversation(case: &Value) -> TemplateInputs<'_> {
    TemplateInputs {
        messages: case["messages"].as_array().unwrap(),
        tools: case["tools"].as_array().map(Vec::as_slice),
        add_generation_prompt: case["add_generation_prompt"] != false,
        kwargs: case["kwargs"].as_object(),
    }
}

fn fnv1a(text: &str) -> String {
    let step = |state: u64, byte| (state ^ u64::from(byte)).wrapping_mul(0x100_0000_01B3);
    format!("{:016x}", text.bytes().fold(0xCBF2_9CE4_8422_2325, step))
}

#[test]
fn own_templates_render_as_in_transformers() {
    let expected: Value = serde_json::from_str(&fixture("expected.json")).unwrap();
    let conversation = conversation(&expected["conversations"]["tool_history"]);
    for name in ["layout.jinja", "json.jinja", "python.jinja"] {
        let rendered = ChatTemplate::from_source(&fixture(name))
            .unwrap()
            .render(&conversation, &byte_tokenizer());
        assert_eq!(
            rendered.unwrap(),
            expected["own"][name].as_str().unwrap(),
            "{name}"
        );
    }
}

#[test]
#[ignore = "needs GUANACO_CONFORMANCE"]
fn published_templates_render_as_in_transformers() {
    let expected: Value = serde_json::from_str(&fixture("expected.json")).unwrap();
    let folder = PathBuf::from(std::env::var_os("GUANACO_CONFORMANCE").unwrap()).join("templates");
    assert_eq!(
        expected["published"].as_object().unwrap().len(),
        fs::read_dir(&folder).unwrap().count(),
        "run tools/chat_fixtures.py again"
    );
    assert_digests(&expected, "published", &folder);
}

#[test]
fn built_in_templates_render_as_the_published_ones() {
    let expected: Value = serde_json::from_str(&fixture("expected.json")).unwrap();
    let mut differences = Vec::new();
    for (name, group, file) in [
        ("glm-4.7", "collected", "GLM-4.7-Flash"),
        ("laguna-s", "collected", "poolside-Laguna-S-2.1"),
        ("laguna-xs", "collected", "poolside-Laguna-XS-2.1"),
        ("lfm2.5", "collected", "LFM2.5-8B-A1B"),
        (
            "nemotron3",
            "published",
            "NVIDIA-Nemotron-3-Nano-30B-A3B-BF16",
        ),
        ("qwen3", "published", "Qwen-Qwen3-0.6B"),
        ("qwen3.5", "published", "Qwen3.5-4B"),
    ] {
        let template = ChatTemplate::from_source(name).unwrap();
        for (case, digest) in expected[group][format!("{file}.jinja")]
            .as_object()
            .unwrap()
        {
            // A chat rewrites these before a template sees them.
            let is_rewritten =
                ["parts", "inline_reasoning", "tool_text_arguments"].contains(&case.as_str());
            if digest.is_null() || is_rewritten {
                continue;
            }
            let text = template.render(
                &conversation(&expected["conversations"][case]),
                &byte_tokenizer(),
            );
            if !text.as_ref().is_ok_and(|text| fnv1a(text) == *digest) {
                differences.push(format!("{name}, {case}: {text:?}"));
            }
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}

mod collected {
    #[test]
    #[ignore = "needs GUANACO_TEMPLATES"]
    fn templates_render_as_in_transformers() {
        let expected = serde_json::from_str(&super::fixture("expected.json")).unwrap();
        let folder = std::env::var("GUANACO_TEMPLATES").unwrap();
        super::assert_digests(&expected, "collected", folder.as_ref());
    }
}

fn assert_digests(expected: &Value, group: &str, folder: &Path) {
    let tokenizer = byte_tokenizer();
    let mut differences = Vec::new();
    for (file, digests) in expected[group].as_object().unwrap() {
        let source = expected["clock"].as_str().unwrap().to_owned()
            + &fs::read_to_string(folder.join(file)).unwrap();
        let template = ChatTemplate::from_source(&source).unwrap();
        for (name, case) in expected["conversations"].as_object().unwrap() {
            let conversation = conversation(case);
            match (
                template.render(&conversation, &tokenizer),
                digests[name].as_str(),
            ) {
                (Ok(text), Some(digest)) if fnv1a(&text) == digest => {
                    let ids = tokenizer.encode(
                        &text,
                        EncodeOptions {
                            add_special: false,
                            parse_special: true,
                        },
                    );
                    assert_eq!(
                        template.encode(&conversation, &tokenizer).unwrap(),
                        ids,
                        "{file}, {name}"
                    );
                }
                (Err(Error::Refused(_) | Error::Render(_)), None) => {}
                // transformers lets no template change a list.
                (Ok(_), None) if source.contains(".ids.append(") => {}
                (result, digest) => differences.push(format!(
                    "{file}, {name}: expected {digest:?}, got {result:?}"
                )),
            }
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}
