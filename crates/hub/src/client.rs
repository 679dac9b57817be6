//! HTTP requests to the hub: the token, redirects, and what each status means.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use ureq::http::{self, HeaderValue, Method, Uri, header};
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Body};

use crate::{Error, Event, RepoId, Settings, error_response};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const LISTING_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a transfer may stall. A mirror can be slow to start on a file that it must fetch first.
const TRANSFER_TIMEOUT: Duration = Duration::from_secs(120);
const MAX_REDIRECTS: usize = 10;
const MAX_RETRIES: u32 = 4;
/// How often in a row, and for how long in all, the hub may ask for a pause. Its rate limits last
/// five minutes.
const MAX_WAITS: u32 = 10;
const MAX_WAITING: Duration = Duration::from_secs(15 * 60);
const ESCAPED_IN_PATHS: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'/')
    .remove(b'-')
    .remove(b'_')
    .remove(b'.');

pub(crate) type Response = http::Response<Body>;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum RequestKind {
    Listing,
    /// The headers with which the hub itself describes a file, before any redirect to storage.
    Description,
    BytesFrom(u64),
}

/// The failures and rate-limit waits since the last progress.
#[derive(Default)]
pub(crate) struct RetryState {
    failures: u32,
    waits: u32,
    waited: Duration,
}

pub(crate) struct Client<'a> {
    agent: Agent,
    endpoint: String,
    origin: Uri,
    authorization: Option<HeaderValue>,
    retry_delay: Duration,
    /// Redacted from every message.
    secrets: Vec<String>,
    pub repo: RepoId,
    /// Without this, the first failure is final.
    pub retries: bool,
    pub report: &'a dyn Fn(Event<'_>),
}

