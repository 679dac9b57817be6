//! Changes to sampling settings, from a model's file, from flags or from a request.

use std::sync::Arc;

use super::kind::SamplerKind;
use super::settings::Sampling;

/// Lists once the fields in which a later value simply replaces an earlier one.
macro_rules! overrides {
    ($($field:ident: $type:ty,)*) => {
        /// The fields of [`Sampling`], each optional. Nothing is validated until
        /// [`Sampling::check`].
        #[derive(Clone, Debug, Default, PartialEq)]
        pub struct SamplingOverrides {
            $(pub $field: Option<$type>,)*
            /// A value in `0..1` is ignored, as in llama.cpp: it would reward a repeat for its
            /// length.
            pub dry_base: Option<f32>,
            /// Added to the earlier biases, so that a request cannot lift a model's ban on a token.
            pub logit_bias: Vec<(u32, f32)>,
        }

        impl SamplingOverrides {
            /// The overrides that have the effect of applying `self` and then `later`.
            #[must_use]
            pub fn merge(self, later: Self) -> Self {
                Self {
                    dry_base: later.effective_dry_base().or(self.dry_base),
                    logit_bias: [self.logit_bias, later.logit_bias].concat(),
                    $($field: later.$field.or(self.$field),)*
                }
            }

            /// `base`, with the fields that are set here replaced.
            #[must_use]
            pub fn apply(&self, base: &Sampling) -> Sampling {
                Sampling {
                    $($field: self.$field.as_ref().unwrap_or(&base.$field).clone(),)*
                    dry_base: self.effective_dry_base().unwrap_or(base.dry_base),
                    logit_bias: base.logit_bias.iter().chain(&self.logit_bias).copied().collect(),
                }
            }
        }
    };
}

overrides! {
    samplers: Vec<SamplerKind>,
    temperature: f32,
    dynatemp_range: f32,
    dynatemp_exponent: f32,
    top_k: usize,
    top_p: f32,
    min_p: f32,
    typical_p: f32,
    top_n_sigma: f32,
    min_keep: usize,
    xtc_probability: f32,
    xtc_threshold: f32,
    repeat_last_n: usize,
    repeat_penalty: f32,
    presence_penalty: f32,
    frequency_penalty: f32,
    dry_multiplier: f32,
    dry_allowed_length: usize,
    dry_penalty_last_n: usize,
    dry_sequence_breakers: Arc<[String]>,
    mirostat: u8,
    mirostat_tau: f32,
    mirostat_eta: f32,
    adaptive_target: f32,
    adaptive_decay: f32,
    // `Some(None)` replaces a fixed seed with a random one.
    seed: Option<u64>,
}

impl SamplingOverrides {
    fn effective_dry_base(&self) -> Option<f32> {
        self.dry_base.filter(|base| !(0.0..1.0).contains(base))
    }
}
