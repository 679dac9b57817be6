//! `serve` on the device.

use serde_json::{Value, json};

use super::device;
use crate::serve::harness::Server;
use crate::serve::requests::{NATIVE, count, ids};
use crate::support::fixture;

fn start(model: &std::path::Path) -> Server {
    let server = Server::start(model, &format!("--strict -c 512 -dev {}", device()));
    assert_eq!(server.get("/props").ok()["placement"]["device"], device());
    server
}

#[test]
#[ignore = "needs tools/with-device"]
fn a_prefix_is_reused() {
    // Recurrent state with attention, and a sliding window.
    for model in ["granitehybrid", "gemma3"] {
        let server = start(&fixture(model));
        let ask = |tokens, cached: bool| {
            let prompt = ids(tokens, 1);
            server.ask(NATIVE, &json!({"prompt": prompt, "n_predict": 1, "n_probs": 5, "temperature": 0, "cache_prompt": cached}))
        };
        ask(70, true);
        let (warm, cold) = (ask(80, true), ask(80, false));
        assert_eq!(
            [&warm, &cold].map(|reply| count(&reply["timings"]["cache_n"])),
            [70, 0],
            "{model}"
        );
        // Near ties may change places, so the five best are compared by rank.
        for rank in 0..5 {
            let score = |reply: &Value| {
                reply["completion_probabilities"][0]["top_logprobs"][rank]["logprob"]
                    .as_f64()
                    .unwrap()
            };
            assert!(
                (score(&warm) - score(&cold)).abs() < 0.02,
                "{model}: {warm} {cold}"
            );
        }
    }
}

mod real_models {
    use super::*;
    use crate::serve::cases::{GRANITE, SMOL};
    use crate::serve::requests::{CHAT, said};

    #[test]
    #[ignore = "needs tools/with-device, and downloads models"]
    fn answer_and_reuse_the_conversation() {
        for model in [&*SMOL, &*GRANITE] {
            let (server, mut messages) = (start(model), vec![said("system", "Answer briefly.")]);
            let mut earlier = 0;
            for (country, capital) in [("France", "Paris"), ("Italy", "Rome")] {
                messages.push(said("user", &format!("What is the capital of {country}?")));
                let reply = server.ask(
                    CHAT,
                    &json!({"messages": messages, "temperature": 0, "max_tokens": 10}),
                );
                let text = reply["choices"][0]["message"]["content"].as_str().unwrap();
                assert!(
                    text.contains(capital) && count(&reply["timings"]["cache_n"]) >= earlier,
                    "{model:?}: {reply}"
                );
                earlier = count(&reply["usage"]["prompt_tokens"]);
                messages.push(said("assistant", text));
            }
        }
    }
}
