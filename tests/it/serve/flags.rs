//! Launch lines and environments that were written for llama.cpp.

use std::net::TcpListener;
use std::process::Command;

use serde_json::json;

use super::harness::{Server, command};
use super::requests::{CHAT, NATIVE, endless, forced, question, with};
use crate::support::{fixture, guanaco, succeed};

#[test]
fn a_long_launch_line_is_accepted() {
    let server = Server::llama(
        "--jinja -ngl 99 -fa on -c 512 -n 5 -np 3 -b 256 -ub 64 -tb 2 -ctk q8_0 -ctv q8_0 -kvu -cram 64 -dev none \
         -cmoe -ncmoe 4 --fit off -a first,second --temp 0.3 --top_k 7 --top-p 0.5 --min-p 0.25 --seed 9 --no-webui \
         --repeat-penalty 1.5 --presence-penalty 0.5 --frequency-penalty 0.25 --no-slots --no-mmap --mlock -cb \
         --load-mode mmap --swa-full --ctx-checkpoints 8 --cache-reuse 256 --no-warmup --threads-http 4 --prio 2 \
         --poll 0 -dt 0.1 -ot exps=CPU -ts 1,1 -sm layer -mg 0 -fitt 512 --numa distribute --offline -to 600 -lv 3 \
         --reasoning-format none --reasoning-budget -1 --no-context-shift --no-mmproj --log-colors off --api-prefix /llm",
    );
    let props = server.get("/props").ok();
    assert_eq!(
        (&props["total_slots"], &props["model_alias"]),
        (&json!(3), &json!("first"))
    );
    let settings = &props["default_generation_settings"];
    assert_eq!(settings["n_ctx"], 512);
    let expected = json!({
        "temperature": 0.3, "top_k": 7, "top_p": 0.5, "min_p": 0.25, "seed": 9, "repeat_penalty": 1.5,
        "presence_penalty": 0.5, "frequency_penalty": 0.25, "n_predict": 5,
    });
    assert_eq!(settings["params"], with(&settings["params"], expected));
    assert_eq!(server.ask(NATIVE, &endless())["tokens_predicted"], 5);
    server.get("/").refusal(404, "no route");
    server.get("/slots").refusal(501, "--no-slots");
    server.get("/metrics").refusal(501, "--metrics");
    assert!(server.log().contains("--mlock has no effect"));
}

#[test]
fn the_environment_stands_in_for_flags() {
    let mut command = guanaco();
    command
        .args(["serve", "--alias", "flag"])
        .env("LLAMA_ARG_MODEL", fixture("llama"))
        .env("LLAMA_API_KEY", "key");
    let variables = "HOST=localhost PORT=0 ALIAS=variable CTX_SIZE=300 N_GPU_LAYERS=all N_PARALLEL=2 N_PREDICT=7 BATCH=64 \
                     UBATCH=32 THREADS=1 FLASH_ATTN=on CACHE_TYPE_K=f32 CACHE_TYPE_V=f32 CACHE_RAM=-1 \
                     ENDPOINT_METRICS=1 NO_ENDPOINT_SLOTS=1 NO_WEBUI=true";
    for (name, value) in variables
        .split_whitespace()
        .filter_map(|pair| pair.split_once('='))
    {
        command.env(format!("LLAMA_ARG_{name}"), value);
    }
    let server = Server::spawn(&mut command).ready();
    server.get("/props").refusal(401, "Key");
    let props = server
        .send("GET", "/props", &[("X-Api-Key", "key")], b"")
        .ok();
    let expected = json!({"model_alias": "flag", "total_slots": 2, "endpoint_metrics": true, "endpoint_slots": false, "ui": false});
    assert_eq!(props, with(&props, expected));
    let settings = &props["default_generation_settings"];
    assert_eq!(
        (&settings["n_ctx"], &settings["params"]["n_predict"]),
        (&json!(300), &json!(7))
    );
}

#[cfg(unix)]
#[test]
fn under_the_name_llama_server_it_serves() {
    let folder = tempfile::tempdir().unwrap();
    let link = folder.path().join("llama-server");
    std::os::unix::fs::symlink(env!("CARGO_BIN_EXE_guanaco"), &link).unwrap();
    Server::spawn(
        Command::new(&link)
            .args(["--port", "0", "-m"])
            .arg(fixture("llama")),
    )
    .ready()
    .get("/health")
    .ok();
    assert!(succeed(Command::new(&link).arg("--version")).contains(env!("CARGO_PKG_VERSION")));
    assert!(succeed(Command::new(&link).arg("--list-devices")).contains("CPU: "));
}

