//! Special tokens, and metadata that is wrong.

use guanaco_gguf::{Metadata, Value};
use guanaco_tokenizer::{FillIn, Tokenizer};

use crate::fixture::{Case, FIXTURE, load};
use crate::{PLAIN, SPECIAL};

const NORMAL: i32 = 1;
const CONTROL: i32 = 3;
const USER_DEFINED: i32 = 4;

fn vocabulary(tokens: &[(&str, i32)]) -> Metadata {
    let (texts, types): (Vec<&str>, Vec<i32>) = tokens.iter().copied().unzip();
    let mut metadata = Metadata::from_iter([
        ("tokenizer.ggml.model", "gpt2"),
        ("tokenizer.ggml.pre", "gpt-2"),
    ]);
    metadata.set("tokenizer.ggml.tokens", texts);
    metadata.set("tokenizer.ggml.token_type", types);
    metadata.set("tokenizer.ggml.merges", Vec::<String>::new());
    metadata
}

/// For each token, whether it ends a reply and whether it is hidden.
fn roles(tokens: &[(&str, i32)]) -> Vec<(bool, bool)> {
    let tokenizer = load(&vocabulary(tokens));
    (0..tokens.len() as u32)
        .map(|id| (tokenizer.is_end_of_generation(id), tokenizer.is_control(id)))
        .collect()
}

#[test]
fn well_known_tokens_end_a_reply() {
    let qwen = [
        ("<|im_start|>", CONTROL),
        ("<|im_end|>", NORMAL),
        ("</s>", NORMAL),
    ];
    assert_eq!(roles(&qwen), [(false, true), (true, true), (false, false)]);
    assert_eq!(
        roles(&[("<|end|>", CONTROL), ("</s>", CONTROL)]),
        [(true, true); 2]
    );
    let gpt_oss = ["<|end|>", "<|channel|>", "<|call|>", "<|return|>"].map(|text| (text, CONTROL));
    assert_eq!(
        roles(&gpt_oss),
        [(false, false), (false, false), (true, true), (true, true)]
    );
    let glm = ["[gMASK]", "<|user|>", "<|observation|>"].map(|text| (text, CONTROL));
    assert_eq!(roles(&glm), [(false, true), (true, true), (true, true)]);
    let glimmer = ["<|user|>", "<|eom|>", "<|eot|>"].map(|text| (text, CONTROL));
    assert_eq!(
        roles(&glimmer),
        [(false, true), (false, true), (true, true)]
    );
    let gemma4 = [
        ("<turn|>", CONTROL),
        ("<|tool_response>", USER_DEFINED),
        ("<|tool_call>", USER_DEFINED),
    ];
    assert_eq!(
        roles(&gemma4),
        [(true, true), (true, false), (false, false)]
    );
}

#[test]
fn fill_in_tokens_are_found_by_key_then_by_spelling() {
    let mut metadata = vocabulary(&[
        ("a", NORMAL),
        ("<|fim_prefix|>", CONTROL),
        ("<|file_sep|>", USER_DEFINED),
    ]);
    let spelled = FillIn {
        prefix: Some(1),
        separator: Some(2),
        ..FillIn::default()
    };
    assert_eq!(load(&metadata).fill_in(), spelled);
    metadata.extend([
        ("tokenizer.ggml.fim_pre_token_id", 0u32),
        ("tokenizer.ggml.middle_token_id", 1),
    ]);
    assert_eq!(
        load(&metadata).fill_in(),
        FillIn {
            prefix: Some(0),
            middle: Some(1),
            ..spelled
        }
    );
}

#[test]
fn a_list_of_ends_is_read() {
    let mut metadata = vocabulary(&[("a", NORMAL), ("b", NORMAL), ("<stop>", CONTROL)]);
    metadata.set("tokenizer.ggml.eos_token_ids", vec![1, 2, -1]);
    assert_eq!(
        [0, 1, 2].map(|id| load(&metadata).is_end_of_generation(id)),
        [false, true, true]
    );
}

