//! Files that earlier versions wrote, which every later one must open. If one of these tests fails,
//! change the code and not the sample.

use std::fs;
use std::path::{Path, PathBuf};

use guanaco_convert::Importance;
use serde_json::{Value, json};

use super::command;
use crate::serve::harness::{self, Server};
use crate::serve::requests::NATIVE;
use crate::support::succeed;

const QUANTISED: &str = "quantised-00001-of-00002.gguf";
#[cfg(unix)]
const SNAPSHOT: &str = "cache/models--o--sample/snapshots/1111111111111111111111111111111111111111";
const CONVERSION: &str =
    "cache/models--o--sample/guanaco/v1/1111111111111111111111111111111111111111/sample-Q8_0.gguf";

fn samples() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/formats/v1")
}

/// What that version said about `name`.
fn expected(name: &str) -> Value {
    expected_in(&samples(), name)
}

fn expected_in(folder: &Path, name: &str) -> Value {
    serde_json::from_slice::<Value>(&fs::read(folder.join("expected.json")).unwrap()).unwrap()[name]
        .take()
}

#[track_caller]
fn assert_close(actual: impl Iterator<Item = f64>, expected: &Value) {
    let (actual, expected): (Vec<_>, Vec<f64>) = (
        actual.collect(),
        serde_json::from_value(expected.clone()).unwrap(),
    );
    let is_close = |(actual, expected): (&f64, &f64)| (actual - expected).abs() < 2e-3;
    assert!(
        actual.len() == expected.len() && actual.iter().zip(&expected).all(is_close),
        "{actual:?}"
    );
}

#[track_caller]
fn assert_model_is_whole(name: &str) {
    let (folder, model, expected) = (
        tempfile::tempdir().unwrap(),
        samples().join(name),
        expected(name),
    );
    let run = |line| succeed(command(folder.path(), line).arg(&model));
    let ids = run("tokenize --ids -p Héllo,12 -m");
    assert_eq!(ids.parse::<Value>().unwrap(), expected["ids"]);
    fs::write(folder.path().join("ids"), ids).unwrap();
    run("logits -dev reference -ctk f32 -ctv f32 --strict --tokens ids -o logits -m");
    let logits = fs::read(folder.path().join("logits")).unwrap();
    let last = logits.as_chunks().0.iter().rev().take(64);
    assert_close(
        last.map(|&bytes| f32::from_le_bytes(bytes).into()),
        &expected["last_logits"],
    );
    assert_eq!(
        guanaco_models::build(&guanaco_models::open(&model).unwrap())
            .unwrap()
            .warnings,
        [""; 0]
    );
}

#[test]
fn models() {
    ["converted.gguf", QUANTISED, CONVERSION]
        .into_iter()
        .for_each(assert_model_is_whole);
}

#[test]
fn an_importance_matrix() {
    let matrix = Importance::read(&samples().join("imatrix.gguf")).unwrap();
    matrix
        .check(&guanaco_models::open(samples().join(QUANTISED)).unwrap())
        .unwrap();
    assert_eq!(
        (
            matrix.chunks,
            matrix.chunk_size,
            matrix.architecture.as_deref()
        ),
        (2, 32, Some("llama"))
    );
    let expected = expected("imatrix.gguf");
    assert_eq!(matrix.entries().len(), expected.as_object().unwrap().len());
    for (name, entry) in matrix.entries() {
        assert_close(
            entry.means().into_iter().take(2).map(f64::from),
            &expected[name],
        );
    }
}

/// The state in a file of version 1 cannot be trusted, so its tokens are prefilled.
#[test]
fn saved_slots() {
    assert_slots_restore(&samples(), json!(70));
    assert_slots_restore(&samples().with_file_name("v2"), Value::Null);
}

fn assert_slots_restore(folder: &Path, prefilled: Value) {
    let slots = [
        ("windowed.slot", "converted.gguf"),
        ("recurrent.slot", CONVERSION),
    ];
    for ((name, model), (other, _)) in slots.into_iter().zip(slots.into_iter().rev()) {
        let mut serve = harness::command(
            &samples().join(model),
            "-dev reference -c 256 --slot-save-path",
        );
        let (server, expected) = (
            Server::spawn(serve.arg(folder)).ready(),
            expected_in(folder, name),
        );
        let restored = server.ask("/slots/0?action=restore", &json!({"filename": name}));
        assert_eq!(
            restored["n_read"],
            fs::metadata(folder.join(name)).unwrap().len()
        );
        assert_eq!(restored["n_prefilled"], prefilled);
        server
            .post("/slots/0?action=restore", &json!({"filename": other}))
            .refusal(400, "another model");
        assert_eq!(server.get("/slots").ok()[0]["n_past"], 70);
        let reply = server.ask(NATIVE, &expected["request"]);
        assert_eq!(
            [&restored["n_restored"], &reply["timings"]["cache_n"]],
            [70, 70]
        );
        let top = reply["completion_probabilities"][0]["top_logprobs"]
            .as_array()
            .unwrap();
        assert_close(
            top.iter().map(|token| token["logprob"].as_f64().unwrap()),
            &expected["logprobs"],
        );
    }
}

/// Elsewhere Git may have checked its links out as text.
#[cfg(unix)]
#[test]
fn a_download_cache() {
    let before = guanaco_hostile::files_in(&samples());
    for (repository, path) in [("o/sample", SNAPSHOT), ("o/sample:Q8_0", CONVERSION)] {
        let mut pull = command(&samples(), &format!("pull --offline {repository}"));
        assert_eq!(
            Path::new(succeed(pull.env("LLAMA_CACHE", samples().join("cache"))).trim_end()),
            samples().join(path)
        );
    }
    assert_eq!(guanaco_hostile::files_in(&samples()), before);
    assert_model_is_whole(SNAPSHOT);
}
