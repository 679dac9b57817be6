//! Which tokens absorb the white space beside them. llama.cpp's converter does not record that, so
//! for its files it is inferred from what the publishers' own tokenizers do.

use foldhash::HashSet;

use crate::vocabulary::{TokenType, Vocabulary};

/// The pre-tokenizers of the models whose mask token absorbs the space before it.
const MASK_STRIPS: &[&str] = &["roberta-bpe", "modern-bert", "mmbert"];

/// The tokens that strip on their left, and those that strip on their right.
pub fn as_published(
    vocabulary: &Vocabulary,
    architecture: &str,
    pre_tokenizer: &str,
    mask: Option<u32>,
) -> [HashSet<u32>; 2] {
    if architecture != "phi3" {
        let mask = mask.filter(|_| MASK_STRIPS.contains(&pre_tokenizer));
        return [mask.into_iter().collect(), HashSet::default()];
    }
    let added = || vocabulary.ids_of(&[TokenType::Control, TokenType::UserDefined]);
    let has = |text: &[u8]| added().any(|id| vocabulary.piece(id) == text);
    if has(b"<|im_sep|>") {
        // Phi-4
        let markers = added().filter(|&id| vocabulary.piece(id).starts_with(b"<|"));
        let markers: HashSet<u32> = markers.collect();
        return [markers.clone(), markers];
    }
    // Phi-3, Phi-3.5 and Phi-4-mini
    let strips = |&id: &u32| match vocabulary.piece(id) {
        b"<|endoftext|>" | b"<|endofprompt|>" => false,
        piece => piece.starts_with(b"<|") || piece == b"</s>",
    };
    let is_chat = has(b"<|assistant|>");
    let right = added().filter(|id| is_chat && strips(id));
    [HashSet::default(), right.collect()]
}
