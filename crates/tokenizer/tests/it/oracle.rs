//! Compares ids with those of `tokenizers`, `sentencepiece` and `tiktoken`.

use guanaco_tokenizer::{StreamDecoder, Tokenizer};
use serde_json::{Value, json};

use crate::fixture::{
    Case, FIXTURE, SENTENCEPIECE_MODEL, UNIGRAM_MODEL, import, import_json, load,
};
use crate::{PLAIN, SPECIAL};

fn assert_ids(case: &Case, tokenizer: &Tokenizer) {
    for (text, ids) in FIXTURE.texts.iter().zip(&case.ids) {
        assert_eq!(
            &tokenizer.encode(text, SPECIAL),
            ids,
            "{} on {text:?}",
            case.name
        );
    }
}

#[test]
fn every_tokenizer_json_gives_its_own_ids() {
    for case in &FIXTURE.cases {
        assert_ids(case, &case.load());
    }
}

#[test]
fn the_name_alone_selects_the_pre_tokenizer() {
    for case in FIXTURE.cases.iter().filter(|case| case.pre.is_some()) {
        let mut metadata = case.metadata();
        assert_eq!(
            metadata.optional::<&str>("tokenizer.ggml.pre").unwrap(),
            case.pre.as_deref()
        );

        // Make it like a published file: a large vocabulary, and none of our own keys.
        let mut tokens = metadata
            .required::<&[String]>("tokenizer.ggml.tokens")
            .unwrap()
            .to_vec();
        let mut types = metadata
            .required::<Vec<i32>>("tokenizer.ggml.token_type")
            .unwrap();
        tokens.resize(50_000, String::new());
        types.resize(50_000, 5);
        metadata.set("tokenizer.ggml.tokens", tokens);
        metadata.set("tokenizer.ggml.token_type", types);
        metadata.remove("tokenizer.guanaco.nfc").unwrap();
        metadata.remove("tokenizer.guanaco.ignore_merges").unwrap();
        assert_ids(case, &load(&metadata));
    }
}

#[test]
fn a_sentencepiece_model_gives_its_own_ids() {
    let tokenizer = load(&import(&[("tokenizer.model", SENTENCEPIECE_MODEL)]).unwrap());
    assert_eq!(
        (tokenizer.bos(), tokenizer.eos(), tokenizer.adds_bos()),
        (Some(1), Some(2), true)
    );
    for (text, ids) in FIXTURE.texts.iter().zip(&FIXTURE.sentencepiece_ids) {
        assert_eq!(&tokenizer.encode(text, PLAIN), ids, "{text:?}");
        assert_eq!(tokenizer.decode(ids), text.replace('▁', " "));
    }
}

#[test]
fn a_unigram_model_gives_the_ids_of_its_tokenizer_json() {
    let case = Case::named("unigram");
    let config = br#"{"eos_token": "<|im_end|>"}"#;
    let files = [
        ("spiece.model", UNIGRAM_MODEL),
        ("tokenizer_config.json", config),
    ];
    assert_ids(case, &load(&import(&files).unwrap()));

    let config = json!({"model_type": "xlm-roberta"}).to_string();
    let files = [
        ("sentencepiece.bpe.model", UNIGRAM_MODEL),
        ("config.json", config.as_bytes()),
    ];
    let tokenizer = load(&import(&files).unwrap());
    let renumbered = |&id: &u32| [3, 0, 2].get(id as usize).copied().unwrap_or(id + 1);
    for (text, ids) in FIXTURE.texts.iter().zip(&case.ids).take(9) {
        let ids: Vec<u32> = ids.iter().map(renumbered).collect();
        assert_eq!(tokenizer.encode(text, SPECIAL), ids, "{text:?}");
    }
    assert_eq!(tokenizer.encode_pair("", ""), [0, 2, 2, 2]);
}

#[test]
fn kimis_ranks_give_tiktokens_ids_with_or_without_merges() {
    let ranks = FIXTURE.tiktoken.tokens.iter().enumerate();
    let lines: String = ranks
        .map(|(rank, token)| format!("{token} {rank}\n"))
        .collect();
    let first_special = FIXTURE.tiktoken.tokens.len() as u32;
    let added = json!({(first_special + 1).to_string(): {"content": "[EOS]", "special": true}});
    let config = json!({"tokenizer_class": "TikTokenTokenizer", "added_tokens_decoder": added});
    let files = [
        ("tiktoken.model", lines),
        ("tokenizer_config.json", config.to_string()),
    ];
    let mut metadata = import(&files).unwrap();
    for _ in 0..2 {
        let tokenizer = load(&metadata);
        for (text, ids) in FIXTURE.texts.iter().zip(&FIXTURE.tiktoken.kimi_ids) {
            assert_eq!(&tokenizer.encode(text, SPECIAL), ids, "{text:?}");
        }
        assert!(tokenizer.is_control(first_special));
        assert!(tokenizer.is_end_of_generation(first_special + 1));
        metadata.remove("tokenizer.ggml.merges");
    }
    let refusal = import(&files[..1]).unwrap_err().to_string();
    assert!(refusal.contains("other than Kimi's"), "{refusal}");
}

