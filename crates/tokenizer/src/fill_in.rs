//! Fill-in-the-middle (FIM) tokens, for code infill.

use guanaco_gguf::Metadata;

use crate::Error;
use crate::vocabulary::{TokenType, Vocabulary};

/// The fill-in-the-middle tokens that a vocabulary has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FillIn {
    pub prefix: Option<u32>,
    pub suffix: Option<u32>,
    pub middle: Option<u32>,
    pub pad: Option<u32>,
    pub repository: Option<u32>,
    /// Between the files of a repository.
    pub separator: Option<u32>,
}

impl FillIn {
    /// Most files have no keys for these, so their usual spellings count too.
    pub(crate) fn read(metadata: &Metadata, vocabulary: &Vocabulary) -> Result<Self, Error> {
        let added: Vec<u32> = vocabulary
            .ids_of(&[TokenType::Control, TokenType::UserDefined])
            .collect();
        let find = |keys: &[&str], spellings: &[&str]| -> Result<Option<u32>, Error> {
            let mut found = None;
            for key in keys {
                let id = metadata.optional::<i64>(&format!("tokenizer.ggml.{key}_token_id"))?;
                let id = id.and_then(|id| u32::try_from(id).ok());
                found = found.or(id.filter(|&id| (id as usize) < vocabulary.len()));
            }
            let spelled = |encoding: &&str| {
                let id = added
                    .iter()
                    .copied()
                    .find(|&id| vocabulary.piece(id) == encoding.as_bytes());
                id.or_else(|| vocabulary.find(encoding.as_bytes()))
            };
            Ok(found.or_else(|| spellings.iter().find_map(spelled)))
        };
        Ok(Self {
            prefix: find(
                &["fim_pre", "prefix"],
                &[
                    "<|fim_prefix|>",
                    "<fim_prefix>",
                    "<fim-prefix>",
                    "<｜fim▁begin｜>",
                    "<|code_prefix|>",
                    " <PRE>",
                    "<PRE>",
                ],
            )?,
            suffix: find(
                &["fim_suf", "suffix"],
                &[
                    "<|fim_suffix|>",
                    "<fim_suffix>",
                    "<fim-suffix>",
                    "<｜fim▁hole｜>",
                    "<|code_suffix|>",
                    " <SUF>",
                    "<SUF>",
                ],
            )?,
            middle: find(
                &["fim_mid", "middle"],
                &[
                    "<|fim_middle|>",
                    "<fim_middle>",
                    "<fim-middle>",
                    "<｜fim▁end｜>",
                    "<|code_middle|>",
                    " <MID>",
                    "<MID>",
                ],
            )?,
            pad: find(&["fim_pad"], &["<|fim_pad|>", "<fim_pad>", "<fim-pad>"])?,
            repository: find(
                &["fim_rep"],
                &["<|repo_name|>", "<|fim_repo|>", "<reponame>", "<fim-repo>"],
            )?,
            separator: find(&["fim_sep"], &["<|file_sep|>"])?,
        })
    }
}
