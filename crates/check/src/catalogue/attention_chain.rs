//! Attention after the norms and rope of its query and key. For one token, a GPU does them all in
//! one kernel, whose threads are laid out by the number and size of the heads.

use guanaco_graph::{CacheType, NormKind, Pairing, Value};

use super::attention::{AttentionCase, ROUNDED_CACHE_ERROR};
use super::rows::{NormCase, RopeCase};
use super::{CaseList, CaseSpec, SLOW};
use crate::builder::CaseBuilder;
use crate::compare::Tolerance;
use crate::scenario::Scenario;

#[derive(Clone, Copy)]
pub struct AttentionChain {
    pub attention: AttentionCase,
    pub pairing: Pairing,
    /// How many of each head's pairs are rotated.
    pub pairs: usize,
}

impl CaseSpec for AttentionChain {
    fn op(&self) -> &'static str {
        "Chain"
    }

    fn parameters(&self) -> String {
        let Self { pairing, pairs, .. } = self;
        let attention = self.attention.parameters();
        format!("ops=norm-rope-attention {attention} pairing={pairing:?} pairs={pairs}")
    }

    fn build(&self, builder: &mut CaseBuilder) -> Value {
        let AttentionCase { heads, cache, .. } = self.attention;
        // The inputs come first, so that no lookup lies between the ops that may be fused.
        let [query, key, value] = [
            heads * cache.key_size,
            cache.heads * cache.key_size,
            cache.heads * cache.value_size,
        ]
        .map(|width| builder.input(width, -1.0, 1.0));
        let [query, key] = [(query, heads), (key, cache.heads)].map(|(x, heads)| {
            let norm = NormCase {
                group: cache.key_size,
                vectors: [cache.key_size, 0],
                ..NormCase::new(NormKind::Rms, 0)
            };
            let rope = RopeCase {
                pairs: self.pairs,
                ..RopeCase::new(self.pairing, heads, cache.key_size)
            };
            let x = norm.apply(builder, x);
            rope.apply(builder, x)
        });
        builder.tolerance = Tolerance::Rows(match self.attention.types {
            [CacheType::F32, CacheType::F32] => AttentionCase::exact_error(builder),
            _ => ROUNDED_CACHE_ERROR,
        });
        self.attention.apply(builder, [query, key, value])
    }
}

pub fn list(list: &mut CaseList) {
    let after = |context| Scenario::After {
        context,
        sequences: 1,
        tokens: 1,
    };
    let decode = [Scenario::Decode(3), after(300)];
    let chain = |attention, ty, pairing, pairs| AttentionChain {
        attention: AttentionCase {
            types: [ty; 2],
            ..attention
        },
        pairing,
        pairs,
    };
    for ty in [CacheType::F32, CacheType::F16, CacheType::Q8_0] {
        for pairing in [Pairing::Adjacent, Pairing::Halves] {
            let chain = chain(AttentionCase::new(4, 2, 64), ty, pairing, 32);
            list.add("attention", chain, &Scenario::PATHS);
            list.add("attention", chain, &[Scenario::Ragged]);
            list.add("attention-decode", chain, &decode);
        }
    }
    // Above eight query heads for each KV head, several workgroups write the same new key.
    for (attention, pairing, pairs) in [
        (AttentionCase::new(32, 2, 128), Pairing::Halves, 64),
        (AttentionCase::new(11, 1, 80), Pairing::Adjacent, 10),
        (AttentionCase::new(24, 4, 256), Pairing::Halves, 32),
        (AttentionCase::new(8, 1, 512), Pairing::Halves, 64),
        (AttentionCase::new(3, 3, 6), Pairing::Adjacent, 3),
        (AttentionCase::new(7, 1, 64).window(20), Pairing::Halves, 32),
        (
            AttentionCase::new(5, 1, 0).sizes(192, 128),
            Pairing::Adjacent,
            32,
        ),
    ] {
        for ty in [CacheType::F32, CacheType::F16] {
            let chain = chain(attention, ty, pairing, pairs);
            // After 63 tokens, the second step starts a page.
            list.add(SLOW, chain, &[Scenario::Decode(3), after(63), after(300)]);
        }
    }
}
