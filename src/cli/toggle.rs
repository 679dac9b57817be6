//! Settings that are on or off, as llama.cpp's flags and variables give them.

use std::env;

use crate::cli::Usage;

/// Takes the flag and its `--no-` form, then each name after `LLAMA_ARG_NO_` and `LLAMA_ARG_`.
pub fn toggle(on: bool, off: bool, names: &[&str]) -> Result<Option<bool>, Usage> {
    if on || off {
        return Ok(Some(on));
    }
    for (prefix, is_negated) in [("LLAMA_ARG_NO_", true), ("LLAMA_ARG_", false)] {
        for variable in names.iter().map(|name| format!("{prefix}{name}")) {
            if let Some(value) = env::var_os(&variable).filter(|value| !value.is_empty()) {
                let is_set = parse_bool(&value.to_string_lossy());
                let is_set =
                    is_set.ok_or_else(|| Usage(format!("{variable} must be on, off, 1 or 0")))?;
                return Ok(Some(is_set != is_negated));
            }
        }
    }
    Ok(None)
}

pub fn parse_bool(text: &str) -> Option<bool> {
    match text.to_ascii_lowercase().as_str() {
        "on" | "1" | "true" | "enabled" | "yes" => Some(true),
        "off" | "0" | "false" | "disabled" | "no" => Some(false),
        _ => None,
    }
}

/// On, off, or `None` for auto.
pub fn when(text: &str) -> Result<Option<bool>, &'static str> {
    if text == "-1" || text.eq_ignore_ascii_case("auto") {
        return Ok(None);
    }
    parse_bool(text).map(Some).ok_or("expected on, off or auto")
}
