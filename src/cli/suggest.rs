//! Guesses what a mistyped name was meant to be.

use std::fs;
use std::path::{Path, PathBuf};

/// Edit distance takes quadratic time, and no real name is this long.
const MAX_NAME_BYTES: usize = 512;

/// The known name that is a few edits away, or else the only one that begins with `given`.
pub fn closest<'a>(given: &str, known: &'a [String]) -> Option<&'a str> {
    if given.is_empty() || given.len() > MAX_NAME_BYTES {
        return None;
    }
    let given = given.to_lowercase();
    let distance = |name: &String| strsim::damerau_levenshtein(&given, &name.to_lowercase());
    let allowed = (given.chars().count() / 4).clamp(1, 3);
    let near = known
        .iter()
        .filter(|name| distance(name) <= allowed)
        .min_by_key(|&name| (distance(name), name));
    let mut longer = known
        .iter()
        .filter(|name| name.to_lowercase().starts_with(&given));
    near.or(longer.next().filter(|_| longer.next().is_none()))
        .map(String::as_str)
}

pub fn question(given: &str, known: &[String]) -> Option<String> {
    closest(given, known)
        .filter(|&name| name != given)
        .map(|name| format!("did you mean {name}?"))
}

/// For a path that does not exist, one that does, with each mistyped part corrected.
pub fn path(given: &Path) -> Option<PathBuf> {
    if given.as_os_str().is_empty() || given.exists() {
        return Some(given.into());
    }
    let (folder, name) = (path(given.parent()?)?, given.file_name()?.to_str()?);
    let entries = fs::read_dir(Path::new(".").join(&folder)).ok()?.flatten();
    let names: Vec<_> = entries
        .filter_map(|entry| entry.file_name().into_string().ok())
        .collect();
    Some(folder.join(closest(name, &names)?)).filter(|path| path.exists())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_likely_name_is_offered() {
        let known = ["qwen3-8b", "qwen3-4b", "granite-3.1-1b"].map(String::from);
        for (given, expected) in [
            ("qwne3-8b", Some("qwen3-8b")),
            ("QWEN3-4B", Some("qwen3-4b")),
            ("granite", Some("granite-3.1-1b")),
            ("qwen", None),
            ("gpt-4o", None),
            ("", None),
        ] {
            assert_eq!(closest(given, &known), expected, "{given}");
        }
    }
}
