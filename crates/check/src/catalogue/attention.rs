//! Attention, and copies of its KV cache.

use guanaco_graph::{Attention, CacheType, KvCache, Value};

use super::sparse::PickCase;
use super::{CaseList, CaseSpec, SLOW, flags};
use crate::builder::{CaseBuilder, exact_heads};
use crate::compare::{F16_ERROR, F32_ERROR, Tolerance};
use crate::scenario::Scenario;

/// Devices round to a cache type in slightly different ways, and a key's error is magnified by the
/// softmax.
pub const ROUNDED_CACHE_ERROR: f32 = 2.0 * F16_ERROR;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Contents {
    /// The cache holds them exactly.
    Exact,
    Any,
    /// Values above the largest f16.
    Huge,
    /// Exact, with scores in the hundreds.
    Steep,
    /// Exact, with scores in the tens, which make a kernel rescale its sums.
    Peaked,
    /// Exact, with queries above the largest f16 and a scale that makes up for it.
    HugeQueries,
}

/// A device may keep scores in f16, where one of 60 is rounded by 1.6% of its weight. Sums that are
/// not rescaled are wrong by their whole size.
const PEAKED_ERROR: f32 = 0.1;

/// A power of two, so that the queries stay exact.
const HUGE_QUERY_FACTOR: f32 = 1_048_576.0;

#[derive(Clone, Copy)]
pub struct AttentionCase {
    pub heads: usize,
    pub cache: KvCache,
    pub types: [CacheType; 2],
    pub contents: Contents,
    pub softcap: bool,
    pub sinks: bool,
    pub bidirectional: bool,
    /// A second op reads the same cache.
    pub shared: bool,
    pub latent: bool,
    pub sparse: Option<PickCase>,
}

impl AttentionCase {
    pub fn new(heads: usize, cache_heads: usize, size: usize) -> Self {
        Self {
            heads,
            cache: KvCache {
                heads: cache_heads,
                key_size: size,
                value_size: size,
                window: None,
            },
            types: [CacheType::F16; 2],
            contents: Contents::Exact,
            softcap: false,
            sinks: false,
            bidirectional: false,
            shared: false,
            latent: false,
            sparse: None,
        }
    }

    pub fn window(self, window: usize) -> Self {
        Self {
            cache: KvCache {
                window: Some(window),
                ..self.cache
            },
            ..self
        }
    }

    pub fn sizes(self, key_size: usize, value_size: usize) -> Self {
        Self {
            cache: KvCache {
                key_size,
                value_size,
                ..self.cache
            },
            ..self
        }
    }

    /// Also sets the cache types.
    pub fn apply(&self, builder: &mut CaseBuilder, [query, key, value]: [Value; 3]) -> Value {
        [builder.options.key_type, builder.options.value_type] = self.types;
        let steepness = match self.contents {
            Contents::Steep => 64.0,
            Contents::Peaked => 12.0,
            Contents::HugeQueries => 1.5 / HUGE_QUERY_FACTOR,
            Contents::Exact | Contents::Any | Contents::Huge => 1.5,
        };
        let latent_size = if self.latent {
            self.cache.value_size
        } else {
            0
        };
        let op = Attention {
            query,
            store: Some([key, value]),
            cache: builder.graph.cache(self.cache),
            scale: steepness / ((self.cache.key_size + latent_size) as f32).sqrt(),
            softcap: self.softcap.then_some(4.0),
            sinks: self.sinks.then(|| builder.vector(self.heads, -1.0, 5.0)),
            bidirectional: self.bidirectional,
            latent_query: self.latent.then(|| self.query(builder, latent_size)),
            picks: self.sparse.map(|indexer| indexer.picks(builder)),
        };
        let first = builder.graph.attention(op.clone());
        if !self.shared {
            return first;
        }
        let query = self.query(builder, self.cache.key_size);
        let second = builder.graph.attention(Attention {
            query,
            store: None,
            ..op
        });
        builder.graph.add(first, second)
    }

    /// For keys and values that the cache holds exactly. A device that works in f16 rounds the
    /// softmax.
    pub fn exact_error(builder: &CaseBuilder) -> f32 {
        if builder.may_use_f16() {
            F16_ERROR
        } else {
            F32_ERROR
        }
    }