impl<'a> Client<'a> {
    pub fn new(
        settings: &Settings,
        repo: &RepoId,
        report: &'a dyn Fn(Event<'_>),
    ) -> Result<Self, Error> {
        let endpoint = settings.endpoint.trim().trim_end_matches('/').to_owned();
        let origin = (endpoint.parse::<Uri>().ok())
            .filter(|uri| matches!(uri.scheme_str(), Some("http" | "https")))
            .ok_or(Error::Endpoint)?;
        let bearer = |token: &String| {
            HeaderValue::try_from(format!("Bearer {token}"))
                .ok()
                .filter(|_| token.is_ascii())
                .ok_or(Error::Token)
        };
        let token = settings.token()?;
        let mut authorization = token.as_ref().map(bearer).transpose()?;
        authorization
            .iter_mut()
            .for_each(|value| value.set_sensitive(true));
        #[allow(
            deprecated,
            reason = "ring lacks post-quantum key exchange, but builds far faster than aws-lc"
        )]
        let cryptography = Arc::new(rustls::crypto::ring::default_provider());
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::PlatformVerifier)
            .unversioned_rustls_crypto_provider(cryptography);
        let config = Agent::config_builder()
            .tls_config(tls.build())
            .user_agent(concat!("guanaco/", env!("CARGO_PKG_VERSION")))
            .accept_encoding("identity")
            .http_status_as_error(false)
            .max_redirects(0)
            .timeout_resolve(Some(CONNECT_TIMEOUT))
            .timeout_connect(Some(CONNECT_TIMEOUT));
        let agent = config.build().into();
        let user = origin
            .authority()
            .and_then(|authority| authority.as_str().rsplit_once('@'));
        let password = user
            .and_then(|(user, _)| user.rsplit(':').next())
            .filter(|word| !word.is_empty());
        let secrets = token
            .as_deref()
            .into_iter()
            .chain(password)
            .map(String::from)
            .collect();
        Ok(Self {
            agent,
            endpoint,
            origin,
            authorization,
            retry_delay: settings.retry_delay,
            secrets,
            repo: repo.clone(),
            retries: true,
            report,
        })
    }

    /// `route` is empty or begins with a slash.
    pub fn api_url(&self, route: &str) -> String {
        format!("{}/api/models/{}{route}", self.endpoint, self.repo)
    }

    /// Asks about a file at a commit, or at `main` on a mirror that knows no commits.
    pub fn request_file(
        &self,
        kind: RequestKind,
        commit: &str,
        file: &str,
    ) -> Result<Response, Error> {
        let path = utf8_percent_encode(file, ESCAPED_IN_PATHS);
        let url = |revision| format!("{}/{}/resolve/{revision}/{path}", self.endpoint, self.repo);
        let what = self.describe(file);
        match self.request(kind, &url(commit), &what) {
            Err(Error::NotFound { .. }) => self.request(kind, &url("main"), &what),
            answer => answer,
        }
    }

    /// Makes one attempt. Errors speak of `what` and never of a URL, which may hold credentials.
    pub fn request(&self, kind: RequestKind, url: &str, what: &str) -> Result<Response, Error> {
        let mut url = url.to_owned();
        for _ in 0..=MAX_REDIRECTS {
            let uri: Uri = url
                .parse()
                .map_err(|_| self.protocol(what, "a link is malformed"))?;
            if uri.scheme_str() != Some("https") && uri.scheme() != self.origin.scheme() {
                return Err(self.protocol(what, "a link leads to an insecure address"));
            }
            let response = self
                .send(kind, &uri)
                .map_err(|error| self.network(what, error))?;
            let is_answer = kind == RequestKind::Description
                && response.headers().contains_key("x-linked-etag");
            match (
                response.status().as_u16(),
                header_text(&response, "location"),
            ) {
                (200..300, _) => return Ok(response),
                (300..400, _) if is_answer => return Ok(response),
                (300..400, Some(location)) => url = follow(&uri, location),
                _ => return Err(self.status_error(what, response)),
            }
        }
        Err(self.protocol(what, "there are too many redirects"))
    }

    fn send(&self, kind: RequestKind, uri: &Uri) -> Result<Response, ureq::Error> {
        let method = if kind == RequestKind::Description {
            Method::HEAD
        } else {
            Method::GET
        };
        let mut request = http::Request::builder().method(method).uri(uri);
        let is_hub =
            uri.scheme() == self.origin.scheme() && uri.authority() == self.origin.authority();
        if let Some(authorization) = self.authorization.as_ref().filter(|_| is_hub) {
            request = request.header(header::AUTHORIZATION, authorization);
        }
        // From the first byte too: the hub serves its largest files only by range.
        if let RequestKind::BytesFrom(start) = kind {
            request = request.header(header::RANGE, format!("bytes={start}-"));
        }
        let patience = if kind == RequestKind::Listing {
            LISTING_TIMEOUT
        } else {
            TRANSFER_TIMEOUT
        };
        self.agent.run(
            self.agent
                .configure_request(request.body(())?)
                .timeout_per_read(Some(patience))
                .build(),
        )
    }

    /// Reports a retry and waits for it, or returns `error` if there should be none.
    pub fn back_off(&self, error: Error, retry_state: &mut RetryState) -> Result<(), Error> {
        let (pause, notice) = match &error {
            _ if !self.retries => return Err(error),
            Error::Busy {
                what,
                host,
                cause,
                wait,
            } if retry_state.waits < MAX_WAITS
                && *wait <= MAX_WAITING.saturating_sub(retry_state.waited) =>
            {
                retry_state.waits += 1;
                retry_state.waited += *wait;
                let notice = format!(
                    "{what}: {cause}; waiting {} s, as {host} asks",
                    wait.as_secs()
                );
                // The hub counts in whole seconds, and may have rounded down.
                (*wait + 2 * self.retry_delay, notice)
            }
            Error::Network { what, cause, .. } if retry_state.failures < MAX_RETRIES => {
                retry_state.failures += 1;
                (
                    self.retry_delay * (1 << (retry_state.failures - 1)),
                    format!("{what}: {cause}; trying again"),
                )
            }
            _ => return Err(error),
        };
        self.notice(&notice);
        std::thread::sleep(pause);
        Ok(())
    }

    pub fn with_retries<T>(
        &self,
        mut attempt: impl FnMut() -> Result<T, Error>,
    ) -> Result<T, Error> {
        let mut retry_state = RetryState::default();
        loop {
            match attempt() {
                Ok(value) => return Ok(value),
                Err(error) => self.back_off(error, &mut retry_state)?,
            }
        }
    }

    pub fn notice(&self, text: &str) {
        (self.report)(Event::Notice(text));
    }

    pub fn describe(&self, file: &str) -> String {
        format!("file {file} of {}", self.repo)
    }

    pub fn network(&self, what: &str, cause: impl ToString) -> Error {
        let cause = cause.to_string().trim_start_matches("io: ").into();
        Error::Network {
            what: what.into(),
            host: self.host(),
            cause,
        }
    }

    pub fn protocol(&self, what: &str, problem: impl ToString) -> Error {
        Error::Protocol {
            what: what.into(),
            host: self.host(),
            problem: problem.to_string(),
        }
    }

    fn status_error(&self, what: &str, mut response: Response) -> Error {
        let (status, host) = (response.status().as_u16(), self.host());
        let cause = match error_response::message(&mut response, &self.secrets) {
            Some(message) => format!("HTTP {status}: {message}"),
            None => format!("HTTP {status}"),
        };
        match status {
            401 | 403 => Error::Denied {
                what: what.into(),
                host,
                cause,
            },
            404 | 410 => Error::NotFound {
                what: what.into(),
                host,
                cause,
            },
            408 | 429 | 500 | 502.. => match error_response::retry_after(response.headers()) {
                Some(wait) => Error::Busy {
                    what: what.into(),
                    host,
                    cause,
                    wait,
                },
                None => self.network(what, cause),
            },
            _ => self.protocol(what, cause),
        }
    }

    fn host(&self) -> String {
        let authority = self
            .origin
            .authority()
            .map_or("", |authority| authority.as_str());
        authority
            .rsplit_once('@')
            .map_or(authority, |(_, host)| host)
            .into()
    }
}

pub(crate) fn header_text<'a>(response: &'a Response, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

/// The bytes that a partial response holds, and the size of the whole file if it says.
pub(crate) fn content_range(response: &Response) -> Option<(Range<u64>, Option<u64>)> {
    let (range, size) = header_text(response, "content-range")?
        .strip_prefix("bytes ")?
        .split_once('/')?;
    let (first, last) = range.split_once('-')?;
    let range = first.parse().ok()?..last.parse::<u64>().ok()?.checked_add(1)?;
    (!range.is_empty()).then(|| (range, size.parse().ok()))
}

/// The URL that `link` means in a response from `base`.
pub(crate) fn follow(base: &Uri, link: &str) -> String {
    let scheme = base.scheme_str().unwrap_or_default();
    let authority = base.authority().map_or("", |authority| authority.as_str());
    if link.starts_with("http://") || link.starts_with("https://") {
        link.into()
    } else if link.starts_with("//") {
        format!("{scheme}:{link}")
    } else if link.starts_with('/') {
        format!("{scheme}://{authority}{link}")
    } else {
        let folder = base
            .path()
            .rsplit_once('/')
            .map_or("", |(folder, _)| folder);
        format!("{scheme}://{authority}{folder}/{link}")
    }
}
