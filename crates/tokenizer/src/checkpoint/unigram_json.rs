//! The steps that tokenizer.json puts before a Unigram model.

use std::path::Path;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use guanaco_gguf::Metadata;
use serde_json::Value;

use super::settings::Settings;
use super::{invalid, unsupported};
use crate::token_encoding::SPACE_MARK;
use crate::unigram::Spaces;
use crate::{Error, keys};

/// Takes the steps in the one order in which they are applied, and refuses any that are left.
pub fn import_steps(
    path: &Path,
    normalizers: &[&Value],
    pre_tokenizers: &[&Value],
    settings: &Settings,
    metadata: &mut Metadata,
) -> Result<(), Error> {
    let mut rest = normalizers;
    if take(&mut rest, |step| step["type"] == "NFC").is_some() {
        metadata.set(keys::NORMALIZER_NFC, true);
    }
    if let Some(step) = take(&mut rest, |step| step["type"] == "Precompiled") {
        let map = BASE64_STANDARD.decode(step["precompiled_charsmap"].as_str().unwrap_or_default());
        let map = map.map_err(|error| invalid(path, format!("precompiled_charsmap: {error}")))?;
        metadata.extend((!map.is_empty()).then_some((keys::CHARACTER_MAP, map)));
    }
    let trims = |step: &Value| step["type"] == "Strip" && step["strip_left"] == false;
    let collapses = |step: &Value| {
        step["pattern"]["Regex"] == " {2,}"
            && (step["content"] == " " || step["content"] == SPACE_MARK)
    };
    let trim = take(&mut rest, trims).filter(|step| step["strip_right"] == true);
    let mut spaces = match (trim, take(&mut rest, collapses)) {
        (None, None) => Spaces::Keep,
        (None, Some(_)) => Spaces::Collapse,
        (Some(_), Some(_)) => Spaces::CollapseAndTrim,
        (Some(step), None) => return Err(unsupported(path, format!("the normalizer {step}"))),
    };
    if let [step, ..] = rest {
        return Err(unsupported(path, format!("the normalizer {step}")));
    }

    let unknown = || {
        let steps = Value::from_iter(pre_tokenizers.iter().copied().cloned());
        unsupported(path, format!("the pre-tokenizer {steps}"))
    };
    let mut rest = pre_tokenizers;
    let separates = take(&mut rest, |step| step["type"] == "WhitespaceSplit").is_some();
    let [step] = rest else {
        return Err(unknown());
    };
    let scheme = match step["prepend_scheme"].as_str() {
        _ if step["add_prefix_space"] == false => "never",
        scheme => scheme.unwrap_or("always"),
    };
    let splits_words = separates || step["split"] != false;
    let marks_spaces = step["type"] == "Metaspace" && step["replacement"] == SPACE_MARK;
    if !marks_spaces || separates && scheme != "always" {
        return Err(unknown());
    }
    // Many of these files keep a space at the end, which their SentencePiece model drops, as does
    // this class in transformers.
    if separates || settings.tokenizer_class() == Some("XLMRobertaTokenizer") {
        spaces = Spaces::Separate;
    }

    metadata.extend([
        (keys::MODEL, "t5"),
        (keys::PRE, "default"),
        (keys::METASPACE_SCHEME, scheme),
        (keys::SPACES, spaces.name()),
    ]);
    metadata.extend([
        (keys::ADD_SPACE_PREFIX, scheme != "never"),
        (keys::COLLAPSE_SPACES, spaces != Spaces::Keep),
        (keys::SPLIT_WORDS, splits_words),
    ]);
    Ok(())
}

fn take<'a>(steps: &mut &[&'a Value], is_wanted: impl Fn(&Value) -> bool) -> Option<&'a Value> {
    let (first, rest) = steps.split_first().filter(|(first, _)| is_wanted(first))?;
    *steps = rest;
    Some(first)
}
