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

#[test]
fn as_many_conversations_stay_cached_as_were_asked_for() {
    let second_turns_cached = |name, conversations| {
        let mut options = LoadOptions::default();
        (options.threads, options.conversations) = (Some(1), conversations);
        let model = Model::load(fixture(name), &options).unwrap();
        let mut chats =
            ["alpaca ", "llama ", "vicuna "].map(|word| vec![Message::user(word.repeat(12))]);
        let turn = |chat: &mut Vec<Message>| {
            let reply = model.chat(chat, &seeded(4)).unwrap();
            let has_question = reply.cached_tokens >= model.tokenize(&chat[0].content).len();
            chat.extend([reply.into(), Message::user("and then?")]);
            has_question
        };
        assert_eq!(chats.each_mut().map(turn), [false; 3]);
        chats.each_mut().map(turn)
    };
    for name in ["mamba2", "gemma3", "llama"] {
        assert_eq!(second_turns_cached(name, Some(3)), [true; 3], "{name}");
    }
    // A prompt that is short for its sliding window takes fewer snapshots, so more may stay.
    for name in ["mamba2", "llama"] {
        assert_eq!(second_turns_cached(name, None), [false; 3], "{name}");
    }
}
