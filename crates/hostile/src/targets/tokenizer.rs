//! A checkpoint's tokenizer files, and a text to encode with them.

use guanaco_gguf::Metadata;
use guanaco_tokenizer::{EncodeOptions, StreamDecoder, Tokenizer};
use serde_json::{Value, json};

use super::{Outcome, Target, refusal};
use crate::{Bundle, mutate, scratch};

pub static TOKENIZER: Target = Target {
    run,
    seeds,
    mutate: mutate::files::mutate,
    words: r"<s> </s> <eos> <|im_end|> [CLS] ## ▁ Ġ <0x0A> \x \u \U b' BPE WordPiece Metaspace first",
    sources: &["crates/tokenizer/src"],
};

pub const TEXT: &str = "It's  the 1234 <eos> ▁e\u{301}İ,\r\n\t語😀 [SEP]</s>\0 ";
/// More than any fixture has.
const VOCAB_SIZE: usize = 400;

fn run(input: &[u8]) -> Outcome {
    let (folder, bundle, mut metadata) = (scratch::folder(), Bundle::parse(input), Metadata::new());
    bundle.write(folder.path(), 0);
    guanaco_tokenizer::checkpoint::import(folder.path(), VOCAB_SIZE, &mut metadata)
        .map_err(refusal)?;
    let tokenizer = Tokenizer::from_metadata(&metadata).map_err(refusal)?;
    encode_and_decode(
        &tokenizer,
        &String::from_utf8_lossy(bundle.get("text.txt").unwrap_or_default()),
    );
    Ok(())
}

pub fn encode_and_decode(tokenizer: &Tokenizer, text: &str) {
    // Every token's own text too, since a damaged token does harm only where it is met.
    let pieces = tokenizer.decode(&Vec::from_iter(0..tokenizer.len() as u32));
    for (text, special) in [(text, false), (text, true), (&pieces, true)] {
        let ids = tokenizer.encode(
            text,
            EncodeOptions {
                add_special: special,
                parse_special: special,
            },
        );
        assert!(
            ids.iter().all(|&id| (id as usize) < tokenizer.len()),
            "{ids:?}"
        );
        let mut decoder = StreamDecoder::new();
        let streamed: String = ids
            .iter()
            .map(|&id| decoder.push(tokenizer.piece(id)))
            .collect();
        let (streamed, whole) = (streamed + &decoder.finish(), tokenizer.decode(&ids));
        assert!(
            streamed == whole || streamed.strip_prefix(' ') == Some(&whole),
            "{streamed:?} {whole:?}"
        );
    }
    tokenizer.may_start_control(text);
}

fn seeds() -> Vec<Vec<u8>> {
    let mut bundles = vec![];
    let kinds = [
        "llama", "qwen2", "granite", "gemma3", "gemma4", "rwkv6", "bert",
    ];
    for folder in scratch::checkpoints()
        .iter()
        .filter(|path| kinds.iter().any(|kind| path.ends_with(kind)))
    {
        let mut bundle = Bundle::read(folder);
        let config: Value = serde_json::from_slice(bundle.get("config.json").unwrap()).unwrap();
        bundle
            .files
            .retain(|(name, _)| name.starts_with("tokenizer") || name.starts_with("rwkv"));
        bundle.set(
            "config.json",
            json!({"model_type": config["model_type"], "eos_token_id": 1}).to_string(),
        );
        bundles.push(bundle);
    }
    let older = [
        ("vocab.json", r#"{"a": 0, "b": 1, "ab": 2, "Ġ": 3}"#),
        ("merges.txt", "#version: 0.2\na b\n"),
        ("added_tokens.json", r#"{"<x>": 4}"#),
        (
            "special_tokens_map.json",
            r#"{"eos_token": {"content": "<x>"}, "additional_special_tokens": ["ab"]}"#,
        ),
        ("generation_config.json", r#"{"eos_token_id": [1, 4]}"#),
        (
            "chat_template.json",
            r#"{"chat_template": [{"name": "tool use", "template": "a"}]}"#,
        ),
        (
            "tokenizer_config.json",
            r#"{"added_tokens_decoder": {"5": {"content": "e", "lstrip": true, "rstrip": true}}}"#,
        ),
    ];
    bundles.push(Bundle {
        files: older.map(|(name, text)| (name, text.into())).into(),
    });
    bundles
        .iter_mut()
        .for_each(|bundle| bundle.set("text.txt", TEXT));
    bundles.iter().map(Bundle::to_bytes).collect()
}
