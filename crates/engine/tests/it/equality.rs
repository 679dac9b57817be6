//! However the engine arranges the work, a request gives the same bits as it does alone and cold.

use guanaco_engine::{CacheOptions, Request, RequestError, Speculation, Task};
use guanaco_graph::Stage;
use proptest::prelude::*;

use crate::support::{
    Layer, MODELS, NAN_TOKEN, Record, backends, cold, engine, generate, on_every_model, run, tokens,
};

#[test]
fn chunked_prefill_changes_nothing() {
    on_every_model(|backend, layers| {
        let request = Request {
            logits_from: Some(0),
            ..Request::new(tokens(1, 150), Task::Prefill)
        };
        let expected = cold(backend, layers, &request);
        assert!(expected.logits.iter().map(|row| row.0).eq(0..150));
        for (max_batched_tokens, max_logit_rows) in [(1, 1), (7, 512), (96, 512), (96, 5)] {
            let mut engine = engine(backend, layers, |limits| {
                (limits.max_batched_tokens, limits.max_logit_rows) =
                    (max_batched_tokens, max_logit_rows);
            });
            assert_eq!(run(&mut engine, request.clone()).0, expected);
        }
    });
}

#[test]
fn sequences_of_different_lengths_are_batched_together() {
    on_every_model(|backend, layers| {
        let mut engine = engine(backend, layers, |limits| limits.max_batched_tokens = 50);
        let requests = [3, 17, 64, 130].map(|count| generate(tokens(count as u64, count), 12));
        let ids = requests
            .clone()
            .map(|request| engine.submit(request).unwrap());
        let mut record = Record::default();
        record.step(&mut engine);
        assert_eq!(record.outputs.len(), 3);
        record.drain(&mut engine);
        for (id, request) in ids.iter().zip(&requests) {
            assert_eq!(record.outputs[id], cold(backend, layers, request));
        }
    });
}

#[test]
fn a_conversation_is_never_prefilled_twice() {
    on_every_model(|backend, layers| {
        let mut engine = engine(backend, layers, |_| {});
        let mut ask = |prompt: &[&[u32]], snapshots: &[usize], at_least: usize| {
            let request = Request {
                snapshots: snapshots.into(),
                ..generate(prompt.concat(), 70)
            };
            let (output, summary) = run(&mut engine, request.clone());
            assert_eq!(output, cold(backend, layers, &request));
            assert!(summary.cached_tokens >= at_least, "{summary:?}");
            output.tokens
        };
        let (system, question, next) = (tokens(1, 200), tokens(2, 100), tokens(3, 9));
        let reply = ask(&[&system, &question], &[200, 296], 0);
        ask(&[&system, &question, &reply, &next], &[], 369);
        ask(&[&system, &question], &[], 299);
        ask(&[&system, &next], &[], 200);
        // The template has dropped the end of the generation prompt, and the start of the reply.
        ask(&[&system, &question[..96], &reply[30..], &next], &[], 296);
    });
}

#[test]
fn a_change_inside_a_long_prompt_resumes_from_an_interval() {
    on_every_model(|backend, layers| {
        let mut engine = engine(backend, layers, |limits| limits.cache.interval = Some(100));
        run(&mut engine, generate(tokens(1, 400), 1));
        let request = generate([tokens(1, 230), tokens(2, 5)].concat(), 3);
        let (output, summary) = run(&mut engine, request.clone());
        assert_eq!(output, cold(backend, layers, &request));
        assert!(summary.cached_tokens >= 200);
    });
}

#[test]
fn one_conversation_holds_no_more_than_two_snapshots() {
    on_every_model(|backend, layers| {
        let mut engine = engine(backend, layers, |limits| {
            limits.cache = CacheOptions::MINIMAL
        });
        let mut history = vec![];
        let mut read = 0;
        for turn in 0..6 {
            history.extend(tokens(turn, 70));
            let request = Request {
                snapshots: vec![history.len() - 3],
                ..generate(history.clone(), 20)
            };
            let (output, summary) = run(&mut engine, request);
            assert!(summary.cached_tokens >= read);
            read = history.len() - 3;
            history.extend(&output.tokens[turn as usize % 2..]);
        }
        let mut bare = crate::support::engine(backend, layers, |limits| limits.cache.entries = 1);
        run(&mut bare, Request::new(history, Task::Prefill));
        assert!(engine.states().used_bytes() <= 2 * bare.states().used_bytes());
    });
}

#[test]
fn preempted_requests_resume_where_they_were() {
    on_every_model(|backend, layers| {
        let requests = [1, 2, 3].map(|seed| generate(tokens(seed, 20), 200));
        let mut alone = engine(backend, layers, |limits| limits.cache.entries = 0);
        run(&mut alone, requests[0].clone());
        let budget = alone.states().peak_bytes() * 3 / 2;

        let mut engine = engine(backend, layers, |limits| limits.state_bytes = budget);
        let ids = requests
            .clone()
            .map(|request| engine.submit(request).unwrap());
        let (mut record, mut preempted) = (Record::default(), false);
        while !engine.is_idle() {
            let waiting = engine.waiting();
            record.step(&mut engine);
            preempted |= engine.waiting() > waiting;
            assert!(engine.states().used_bytes() <= budget);
        }
        // Recurrent state never grows, so there the later requests simply queue.
        assert_eq!(preempted, !matches!(layers, [Layer::Recurrent]));
        for (id, request) in ids.iter().zip(&requests) {
            assert_eq!(record.outputs[id], cold(backend, layers, request));
        }
    });
}

