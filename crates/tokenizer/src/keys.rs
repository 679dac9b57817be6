//! The metadata keys that describe a tokenizer.

pub const MODEL: &str = "tokenizer.ggml.model";
pub const PRE: &str = "tokenizer.ggml.pre";
pub const TOKENS: &str = "tokenizer.ggml.tokens";
pub const TOKEN_TYPES: &str = "tokenizer.ggml.token_type";
pub const SCORES: &str = "tokenizer.ggml.scores";
pub const MERGES: &str = "tokenizer.ggml.merges";
pub const BOS: &str = "tokenizer.ggml.bos_token_id";
pub const EOS: &str = "tokenizer.ggml.eos_token_id";
pub const EOS_LIST: &str = "tokenizer.ggml.eos_token_ids";
pub const EOT: &str = "tokenizer.ggml.eot_token_id";
pub const EOM: &str = "tokenizer.ggml.eom_token_id";
pub const UNKNOWN: &str = "tokenizer.ggml.unknown_token_id";
pub const PADDING: &str = "tokenizer.ggml.padding_token_id";
pub const MASK: &str = "tokenizer.ggml.mask_token_id";
pub const CLS: &str = "tokenizer.ggml.cls_token_id";
/// The misspelling is part of the format.
pub const SEPARATOR: &str = "tokenizer.ggml.seperator_token_id";
pub const ADD_BOS: &str = "tokenizer.ggml.add_bos_token";
pub const ADD_EOS: &str = "tokenizer.ggml.add_eos_token";
pub const ADD_SEPARATOR: &str = "tokenizer.ggml.add_sep_token";
pub const ADD_SPACE_PREFIX: &str = "tokenizer.ggml.add_space_prefix";
pub const LOWERCASE: &str = "tokenizer.ggml.normalizer.lowercase";
pub const STRIP_ACCENTS: &str = "tokenizer.ggml.normalizer.strip_accents";
pub const NORMALIZER_NFC: &str = "tokenizer.ggml.normalizer.nfc";
pub const METASPACE_SCHEME: &str = "tokenizer.ggml.metaspace.prepend_scheme";
pub const COLLAPSE_SPACES: &str = "tokenizer.ggml.remove_extra_whitespaces";
pub const CHARACTER_MAP: &str = "tokenizer.ggml.precompiled_charsmap";
pub const DNA_TAGS: &str = "tokenizer.ggml.dna_auto_tags";
pub const CHAT_TEMPLATE: &str = "tokenizer.chat_template";
pub const RERANK_TEMPLATE: &str = "tokenizer.chat_template.rerank";
pub const CHAT_TEMPLATE_NAMES: &str = "tokenizer.chat_templates";

// What a checkpoint says and the standard keys cannot. All are optional, and other programs ignore
// them.
pub const NFC: &str = "tokenizer.guanaco.nfc";
pub const IGNORE_MERGES: &str = "tokenizer.guanaco.ignore_merges";
pub const PREPEND_SCHEME: &str = "tokenizer.guanaco.prepend_scheme";
pub const SPACES: &str = "tokenizer.guanaco.spaces";
pub const SPLIT_WORDS: &str = "tokenizer.guanaco.split_words";
pub const END_IDS: &str = "tokenizer.guanaco.end_token_ids";
pub const LSTRIP_IDS: &str = "tokenizer.guanaco.lstrip_token_ids";
pub const RSTRIP_IDS: &str = "tokenizer.guanaco.rstrip_token_ids";

/// Whether a tokenizer follows this key, refuses it, or encodes the same with and without it.
pub fn is_known_key(key: &str) -> bool {
    const KNOWN: &[&str] = &[
        MODEL,
        PRE,
        TOKENS,
        TOKEN_TYPES,
        SCORES,
        MERGES,
        EOS_LIST,
        ADD_BOS,
        ADD_EOS,
        ADD_SEPARATOR,
        ADD_SPACE_PREFIX,
        LOWERCASE,
        STRIP_ACCENTS,
        NORMALIZER_NFC,
        METASPACE_SCHEME,
        COLLAPSE_SPACES,
        CHARACTER_MAP,
        DNA_TAGS,
        NFC,
        IGNORE_MERGES,
        PREPEND_SCHEME,
        SPACES,
        SPLIT_WORDS,
        END_IDS,
        LSTRIP_IDS,
        RSTRIP_IDS,
        "tokenizer.ggml.token_type_count",
        "tokenizer.ggml.clean_spaces",
        "tokenizer.ggml.add_padding_token",
        "tokenizer.ggml.add_unknown_token",
        "tokenizer.ggml.add_mask_token",
        "tokenizer.ggml.add_cls_token",
        "tokenizer.ggml.add_seperator_token",
        "tokenizer.huggingface.json",
        "tokenizer.rwkv.world",
    ];
    const ROLES: &[&str] = &[
        "bos",
        "eos",
        "eot",
        "eom",
        "unknown",
        "padding",
        "mask",
        "cls",
        "seperator",
        "separator",
        "prefix",
        "suffix",
        "middle",
        "fim_pre",
        "fim_suf",
        "fim_mid",
        "fim_pad",
        "fim_rep",
        "fim_sep",
    ];
    let role = key
        .strip_prefix("tokenizer.ggml.")
        .and_then(|name| name.strip_suffix("_token_id"));
    KNOWN.contains(&key) || role.is_some_and(|role| ROLES.contains(&role))
}
