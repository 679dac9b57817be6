//! Plans that give a whole model a mix: what `quantize`, `convert` and `-hf REPO:QUANT` do.

use std::fmt;
use std::str::FromStr;

use guanaco_gguf::{Contents, FileType};
use guanaco_quant::{Tensor, WeightType, can_quantise};
use regex_lite::{Regex, RegexBuilder};

use crate::mix::{MatrixInfo, ModelInfo};
use crate::plan::Notices;
use crate::role::{Name, Role, is_matrix, is_routed};
use crate::{Error, Importance, Mix, ParseError, Plan, TensorPlan, scales};

/// Types so coarse that they damage a model unless an importance matrix guides them.
const NEED_IMPORTANCE: [WeightType; 5] = [
    WeightType::IQ2_XXS,
    WeightType::IQ2_XS,
    WeightType::IQ2_S,
    WeightType::IQ3_XXS,
    WeightType::Q2_K,
];

/// A type that there is a quantiser for, in any letter case.
pub fn writable_type(name: &str) -> Result<WeightType, ParseError> {
    WeightType::from_name(name)
        .filter(|&ty| can_quantise(ty))
        .ok_or_else(|| ParseError::WritableType(name.into()))
}

/// `PATTERN=TYPE`: matrices whose names contain a match of the regular expression get the type.
#[derive(Clone, Debug)]
pub struct Override {
    pattern: Regex,
    ty: WeightType,
}

impl FromStr for Override {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let Some((pattern, ty)) = text
            .rsplit_once('=')
            .filter(|(pattern, _)| !pattern.is_empty())
        else {
            return Err(ParseError::Form {
                form: "PATTERN=TYPE",
                given: text.into(),
            });
        };
        let compiled = RegexBuilder::new(pattern).case_insensitive(true).build();
        let pattern = compiled.map_err(|cause| ParseError::Pattern {
            pattern: pattern.into(),
            cause,
        })?;
        Ok(Self {
            pattern,
            ty: writable_type(ty)?,
        })
    }
}

/// A mix, and the user's overrides.
#[derive(Clone, Debug)]
pub struct Recipe<'a> {
    pub mix: &'static Mix,
    /// Gives every matrix the mix's own type.
    pub pure: bool,
    pub allow_requantise: bool,
    pub leave_output: bool,
    pub output_type: Option<WeightType>,
    pub embedding_type: Option<WeightType>,
    /// The first that matches wins.
    pub overrides: Vec<Override>,
    pub importance: Option<&'a Importance>,
}

impl Recipe<'_> {
    pub fn new(mix: &'static Mix) -> Self {
        Self {
            mix,
            pure: false,
            allow_requantise: false,
            leave_output: false,
            output_type: None,
            embedding_type: None,
            overrides: vec![],
            importance: None,
        }
    }

    /// The type that the user gave this matrix, if any.
    fn user_type(&self, tensor: &Tensor, role: Role) -> Option<WeightType> {
        let is_table = tensor.name().ends_with("token_embd.weight");
        let is_output = role == Role::Output && !tensor.name().starts_with("per_layer");
        let matching = || {
            self.overrides
                .iter()
                .find(|rule| rule.pattern.is_match(tensor.name()))
        };
        (self.embedding_type.filter(|_| is_table))
            .or(self.output_type.filter(|_| is_output))
            .or((self.leave_output && is_output).then(|| tensor.ty()))
            .or_else(|| matching().map(|rule| rule.ty))
    }

    fn choose(
        &self,
        tensor: &Tensor,
        place: MatrixInfo,
        model: ModelInfo,
        notices: &mut Notices,
    ) -> WeightType {
        if let Some(ty) = self.user_type(tensor, place.role) {
            notices.fit(tensor, ty, None)
        } else if self.pure || self.mix.usual.is_float() {
            notices.fit(tensor, self.mix.pure(), None)
        } else if place.role == Role::Sensitive {
            tensor.ty()
        } else if place.role == Role::StreamGate {
            notices.fit(tensor, WeightType::Q8_0, None)
        } else {
            let fallback = (place.role == Role::Output).then_some(WeightType::Q8_0);
            notices.fit(tensor, self.mix.choose(place, model), fallback)
        }
    }
}