#[test]
fn text_cannot_spell_a_user_defined_end() {
    let tokens = [("a", NORMAL), ("b", NORMAL), ("ab", USER_DEFINED)];
    assert_eq!(load(&vocabulary(&tokens)).encode("ab", PLAIN), [2]);
    for (key, value) in [
        ("eos_token_id", Value::from(2u32)),
        ("eot_token_id", 2u32.into()),
        ("eom_token_id", 2u32.into()),
        ("eos_token_ids", vec![1, 2, 9].into()),
    ] {
        let mut metadata = vocabulary(&tokens);
        metadata.set(format!("tokenizer.ggml.{key}"), value);
        let tokenizer = load(&metadata);
        assert_eq!(tokenizer.encode("ab", PLAIN), [0, 1], "{key}");
        assert_eq!(tokenizer.encode("ab", SPECIAL), [2], "{key}");
        assert!(tokenizer.is_end_of_generation(2) && !tokenizer.is_control(1));
    }
}

#[test]
fn gemmas_eos_and_bytes_need_no_types() {
    let mut metadata =
        vocabulary(&["<pad>", "<eos>", "<bos>", "<0x41>", "</s>"].map(|text| (text, NORMAL)));
    metadata.set("tokenizer.ggml.model", "gemma4");
    let tokenizer = load(&metadata);
    assert_eq!(
        [1, 4].map(|id| tokenizer.is_end_of_generation(id) && tokenizer.is_control(id)),
        [true, false]
    );
    assert_eq!(tokenizer.encode("<bos>A<eos>", SPECIAL), [2, 3, 1]);
}

#[test]
fn the_standard_keys_for_normalising_are_followed() {
    let mut metadata = Case::named("gpt-2").metadata();
    let composed = load(&metadata).encode("é", PLAIN);
    assert_ne!(load(&metadata).encode("e\u{301}", PLAIN), composed);
    metadata.set("tokenizer.ggml.normalizer.nfc", true);
    assert_eq!(load(&metadata).encode("e\u{301}", PLAIN), composed);

    let mut metadata = vocabulary(&[("a", NORMAL), ("▁", NORMAL), ("<x>", CONTROL)]);
    metadata.set("tokenizer.ggml.scores", vec![0f32; 3]);
    metadata.set("tokenizer.ggml.add_bos_token", false);
    for kind in ["llama", "gemma4"] {
        metadata.set("tokenizer.ggml.model", kind);
        for (scheme, ids) in [
            ("never", &[0, 2, 0][..]),
            ("first", &[1, 0, 2, 0]),
            ("always", &[1, 0, 2, 1, 0]),
        ] {
            metadata.set("tokenizer.ggml.metaspace.prepend_scheme", scheme);
            assert_eq!(
                load(&metadata).encode("a<x>a", SPECIAL),
                ids,
                "{kind}, {scheme}"
            );
        }
    }
}

#[test]
fn a_pair_gets_its_separator() {
    let mut metadata = vocabulary(&[("a", NORMAL), ("</s>", CONTROL)]);
    metadata.set("tokenizer.ggml.eos_token_id", 1u32);
    assert_eq!(load(&metadata).encode_pair("a", "a"), [0, 1, 0, 1]);
    metadata.set("tokenizer.ggml.add_sep_token", true);
    assert_eq!(load(&metadata).encode_pair("a", "a"), [0, 1, 1, 0, 1]);
}

#[test]
fn a_rerank_prompt_has_control_tokens_only_in_its_own_text() {
    let mut metadata = vocabulary(&[
        ("a", NORMAL),
        ("b", NORMAL),
        ("ab", CONTROL),
        ("bb", NORMAL),
    ]);
    metadata.set("tokenizer.ggml.merges", vec!["b b"]);
    metadata.set("tokenizer.chat_template.rerank", "abb{document}ab{query}ab");
    assert_eq!(
        load(&metadata).encode_pair("ab", "bab"),
        [2, 3, 0, 1, 2, 0, 1, 2]
    );
}

