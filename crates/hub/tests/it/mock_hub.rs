//! A small hub on the loopback interface, which can be told to misbehave.

use std::collections::{BTreeMap, VecDeque};
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use guanaco_hub::{Checkpoints, Download, Error, Event, Precheck, Request, Settings, Verdict};
use percent_encoding::percent_decode_str;
use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, SHA256, digest};
use serde_json::{Value, json};
use tempfile::TempDir;

pub const MODEL: &str = "m-Q4_K_M.gguf";
const PAGE: usize = 2;

/// What goes wrong with one request for a file's bytes.
#[derive(Clone, Copy)]
pub enum Fault {
    CutAfter(usize),
    Corrupt,
    IgnoreRange,
    Status(u16),
    /// Sends only so many bytes of the range, and says so.
    CapRange(usize),
}

#[derive(Debug)]
pub struct Seen {
    pub path: String,
    /// Of its range, if it has one.
    pub start: Option<usize>,
    pub authorization: Option<String>,
    sends_file: bool,
}

#[derive(Default)]
pub struct State {
    pub commit: String,
    pub files: BTreeMap<String, Vec<u8>>,
    pub faults: VecDeque<Fault>,
    /// Paths that contain one of these get 404.
    pub absent_routes: Vec<&'static str>,
    /// Every request gets this status.
    pub refusal: Option<u16>,
    /// Each answers one request whose path contains its text, in their order.
    pub replies: VecDeque<(&'static str, Reply)>,
    /// Another mock hub that large files are redirected to.
    pub storage: Option<String>,
    /// Another mock hub that the later pages of a listing are on.
    pub later_pages: String,
    pub seen: Vec<Seen>,
}

pub struct Hub {
    state: Arc<Mutex<State>>,
    pub settings: Settings,
    pub cache: TempDir,
}

impl Hub {
    /// Serves the repository `o/n`, with [`content`] in each file.
    pub fn with(files: &[&str]) -> Self {
        let files = files
            .iter()
            .map(|&name| (name.into(), content(name)))
            .collect();
        let state = Arc::new(Mutex::new(State {
            commit: "a".repeat(40),
            files,
            ..State::default()
        }));
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let cache = tempfile::tempdir().unwrap();
        let mut settings = Settings::new(
            format!("http://{}/", listener.local_addr().unwrap()),
            Some(cache.path().into()),
        );
        settings.retry_delay = Duration::ZERO;
        let served = state.clone();
        std::thread::spawn(move || {
            listener
                .incoming()
                .flatten()
                .for_each(|stream| serve(&served, stream))
        });
        Self {
            state,
            settings,
            cache,
        }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// The outcome, and the notices on the way to it.
    pub fn ask(&self, request: &Request) -> (Result<Download, Error>, Vec<String>) {
        self.ask_with(request, &|_| Verdict::Accept)
    }

    pub fn ask_with(
        &self,
        request: &Request,
        precheck: &Precheck<'_>,
    ) -> (Result<Download, Error>, Vec<String>) {
        let mut notices = Vec::new();
        let result = guanaco_hub::download(&self.settings, request, precheck, &mut |event| {
            if let Event::Notice(text) = event {
                notices.push(text.to_owned());
            }
        });
        (result, notices)
    }

    pub fn pull(&self) -> Result<Download, Error> {
        self.ask(&request(None)).0
    }

    pub fn assert_pulls_model(&self) {
        assert_eq!(
            std::fs::read(self.pull().unwrap().path).unwrap(),
            content(MODEL)
        );
    }

    pub fn repo_folder(&self) -> PathBuf {
        self.cache.path().join("models--o--n")
    }

    /// Where each request for a file's bytes started. All must have had a range.
    pub fn starts(&self) -> Vec<usize> {
        self.state()
            .seen
            .iter()
            .filter(|seen| seen.sends_file)
            .map(|seen| seen.start.unwrap())
            .collect()
    }

    /// The file that each such request was for.
    pub fn files_sent(&self) -> Vec<String> {
        let name = |seen: &Seen| seen.path.splitn(6, '/').last().unwrap().into();
        self.state()
            .seen
            .iter()
            .filter(|seen| seen.sends_file)
            .map(name)
            .collect()
    }
}

pub fn request(quant: Option<&str>) -> Request {
    Request {
        repo: "o/n".parse().unwrap(),
        quant: quant.map(Into::into),
        file: None,
        checkpoints: Checkpoints::Accept,
    }
}

pub fn content(name: &str) -> Vec<u8> {
    (0..)
        .flat_map(|line| format!("{name} {line}\n").into_bytes())
        .take(1000)
        .collect()
}

fn is_large(name: &str) -> bool {
    name.ends_with(".gguf") || name.ends_with(".safetensors")
}

fn hex(bytes: impl AsRef<[u8]>) -> String {
    bytes
        .as_ref()
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect()
}

pub fn blob_id(name: &str, bytes: &[u8]) -> String {
    if is_large(name) {
        return hex(digest(&SHA256, bytes));
    }
    hex(digest(
        &SHA1_FOR_LEGACY_USE_ONLY,
        &[format!("blob {}\0", bytes.len()).as_bytes(), bytes].concat(),
    ))
}

#[derive(Clone, Default)]
pub struct Reply {
    status: u16,
    headers: String,
    body: Vec<u8>,
    cut_after: Option<usize>,
}

impl Reply {
    /// Each line of `headers` is one.
    pub fn new(status: u16, headers: &str, body: &str) -> Self {
        let headers = headers.lines().map(|line| format!("{line}\r\n")).collect();
        Self {
            status,
            headers,
            body: body.into(),
            cut_after: None,
        }
    }

