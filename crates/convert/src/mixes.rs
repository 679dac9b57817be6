//! The mixes. They spend bits where llama.cpp's of the same names do, so a name means the same size
//! of file.

use guanaco_gguf::FileType;
use guanaco_quant::WeightType::{self, *};

use crate::mix::When::*;
use crate::mix::{Mix, Rule};
use crate::role::Role::*;

pub(crate) const ALIASES: &[(&str, &str)] =
    &[("Q3_K", "Q3_K_M"), ("Q4_K", "Q4_K_M"), ("Q5_K", "Q5_K_M")];

/// An error in the output matrix reaches the logits undamped.
const FINE_OUTPUT: &[Rule] = &[Rule(Output, &[], Q6_K)];
const COARSE_OUTPUT: &[Rule] = &[Rule(Output, &[], Q5_K)];
const MIXTRAL_CACHE: &[Rule] = &[
    Rule(Key, &[EightExperts], Q8_0),
    Rule(Value, &[EightExperts], Q8_0),
];
const MIXTRAL_OUTPUT: &[Rule] = &[Rule(AttentionOutput, &[EightExperts], Q5_K)];
const HUGE_MODEL_VALUES: &[Rule] = &[Rule(Value, &[MinLayers(80), MinGqa(8)], Q5_K)];
const GQA_VALUES: &[Rule] = &[Rule(Value, &[MinGqa(4)], Q4_K)];
const HALF_RAISED: &[Rule] = &[
    Rule(Value, &[UseMoreBits], Q6_K),
    Rule(Down, &[UseMoreBits], Q6_K),
];
const IQ4: &[Rule] = &[
    Rule(Value, &[MinGqa(4)], Q5_K),
    Rule(Down, &[FirstOf(8), NoImportance], Q5_K),
];
const IQ2: &[Rule] = &[
    Rule(Value, &[MinGqa(4)], Q4_K),
    Rule(Value, &[Experts(4)], Q4_K),
    Rule(Key, &[EightExperts], Q4_K),
    Rule(AttentionOutput, &[EightExperts], Q5_K),
];
const LOWER_IQ2: &[Rule] = &[
    Rule(Embedding, &[], Q2_K),
    Rule(Value, &[], Q2_K),
    Rule(Down, &[FirstOf(8)], Q2_K),
];
const UPPER_IQ2: &[Rule] = &[
    Rule(Embedding, &[], IQ3_S),
    Rule(Value, &[], IQ3_S),
    Rule(AttentionOutput, &[], IQ3_S),
    Rule(Down, &[FirstOf(8)], IQ3_S),
];

/// A mix that is named after its file type, with its usual type and its groups of rules.
macro_rules! mix {
    ($name:ident, $usual:ident $(, $rules:expr)* $(,)?) => {
        named(stringify!($name), FileType::$name, $usual, &[$($rules),*])
    };
}

const fn named(
    name: &'static str,
    file_type: FileType,
    usual: WeightType,
    rules: &'static [&'static [Rule]],
) -> Mix {
    Mix {
        name,
        file_type,
        usual,
        rules,
    }
}