#[test]
fn phis_tokens_strip_white_space_unless_the_file_says_otherwise() {
    let mut metadata = vocabulary(&[
        ("Ċ", NORMAL),
        ("<|assistant|>", CONTROL),
        ("<|endoftext|>", CONTROL),
    ]);
    let encode =
        |metadata: &Metadata| load(metadata).encode("\n<|assistant|>\n<|endoftext|>\n", SPECIAL);
    assert_eq!(encode(&metadata), [0, 1, 0, 2, 0]);
    metadata.set("general.architecture", "phi3");
    assert_eq!(encode(&metadata), [0, 1, 2, 0]);
    metadata.set("tokenizer.guanaco.rstrip_token_ids", Vec::<u32>::new());
    assert_eq!(encode(&metadata), [0, 1, 0, 2, 0]);
}

#[test]
fn nemotrons_embedder_drops_a_non_joiner_after_a_bracket() {
    let mut metadata = Case::named("tekken").metadata();
    let expected = load(&metadata).encode("[a<b\u{200C}", PLAIN);
    metadata.set("tokenizer.ggml.pre", "nemotron-3.5-embed");
    assert_eq!(
        load(&metadata).encode("[\u{200C}a<\u{200C}b\u{200C}", PLAIN),
        expected
    );
}

#[test]
fn mmbert_is_not_byte_level_although_its_kind_is_gpt2() {
    let case = Case::named("metaspace-split");
    let mut metadata = case.metadata();
    metadata.extend([
        ("tokenizer.ggml.model", "gpt2"),
        ("tokenizer.ggml.pre", "mmbert"),
    ]);
    let tokenizer = load(&metadata);
    for (text, ids) in FIXTURE.texts.iter().zip(&case.ids) {
        assert_eq!(&tokenizer.encode(text, SPECIAL), ids, "{text:?}");
    }
}

#[test]
fn a_damaged_character_map_is_refused_or_harmless() {
    const KEY: &str = "tokenizer.ggml.precompiled_charsmap";
    let mut metadata = Case::named("unigram").metadata();
    let map: Vec<u8> = metadata.required(KEY).unwrap();
    for index in (0..map.len()).step_by(5) {
        let mut damaged = map.clone();
        damaged[index] ^= 0xC3;
        metadata.set(KEY, damaged);
        match Tokenizer::from_metadata(&metadata) {
            Ok(tokenizer) => assert!(!tokenizer.encode(&FIXTURE.texts[4], PLAIN).is_empty()),
            Err(error) => assert!(error.to_string().contains(KEY), "{error}"),
        }
    }
}

#[test]
fn control_tokens_are_parsed_only_where_allowed() {
    let tokens = [
        ("a", NORMAL),
        ("b", NORMAL),
        ("ab", CONTROL),
        ("abb", CONTROL),
        ("bb", USER_DEFINED),
    ];
    let tokenizer = load(&vocabulary(&tokens));
    assert_eq!(tokenizer.encode("abbaab", SPECIAL), [3, 0, 2]);
    assert_eq!(tokenizer.encode("abbaab", PLAIN), [0, 4, 0, 0, 1]);
    assert_eq!(tokenizer.encode_with_literals("abbaab", &[4]), [3, 0, 0, 1]);
    assert_eq!(tokenizer.piece(5), b"");
}

#[test]
fn granite_does_not_split_digits_first_although_named_refact() {
    for (role_token, like) in [("<|start_of_role|>", "gpt-2"), ("<|other|>", "smollm")] {
        let mut metadata = Case::named("smollm").metadata();
        let mut tokens = metadata
            .required::<&[String]>("tokenizer.ggml.tokens")
            .unwrap()
            .to_vec();
        *tokens.iter_mut().find(|text| *text == "<s>").unwrap() = role_token.into();
        metadata.set("tokenizer.ggml.tokens", tokens);
        metadata.set("tokenizer.ggml.pre", "refact");
        let text = "x  123 123123";
        assert_eq!(
            load(&metadata).encode(text, PLAIN),
            Case::named(like).load().encode(text, PLAIN)
        );
    }
}

