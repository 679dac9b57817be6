//! `/infill`: fill-in-the-middle (FIM) completion of code.

use guanaco_runtime::ModelInfo;
use guanaco_tokenizer::{EncodeOptions, FillIn};

use super::completion;
use crate::api::Encoder;
use crate::error::{ApiError, Kind, Result};
use crate::field::Field;
use crate::generation::{Request, Tokens};

const PLAIN: EncodeOptions = EncodeOptions {
    add_special: false,
    parse_special: false,
};

pub const NO_FIM_TOKENS: &str = "the model has no tokens for filling in the middle";

pub fn read(body: &Field<'_>, model: &ModelInfo) -> Result<(Request, Box<dyn Encoder>)> {
    let markers =
        FimTokens::of(model).ok_or_else(|| ApiError::new(Kind::NotSupported, NO_FIM_TOKENS))?;
    let [before, after] = ["input_prefix", "input_suffix"].map(|name| body.get(name));
    if !before.is_present() && !after.is_present() {
        return Err(before.error("is required"));
    }
    let mut tokens = start(model);
    add_other_files(&mut tokens, &body.get("input_extra"), model)?;
    let prompt = markers.add_prefix_and_suffix(tokens, &[before, body.get("prompt")], &after)?;
    completion::continuing(vec![prompt], body, model)
}

/// The special tokens that start the prefix, the suffix and the middle.
pub struct FimTokens {
    prefix: u32,
    suffix: u32,
    middle: u32,
    suffix_first: bool,
}

impl FimTokens {
    pub fn of(model: &ModelInfo) -> Option<Self> {
        let FillIn {
            prefix,
            suffix,
            middle,
            ..
        } = model.tokenizer.fill_in();
        Some(Self {
            prefix: prefix?,
            suffix: suffix?,
            middle: middle?,
            suffix_first: model.defaults.suffix_first,
        })
    }

    /// The prompt for a single file, with no others for context.
    pub fn prompt(
        &self,
        before: Field<'_>,
        after: &Field<'_>,
        model: &ModelInfo,
    ) -> Result<Vec<u32>> {
        self.add_prefix_and_suffix(start(model), &[before], after)
    }

    fn add_prefix_and_suffix<'a>(
        &self,
        mut tokens: Tokens<'_>,
        before: &[Field<'a>],
        after: &Field<'a>,
    ) -> Result<Vec<u32>> {
        let mut sides = [
            (self.prefix, before),
            (self.suffix, std::slice::from_ref(after)),
        ];
        if self.suffix_first {
            sides.reverse();
        }
        for (marker, fields) in sides {
            tokens.ids.push(marker);
            fields
                .iter()
                .try_for_each(|field| tokens.read(field, PLAIN))?;
        }
        tokens.ids.push(self.middle);
        Ok(tokens.ids)
    }
}

fn start(model: &ModelInfo) -> Tokens<'_> {
    let mut tokens = Tokens::for_prompt(model);
    tokens
        .ids
        .extend(model.tokenizer.bos().filter(|_| model.tokenizer.adds_bos()));
    tokens
}

/// In the layout of a repository, for a model that was trained on one.
fn add_other_files(tokens: &mut Tokens<'_>, files: &Field<'_>, model: &ModelInfo) -> Result<()> {
    let FillIn {
        repository,
        separator,
        ..
    } = model.tokenizer.fill_in();
    let mut add = |marker: Option<u32>, text: &str| {
        tokens.ids.extend(marker);
        tokens.encode(text, PLAIN, files)
    };
    if repository.is_some() && separator.is_some() {
        add(repository, "project\n")?;
    }
    for file in files.items()? {
        let (name, text) = (file.get("filename").or("file")?, file.get("text").text()?);
        add(
            separator,
            &if separator.is_some() {
                format!("{name}\n{text}")
            } else {
                format!("{text}\n\n")
            },
        )?;
    }
    if separator.is_some() {
        add(separator, "current\n")
    } else {
        Ok(())
    }
}
