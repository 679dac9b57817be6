//! Helpers that map a checkpoint's config and tensors to GGUF's keys and names.
//!
//! An absent tensor is skipped here. The graph knows which ones it needs, and reports them.

use std::collections::{BTreeMap, HashMap};

use guanaco_gguf::{Metadata, Value};
use guanaco_quant::{Tensor, WeightType};
use indexmap::IndexMap;

use super::config::Config;
use super::packed::{self, Weight};
use super::rotation::Rotated;
use super::stays_f32;
use super::stored::Stored;
use crate::error::{Error, Result};
use crate::views;

/// Pairs of a checkpoint name and its GGUF name.
pub(crate) type Names<'a> = &'a [(&'a str, &'a str)];

/// Keys are given without the architecture's prefix. Tensor names are relative to the current
/// layer, and checkpoint names also lack wrappers such as `model.` and `language_model.`.
#[derive(Default)]
pub(crate) struct Import {
    /// The settings of the language model.
    pub config: Config,
    pub(super) keys: Metadata,
    pub(super) tensors: IndexMap<String, Tensor>,
    pub(super) unclaimed: BTreeMap<String, Stored>,
    /// What the checkpoint calls a GGUF key or tensor, for messages.
    pub(super) origins: HashMap<String, String>,
    pub(super) rotated: Rotated,
    /// The prefixes of the current layer's names: in the checkpoint, and in GGUF.
    pub(super) scope: (String, String),
}

impl Import {
    pub fn set(&mut self, key: &str, value: impl Into<Value>) {
        self.keys.set(key, value);
    }

    /// A count too large to store becomes the largest, which no graph accepts.
    pub fn set_count(&mut self, key: &str, count: usize) {
        self.set(key, u32::try_from(count).unwrap_or(u32::MAX));
    }

    pub fn set_counts(&mut self, key: &str, counts: impl IntoIterator<Item = usize>) {
        let stored = |count| i32::try_from(count).unwrap_or(i32::MAX);
        self.set(key, counts.into_iter().map(stored).collect::<Vec<_>>());
    }

    pub fn copy_count(&mut self, from: &str, key: &str) -> Result<usize> {
        let count = self.config.count(from)?;
        self.set_count(key, count);
        self.origins.insert(key.into(), self.config.name(from));
        Ok(count)
    }

    pub fn copy_counts(&mut self, names: Names) -> Result {
        names
            .iter()
            .try_for_each(|(from, key)| self.copy_count(from, key).map(drop))
    }

    pub fn copy_numbers(&mut self, names: Names) -> Result {
        for (from, key) in names {
            self.set(key, self.config.number(from)?);
        }
        Ok(())
    }

    pub fn each_layer(
        &mut self,
        count: usize,
        mut map: impl FnMut(&mut Self, usize) -> Result,
    ) -> Result {
        (0..count).try_for_each(|layer| {
            self.within(
                format!("layers.{layer}."),
                format!("blk.{layer}."),
                |import| map(import, layer),
            )
        })
    }

    /// Runs `map` with these prefixes on checkpoint names and on GGUF names.
    pub fn within(
        &mut self,
        from: String,
        to: String,
        map: impl FnOnce(&mut Self) -> Result,
    ) -> Result {
        let outer = std::mem::replace(&mut self.scope, (from, to));
        let result = map(self);
        self.scope = outer;
        result
    }

    /// Renames the `.weight` and `.bias` of each module.
    pub fn modules(&mut self, names: Names) -> Result {
        for (from, to) in names {
            for part in ["weight", "bias"] {
                self.parameters(&[(&format!("{from}.{part}"), &format!("{to}.{part}"))])?;
            }
        }
        Ok(())
    }

    /// Renames single tensors.
    pub fn parameters(&mut self, names: Names) -> Result {
        for (from, to) in names {
            if let Some(stored) = self.take(from, to) {
                let Weight { tensor, factors } = self.unpack(from, &stored, &self.name(to))?;
                self.add_scaled(tensor, &factors)?;
            }
        }
        Ok(())
    }

    /// [`Self::parameters`] for a layer's tensors that the graph can do without, but that the
    /// config promises. A config that is checked on its own has no layer, and passes.
    pub fn required_parameters(&mut self, names: Names) -> Result {
        self.parameters(names)?;
        match names.iter().find(|(_, to)| !self.made(to)) {
            Some((_, to)) if self.made("attn_norm.weight") => Err(Error::MissingTensor {
                name: self.name(to),
            }),
            _ => Ok(()),
        }
    }