/// The type of a converted model. The default, `auto`, is the float type that most of its matrices
/// have.
#[derive(Clone, Copy, Debug, Default)]
pub struct OutType(Option<&'static Mix>);

impl OutType {
    fn resolve(self, tensors: &[Tensor]) -> &'static Mix {
        let values_of = |ty| {
            tensors
                .iter()
                .filter(|t| t.ty() == ty && is_matrix(t))
                .map(Tensor::values)
                .sum::<usize>()
        };
        let floats = Mix::ALL.iter().filter(|mix| mix.usual.is_float());
        self.0
            .or_else(|| floats.max_by_key(|mix| values_of(mix.usual)))
            .unwrap_or(&Mix::ALL[0])
    }
}

impl FromStr for OutType {
    type Err = ParseError;

    fn from_str(name: &str) -> Result<Self, ParseError> {
        Ok(Self(if name.eq_ignore_ascii_case("auto") {
            None
        } else {
            Some(name.parse()?)
        }))
    }
}

impl fmt::Display for OutType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0.map_or("auto", |mix| mix.name))
    }
}

/// What to do with a matrix that is quantised already.
#[derive(Clone, Copy, PartialEq)]
enum Quantised {
    /// FP8 counts as quantised only if `keeps_fp8`, and otherwise as floats.
    Copy {
        keeps_fp8: bool,
    },
    Refuse,
    Rewrite,
}

impl<'a> Plan<'a> {
    pub fn quantise(mut contents: Contents, recipe: &Recipe<'a>) -> Result<Self, Error> {
        if !contents.tensors.iter().any(is_matrix) {
            return Err(Error::NoMatrices);
        }
        recipe.mix.file_type.record(&mut contents.metadata);
        Importance::record(recipe.importance, &mut contents.metadata);
        let quantised = if recipe.allow_requantise {
            Quantised::Rewrite
        } else {
            Quantised::Refuse
        };
        Self::from_recipe(contents, recipe, quantised)
    }

    /// Weights that are quantised already are kept, and with `auto` so is FP8 that GGUF can hold.
    /// Q8_0 and Q4_0 come out as other converters write them: for every matrix, by plain rounding.
    pub fn convert(mut contents: Contents, out_type: OutType) -> Result<Self, Error> {
        let mix = out_type.resolve(&contents.tensors);
        let keeps_fp8 = out_type.0.is_none();
        let came_quantised = contents.tensors.iter().any(|tensor| {
            tensor.ty().has_integer_codes() || (keeps_fp8 && scales::may_stay_fp8(tensor))
        });
        if !came_quantised || !contents.metadata.contains(FileType::KEY) {
            mix.file_type.record(&mut contents.metadata);
        }
        let is_plain = matches!(mix.file_type, FileType::Q8_0 | FileType::Q4_0);
        let plan = Self::from_recipe(
            contents,
            &Recipe {
                pure: is_plain,
                ..Recipe::new(mix)
            },
            Quantised::Copy { keeps_fp8 },
        )?;
        Ok(Self {
            round_to_nearest: is_plain,
            ..plan
        })
    }

