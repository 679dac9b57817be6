//! A request's body, sent to a server in this process. The first byte chooses the route, and the
//! second the format of the model's replies.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::sync::{Arc, OnceLock, mpsc};
use std::thread;
use std::time::Duration;

use guanaco_engine::{Pooling, Sampling, TextEngine};
use guanaco_runtime::{Defaults, LoadedModel, Models};
use guanaco_server::{Access, Settings};
use serde_json::{Map, Value};

use super::{Outcome, Target};
use crate::mutate::{self, Picker};
use crate::toy::{self, FORMATS};

pub static REQUEST: Target = Target {
    run,
    seeds,
    mutate,
    words: "auto none required system user assistant tool text object array string integer number # #/$defs/a \
            ::= root | ( ) [ ] [^ * + ? {2,} {0,99999} \\x \\u <think> </s> <[256]> ! .",
    sources: &[
        "crates/server/src/api",
        "crates/server/src/generation",
        "crates/runtime/src/generation",
        "crates/chat/src/reply",
    ],
};

const CONTEXT: usize = 1024;
/// Each route with the route whose bodies it takes.
const ROUTES: [(&str, &str); 15] = [
    ("/v1/chat/completions", "chat"),
    ("/v1/chat/completions/input_tokens", "chat"),
    ("/apply-template", "chat"),
    ("/v1/responses", "responses"),
    ("/v1/responses/input_tokens", "responses"),
    ("/v1/messages", "messages"),
    ("/v1/messages/count_tokens", "messages"),
    ("/v1/completions", "completions"),
    ("/completion", "completion"),
    ("/infill", "infill"),
    ("/v1/embeddings", "embeddings"),
    ("/embedding", "embeddings"),
    ("/tokenize", "tokenize"),
    ("/detokenize", "detokenize"),
    ("/slots/0?action=erase", "slots"),
];

fn run(input: &[u8]) -> Outcome {
    static PORTS: [OnceLock<u16>; FORMATS.len()] = [const { OnceLock::new() }; FORMATS.len()];
    let [route, format, body @ ..] = input else {
        return Err("too short".into());
    };
    let (route, format) = (
        ROUTES[usize::from(*route) % ROUTES.len()].0,
        usize::from(*format) % FORMATS.len(),
    );
    let answer = post(
        *PORTS[format].get_or_init(|| start_server(format)),
        route,
        body,
    );

    let (head, text) = answer.split_once("\r\n\r\n").expect("the server answers");
    let status = &head["HTTP/1.0 ".len()..][..3];
    let is_stream = head.contains("text/event-stream");
    let events = text
        .lines()
        .filter_map(|line| line.strip_prefix("data: "))
        .filter(|&data| data != "[DONE]");
    for json in if is_stream {
        events.collect()
    } else {
        vec![text]
    } {
        let json: Value =
            serde_json::from_str(json).unwrap_or_else(|error| panic!("{error}: {answer}"));
        let error = &json["error"];
        assert!(
            error["code"] != 500 && error["type"] != "server_error",
            "{answer}"
        );
        assert!(status == "200" || error["message"].is_string(), "{answer}");
    }
    assert!(["200", "400", "501"].contains(&status), "{answer}");
    if status == "200" {
        Ok(())
    } else {
        Err(text.into())
    }
}

/// In HTTP/1.0, whose streams come without chunks.
fn post(port: u16, route: &str, body: &[u8]) -> String {
    let mut socket = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).unwrap();
    let head = format!(
        "POST {route} HTTP/1.0\r\nContent-Length: {}\r\n\r\n",
        body.len()
    );
    socket.write_all(&[head.as_bytes(), body].concat()).unwrap();
    let mut answer = String::new();
    socket.read_to_string(&mut answer).unwrap();
    answer
}

/// Returns its port.
fn start_server(format: usize) -> u16 {
    let port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))
        .unwrap()
        .local_addr()
        .unwrap()
        .port();
    let settings = Settings {
        host: Ipv4Addr::LOCALHOST.to_string(),
        port,
        prefix: String::new(),
        access: Access::default(),
        has_page: false,
        has_slots: true,
        has_metrics: false,
        slot_folder: None,
        max_queue: 8,
        request_memory: 1 << 30,
        memory_left: || None,
        timeout: Duration::from_secs(300),
        ping_interval: None,
        sleep_after: None,
    };
    let (loading, has_the_port) = mpsc::channel();
    thread::spawn(move || {
        guanaco_server::serve(
            settings,
            Models::One(Box::new(move || {
                let _ = loading.send(());
                Ok(model(format))
            })),
        )
    });
    // Another program took the port in between, and must not be sent anything.
    if has_the_port.recv().is_err() {
        return start_server(format);
    }
    while post(port, "/tokenize", b"").starts_with("HTTP/1.0 503") {
        thread::sleep(Duration::from_millis(1));
    }
    port
}

fn model(format: usize) -> LoadedModel {
    let tokenizer = toy::tokenizer();
    let engine = toy::engine(&toy::graph(tokenizer.len(), &[]), CONTEXT);
    let engine = TextEngine::new(engine, Arc::new(tokenizer));
    let defaults = Defaults {
        sampling: Sampling {
            seed: Some(1),
            ..Sampling::default()
        },
        max_tokens: Some(3),
        cache_prompt: false,
        ..Defaults::default()
    };
    LoadedModel {
        pooling: Some(Pooling::Mean),
        defaults,
        ..LoadedModel::new(engine, Ok(toy::template(format)))
    }
}

fn seeds() -> Vec<Vec<u8>> {
    let bodies: Map<String, Value> = serde_json::from_str(include_str!("requests.json")).unwrap();
    let mut seeds: Vec<Vec<u8>> = vec![];
    for (route, (_, kind)) in (0..).zip(ROUTES) {
        for body in bodies[kind].as_array().unwrap() {
            seeds.push(
                [
                    &[route, (seeds.len() % FORMATS.len()) as u8],
                    body.to_string().as_bytes(),
                ]
                .concat(),
            );
        }
    }
    seeds
}

fn mutate(input: &mut Vec<u8>, picker: &mut Picker<'_>) {
    let mut body = input.split_off(input.len().min(2));
    input.resize(2, 0);
    match picker.below(40) {
        0 => input[0] = picker.random.u8(..),
        1..6 => input[1] = picker.random.u8(..),
        _ => mutate::json::mutate(&mut body, picker),
    }
    input.extend(body);
}
