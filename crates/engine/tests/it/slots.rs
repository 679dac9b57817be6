//! Numbered slots, and their files.

use std::fs;

use guanaco_engine::{Engine, SlotError, SlotInfo};
use guanaco_graph::{Backend, Reference};

use crate::support::{
    DENSE, HYBRID, Layer, Record, cold, engine, generate, generate_with, on_every_model, run,
    seeded_engine, tokens,
};

fn with_slots(backend: &dyn Backend, layers: &[Layer], count: usize) -> Engine {
    let mut engine = engine(backend, layers, |_| {});
    engine.set_slots(count);
    engine
}

#[test]
fn a_restored_slot_continues_as_if_nothing_had_happened() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("slot");
    on_every_model(|backend, layers| {
        let (prompt, mut first) = (tokens(1, 300), with_slots(backend, layers, 2));
        let reply = run(&mut first, generate(prompt.clone(), 90)).0.tokens;
        let saved = first.save_slot(0, &path).unwrap();
        assert_eq!(
            (saved.tokens, saved.bytes),
            (389, fs::metadata(&path).unwrap().len())
        );

        for (history, reused) in [(prompt.clone(), 299), ([prompt, reply].concat(), 389)] {
            let mut second = with_slots(backend, layers, 2);
            assert_eq!(second.restore_slot(1, &path).unwrap(), saved);
            let request = generate([history, tokens(2, 5)].concat(), 4);
            let (output, summary) = run(&mut second, request.clone());
            assert!(summary.cached_tokens >= reused, "{summary:?}");
            assert_eq!(output, cold(backend, layers, &request));
            second.clear_cache();
            assert_eq!(second.states().used_bytes(), 0);
        }
    });
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
}

#[test]
fn a_wrong_file_is_refused_and_changes_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("slot");
    let mut engine = with_slots(&Reference, HYBRID, 1);
    run(&mut engine, generate(tokens(1, 12), 2));
    engine.save_slot(0, &path).unwrap();

    let mut retrained = seeded_engine(&Reference, HYBRID, 8, |_| {});
    retrained.set_slots(1);
    assert!(matches!(
        retrained.restore_slot(0, &path),
        Err(SlotError::OtherModel)
    ));
    let mut small = crate::support::engine(&Reference, HYBRID, |limits| limits.context = 10);
    small.set_slots(1);
    assert!(matches!(
        small.restore_slot(0, &path),
        Err(SlotError::TooLong {
            tokens: 13,
            context: 10
        })
    ));

    let (whole, before) = (
        fs::read(&path).unwrap(),
        (engine.slots(), engine.states().used_bytes()),
    );
    for index in (0..110)
        .chain((110..whole.len()).step_by(41))
        .chain([whole.len() - 1])
    {
        let mut flipped = whole.clone();
        flipped[index] ^= 0x42;
        for damaged in [&flipped, &whole[..index]] {
            fs::write(&path, damaged).unwrap();
            assert!(engine.restore_slot(0, &path).is_err(), "at byte {index}");
            assert_eq!((engine.slots(), engine.states().used_bytes()), before);
        }
    }
}

#[test]
fn a_request_waits_for_the_slot_that_it_names_and_blocks_no_other() {
    let mut engine = with_slots(&Reference, DENSE, 2);
    let in_slot = |slot| generate_with(tokens(1, 5), 3, |generation| generation.slot = slot);
    let ids = [Some(1), Some(1), None].map(|slot| engine.submit(in_slot(slot)).unwrap());
    let mut record = Record::default();
    record.step(&mut engine);
    assert_eq!(
        engine.slots(),
        [ids[2], ids[0]].map(|id| SlotInfo {
            request: Some(id),
            tokens: 5
        })
    );
    assert!(matches!(engine.erase_slot(1), Err(SlotError::Busy(1))));
    record.drain(&mut engine);
    assert_eq!(record.endings.len(), 3);
    assert_eq!(
        engine.submit(in_slot(Some(2))).unwrap_err().to_string(),
        "id_slot must be below 2, not 2"
    );
    assert!(matches!(
        engine.erase_slot(2),
        Err(SlotError::Unknown { slot: 2, count: 2 })
    ));
}

#[test]
fn slots_keep_their_conversations_without_a_cache_until_erased() {
    for cache_bytes in [0, usize::MAX] {
        let mut engine = engine(&Reference, HYBRID, |limits| {
            limits.cache.bytes = cache_bytes
        });
        engine.set_slots(2);
        let hit = |engine: &mut Engine, seed, count| {
            run(engine, generate(tokens(seed, count), 1))
                .1
                .cached_tokens
        };
        let turns = [(1, 20), (2, 20), (2, 30), (1, 30)];
        assert_eq!(
            turns.map(|(seed, count)| hit(&mut engine, seed, count)),
            [0, 0, 20, 20]
        );
        assert_eq!(engine.erase_slot(0).unwrap(), 30);
        assert_eq!([1, 2].map(|seed| hit(&mut engine, seed, 40)), [0, 30]);
    }
}
