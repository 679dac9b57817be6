//! Drafts save steps, and change nothing else.

use guanaco_engine::{Engine, Request, Speculation, Summary};
use guanaco_graph::Reference;

use crate::support::{
    DENSE, Output, Record, cold, engine, generate, generate_with, on_every_model, run,
    seeded_engine, tokens,
};

/// Nearly always repeats one of three tokens, so that n-grams are sometimes right.
fn repetitive(temperature: f32) -> Request {
    generate_with(tokens(1, 50), 120, |generation| {
        generation.sampling.temperature = temperature;
        generation.sampling.logit_bias = [(1, 9.0), (2, 8.0), (3, 7.0)].into();
        generation.sampling.frequency_penalty = 0.05;
    })
}

fn count_steps(engine: &mut Engine, request: Request) -> (Output, Summary, usize) {
    let (id, mut record, mut steps) = (engine.submit(request).unwrap(), Record::default(), 0);
    while !engine.is_idle() {
        record.step(engine);
        steps += 1;
    }
    (
        record.outputs.remove(&id).unwrap(),
        record.endings.remove(&id).unwrap().unwrap(),
        steps,
    )
}

#[test]
fn drafts_of_any_length_give_the_same_tokens_and_logits() {
    on_every_model(|backend, layers| {
        for request in [repetitive(0.0), repetitive(0.8)] {
            let expected = cold(backend, layers, &request);
            for (most, ngrams) in (1..=8).flat_map(|most| [(most, true), (most, false)]) {
                let mut engine =
                    engine(backend, layers, |limits| limits.cache.interval = Some(100));
                let model = (!ngrams).then(|| crate::support::engine(backend, layers, |_| {}));
                engine.speculate(Speculation {
                    ngrams,
                    model,
                    max_tokens: Some(most),
                    fixed_cost: Some(0.0),
                });
                let (output, summary) = run(&mut engine, request.clone());
                assert_eq!(output, expected);
                assert!(
                    summary.accepted_tokens < summary.drafted_tokens,
                    "{summary:?}"
                );
                assert!(summary.accepted_tokens > 0 || !ngrams, "{summary:?}");

                let next = generate(
                    [request.prompt.clone(), output.tokens, tokens(2, 3)].concat(),
                    3,
                );
                let (output, summary) = run(&mut engine, next.clone());
                assert!(summary.cached_tokens >= 160, "{summary:?}");
                assert_eq!(output, cold(backend, layers, &next));
            }
        }
    });
}

#[test]
fn accepted_drafts_save_their_steps() {
    on_every_model(|backend, layers| {
        let request = generate_with(tokens(1, 30), 41, |generation| {
            generation.sampling.temperature = 0.0
        });
        let mut engine = engine(backend, layers, |limits| {
            limits.cache.before_last_token = false
        });
        let model = Some(crate::support::engine(backend, layers, |_| {}));
        engine.speculate(Speculation {
            model,
            fixed_cost: Some(0.0),
            ..Speculation::default()
        });
        let (output, summary, steps) = count_steps(&mut engine, request.clone());
        assert_eq!(output, cold(backend, layers, &request));
        assert_eq!(
            (steps, summary.drafted_tokens, summary.accepted_tokens),
            (11, 30, 30)
        );
    });
}

#[test]
fn drafting_follows_the_acceptance_rate() {
    let adaptive = |ngrams: bool, request| {
        let mut engine = engine(&Reference, DENSE, |_| {});
        let model = (!ngrams).then(|| seeded_engine(&Reference, DENSE, 8, |_| {}));
        engine.speculate(Speculation {
            ngrams,
            model,
            fixed_cost: Some(0.25),
            ..Speculation::default()
        });
        run(&mut engine, request).1
    };
    let noise = generate_with(tokens(1, 30), 600, |generation| {
        generation.sampling.temperature = 50.0
    });
    for ngrams in [true, false] {
        let summary = adaptive(ngrams, noise.clone());
        assert!(summary.drafted_tokens < 200, "{summary:?}");
    }
    let looping = generate_with(tokens(1, 30), 300, |generation| {
        generation.sampling.logit_bias = [(1, 99.0)].into()
    });
    assert!(adaptive(true, looping).accepted_tokens > 100);
}
