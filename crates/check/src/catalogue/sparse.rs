//! The indexer, and the sparse attention that follows its picks.

use guanaco_graph::{CacheType, KvCache, PickBlocks, Picks, Value};

use super::attention::{AttentionCase, Contents};
use super::{CaseList, CaseSpec, SLOW};
use crate::builder::{CaseBuilder, exact_heads};
use crate::compare::Tolerance;
use crate::scenario::Scenario;

#[derive(Clone, Copy)]
pub struct PickCase {
    pub ty: CacheType,
    pub heads: usize,
    pub size: usize,
    pub block: usize,
    pub count: usize,
}

impl PickCase {
    pub const fn new(count: usize, block: usize) -> Self {
        Self {
            ty: CacheType::F16,
            heads: 3,
            size: 32,
            block,
            count,
        }
    }

    /// For the key type that the builder has. Queries are small whole numbers, so scores are exact
    /// in f32 in any order, and the many ties between repeated tokens are true ties.
    pub fn picks(&self, builder: &mut CaseBuilder) -> Picks {
        let (ty, width) = (builder.options.key_type, self.heads * self.size);
        let query = builder.input_with(|rng| (0..width).map(|_| rng.i8(-2..=2).into()).collect());
        let coarse = if ty == CacheType::F32 {
            CacheType::F16
        } else {
            ty
        };
        let key = builder.input_with(|rng| exact_heads(rng, coarse, 1, self.size));
        let cache = builder.graph.cache(KvCache {
            heads: 1,
            key_size: self.size,
            value_size: 0,
            window: None,
        });
        builder.graph.pick_blocks(PickBlocks {
            query,
            key,
            cache,
            block: self.block,
            count: self.count,
        })
    }
}

impl CaseSpec for PickCase {
    fn op(&self) -> &'static str {
        "PickBlocks"
    }

    fn parameters(&self) -> String {
        let Self {
            ty,
            heads,
            size,
            block,
            count,
        } = self;
        format!("keys={ty:?} heads={heads} head={size} block={block} count={count}")
    }

    fn build(&self, builder: &mut CaseBuilder) -> Value {
        (builder.tolerance, builder.options.key_type) = (Tolerance::EXACT, self.ty);
        self.picks(builder).blocks
    }
}

pub fn list(list: &mut CaseList) {
    let after = |context, sequences, tokens| Scenario::After {
        context,
        sequences,
        tokens,
    };
    let usual = [
        Scenario::Tokens(1),
        Scenario::Tokens(65),
        Scenario::Ragged,
        after(700, 1, 1),
        after(500, 3, 4),
    ];
    let rare = [
        Scenario::Decode(40),
        Scenario::FewOutputs,
        Scenario::Fork,
        Scenario::Resume,
    ];
    let sparse = |indexer, attention| AttentionCase {
        sparse: Some(indexer),
        ..attention
    };
    let (indexer, plain) = (PickCase::new(5, 4), AttentionCase::new(6, 2, 64));

    for ty in CacheType::ALL {
        for scenarios in [&usual[..], &rare] {
            list.add("", PickCase { ty, ..indexer }, scenarios);
            list.add(
                "sparse",
                sparse(
                    indexer,
                    AttentionCase {
                        types: [ty; 2],
                        ..plain
                    },
                ),
                scenarios,
            );
        }
    }
    // Blocks of 3, 5 and 70 straddle pages.
    for (count, block) in [(1, 1), (9, 2), (7, 3), (3, 5), (2, 16), (2, 70), (100, 4)] {
        list.add("", PickCase::new(count, block), &usual);
        list.add("sparse", sparse(PickCase::new(count, block), plain), &usual);
    }
    for (heads, size) in [(1, 6), (4, 128), (16, 256), (5, 40)] {
        list.add(
            "",
            PickCase {
                heads,
                size,
                ..indexer
            },
            &usual,
        );
    }
    for variant in [
        AttentionCase::new(3, 3, 0).sizes(7, 3),
        AttentionCase::new(17, 1, 0).sizes(72, 40),
        AttentionCase {
            contents: Contents::Steep,
            ..plain
        },
        AttentionCase {
            softcap: true,
            sinks: true,
            ..plain
        },
    ] {
        list.add("sparse", sparse(indexer, variant), &usual);
    }
    let published = PickCase {
        heads: 4,
        size: 128,
        ..PickCase::new(512, 4)
    };
    list.add(SLOW, published, &[after(2040, 1, 20), after(70_000, 1, 1)]);
    // On a GPU, this query is too long for shared memory, and a row has several rounds of blocks.
    let largest = PickCase {
        heads: 33,
        size: 32,
        ..PickCase::new(2048, 1)
    };
    list.add(SLOW, largest, &[after(4500, 1, 1), after(3300, 1, 65)]);
    list.add(SLOW, PickCase::new(4, 4), &Scenario::LENGTHS);
    list.add(SLOW, sparse(indexer, plain), &[Scenario::Tokens(513)]);
    list.add(
        SLOW,
        sparse(published, AttentionCase::new(24, 2, 256)),
        &[after(2045, 1, 5), after(5000, 2, 1)],
    );
}
