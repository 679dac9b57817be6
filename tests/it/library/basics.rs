//! Text, streaming, the cache and errors.

use std::ops::ControlFlow;

use guanaco::{ErrorKind, FinishReason, LoadOptions, Message, Model};

use super::{load, seeded};
use crate::generation::every_fixture;
use crate::support::fixture;

/// Random weights write bytes that are not text, so these replies never tokenise as they were
/// generated.
#[test]
fn a_second_turn_never_prefills_the_first_again() {
    let question = "a long question ".repeat(12);
    for folder in every_fixture() {
        let model = load(&folder, None);
        let mut messages = vec![Message::user(&question)];
        let first = model.chat(&messages, &seeded(80)).unwrap();
        messages.extend([Message::assistant(first.text), Message::user("and then?")]);
        let second = model.chat(&messages, &seeded(8)).unwrap();
        assert!(
            second.cached_tokens >= model.tokenize(&question).len(),
            "{}: {second:?}",
            folder.display()
        );
        assert_eq!(
            second.text,
            load(&folder, None)
                .chat(&messages, &seeded(8))
                .unwrap()
                .text
        );
    }
}

#[test]
fn streamed_pieces_add_up_and_stop_strings_cut() {
    let model = load(&fixture("llama"), None);
    let whole = model.complete("the herd", &seeded(30)).unwrap();
    let stop: String = whole.text.chars().skip(5).take(3).collect();
    let (mut options, mut streamed) = (seeded(30), String::new());
    options.stop = vec![stop.clone()];
    let cut = model.complete_streaming("the herd", &options, |text| {
        streamed.push_str(text);
        ControlFlow::Continue(())
    });
    let cut = cut.unwrap();
    assert_eq!(
        (cut.text.as_str(), cut.finish_reason),
        (streamed.as_str(), FinishReason::Stop)
    );
    assert_eq!(cut.text, whole.text.split_once(&stop).unwrap().0);

    let cancelled = model
        .complete_streaming("the herd", &seeded(30), |_| ControlFlow::Break(()))
        .unwrap();
    assert_eq!(cancelled.finish_reason, FinishReason::Cancelled);
    assert!(!cancelled.text.is_empty() && whole.text.starts_with(&cancelled.text));
}

#[test]
fn errors_have_kinds_and_leave_the_model_usable() {
    let mut options = LoadOptions::default();
    assert_eq!(
        Model::load("no-such.gguf", &options).unwrap_err().kind(),
        ErrorKind::Model
    );
    options.device = Some("abacus".into());
    assert_eq!(
        Model::load(fixture("llama"), &options).unwrap_err().kind(),
        ErrorKind::Device
    );

    let model = load(&fixture("llama"), Some(8));
    assert_eq!(
        model
            .complete(&"x".repeat(50), &seeded(1))
            .unwrap_err()
            .kind(),
        ErrorKind::PromptTooLong
    );
    assert_eq!(
        model.chat(&[], &seeded(1)).unwrap_err().kind(),
        ErrorKind::InvalidInput
    );
    assert_eq!(
        model.detokenize(&[9999]).unwrap_err().kind(),
        ErrorKind::InvalidInput
    );
    let reply = model.complete("x", &seeded(99)).unwrap();
    assert_eq!(
        (
            reply.prompt_tokens + reply.generated_tokens,
            reply.finish_reason
        ),
        (8, FinishReason::Length)
    );
}

#[test]
fn text_survives_tokenizing_on_another_thread() {
    let model = load(&fixture("llama"), None);
    let round_trip =
        std::thread::spawn(move || model.detokenize(&model.tokenize("ñandú <eos>")).unwrap());
    assert_eq!(round_trip.join().unwrap(), "ñandú <eos>");
}
