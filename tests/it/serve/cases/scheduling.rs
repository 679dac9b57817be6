//! Requests that share the model's steps.

use std::collections::HashSet;
use std::path::Path;

use serde_json::{Value, json};

use super::stateful_models;
use crate::serve::harness::{Server, command, wait_until};
use crate::serve::requests::{CHAT, NATIVE, VAST_CONTEXT, count, endless, ids, question, with};

fn tokens_of(events: impl Iterator<Item = Value>) -> Vec<usize> {
    events
        .flat_map(|event| {
            event["tokens"]
                .as_array()
                .unwrap()
                .iter()
                .map(count)
                .collect::<Vec<_>>()
        })
        .collect()
}

pub fn staggered_copies_give_one_output(model: &Path) {
    let request = with(
        &question("The three largest cities of Spain are"),
        json!({"max_tokens": 12, "ignore_eos": true}),
    );
    let mut outputs = HashSet::new();
    for step_tokens in [1, 7, 512] {
        let server = Server::start(model, &format!("-np 8 -ub {step_tokens}"));
        for is_cached in [false, true] {
            // Each copy is sent once the one before has its first token.
            let start = |_| {
                let mut events = server
                    .stream(NATIVE, &with(&request, json!({"cache_prompt": is_cached})))
                    .peekable();
                events.peek();
                events
            };
            let copies: Vec<_> = (0..8).map(start).collect();
            outputs.extend(copies.into_iter().map(tokens_of));
        }
        assert!(count(&server.ask(NATIVE, &request)["timings"]["cache_n"]) > 0);
    }
    assert_eq!(
        outputs.iter().map(Vec::len).collect::<Vec<_>>(),
        [12],
        "{outputs:?}"
    );
}

pub fn drafts_change_no_token(model: &Path) {
    let text = "Repeat this list three times: red, green, blue, black.\nred, green, blue, black.\nred, green, pink";
    let request = with(
        &question(text),
        json!({"max_tokens": 60, "ignore_eos": true, "return_tokens": true, "frequency_penalty": 0.2}),
    );
    let plain = Server::start(model, "").ask(NATIVE, &request);
    assert!(plain["timings"]["draft_n"].is_null());
    let (mut drafted, mut accepted) = (0, 0);
    for length in 1..=8 {
        // A model that drafts for itself is right, unless a penalty that it does not know of steps
        // in.
        let flags = format!("--spec-draft-always --spec-draft-n-max {length}");
        let mut by_model = command(model, &format!("{flags} -md"));
        let mut by_lookup = command(model, &format!("{flags} --spec-type ngram-simple"));
        for command in [by_model.arg(model), &mut by_lookup] {
            let reply = Server::spawn(command).ready().ask(NATIVE, &request);
            assert_eq!(reply["tokens"], plain["tokens"], "{command:?}");
            drafted += reply["timings"]["draft_n"].as_u64().unwrap_or(0);
            accepted += reply["timings"]["draft_n_accepted"].as_u64().unwrap_or(0);
        }
    }
    assert!(
        0 < accepted && accepted < drafted,
        "{model:?}: {accepted} of {drafted}"
    );
}

#[test]
fn drafts_change_no_token_of_a_stateful_model() {
    stateful_models().for_each(|model| drafts_change_no_token(&model));
}

pub fn a_stream_advances_in_every_step_of_a_long_prompt(model: &Path) {
    let server = Server::start(model, &format!("--metrics {VAST_CONTEXT}"));
    let mut stream = server.stream(NATIVE, &endless());
    stream.next().unwrap();
    let long = json!({"prompt": ids(6000, 1), "n_predict": 1, "return_progress": true});
    let progress = server
        .stream(NATIVE, &long)
        .filter_map(|event| event["prompt_progress"]["processed"].as_u64());
    let positions: Vec<_> = progress.collect();
    assert_eq!((positions[0], positions.last()), (0, Some(&6000)));
    assert!(
        positions.windows(2).all(|pair| pair[1] - pair[0] <= 512),
        "{positions:?}"
    );

    assert_eq!(server.metric("requests_processing"), 1);
    drop(stream);
    server.wait_for_metric("requests_processing", 0);
    assert_eq!(
        server.metric("tokens_predicted_total"),
        server.metric("n_decode_total") + 1
    );
}

pub fn a_client_that_leaves_frees_its_work(model: &Path) {
    let server = Server::start(
        model,
        &format!("-np 1 -ub 32 --metrics --no-cache-prompt {VAST_CONTEXT}"),
    );
    let bystander = question("Name a colour.");
    let expected = server.ask(CHAT, &bystander)["choices"].take();
    let generated = || {
        server.get("/slots").ok()[0]["next_token"][0]["n_decoded"]
            .as_u64()
            .unwrap_or(0)
    };
    for is_streamed in [false, true] {
        let begin =
            |request: &Value| server.begin(NATIVE, &with(request, json!({"stream": is_streamed})));
        for is_reading in [false, true] {
            let read_before = server.metric("prompt_tokens_total");
            let running = begin(&if is_reading {
                json!({"prompt": ids(500_000, 1)})
            } else {
                endless()
            });
            server.wait_for_metric("requests_processing", 1);
            wait_until("the reply has begun", || is_reading || generated() > 0);

            let queued = begin(&endless());
            server.wait_for_metric("requests_deferred", 1);
            drop(queued);
            server.wait_for_metric("requests_deferred", 0);

            std::thread::scope(|scope| {
                let waiting = scope.spawn(|| server.ask(CHAT, &bystander));
                server.wait_for_metric("requests_deferred", 1);
                drop(running);
                assert_eq!(waiting.join().unwrap()["choices"], expected);
            });
            assert_eq!(server.metric("requests_processing"), 0);
            assert!(server.metric("prompt_tokens_total") - read_before < 500_000);
        }
    }
}
