//! Encoding within a limit.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use guanaco_tokenizer::{Exceeded, Limit};

use crate::fixture::{Case, FIXTURE};
use crate::{PLAIN, SPECIAL};

fn at_most(tokens: usize) -> Limit {
    Limit {
        tokens,
        cancelled: None,
    }
}

#[test]
fn a_text_fits_to_the_token_and_is_counted_if_it_does_not() {
    for case in &FIXTURE.cases {
        let tokenizer = case.load();
        for (text, ids) in FIXTURE
            .texts
            .iter()
            .zip(&case.ids)
            .filter(|(_, ids)| !ids.is_empty())
        {
            assert_eq!(
                tokenizer
                    .encode_within(text, SPECIAL, &at_most(ids.len()))
                    .as_ref(),
                Ok(ids)
            );
            for tokens in [0, ids.len() - 1] {
                let refusal = tokenizer.encode_within(text, SPECIAL, &at_most(tokens));
                assert_eq!(
                    refusal,
                    Err(Exceeded {
                        at_least: ids.len()
                    }),
                    "{}",
                    case.name
                );
            }
        }
    }
}

/// The count shows where the work stopped.
#[test]
fn a_far_longer_text_is_refused_just_past_the_limit() {
    for name in ["gpt-2", "qwen2", "gemma4"] {
        let tokenizer = Case::named(name).load();
        for unit in [" ", "a", "word ", "e\u{301}", "▁", "<s>"] {
            let text = unit.repeat(1_200_000 / unit.len());
            let limit = at_most(100);
            for refusal in [
                tokenizer.encode_within(&text, SPECIAL, &limit),
                tokenizer
                    .query("query", &limit)
                    .unwrap()
                    .with(&text, &limit),
                tokenizer.encode_with_literals_within(&text, &[0], &limit),
            ] {
                assert_eq!(
                    refusal,
                    Err(Exceeded { at_least: 101 }),
                    "{name} on {unit:?}"
                );
            }
        }
    }
}

#[test]
fn unigram_refuses_a_far_longer_text_even_if_it_is_one_word() {
    let tokenizer = Case::named("unigram").load();
    for unit in ["a", "word ", "日"] {
        let text = unit.repeat(1_200_000 / unit.len());
        let refusal = tokenizer.encode_within(&text, SPECIAL, &at_most(100));
        assert!(
            (101..200).contains(&refusal.unwrap_err().at_least),
            "{unit}"
        );
    }
}

#[test]
fn a_long_text_that_shrinks_still_fits() {
    let long = "\u{10FFFD}".repeat(300_000);
    let mut shrunk = 0;
    for case in FIXTURE.cases.iter().filter(|case| case.pre.is_none()) {
        let tokenizer = case.load();
        let ids = tokenizer.encode(&long[..400], PLAIN);
        if ids.len() < 4 {
            assert_eq!(
                tokenizer.encode_within(&long, PLAIN, &at_most(ids.len())),
                Ok(ids),
                "{}",
                case.name
            );
            shrunk += 1;
        }
    }
    assert!(shrunk > 0);
}

#[test]
fn cancelling_stops_before_the_first_word() {
    let limit = Limit {
        cancelled: Some(Arc::new(AtomicBool::new(true))),
        ..Limit::default()
    };
    for case in &FIXTURE.cases {
        let refusal = case.load().encode_within("one two three", PLAIN, &limit);
        assert_eq!(refusal, Err(Exceeded { at_least: 0 }), "{}", case.name);
    }
}
