//! What requests share, and what the engine holds on to.

use guanaco_engine::{Request, Task};
use guanaco_graph::Reference;

use crate::support::{DENSE, HYBRID, Record, cold, engine, generate, on_every_model, run, tokens};

#[test]
fn requests_that_arrive_together_prefill_their_common_prefix_once() {
    on_every_model(|backend, layers| {
        let mut engine = engine(backend, layers, |limits| limits.max_batched_tokens = 64);
        let system = tokens(1, 150);
        let requests =
            [2, 2, 2, 3].map(|seed| generate([&system[..], &tokens(seed, 30)].concat(), 5));
        let ids = requests
            .clone()
            .map(|request| engine.submit(request).unwrap());
        let mut record = Record::default();
        record.drain(&mut engine);
        let cached = ids.map(|id| record.endings[&id].as_ref().unwrap().cached_tokens);
        assert_eq!(cached[..3], [0, 179, 179]);
        for (id, request) in ids.iter().zip(&requests) {
            assert_eq!(record.outputs[id], cold(backend, layers, request));
        }
    });
}

#[test]
fn the_position_where_two_prompts_diverge_gets_a_snapshot() {
    let mut engine = engine(&Reference, HYBRID, |_| {});
    let hits = [2, 3, 4].map(|seed| {
        let prompt = [tokens(1, 100), vec![seed as u32], tokens(seed, 30)].concat();
        run(&mut engine, generate(prompt, 1)).1.cached_tokens
    });
    assert_eq!(hits, [0, 0, 100]);
}

#[test]
fn a_long_history_takes_few_steps() {
    let mut engine = engine(&Reference, HYBRID, |_| {});
    engine
        .submit(Request {
            snapshots: (1..100).map(|turn| 4 * turn).collect(),
            ..generate(tokens(1, 400), 1)
        })
        .unwrap();
    let mut record = Record::default();
    (0..8).for_each(|_| record.step(&mut engine));
    assert!(engine.is_idle());
}

#[test]
fn staggered_identical_requests_give_the_same_output() {
    on_every_model(|backend, layers| {
        let request = generate(tokens(1, 40), 12);
        let expected = cold(backend, layers, &request);
        for max_batched_tokens in [1, 7, 512] {
            let mut engine = engine(backend, layers, |limits| {
                limits.max_batched_tokens = max_batched_tokens
            });
            let mut record = Record::default();
            for _ in 0..2 {
                for _ in 0..8 {
                    engine.submit(request.clone()).unwrap();
                    (0..2).for_each(|_| record.step(&mut engine));
                }
                record.drain(&mut engine);
            }
            assert_eq!(
                record
                    .outputs
                    .values()
                    .filter(|&output| *output == expected)
                    .count(),
                16
            );
        }
    });
}

#[test]
fn a_request_can_be_cancelled_in_any_phase() {
    on_every_model(|backend, layers| {
        let survivor = generate(tokens(2, 20), 6);
        for (steps, victim) in [(0, 0), (2, 0), (6, 0), (2, 1)] {
            let mut engine = engine(backend, layers, |limits| limits.max_batched_tokens = 16);
            engine.set_slots(1);
            let ids = [0, 1].map(|_| engine.submit(generate(tokens(1, 50), 9)).unwrap());
            let last = engine.submit(survivor.clone()).unwrap();
            let mut record = Record::default();
            (0..steps).for_each(|_| record.step(&mut engine));
            let generated = engine.cancel(ids[victim]).unwrap().generated_tokens;
            assert_eq!(generated > 0, steps == 6);
            record.drain(&mut engine);
            assert_eq!(
                record
                    .outputs
                    .get(&ids[victim])
                    .map_or(0, |output| output.tokens.len()),
                generated
            );
            assert_eq!(record.endings.len(), 2);
            assert_eq!(record.outputs[&last], cold(backend, layers, &survivor));
        }
    });
}

#[test]
fn embeddings_need_no_slot_and_alternate_with_decode() {
    // A snapshot before the last token would cost each prompt a step.
    let mut engine = engine(&Reference, HYBRID, |limits| {
        (limits.max_batched_tokens, limits.cache.before_last_token) = (16, false)
    });
    engine.set_slots(1);
    let [stream, _queued] =
        [1, 2].map(|seed| engine.submit(generate(tokens(seed, 2), 100)).unwrap());
    let request = Request::new(tokens(3, 80), Task::Embed { from: 0 });
    let embedding = engine.submit(request.clone()).unwrap();
    let mut record = Record::default();
    (0..10).for_each(|_| record.step(&mut engine));
    assert_eq!(record.outputs[&stream].tokens.len(), 5);
    assert_eq!(
        record.outputs[&embedding],
        cold(&Reference, HYBRID, &request)
    );
}

#[test]
fn a_short_prompt_does_not_wait_for_long_ones() {
    on_every_model(|backend, layers| {
        let mut engine = engine(backend, layers, |limits| limits.max_batched_tokens = 16);
        let requests =
            [(1, 300), (2, 300), (3, 20)].map(|(seed, count)| generate(tokens(seed, count), 3));
        let ids = requests
            .clone()
            .map(|request| engine.submit(request).unwrap());
        let mut record = Record::default();
        (0..10).for_each(|_| record.step(&mut engine));
        assert_eq!(record.endings.keys().collect::<Vec<_>>(), [&ids[2]]);
        record.drain(&mut engine);
        for (id, request) in ids.iter().zip(&requests) {
            assert_eq!(record.outputs[id], cold(backend, layers, request));
        }
    });
}

#[test]
fn memory_stops_growing() {
    const CACHE_BYTES: usize = 40_000;
    for layers in [DENSE, HYBRID] {
        let mut engine = engine(&Reference, layers, |limits| {
            limits.cache.bytes = CACHE_BYTES
        });
        engine.set_slots(4);
        let mut peaks = vec![];
        for round in 0..400 {
            let prompts =
                (0..6).map(|index| [tokens(round % 7, 8), tokens(6 * round + index, 4)].concat());
            let ids: Vec<_> = prompts
                .map(|prompt| engine.submit(generate(prompt, 3)).unwrap())
                .collect();
            let mut record = Record::default();
            record.step(&mut engine);
            engine.cancel(ids[round as usize % ids.len()]);
            record.drain(&mut engine);
            peaks.push(engine.states().peak_bytes());
        }
        assert_eq!(peaks[100], peaks[399]);
        engine.clear_cache();
        assert_eq!(engine.states().used_bytes(), 0);
    }
}