#[test]
fn snapshots_leave_a_long_prompt_the_memory_that_it_needs() {
    on_every_model(|backend, layers| {
        let max_batched_tokens = 16;
        let roomy = engine(backend, layers, |_| {});
        let budget =
            3 * roomy
                .states()
                .bytes_needed(&roomy.states().empty(), 400, max_batched_tokens);
        let mut engine = engine(backend, layers, |limits| {
            (
                limits.state_bytes,
                limits.context,
                limits.max_batched_tokens,
            ) = (budget, 400, max_batched_tokens);
        });
        for (seed, length) in (0..40).map(|seed| (seed, 5)).chain([(40, 390), (41, 5)]) {
            let request = generate(tokens(seed, length), 2);
            assert_eq!(
                run(&mut engine, request.clone()).0,
                cold(backend, layers, &request)
            );
            assert!(
                engine.states().peak_bytes() <= budget,
                "after request {seed}"
            );
        }
    });
}

#[test]
fn a_nan_fails_only_its_request() {
    on_every_model(|backend, layers| {
        let mut engine = engine(backend, layers, |_| {});
        let poisoned = generate([tokens(1, 5), vec![NAN_TOKEN], tokens(2, 30)].concat(), 4);
        let sound = generate(tokens(3, 10), 4);
        for _ in 0..2 {
            let ids = [&poisoned, &sound].map(|request| engine.submit(request.clone()).unwrap());
            let mut record = Record::default();
            record.drain(&mut engine);
            assert!(matches!(
                record.endings[&ids[0]],
                Err(RequestError::NonFinite {
                    stage: Stage::Embedding
                })
            ));
            assert!(record.outputs[&ids[0]].tokens.is_empty());
            assert_eq!(record.outputs[&ids[1]], cold(backend, layers, &sound));
        }
        // This one is given the pages and the recurrent state that the failure left dirty.
        let request = generate(tokens(1, 3), 4);
        let (output, summary) = run(&mut engine, request.clone());
        assert_eq!(
            (output, summary.cached_tokens),
            (cold(backend, layers, &request), 0)
        );
    });
}

proptest! {
    #![proptest_config(crate::cases(80))]

    #[test]
    fn any_traffic_under_any_limits(
        model in 0..MODELS.len(),
        (max_batched_tokens, sequences, entries) in (1..90usize, 1..5usize, 0..6usize),
        (state_bytes, cache_bytes) in (0..40_000usize, 0..30_000usize),
        (longest_draft, has_slots) in (0..5usize, any::<bool>()),
        arrivals in prop::collection::vec((0..150usize, 1..40usize, 0..70usize, 0..8usize, 0..5u8), 1..7),
    ) {
        for backend in backends() {
            let mut engine = engine(backend.as_ref(), MODELS[model], |limits| {
                (limits.max_batched_tokens, limits.max_sequences) = (max_batched_tokens, sequences);
                limits.state_bytes = state_bytes;
                (limits.cache.bytes, limits.cache.entries) = (cache_bytes, entries);
                limits.cache.interval = Some(50);
            });
            if has_slots {
                engine.set_slots(sequences);
            }
            let drafter = Some(crate::support::engine(backend.as_ref(), MODELS[model], |_| {}));
            let max_tokens = Some(longest_draft);
            engine.speculate(Speculation { ngrams: true, model: drafter, max_tokens, fixed_cost: Some(0.0) });
            let (mut record, mut kept) = (Record::default(), vec![]);
            for &(shared, own, reply, pause, luck) in &arrivals {
                let prompt = [tokens(0, shared), tokens(own as u64, own)].concat();
                let request = match luck {
                    4 => Request::new(prompt, Task::Embed { from: shared }),
                    _ => Request { snapshots: vec![shared], ..generate(prompt, reply) },
                };
                let id = engine.submit(request.clone()).unwrap();
                (0..pause).for_each(|_| record.step(&mut engine));
                if luck > 0 || engine.cancel(id).is_none() {
                    kept.push((id, request));
                }
            }
            record.drain(&mut engine);
            prop_assert_eq!(record.endings.len(), kept.len());
            for (id, request) in &kept {
                prop_assert!(record.endings[id].is_ok());
                prop_assert_eq!(&record.outputs[id], &cold(backend.as_ref(), MODELS[model], request));
            }
            prop_assert!(has_slots || engine.states().used_bytes() <= cache_bytes);
            engine.clear_cache();
            prop_assert_eq!(engine.states().used_bytes(), 0);
        }
    }
}