#[test]
fn what_cannot_be_done_is_refused_by_name() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let on_taken_port = format!("--port {}", taken.local_addr().unwrap().port());
    let fails = |command: &mut Command, code, words: &str| {
        let output = command.output().unwrap();
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(
            output.status.code() == Some(code) && message.contains(words),
            "{command:?}: {message}"
        );
    };
    for (flags, code, words) in [
        ("--mmproj eyes.gguf", 2, "--mmproj is not supported"),
        ("--lora a.gguf", 2, "--lora is not supported"),
        ("--host a,b", 2, "give one address"),
        ("--context-shift", 2, "--context-shift is not supported"),
        ("--models-dir .", 2, "cannot be used with"),
        (
            "--models-preset a.ini",
            2,
            "--models-preset is not supported",
        ),
        ("--api-key ,", 2, "empty"),
        ("-np 0", 2, "--parallel"),
        ("--top-p 7", 2, "top_p"),
        ("--reasoning maybe", 2, "--reasoning"),
        ("--slot-save-path nowhere", 2, "nowhere"),
        ("--chat-template {%", 1, "template"),
        ("-m nothing.gguf", 1, "nothing.gguf"),
        (&on_taken_port, 1, "--port"),
    ] {
        fails(&mut command(&fixture("llama"), flags), code, words);
    }
    fails(
        command(&fixture("llama"), "").env("LLAMA_ARG_SSL_KEY_FILE", "key.pem"),
        2,
        "LLAMA_ARG_SSL_KEY_FILE",
    );
}

#[test]
fn reasoning_flags_are_defaults_that_a_request_can_change() {
    let server = Server::agent("--reasoning off");
    let ending = |more| {
        server.ask("/apply-template", &with(&question("Hi"), more))["prompt"]
            .as_str()
            .unwrap()
            .to_owned()
    };
    assert!(ending(json!({})).ends_with("</think>\n\n"));
    assert!(
        ending(json!({"chat_template_kwargs": {"enable_thinking": true}})).ends_with("<think>\n")
    );

    let text = "<think>Hm.</think>Yes.";
    let reply = Server::agent("--reasoning-format none").ask(CHAT, &forced(text));
    assert_eq!(
        reply["choices"][0]["message"],
        json!({"role": "assistant", "content": text})
    );

    let server = Server::agent("--reasoning on --reasoning-budget 6");
    let reply = server.ask(
        CHAT,
        &with(
            &question("Hi"),
            json!({"max_tokens": 40, "ignore_eos": true}),
        ),
    );
    let message = &reply["choices"][0]["message"];
    assert!(
        message["reasoning_content"].is_string() && message["content"] != "",
        "{reply}"
    );
}

#[test]
fn overrides_replace_the_keys_of_the_file() {
    let request = with(
        &question("A few words to rotate"),
        json!({"n_probs": 1, "max_tokens": 1}),
    );
    let score =
        |flags| Server::llama(flags).ask(NATIVE, &request)["completion_probabilities"].take();
    let changed = score("--rope-freq-base 20");
    assert_ne!(changed, score(""));
    assert_eq!(
        changed,
        score("--override-kv llama.rope.freq_base=float:20")
    );
    assert_eq!(
        score("--rope-scaling yarn --rope-scale 4"),
        score("--rope-scaling yarn --rope-freq-scale 0.25")
    );
}

#[test]
fn props_lists_the_fallbacks_that_flags_lead_to() {
    let props = Server::llama("-ctk q5_1 --spec-type draft-mtp")
        .get("/props")
        .text;
    assert!(
        props.contains("--spec-type draft-mtp cannot be run") && props.contains("-ctk q5_1"),
        "{props}"
    );
    let mut drafting = command(&fixture("llama"), "-ctkd q5_0 -ctvd bf16 -md");
    let props = Server::spawn(drafting.arg(fixture("llama")))
        .ready()
        .get("/props")
        .text;
    assert!(
        props.contains("-ctkd q5_0") && props.contains("-ctvd bf16"),
        "{props}"
    );
}
