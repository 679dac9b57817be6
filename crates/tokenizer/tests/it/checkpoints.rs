//! The forms in which checkpoints store a tokenizer and its settings.

use serde_json::{Value, json};

use crate::fixture::{Case, FIXTURE, SENTENCEPIECE_MODEL, VOCAB_SIZE, import, import_json, load};
use crate::{PLAIN, SPECIAL};

#[test]
fn special_ids_come_from_every_configuration_file() {
    let metadata = import_json(&[
        ("tokenizer.json", Case::named("gpt-2").json()),
        (
            "tokenizer_config.json",
            json!({"bos_token": {"content": "<s>"}}),
        ),
        ("special_tokens_map.json", json!({"pad_token": "!"})),
        (
            "config.json",
            json!({"bos_token_id": 9, "llm_config": {"eos_token_id": [5, 6]}}),
        ),
        (
            "generation_config.json",
            json!({"eos_token_id": [7, 99_999]}),
        ),
    ]);
    let tokenizer = load(&metadata.unwrap());
    assert_eq!(tokenizer.piece(tokenizer.bos().unwrap()), b"<s>");
    assert_eq!(tokenizer.encode("!", PLAIN), [tokenizer.padding().unwrap()]);
    assert_eq!(
        [5, 7, 8].map(|id| tokenizer.is_end_of_generation(id)),
        [true, true, false]
    );
    assert_eq!(
        (tokenizer.len(), tokenizer.piece(VOCAB_SIZE as u32 - 1)),
        (VOCAB_SIZE, &b""[..])
    );
}

#[test]
fn an_added_token_that_ends_a_reply_is_a_control_token() {
    let added = json!({"1000": {"content": "</assistant>", "special": false}});
    let metadata = import_json(&[
        ("tokenizer.json", Case::named("laguna").json()),
        (
            "tokenizer_config.json",
            json!({"added_tokens_decoder": added}),
        ),
        ("config.json", json!({"eos_token_id": [5, 1000]})),
    ])
    .unwrap();
    let tokenizer = load(&metadata);
    assert!(tokenizer.is_end_of_generation(1000) && tokenizer.is_control(1000));
    assert_eq!(
        metadata.required("tokenizer.ggml.eot_token_id"),
        Ok(1000u32)
    );
}

#[test]
fn added_tokens_can_swallow_white_space() {
    let added = json!({"1000": {"content": "<x>", "rstrip": true}, "1001": {"content": "<y>", "lstrip": true}});
    let config = (
        "tokenizer_config.json",
        json!({"added_tokens_decoder": added}),
    );
    let tokenizer =
        load(&import_json(&[("tokenizer.json", Case::named("gpt-2").json()), config]).unwrap());
    assert_eq!(
        tokenizer.decode(&tokenizer.encode(" <x> \na  <y> ", PLAIN)),
        " <x>a<y> "
    );
}

#[test]
fn vocab_and_merges_stand_in_for_tokenizer_json() {
    let case = Case::named("qwen2");
    let json = case.json();
    let line = |pair: &Value| {
        format!(
            "{} {}\n",
            pair[0].as_str().unwrap(),
            pair[1].as_str().unwrap()
        )
    };
    let merges: String = json["model"]["merges"]
        .as_array()
        .unwrap()
        .iter()
        .map(line)
        .collect();
    let added = json["added_tokens"]
        .as_array()
        .unwrap()
        .iter()
        .map(|token| (token["id"].to_string(), token.clone()));
    let config = json!({"tokenizer_class": "Qwen2Tokenizer", "added_tokens_decoder": Value::from_iter(added)});
    let metadata = import(&[
        ("vocab.json", json["model"]["vocab"].to_string()),
        ("merges.txt", format!("#version: 0.2\n{merges}")),
        ("tokenizer_config.json", config.to_string()),
    ]);
    let tokenizer = load(&metadata.unwrap());
    assert_eq!(
        FIXTURE
            .texts
            .iter()
            .map(|text| tokenizer.encode(text, SPECIAL))
            .collect::<Vec<_>>(),
        case.ids
    );
}

#[test]
fn an_rwkv_vocabulary_matches_longest_first() {
    let bytes: String = (0..256)
        .map(|byte| format!("{} b'\\x{byte:02x}' 1\n", byte + 1))
        .collect();
    let longer = [
        r"257 '\n\n' 2",
        r#"258 "it's a" 6"#,
        r"259 '\xa0日' 5",
        r#"260 '\'"\\' 3"#,
    ]
    .join("\r\n");
    let tokenizer = load(&import(&[("rwkv_vocab_v1.txt", bytes + &longer)]).unwrap());
    assert_eq!(
        tokenizer.encode("it's a\u{a0}日'\"\\\n\n\nit", SPECIAL),
        [258, 259, 260, 257, 11, 106, 117]
    );
    assert!(tokenizer.is_end_of_generation(257));
}

#[test]
fn templates_come_from_files_then_from_the_configuration() {
    let named =
        json!([{"name": "default", "template": "A"}, {"name": "tool_use", "template": "B"}]);
    let mut files = vec![("tokenizer.json", Case::named("gpt-2").json().to_string())];
    for (file, text, default, for_tools) in [
        (
            "chat_template.json",
            json!({"chat_template": "J"}).to_string(),
            "J",
            None,
        ),
        (
            "tokenizer_config.json",
            json!({"chat_template": named}).to_string(),
            "A",
            Some("B"),
        ),
        ("chat_template.jinja", "F".into(), "F", None),
    ] {
        files.push((file, text));
        let metadata = import(&files).unwrap();
        assert_eq!(metadata.required("tokenizer.chat_template"), Ok(default));
        assert_eq!(
            metadata.optional("tokenizer.chat_template.tool_use"),
            Ok(for_tools)
        );
    }
}

#[test]
fn what_cannot_be_matched_is_refused_by_name() {
    for (pointer, value, expected) in [
        (
            "/pre_tokenizer/pretokenizers/0/pattern/Regex",
            json!("[xyz]+"),
            "[xyz]+",
        ),
        (
            "/pre_tokenizer/pretokenizers/0/behavior",
            json!("MergedWithNext"),
            "MergedWithNext",
        ),
        ("/normalizer", json!({"type": "NFKD"}), "NFKD"),
        (
            "/model",
            json!({"type": "WordLevel", "vocab": {"a": 0}}),
            "WordLevel",
        ),
        (
            "/model/vocab/a",
            json!(5000),
            "the id 5000, but vocab_size is 1024",
        ),
    ] {
        let mut json = Case::named("qwen2").json();
        *json.pointer_mut(pointer).unwrap() = value;
        let message = import_json(&[("tokenizer.json", json)])
            .unwrap_err()
            .to_string();
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn damaged_files_are_named() {
    for (file, bytes, expected) in [
        ("README.md", &b""[..], "has no tokenizer"),
        (
            "tokenizer.json",
            b"{\"model\": ",
            "tokenizer.json is invalid",
        ),
        (
            "tokenizer.json",
            b"version https://git-lfs.github.com/spec/v1",
            "git lfs pull",
        ),
        (
            "tokenizer.model",
            &SENTENCEPIECE_MODEL[..4000],
            "tokenizer.model is invalid",
        ),
        ("tekken.json", b"{}", "tekken.json is invalid"),
        ("rwkv_vocab.txt", b"1 'a' 1\n2 'b' 2", "line 2"),
    ] {
        let message = import(&[(file, bytes)]).unwrap_err().to_string();
        assert!(message.contains(expected), "{message}");
    }
}