    fn from_recipe(
        contents: Contents,
        recipe: &Recipe<'a>,
        quantised: Quantised,
    ) -> Result<Self, Error> {
        if let Some(importance) = recipe.importance {
            importance.check(&contents)?;
        }
        let model = ModelInfo::of(&contents, recipe.importance.is_some());
        let mut notices = Notices::default();
        let mut steps = vec![];
        for (tensor, place) in contents.tensors.iter().zip(matrix_infos(&contents, model)) {
            let (name, from) = (tensor.name(), tensor.ty());
            let is_quantised = from.has_integer_codes()
                || (quantised == Quantised::Copy { keeps_fp8: true }
                    && scales::may_stay_fp8(tensor));
            let to = match (is_matrix(tensor), is_quantised) {
                (false, false) => WeightType::F32,
                (false, true) => from,
                (true, true) if matches!(quantised, Quantised::Copy { .. }) => {
                    if from != recipe.mix.pure() {
                        notices.add(name, format!("already quantised, so copied as {from}"));
                    }
                    from
                }
                (true, _) => recipe.choose(tensor, place, model, &mut notices),
            };
            if quantised == Quantised::Refuse && is_quantised && !to.is_float() && to != from {
                return Err(Error::Requantise {
                    tensor: name.into(),
                    ty: from,
                });
            }
            let mut step = TensorPlan::new(tensor, to);
            step.find_importance(recipe.importance, &mut notices);
            steps.push(step);
        }
        let steps = scales::arrange(&contents, steps, &mut notices)?;

        let matrices = || contents.tensors.iter().filter(|tensor| is_matrix(tensor));
        let is_idle =
            |rule: &&Override| !matrices().any(|tensor| rule.pattern.is_match(tensor.name()));
        let idle = recipe.overrides.iter().filter(is_idle);
        let mut remarks: Vec<_> = idle
            .map(|rule| format!("the pattern {} matches no matrix", rule.pattern))
            .collect();
        if recipe.mix.name == "MXFP4_MOE" && !matrices().any(is_routed) {
            remarks.push(
                "the model has no experts, so MXFP4_MOE gives Q8_0; MXFP4 covers every matrix"
                    .into(),
            );
        }
        let mut plan = Self::new(contents, steps, notices);
        plan.notices.extend(remarks);
        Ok(plan)
    }
}

impl<'a> TensorPlan<'a> {
    /// Finds this tensor's entry, and says so where a missing one matters.
    pub(crate) fn find_importance(
        &mut self,
        importance: Option<&'a Importance>,
        notices: &mut Notices,
    ) {
        if self.is_copy() || self.to.is_float() {
            return;
        }
        self.importance = importance.and_then(|matrix| matrix.entry_for(self.name()));
        if self.importance.is_some() || Name::parse(self.name()).layer.is_none() {
            return;
        }
        if importance.is_some() {
            notices.add(
                self.name(),
                "not in the importance matrix, so all columns count alike".into(),
            );
        } else if NEED_IMPORTANCE.contains(&self.to) {
            let remark = "this few bits lose much more without an importance matrix; make one with \
                          `guanaco imatrix`, and give it to `guanaco quantize --imatrix`";
            notices.add(self.name(), remark.into());
        }
    }
}

/// Value matrices are counted among themselves, since a hybrid model has few. The rest go by their
/// layer.
fn matrix_infos(contents: &Contents, model: ModelInfo) -> Vec<MatrixInfo> {
    let is_tied = contents.tensor("output.weight").is_none();
    let role = |tensor: &Tensor| Role::of(tensor.name(), is_tied);
    let layer = |tensor: &Tensor| Name::parse(tensor.name()).layer.unwrap_or(0);
    let mut value_layers: Vec<_> = contents
        .tensors
        .iter()
        .filter(|t| role(t) == Role::Value)
        .map(layer)
        .collect();
    value_layers.sort_unstable();
    let place = |tensor| {
        let (index, depth) = match role(tensor) {
            Role::Value => (
                value_layers.partition_point(|&other| other < layer(tensor)),
                value_layers.len(),
            ),
            _ => (layer(tensor), model.layers),
        };
        MatrixInfo {
            role: role(tensor),
            is_routed: is_routed(tensor),
            index,
            depth,
        }
    };
    contents.tensors.iter().map(place).collect()
}
