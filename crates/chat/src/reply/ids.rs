//! Ids of tool calls.

use std::collections::HashSet;
use std::hash::{BuildHasher, DefaultHasher, Hash, Hasher, RandomState};

use super::formats::Syntax;

/// Mistral's templates take only nine letters and digits.
const SHORT_LEN: usize = 9;

#[derive(Clone, Debug)]
pub struct CallIds {
    shape: Option<fn(&str, &str, usize) -> String>,
    used: HashSet<String>,
    random: RandomState,
}

impl CallIds {
    pub fn new(syntax: &Syntax, used: HashSet<String>) -> Self {
        Self {
            shape: syntax.shape_id,
            used,
            random: RandomState::new(),
        }
    }

    /// The id that the model wrote for a call of the tool `name` if it is usable, or else a new one.
    pub fn next(&mut self, written: Option<String>, name: &str) -> String {
        let is_shaped = |id: &String| match self.shape {
            Some(shape) => shape(id, name, 0) == *id,
            None => is_short(id),
        };
        let new = |index: usize| {
            let part = |part: u8| short_from(self.random.hash_one((index, part)));
            let id = format!("call_{}{}", part(0), part(1));
            self.shape
                .map(|shape| shape(&id, name, index))
                .unwrap_or(id)
        };
        let mut ids = written
            .filter(is_shaped)
            .into_iter()
            .chain((self.used.len()..).map(new));
        let id = ids.find(|id| !self.used.contains(id)).unwrap_or_default();
        self.used.insert(id.clone());
        id
    }
}

/// The same id always gives the same short one, so that the prompt's prefix stays cached.
pub fn shorten(id: &str) -> String {
    if is_short(id) {
        return id.into();
    }
    let mut hasher = DefaultHasher::new();
    id.hash(&mut hasher);
    short_from(hasher.finish())
}

fn is_short(id: &str) -> bool {
    id.len() == SHORT_LEN && id.bytes().all(|byte| byte.is_ascii_alphanumeric())
}

fn short_from(number: u64) -> String {
    const DIGITS: &[u8; 62] = b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
    (0..SHORT_LEN as u32)
        .map(|position| char::from(DIGITS[(number / 62u64.pow(position) % 62) as usize]))
        .collect()
}
