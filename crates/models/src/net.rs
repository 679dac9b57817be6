//! The graph under construction, with the keys and weights it is made from.

use guanaco_gguf::{self as gguf, Metadata};
use guanaco_graph::{Builder, Matrix, Norm, NormKind, Stage, Unary, Value, Vector};
use guanaco_quant::Tensor;

use crate::arch;
use crate::blocks::embedding::{self, CLASSIFIER, EMBEDDING_ONLY};
use crate::error::{Error, Result};
use crate::keys::Keys;
use crate::weights::{Weights, scaled, unfuse};

pub(crate) struct Net<'a> {
    pub ops: Builder,
    pub keys: Keys<'a>,
    pub weights: Weights<'a>,
    /// The width of the residual stream.
    pub width: usize,
    pub vocab_size: usize,
    /// False for an encoder, whose tokens see later ones.
    pub is_causal: bool,
    /// MTP draft layers excluded.
    pub layer_count: usize,
    /// Whether this graph is for runs that stay within `short_context`.
    pub is_short: bool,
    /// The length up to which runs need another graph, if the model has one.
    pub short_context: Option<usize>,
    /// What had to be assumed, for the user to see.
    pub warnings: Vec<String>,
}

impl<'a> Net<'a> {
    pub fn new(
        metadata: &'a Metadata,
        tensors: &'a [Tensor],
        architecture: &'a str,
    ) -> Result<Self> {
        if let Some(kind @ ("adapter" | "mmproj")) = metadata.optional("general.type")? {
            return Err(Error::Unsupported {
                key: "general.type".into(),
                value: kind.into(),
            });
        }
        let keys = Keys::new(metadata, architecture)?;
        let is_causal = arch::is_causal(&keys)?;
        let drafts = keys.optional_count("nextn_predict_layers")?.unwrap_or(0);
        if drafts >= keys.block_count {
            let problem = format!("is {drafts}, but block_count is only {}", keys.block_count);
            return Err(keys.invalid("nextn_predict_layers", problem));
        }
        let layer_count = keys.block_count - drafts;

        let mut weights = Weights::new(tensors);
        for draft in layer_count..keys.block_count {
            weights.ignore_all(&format!("blk.{draft}."));
        }
        let vocab_size = match metadata.get("tokenizer.ggml.tokens") {
            Some(gguf::Value::Array(tokens)) => tokens.len(),
            _ => weights.outputs_of("token_embd.weight")?,
        };
        let width = keys.count("embedding_length")?;
        Ok(Self {
            ops: Builder::default(),
            keys,
            weights,
            width,
            vocab_size,
            is_causal,
            layer_count,
            is_short: false,
            short_context: None,
            warnings: vec![],
        })
    }

    /// Whether this graph is for runs whose context is at most `length`. A model that asks is
    /// built once for each answer.
    pub fn stays_within(&mut self, length: usize) -> bool {
        self.short_context = Some(length);
        self.is_short
    }

    /// The tokens' rows of the table `stem`, times `factor`.
    pub fn lookup(&mut self, stem: &str, width: usize, factor: f32) -> Result<Value> {
        let table = self
            .weights
            .tensor(&format!("{stem}.weight"), &[width, self.vocab_size])?;
        let scale = self.weights.scale(stem, 1)?.map_or(1.0, |scale| scale[0]);
        let rows = self.ops.embed(table);
        Ok(self.ops.scale(rows, scale * factor))
    }

    pub fn embed(&mut self, factor: f32) -> Result<Value> {
        self.lookup("token_embd", self.width, factor)
    }

    /// Passes `x` through every layer. Within `layer`, keys and weights are those of the layer at
    /// hand.
    pub fn layers(
        &mut self,
        mut x: Value,
        mut layer: impl FnMut(&mut Self, usize, Value) -> Result<Value>,
    ) -> Result<Value> {
        for index in 0..self.layer_count {
            self.ops.begin_stage(Stage::Layer(index), x);
            (self.keys.layer, self.weights.layer) = (Some(index), Some(index));
            x = layer(self, index, x)?;
        }
        self.ops.begin_stage(Stage::Output, x);
        (self.keys.layer, self.weights.layer) = (None, None);
        Ok(x)
    }

    /// `x + branch(rms_norm(x))`
    pub fn residual(
        &mut self,
        x: Value,
        norm: &str,
        branch: impl FnOnce(&mut Self, Value) -> Result<Value>,
    ) -> Result<Value> {
        let normed = self.rms_norm(x, norm)?;
        let update = branch(self, normed)?;
        Ok(self.ops.add(x, update))
    }

    /// The final RMS norm, then [`Self::logits`].
    pub fn head(&mut self, x: Value, factor: f32) -> Result<Value> {
        let x = self.rms_norm(x, "output_norm")?;
        self.logits(x, factor)
    }