#[test]
fn tekken_json_gives_tiktokens_ids_after_its_special_tokens() {
    let case = &FIXTURE.tiktoken;
    // The last is past the vocabulary's size, and so unused.
    let tokens = case.tokens.iter().map(String::as_str).chain(["VGhl"]);
    let vocab = tokens
        .enumerate()
        .map(|(rank, token)| json!({"rank": rank, "token_bytes": token}));
    let mut tekken = json!({"vocab": Value::from_iter(vocab), "config": {
        "pattern": case.tekken_pattern, "version": "v7",
        "default_vocab_size": case.tokens.len() + 30, "default_num_special_tokens": 30,
    }});
    let tokenizer = load(&import_json(&[("tekken.json", tekken.clone())]).unwrap());
    for (text, ids) in FIXTURE.texts.iter().zip(&case.tekken_ids) {
        let ids: Vec<u32> = ids.iter().map(|id| id + 30).collect();
        assert_eq!(tokenizer.encode(text, PLAIN), ids, "{text:?}");
    }
    assert_eq!(tokenizer.piece(case.tokens.len() as u32 + 30), b"");
    assert_eq!(
        tokenizer.encode("[INST]</s><SPECIAL_25>", SPECIAL),
        [1, 3, 2, 25]
    );

    for (version, template) in [
        ("v3", Some("mistral-v3-tekken")),
        ("v13", Some("mistral-v13-tekken")),
        ("v99", None),
    ] {
        tekken["config"]["version"] = version.into();
        let metadata = import_json(&[("tekken.json", tekken.clone())]).unwrap();
        assert_eq!(
            metadata.optional("tokenizer.chat_template").unwrap(),
            template
        );
    }

    tekken["special_tokens"] =
        json!([{"rank": 1, "token_str": "<s>"}, {"rank": 7, "token_str": "[THINK]"}]);
    let tokenizer = load(&import_json(&[("tekken.json", tekken)]).unwrap());
    assert_eq!(tokenizer.encode("[THINK]", SPECIAL), [1, 7]);
}

#[test]
fn streaming_gives_back_the_text_in_whole_characters() {
    let tokenizer = Case::named("gpt-4o").load();
    for text in &FIXTURE.texts {
        let mut decoder = StreamDecoder::new();
        let streamed: String = tokenizer
            .encode(text, PLAIN)
            .iter()
            .map(|&id| decoder.push(tokenizer.piece(id)))
            .collect();
        assert_eq!(&streamed, text);
        assert_eq!(decoder.finish(), "");
    }
}

#[test]
fn streaming_replaces_broken_characters_wherever_the_pieces_end() {
    let bytes = b"a\xF0\x9F\xA6\x99\xF0\x9Fb\xFF\x80\xE6\x97\xE6\x97\xA5\xED\xA0\xC3";
    for piece_len in 1..=bytes.len() {
        let mut decoder = StreamDecoder::new();
        let streamed: String = bytes
            .chunks(piece_len)
            .map(|piece| decoder.push(piece))
            .collect();
        assert_eq!(streamed + &decoder.finish(), String::from_utf8_lossy(bytes));
    }
}

/// A backtracking or quadratic step would overflow, fail or never finish here.
#[test]
fn long_runs_survive_a_round_trip() {
    for name in [
        "gpt-2",
        "llama-bpe",
        "gpt-4o",
        "deepseek-llm",
        "deepseek-v3",
        "tekken-num3",
        "laguna",
        "gemma4",
    ] {
        let tokenizer = Case::named(name).load();
        for unit in ["a", "A", " ", "\n", "1", "日A", "<|im_en"] {
            let text = unit.repeat(100_000 / unit.len()) + "!";
            assert!(
                tokenizer.decode(&tokenizer.encode(&text, PLAIN)) == text,
                "{name} on a run of {unit:?}"
            );
        }
    }
}
