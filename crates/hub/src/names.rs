//! Names from users and servers, checked so that none can lead out of the cache.

use std::fmt;
use std::str::FromStr;

use crate::Error;

/// `owner/name`, or a bare `name` for the hub's oldest repositories.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RepoId(String);

impl RepoId {
    /// The part after the owner.
    pub fn name(&self) -> &str {
        self.0.split_once('/').map_or(&self.0, |(_, name)| name)
    }

    pub(crate) fn from_folder(folder: &str) -> Option<Self> {
        folder
            .strip_prefix("models--")?
            .replacen("--", "/", 1)
            .parse()
            .ok()
    }

    pub(crate) fn folder(&self) -> String {
        format!("models--{}", self.0.replace('/', "--"))
    }
}

impl FromStr for RepoId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let is_legal = |part: &str| {
            !part.is_empty()
                && !part.starts_with('.')
                && !part.contains("--")
                && part
                    .bytes()
                    .all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
        };
        if text.splitn(2, '/').all(is_legal) {
            Ok(Self(text.into()))
        } else {
            Err(Error::RepoName(text.into()))
        }
    }
}

impl fmt::Display for RepoId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

pub(crate) fn is_hex(text: &str, digits: usize) -> bool {
    text.len() == digits && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

pub(crate) fn is_commit(text: &str) -> bool {
    is_hex(text, 40)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_that_could_leave_the_cache_are_refused() {
        for name in [
            "", "a/", "/a", "a/b/c", "../a", "a/..", "a\\b", "a--b/c", "a/b?x", "a b/c",
        ] {
            assert!(name.parse::<RepoId>().is_err(), "{name}");
        }
        assert_eq!(
            "ibm/granite-3.1_x".parse::<RepoId>().unwrap().folder(),
            "models--ibm--granite-3.1_x"
        );
    }
}
