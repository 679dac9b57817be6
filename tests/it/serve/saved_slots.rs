//! A saved slot continues as its tokens would if they were prefilled again.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use super::harness::{Server, command};
use super::requests::{NATIVE, ids, with};
use crate::support::fixture;

const RESTORE: &str = "/slots/0?action=restore";

fn serve(model: &Path, flags: &str, folder: &Path) -> Server {
    Server::spawn(command(model, flags).arg("--slot-save-path").arg(folder)).ready()
}

#[test]
fn a_slot_is_refused_under_settings_that_change_the_result() {
    let (folder, file) = (tempfile::tempdir().unwrap(), json!({"filename": "slot"}));
    for (case, changes) in [
        (
            "llama",
            &[
                "--override-kv llama.attention.layer_norm_rms_epsilon=float:0.05",
                "--rope-freq-base 77",
            ][..],
        ),
        (
            "qwen3moe",
            &[
                "--override-kv qwen3moe.expert_used_count=int:1",
                "-ctv q8_0",
            ],
        ),
        (
            "gemma3",
            &[
                "--override-kv gemma3.attention.scale=float:0.9",
                "--override-kv gemma3.final_logit_softcapping=float:2",
            ],
        ),
    ] {
        let server = serve(&fixture(case), "", folder.path());
        server.ask(
            NATIVE,
            &json!({"prompt": ids(40, 1), "n_predict": 1, "id_slot": 0}),
        );
        server.ask("/slots/0?action=save", &file);
        let harmless = serve(&fixture(case), "-c 128 -ub 16 -np 1", folder.path());
        assert_eq!(harmless.ask(RESTORE, &file)["n_restored"], 40);
        for change in changes {
            serve(&fixture(case), change, folder.path())
                .post(RESTORE, &file)
                .refusal(400, "other overrides");
        }
    }
}

#[test]
fn a_slot_of_version_1_continues_under_the_present_settings() {
    let samples = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/formats/v1");
    let expected: Value =
        serde_json::from_slice(&fs::read(samples.join("expected.json")).unwrap()).unwrap();
    let (request, saved_logprobs) = (
        &expected["windowed.slot"]["request"],
        &expected["windowed.slot"]["logprobs"],
    );
    let change = "--override-kv gemma3.attention.layer_norm_rms_epsilon=float:0.5";
    let server = serve(&samples.join("converted.gguf"), change, &samples);
    server.ask(RESTORE, &json!({"filename": "windowed.slot"}));

    let warm = server.ask(NATIVE, request);
    let cold = server.ask(NATIVE, &with(request, json!({"cache_prompt": false})));
    assert_eq!(
        [&warm["timings"]["cache_n"], &cold["timings"]["cache_n"]],
        [70, 0]
    );
    assert_eq!(
        warm["completion_probabilities"],
        cold["completion_probabilities"]
    );
    let best = &warm["completion_probabilities"][0]["top_logprobs"][0]["logprob"];
    assert!(
        (best.as_f64().unwrap() - saved_logprobs[0].as_f64().unwrap()).abs() > 0.01,
        "nothing has changed"
    );
}
