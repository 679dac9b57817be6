//! Hands out tensors by name and shape, and remembers which were never asked for.

use std::collections::{HashMap, HashSet};

use guanaco_graph::{Matrix, Vector};
use guanaco_quant::Tensor;

use crate::error::{Error, Result};
use crate::views;

/// Names are relative to the current layer: `attn_q.weight` stands for `blk.N.attn_q.weight`.
pub(crate) struct Weights<'a> {
    pub layer: Option<usize>,
    tensors: &'a [Tensor],
    by_name: HashMap<&'a str, &'a Tensor>,
    used: HashSet<&'a str>,
}

impl<'a> Weights<'a> {
    pub fn new(tensors: &'a [Tensor]) -> Self {
        let by_name = tensors
            .iter()
            .map(|tensor| (tensor.name(), tensor))
            .collect();
        Self {
            layer: None,
            tensors,
            by_name,
            used: HashSet::new(),
        }
    }

    pub fn has(&self, name: &str) -> bool {
        self.by_name.contains_key(self.full_name(name).as_str())
    }

    /// Insists on a tensor that shared code treats as optional.
    pub fn require(&mut self, name: &str) -> Result {
        self.claim(name).map(drop)
    }

    /// The second dimension of a tensor, for the few counts that no key records.
    pub fn outputs_of(&mut self, name: &str) -> Result<usize> {
        Ok(self.claim(name)?.dims().get(1).copied().unwrap_or(1))
    }

    /// The first dimension of a tensor. This does not count as using it.
    pub fn inputs_of(&self, name: &str) -> Result<usize> {
        let name = self.full_name(name);
        let tensor = self.by_name.get(name.as_str());
        Ok(tensor.ok_or(Error::MissingTensor { name })?.cols())
    }

    /// A tensor on its own, without companions.
    pub fn tensor(&mut self, name: &str, dims: &[usize]) -> Result<Tensor> {
        let trimmed = |dims: &[usize]| {
            dims[..dims.iter().rposition(|&dim| dim != 1).unwrap_or(0) + 1].to_vec()
        };
        self.shaped(name, dims, trimmed).cloned()
    }

    /// A small tensor as f32. Converters disagree about dimensions of 1, so those are not compared.
    pub fn vector(&mut self, name: &str, dims: &[usize]) -> Result<Vector> {
        let squeezed = |dims: &[usize]| dims.iter().copied().filter(|&dim| dim != 1).collect();
        Ok(self.shaped(name, dims, squeezed)?.to_f32().into())
    }

    pub fn optional_vector(&mut self, name: &str, dims: &[usize]) -> Result<Option<Vector>> {
        self.has(name).then(|| self.vector(name, dims)).transpose()
    }

    /// `stem.weight`, of shape `[inputs, outputs]` or `[inputs, outputs, experts]`, with its
    /// companions `stem.bias` and `stem.scale`.
    pub fn matrix(&mut self, stem: &str, dims: &[usize]) -> Result<Matrix> {
        let tensor = match dims {
            &[inputs, outputs, experts] if self.has(&numbered(stem, 0)) => {
                let parts = (0..experts)
                    .map(|expert| self.tensor(&numbered(stem, expert), &[inputs, outputs]));
                let parts = parts.collect::<Result<_>>()?;
                views::stack(&self.full_name(&format!("{stem}.weight")), parts)?
            }
            _ => self.tensor(&format!("{stem}.weight"), dims)?,
        };
        let bias = self.optional_vector(&format!("{stem}.bias"), &dims[1..])?;
        Ok(Matrix {
            tensor,
            bias,
            scale: self.scale(stem, dims.get(2).copied().unwrap_or(1))?,
        })
    }

    /// The factor that goes with `stem.weight`: one in all, or one per expert.
    pub fn scale(&mut self, stem: &str, experts: usize) -> Result<Option<Vector>> {
        let name = format!("{stem}.scale");
        self.optional_vector(&name, &[1])
            .or_else(|_| self.optional_vector(&name, &[experts]))
    }

    /// Runs `read` on the tensors that belong to no layer.
    pub fn shared<T>(&mut self, read: impl FnOnce(&mut Self) -> T) -> T {
        let layer = self.layer.take();
        let result = read(self);
        self.layer = layer;
        result
    }

    /// Declares that the tensors whose names start with `prefix` may go unused.
    pub fn ignore_all(&mut self, prefix: &str) {
        let prefix = self.full_name(prefix);
        self.used.extend(
            self.tensors
                .iter()
                .map(Tensor::name)
                .filter(|name| name.starts_with(&prefix)),
        );
    }

    pub fn unused(&self) -> Vec<&'a Tensor> {
        self.tensors
            .iter()
            .filter(|tensor| !self.used.contains(tensor.name()))
            .collect()
    }

    fn full_name(&self, name: &str) -> String {
        self.layer
            .map_or_else(|| name.into(), |layer| format!("blk.{layer}.{name}"))
    }

    fn claim(&mut self, name: &str) -> Result<&'a Tensor> {
        let name = self.full_name(name);
        let tensor = *self
            .by_name
            .get(name.as_str())
            .ok_or(Error::MissingTensor { name })?;
        self.used.insert(tensor.name());
        Ok(tensor)
    }

    fn shaped(
        &mut self,
        name: &str,
        dims: &[usize],
        essence: fn(&[usize]) -> Vec<usize>,
    ) -> Result<&'a Tensor> {
        let tensor = self.claim(name)?;
        if essence(tensor.dims()) != essence(dims) {
            return Err(Error::wrong_shape(tensor.name(), tensor.dims(), dims));
        }
        Ok(tensor)
    }
}

/// The first Mixtral files have a tensor per expert: `ffn_up.3.weight` in place of
/// `ffn_up_exps.weight`.
fn numbered(stem: &str, expert: usize) -> String {
    format!("{}.{expert}.weight", stem.trim_end_matches("_exps"))
}

/// The matrix whose results are `factor` times those of `matrix`.
pub(crate) fn scaled(matrix: Matrix, factor: f32) -> Matrix {
    if factor == 1.0 {
        return matrix;
    }
    let times = |values: &[f32]| values.iter().map(|value| value * factor).collect();
    let scale = Some(times(matrix.scale.as_deref().unwrap_or(&[1.0])));
    Matrix {
        scale,
        bias: matrix.bias.as_deref().map(times),
        tensor: matrix.tensor,
    }
}

/// Takes apart a fused matrix, whose outputs are those of its parts one after another.
pub(crate) fn unfuse<const N: usize>(matrix: &Matrix, outputs: [usize; N]) -> Result<[Matrix; N]> {
    let mut parts = outputs.map(|_| matrix.clone());
    let mut start = 0;
    for (part, count) in parts.iter_mut().zip(outputs) {
        let rows = start..start + count;
        part.tensor = views::outputs(&matrix.tensor, matrix.tensor.name(), rows.clone(), 1)?;
        part.bias = matrix.bias.as_ref().map(|bias| {
            bias.chunks(matrix.outputs())
                .flat_map(|expert| &expert[rows.clone()])
                .copied()
                .collect()
        });
        start += count;
    }
    Ok(parts)
}