#[rustfmt::skip]
pub(crate) const MIXES: &[Mix] = &[
    mix!(F32, F32),
    mix!(F16, F16),
    mix!(BF16, BF16),
    mix!(Q8_0, Q8_0),
    mix!(Q6_K, Q6_K, MIXTRAL_CACHE),
    mix!(Q5_K_M, Q5_K, FINE_OUTPUT, MIXTRAL_CACHE, HALF_RAISED),
    mix!(Q5_K_S, Q5_K, FINE_OUTPUT, MIXTRAL_CACHE),
    mix!(Q5_1, Q5_1, FINE_OUTPUT, MIXTRAL_CACHE),
    mix!(Q5_0, Q5_0, FINE_OUTPUT, MIXTRAL_CACHE, &[Rule(Down, &[FirstOf(8), Importance], Q5_1)]),
    mix!(Q4_K_M, Q4_K, FINE_OUTPUT, MIXTRAL_CACHE, MIXTRAL_OUTPUT, HALF_RAISED, HUGE_MODEL_VALUES),
    mix!(Q4_K_S, Q4_K, FINE_OUTPUT, MIXTRAL_CACHE, MIXTRAL_OUTPUT, HUGE_MODEL_VALUES, &[
        Rule(Value, &[First(4)], Q5_K),
        Rule(Down, &[FirstOf(8)], Q5_K),
    ]),
    mix!(Q4_1, Q4_1, FINE_OUTPUT, MIXTRAL_CACHE),
    mix!(Q4_0, Q4_0, FINE_OUTPUT, MIXTRAL_CACHE, &[Rule(Down, &[FirstOf(8), Importance], Q4_1)]),
    mix!(IQ4_NL, IQ4_NL, FINE_OUTPUT, MIXTRAL_CACHE, MIXTRAL_OUTPUT, IQ4),
    mix!(IQ4_XS, IQ4_XS, FINE_OUTPUT, MIXTRAL_CACHE, MIXTRAL_OUTPUT, IQ4),
    mix!(Q3_K_L, Q3_K, FINE_OUTPUT, MIXTRAL_CACHE, &[
        Rule(Value, &[], Q5_K),
        Rule(AttentionOutput, &[EightExperts], Q3_K),
        Rule(AttentionOutput, &[], Q5_K),
        Rule(Down, &[], Q5_K),
    ]),
    mix!(Q3_K_M, Q3_K, FINE_OUTPUT, MIXTRAL_CACHE, MIXTRAL_OUTPUT, HUGE_MODEL_VALUES, &[
        Rule(Value, &[First(2)], Q5_K),
        Rule(Value, &[], Q4_K),
        Rule(AttentionOutput, &[], Q4_K),
        Rule(Down, &[FirstOf(16)], Q5_K),
        Rule(Down, &[], Q4_K),
    ]),
    mix!(Q3_K_S, Q3_K, FINE_OUTPUT, MIXTRAL_CACHE, MIXTRAL_OUTPUT, HUGE_MODEL_VALUES),
    mix!(IQ3_M, IQ3_S, FINE_OUTPUT, MIXTRAL_CACHE, MIXTRAL_OUTPUT, HUGE_MODEL_VALUES, &[
        Rule(Value, &[], Q4_K),
        Rule(AttentionOutput, &[], Q4_K),
        Rule(Down, &[FirstOf(8)], Q4_K),
        Rule(Down, &[EightExperts, UseMoreBits], Q4_K),
    ]),
    mix!(IQ3_S, IQ3_S, FINE_OUTPUT, MIXTRAL_CACHE, MIXTRAL_OUTPUT, HUGE_MODEL_VALUES, GQA_VALUES),
    mix!(IQ3_XS, IQ3_S, FINE_OUTPUT, MIXTRAL_CACHE, MIXTRAL_OUTPUT, HUGE_MODEL_VALUES, GQA_VALUES, &[
        Rule(Query, &[], IQ3_XXS),
        Rule(Key, &[], IQ3_XXS),
        Rule(UpOrGate, &[Middle], IQ3_XXS),
    ]),
    mix!(IQ3_XXS, IQ3_XXS, COARSE_OUTPUT, MIXTRAL_CACHE, MIXTRAL_OUTPUT, HUGE_MODEL_VALUES, GQA_VALUES, &[
        Rule(Embedding, &[], IQ3_S),
        Rule(Query, &[], IQ2_S),
        Rule(Key, &[], IQ2_S),
        Rule(Value, &[NoImportance], IQ3_S),
        Rule(AttentionOutput, &[], IQ3_S),
        Rule(Down, &[NoImportance, FirstOf(8)], Q4_K),
        Rule(Down, &[NoImportance], Q3_K),
    ]),
    mix!(Q2_K, Q2_K, FINE_OUTPUT, MIXTRAL_CACHE, MIXTRAL_OUTPUT, HUGE_MODEL_VALUES, GQA_VALUES, &[
        Rule(Value, &[], Q3_K),
        Rule(AttentionOutput, &[], Q3_K),
        Rule(Down, &[], Q3_K),
    ]),
    mix!(Q2_K_S, Q2_K, FINE_OUTPUT, MIXTRAL_CACHE, HUGE_MODEL_VALUES, GQA_VALUES, &[
        Rule(Down, &[FirstOf(8)], Q4_K),
    ]),
    mix!(IQ2_M, IQ2_S, COARSE_OUTPUT, IQ2, UPPER_IQ2),
    mix!(IQ2_S, IQ2_XS, COARSE_OUTPUT, IQ2, UPPER_IQ2),
    mix!(IQ2_XS, IQ2_XS, COARSE_OUTPUT, IQ2, LOWER_IQ2),
    mix!(IQ2_XXS, IQ2_XXS, COARSE_OUTPUT, IQ2, LOWER_IQ2),
    named("MXFP4_MOE", FileType::MXFP4, Q8_0, &[&[Rule(UpOrGate, &[Routed], MXFP4), Rule(Down, &[Routed], MXFP4)]]),
    mix!(MXFP4, MXFP4, FINE_OUTPUT),
    // An embedding table cannot have the second-level scale that small values need.
    mix!(NVFP4, NVFP4, FINE_OUTPUT, &[Rule(Embedding, &[], Q4_K)]),
];
