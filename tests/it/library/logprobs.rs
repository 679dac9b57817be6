//! Log-probabilities.

use std::ops::ControlFlow;

use guanaco::{Message, Piece};

use super::{load, seeded};
use crate::serve::scripted::ModelFile;
use crate::support::fixture;

#[test]
fn each_token_has_its_place_in_a_distribution() {
    let (model, mut options) = (load(&fixture("llama"), None), seeded(6));
    assert_eq!(model.complete("the herd", &options).unwrap().logprobs, []);
    options.logprobs = Some(usize::MAX);
    let reply = model.complete("the herd", &options).unwrap();
    assert_eq!(reply.logprobs.len(), 6);
    for token in &reply.logprobs {
        assert!(token.top.contains(&(token.token, token.logprob)));
        assert!(token.top.is_sorted_by(|a, b| a.1 >= b.1));
        let total: f32 = token.top.iter().map(|(_, logprob)| logprob.exp()).sum();
        assert!((total - 1.0).abs() < 1e-4, "{total}");
    }
}

#[test]
fn they_are_streamed_and_include_the_end_token() {
    let model = load(&ModelFile::saying(&["One", ", two"]).path, None);
    let (mut options, mut streamed) = (seeded(9), vec![]);
    options.logprobs = Some(2);
    let reply = model.chat_streaming(&[Message::user("Count")], &options, |piece| {
        if let Piece::Logprobs(logprobs) = piece {
            streamed.push(logprobs.clone());
        }
        ControlFlow::Continue(())
    });
    assert_eq!(reply.unwrap().logprobs, streamed);
    let tokens = Vec::from_iter(streamed.iter().map(|token| token.token));
    assert_eq!(model.detokenize(&tokens).unwrap(), "One, two<eos>");
    assert!(streamed.iter().all(|token| token.top.len() == 2));
}