    fn status(status: u16) -> Self {
        Self {
            status,
            ..Self::default()
        }
    }

    fn json(value: &Value, headers: String) -> Self {
        Self {
            headers,
            body: value.to_string().into(),
            ..Self::status(200)
        }
    }
}

fn serve(state: &Mutex<State>, mut stream: TcpStream) {
    let lines: Vec<_> = BufReader::new(&stream)
        .lines()
        .map_while(Result::ok)
        .take_while(|l| !l.is_empty())
        .collect();
    let header = |name: &str| {
        lines
            .iter()
            .find_map(|line| line.strip_prefix(name))
            .map(String::from)
    };
    // A client that was killed may have said nothing.
    let Some((method, rest)) = lines.first().and_then(|line| line.split_once(' ')) else {
        return;
    };
    let path = percent_decode_str(rest.split_once(' ').unwrap().0)
        .decode_utf8()
        .unwrap()
        .into_owned();
    let start = header("range: bytes=").map(|range| range.trim_end_matches('-').parse().unwrap());
    let sends_file = method == "GET" && path.contains("/resolve/");
    let seen = Seen {
        path,
        start,
        authorization: header("authorization: "),
        sends_file,
    };

    let mut state = state.lock().unwrap();
    let Reply {
        status,
        headers,
        body,
        cut_after,
    } = state.answer(&seen);
    state.seen.push(seen);
    let head = format!(
        "HTTP/1.1 {status} -\r\nconnection: close\r\ncontent-length: {}\r\n{headers}\r\n",
        body.len()
    );
    let sent = if method == "HEAD" {
        0
    } else {
        cut_after.unwrap_or(body.len())
    };
    // The client may have hung up, having seen enough.
    let _ = stream.write_all(&[head.as_bytes(), &body[..sent]].concat());
}

impl State {
    fn answer(&mut self, seen: &Seen) -> Reply {
        if let Some((_, reply)) = self
            .replies
            .pop_front_if(|(route, _)| seen.path.contains(*route))
        {
            return reply;
        } else if let Some(status) = self.refusal {
            return Reply::status(status);
        } else if self
            .absent_routes
            .iter()
            .any(|route| seen.path.contains(route))
        {
            return Reply::status(404);
        }
        match seen.path.splitn(6, '/').collect::<Vec<_>>()[1..] {
            ["api", "models", "o", "n"] | ["api", "models", "o", "n", "revision/main"] => {
                let siblings: Vec<_> = self
                    .files
                    .keys()
                    .map(|name| json!({ "rfilename": name }))
                    .collect();
                Reply::json(
                    &json!({ "sha": self.commit, "siblings": siblings }),
                    String::new(),
                )
            }
            ["api", "models", "o", "n", route] if route.starts_with("tree/") => {
                self.tree(&seen.path)
            }
            ["o", "n", "resolve", _, name] if self.files.contains_key(name) => {
                self.file(name, seen)
            }
            _ => Reply::status(404),
        }
    }

    fn tree(&self, path: &str) -> Reply {
        let (route, first) = path
            .split_once("&from=")
            .map_or((path, 0), |(route, n)| (route, n.parse().unwrap()));
        let entries = self.files.iter().skip(first).take(PAGE).map(|(name, bytes)| {
            let mut entry =
                json!({ "type": "file", "path": name, "size": bytes.len(), "oid": blob_id("", bytes) });
            if is_large(name) {
                entry["lfs"] = json!({ "oid": blob_id(name, bytes), "size": bytes.len() });
            }
            entry
        });
        let link = format!(
            "link: <{}{route}&from={}>; rel=\"next\"\r\n",
            self.later_pages,
            first + PAGE
        );
        Reply::json(
            &entries.collect(),
            if first + PAGE < self.files.len() {
                link
            } else {
                String::new()
            },
        )
    }

    fn file(&mut self, name: &str, seen: &Seen) -> Reply {
        let mut body = self.files[name].clone();
        let (id, size) = (blob_id(name, &body), body.len());
        let mut headers = format!("x-repo-commit: {}\r\n", self.commit);
        if let Some(storage) = self.storage.as_ref().filter(|_| is_large(name)) {
            let location = format!("{storage}{}", &seen.path[1..]);
            headers += &format!(
                "location: {location}\r\nx-linked-etag: \"{id}\"\r\nx-linked-size: {size}\r\n"
            );
            return Reply {
                headers,
                ..Reply::status(302)
            };
        }
        let (mut start, mut cut_after) = (seen.start, None);
        match seen.sends_file.then(|| self.faults.pop_front()).flatten() {
            Some(Fault::CutAfter(count)) => cut_after = Some(count),
            Some(Fault::Corrupt) => body[size - 1] ^= 1,
            Some(Fault::IgnoreRange) => start = None,
            Some(Fault::CapRange(count)) => body.truncate(start.unwrap() + count),
            Some(Fault::Status(status)) => return Reply::status(status),
            None => {}
        }
        headers += &format!("etag: W/\"{id}\"\r\n");
        let Some(start) = start else {
            return Reply {
                status: 200,
                headers,
                body,
                cut_after,
            };
        };
        headers += &format!("content-range: bytes {start}-{}/{size}\r\n", body.len() - 1);
        Reply {
            status: 206,
            headers,
            body: body.split_off(start),
            cut_after,
        }
    }
}