#[test]
fn a_missing_pre_tokenizer_is_reported() {
    let mut metadata = vocabulary(&[("a", NORMAL)]);
    assert_eq!(load(&metadata).warning(), None);
    metadata.remove("tokenizer.ggml.pre");
    assert!(load(&metadata).warning().unwrap().contains("pre-tokenizer"));
}

#[test]
fn errors_name_what_is_wrong() {
    for (key, value, expected) in [
        (
            "tokenizer.ggml.pre",
            Value::from("vicuña"),
            "unknown pre-tokenizer `vicuña`",
        ),
        ("tokenizer.ggml.model", "plamo2".into(), "`plamo2`"),
        (
            "tokenizer.chat_template.rerank",
            "{query}".into(),
            "rerank must have one {query} and one {document}",
        ),
        (
            "tokenizer.ggml.model",
            "llama".into(),
            "tokenizer.ggml.scores is missing",
        ),
        (
            "tokenizer.ggml.model",
            "rwkv".into(),
            "no token for the byte 0x00",
        ),
        (
            "tokenizer.ggml.normalizer.lowercase",
            true.into(),
            "normalizer.lowercase, which is not",
        ),
        (
            "tokenizer.ggml.remove_extra_whitespaces",
            true.into(),
            "remove_extra_whitespaces, which is not",
        ),
        (
            "tokenizer.ggml.precompiled_charsmap",
            vec![1u8].into(),
            "precompiled_charsmap, which is not",
        ),
        (
            "tokenizer.ggml.metaspace.prepend_scheme",
            "first".into(),
            "prepend_scheme, which is not",
        ),
        (
            "tokenizer.ggml.tokens",
            7u32.into(),
            "tokenizer.ggml.tokens should be",
        ),
        (
            "tokenizer.ggml.token_type",
            vec![1, 1].into(),
            "token_type has 2 entries for 1 tokens",
        ),
        (
            "tokenizer.ggml.token_type",
            vec![9].into(),
            "unknown type 9",
        ),
        (
            "tokenizer.ggml.merges",
            vec!["é"].into(),
            "tokenizer.ggml.merges entry 0",
        ),
        (
            "tokenizer.ggml.eos_token_id",
            1u32.into(),
            "eos_token_id is 1",
        ),
    ] {
        let mut metadata = vocabulary(&[("a", NORMAL)]);
        metadata.set(key, value);
        let message = Tokenizer::from_metadata(&metadata).unwrap_err().to_string();
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn what_would_make_encoding_slow_is_refused() {
    let refusal = |metadata: &Metadata| Tokenizer::from_metadata(metadata).unwrap_err().to_string();
    let long = vocabulary(&[("a", NORMAL), (&"a".repeat(8193), CONTROL)]);
    assert!(refusal(&long).contains("token 1 over the limit of 8192 bytes"));
    let mut repetitive = vocabulary(&[("a", NORMAL), ("aa", NORMAL)]);
    repetitive.set("tokenizer.ggml.merges", vec!["a a"; 100]);
    assert!(refusal(&repetitive).contains("repeats the merges that form token 1"));
}

/// With any step that compared each token with all the others, this would not end.
#[test]
fn a_vocabulary_may_repeat_a_token_any_number_of_times() {
    let tokens = [("a", NORMAL), ("<|end|>", CONTROL)].repeat(1 << 18);
    let tokenizer = load(&vocabulary(&tokens));
    assert_eq!(tokenizer.encode("a", PLAIN), [0]);
    assert_eq!(
        (0..1 << 19)
            .filter(|&id| tokenizer.is_end_of_generation(id))
            .count(),
        1 << 18
    );
}
