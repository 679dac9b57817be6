//! A server on a free port of this machine, and a client for it.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use ureq::http::{HeaderMap, Request};
use ureq::{Agent, Body};

use crate::support::{fixture, guanaco};

/// Only a test that is failing waits this long.
const PATIENCE: Duration = Duration::from_secs(300);

pub struct Server {
    process: Child,
    pub address: String,
    agent: Agent,
    log: Arc<Mutex<String>>,
}

pub struct Answer {
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
}

/// `serve` on one thread, with flags that are separated by spaces.
pub fn command(model: &Path, flags: &str) -> Command {
    let mut command = guanaco();
    command
        .args(["serve", "-t", "1", "--port", "0", "-m"])
        .arg(model)
        .args(flags.split_whitespace());
    command
}

/// A template with tools and reasoning.
pub fn agent_template() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/templates/agent.jinja")
}

#[track_caller]
pub fn wait_until(what: &str, mut is_done: impl FnMut() -> bool) {
    let started = Instant::now();
    while !is_done() {
        assert!(started.elapsed() < PATIENCE, "waited in vain until {what}");
        thread::sleep(Duration::from_millis(5));
    }
}

impl Server {
    pub fn llama(flags: &str) -> Self {
        Self::start(&fixture("llama"), flags)
    }

    pub fn start(model: &Path, flags: &str) -> Self {
        Self::spawn(&mut command(model, flags)).ready()
    }

    pub fn with_template(model: &Path, template: &Path, flags: &str) -> Self {
        Self::spawn(
            command(model, flags)
                .arg("--chat-template-file")
                .arg(template),
        )
        .ready()
    }

    pub fn agent(flags: &str) -> Self {
        Self::with_template(&fixture("llama"), &agent_template(), flags)
    }

    /// Returns once the port is open, which is before the model is loaded.
    pub fn spawn(command: &mut Command) -> Self {
        let mut process = command.stderr(Stdio::piped()).spawn().unwrap();
        let (lines, log) = (
            BufReader::new(process.stderr.take().unwrap()).lines(),
            Arc::<Mutex<String>>::default(),
        );
        let written = log.clone();
        thread::spawn(move || {
            for line in lines.map_while(Result::ok) {
                eprintln!("{line}");
                written.lock().unwrap().extend([&line, "\n"]);
            }
        });
        let config = Agent::config_builder()
            .http_status_as_error(false)
            .proxy(None)
            .timeout_global(Some(PATIENCE));
        let mut server = Self {
            process,
            address: String::new(),
            agent: config.build().into(),
            log,
        };
        server.wait_for_log("listening on http://");
        server.address = server
            .log()
            .split("http://")
            .nth(1)
            .unwrap()
            .lines()
            .next()
            .unwrap()
            .into();
        server
    }

    pub fn ready(mut self) -> Self {
        self.wait_for_log(" is ready after ");
        self
    }

    pub fn wait_for_log(&mut self, text: &str) {
        wait_until(text, || {
            assert!(
                self.process.try_wait().unwrap().is_none(),
                "the server has exited"
            );
            self.log().contains(text)
        });
    }

    pub fn log(&self) -> String {
        self.log.lock().unwrap().clone()
    }

    #[cfg(unix)]
    pub fn terminate(&self) {
        crate::support::succeed(
            Command::new("sh").args(["-c", &format!("kill -TERM {}", self.process.id())]),
        );
    }

    pub fn exit_status(&mut self) -> ExitStatus {
        wait_until("the server exits", || {
            self.process.try_wait().unwrap().is_some()
        });
        self.process.wait().unwrap()
    }

    fn open(
        &self,
        method: &str,
        path: &str,
        headers: &[(&str, &str)],
        body: &[u8],
    ) -> ureq::http::Response<Body> {
        let request = Request::builder()
            .method(method)
            .uri(format!("http://{}{path}", self.address));
        let request = headers.iter().fold(request, |request, &(name, value)| {
            request.header(name, value)
        });
        let response = match method {
            "POST" => self.agent.run(request.body(body).unwrap()),
            _ => self.agent.run(request.body(()).unwrap()),
        };
        response.unwrap_or_else(|error| panic!("{method} {path}: {error}"))
    }

    pub fn send(&self, method: &str, path: &str, headers: &[(&str, &str)], body: &[u8]) -> Answer {
        let (head, mut body) = self.open(method, path, headers, body).into_parts();
        let text = body.with_config().read_to_string().unwrap();
        Answer {
            status: head.status.as_u16(),
            headers: head.headers,
            text,
        }
    }

    pub fn get(&self, path: &str) -> Answer {
        self.send("GET", path, &[], b"")
    }

    pub fn post(&self, path: &str, body: &Value) -> Answer {
        self.send("POST", path, &[], body.to_string().as_bytes())
    }

    /// For a request that must succeed.
    #[track_caller]
    pub fn ask(&self, path: &str, body: &Value) -> Value {
        self.post(path, body).ok()
    }

    /// The data of each event, as it arrives. `[DONE]` comes as a string. Dropping them closes the
    /// connection.
    #[track_caller]
    pub fn stream(&self, path: &str, body: &Value) -> impl Iterator<Item = Value> + use<> {
        let body = super::requests::with(body, json!({"stream": true}));
        let (head, mut body) = self
            .open("POST", path, &[], body.to_string().as_bytes())
            .into_parts();
        assert_eq!(head.status, 200, "{}", body.read_to_string().unwrap());
        assert_eq!(head.headers["content-type"], "text/event-stream");
        BufReader::new(body.into_reader())
            .lines()
            .filter_map(|line| match line.unwrap().strip_prefix("data: ")? {
                "[DONE]" => Some("[DONE]".into()),
                data => Some(serde_json::from_str(data).unwrap()),
            })
    }

    /// Sends a request, and reads nothing.
    pub fn begin(&self, path: &str, body: &Value) -> TcpStream {
        let (mut socket, body) = (TcpStream::connect(&self.address).unwrap(), body.to_string());
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        let length = body.len();
        write!(
            socket,
            "POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {length}\r\n\r\n{body}"
        )
        .unwrap();
        socket
    }

    pub fn tokenize(&self, text: &str) -> Vec<u32> {
        serde_json::from_value(self.ask("/tokenize", &json!({"content": text}))["tokens"].take())
            .unwrap()
    }

    /// Needs `--metrics`.
    pub fn metric(&self, name: &str) -> usize {
        let (text, prefix) = (self.get("/metrics").text, format!("llamacpp:{name} "));
        text.lines()
            .find_map(|line| line.strip_prefix(&prefix))
            .unwrap()
            .parse()
            .unwrap()
    }

    #[track_caller]
    pub fn wait_for_metric(&self, name: &str, value: usize) {
        wait_until(&format!("{name} is {value}"), || self.metric(name) == value);
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

impl Answer {
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.text)
            .unwrap_or_else(|error| panic!("{error}: {} {}", self.status, self.text))
    }

    #[track_caller]
    pub fn ok(&self) -> Value {
        assert_eq!(self.status, 200, "{}", self.text);
        self.json()
    }

    /// Checks that this is an error whose message has `words`, and returns the error.
    #[track_caller]
    pub fn refusal(&self, status: u16, words: &str) -> Value {
        let error = self.json()["error"].take();
        let has_words = error["message"]
            .as_str()
            .is_some_and(|message| message.contains(words));
        assert!(
            self.status == status && has_words,
            "expected {status} {words}, not {} {}",
            self.status,
            self.text
        );
        error
    }
}
