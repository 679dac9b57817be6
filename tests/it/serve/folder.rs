//! Several models, from `--models-dir`.

use std::fs;
use std::path::Path;

use serde_json::json;

use super::harness::{Server, wait_until};
use super::requests::{CHAT, MESSAGES, NATIVE, VAST_CONTEXT, endless, question, with};
use crate::support::{fixture, guanaco, succeed};

fn serve(folder: &Path, flags: &str) -> Server {
    let mut command = guanaco();
    command
        .args(["serve", "-t", "1", "--port", "0", "--models-dir"])
        .arg(folder);
    Server::spawn(command.args(flags.split_whitespace()))
}

fn ask(server: &Server, model: &str) -> serde_json::Value {
    server.ask(NATIVE, &with(&question("Hello"), json!({"model": model})))
}

fn loaded(server: &Server) -> Vec<String> {
    let list = server.get("/v1/models").ok();
    let loaded = list["data"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|model| model["status"]["value"] == "loaded");
    loaded
        .map(|model| model["id"].as_str().unwrap().into())
        .collect()
}

#[test]
fn each_request_gets_the_model_it_names_and_the_least_used_makes_way() {
    let server = serve(&fixture(""), "--models-max 2 --metrics");
    server.get("/health").ok();
    assert!(loaded(&server).is_empty());
    for (name, left) in [
        ("llama", "llama"),
        ("mamba2", "llama mamba2"),
        ("llama", "llama mamba2"),
        ("qwen3", "llama qwen3"),
    ] {
        let (shared, alone) = (
            ask(&server, name),
            Server::start(&fixture(name), "").ask(NATIVE, &question("Hello")),
        );
        assert_eq!(
            (&shared["content"], &shared["model"]),
            (&alone["content"], &json!(name))
        );
        assert_eq!(loaded(&server).join(" "), left);
    }
    let metrics = server.get("/metrics").text;
    assert!(
        metrics.contains("llamacpp:tokens_predicted_total{model_name=\"qwen3\"} 8\n"),
        "{metrics}"
    );
    assert!(
        server
            .get("/metrics?model=llama")
            .text
            .contains("llamacpp:tokens_predicted_total 16\n")
    );
    server.ask("/models/unload", &json!({"model": "llama"}));
    server.ask("/models/load", &json!({"model": "gemma3"}));
    assert_eq!(loaded(&server), ["gemma3", "qwen3"]);
}

#[test]
fn a_model_that_needs_the_memory_unloads_the_others() {
    // No machine holds this context.
    let server = serve(&fixture(""), "--models-max 0 -c 100000000000");
    for (name, left) in [
        ("qwen3", "qwen3"),
        ("mamba2", "mamba2 qwen3"),
        ("llama", "llama"),
    ] {
        ask(&server, name);
        assert_eq!(loaded(&server).join(" "), left);
    }
}

#[test]
fn a_busy_model_ends_its_replies_before_it_makes_way() {
    let server = serve(&fixture(""), &format!("--models-max 1 {VAST_CONTEXT}"));
    let mut busy = server.stream(NATIVE, &with(&endless(), json!({"model": "llama"})));
    busy.next().unwrap();
    std::thread::scope(|scope| {
        let waiting = scope.spawn(|| ask(&server, "qwen3"));
        wait_until("it is asked for", || {
            server.get("/v1/models/qwen3").ok()["status"]["value"] == "loading"
        });
        assert!(busy.by_ref().take(2000).all(|event| event["stop"] == false));
        assert!(!waiting.is_finished());
        drop(busy);
    });
    assert_eq!(loaded(&server), ["qwen3"]);
}

#[cfg(unix)]
#[test]
fn a_model_that_is_making_way_is_still_measured_and_stopped() {
    let mut server = serve(
        &fixture(""),
        &format!("--models-max 1 --metrics {VAST_CONTEXT}"),
    );
    let mut busy = server.stream(CHAT, &with(&endless(), json!({"model": "llama"})));
    busy.next().unwrap();
    let waiting = server.begin(NATIVE, &with(&question("Hello"), json!({"model": "qwen3"})));
    wait_until("it is asked for", || {
        server.get("/v1/models/qwen3").ok()["status"]["value"] == "loading"
    });
    busy.nth(500).unwrap();
    assert_eq!(loaded(&server), ["llama"]);
    assert!(
        server
            .get("/metrics")
            .text
            .contains("num_requests_running{model_name=\"llama\"} 1\n")
    );
    server.terminate();
    server.wait_for_log("stopping");
    server.terminate();
    assert_eq!(busy.last().unwrap()["error"]["code"], 503);
    assert!(
        std::io::read_to_string(waiting)
            .unwrap()
            .starts_with("HTTP/1.1 503")
    );
}

#[test]
fn unloading_a_busy_model_holds_up_no_other() {
    let server = serve(&fixture(""), VAST_CONTEXT);
    let mut busy = server.stream(NATIVE, &with(&endless(), json!({"model": "llama"})));
    busy.next().unwrap();
    let unloading = server.begin("/models/unload", &json!({"model": "llama"}));
    busy.nth(500).unwrap();
    assert_eq!(
        server.ask("/slots/0?action=erase&model=qwen3", &json!({}))["id_slot"],
        0
    );
    assert_eq!(loaded(&server), ["llama", "qwen3"]);
    drop(busy);
    unloading.peek(&mut [0]).unwrap();
    assert_eq!(loaded(&server), ["qwen3"]);
}

