//! How requests are refused, scheduled and ended.

use std::ops::ControlFlow;

use guanaco_engine::{Caching, Event, Finish, Generation, Request, Sampling, Task};
use guanaco_graph::{PAGE_TOKENS, Reference};

use crate::support::{DENSE, HYBRID, Layer, Record, WINDOW, engine, generate, run, tokens};

#[test]
fn bad_requests_are_refused_with_their_numbers() {
    let mut engine = engine(&Reference, DENSE, |limits| limits.context = 10);
    let mut refusal = |request| engine.submit(request).unwrap_err().to_string();
    assert_eq!(
        refusal(generate(tokens(1, 11), 1)),
        "the prompt has 11 tokens, but the context holds 10"
    );
    assert_eq!(refusal(generate(vec![], 1)), "the prompt is empty");
    assert!(refusal(generate(vec![1, 99], 1)).starts_with("token id 99 at position 1 is outside"));
    assert!(engine.is_idle());
}

#[test]
fn a_generation_reports_its_finish_reason() {
    let mut engine = engine(&Reference, DENSE, |limits| limits.context = 10);
    let mut ending = |request| {
        let (output, summary) = run(&mut engine, request);
        (output.tokens.len(), summary.finish)
    };
    assert_eq!(ending(generate(tokens(1, 4), 3)), (3, Finish::MaxTokens));
    assert_eq!(ending(generate(tokens(1, 4), 0)), (0, Finish::MaxTokens));
    assert_eq!(ending(generate(tokens(1, 4), 99)), (6, Finish::ContextFull));
    assert_eq!(
        ending(generate(tokens(1, 10), 99)),
        (0, Finish::ContextFull)
    );
    let sampling = Sampling {
        logit_bias: [(7, 100.0)].into(),
        ..Sampling::default()
    };
    let generation = Generation {
        sampling,
        end_tokens: vec![7],
        ..Generation::default()
    };
    assert_eq!(
        ending(Request::new(vec![1], generation.into())),
        (0, Finish::EndToken(7))
    );
}

#[test]
fn an_observer_can_mask_tokens_and_cancel() {
    let mut seen = vec![];
    let summary = engine(&Reference, DENSE, |_| {}).run(generate(tokens(1, 4), 99), |event| {
        match event {
            Event::Logits { position, logits } => {
                logits.fill(f32::NEG_INFINITY);
                logits[position] = 0.0;
            }
            Event::Token(token) => seen.push(token),
            _ => {}
        }
        if seen.len() == 3 {
            ControlFlow::Break(())
        } else {
            ControlFlow::Continue(())
        }
    });
    assert_eq!(
        (seen, summary.unwrap().finish),
        (vec![3, 4, 5], Finish::Cancelled)
    );
}

#[test]
fn decode_advances_at_every_step_of_a_long_prefill() {
    let mut engine = engine(&Reference, HYBRID, |limits| limits.max_batched_tokens = 16);
    let stream = engine.submit(generate(tokens(1, 2), 100)).unwrap();
    let mut record = Record::default();
    record.step(&mut engine);
    let long = engine.submit(generate(tokens(2, 300), 1)).unwrap();
    let mut steps = 0;
    while !record.endings.contains_key(&long) {
        record.step(&mut engine);
        steps += 1;
        assert_eq!(record.outputs[&stream].tokens.len(), steps);
    }
    assert!(steps >= 300 / 15);
}

#[test]
fn a_replay_decodes_one_token_a_step_and_leaves_the_cache_alone() {
    let mut engine = engine(&Reference, HYBRID, |_| {});
    run(&mut engine, Request::new(tokens(1, 70), Task::Prefill));
    for _ in 0..2 {
        let request = Request::new(tokens(1, 93), Task::Replay { from: 90 });
        let mut positions = vec![];
        let summary = engine.run(
            Request {
                caching: Caching::ReadOnly,
                ..request
            },
            |event| {
                match event {
                    Event::Started { .. } => {}
                    Event::Progress { position } => positions.push(position),
                    _ => panic!("nothing else was asked for"),
                }
                ControlFlow::Continue(())
            },
        );
        assert_eq!(
            (summary.unwrap().cached_tokens, positions),
            (70, vec![90, 91, 92, 93])
        );
    }
}

#[test]
fn a_sliding_window_bounds_memory() {
    let mut engine = engine(&Reference, &[Layer::Windowed], |limits| {
        limits.max_batched_tokens = 100
    });
    run(
        &mut engine,
        Request {
            caching: Caching::Off,
            ..generate(tokens(1, 2000), 200)
        },
    );
    let pages = engine.states().peak_bytes() / engine.plan().page_bytes(0);
    assert!(
        pages <= (WINDOW + 100).div_ceil(PAGE_TOKENS) + 1,
        "{pages} pages"
    );
    assert_eq!(engine.states().used_bytes(), 0);
}

#[test]
fn the_cache_evicts_the_least_recently_used() {
    let mut engine = engine(&Reference, DENSE, |limits| limits.cache.entries = 2);
    let hits = [1, 2, 1, 3, 1, 2].map(|seed| {
        run(&mut engine, generate(tokens(seed, 20), 1))
            .1
            .cached_tokens
    });
    assert_eq!(hits, [0, 0, 19, 0, 19, 0]);
}
