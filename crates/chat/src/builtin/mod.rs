//! Templates for the bare names that converters write in place of Jinja source.

use crate::Error;

pub const CHATML: &str = "chatml";
const RWKV_WORLD: &str = "rwkv-world";

macro_rules! with_settings {
    ($settings:literal, $file:literal) => {
        concat!("{% set ", $settings, " %}", include_str!($file))
    };
}

const TEMPLATES: &[(&str, &str)] = &[
    (CHATML, include_str!("chatml.jinja")),
    (RWKV_WORLD, include_str!("rwkv_world.jinja")),
    ("mistral-v1", with_settings!("before, after = ' ', ' '", "mistral.jinja")),
    ("mistral-v3", with_settings!("before, after = '', ' '", "mistral.jinja")),
    ("mistral-v3-tekken", with_settings!("before, after = '', ''", "mistral.jinja")),
    ("mistral-v7", with_settings!("after = ' '", "mistral_v7.jinja")),
    ("mistral-v7-tekken", with_settings!("after = ''", "mistral_v7.jinja")),
];

/// Text without any Jinja could not show the messages, so it is taken as a name.
pub fn is_name(source: &str) -> bool {
    !source.contains("{{") && !source.contains("{%")
}

pub fn stop_string(name: &str) -> Option<&'static str> {
    match name {
        CHATML => Some("<|im_end|>"),
        RWKV_WORLD => Some("\n\nUser:"),
        _ => None,
    }
}

pub fn source(name: &str) -> Result<String, Error> {
    match TEMPLATES.iter().find(|(known, _)| *known == name) {
        Some((_, source)) => Ok([include_str!("text_of.jinja"), source].concat()),
        None => {
            let known: Vec<&str> = TEMPLATES.iter().map(|&(known, _)| known).collect();
            Err(Error::UnknownName { name: name.into(), known: known.join(", ") })
        }
    }
}
