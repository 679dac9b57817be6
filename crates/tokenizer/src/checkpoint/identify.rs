//! Recognises a pre-tokenizer in tokenizer.json by what its steps do.

use regex_syntax::hir::Hir;
use serde_json::Value;

use crate::pretokenizer::{
    Cut, GPT2, LINE_RULE, NUMBER, NUMBERS, PRESETS, PUNCTUATION, Preset, SPACE_RULE, alternatives,
};

/// Several times the longest preset. A parsed pattern can take a thousand times the memory of its
/// text.
const MAX_PATTERN_BYTES: usize = 16 << 10;

/// Spellings that publishers use for the same matches, each with the one that the presets use.
const SYNONYMS: &[(&str, &str)] = &[
    ("'(?i:[sdmt]|ll|ve|re)", "(?i:'s|'t|'re|'ve|'m|'ll|'d)"),
    (
        "(?:'[sS]|'[tT]|'[rR][eE]|'[vV][eE]|'[mM]|'[lL][lL]|'[dD])",
        "(?i:'s|'t|'re|'ve|'m|'ll|'d)",
    ),
    (r"]?+\p{L}", r"]?\p{L}"),
    (r"]++[\r\n]*", r"]+[\r\n]*"),
    (r"|\s*[\r\n]|", r"|\s*[\r\n]+|"),
];

/// The preset that splits as `steps` do and, if there is a choice, also has the same options.
pub fn identify(steps: &[&Value], nfc: bool, ignore_merges: bool) -> Option<&'static Preset> {
    let patterns =
        patterns(steps).filter(|patterns| patterns.concat().len() <= MAX_PATTERN_BYTES)?;
    let wanted = patterns
        .into_iter()
        .map(canonical)
        .collect::<Option<Vec<_>>>()?;
    let splits_alike = |preset: &&Preset| {
        preset.steps.len() == wanted.len()
            && preset
                .steps
                .iter()
                .zip(&wanted)
                .all(|(step, wanted)| canonical(step).as_ref() == Some(wanted))
    };
    // llama.cpp takes ignore_merges from the name and has no NFC, so the former counts for more.
    PRESETS
        .iter()
        .filter(splits_alike)
        .min_by_key(|preset| (preset.ignore_merges != ignore_merges, preset.nfc != nfc))
}

fn patterns<'a>(steps: &[&'a Value]) -> Option<Vec<&'a str>> {
    let mut patterns = Vec::new();
    let mut after_byte_level = false;
    for step in steps {
        match (step["type"].as_str()?, step["behavior"].as_str()) {
            ("ByteLevel", _) if step["add_prefix_space"] != true => {
                after_byte_level = true;
                patterns.extend((step["use_regex"] != false).then_some(GPT2));
            }
            ("Digits", _) if step["individual_digits"] == true => patterns.push(NUMBER),
            // Falcon's. No merge was learnt across the cuts that it makes, so it changes nothing.
            ("Digits", _) if after_byte_level => {}
            ("Digits", _) => patterns.push(NUMBERS),
            ("Punctuation", Some("Contiguous")) => patterns.push(PUNCTUATION),
            ("Split", Some(behavior)) => {
                let pattern = step["pattern"]["Regex"].as_str()?;
                // Removing what lies between the matches is the same for a pattern that matches
                // everywhere.
                let keeps_matches = behavior == "Removed"
                    && step["invert"] == true
                    && pattern.ends_with(SPACE_RULE);
                let usual = match pattern {
                    LINE_RULE if step["invert"] == true => return None,
                    LINE_RULE => "MergedWithNext",
                    _ => "Isolated",
                };
                patterns.push((behavior == usual || keeps_matches).then_some(pattern)?);
            }
            _ => return None,
        }
    }
    Some(patterns)
}

/// A form in which patterns that differ only in spelling are equal.
fn canonical(pattern: &str) -> Option<Vec<(Hir, Cut)>> {
    let mut pattern = SYNONYMS
        .iter()
        .fold(pattern.to_owned(), |pattern, (from, to)| {
            pattern.replace(from, to)
        });
    // The last alternative is only ever left one character.
    if pattern.ends_with(r"|\s+(?!\S)|\s") {
        pattern.push('+');
    }
    let parsed = |(pattern, cut): (String, Cut)| Some((regex_syntax::parse(&pattern).ok()?, cut));
    alternatives(&pattern).into_iter().map(parsed).collect()
}
