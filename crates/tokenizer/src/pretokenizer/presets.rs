//! The published pre-tokenizers, under the names that `tokenizer.ggml.pre` gives them.

use super::LINE_RULE;

pub struct Preset {
    pub names: &'static [&'static str],
    /// Patterns, each of which splits the parts left by the one before. None matches the empty
    /// string.
    pub steps: &'static [&'static str],
    /// Whether the publisher's tokenizer normalises text to NFC.
    pub nfc: bool,
    pub ignore_merges: bool,
    /// Whether to add BOS if the file does not say.
    pub add_bos: bool,
    /// Whether a zero-width non-joiner after `[` or `<` is dropped. The publisher's templates put
    /// it there to keep text from being read as a control token.
    pub unescapes_brackets: bool,
}

impl Preset {
    pub fn named(name: &str) -> Option<&'static Self> {
        PRESETS.iter().find(|preset| preset.names.contains(&name))
    }

    const fn new(names: &'static [&'static str], steps: &'static [&'static str]) -> Self {
        Self {
            names,
            steps,
            nfc: false,
            ignore_merges: false,
            add_bos: false,
            unescapes_brackets: false,
        }
    }

    const fn nfc(self) -> Self {
        Self { nfc: true, ..self }
    }

    const fn ignore_merges(self) -> Self {
        Self {
            ignore_merges: true,
            ..self
        }
    }

    const fn unescapes_brackets(self) -> Self {
        Self {
            unescapes_brackets: true,
            ..self
        }
    }

    const fn add_bos(self) -> Self {
        Self {
            add_bos: true,
            ..self
        }
    }
}

/// Of the presets that fit a checkpoint equally well, the first one's first name is written to its
/// GGUF.
pub const PRESETS: &[Preset] = &[
    Preset::new(
        &[
            "gpt-2",
            "phi-2",
            "exaone4",
            "gigachat",
            "a.x-4.0",
            "mellum",
            "jais",
            "trillion",
            "granite-docling",
        ],
        &[GPT2],
    ),
    Preset::new(
        &[
            "roberta-bpe",
            "jina-es",
            "jina-de",
            "jina-v1-en",
            "jina-v2-es",
            "jina-v2-de",
            "jina-v2-code",
        ],
        &[GPT2],
    ),
    Preset::new(&["olmo", "mpt", "modern-bert"], &[GPT2]).nfc(),
    Preset::new(
        &[
            "smollm",
            "starcoder",
            "refact",
            "codeshell",
            "exaone",
            "minerva-7b",
            "mellum2",
        ],
        &[NUMBER, GPT2],
    ),
    Preset::new(&["command-r"], &[NUMBER, GPT2]).nfc(),
    Preset::new(
        &[
            "llama-bpe",
            "llama3",
            "llama-v3",
            "falcon3",
            "falcon-h1",
            "midm-2.0",
            "lfm2",
            "jina-v5-nano",
        ],
        &[LLAMA3],
    )
    .ignore_merges()
    .add_bos(),
    Preset::new(&["dbrx"], &[LLAMA3]),
    Preset::new(&["glm4", "glm5", "chatglm-bpe", "smaug-bpe"], &[LLAMA3]).ignore_merges(),
    Preset::new(
        &[
            "qwen2",
            "deepseek-r1-qwen",
            "megrez",
            "kormo",
            "f2llmv2",
            "domyn-edge",
        ],
        &[QWEN2],
    )
    .nfc(),
    Preset::new(&["bailingmoe", "bailingmoe2", "llada-moe"], &[QWEN2]).nfc(),
    Preset::new(&["stablelm2", "hunyuan", "solar-open", "grok-2"], &[QWEN2]),
    Preset::new(&["qwen35"], &[QWEN35]).nfc(),
    Preset::new(&["tekken", "pixtral"], &[TEKKEN])
        .ignore_merges()
        .add_bos(),
    Preset::new(&["tekken-num3"], &[TEKKEN_NUM3])
        .ignore_merges()
        .add_bos(),
    Preset::new(&["nemotron-3.5-embed"], &[TEKKEN])
        .ignore_merges()
        .add_bos()
        .unescapes_brackets(),
    Preset::new(&["kimi-k2"], &[KIMI]).ignore_merges(),
    Preset::new(&["laguna"], &[LINE_RULE, QWEN2]),
    Preset::new(
        &[
            "gpt-4o",
            "llama4",
            "kanana2",
            "talkie",
            "inkling2",
            "granite-embed-multi-97m",
        ],
        &[GPT4O],
    )
    .ignore_merges(),
    Preset::new(&["minimax-m2"], &[GPT4O]).nfc(),
    Preset::new(&["falcon"], &[PUNCTUATION, GPT2, THREE_DIGITS]),
    Preset::new(
        &["deepseek-coder"],
        &[LINE_BREAK, r"\s?\p{L}+", r"\s?\p{P}+", DEEPSEEK_CJK, NUMBER],
    ),
    Preset::new(
        &["deepseek-llm"],
        &[
            LINE_BREAK,
            DEEPSEEK_CASED,
            DEEPSEEK_PUNCTUATION,
            r"\s+$",
            DEEPSEEK_CJK,
            NUMBER,
        ],
    ),
    Preset::new(
        &["deepseek-v3", "hunyuan-dense", "hy_v4", "joyai-llm"],
        &[r"\p{N}{1,3}", HAN_AND_KANA, DEEPSEEK_V3],
    ),
    Preset::new(&["minicpm5"], &[r"\p{N}{1,3}", MINICPM5]).ignore_merges(),
    Preset::new(&["seed-coder"], &[SEED_CODER]).nfc(),
    Preset::new(&["bloom", "poro-chat", "gpt3-finnish"], &[BLOOM]),
    Preset::new(&["viking"], &[BLOOM, NUMBER]),
    // What llama.cpp applied to every file before the name was recorded.
    Preset::new(
        &["default"],
        &[r"[\p{P}$+<=>^~|]+", GPT2, NUMBERS, THREE_DIGITS],
    ),
];

