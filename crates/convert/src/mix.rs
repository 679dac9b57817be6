//! How a mix chooses a type for each matrix. The mixes themselves are in `mixes.rs`.

use std::fmt;
use std::str::FromStr;

use guanaco_gguf::{Contents, FileType};
use guanaco_quant::WeightType;

use crate::ParseError;
use crate::mixes::{ALIASES, MIXES};
use crate::role::{Name, Role};

/// One type for most matrices, and rules that give others to those that need more bits, or fewer.
#[derive(Debug)]
pub struct Mix {
    pub(crate) name: &'static str,
    pub(crate) file_type: FileType,
    pub(crate) usual: WeightType,
    /// The first rule that applies wins.
    pub(crate) rules: &'static [&'static [Rule]],
}

/// Matrices of this role, of which all these conditions hold, get this type.
#[derive(Debug)]
pub(crate) struct Rule(pub Role, pub &'static [When], pub WeightType);

#[derive(Clone, Copy, Debug)]
pub(crate) enum When {
    /// Among the first so many.
    First(usize),
    /// In the first of this many equal parts of the model.
    FirstOf(usize),
    /// In neither the first nor the last eighth.
    Middle,
    /// In the first or the last eighth, or in every third layer between: about half of all. This is
    /// llama.cpp's `use_more_bits`.
    UseMoreBits,
    /// At least this many query heads share a KV head, so that value matrices are small.
    MinGqa(usize),
    /// The model has at least this many layers.
    MinLayers(usize),
    /// The model has at least this many experts, beside which attention is small.
    Experts(usize),
    /// The model has eight experts, as Mixtral does.
    EightExperts,
    /// The tensor is a stack of experts.
    Routed,
    Importance,
    NoImportance,
}

/// What the rules ask about a whole model.
#[derive(Clone, Copy)]
pub(crate) struct ModelInfo {
    pub layers: usize,
    pub experts: usize,
    pub gqa_ratio: usize,
    pub has_importance: bool,
}

impl ModelInfo {
    pub fn of(contents: &Contents, has_importance: bool) -> Self {
        let largest = |key| largest_setting(contents, key);
        let layers = contents
            .tensors
            .iter()
            .filter_map(|tensor| Name::parse(tensor.name()).layer)
            .max();
        let sharing =
            largest("attention.head_count").checked_div(largest("attention.head_count_kv"));
        Self {
            layers: layers.map_or(0, |last| last.saturating_add(1)),
            experts: largest("expert_count"),
            gqa_ratio: sharing.unwrap_or(1),
            has_importance,
        }
    }
}

pub(crate) fn architecture(contents: &Contents) -> &str {
    contents
        .metadata
        .required("general.architecture")
        .unwrap_or_default()
}

/// The layers that make the logits. Any after them are draft layers.
pub(crate) fn main_layers(contents: &Contents) -> usize {
    ModelInfo::of(contents, false)
        .layers
        .saturating_sub(largest_setting(contents, "nextn_predict_layers"))
}

/// The value of one of the architecture's keys, or the largest over its layers. Zero if it is
/// absent.
fn largest_setting(contents: &Contents, key: &str) -> usize {
    let (metadata, key) = (
        &contents.metadata,
        format!("{}.{key}", architecture(contents)),
    );
    let per_layer = || {
        metadata
            .required::<Vec<usize>>(&key)
            .ok()?
            .into_iter()
            .max()
    };
    metadata.required(&key).ok().or_else(per_layer).unwrap_or(0)
}

/// What the rules ask about one matrix.
#[derive(Clone, Copy)]
pub(crate) struct MatrixInfo {
    pub role: Role,
    pub is_routed: bool,
    /// It is number `index` of `depth`, counted from the model's input.
    pub index: usize,
    pub depth: usize,
}

impl When {
    fn holds(
        self,
        MatrixInfo {
            index,
            depth,
            is_routed,
            ..
        }: MatrixInfo,
        model: ModelInfo,
    ) -> bool {
        let middle = depth / 8..depth - depth.div_ceil(8);
        match self {
            Self::First(count) => index < count,
            Self::FirstOf(parts) => index < depth / parts,
            Self::Middle => middle.contains(&index),
            Self::UseMoreBits => !middle.contains(&index) || (index - middle.start) % 3 == 2,
            Self::MinGqa(heads) => model.gqa_ratio >= heads,
            Self::MinLayers(layers) => model.layers >= layers,
            Self::Experts(count) => model.experts >= count,
            Self::EightExperts => model.experts == 8,
            Self::Routed => is_routed,
            Self::Importance => model.has_importance,
            Self::NoImportance => !model.has_importance,
        }
    }
}

impl Mix {
    pub const ALL: &[Self] = MIXES;

    pub fn names() -> String {
        crate::error::list(MIXES)
    }

    pub(crate) fn choose(&self, place: MatrixInfo, model: ModelInfo) -> WeightType {
        let applies = |Rule(role, conditions, _): &&Rule| {
            *role == place.role && conditions.iter().all(|when| when.holds(place, model))
        };
        self.rules
            .iter()
            .copied()
            .flatten()
            .find(applies)
            .map_or(self.usual, |rule| rule.2)
    }

    /// The type of every matrix when the rules are set aside: the one the mix is named after, if
    /// there is one.
    pub(crate) fn pure(&self) -> WeightType {
        WeightType::from_name(self.name).unwrap_or(self.usual)
    }
}

/// Takes a name in any letter case, or the number of a file type.
impl FromStr for &'static Mix {
    type Err = ParseError;

    fn from_str(word: &str) -> Result<Self, ParseError> {
        let alias = ALIASES
            .iter()
            .find(|(alias, _)| alias.eq_ignore_ascii_case(word));
        let name = alias.map_or(word, |(_, name)| name);
        let is_meant = |mix: &&Mix| {
            mix.name.eq_ignore_ascii_case(name) || name.parse() == Ok(mix.file_type.id())
        };
        MIXES
            .iter()
            .find(is_meant)
            .ok_or_else(|| ParseError::Mix(word.into()))
    }
}

impl fmt::Display for Mix {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name)
    }
}
