//! Chooses, among a repository's files, those that make up the wanted model.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use serde::Deserialize;

use crate::side_files::{self, Kind};
use crate::{Error, RepoId};

const DEFAULT_QUANT: &str = "Q4_K_M";
/// Taken when no quantisation was asked for and the default is absent.
const FALLBACK_QUANT: &str = "Q8_0";
pub(crate) const CONFIG: &str = "config.json";
pub(crate) const WEIGHTS: &str = "model.safetensors";
pub(crate) const WEIGHT_INDEX: &str = "model.safetensors.index.json";
const TOKENIZER: &str = "tokenizer.json";
/// What a checkpoint may have beside its weights.
const COMPANIONS: &[&str] = &[
    CONFIG,
    TOKENIZER,
    "added_tokens.json",
    "chat_template.jinja",
    "chat_template.json",
    "generation_config.json",
    "hadamard_packing.json",
    "hf_quant_config.json",
    "modules.json",
    "special_tokens_map.json",
    "tokenizer.model",
    "tokenizer_config.json",
];
/// Families of such files, by how their paths begin and end.
const COMPANION_FAMILIES: &[(&str, &str)] = &[
    ("additional_chat_templates/", ".jinja"),
    ("rwkv_vocab", ".txt"),
    // The modules of sentence-transformers.
    ("", "_Pooling/config.json"),
    ("", "_Dense/config.json"),
    ("", "_Dense/model.safetensors"),
    ("", "_LogitScore/config.json"),
];
/// Needed only without [`TOKENIZER`].
const OLDER_TOKENIZER: &[&str] = &[
    "merges.txt",
    "sentencepiece.bpe.model",
    "spiece.model",
    "tekken.json",
    "tiktoken.model",
    "vocab.json",
];

#[derive(Clone, Debug)]
pub struct Request {
    pub repo: RepoId,
    pub quant: Option<String>,
    /// A GGUF file's path in the repository. It overrides `quant`.
    pub file: Option<String>,
    pub checkpoints: Checkpoints,
}

/// Whether a safetensors checkpoint will do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Checkpoints {
    Refuse,
    /// If no GGUF file matches.
    Accept,
    Prefer,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Choice {
    /// The first part is the one to open.
    Gguf {
        parts: Vec<String>,
        notice: Option<String>,
    },
    Checkpoint {
        companions: Vec<String>,
    },
}

impl Request {
    pub(crate) fn choose(
        &self,
        files: &[String],
        size_of: &dyn Fn(&str) -> u64,
    ) -> Result<Choice, Error> {
        let has = |name: &str| files.iter().any(|file| file == name);
        let has_checkpoint = has_checkpoint(files);
        let models = models(files, size_of);
        let gguf = |file: &str, notice| {
            Ok(Choice::Gguf {
                parts: parts(file),
                notice,
            })
        };
        let passed_over = |quant: &str| {
            let is_doubtful =
                |file: &&String| matches!(side_files::kind(file), Kind::Doubtful { .. });
            let file = files
                .iter()
                .filter(is_doubtful)
                .find(|file| is_first_part(file) && has_word(file, quant))?;
            let others = if models.is_empty() {
                ""
            } else {
                ", or choose one of these: "
            };
            let (repo, others) = (self.repo.clone(), format!("{others}{}", models.join(", ")));
            Some(Error::OnlySideFile {
                repo,
                wanted: quant.into(),
                file: file.clone(),
                others,
            })
        };
        let miss = |wanted: &str| match self.quant.clone() {
            _ if !models.is_empty() => {
                let available = models.iter().map(|&file| file.into()).collect();
                Error::NoMatch {
                    repo: self.repo.clone(),
                    wanted: wanted.into(),
                    available,
                }
            }
            _ if self.file.is_some() => Error::MissingFile {
                repo: self.repo.clone(),
                file: wanted.into(),
            },
            Some(quant) if has_checkpoint => Error::OnlyCheckpoint {
                repo: self.repo.clone(),
                quant,
            },
            _ => Error::NoModel {
                repo: self.repo.clone(),
            },
        };

        if let Some(file) = &self.file {
            return if has(file) {
                gguf(file, None)
            } else {
                Err(miss(file))
            };
        }
        let quant = self.quant.as_deref().unwrap_or(DEFAULT_QUANT);
        let matches = with_quant(&models, quant);
        let take_checkpoint = match self.checkpoints {
            Checkpoints::Refuse => false,
            Checkpoints::Accept => matches.is_empty(),
            Checkpoints::Prefer => true,
        };
        if has_checkpoint && take_checkpoint {
            return Ok(Choice::Checkpoint {
                companions: companions(files),
            });
        }
        match matches[..] {
            [file] => gguf(file, None),
            [file, ..] => gguf(
                file,
                Some(format!(
                    "several files are {quant}; using {file} (choose with -hff)"
                )),
            ),
            [] if self.quant.is_some() => Err(passed_over(quant).unwrap_or_else(|| miss(quant))),
            [] => {
                let stand_ins = if models.len() == 1 {
                    models.clone()
                } else {
                    with_quant(&models, FALLBACK_QUANT)
                };
                let file = stand_ins
                    .first()
                    .ok_or_else(|| passed_over(quant).unwrap_or_else(|| miss(quant)))?;
                gguf(
                    file,
                    Some(format!(
                        "found no {quant} file of {}; using {file}",
                        self.repo
                    )),
                )
            }
        }
    }
}