    /// Cuts the outputs of `from` into a first and a second half.
    pub fn halves(&mut self, from: &str, to: [&str; 2]) -> Result {
        for name in to {
            self.origins
                .entry(self.name(name))
                .or_insert(format!("{}{from}", self.scope.0));
        }
        let Some(stored) = self.take(from, to[0]) else {
            return Ok(());
        };
        let Weight {
            tensor: fused,
            factors,
        } = self.unpack(from, &stored, &stored.name)?;
        let outputs = fused.dims().get(1).copied().unwrap_or(1);
        for (name, range) in to.into_iter().zip([0..outputs / 2, outputs / 2..outputs]) {
            self.origins.insert(self.name(name), stored.name.clone());
            self.add_scaled(
                views::outputs(&fused, &self.name(name), range, 1)?,
                &factors,
            )?;
        }
        Ok(())
    }

    /// Cuts the matrix `from` into `parts`, each with its name and outputs. Row `i` of them all is
    /// its row `source_of(i)`.
    pub fn split_outputs(
        &mut self,
        from: &str,
        parts: &[(&str, usize)],
        source_of: impl Fn(usize) -> usize + Copy + Send + Sync + 'static,
    ) -> Result {
        let stored = self.take(from, parts[0].0);
        let origin = self.origins[&self.name(parts[0].0)].clone();
        for (name, _) in parts {
            self.origins.insert(self.name(name), origin.clone());
        }
        let Some(stored) = stored else {
            return Ok(());
        };
        let Weight { tensor, factors } = self.unpack(from, &stored, &stored.name)?;
        let dims = [tensor.cols(), parts.iter().map(|part| part.1).sum()];
        if tensor.dims() != dims {
            return Err(Error::wrong_shape(tensor.name(), tensor.dims(), &dims));
        }
        let mut first = 0;
        for &(name, outputs) in parts {
            let (name, dims) = (self.name(name), vec![tensor.cols(), outputs]);
            let part = views::rows(&tensor, &name, dims, move |row| source_of(first + row))?;
            self.add_scaled(part, &factors)?;
            first += outputs;
        }
        Ok(())
    }

    /// Gathers the experts under `module`. They are either fused already, or stored one by one with
    /// the `projections` that pair a checkpoint name with `gate`, `up` or `down`.
    pub fn experts(&mut self, module: &str, count: usize, projections: Names) -> Result {
        for suffix in ["", ".weight"] {
            let halves = ["ffn_gate_exps.weight", "ffn_up_exps.weight"];
            self.halves(&format!("{module}.gate_up_proj{suffix}"), halves)?;
            self.parameters(&[
                (&format!("{module}.up_proj{suffix}"), "ffn_up_exps.weight"),
                (
                    &format!("{module}.down_proj{suffix}"),
                    "ffn_down_exps.weight",
                ),
            ])?;
        }
        for (from, role) in projections {
            let to = format!("ffn_{role}_exps.weight");
            let numbered = |expert: usize| format!("{module}.{expert}.{from}.weight");
            if self.has(&numbered(0)) || self.has(&numbered(1)) {
                let (mut parts, mut factors) = (vec![], vec![]);
                for from in (0..count).map(numbered) {
                    let stored = self.require(&from, &to)?;
                    let weight = self.unpack(&from, &stored, &stored.name)?;
                    parts.push(weight.tensor);
                    factors.extend(weight.factors);
                }
                self.add_scaled(views::stack(&self.name(&to), parts)?, &factors)?;
            }
        }
        Ok(())
    }

    pub fn has(&self, from: &str) -> bool {
        self.unclaimed
            .contains_key(&format!("{}{from}", self.scope.0))
    }

    /// Whether a tensor has been given this GGUF name.
    pub fn made(&self, to: &str) -> bool {
        self.tensors.contains_key(&self.name(to))
    }

    /// Claims the checkpoint tensor `from`, out of which the caller will make `to`.
    pub fn take(&mut self, from: &str, to: &str) -> Option<Stored> {
        let from = format!("{}{from}", self.scope.0);
        let stored = self.unclaimed.remove(&from);
        let origin = self.origins.entry(self.name(to)).or_insert(from);
        stored.inspect(|stored| origin.clone_from(&stored.name))
    }

    /// Declares that the checkpoint's tensors whose names start with `prefix` are not needed.
    pub fn discard(&mut self, prefix: &str) {
        self.unclaimed.retain(|name, _| !name.starts_with(prefix));
    }

    pub fn require(&mut self, from: &str, to: &str) -> Result<Stored> {
        self.take(from, to).ok_or_else(|| Error::MissingTensor {
            name: format!("{}{from}", self.scope.0),
        })
    }

    /// The full GGUF name.
    pub fn name(&self, to: &str) -> String {
        format!("{}{to}", self.scope.1)
    }

    pub fn add(&mut self, tensor: Tensor) {
        self.tensors.insert(tensor.name().into(), tensor);
    }

    /// Reads `stored`, which was taken as `from`, with the tensors that describe its quantisation.
    fn unpack(&mut self, from: &str, stored: &Stored, name: &str) -> Result<Weight> {
        packed::unpack(stored, name, |end| {
            self.unclaimed
                .remove(&format!("{}{from}{end}", self.scope.0))
        })
    }

