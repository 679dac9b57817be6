//! From text to tokens and back, within limits. Text past a limit is refused before it is all
//! tokenized.

use guanaco_runtime::ModelInfo;
use guanaco_tokenizer::{EncodeOptions, Limit};
use serde_json::Value;

use crate::error::{ApiError, Result};
use crate::field::Field;
use crate::limits;

/// The tokenizer counts a text of up to this size to its end, even past a limit.
pub(super) const COUNTED_BYTES: usize = 1 << 20;

/// How far the text of a request is tokenized.
pub(super) fn token_limit(source: &Field<'_>, tokens: usize) -> Limit {
    Limit {
        tokens,
        cancelled: source.context.map(|context| context.cancelled.clone()),
    }
}

pub fn read_token(field: &Field<'_>, model: &ModelInfo) -> Result<u32> {
    let (id, count) = (field.required::<u32>()?, model.vocab_size);
    if id as usize >= count {
        return Err(field.error(format_args!(
            "token id {id} is outside the model's vocabulary of {count}"
        )));
    }
    Ok(id)
}

pub struct Tokens<'a> {
    pub ids: Vec<u32>,
    model: &'a ModelInfo,
    /// `None` for the context, whose overflow clients know by an error of its own.
    limit: Option<usize>,
}

impl<'a> Tokens<'a> {
    pub fn for_prompt(model: &'a ModelInfo) -> Self {
        Self {
            ids: Vec::new(),
            model,
            limit: None,
        }
    }

    pub fn at_most(limit: usize, model: &'a ModelInfo) -> Self {
        Self {
            ids: Vec::new(),
            model,
            limit: Some(limit),
        }
    }

    /// Adds a text, an id, or a list of those. Only a text that comes first gets a BOS.
    pub fn read(&mut self, field: &Field<'_>, mut options: EncodeOptions) -> Result<()> {
        let mut add = |part: Field<'_>, is_last: bool| {
            match part.value {
                Value::String(text) => self.append(text, options, field, is_last)?,
                Value::Number(_) => self.ids.push(read_token(&part, self.model)?),
                _ => return Err(part.error("must be a string or a token id")),
            }
            options.add_special = false;
            Ok(())
        };
        match field.value {
            Value::Null => {}
            Value::Array(parts) => field
                .items()?
                .zip(1..)
                .try_for_each(|(part, place)| add(part, place == parts.len()))?,
            _ => add(field.clone(), true)?,
        }
        if self.ids.len() > self.most() {
            return Err(self.refusal(self.ids.len(), true, field));
        }
        Ok(())
    }

    /// An error names `source`.
    pub fn encode(&mut self, text: &str, options: EncodeOptions, source: &Field<'_>) -> Result<()> {
        self.append(text, options, source, false)
    }

    fn append(
        &mut self,
        text: &str,
        options: EncodeOptions,
        source: &Field<'_>,
        is_last: bool,
    ) -> Result<()> {
        let before = self.ids.len();
        let limit = token_limit(source, self.most().saturating_sub(before));
        let is_exact = is_last && text.len() <= COUNTED_BYTES;
        let encoded = self.model.tokenizer.encode_within(text, options, &limit);
        let ids = encoded
            .map_err(|exceeded| self.refusal(before + exceeded.at_least, is_exact, source))?;
        self.ids.extend(ids);
        Ok(())
    }

    fn most(&self) -> usize {
        self.limit.unwrap_or(self.model.context)
    }

    fn refusal(&self, count: usize, is_exact: bool, source: &Field<'_>) -> ApiError {
        match self.limit {
            Some(limit) => source.error(format_args!("has more than {limit} tokens")),
            None => self.model.too_long(count, is_exact, &source.path).into(),
        }
    }
}

/// Bounds the text that a response spells out for `copies` of some tokens. An id of a few digits
/// can stand for hundreds of bytes, and JSON writes a control character with up to six.
pub fn check_text<'a>(
    tokens: impl IntoIterator<Item = &'a u32>,
    copies: usize,
    source: &Field<'_>,
    model: &ModelInfo,
) -> Result<()> {
    let mut bytes = tokens.into_iter().flat_map(|&id| model.tokenizer.piece(id));
    let escaped = |byte: &u8| match byte {
        b'"' | b'\\' | b'\n' | b'\r' | b'\t' => 2,
        ..b' ' => 6,
        _ => 1,
    };
    match bytes.try_fold(limits::BODY_BYTES / copies, |room, byte| {
        room.checked_sub(escaped(byte))
    }) {
        Some(_) => Ok(()),
        None => Err(source.error(format_args!(
            "makes more than {} MiB of text in the response",
            limits::BODY_BYTES >> 20
        ))),
    }
}
