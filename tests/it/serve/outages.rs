//! Loads within the stated limits neither end nor stall the server.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;

use serde_json::{Value, json};

use super::harness::{Server, wait_until};
use super::requests::{CHAT, MESSAGES, NATIVE, VAST_CONTEXT, count, endless, question, with};

const COMPLETIONS: &str = "/v1/completions";

fn status_of(socket: &TcpStream) -> u16 {
    let line = BufReader::new(socket).lines().next().unwrap().unwrap();
    line.split(' ').nth(1).unwrap().parse().unwrap()
}

/// Announces a body, and waits to be told whether to send it.
fn announce(server: &Server, path: &str, bytes: usize) -> (u16, TcpStream) {
    let mut socket = TcpStream::connect(&server.address).unwrap();
    write!(
        socket,
        "POST {path} HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: {bytes}\r\n\r\n"
    )
    .unwrap();
    (status_of(&socket), socket)
}

#[cfg(target_os = "linux")]
fn under_ulimit(limits: &str, server: &std::process::Command) -> Server {
    let mut shell = std::process::Command::new("sh");
    shell
        .args(["-c", &format!("{limits} && exec \"$0\" \"$@\"")])
        .arg(server.get_program());
    Server::spawn(shell.args(server.get_args()).env("LLAMA_ARG_DEVICE", "CPU"))
}

#[test]
fn uploads_share_a_budget_that_is_taken_before_they_are_read() {
    let server = Server::llama("--max-request-memory 32");
    let held = [NATIVE, "/tokenize"].map(|path| announce(&server, path, 10 << 20));
    assert_eq!(held.each_ref().map(|(status, _)| *status), [100, 100]);
    for path in [CHAT, "/tokenize", "/v1/embeddings"] {
        assert_eq!(announce(&server, path, 10 << 20).0, 429);
    }
    let long = json!({"content": "word ".repeat(200_000)});
    let refused = server.post("/tokenize", &long);
    refused.refusal(429, "the memory for requests is in use");
    assert_eq!(refused.headers["retry-after"], "1");
    server.ask(CHAT, &question("Hello"));
    drop(held);
    wait_until("there is room", || {
        announce(&server, NATIVE, 20 << 20).0 == 100
    });
}

#[test]
fn a_request_that_could_never_fit_is_not_told_to_try_again() {
    let server = Server::llama("--max-request-memory 16");
    server
        .post(NATIVE, &json!({"prompt": vec![5; 200_000]}))
        .refusal(413, "--max-request-memory");
    // The client hears the refusal, though it sends all of its body first.
    server
        .send("POST", NATIVE, &[], &vec![b' '; 150 << 20])
        .refusal(413, "over the limit of 32 MiB");
}

#[test]
fn queued_choices_and_their_grammars_count_against_the_budget() {
    let server = Server::llama(&format!("-np 2 --max-request-memory 32 {VAST_CONTEXT}"));
    let values: Vec<_> = (0..500)
        .map(|number| format!("value {}", number * 7919))
        .collect();
    let schema = json!({"type": "array", "minItems": 500, "items": {"enum": values}});
    let hoard = with(
        &endless(),
        json!({"prompt": vec!["a"; 8], "n": 32, "stream": true, "json_schema": schema}),
    );
    let mut held = vec![];
    wait_until("one is refused", || {
        held.push(server.begin(COMPLETIONS, &hoard));
        let status = status_of(held.last().unwrap());
        assert!(
            status == 429 || (status == 200 && held.len() < 32),
            "{status} after {}",
            held.len()
        );
        status == 429
    });
    assert!(held.len() > 2);
    server.ask("/tokenize", &json!({"content": "Hello"}));
}

#[test]
fn a_reply_that_outgrows_the_budget_ends_alone() {
    let server = Server::llama(&format!("--max-request-memory 8 {VAST_CONTEXT}"));
    server
        .post(NATIVE, &with(&endless(), json!({"n_probs": 100})))
        .refusal(413, "--max-request-memory");
    server.ask(CHAT, &question("Hello"));
}

#[test]
fn a_request_with_many_choices_takes_turns_with_later_ones() {
    let server = Server::llama("-np 1 --metrics");
    let many = with(
        &endless(),
        json!({"prompt": vec!["a"; 8], "n": 32, "max_tokens": 900}),
    );
    let _many = server.stream(COMPLETIONS, &many);
    assert!(server.metric("requests_deferred") > 200);
    server.ask(CHAT, &question("Hello"));
    assert!(server.metric("requests_deferred") > 0);
}

