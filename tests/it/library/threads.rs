//! One model, called from several threads at once.

use std::ops::ControlFlow;
use std::thread;

use guanaco::{EmbedOptions, FinishReason, GenerateOptions, LoadOptions, Message, Model};

use super::{load, seeded};
use crate::serve::scripted::ModelFile;
use crate::support::fixture;

#[test]
fn concurrent_calls_get_what_they_would_get_alone() {
    let model = load(&fixture("qwen35"), None);
    let ask = |index: usize| {
        let text = format!("question {index} ").repeat(index + 1);
        let mut options = seeded(24);
        options.logprobs = Some(1);
        let reply = model.chat(&[Message::user(&text)], &options).unwrap();
        (
            reply.text,
            reply.logprobs,
            model.embed(&[text], &EmbedOptions::default()).unwrap(),
        )
    };
    let together = thread::scope(|scope| {
        let threads = Vec::from_iter((0..8).map(|index| scope.spawn(move || ask(index))));
        Vec::from_iter(threads.into_iter().map(|thread| thread.join().unwrap()))
    });
    assert_eq!(together, Vec::from_iter((0..8).map(ask)));
}

#[test]
fn a_call_is_served_while_another_is_in_progress() {
    let mut contents = guanaco_models::open(fixture("llama")).unwrap();
    let end: u32 = contents
        .metadata
        .required("tokenizer.ggml.eos_token_id")
        .unwrap();
    contents
        .metadata
        .set("tokenizer.ggml.suppress_tokens", vec![end as i32]);
    let model = load(&ModelFile::new(&contents).path, Some(1_000_000));
    let mut other = None;
    let endless = model.complete_streaming("Once", &GenerateOptions::default(), |_| {
        let clone = model.clone();
        other = Some(
            thread::spawn(move || clone.complete("Twice", &seeded(5)).unwrap())
                .join()
                .unwrap(),
        );
        ControlFlow::Break(())
    });
    assert_eq!(endless.unwrap().finish_reason, FinishReason::Cancelled);
    assert_eq!(other.unwrap().generated_tokens, 5);
}

/// Three conversations each have a turn, and the last has `more` more. Returns whether each then
/// finds its question in the cache.
fn questions_cached(name: &str, conversations: Option<usize>, more: usize) -> [bool; 3] {
    let mut options = LoadOptions::default();
    (options.threads, options.conversations) = (Some(1), conversations);
    let model = Model::load(fixture(name), &options).unwrap();
    let mut chats =
        ["alpaca ", "llama ", "vicuna "].map(|word| vec![Message::user(word.repeat(12))]);
    let turn = |chat: &mut Vec<Message>| {
        let reply = model.chat(chat, &seeded(4)).unwrap();
        let has_question = reply.cached_tokens >= model.tokenize(&chat[0].content).len();
        // A reply comes back changed when the template drops its reasoning.
        chat.extend([Message::assistant("so"), Message::user("and then?")]);
        has_question
    };
    assert_eq!(chats.each_mut().map(turn), [false; 3]);
    for _ in 0..more {
        assert!(turn(&mut chats[2]), "{name}");
    }
    chats.each_mut().map(turn)
}

#[test]
fn as_many_conversations_stay_cached_as_were_asked_for() {
    for name in ["mamba2", "gemma3", "llama"] {
        for more in [0, 10] {
            assert_eq!(
                questions_cached(name, Some(3), more),
                [true; 3],
                "{name} {more}"
            );
        }
    }
}

#[test]
fn by_default_an_old_conversation_is_evicted() {
    for name in ["mamba2", "llama"] {
        assert!(!questions_cached(name, None, 0)[0], "{name}");
    }
}
