//! Compares ids with those of `tokenizers` and `sentencepiece`.

use guanaco_tokenizer::{StreamDecoder, Tokenizer};

use crate::fixture::{Case, FIXTURE, SENTENCEPIECE_MODEL, import, load};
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