pub const NUMBER: &str = r"\p{N}";
pub const NUMBERS: &str = r"\p{N}+";
pub const PUNCTUATION: &str = r"[\p{P}$+<=>^~|`]+";
pub const GPT2: &str =
    r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+";

const THREE_DIGITS: &str = "[0-9][0-9][0-9]";
const LINE_BREAK: &str = r"[\r\n]";
const BLOOM: &str = r" ?[^(\s|[.,!?…。，、।۔،])]+";

const LLAMA3: &str = concat!(
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}",
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
);
pub const QWEN2: &str = concat!(
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}",
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
);
pub const QWEN35: &str = concat!(
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}",
    r"| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
);
const MINICPM5: &str = concat!(
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}+",
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
);
const SEED_CODER: &str = concat!(
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}",
    r"| ?[^\s\p{L}\p{N}\r\n]+|\s*[\r\n]+|\s+(?!\S)|\s+",
);
const TEKKEN: &str = concat!(
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+",
    r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*",
    r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+",
);
const TEKKEN_NUM3: &str = concat!(
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+",
    r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*",
    r"|\p{N}{1,3}(?=(?:\p{N}{3})*(?!\p{N}))|\p{N}{1,2}",
    r"| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+",
);
const KIMI: &str = concat!(
    r"[\p{Han}]+",
    r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]*",
    r"[\p{Ll}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]+(?i:'s|'t|'re|'ve|'m|'ll|'d)?",
    r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]+",
    r"[\p{Ll}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]*(?i:'s|'t|'re|'ve|'m|'ll|'d)?",
    r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
);
const GPT4O: &str = concat!(
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+",
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?",
    r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*",
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?",
    r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+",
);

const HAN_AND_KANA: &str = "[\u{4E00}-\u{9FA5}\u{3040}-\u{30FF}]+";
const DEEPSEEK_V3: &str = concat!(
    r"[!-/:-@\[-`{-~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+",
    r"| ?[\p{P}\p{S}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
);
const DEEPSEEK_CJK: &str = "[\u{800}-\u{9FA5}\u{AC00}-\u{D7FF}]+";
const DEEPSEEK_PUNCTUATION: &str =
    "\\s?[!-/:-~\u{FF01}-\u{FF0F}\u{FF1A}-\u{FF5E}\u{2018}-\u{201F}\u{3000}-\u{3002}]+";
const DEEPSEEK_CASED: &str = "\\s?[\
    A-Za-z\u{B5}\u{C0}-\u{D6}\u{D8}-\u{F6}\u{F8}-\u{1BA}\u{1BC}-\u{1BF}\u{1C4}-\u{293}\u{295}-\u{2AF}\
    \u{370}-\u{373}\u{376}\u{377}\u{37B}-\u{37D}\u{37F}\u{386}\u{388}-\u{38A}\u{38C}\u{38E}-\u{3A1}\
    \u{3A3}-\u{3F5}\u{3F7}-\u{481}\u{48A}-\u{52F}\u{531}-\u{556}\u{10A0}-\u{10C5}\u{13A0}-\u{13F5}\
    \u{13F8}-\u{13FD}\u{1C90}-\u{1CBA}\u{1CBD}-\u{1CBF}\u{1D00}-\u{1D2B}\u{1D6B}-\u{1D77}\u{1D79}-\u{1D9A}\
    \u{1E00}-\u{1F15}\u{1F18}-\u{1F1D}\u{1F20}-\u{1F45}\u{1F48}-\u{1F4D}\u{1F50}-\u{1F57}\u{1F59}\u{1F5B}\
    \u{1F5D}\u{1F5F}-\u{1F7D}\u{1F80}-\u{1FB4}\u{1FB6}-\u{1FBC}\u{1FBE}\u{1FC2}-\u{1FC4}\u{1FC6}-\u{1FCC}\
    \u{1FD0}-\u{1FD3}\u{1FD6}-\u{1FDB}\u{1FE0}-\u{1FEC}\u{1FF2}-\u{1FF4}\u{1FF6}-\u{1FFC}\u{2102}\u{2107}\
    \u{210A}-\u{2113}\u{2115}\u{2119}-\u{211D}\u{2124}\u{2126}\u{2128}\u{212A}-\u{212D}\u{212F}-\u{2134}\
    \u{2139}\u{213C}-\u{213F}\u{2145}-\u{2149}\u{214E}\u{2183}\u{2184}\u{2C00}-\u{2C7B}\u{2C7E}-\u{2CE4}\
    \u{2CEB}-\u{2CEE}\u{2CF2}\u{2CF3}\u{A640}-\u{A66D}\u{A680}-\u{A69B}\u{A722}-\u{A76F}\u{A771}-\u{A787}\
    \u{A78B}-\u{A78E}\u{AB70}-\u{ABBF}\u{FB00}-\u{FB06}\u{FB13}-\u{FB17}\u{FF21}-\u{FF3A}\u{FF41}-\u{FF5A}\
    \u{10400}-\u{1044F}\u{104B0}-\u{104D3}\u{104D8}-\u{104FB}\u{10C80}-\u{10CB2}\u{10CC0}-\u{10CF2}\
    \u{118A0}-\u{118DF}\u{1E900}-\u{1E943}]+";
