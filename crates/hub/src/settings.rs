//! Where the hub and the cache are.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;
use std::{env, fs};

use crate::Error;

/// Not `Debug`, so that the token cannot end up in a log.
#[derive(Clone)]
pub struct Settings {
    pub endpoint: String,
    /// `None` if there is neither a setting nor a home folder.
    pub cache: Option<PathBuf>,
    pub offline: bool,
    /// The pause after a first failure. It doubles with each further one.
    pub retry_delay: Duration,
    token: Option<Token>,
}

#[derive(Clone)]
enum Token {
    Given(String),
    /// Where `hf auth login` stores it. The file need not exist.
    File(PathBuf),
}

impl Settings {
    /// Anonymous access, whatever the environment says.
    pub fn new(endpoint: impl Into<String>, cache: Option<PathBuf>) -> Self {
        Self {
            endpoint: endpoint.into(),
            cache,
            offline: false,
            retry_delay: Duration::from_millis(500),
            token: None,
        }
    }

    pub fn from_env() -> Self {
        Self::from_variables(|name| env::var_os(name), env::home_dir())
    }

    /// An empty token means none.
    pub fn set_token(&mut self, token: &str) {
        self.token = Some(Token::Given(token.into()));
    }

    pub(crate) fn token(&self) -> Result<Option<String>, Error> {
        let token = match &self.token {
            None => return Ok(None),
            Some(Token::Given(token)) => token.clone(),
            Some(Token::File(path)) => {
                let Ok(bytes) = fs::read(path) else {
                    return Ok(None);
                };
                guanaco_files::decode(bytes).map_err(|cause| Error::TokenFile {
                    path: path.clone(),
                    cause,
                })?
            }
        };
        Ok(Some(token.trim().to_owned()).filter(|token| !token.is_empty()))
    }

    fn from_variables(lookup: impl Fn(&str) -> Option<OsString>, home: Option<PathBuf>) -> Self {
        let first = |names: &[&str]| {
            names
                .iter()
                .find_map(|name| lookup(name).filter(|value| !value.is_empty()))
        };
        let text = |names: &[&str]| first(names).map(|value| value.to_string_lossy().into_owned());
        let path = |names: &[&str]| {
            let path = PathBuf::from(first(names)?);
            Some(
                path.strip_prefix("~")
                    .ok()
                    .zip(home.as_ref())
                    .map_or(path.clone(), |(rest, home)| home.join(rest)),
            )
        };

        let user_cache = path(&["XDG_CACHE_HOME"]).or_else(|| Some(home.as_ref()?.join(".cache")));
        let hf_home = path(&["HF_HOME"]).or_else(|| Some(user_cache?.join("huggingface")));
        let in_hf_home = |name| hf_home.as_ref().map(|folder| folder.join(name));
        let cache = path(&["LLAMA_CACHE", "HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"])
            .or_else(|| in_hf_home("hub"));
        let endpoint = text(&["MODEL_ENDPOINT", "HF_ENDPOINT"])
            .unwrap_or_else(|| "https://huggingface.co".into());

        let mut settings = Self::new(endpoint, cache);
        let is_on = |value: String| {
            ["1", "on", "true", "yes"].contains(&value.to_ascii_lowercase().as_str())
        };
        settings.offline = ["HF_HUB_OFFLINE", "LLAMA_ARG_OFFLINE"]
            .iter()
            .any(|name| text(&[name]).is_some_and(is_on));
        let token_file = || {
            path(&["HF_TOKEN_PATH"])
                .or_else(|| in_hf_home("token"))
                .map(Token::File)
        };
        settings.token = text(&["HF_TOKEN"]).map(Token::Given).or_else(token_file);
        settings
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn variables_apply_in_order_of_precedence() {
        let home = tempfile::tempdir().unwrap();
        let settings = |variables: &[(&str, &str)]| {
            let lookup = |name: &str| {
                variables
                    .iter()
                    .find(|(key, _)| *key == name)
                    .map(|(_, value)| value.into())
            };
            Settings::from_variables(lookup, Some(home.path().into()))
        };
        assert_eq!(
            settings(&[]).cache.unwrap(),
            home.path().join(".cache/huggingface/hub")
        );
        let caches = [
            ("LLAMA_CACHE", "a"),
            ("HF_HUB_CACHE", "b"),
            ("HF_HOME", "c"),
            ("XDG_CACHE_HOME", "d"),
        ];
        for (skipped, expected) in ["a", "b", "c/hub", "d/huggingface/hub"]
            .into_iter()
            .enumerate()
        {
            assert_eq!(
                settings(&caches[skipped..]).cache.unwrap(),
                PathBuf::from(expected)
            );
        }
        assert_eq!(
            settings(&[("HF_ENDPOINT", "a"), ("MODEL_ENDPOINT", "b")]).endpoint,
            "b"
        );
        assert_eq!(
            settings(&[("HF_ENDPOINT", "a"), ("MODEL_ENDPOINT", "")]).endpoint,
            "a"
        );
        assert!(settings(&[("HF_HUB_OFFLINE", "True")]).offline);
        assert!(!settings(&[("HF_HUB_OFFLINE", "0")]).offline);

        fs::write(home.path().join("token"), "stored\n").unwrap();
        assert_eq!(settings(&[]).token().unwrap(), None);
        assert_eq!(
            settings(&[("HF_HOME", "~")]).token().unwrap().unwrap(),
            "stored"
        );
        assert_eq!(
            settings(&[("HF_HOME", "~"), ("HF_TOKEN", "given")])
                .token()
                .unwrap()
                .unwrap(),
            "given"
        );

        for saved in [&b"\xef\xbb\xbfhf\r\n\r\n"[..], b"\xff\xfeh\0f\0\r\0\n\0"] {
            fs::write(home.path().join("token"), saved).unwrap();
            assert_eq!(
                settings(&[("HF_HOME", "~")]).token().unwrap().unwrap(),
                "hf"
            );
        }
        fs::write(home.path().join("token"), b"hf\xe9").unwrap();
        let message = settings(&[("HF_HOME", "~")])
            .token()
            .unwrap_err()
            .to_string();
        assert!(
            message.contains(home.path().join("token").to_str().unwrap()),
            "{message}"
        );
        fs::write(home.path().join("token"), b"h\0f\0").unwrap();
        let client = crate::client::Client::new(
            &settings(&[("HF_HOME", "~")]),
            &"o/n".parse().unwrap(),
            &|_| {},
        );
        assert!(matches!(client, Err(Error::Token)));
    }
}