pub(crate) fn has_checkpoint(files: &[String]) -> bool {
    let has = |name: &str| files.iter().any(|file| file == name);
    has(CONFIG) && (has(WEIGHTS) || has(WEIGHT_INDEX))
}

fn companions(files: &[String]) -> Vec<String> {
    let older = if files.iter().any(|file| file == TOKENIZER) {
        &[]
    } else {
        OLDER_TOKENIZER
    };
    let is_companion = |file: &&String| {
        COMPANIONS.iter().chain(older).any(|name| name == file)
            || COMPANION_FAMILIES
                .iter()
                .any(|(start, end)| file.starts_with(start) && file.ends_with(end))
    };
    files.iter().filter(is_companion).cloned().collect()
}

/// The files that a sharded checkpoint's index names.
pub(crate) fn shards(index: &[u8]) -> serde_json::Result<BTreeSet<String>> {
    #[derive(Deserialize)]
    struct Index {
        weight_map: BTreeMap<String, String>,
    }
    Ok(serde_json::from_slice::<Index>(index)?
        .weight_map
        .into_values()
        .collect())
}

/// The first part of each GGUF that is a model in its own right, as far as names tell.
pub fn gguf_models(files: &[String]) -> Vec<&str> {
    models(files, &|_| 0)
}

/// The same for files on disk, whose sizes tell more. Their paths start at `folder`, with `/`
/// between the parts.
pub fn gguf_models_in<'a>(folder: &Path, files: &'a [String]) -> Vec<&'a str> {
    models(files, &|file| size_on_disk(folder, file))
}

pub(crate) fn size_on_disk(folder: &Path, file: &str) -> u64 {
    fs::metadata(folder.join(file)).map_or(0, |info| info.len())
}

/// `size_of` gives 0 for a size that is not known.
pub(crate) fn models<'a>(files: &'a [String], size_of: &dyn Fn(&str) -> u64) -> Vec<&'a str> {
    let ggufs: Vec<_> = files
        .iter()
        .map(String::as_str)
        .filter(|file| is_first_part(file))
        .collect();
    let whole_size = |file: &str| {
        parts(file)
            .iter()
            .map(|part| size_of(part))
            .take_while(|&size| size > 0)
            .fold(0, u64::saturating_add)
    };
    side_files::models_among(&ggufs, whole_size)
}

fn is_first_part(file: &str) -> bool {
    file.to_ascii_lowercase().ends_with(".gguf")
        && parse_split_name(file).is_none_or(|(_, number, _)| number == 1)
}

/// Best first: surely a model, named in the file and not only its folder, then the plainest name.
fn with_quant<'a>(models: &[&'a str], quant: &str) -> Vec<&'a str> {
    let mut matches: Vec<_> = models
        .iter()
        .copied()
        .filter(|file| has_word(file, quant))
        .collect();
    matches.sort_by_key(|file| {
        (
            side_files::kind(file) != Kind::Model,
            !has_word(base_name(file), quant),
            file.len(),
        )
    });
    matches
}