    /// The LM head, or the embedding table where the two are tied, times `factor`. A model that
    /// only embeds returns its embeddings instead, and one that reranks its score.
    pub fn logits(&mut self, x: Value, factor: f32) -> Result<Value> {
        let embeddings = embedding::embeddings(self, x)?;
        let cap = self.keys.factor("final_logit_softcapping")?;
        let ranks =
            self.is_causal && self.keys.architecture == "qwen3" && self.weights.has(CLASSIFIER);
        if ranks || !self.is_causal || self.keys.flag(EMBEDDING_ONLY)? == Some(true) {
            self.weights.ignore_all("output.");
            return if ranks {
                embedding::relevance(self, x)
            } else {
                Ok(embeddings)
            };
        }
        let stem = if self.weights.has("output.weight") {
            "output"
        } else {
            "token_embd"
        };
        let matrix = self.weights.matrix(stem, &[self.width, self.vocab_size])?;
        let logits = self.ops.matmul(x, scaled(matrix, factor));
        Ok(cap.map_or(logits, |cap| self.ops.unary(logits, Unary::Softcap(cap))))
    }

    /// The matrix that takes `x` to `outputs` values.
    pub fn matrix(&mut self, x: Value, stem: &str, outputs: usize) -> Result<Matrix> {
        self.weights.matrix(stem, &[self.ops.width(x), outputs])
    }

    pub fn linear(&mut self, x: Value, stem: &str, outputs: usize) -> Result<Value> {
        self.scaled_linear(x, stem, outputs, 1.0)
    }

    pub fn scaled_linear(
        &mut self,
        x: Value,
        stem: &str,
        outputs: usize,
        factor: f32,
    ) -> Result<Value> {
        let matrix = self.matrix(x, stem, outputs)?;
        Ok(self.ops.matmul(x, scaled(matrix, factor)))
    }

    /// Two projections of `x`, each with its stem and outputs, which may be stored as one `fused`
    /// matrix.
    pub fn linear_pair(
        &mut self,
        x: Value,
        fused: &str,
        [(first, first_outputs), (second, second_outputs)]: [(&str, usize); 2],
    ) -> Result<[Value; 2]> {
        if !self.weights.has(&format!("{fused}.weight")) {
            return Ok([
                self.linear(x, first, first_outputs)?,
                self.linear(x, second, second_outputs)?,
            ]);
        }
        let matrix = self.matrix(x, fused, first_outputs + second_outputs)?;
        Ok(unfuse(&matrix, [first_outputs, second_outputs])?.map(|part| self.ops.matmul(x, part)))
    }

    pub fn rms_norm(&mut self, x: Value, stem: &str) -> Result<Value> {
        self.head_norm(x, stem, self.ops.width(x))
    }

    /// An RMS norm of each head, with one weight for all of them.
    pub fn head_norm(&mut self, x: Value, stem: &str, head_size: usize) -> Result<Value> {
        let weight = self
            .weights
            .vector(&format!("{stem}.weight"), &[head_size])?;
        self.group_norm(x, head_size, Some(weight))
    }

    /// An RMS norm of each run of `group` values.
    pub fn group_norm(&mut self, x: Value, group: usize, weight: Option<Vector>) -> Result<Value> {
        let epsilon = self.keys.number("attention.layer_norm_rms_epsilon")?;
        Ok(self.ops.norm(x, rms(group, epsilon, weight)))
    }

    /// An RMS norm that does not have the model's epsilon.
    pub fn rms_norm_with(&mut self, x: Value, weight: &str, epsilon: f32) -> Result<Value> {
        let width = self.ops.width(x);
        let weight = self.weights.vector(weight, &[width])?;
        Ok(self.ops.norm(x, rms(width, epsilon, Some(weight))))
    }

    pub fn layer_norm(&mut self, x: Value, stem: &str) -> Result<Value> {
        let epsilon = self.keys.number("attention.layer_norm_epsilon")?;
        self.grouped_layer_norm(x, stem, self.width, epsilon)
    }

    pub fn grouped_layer_norm(
        &mut self,
        x: Value,
        stem: &str,
        group: usize,
        epsilon: f32,
    ) -> Result<Value> {
        let weight = Some(
            self.weights
                .vector(&format!("{stem}.weight"), &[self.width])?,
        );
        let bias = Some(
            self.weights
                .vector(&format!("{stem}.bias"), &[self.width])?,
        );
        Ok(self.ops.norm(
            x,
            Norm {
                kind: NormKind::Layer,
                group,
                epsilon,
                weight,
                bias,
            },
        ))
    }

    /// The width of an optional part. If its `tensor` is there, then `key` must be too.
    pub fn optional_width(&self, key: &str, tensor: &str) -> Result<Option<usize>> {
        if self.weights.has(tensor) {
            self.keys.count(key).map(Some)
        } else {
            self.keys.optional_count(key)
        }
    }
}

fn rms(group: usize, epsilon: f32, weight: Option<Vector>) -> Norm {
    Norm {
        kind: NormKind::Rms,
        group,
        epsilon,
        weight,
        bias: None,
    }
}
