//! Hugging Face's tokenizer.json, and the older pair vocab.json and merges.txt.

use std::path::{Path, PathBuf};

use foldhash::HashMap;
use guanaco_gguf::Metadata;
use serde::Deserialize;
use serde_json::{Value, json};

use super::identify::identify;
use super::settings::Settings;
use super::table::{AddedToken, MAX_TOKENS, Table};
use super::{invalid, read_json, read_text, sentencepiece_model, unigram_json, unsupported};
use crate::pretokenizer::{GPT2, QWEN2, QWEN35};
use crate::token_encoding::{SPACE_MARK, fallback_byte};
use crate::vocabulary::TokenType;
use crate::wordpiece::MAX_WORD_CHARS;
use crate::{Error, keys};

const FILE_NAME: &str = "tokenizer.json";

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct TokenizerJson {
    #[serde(skip)]
    path: PathBuf,
    added_tokens: Vec<AddedToken>,
    normalizer: Value,
    pre_tokenizer: Value,
    post_processor: Value,
    model: ModelSection,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ModelSection {
    #[serde(rename = "type")]
    kind: Option<String>,
    vocab: Vocab,
    merges: Vec<Merge>,
    ignore_merges: bool,
    unk_token: Option<String>,
    unk_id: Option<usize>,
    byte_fallback: bool,
    continuing_subword_prefix: Option<String>,
    end_of_word_suffix: Option<String>,
    dropout: Option<f64>,
    max_input_chars_per_word: Option<usize>,
}

#[derive(Default, Deserialize)]
#[serde(untagged)]
enum Vocab {
    Ids(HashMap<String, usize>),
    /// Unigram's tokens with their scores.
    Scored(Vec<(String, f32)>),
    Other(serde::de::IgnoredAny),
    #[default]
    Missing,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Merge {
    Joined(String),
    Pair(String, String),
}

impl TokenizerJson {
    pub fn read(dir: &Path) -> Result<Option<Self>, Error> {
        let path = dir.join(FILE_NAME);
        Ok(read_json(&path)?.map(|json| Self { path, ..json }))
    }

    /// These files do not describe the pre-tokenizer; the tokenizer's class implies it.
    pub fn from_vocab_and_merges(dir: &Path, settings: &Settings) -> Result<Option<Self>, Error> {
        let path = dir.join("vocab.json");
        let (Some(vocab), Some(merges)) = (read_json(&path)?, read_text(&dir.join("merges.txt"))?)
        else {
            return Ok(None);
        };
        let by_model = match settings.model_type() {
            name if name.starts_with("qwen3_5") || name.starts_with("qwen4") => "Qwen3_5Tokenizer",
            name if name.starts_with("qwen") => "Qwen2Tokenizer",
            "roberta" => "RobertaTokenizer",
            _ => "GPT2Tokenizer",
        };
        let class = settings.tokenizer_class().unwrap_or(by_model);
        let (pattern, nfc) = match class {
            "GPT2Tokenizer" => (GPT2, false),
            "GPTNeoXTokenizer" => (GPT2, true),
            "Qwen2Tokenizer" => (QWEN2, true),
            "Qwen3_5Tokenizer" => (QWEN35, true),
            _ => {
                return Err(unsupported(
                    dir,
                    format!("the class {class} without a tokenizer.json"),
                ));
            }
        };
        let pattern = settings.tokenizer_config["pretokenize_regex"]
            .as_str()
            .unwrap_or(pattern);
        let merges = merges
            .lines()
            .filter(|line| !line.trim().is_empty() && !line.starts_with("#version"));
        if merges.clone().count() > MAX_TOKENS {
            return Err(invalid(
                &dir.join("merges.txt"),
                format!("it is over the limit of {MAX_TOKENS} lines"),
            ));
        }
        let merges = merges.map(|line| Merge::Joined(line.into())).collect();
        Ok(Some(Self {
            path,
            normalizer: if nfc {
                json!({"type": "NFC"})
            } else {
                Value::Null
            },
            pre_tokenizer: json!({"type": "Sequence", "pretokenizers": [
                {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated"},
                {"type": "ByteLevel", "use_regex": false},
            ]}),
            model: ModelSection {
                vocab: Vocab::Ids(vocab),
                merges,
                ..ModelSection::default()
            },
            ..Self::default()
        }))
    }

    pub fn import(
        self,
        settings: &Settings,
        sentencepiece_path: &Path,
        table: &mut Table,
        metadata: &mut Metadata,
    ) -> Result<(), Error> {
        let is_byte_level = self
            .pre_tokenizers()
            .iter()
            .any(|step| step["type"] == "ByteLevel");
        let is_gemma4 = settings.model_type().starts_with("gemma4");
        if let Some(feature) = self.unsupported_setting() {
            return Err(unsupported(&self.path, feature));
        }
        match self
            .model
            .kind
            .as_deref()
            .unwrap_or_else(|| self.implied_kind())
        {
            "BPE" if is_byte_level => self.import_byte_level(table, metadata)?,
            "BPE" if sentencepiece_path.is_file() && !is_gemma4 => {
                sentencepiece_model::import(sentencepiece_path, settings, table, metadata)?;
                self.import_space_prefix(table, metadata)?;
            }
            "BPE" => self.import_space_marked(is_gemma4, table, metadata)?,
            "WordPiece" => self.import_wordpiece(table, metadata)?,
            "Unigram" => self.import_unigram(settings, table, metadata)?,
            other => return Err(unsupported(&self.path, format!("a {other} model"))),
        }

        for token in &self.added_tokens {
            table.add(token.clone());
        }
        if let Some(id) = self
            .model
            .unk_token
            .as_ref()
            .and_then(|text| table.find(text))
        {
            metadata.set(keys::UNKNOWN, id as u32);
        }
        self.import_post_processor(table, metadata);
        Ok(())
    }

    fn unsupported_setting(&self) -> Option<&'static str> {
        let (model, normalizer) = (&self.model, &self.normalizer);
        let is_set = |text: &Option<String>| text.as_ref().is_some_and(|text| !text.is_empty());
        let adds_several = steps(&self.post_processor, "processors")
            .into_iter()
            .any(|step| has_adjacent_tokens(&step["single"]));
        [
            ("an end-of-word suffix", is_set(&model.end_of_word_suffix)),
            (
                "a continuing_subword_prefix in BPE",
                is_set(&model.continuing_subword_prefix) && !model.merges.is_empty(),
            ),
            (
                "BPE dropout",
                model.dropout.is_some_and(|chance| chance > 0.0),
            ),
            (
                "another max_input_chars_per_word",
                model
                    .max_input_chars_per_word
                    .is_some_and(|most| most != MAX_WORD_CHARS),
            ),
            (
                "a normalizer without clean_text",
                normalizer["clean_text"] == false,
            ),
            (
                "a normalizer without handle_chinese_chars",
                normalizer["handle_chinese_chars"] == false,
            ),
            (
                "a post-processor that adds several tokens at one end",
                adds_several,
            ),
        ]
        .into_iter()
        .find_map(|(feature, is_used)| is_used.then_some(feature))
    }

    /// Old files do not state the model's type.
    fn implied_kind(&self) -> &'static str {
        match self.model.vocab {
            Vocab::Scored(_) => "Unigram",
            _ if self.model.merges.is_empty() && self.model.continuing_subword_prefix.is_some() => {
                "WordPiece"
            }
            _ => "BPE",
        }
    }

    fn import_byte_level(&self, table: &mut Table, metadata: &mut Metadata) -> Result<(), Error> {
        let normalizers = self.normalizers();
        if let Some(step) = normalizers.iter().find(|step| step["type"] != "NFC") {
            return Err(unsupported(&self.path, format!("the normalizer {step}")));
        }
        let (nfc, ignore_merges) = (!normalizers.is_empty(), self.model.ignore_merges);
        let preset = identify(&self.pre_tokenizers(), nfc, ignore_merges)
            .ok_or_else(|| self.unknown_pre_tokenizer())?;
        metadata.extend([(keys::MODEL, "gpt2"), (keys::PRE, preset.names[0])]);
        metadata.extend([(keys::NFC, nfc), (keys::IGNORE_MERGES, ignore_merges)]);
        metadata.set(keys::MERGES, self.merges());
        self.fill(table, |text| (text.into(), TokenType::Normal))
    }

    fn import_space_marked(
        &self,
        is_gemma4: bool,
        table: &mut Table,
        metadata: &mut Metadata,
    ) -> Result<(), Error> {
        self.import_space_prefix(table, metadata)?;
        self.fill(table, |text| {
            (
                text.into(),
                fallback_byte(text).map_or(TokenType::Normal, |_| TokenType::Byte),
            )
        })?;
        // Readers of the `llama` kind order merges by score, so each token gets that of its first
        // merge.
        let merges = self.merges();
        let (vocab, scores) = (self.vocab()?, table.scores_mut());
        scores.fill(-(merges.len() as f32));
        for (rank, merge) in merges.iter().enumerate().rev() {
            if let Some(score) = vocab
                .get(&merge.replacen(' ', "", 1))
                .and_then(|&id| scores.get_mut(id))
            {
                *score = -(rank as f32);
            }
        }
        metadata.set(keys::MERGES, merges);
        if is_gemma4 {
            metadata.set(keys::MODEL, "gemma4");
        } else {
            metadata.extend([(keys::MODEL, "llama"), (keys::PRE, "default")]);
        }
        Ok(())
    }

    /// Checks that the steps do no more than mark spaces, and records when one is put in front.
    fn import_space_prefix(&self, table: &mut Table, metadata: &mut Metadata) -> Result<(), Error> {
        let (mut marks_spaces, mut adds_prefix) = (false, false);
        for step in self.normalizers() {
            match step["type"].as_str() {
                Some("Prepend") if step["prepend"] == SPACE_MARK => adds_prefix = true,
                Some("Replace")
                    if step["pattern"]["String"] == " " && step["content"] == SPACE_MARK =>
                {
                    marks_spaces = true;
                }
                _ => return Err(unsupported(&self.path, format!("the normalizer {step}"))),
            }
        }
        for step in self.pre_tokenizers() {
            match step["type"].as_str() {
                Some("Metaspace") if step["replacement"] == SPACE_MARK => {
                    marks_spaces = true;
                    if step["split"] == true {
                        metadata.set(keys::SPLIT_WORDS, true);
                        table.splits_words = true;
                    }
                    let scheme = step["prepend_scheme"].as_str().unwrap_or("always");
                    if !adds_prefix && scheme != "never" && step["add_prefix_space"] != false {
                        adds_prefix = true;
                        metadata.set(keys::PREPEND_SCHEME, scheme);
                    }
                }
                // Gemma's. No space is left to split at.
                Some("Split") if marks_spaces && step["pattern"]["String"] == " " => {}
                _ => return Err(self.unknown_pre_tokenizer()),
            }
        }
        if !marks_spaces {
            return Err(unsupported(
                &self.path,
                "BPE that is neither byte-level nor SentencePiece-style",
            ));
        }
        metadata.set(keys::ADD_SPACE_PREFIX, adds_prefix);
        Ok(())
    }

    fn import_wordpiece(&self, table: &mut Table, metadata: &mut Metadata) -> Result<(), Error> {
        if self.pre_tokenizer["type"] != "BertPreTokenizer" {
            return Err(self.unknown_pre_tokenizer());
        }
        if self.normalizer["type"] != "BertNormalizer" {
            return Err(unsupported(
                &self.path,
                format!("the normalizer {}", self.normalizer),
            ));
        }
        let lowercase = self.normalizer["lowercase"] != false;
        metadata.extend([(keys::MODEL, "bert"), (keys::PRE, "bert-bge")]);
        metadata.set(keys::LOWERCASE, lowercase);
        metadata.set(
            keys::STRIP_ACCENTS,
            self.normalizer["strip_accents"]
                .as_bool()
                .unwrap_or(lowercase),
        );
        let prefix = self
            .model
            .continuing_subword_prefix
            .as_deref()
            .unwrap_or("##");
        self.fill(table, |text| {
            (
                text.strip_prefix(prefix)
                    .map_or_else(|| format!("{SPACE_MARK}{text}"), String::from),
                TokenType::Normal,
            )
        })
    }

    fn import_unigram(
        &self,
        settings: &Settings,
        table: &mut Table,
        metadata: &mut Metadata,
    ) -> Result<(), Error> {
        let Vocab::Scored(tokens) = &self.model.vocab else {
            return Err(invalid(
                &self.path,
                "its vocab is not a list of scored tokens",
            ));
        };
        let (normalizers, pre_tokenizers) = (self.normalizers(), self.pre_tokenizers());
        unigram_json::import_steps(
            &self.path,
            &normalizers,
            &pre_tokenizers,
            settings,
            metadata,
        )?;
        for (id, (text, score)) in tokens.iter().enumerate() {
            let kind = if self.model.unk_id == Some(id) {
                metadata.set(keys::UNKNOWN, id as u32);
                TokenType::Unknown
            } else if self.model.byte_fallback && fallback_byte(text).is_some() {
                TokenType::Byte
            } else {
                TokenType::Normal
            };
            table.set(id, text.clone(), kind)?;
            table.scores_mut()[id] = *score;
        }
        Ok(())
    }

    /// Records the tokens that go around an encoded text.
    fn import_post_processor(&self, table: &Table, metadata: &mut Metadata) {
        let mut around = (None, None);
        for step in steps(&self.post_processor, "processors") {
            if step["type"] == "RobertaProcessing" || step["pair"].is_array() {
                let doubles = step["pair"].is_null() || has_adjacent_tokens(&step["pair"]);
                metadata.set(keys::ADD_SEPARATOR, doubles);
            }
            if let Some([first, .., last]) = step["single"].as_array().map(Vec::as_slice) {
                around = (
                    first["SpecialToken"]["id"].as_str(),
                    last["SpecialToken"]["id"].as_str(),
                );
            } else if step["cls"].is_array() {
                around = (step["cls"][0].as_str(), step["sep"][0].as_str());
            }
        }
        for (text, id_key, add_key) in [
            (around.0, keys::BOS, keys::ADD_BOS),
            (around.1, keys::EOS, keys::ADD_EOS),
        ] {
            let id = text.and_then(|text| table.find(text));
            metadata.extend(id.map(|id| (id_key, id as u32)));
            // Without a tokenizer.json, the configuration decides.
            if self.path.ends_with(FILE_NAME) {
                metadata.set(add_key, id.is_some());
            }
        }
    }

    fn fill(
        &self,
        table: &mut Table,
        entry: impl Fn(&str) -> (String, TokenType),
    ) -> Result<(), Error> {
        self.vocab()?.iter().try_for_each(|(text, &id)| {
            let (text, kind) = entry(text);
            table.set(id, text, kind)
        })
    }

    fn vocab(&self) -> Result<&HashMap<String, usize>, Error> {
        match &self.model.vocab {
            Vocab::Ids(ids) => Ok(ids),
            Vocab::Scored(_) | Vocab::Other(_) | Vocab::Missing => {
                Err(invalid(&self.path, "its vocab does not map tokens to ids"))
            }
        }
    }

    fn merges(&self) -> Vec<String> {
        let joined = |merge: &Merge| match merge {
            Merge::Joined(text) => text.clone(),
            Merge::Pair(left, right) => format!("{left} {right}"),
        };
        self.model.merges.iter().map(joined).collect()
    }

    fn normalizers(&self) -> Vec<&Value> {
        steps(&self.normalizer, "normalizers")
    }

    fn pre_tokenizers(&self) -> Vec<&Value> {
        steps(&self.pre_tokenizer, "pretokenizers")
    }

    fn unknown_pre_tokenizer(&self) -> Error {
        unsupported(
            &self.path,
            format!("the pre-tokenizer {}", self.pre_tokenizer),
        )
    }
}

/// Whether a post-processor's template has two special tokens in a row.
fn has_adjacent_tokens(template: &Value) -> bool {
    let parts = template.as_array().map(Vec::as_slice).unwrap_or_default();
    let is_token = |part: &Value| part["SpecialToken"].is_object();
    parts.windows(2).any(|pair| pair.iter().all(is_token))
}

/// Flattens nested sequences, whose members are under `list_key`.
fn steps<'a>(value: &'a Value, list_key: &str) -> Vec<&'a Value> {
    match value[list_key].as_array() {
        Some(members) => members
            .iter()
            .flat_map(|member| steps(member, list_key))
            .collect(),
        None if value.is_null() => Vec::new(),
        None => vec![value],
    }
}
