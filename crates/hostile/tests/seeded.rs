//! Each parser takes its seeds, and answers a fixed series of damaged ones with a result or a
//! message.

use std::panic;

use guanaco_hostile::{self as hostile, Mutator, Target};

fn survives(target: &'static Target, inputs: u64) {
    let mutator = Mutator::new(target);
    let seeds = mutator.seeds();
    for (number, seed) in seeds.iter().enumerate() {
        assert_eq!((target.run)(seed), Ok(()), "seed {number}");
    }
    let mut accepted = 0;
    for number in 0..inputs {
        let input = mutator.mutate(&seeds[number as usize % seeds.len()], number);
        match panic::catch_unwind(|| (target.run)(&input)) {
            Ok(outcome) => accepted += u64::from(outcome.is_ok()),
            Err(_) => panic!("input {number}: {}", input.escape_ascii()),
        }
    }
    // Otherwise the damage is too slight to test the checks, or too great to test what lies behind
    // them.
    assert!(
        (inputs / 20..inputs * 19 / 20).contains(&accepted),
        "{accepted} of {inputs} were accepted"
    );
}

#[test]
fn gguf() {
    survives(&hostile::GGUF, 1000);
}

#[test]
fn checkpoint() {
    survives(&hostile::CHECKPOINT, 1000);
}

#[test]
fn tokenizer() {
    survives(&hostile::TOKENIZER, 400);
}

#[test]
fn template() {
    survives(&hostile::TEMPLATE, 500);
}

#[test]
fn tool_calls() {
    survives(&hostile::TOOL_CALLS, 5000);
}

#[test]
fn slot() {
    survives(&hostile::SLOT, 500);
}

#[test]
fn importance() {
    survives(&hostile::IMPORTANCE, 300);
}

#[test]
fn request() {
    survives(&hostile::REQUEST, 1000);
}
