//! Reuse of recurrent and windowed state, which cannot be cut back as plain attention's can.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use super::stateful_models;
use crate::serve::harness::{Server, agent_template, command};
use crate::serve::requests::{CHAT, NATIVE, count, ids, said, with};
use crate::support::fixture;

fn scored(more: Value) -> Value {
    with(
        &json!({"temperature": 0, "max_tokens": 4, "ignore_eos": true, "n_probs": 3}),
        more,
    )
}

/// Returns the number of cached tokens, having checked the log-probabilities against a cold run's.
#[track_caller]
fn reused(server: &Server, path: &str, request: &Value, pointer: &str) -> usize {
    let warm = server.ask(path, request);
    let cold = server.ask(path, &with(request, json!({"cache_prompt": false})));
    assert_eq!(cold["timings"]["cache_n"], 0);
    assert_eq!(cold.pointer(pointer).unwrap().as_array().unwrap().len(), 4);
    assert_eq!(warm.pointer(pointer), cold.pointer(pointer));
    count(&warm["timings"]["cache_n"])
}

#[test]
fn a_system_prompt_stays_cached_through_a_conversation() {
    let instructions = "Follow rule 17; skip rule 42. ".repeat(25);
    let (system, first) = (
        said("system", instructions.trim()),
        said("user", "What is rule 17?"),
    );
    let thought = with(
        &said("assistant", "A rule."),
        json!({"reasoning_content": "They ask about a rule."}),
    );
    let turn = [
        system.clone(),
        first.clone(),
        thought,
        said("user", "And rule 42?"),
    ];
    let unthought = [
        said("assistant", "A rule."),
        turn[3].clone(),
        said("assistant", "Skip it."),
        said("user", "Why?"),
    ];
    let conversations = [
        turn.to_vec(),
        turn.to_vec(),
        vec![system.clone(), said("user", "Is there a rule 5?")],
        [&turn[..2], &unthought].concat(),
    ];
    for model in stateful_models() {
        let server = Server::with_template(&model, &agent_template(), "-c 2048 --reasoning on");
        let length = server.tokenize(&instructions).len();
        assert!(length >= 600, "{length}");
        let chat = |messages: &[Value]| {
            reused(
                &server,
                CHAT,
                &scored(json!({"messages": messages})),
                "/choices/0/logprobs/content",
            )
        };
        assert_eq!(chat(&[system.clone(), first.clone()]), 0);
        for (index, messages) in conversations.iter().enumerate() {
            let cached = chat(messages);
            assert!(
                cached >= length,
                "{model:?}, conversation {index}: {cached} of {length}"
            );
        }
    }
}

fn saving_in(folder: &Path, model: &Path) -> Server {
    Server::spawn(command(model, "-np 2 --slot-save-path").arg(folder)).ready()
}

#[test]
fn a_saved_slot_survives_a_restart() {
    let (folder, file) = (
        tempfile::tempdir().unwrap(),
        json!({"filename": "slot.bin"}),
    );
    let stranger = saving_in(folder.path(), &fixture("llama"));
    for model in stateful_models() {
        let server = saving_in(folder.path(), &model);
        server.ask(
            NATIVE,
            &json!({"prompt": ids(300, 1), "n_predict": 1, "id_slot": 1}),
        );
        let saved = server.ask("/slots/1?action=save", &file);
        assert_eq!(saved["n_saved"], 300);
        assert_eq!(
            saved["n_written"],
            fs::metadata(folder.path().join("slot.bin")).unwrap().len()
        );

        drop(server);
        let server = saving_in(folder.path(), &model);
        assert_eq!(
            server.ask("/slots/0?action=restore", &file)["n_restored"],
            300
        );
        let request = scored(json!({"prompt": ids(305, 1)}));
        assert_eq!(
            reused(&server, NATIVE, &request, "/completion_probabilities"),
            300,
            "{model:?}"
        );
        stranger
            .post("/slots/0?action=restore", &file)
            .refusal(400, "model");
    }
}

#[test]
fn slot_files_are_checked_and_stay_in_their_folder() {
    let outside = tempfile::tempdir().unwrap();
    let folder = outside.path().join("slots");
    fs::create_dir(&folder).unwrap();
    let server = saving_in(&folder, &fixture("llama"));
    let act = |action: &str, name: &str| {
        server.post(
            &format!("/slots/0?action={action}"),
            &json!({"filename": name}),
        )
    };
    let request = json!({"prompt": ids(100, 1), "n_predict": 1, "id_slot": 0});
    server.ask(NATIVE, &request);
    for name in [
        "../escape",
        "..",
        "",
        "a/b",
        "a\\b",
        "a\0",
        &outside.path().join("escape").to_string_lossy(),
    ] {
        act("save", name).refusal(400, "filename");
    }
    #[cfg(unix)]
    {
        std::os::unix::fs::symlink(outside.path().join("escape"), folder.join("link")).unwrap();
        act("save", "link").refusal(400, "filename");
    }
    assert_eq!(fs::read_dir(outside.path()).unwrap().count(), 1);

    act("save", "good").ok();
    let mut bytes = fs::read(folder.join("good")).unwrap();
    fs::write(folder.join("short"), &bytes[..bytes.len() / 2]).unwrap();
    let middle = bytes.len() / 2;
    bytes[middle] ^= 1;
    fs::write(folder.join("flipped"), bytes).unwrap();
    for name in ["short", "flipped", "missing"] {
        act("restore", name).refusal(400, name);
    }
    act("explode", "good").refusal(400, "action");
    server
        .post("/slots/2?action=erase", &json!({}))
        .refusal(400, "id_slot");
    assert_eq!(act("erase", "").ok()["n_erased"], 100);
    assert_eq!(server.ask(NATIVE, &request)["timings"]["cache_n"], 0);
    Server::llama("")
        .post("/slots/0?action=save", &json!({"filename": "a"}))
        .refusal(501, "--slot-save-path");
}

#[test]
fn prompts_give_the_same_alone_and_together() {
    let prompts = [3, 17, 64, 130].map(|length| ids(length, length));
    for model in stateful_models() {
        let server = Server::start(&model, "--no-cache-prompt");
        let together = server.ask(NATIVE, &scored(json!({"prompt": prompts})));
        for (index, prompt) in prompts.iter().enumerate() {
            let alone =
                &server.ask(NATIVE, &scored(json!({"prompt": prompt})))["completion_probabilities"];
            assert_eq!(alone.as_array().unwrap().len(), 4);
            assert_eq!(
                &together[index]["completion_probabilities"], alone,
                "{model:?}"
            );
        }
    }
}
