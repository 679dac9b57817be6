//! One chat gives the same prompts, cache hits and replies through the library, `run` and the
//! server.

use std::io::{Seek, Write};
use std::path::Path;

use guanaco::Message;
use serde_json::json;

use super::{load, seeded, with_template};
use crate::serve::harness::Server;
use crate::serve::requests::{CHAT, count, said};
use crate::support::{fixture, guanaco};

const SYSTEM: &str = "You herd guanacos on a wide and windy plain, far from any town.";
const QUESTIONS: [&str; 3] = [
    "Where does the herd sleep when the nights turn long and cold?",
    "And where does it drink, when all of the streams have frozen?",
    "Thank you.",
];
const MAX_TOKENS: usize = 90;

/// The second changes a question once another follows, so that the cache serves only what precedes
/// it.
const TEMPLATES: [&str; 2] = [
    "{% for m in messages %}{{ m.role }}: {{ m.content }}<eos>{% endfor %}assistant:",
    "{% for m in messages %}{{ m.role }}: {{ m.content }}{{ ' Be brief.' if loop.last }}<eos>{% endfor %}assistant:",
];

/// What all three report of a turn.
#[derive(Debug, PartialEq)]
struct Counts {
    prompt: usize,
    cached: usize,
    generated: usize,
}

#[derive(Default)]
struct Chat {
    counts: Vec<Counts>,
    /// Each ends a line.
    replies: String,
    /// The tokens of all prompts, which the library does not show.
    prompts: Vec<u32>,
    /// Of all generated tokens, which `run` does not show. They depend on every token of the
    /// prompt.
    logprobs: Vec<(u32, f32)>,
}

fn through_the_library(path: &Path) -> Chat {
    let (model, mut options) = (load(path, None), seeded(MAX_TOKENS));
    options.logprobs = Some(0);
    let (mut chat, mut messages) = (Chat::default(), vec![Message::system(SYSTEM)]);
    for question in QUESTIONS {
        messages.push(Message::user(question));
        let reply = model.chat(&messages, &options).unwrap();
        let (prompt, cached, generated) = (
            reply.prompt_tokens,
            reply.cached_tokens,
            reply.generated_tokens,
        );
        chat.counts.push(Counts {
            prompt,
            cached,
            generated,
        });
        chat.replies.extend([&reply.text, "\n"]);
        chat.logprobs.extend(
            reply
                .logprobs
                .iter()
                .map(|token| (token.token, token.logprob)),
        );
        messages.push(reply.into());
    }
    chat
}

fn through_run(path: &Path) -> Chat {
    let mut input = tempfile::tempfile().unwrap();
    writeln!(input, "{}", QUESTIONS.join("\n"))
        .and_then(|()| input.rewind())
        .unwrap();
    let flags = format!("run -t 1 --seed 1 -n {MAX_TOKENS} --verbose-prompt -m");
    let output = guanaco()
        .args(flags.split(' '))
        .arg(path)
        .args(["-sys", SYSTEM])
        .stdin(input)
        .output()
        .unwrap();
    let log = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.success(), "{log}");
    let counts = |line: &str| {
        let after = |label| line.split_once(label)?.1.split(' ').next()?.parse().ok();
        Some(Counts {
            prompt: after("[prompt: ")?,
            cached: after(" (")?,
            generated: after("reply: ")?,
        })
    };
    Chat {
        counts: log.lines().filter_map(counts).collect(),
        replies: String::from_utf8(output.stdout).unwrap(),
        prompts: log
            .lines()
            .filter_map(|line| line.split_whitespace().next()?.parse().ok())
            .collect(),
        logprobs: vec![],
    }
}

fn through_the_server(path: &Path) -> Chat {
    let server = Server::start(path, "");
    let (mut chat, mut messages) = (Chat::default(), vec![said("system", SYSTEM)]);
    for question in QUESTIONS {
        messages.push(said("user", question));
        let request =
            json!({"messages": messages, "seed": 1, "max_tokens": MAX_TOKENS, "logprobs": true});
        chat.prompts.extend(
            server.tokenize(
                server.ask("/apply-template", &request)["prompt"]
                    .as_str()
                    .unwrap(),
            ),
        );
        let reply = server.ask(CHAT, &request);
        let (choice, usage) = (&reply["choices"][0], &reply["usage"]);
        chat.counts.push(Counts {
            prompt: count(&usage["prompt_tokens"]),
            cached: count(&usage["prompt_tokens_details"]["cached_tokens"]),
            generated: count(&usage["completion_tokens"]),
        });
        chat.replies
            .extend([choice["message"]["content"].as_str().unwrap(), "\n"]);
        for token in choice["logprobs"]["content"].as_array().unwrap() {
            chat.logprobs.push((
                count(&token["id"]) as u32,
                token["logprob"].as_f64().unwrap() as f32,
            ));
        }
        messages.push(choice["message"].clone());
    }
    chat
}

/// Recurrent and sliding-window state can be resumed only from a snapshot, so for those models the
/// cached counts show where the snapshots were taken.
#[test]
fn a_chat_is_the_same_through_the_library_run_and_the_server() {
    for name in ["mamba2", "gemma3", "llama"] {
        for template in TEMPLATES {
            let file = with_template(guanaco_models::open(fixture(name)).unwrap(), template);
            let [library, run, server] = [through_the_library, through_run, through_the_server]
                .map(|through| through(&file.path));
            let case = format!("{name} with {template}");
            for other in [&library, &run] {
                assert_eq!(
                    (&other.counts, &other.replies),
                    (&server.counts, &server.replies),
                    "{case}"
                );
            }
            assert_eq!(run.prompts, server.prompts, "{case}");
            assert_eq!(library.logprobs, server.logprobs, "{case}");
            let cached = Vec::from_iter(server.counts.iter().map(|turn| turn.cached));
            assert!(
                cached.len() == 3 && cached.is_sorted_by(|a, b| a < b),
                "{case}: {cached:?}"
            );
        }
    }
}
