//! The metadata keys that describe a tokenizer.

pub const MODEL: &str = "tokenizer.ggml.model";
pub const PRE: &str = "tokenizer.ggml.pre";
pub const TOKENS: &str = "tokenizer.ggml.tokens";
pub const TOKEN_TYPES: &str = "tokenizer.ggml.token_type";
pub const SCORES: &str = "tokenizer.ggml.scores";
pub const MERGES: &str = "tokenizer.ggml.merges";
pub const BOS: &str = "tokenizer.ggml.bos_token_id";
pub const EOS: &str = "tokenizer.ggml.eos_token_id";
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
pub const ADD_SPACE_PREFIX: &str = "tokenizer.ggml.add_space_prefix";
pub const LOWERCASE: &str = "tokenizer.ggml.normalizer.lowercase";
pub const STRIP_ACCENTS: &str = "tokenizer.ggml.normalizer.strip_accents";
pub const CHAT_TEMPLATE: &str = "tokenizer.chat_template";
pub const CHAT_TEMPLATE_NAMES: &str = "tokenizer.chat_templates";

// What a checkpoint says and the standard keys cannot. All are optional, and other programs ignore them.
pub const NFC: &str = "tokenizer.guanaco.nfc";
pub const IGNORE_MERGES: &str = "tokenizer.guanaco.ignore_merges";
pub const PREPEND_SCHEME: &str = "tokenizer.guanaco.prepend_scheme";
pub const END_IDS: &str = "tokenizer.guanaco.end_token_ids";
pub const LSTRIP_IDS: &str = "tokenizer.guanaco.lstrip_token_ids";
pub const RSTRIP_IDS: &str = "tokenizer.guanaco.rstrip_token_ids";
