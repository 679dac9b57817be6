//! Ids of tool calls.

use std::collections::HashSet;
use std::hash::{BuildHasher, DefaultHasher, Hash, Hasher, RandomState};

/// Mistral's templates take only nine letters and digits.
const SHORT_LEN: usize = 9;

#[derive(Clone, Debug)]
pub struct CallIds {
    short: bool,
    used: HashSet<String>,
    random: RandomState,
}

impl CallIds {
    pub fn new(short: bool, used: HashSet<String>) -> Self {
        Self {
            short,
            used,
            random: RandomState::new(),
        }
    }

    /// The id that the model wrote if it is usable, or else a random one.
    pub fn next(&mut self, written: Option<String>) -> String {
        let id = written
            .filter(|id| is_short(id) && !self.used.contains(id))
            .unwrap_or_else(|| {
                let part = |index: u8| short_from(self.random.hash_one((self.used.len(), index)));
                if self.short {
                    part(0)
                } else {
                    format!("call_{}{}", part(0), part(1))
                }
            });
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
