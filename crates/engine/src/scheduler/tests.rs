//! Prefix caching and slot choice for keys with media and adapters, which no request can have yet.

use guanaco_graph::{OutputKind, PagePool};

use super::{Chunk, Limits, Scheduler, Sequence, SlotClaim};
use crate::cache_key::{Adapter, CacheKey};
use crate::prefix_cache::CacheOptions;
use crate::request::RequestId;
use crate::state::Layout;

fn scheduler(is_recurrent: bool) -> Scheduler {
    let pools = vec![(
        PagePool {
            window: None,
            caches: vec![],
        },
        10,
    )];
    let limits = Limits {
        context: 1000,
        max_batched_tokens: 1000,
        max_logit_rows: 1000,
        max_sequences: 3,
        state_bytes: usize::MAX,
        spare_bytes: 0,
        chunked_prefill: true,
        cache: CacheOptions::default(),
    };
    Scheduler::new(
        Layout {
            pools,
            recurrent_bytes: is_recurrent.then_some(7),
        },
        limits,
    )
}

/// 20 tokens of text, an image at 20..120, and `after` more tokens.
fn with_image(hash: u128, after: u32) -> CacheKey {
    let mut key = CacheKey::from(Vec::from_iter(0..20));
    key.push_media(&[0; 100], hash);
    key.extend(0..after);
    key
}

fn with_adapter(hash: u128) -> CacheKey {
    let mut key = CacheKey::with_adapters(vec![Adapter { hash, scale: 1.0 }]);
    key.extend(0..50);
    key
}

/// Submits a request, and returns whether it was admitted.
fn start(scheduler: &mut Scheduler, id: u64, key: CacheKey) -> bool {
    let sequence = Sequence::new(RequestId(id), key, scheduler.states.empty());
    scheduler.submit(Sequence {
        claim: SlotClaim::Any,
        ..sequence
    });
    scheduler.start_next(OutputKind::Logits, 1000).is_some()
}

/// Runs a request up to `end`, in one chunk. Returns its cached tokens and its slot.
fn prefill_to(scheduler: &mut Scheduler, key: CacheKey, end: usize) -> (usize, usize) {
    assert!(start(scheduler, 0, key));
    let sequence = &mut scheduler.running[0];
    let (id, cached, slot) = (
        sequence.id,
        sequence.state.position(),
        sequence.slot().unwrap(),
    );
    scheduler
        .states
        .reserve(&mut sequence.state, end - cached, &mut vec![]);
    scheduler.commit(&Chunk {
        id,
        positions: cached..end,
        drafted: 0,
        outputs: end..end,
    });
    scheduler.finish(id);
    (cached, slot)
}

fn prefill(scheduler: &mut Scheduler, key: CacheKey) -> (usize, usize) {
    let end = key.len();
    prefill_to(scheduler, key, end)
}

fn assert_evicts_everything(mut scheduler: Scheduler) {
    while scheduler.evict() {}
    assert_eq!(scheduler.states.used_bytes(), 0);
}

#[test]
fn another_image_shares_only_the_text_before_it() {
    for (is_recurrent, expected) in [(false, [0, 20, 130, 130]), (true, [0, 0, 130, 130])] {
        let mut scheduler = scheduler(is_recurrent);
        let keys = [
            with_image(1, 10),
            with_image(2, 10),
            with_image(1, 20),
            with_image(2, 20),
        ];
        assert_eq!(keys.map(|key| prefill(&mut scheduler, key).0), expected);
        assert_evicts_everything(scheduler);
    }
}

#[test]
fn a_prompt_that_ends_with_an_image_recomputes_all_of_it() {
    let mut scheduler = scheduler(false);
    assert_eq!(
        [0, 0, 1].map(|after| prefill(&mut scheduler, with_image(1, after)).0),
        [0, 20, 120]
    );
}

#[test]
fn a_prefill_that_stopped_inside_an_image_caches_none_of_it() {
    for (is_recurrent, expected) in [(false, 20), (true, 0)] {
        let mut scheduler = scheduler(is_recurrent);
        scheduler.slots.are_numbered = true;
        prefill_to(&mut scheduler, with_image(1, 10), 90);
        assert_eq!(scheduler.slot_info(0).tokens, expected);
        assert_eq!(prefill(&mut scheduler, with_image(1, 10)).0, expected);
        assert_evicts_everything(scheduler);
    }
}

#[test]
fn another_adapter_shares_nothing_and_replaces_nothing() {
    let mut scheduler = scheduler(false);
    let keys = [
        with_adapter(1),
        with_adapter(2),
        Vec::from_iter(0..50).into(),
    ];
    assert_eq!(
        keys.clone().map(|key| prefill(&mut scheduler, key).0),
        [0; 3]
    );
    assert_eq!(keys.map(|key| prefill(&mut scheduler, key).0), [49; 3]);
    assert_evicts_everything(scheduler);
}

#[test]
fn slots_are_matched_by_the_whole_key() {
    for keys in [
        [with_image(1, 10), with_image(2, 10)],
        [with_adapter(1), with_adapter(2)],
    ] {
        let mut scheduler = scheduler(false);
        (scheduler.slots.are_numbered, scheduler.cache.options.bytes) = (true, 0);
        assert_eq!(
            keys.clone().map(|key| prefill(&mut scheduler, key).1),
            [0, 1]
        );
        let hit = keys[0].len() - 1;
        assert_eq!(
            keys.map(|key| prefill(&mut scheduler, key)),
            [(hit, 0), (hit, 1)]
        );
    }
}

#[test]
fn a_request_waits_only_for_a_prefill_that_it_can_reuse() {
    for (hash, waits) in [(1, true), (2, false)] {
        let mut scheduler = scheduler(false);
        assert!(start(&mut scheduler, 0, with_adapter(1)));
        assert_eq!(!start(&mut scheduler, 1, with_adapter(hash)), waits);
    }
}