/// `F16` is not in `BF16`, and `Q4_K` is not in `Q4_K_M`.
pub(crate) fn has_word(path: &str, word: &str) -> bool {
    let (path, word) = (path.to_ascii_lowercase(), word.to_ascii_lowercase());
    path.match_indices(&word).any(|(start, _)| {
        !path[..start].ends_with(char::is_alphanumeric)
            && path[start + word.len()..].starts_with(['-', '.', '/'])
    })
}

pub(crate) fn base_name(path: &str) -> &str {
    path.rsplit_once('/').map_or(path, |(_, name)| name)
}

/// For a part of a split model: the stem of its name, its number, and how many parts there are.
fn parse_split_name(file: &str) -> Option<(&str, u16, u16)> {
    let numeral = |digits: &str| {
        digits
            .parse::<u16>()
            .ok()
            .filter(|&number| digits.len() == 5 && number > 0)
    };
    let (rest, count) = file.strip_suffix(".gguf")?.rsplit_once("-of-")?;
    let (stem, number) = rest.rsplit_once('-')?;
    Some((stem, numeral(number)?, numeral(count)?))
}

/// Every part of the model that `file` belongs to.
pub(crate) fn parts(file: &str) -> Vec<String> {
    match parse_split_name(file) {
        Some((stem, _, count)) => (1..=count)
            .map(|number| format!("{stem}-{number:05}-of-{count:05}.gguf"))
            .collect(),
        None => vec![file.into()],
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn choose(quant: Option<&str>, files: &str) -> Result<(String, bool), Error> {
        let repo = "o/n".parse().unwrap();
        let request = Request {
            repo,
            quant: quant.map(Into::into),
            file: None,
            checkpoints: Checkpoints::Accept,
        };
        Ok(
            match request.choose(
                &files.split(' ').map(String::from).collect::<Vec<_>>(),
                &|_| 0,
            )? {
                Choice::Gguf { parts, notice } => (parts.join(" "), notice.is_some()),
                Choice::Checkpoint { companions } => (companions.join(" "), false),
            },
        )
    }

    #[test]
    fn a_quant_matches_whole_words_in_any_case() {
        let files = "m-BF16.gguf mmproj-F16.gguf m-Q2_K.imatrix.gguf imatrix-F16.gguf m-Q4_0_4_4.gguf m_q4_0-it.gguf m.Q4_K_M.gguf \
                     Q8_0/m-00001-of-00002.gguf Q8_0/m-00002-of-00002.gguf m-UD-Q6_K_XL.gguf m-IQ4_XS.gguf \
                     m-IQ3_M-imatrix.gguf";
        for (quant, expected) in [
            (None, "m.Q4_K_M.gguf"),
            (Some("IQ3_M"), "m-IQ3_M-imatrix.gguf"),
            (Some("bf16"), "m-BF16.gguf"),
            (Some("Q4_0"), "m_q4_0-it.gguf"),
            (Some("ud-q6_k_xl"), "m-UD-Q6_K_XL.gguf"),
            (
                Some("q8_0"),
                "Q8_0/m-00001-of-00002.gguf Q8_0/m-00002-of-00002.gguf",
            ),
        ] {
            assert_eq!(choose(quant, files).unwrap(), (expected.into(), false));
        }
        for quant in ["F16", "Q4_K", "Q6_K", "Q4_XS", "Q2_K"] {
            let message = choose(Some(quant), files).unwrap_err().to_string();
            assert!(
                message.contains(quant)
                    && message.contains("m-BF16.gguf")
                    && !message.contains("mmproj")
            );
        }
    }

    #[test]
    fn a_guess_comes_with_a_notice() {
        assert_eq!(
            choose(None, "m-UD-Q4_K_M.gguf m-Q4_K_M.gguf").unwrap(),
            ("m-Q4_K_M.gguf".into(), true)
        );
        assert_eq!(
            choose(None, "m.gguf mmproj.gguf").unwrap(),
            ("m.gguf".into(), true)
        );
        assert_eq!(
            choose(None, "m-F16.gguf m-Q8_0.gguf").unwrap(),
            ("m-Q8_0.gguf".into(), true)
        );
        assert!(matches!(
            choose(None, "m-F16.gguf m-Q2_K.gguf"),
            Err(Error::NoMatch { .. })
        ));
        assert!(matches!(
            choose(None, "config.json pytorch_model.bin"),
            Err(Error::NoModel { .. })
        ));
    }
}