#[test]
fn an_eviction_that_nobody_waits_for_is_undone() {
    let server = serve(&fixture(""), &format!("--models-max 1 {VAST_CONTEXT}"));
    let mut busy = server.stream(NATIVE, &with(&endless(), json!({"model": "llama"})));
    busy.next().unwrap();
    let swapping = server.begin(NATIVE, &with(&question("Hello"), json!({"model": "qwen3"})));
    wait_until("it is asked for", || {
        server.get("/v1/models/qwen3").ok()["status"]["value"] == "loading"
    });
    drop(swapping);
    ask(&server, "llama");
    let unloading = server.begin("/models/unload", &json!({"model": "llama"}));
    busy.nth(500).unwrap();
    drop(unloading);
    ask(&server, "llama");
    assert!(!server.log().contains("unloaded"));
}

#[cfg(unix)]
#[test]
fn copying_over_a_loaded_file_fails_that_model_alone() {
    let folder = tempfile::tempdir().unwrap();
    let [a, b, new] = ["a.gguf", "b.gguf", ".new"].map(|name| folder.path().join(name));
    for (path, text) in [(&a, "Old"), (&b, "Other"), (&new, "New")] {
        super::scripted::script(&[text]).write(path).unwrap();
    }
    let server = serve(folder.path(), VAST_CONTEXT);
    let mut busy = server.stream(NATIVE, &with(&endless(), json!({"model": "a"})));
    busy.next().unwrap();
    assert_eq!(ask(&server, "b")["content"], "Other");
    fs::write(&a, "").unwrap();
    let error = busy.last().unwrap()["error"].take();
    assert!(
        error["code"] == 503
            && error["message"]
                .as_str()
                .unwrap()
                .contains("a.gguf changed"),
        "{error}"
    );
    server
        .post(NATIVE, &with(&question("Hello"), json!({"model": "a"})))
        .refusal(422, "cannot load a");
    assert_eq!(ask(&server, "b")["content"], "Other");
    server.get("/health").ok();
    fs::copy(&new, &a).unwrap();
    assert_eq!(ask(&server, "a")["content"], "New");
    // An idle model is loaded afresh, with no request failing.
    fs::copy(&new, &b).unwrap();
    assert_eq!(ask(&server, "b")["content"], "New");
}

#[test]
fn a_reranker_and_an_embedding_model_each_keep_their_pooling() {
    let encoders = fixture("../encoders");
    let embed = json!({"model": "bert", "input": "Hello"});
    let rank = json!({"model": "bert_reranker", "query": "Hello", "documents": ["world"]});
    let vector =
        Server::start(&encoders.join("bert"), "").ask("/v1/embeddings", &embed)["data"].take();
    let score =
        Server::start(&encoders.join("bert_reranker"), "").ask("/v1/rerank", &rank)["results"]
            .take();
    for flags in ["--rerank", "--pooling rank --embeddings", ""] {
        let server = serve(&encoders, flags);
        assert_eq!(server.ask("/v1/embeddings", &embed)["data"], vector);
        assert_eq!(server.ask("/v1/rerank", &rank)["results"], score);
    }
    assert_eq!(
        serve(&encoders, "--pooling cls").ask("/v1/rerank", &rank)["results"],
        score
    );
}

#[test]
fn an_idle_model_is_unloaded_and_comes_back() {
    let mut server = serve(&fixture(""), "--sleep-idle-seconds 1");
    let before = ask(&server, "llama");
    server.wait_for_log("llama is unloaded since it is idle");
    assert!(loaded(&server).is_empty());
    assert_eq!(ask(&server, "llama")["content"], before["content"]);
}

#[test]
fn a_name_chooses_among_the_folders_models_and_nothing_else() {
    let outer = tempfile::tempdir().unwrap();
    let folder = outer.path().join("my models");
    fs::create_dir(&folder).unwrap();
    let server = serve(&folder, "--models-max 1");
    let naming = |name: &str| with(&question("Hello"), json!({"model": name}));
    server
        .post(CHAT, &naming("any"))
        .refusal(404, "has no models");

    let (inside, outside) = (
        folder.join("лама 1.gguf"),
        outer.path().join("outside.gguf"),
    );
    succeed(
        guanaco()
            .arg("convert")
            .arg(fixture("llama"))
            .arg("-o")
            .arg(&inside),
    );
    fs::copy(&inside, &outside).unwrap();
    assert_eq!(server.ask(CHAT, &question("Hello"))["model"], "лама 1");
    assert_eq!(
        server
            .get("/props?model=%D0%BB%D0%B0%D0%BC%D0%B0+1.gguf")
            .ok()["model_alias"],
        "лама 1"
    );
    for name in [
        "../outside",
        "../outside.gguf",
        outside.to_str().unwrap(),
        "",
        ".",
    ] {
        server
            .post(CHAT, &naming(name))
            .refusal(404, "there is no model");
    }
    server
        .post(MESSAGES, &naming("лама 2"))
        .refusal(404, "did you mean лама 1?");

    fs::write(folder.join("cut.gguf"), &fs::read(&inside).unwrap()[..1000]).unwrap();
    server
        .post(CHAT, &question("Hello"))
        .refusal(400, "model: is required; the models are cut, лама 1");
    server
        .post(CHAT, &naming("cut"))
        .refusal(422, "cannot load cut");
    let mut unreadable = guanaco_models::open(&inside).unwrap();
    unreadable.metadata.set("tokenizer.ggml.model", "unknown");
    unreadable.write(folder.join("ODD.GGUF")).unwrap();
    server
        .post(CHAT, &naming("ODD"))
        .refusal(422, "cannot load ODD");
    assert_eq!(loaded(&server), ["лама 1"]);
    server.get("/health").ok();
}
