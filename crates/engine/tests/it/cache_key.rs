//! Which prefixes two keys share. The scheduler's own tests cover the cache and the slots.

use guanaco_engine::{Adapter, CacheKey};
use proptest::prelude::*;

/// A token, or media with its placeholders and hash.
#[derive(Clone, Debug, PartialEq)]
enum Item {
    Token(u32),
    Media(Vec<u32>, u128),
}

use Item::{Media, Token};

fn key(items: &[Item]) -> CacheKey {
    let mut key = CacheKey::default();
    for item in items {
        match item {
            Token(token) => key.push(*token),
            Media(placeholders, hash) => key.push_media(placeholders, *hash),
        }
    }
    key
}

/// From so small an alphabet that media often look like text, and like each other.
fn items(max: usize) -> impl Strategy<Value = Vec<Item>> {
    let media =
        (prop::collection::vec(0..2u32, 1..4), 0..2u128).prop_map(|(ids, hash)| Media(ids, hash));
    prop::collection::vec(prop_oneof![(0..2u32).prop_map(Token), media], 0..max)
}

proptest! {
    #![proptest_config(crate::cases(2000))]

    #[test]
    fn a_match_is_a_run_of_whole_equal_items(
        (start, a, b) in (items(50), items(4), items(4)),
        limit in 0..120usize,
    ) {
        let (a, b) = ([&start[..], &a].concat(), [start, b].concat());
        let equal = a.iter().zip(&b).take_while(|(a, b)| a == b).count();
        let ends = (0..=equal).map(|count| key(&a[..count]).len());
        let expected = ends.filter(|&end| end <= limit).max().unwrap();
        prop_assert_eq!(key(&a).common_prefix_len(&key(&b), limit), expected);
        prop_assert_eq!(key(&b).common_prefix_len(&key(&a), limit), expected);
        prop_assert_eq!(key(&a).starts_with(&key(&b)), a.starts_with(&b));

        let prefix = key(&a).prefix(limit);
        prop_assert!(key(&a).starts_with(&prefix));
        prop_assert_eq!(prefix.len(), key(&a).common_prefix_len(&key(&a), limit));
        prop_assert_eq!(prefix.is_text(), prefix.media().is_empty());
    }
}

#[test]
fn keys_that_differ_in_a_media_hash_share_what_precedes_it() {
    let with = |hash| {
        key(&[
            Token(1),
            Media(vec![0; 3], 7),
            Token(2),
            Media(vec![0; 3], hash),
            Token(3),
        ])
    };
    assert_eq!(with(8).tokens(), with(9).tokens());
    assert_eq!(with(8).common_prefix_len(&with(9), usize::MAX), 5);
    assert_eq!(
        with(8).common_prefix_len(&with(8).tokens().to_vec().into(), usize::MAX),
        1
    );
    let by_limit = Vec::from_iter((0..=10).map(|limit| with(8).common_prefix_len(&with(8), limit)));
    assert_eq!(by_limit, [0, 1, 1, 1, 4, 5, 5, 5, 8, 9, 9]);
}

#[test]
fn only_the_same_adapters_share_a_prefix() {
    let adapters: [&[(u128, f32)]; 6] = [
        &[],
        &[(1, 1.0)],
        &[(2, 1.0)],
        &[(1, 0.5)],
        &[(1, 1.0), (2, 1.0)],
        &[(2, 1.0), (1, 1.0)],
    ];
    let keys = adapters.map(|adapters| {
        let mut key = CacheKey::with_adapters(
            adapters
                .iter()
                .map(|&(hash, scale)| Adapter { hash, scale })
                .collect(),
        );
        key.extend(0..10);
        key
    });
    for (i, a) in keys.iter().enumerate() {
        assert_eq!(a.is_text(), i == 0);
        for (j, b) in keys.iter().enumerate() {
            assert_eq!(
                a.prefix(6).common_prefix_len(b, usize::MAX),
                if i == j { 6 } else { 0 }
            );
        }
    }
}