    /// The factors become the weight's `.scale`, or join one that the model has learned.
    fn add_scaled(&mut self, tensor: Tensor, factors: &[f32]) -> Result {
        if factors.iter().all(|&factor| factor == 1.0) {
            self.add(tensor);
        } else if stays_f32(&tensor) {
            let factor = factors[0];
            self.add(views::map(&tensor, WeightType::F32, move |value| {
                value * factor
            })?);
        } else {
            let name = format!("{}.scale", tensor.name().trim_end_matches(".weight"));
            let ones = || vec![1.0; tensor.dims().iter().skip(2).product()];
            let mut scales = self.tensors.get(&name).map_or_else(ones, Tensor::to_f32);
            scales
                .iter_mut()
                .zip(factors.iter().cycle())
                .for_each(|(scale, factor)| *scale *= factor);
            self.add(tensor);
            self.add(Tensor::from_f32(name, vec![scales.len()], &scales)?);
        }
        Ok(())
    }

    /// Replaces a tensor that has its GGUF name already.
    pub fn edit(&mut self, to: &str, change: impl FnOnce(&Tensor) -> Result<Tensor>) -> Result {
        if let Some(tensor) = self.tensors.get_mut(&self.name(to)) {
            *tensor = change(tensor)?;
        }
        Ok(())
    }

    /// Applies `function` to each value, in f32.
    pub fn edit_values(&mut self, to: &str, function: fn(f32) -> f32) -> Result {
        self.edit(to, |tensor| views::map(tensor, WeightType::F32, function))
    }

    /// Gives a small tensor other dimensions.
    pub fn reshape(&mut self, to: &str, dims: impl FnOnce(&Tensor) -> Vec<usize>) -> Result {
        self.edit(to, |tensor| {
            let dims = dims(tensor);
            if dims.iter().product::<usize>() != tensor.values() {
                return Err(Error::wrong_shape(tensor.name(), tensor.dims(), &dims));
            }
            Ok(Tensor::from_f32(tensor.name(), dims, &tensor.to_f32())?)
        })
    }

    /// Permutes the `count` outputs of a tensor: the rows of a matrix, or the values of a vector.
    pub fn reorder_outputs(
        &mut self,
        to: &str,
        count: usize,
        source_of: impl Fn(usize) -> usize + Send + Sync + 'static,
    ) -> Result {
        self.edit(to, |tensor| match *tensor.dims() {
            [_] => reorder_columns(tensor, count, source_of),
            [cols, rows] if rows == count => {
                views::rows(tensor, tensor.name(), vec![cols, rows], source_of)
            }
            _ => Err(Error::wrong_shape(
                tensor.name(),
                tensor.dims(),
                &[tensor.cols(), count],
            )),
        })
    }

    /// Permutes the `count` inputs of a matrix, which are DeltaNet's value heads if it is `ssm_out`.
    /// A rotation has mixed its inputs, so a rotated one stays, and the graph moves the activations.
    pub fn reorder_inputs(
        &mut self,
        to: &str,
        count: usize,
        source_of: impl Fn(usize) -> usize,
    ) -> Result {
        let name = self.name(to);
        if self
            .origins
            .get(&name)
            .is_some_and(|origin| self.rotated.names.contains(origin))
        {
            self.rotated.has_grouped_heads = true;
            let problem = "is rotated, so its inputs cannot be reordered".into();
            return match to {
                "ssm_out.weight" => Ok(()),
                _ => Err(Error::Checkpoint {
                    path: name.into(),
                    problem,
                }),
            };
        }
        self.edit(to, |tensor| reorder_columns(tensor, count, source_of))
    }

    /// For models whose norms multiply by one plus their weight: all of them, but for the names in
    /// `except`.
    pub fn add_one_to_norms(&mut self, except: &[&str]) -> Result {
        for (name, tensor) in &mut self.tensors {
            if name.ends_with("norm.weight") && !except.iter().any(|kept| name.ends_with(kept)) {
                *tensor = views::map(tensor, WeightType::F32, |weight| weight + 1.0)?;
            }
        }
        Ok(())
    }
}

fn reorder_columns(
    tensor: &Tensor,
    count: usize,
    source_of: impl Fn(usize) -> usize,
) -> Result<Tensor> {
    if tensor.cols() != count {
        let expected = [&[count], &tensor.dims()[1..]].concat();
        return Err(Error::wrong_shape(tensor.name(), tensor.dims(), &expected));
    }
    let sources: Vec<_> = (0..count).map(source_of).collect();
    if tensor.ty().is_float() {
        return views::columns(tensor, tensor.name(), sources);
    }
    packed::columns(tensor, sources)
}
