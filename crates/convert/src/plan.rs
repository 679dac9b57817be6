//! The output type of each tensor of a model.

use std::ops::Range;

use guanaco_gguf::{Contents, Metadata, TensorInfo};
use guanaco_quant::{Tensor, WeightType};

use crate::Entry;

/// One tensor of the output.
pub struct TensorPlan<'a> {
    /// The values to store. Where a scale moves in or out of a weight, a view that has it applied.
    pub(crate) source: Tensor,
    /// Its type in the input. `None` for a tensor that the input lacks.
    pub from: Option<WeightType>,
    pub to: WeightType,
    pub(crate) importance: Option<&'a Entry>,
}

impl TensorPlan<'_> {
    pub(crate) fn new(tensor: &Tensor, to: WeightType) -> Self {
        Self {
            source: tensor.clone(),
            from: Some(tensor.ty()),
            to: if to.is_in_gguf() {
                to
            } else {
                WeightType::BF16
            },
            importance: None,
        }
    }

    pub fn name(&self) -> &str {
        self.source.name()
    }

    pub fn dims(&self) -> &[usize] {
        self.source.dims()
    }

    pub fn values(&self) -> usize {
        self.source.values()
    }

    pub fn bytes_before(&self) -> u64 {
        self.from.map_or(0, |ty| self.bytes_as(ty))
    }

    pub fn bytes_after(&self) -> u64 {
        self.bytes_as(self.to)
    }

    pub(crate) fn row_bytes_as(&self, ty: WeightType) -> usize {
        self.source.cols() / ty.block_values() * ty.block_bytes()
    }

    /// Whether the bytes of the source are the bytes to write.
    pub(crate) fn is_copy(&self) -> bool {
        self.source.ty() == self.to
    }

    pub(crate) fn info(&self) -> TensorInfo {
        TensorInfo {
            ty: self.to,
            ..(&self.source).into()
        }
    }

    fn bytes_as(&self, ty: WeightType) -> u64 {
        self.source.rows() as u64 * self.row_bytes_as(ty) as u64
    }
}

/// How the output is divided into files.
#[derive(Clone, Debug, Default)]
pub enum Split {
    #[default]
    Never,
    /// The most bytes of tensors in a file, unless one tensor alone has more.
    Bytes(u64),
    Tensors(usize),
    /// A file for each of these, which starts where the input's does: after this many of its
    /// tensors.
    Like(Vec<usize>),
}

pub struct Plan<'a> {
    pub metadata: Metadata,
    pub steps: Vec<TensorPlan<'a>>,
    /// Fallbacks and the like, for the user to see.
    pub notices: Vec<String>,
    pub split: Split,
    /// `None` uses every core.
    pub threads: Option<usize>,
    /// Rounds as the format defines, without searching, so that the bytes are those that other
    /// tools write.
    pub(crate) round_to_nearest: bool,
    /// Measures each rewritten tensor's quantisation error.
    pub(crate) measures: bool,
    /// The names of the input's tensors, in order.
    pub(crate) input_names: Vec<String>,
}

impl<'a> Plan<'a> {
    /// Changes nothing.
    pub fn copy(contents: Contents) -> Self {
        let steps = contents
            .tensors
            .iter()
            .map(|tensor| TensorPlan::new(tensor, tensor.ty()))
            .collect();
        Self::new(contents, steps, Notices::default())
    }

    pub(crate) fn new(contents: Contents, steps: Vec<TensorPlan<'a>>, notices: Notices) -> Self {
        Self {
            input_names: contents
                .tensors
                .iter()
                .map(|tensor| tensor.name().into())
                .collect(),
            metadata: contents.metadata,
            steps,
            notices: notices.into_lines(),
            split: Split::Never,
            threads: None,
            round_to_nearest: false,
            measures: false,
        }
    }

    /// The size of the output's tensors.
    pub fn bytes(&self) -> u64 {
        self.steps.iter().map(TensorPlan::bytes_after).sum()
    }

    /// The steps of each file.
    pub fn parts(&self) -> Vec<Range<usize>> {
        let count = self.steps.len();
        let mut starts = vec![0];
        match &self.split {
            Split::Never => {}
            &Split::Tensors(most) => starts.extend((0..count).step_by(most.max(1)).skip(1)),
            &Split::Bytes(most) => {
                let mut filled = 0;
                for (index, step) in self.steps.iter().enumerate() {
                    if filled > 0 && filled + step.bytes_after() > most {
                        starts.push(index);
                        filled = 0;
                    }
                    filled += step.bytes_after();
                }
            }
            Split::Like(lengths) => {
                let step_of =
                    |name: &String| self.steps.iter().position(|step| step.name() == name);
                let mut before = 0;
                for length in lengths.iter().take(lengths.len().saturating_sub(1)) {
                    before += length;
                    starts.push(
                        self.input_names
                            .iter()
                            .skip(before)
                            .find_map(step_of)
                            .unwrap_or(count),
                    );
                }
            }
        }
        let ends = starts.iter().skip(1).chain([&count]);
        starts
            .iter()
            .zip(ends)
            .map(|(&start, &end)| start..end)
            .collect()
    }
}

/// Notices about tensors, grouped so that each is shown once.
#[derive(Default)]
pub(crate) struct Notices(Vec<(String, Vec<String>)>);

impl Notices {
    pub fn add(&mut self, tensor: &str, remark: String) {
        match self.0.iter_mut().find(|(known, _)| *known == remark) {
            Some((_, tensors)) => tensors.push(tensor.into()),
            None => self.0.push((remark, vec![tensor.into()])),
        }
    }

    fn into_lines(self) -> Vec<String> {
        let line = |(remark, tensors): (String, Vec<String>)| match tensors.len() - 1 {
            0 => format!("{}: {remark}", tensors[0]),
            others => format!("{} and {others} more: {remark}", tensors[0]),
        };
        self.0.into_iter().map(line).collect()
    }

    /// `wanted`, unless the tensor's rows do not divide into its blocks. Then it is the first of
    /// `preferred`, a type with shorter blocks and no fewer bits, and a float type, that they do
    /// divide into.
    pub fn fit(
        &mut self,
        tensor: &Tensor,
        wanted: WeightType,
        preferred: Option<WeightType>,
    ) -> WeightType {
        use WeightType::*;
        let fits = |ty: &WeightType| tensor.cols().is_multiple_of(ty.block_values());
        if fits(&wanted) {
            return wanted;
        }
        let shorter = match wanted {
            Q6_K => Q8_0,
            Q5_K => Q5_1,
            Q4_K => Q5_0,
            _ => IQ4_NL,
        };
        let ty = Some(preferred.unwrap_or(shorter))
            .filter(fits)
            .unwrap_or(F16);
        let block = wanted.block_values();
        self.add(
            tensor.name(),
            format!("rows do not divide into {wanted} blocks of {block}, so stored as {ty}"),
        );
        ty
    }
}