#[test]
fn an_overlong_prompt_is_refused_before_it_is_all_tokenised() {
    let server = Server::llama("-c 512 --embeddings");
    let whole = server.tokenize(&" ".repeat(10_000)).len() * 400;
    for path in [NATIVE, CHAT, MESSAGES, "/v1/embeddings"] {
        let text = " ".repeat(4_000_000);
        let field = if path.ends_with("embeddings") {
            "input"
        } else {
            "prompt"
        };
        let body = match path {
            CHAT | MESSAGES => {
                json!({"messages": [{"role": "user", "content": text + "."}], "max_tokens": 1})
            }
            _ => json!({field: text}),
        };
        let counted = count(&server.post(path, &body).refusal(400, "tokens")["n_prompt_tokens"]);
        assert!(
            (513..whole).contains(&counted),
            "{path}: {counted} of {whole}"
        );
    }
}

#[test]
fn a_costly_grammar_gives_the_reply_of_a_cheap_one_and_holds_up_no_other() {
    let server = Server::llama("--metrics");
    let full_stop = server.tokenize(".")[0];
    let ask = |rule: &str, more: Value| {
        let grammar = format!("root ::= e \".\"\ne ::= {rule}");
        with(
            &json!({"prompt": "a", "grammar": grammar, "seed": 1, "temperature": 100, "top_k": 0, "min_p": 0}),
            more,
        )
    };
    let (costly, cheap) = ("e e | [a-z ]", "[a-z ]+");
    let rare_end = json!({"logit_bias": [[full_stop, -180]], "top_p": 1, "n_predict": 250});
    let endless = json!({"logit_bias": [[full_stop, false]]});
    let mut beside = server.stream(NATIVE, &ask(costly, endless));
    beside.nth(200).unwrap();
    for seed in 1..=3 {
        let [costly, cheap] = [costly, cheap].map(|rule| {
            let mut reply = server.ask(
                NATIVE,
                &with(&ask(rule, rare_end.clone()), json!({"seed": seed})),
            );
            ["content", "tokens_predicted", "stop_type"].map(|field| reply[field].take())
        });
        assert_eq!(costly, cheap);
    }
}

#[cfg(target_os = "linux")]
#[test]
fn silent_connections_make_way_when_files_run_out() {
    let llama = super::harness::command(&crate::support::fixture("llama"), "");
    let server = under_ulimit("ulimit -n 128 && ulimit -S -n 32", &llama).ready();
    let _silent: Vec<_> = (0..300)
        .map(|_| TcpStream::connect(&server.address).unwrap())
        .collect();
    server.ask(CHAT, &question("Hello"));
    assert!(!server.log().contains("cannot accept"));
    // The soft limit has been raised: all of these are served at once.
    let waiting: Vec<_> = (0..48).map(|_| announce(&server, NATIVE, 10)).collect();
    assert!(waiting.iter().all(|(status, _)| *status == 100));
}

#[cfg(target_os = "linux")]
#[test]
fn the_caches_of_several_models_make_way_under_one_limit_on_memory() {
    use guanaco_quant::Tensor;

    // A token takes 64 KiB of cache, so each model alone would fill the limit twice.
    const HEAD: usize = 8192;
    let (mut model, folder) = (
        super::scripted::script(&["Hello"]),
        tempfile::tempdir().unwrap(),
    );
    for key in ["key_length", "value_length"] {
        model.metadata.set(format!("llama.attention.{key}"), 512u32);
    }
    model
        .metadata
        .set("llama.attention.head_count", HEAD as u32 / 512);
    for tensor in &mut model.tensors {
        let dims = match tensor.name().strip_prefix("blk.0.attn_") {
            Some("output.weight") => vec![HEAD, 32],
            Some("q.weight" | "k.weight" | "v.weight") => vec![32, HEAD],
            _ => continue,
        };
        *tensor = Tensor::from_f32(tensor.name(), dims, &vec![0.0; 32 * HEAD]).unwrap();
    }
    ["a.gguf", "b.gguf"]
        .iter()
        .for_each(|name| model.write(folder.path().join(name)).unwrap());
    let mut command = crate::support::guanaco();
    command
        .args("serve -t 1 --port 0 -c 64 -ctk f32 -ctv f32 --models-dir".split(' '))
        .arg(folder.path());
    let server = under_ulimit("ulimit -d 900000", &command);
    for number in 0..900 {
        let (model, prompt) = (
            ["a", "b"][number % 2],
            [10 + number % 250, 10 + number / 250],
        );
        let reply = server.ask(
            NATIVE,
            &json!({"model": model, "prompt": prompt, "n_predict": 1}),
        );
        assert_eq!(reply["content"], "Hello");
    }
}
