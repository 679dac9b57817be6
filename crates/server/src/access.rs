//! Who may use the server: keys, and which web pages a browser may call it from.

use std::net::IpAddr;

use axum::http::header::{self, HeaderMap, HeaderName, HeaderValue};
use subtle::{Choice, ConstantTimeEq};

use crate::error::{ApiError, Kind, Result};

/// Nobody can register a name under these, so none can be rebound from the internet.
const LOCAL_SUFFIXES: [&str; 4] = [".localhost", ".local", ".internal", ".home.arpa"];

#[derive(Clone, Default)]
pub struct Access {
    /// With none, no key is asked for.
    pub keys: Vec<String>,
    /// Origins that a browser may call from. `*` is any, and `localhost` any on this machine.
    pub origins: Vec<String>,
    /// Public names by which a browser may reach a server on loopback that has no key. `*` is any.
    pub hosts: Vec<String>,
}

impl Access {
    pub(crate) fn check_key(&self, headers: &HeaderMap) -> Result<()> {
        let bearer =
            text(headers, header::AUTHORIZATION).map(|value| match value.split_once(' ') {
                Some((scheme, key)) if scheme.eq_ignore_ascii_case("bearer") => key.trim_start(),
                _ => value,
            });
        let mut matches = Choice::from(u8::from(self.keys.is_empty()));
        for offered in bearer
            .into_iter()
            .chain(text(headers, HeaderName::from_static("x-api-key")))
        {
            self.keys
                .iter()
                .for_each(|key| matches |= is_same(offered.as_bytes(), key.as_bytes()));
        }
        bool::from(matches)
            .then_some(())
            .ok_or_else(|| ApiError::new(Kind::Unauthenticated, "Invalid API Key"))
    }

    /// A web page can point its own name at 127.0.0.1, and is then no other origin to the browser.
    pub(crate) fn check_host(&self, headers: &HeaderMap) -> Result<()> {
        let name = host_name(text(headers, header::HOST).unwrap_or_default());
        let is_local = !name.contains('.')
            || name.parse::<IpAddr>().is_ok()
            || LOCAL_SUFFIXES.iter().any(|suffix| name.ends_with(suffix));
        let is_listed = self
            .hosts
            .iter()
            .any(|host| host == "*" || host_name(host) == name);
        let is_browser = headers.contains_key(header::ORIGIN)
            || text(headers, header::USER_AGENT).is_some_and(|agent| agent.starts_with("Mozilla/"));
        if is_local || is_listed || !is_browser || !self.keys.is_empty() {
            return Ok(());
        }
        let problem = format!(
            "the host name {name} is not allowed; add it to --allowed-hosts, or set --api-key"
        );
        Err(ApiError::new(Kind::Forbidden, problem))
    }

    /// The CORS headers for the response. Other origins are refused outright, since a browser sends
    /// a simple POST without asking first.
    pub(crate) fn check_origin(&self, headers: &HeaderMap) -> Result<HeaderMap> {
        let mut cors = HeaderMap::new();
        let Some(value) = headers.get(header::ORIGIN) else {
            return Ok(cors);
        };
        let origin = value.to_str().unwrap_or_default();
        let authority = origin
            .split_once("://")
            .map_or(origin, |(_, authority)| authority);
        let allows = |allowed: &String| match allowed.as_str() {
            "*" => true,
            "localhost" => matches!(
                host_name(authority).as_str(),
                "localhost" | "127.0.0.1" | "::1"
            ),
            allowed => allowed.trim_end_matches('/').eq_ignore_ascii_case(origin),
        };
        // Behind a proxy that rewrites Host, only the browser knows that the page is the server's
        // own.
        let is_own = text(headers, header::HOST)
            .is_some_and(|host| host.eq_ignore_ascii_case(authority))
            || text(headers, HeaderName::from_static("sec-fetch-site")) == Some("same-origin");
        if self.origins.iter().any(allows) {
            cors.insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, value.clone());
            cors.insert(header::VARY, HeaderValue::from_static("Origin"));
            if headers.contains_key(header::ACCESS_CONTROL_REQUEST_METHOD) {
                cors.insert(
                    header::ACCESS_CONTROL_ALLOW_METHODS,
                    HeaderValue::from_static("GET, POST"),
                );
                let asked = headers.get(header::ACCESS_CONTROL_REQUEST_HEADERS).cloned();
                cors.extend(asked.map(|asked| (header::ACCESS_CONTROL_ALLOW_HEADERS, asked)));
            }
        } else if !is_own {
            let problem = format!("the origin {origin} is not allowed; add it to --cors-origins");
            return Err(ApiError::new(Kind::Forbidden, problem));
        }
        Ok(cors)
    }
}

fn text(headers: &HeaderMap, name: HeaderName) -> Option<&str> {
    str::from_utf8(headers.get(name)?.as_bytes()).ok()
}

/// In lower case, and without the port or the brackets of an IPv6 address.
fn host_name(authority: &str) -> String {
    let end = if authority.starts_with('[') { ']' } else { ':' };
    authority
        .trim_start_matches('[')
        .split(end)
        .next()
        .unwrap_or_default()
        .to_ascii_lowercase()
}

/// Takes a time that depends on neither the bytes nor the length of `key`.
fn is_same(offered: &[u8], key: &[u8]) -> Choice {
    let pairs = offered.iter().zip(key.iter().cycle());
    pairs.fold(offered.len().ct_eq(&key.len()), |same, (offered, key)| {
        same & offered.ct_eq(key)
    })
}