    fn query(&self, builder: &mut CaseBuilder, size: usize) -> Value {
        builder.input_with(|rng| {
            let mut values = exact_heads(rng, CacheType::F16, self.heads, size);
            if self.contents == Contents::HugeQueries {
                values
                    .iter_mut()
                    .for_each(|value| *value *= HUGE_QUERY_FACTOR);
            }
            values
        })
    }
}

impl CaseSpec for AttentionCase {
    fn op(&self) -> &'static str {
        "Attention"
    }

    fn parameters(&self) -> String {
        let Self {
            heads,
            types: [keys, values],
            contents,
            ..
        } = *self;
        let KvCache {
            heads: cache_heads,
            key_size,
            value_size,
            window,
        } = self.cache;
        let window = window
            .map(|window| format!(" window={window}"))
            .unwrap_or_default();
        let flags = flags([
            ("inexact", contents == Contents::Any),
            ("huge", contents == Contents::Huge),
            ("steep", contents == Contents::Steep),
            ("peaked", contents == Contents::Peaked),
            ("huge-queries", contents == Contents::HugeQueries),
            ("softcap", self.softcap),
            ("sinks", self.sinks),
            ("bidirectional", self.bidirectional),
            ("shared", self.shared),
            ("latent", self.latent),
        ]);
        let sparse = self.sparse.map_or(String::new(), |indexer| {
            format!(" sparse={}x{}", indexer.count, indexer.block)
        });
        format!(
            "keys={keys:?} values={values:?} heads={heads}/{cache_heads} head={key_size}/{value_size}{window}{flags}{sparse}"
        )
    }

    fn build(&self, builder: &mut CaseBuilder) -> Value {
        builder.tolerance = Tolerance::Rows(match self.contents {
            // The CPU multiplies a large latent in 16 bits, unless its cache is f32.
            Contents::Exact
                if self.latent
                    && self.cache.value_size >= 256
                    && self.types[1] != CacheType::F32 =>
            {
                F16_ERROR
            }
            Contents::Exact | Contents::HugeQueries => Self::exact_error(builder),
            // One rounding of a score of 300 changes its weight by 3e-5.
            Contents::Steep => Self::exact_error(builder).max(10.0 * F32_ERROR),
            Contents::Peaked => PEAKED_ERROR,
            Contents::Any | Contents::Huge => ROUNDED_CACHE_ERROR,
        });
        let KvCache {
            heads,
            key_size,
            value_size,
            ..
        } = self.cache;
        let query = self.query(builder, key_size);
        let [key, value] =
            [(0, key_size), (1, value_size)].map(|(part, size)| match self.contents {
                Contents::Any => builder.input(heads * size, -2.0, 2.0),
                Contents::Huge if part == 1 => builder.input(heads * size, -2e5, 2e5),
                _ => builder.input_with(|rng| exact_heads(rng, self.types[part], heads, size)),
            });
        self.apply(builder, [query, key, value])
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
        Scenario::Tokens(7),
        Scenario::Tokens(65),
        Scenario::Ragged,
        after(700, 1, 1),
    ];
    let plain = AttentionCase::new(4, 2, 64);

    for ty in CacheType::ALL {
        let (typed, group) = (
            AttentionCase {
                types: [ty; 2],
                ..plain
            },
            format!("{ty:?}"),
        );
        list.add(&group, typed, &Scenario::LENGTHS[..9]);
        list.add(
            &group,
            typed,
            &[
                Scenario::Ragged,
                Scenario::Decode(70),
                Scenario::FewOutputs,
                Scenario::Fork,
                Scenario::Resume,
            ],
        );
        list.add(
            &group,
            typed,
            &[
                after(1023, 1, 1),
                after(1000, 1, 40),
                after(200, 33, 1),
                after(500, 3, 4),
            ],
        );
        list.add(SLOW, typed, &[after(4095, 1, 1), after(3000, 5, 1)]);
        list.add(
            "inexact",
            AttentionCase {
                contents: Contents::Any,
                ..typed
            },
            &[usual[0], usual[2], Scenario::Resume],
        );
        list.add(&group, typed.sizes(72, 40), &usual);
        list.add(
            &group,
            typed.sizes(72, 40).window(20),
            &[Scenario::Fork, Scenario::Resume],
        );
        for input in 0..3 {
            list.add(&group, typed, &Scenario::non_finite(f32::NAN, input));
        }
        for other in CacheType::ALL.into_iter().filter(|&other| other != ty) {
            list.add(
                "mixed",
                AttentionCase {
                    types: [ty, other],
                    ..plain
                },
                &usual,
            );
        }
        for size in [128, 256, 512] {
            list.add(
                SLOW,
                AttentionCase {
                    types: [ty; 2],
                    ..AttentionCase::new(2, 1, size)
                },
                &usual,
            );
        }
    }
    for size in [80, 96, 112, 160, 192, 320, 384] {
        list.add("sizes", AttentionCase::new(3, 1, size), &usual);
    }
    for size in [128, 256, 512] {
        list.add(
            "large",
            AttentionCase::new(4, 2, size),
            &Scenario::LENGTHS[..7],
        );
        list.add(
            SLOW,
            AttentionCase::new(2, 1, size),
            &[Scenario::Tokens(513), after(4095, 1, 1)],
        );
    }
    for (key_size, value_size) in [(7, 3), (24, 40), (192, 128), (576, 512)] {
        list.add(
            "unlike",
            AttentionCase::new(2, 1, 0).sizes(key_size, value_size),
            &usual,
        );
    }
    for (heads, cache_heads) in [
        (1, 1),
        (3, 3),
        (6, 2),
        (5, 1),
        (7, 1),
        (16, 2),
        (16, 1),
        (50, 1),
        (32, 8),
    ] {
        list.add(
            "sharing",
            AttentionCase::new(heads, cache_heads, 32),
            &usual,
        );
    }
    for window in [1, 20, 64, 65, 128] {
        list.add("window", plain.window(window), &usual);
        list.add(
            "window",
            plain.window(window),
            &[
                Scenario::Tokens(509),
                Scenario::Decode(140),
                after(300, 3, 70),
            ],
        );
    }
    for (group, variant) in [
        (
            "softcap",
            AttentionCase {
                softcap: true,
                ..plain
            },
        ),
        (
            "sinks",
            AttentionCase {
                sinks: true,
                ..plain
            },
        ),
        (
            "shared",
            AttentionCase {
                shared: true,
                ..plain
            },
        ),
        (
            "steep",
            AttentionCase {
                contents: Contents::Steep,
                ..plain
            },
        ),
        (
            "steep",
            AttentionCase {
                contents: Contents::Steep,
                softcap: true,
                sinks: true,
                ..plain
            },
        ),
        (
            "shared",
            AttentionCase {
                softcap: true,
                sinks: true,
                shared: true,
                ..plain.window(20)
            },
        ),
    ] {
        list.add(group, variant, &usual);
        list.add(group, variant, &[after(2000, 2, 1)]);
    }
    list.add(
        "huge",
        AttentionCase {
            contents: Contents::Huge,
            ..plain
        },
        &[usual[0], usual[2], Scenario::Resume],
    );
    list.add(
        "huge queries",
        AttentionCase {
            contents: Contents::HugeQueries,
            ..plain
        },
        &[usual[0], usual[2]],
    );
    // Steep scores make a kernel rescale its sums, which large heads do in several parts.
    for (group, size) in [
        ("steep", 80),
        ("steep", 128),
        ("steep", 256),
        ("largest", 512),
    ] {
        list.add(
            group,
            AttentionCase {
                contents: Contents::Steep,
                ..AttentionCase::new(2, 1, size)
            },
            &[after(130, 1, 9)],
        );
    }
    for encoder in [
        plain,
        AttentionCase::new(3, 3, 32),
        plain.window(20),
        AttentionCase {
            types: [CacheType::F32; 2],
            ..plain
        },
    ] {
        list.add(
            "",
            AttentionCase {
                bidirectional: true,
                ..encoder
            },
            &[Scenario::Documents],
        );
    }
    for encoder in [plain, plain.window(70)] {
        list.add(
            SLOW,
            AttentionCase {
                bidirectional: true,
                ..encoder
            },
            &[Scenario::Tokens(509)],
        );
    }
    list.add(
        SLOW,
        AttentionCase::new(1, 1, 64),
        &[Scenario::Tokens(4096), after(32_767, 1, 1)],
    );
    list.add(
        SLOW,
        plain.window(128),
        &[Scenario::Tokens(4096), after(100_000, 1, 1)],
    );
}
