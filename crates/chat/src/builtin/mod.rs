//! Templates that are chosen by a bare name, as llama.cpp's flags and some converters give them.
//!
//! Most are `turns.jinja` with an entry of `formats.json`:
//!
//! | Key | Meaning |
//! |---|---|
//! | `system`, `user`, `assistant` | a turn, around `{text}` or `{trimmed}`; `{eos}` is the model's end token |
//! | `turn` | the same for the roles not given, with `{role}`, `{Role}` or `{ROLE}` |
//! | `any_role` | other roles keep their names; otherwise they speak as the user |
//! | `inner_system` | a system message that goes at the start of the user's next turn |
//! | `start`, `no_system` | what comes first, and what stands in for a missing system message |
//! | `first_lacks` | the BOS that opens each turn but the first, whose BOS is the tokenizer's |
//! | `reply` | what opens the reply, if not the start of the assistant's turn |
//! | `stop` | the text that ends a reply |
//! | `reasoning` | the marker that opens reasoning, from which the format of replies is detected |

use std::sync::LazyLock;

use serde_json::{Map, Value};

use crate::Error;

pub const CHATML: &str = "chatml";

/// A template's settings, and then the files that it is made of.
macro_rules! template {
    ($settings:literal; $($file:literal),+) => {
        concat!($settings, $(include_str!(concat!($file, ".jinja"))),+)
    };
}

/// The formats that have native tool calls, and so need a full template. The format of replies is
/// detected from the source, so a template must not mention another format's markers.
#[rustfmt::skip]
const FULL_TEMPLATES: &[(&str, &str)] = &[
    ("gemma4", template!("{% set shows_empty_thought = true %}"; "gemma4")),
    ("gemma4-small", template!(""; "gemma4")),
    ("glm-4.7", template!(""; "outline", "glm_calls", "glm47")),
    ("gpt-oss", template!(""; "harmony")),
    ("laguna-s", template!("{% set is_xs = false %}"; "outline", "glm_calls", "laguna")),
    ("laguna-xs", template!("{% set is_xs = true %}"; "outline", "glm_calls", "laguna")),
    ("lfm2.5", template!(""; "outline", "lfm25")),
    ("mistral-v3-tekken", template!("{% set version = 3 %}"; "mistral_nemo")),
    ("mistral-v7-tekken", template!("{% set version = 7 %}"; "mistral_nemo")),
    ("mistral-v11-tekken", template!("{% set version = 11 %}"; "mistral")),
    ("mistral-v13-tekken", template!("{% set version, think = 13, ['[THINK]', '[/THINK]'] %}"; "mistral")),
    ("nemotron3", template!(""; "outline", "xml_calls", "nemotron3")),
    ("qwen3", template!(""; "outline", "qwen_results", "qwen3")),
    ("qwen3.5", template!(""; "outline", "xml_calls", "qwen_results", "qwen35")),
];

static FORMATS: LazyLock<Map<String, Value>> = LazyLock::new(|| {
    include_str!("formats.json")
        .parse()
        .expect("formats.json is a JSON object")
});

/// Text without any Jinja could not show the messages, so it is taken as a name.
pub fn is_name(source: &str) -> bool {
    !source.contains("{{") && !source.contains("{%")
}

/// People write `Llama-3` for `llama3`.
fn is_called(known: &str, name: &str) -> bool {
    fn letters(name: &str) -> impl Iterator<Item = u8> {
        name.bytes()
            .filter(|byte| !b"-_".contains(byte))
            .map(|byte| byte.to_ascii_lowercase())
    }
    letters(known).eq(letters(name))
}

fn style(name: &str) -> Option<&'static Value> {
    FORMATS
        .iter()
        .find(|(known, _)| is_called(known, name))
        .map(|(_, style)| style)
}

pub fn stop_string(name: &str) -> Option<&'static str> {
    style(name)?["stop"].as_str()
}

pub fn source(name: &str) -> Result<String, Error> {
    let text_of = include_str!("text_of.jinja");
    if let Some(style) = style(name) {
        return Ok(format!(
            "{text_of}{{% set style = {style} %}}{}",
            include_str!("turns.jinja")
        ));
    }
    let found = FULL_TEMPLATES
        .iter()
        .find(|(known, _)| is_called(known, name));
    found
        .map(|(_, source)| [text_of, source].concat())
        .ok_or_else(|| {
            let names = FORMATS
                .keys()
                .map(String::as_str)
                .chain(FULL_TEMPLATES.iter().map(|&(known, _)| known));
            let mut known = Vec::from_iter(names);
            known.sort_unstable();
            Error::UnknownName {
                name: name.into(),
                known: known.join(", "),
            }
        })
}
