//! Vocabularies in tiktoken's form, a rank for each token and no merges: Kimi's tiktoken.model and
//! Mistral's tekken.json.

use std::path::Path;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use foldhash::HashSet;
use guanaco_gguf::Metadata;
use serde::Deserialize;
use serde_json::json;

use super::identify::identify;
use super::settings::Settings;
use super::table::{MAX_TOKENS, Table};
use super::{invalid, read_json, read_text, unsupported};
use crate::token_encoding::byte_level_text;
use crate::vocabulary::TokenType;
use crate::{Error, keys};

/// A token's splits take time and memory by the square of its length.
const MAX_TOKEN_BYTES: usize = 1 << 10;
const MAX_MERGES_BYTES: usize = 64 << 20;

/// Kimi's tokenizer makes this many special tokens, whether or not its configuration names them.
const KIMI_SPECIAL_TOKENS: usize = 256;

/// The special tokens of a tekken.json that lists none.
const EARLY_TEKKEN_TOKENS: &str =
    "<unk> <s> </s> [INST] [/INST] [AVAILABLE_TOOLS] [/AVAILABLE_TOOLS]
    [TOOL_RESULTS] [/TOOL_RESULTS] [TOOL_CALLS] [IMG] <pad> [IMG_BREAK] [IMG_END] [PREFIX] [MIDDLE]
    [SUFFIX] [SYSTEM_PROMPT] [/SYSTEM_PROMPT] [TOOL_CONTENT]";

/// Each line has a token in base64, and its rank.
pub fn import_kimi(
    path: &Path,
    settings: &Settings,
    table: &mut Table,
    metadata: &mut Metadata,
) -> Result<(), Error> {
    // The pattern is in the publisher's code, not in any file of data.
    if !settings.model_type().starts_with("kimi")
        && settings.tokenizer_class() != Some("TikTokenTokenizer")
    {
        return Err(unsupported(path, "a tokenizer class other than Kimi's"));
    }
    let text = read_text(path)?.unwrap_or_default();
    let lines = text.lines().filter(|line| !line.trim().is_empty());
    let tokens = lines.take(MAX_TOKENS + 1).map(|line| {
        let (token, rank) = line.split_once(' ')?;
        Some((token, rank.trim().parse().ok()?))
    });
    let count = import_ranks(path, tokens, 0, table, metadata)?;
    for id in count..table.texts.len().min(count + KIMI_SPECIAL_TOKENS) {
        table.set(id, format!("<|reserved_token_{id}|>"), TokenType::Control)?;
    }
    metadata.set(keys::PRE, "kimi-k2");
    Ok(())
}

#[derive(Deserialize)]
struct Tekken {
    config: TekkenConfig,
    vocab: Vec<TekkenToken>,
    special_tokens: Option<Vec<TekkenSpecialToken>>,
}

#[derive(Deserialize)]
struct TekkenConfig {
    pattern: String,
    /// The file has more tokens than the model uses.
    default_vocab_size: usize,
    /// These come first.
    default_num_special_tokens: usize,
    version: String,
}

#[derive(Deserialize)]
struct TekkenToken {
    rank: usize,
    token_bytes: String,
}

#[derive(Deserialize)]
struct TekkenSpecialToken {
    rank: usize,
    token_str: String,
}

pub fn import_tekken(path: &Path, table: &mut Table, metadata: &mut Metadata) -> Result<(), Error> {
    let tekken: Tekken = read_json(path)?.ok_or_else(|| invalid(path, "it is missing"))?;
    let config = &tekken.config;
    let step =
        json!({"type": "Split", "behavior": "Isolated", "pattern": {"Regex": config.pattern}});
    let preset = identify(&[&step], false, true)
        .ok_or_else(|| unsupported(path, format!("the pattern {}", config.pattern)))?;
    metadata.set(keys::PRE, preset.names[0]);

    let special_count = config.default_num_special_tokens;
    for id in 0..special_count {
        table.set(id, format!("<SPECIAL_{id}>"), TokenType::Control)?;
    }
    let named: Vec<(usize, &str)> = match &tekken.special_tokens {
        Some(listed) => Vec::from_iter(listed.iter().map(|token| (token.rank, &*token.token_str))),
        None => Vec::from_iter(EARLY_TEKKEN_TOKENS.split_whitespace().enumerate()),
    };
    for (id, text) in named {
        if id >= special_count {
            let problem = format!("the special token {text} has rank {id} of {special_count}");
            return Err(invalid(path, problem));
        }
        table.set(id, text.into(), TokenType::Control)?;
    }
    let tokens = tekken.vocab.iter();
    let tokens = tokens.map(|token| Some((&*token.token_bytes, token.rank)));
    let used = config.default_vocab_size.saturating_sub(special_count);
    import_ranks(path, tokens.take(used), special_count, table, metadata)?;

    for (key, text) in [
        (keys::UNKNOWN, "<unk>"),
        (keys::BOS, "<s>"),
        (keys::EOS, "</s>"),
        (keys::PADDING, "<pad>"),
    ] {
        metadata.extend(table.find(text).map(|id| (key, id as u32)));
    }
    metadata.extend([(keys::ADD_BOS, true), (keys::ADD_EOS, false)]);
    // The version stands for a chat format. A template in the folder takes its place.
    if let version @ ("v3" | "v7" | "v11" | "v13") = config.version.as_str() {
        metadata.set(keys::CHAT_TEMPLATE, format!("mistral-{version}-tekken"));
    }
    Ok(())
}

/// Gives the tokens the ids from `first_id` on, and returns how many there are. Any two tokens that
/// spell a third merge at its rank.
fn import_ranks<'a>(
    path: &Path,
    entries: impl Iterator<Item = Option<(&'a str, usize)>>,
    first_id: usize,
    table: &mut Table,
    metadata: &mut Metadata,
) -> Result<usize, Error> {
    let mut tokens = Vec::new();
    for (rank, entry) in entries.enumerate() {
        let bytes = entry
            .filter(|&(_, stated)| stated == rank)
            .and_then(|(token, _)| BASE64_STANDARD.decode(token).ok())
            .filter(|bytes| bytes.len() <= MAX_TOKEN_BYTES);
        let Some(bytes) = bytes else {
            let problem = format!(
                "entry {rank} is not a token of that rank, in base64, of at most {MAX_TOKEN_BYTES} bytes"
            );
            return Err(invalid(path, problem));
        };
        table.set(first_id + rank, byte_level_text(&bytes), TokenType::Normal)?;
        tokens.push(bytes);
    }
    if tokens.is_empty() {
        return Err(invalid(path, "it has no tokens"));
    }

    let known: HashSet<&[u8]> = tokens.iter().map(Vec::as_slice).collect();
    let splits = tokens
        .iter()
        .flat_map(|token| (1..token.len()).map(|at| token.split_at(at)))
        .filter(|(left, right)| known.contains(left) && known.contains(right));
    let (mut merges, mut size) = (Vec::new(), 0);
    for (left, right) in splits {
        size += left.len() + right.len();
        if size > MAX_MERGES_BYTES {
            let problem = format!("its merges are over the limit of {MAX_MERGES_BYTES} bytes");
            return Err(invalid(path, problem));
        }
        merges.push([left, right].map(byte_level_text).join(" "));
    }
    metadata.set(keys::MODEL, "gpt2");
    metadata.set(keys::MERGES, merges);
    metadata.extend([(keys::NFC, false), (keys::IGNORE_MERGES, true)]);
    Ok(tokens.len())
}
