//! The settings that checkpoints of embedding models and rerankers have in common.

use serde_json::json;

use super::{Config, Import, Names};
use crate::blocks::embedding::{
    CLASSIFIER, EMBEDDING_ONLY, PROJECTIONS, activation_named, pooling,
};
use crate::error::Result;

impl Config {
    /// Whether the checkpoint's class scores a whole text.
    pub fn is_classifier(&self) -> Result<bool> {
        let classes = self.texts("architectures")?.unwrap_or_default();
        Ok(classes
            .iter()
            .any(|class| class.ends_with("ForSequenceClassification")))
    }
}

impl Import {
    /// The sizes of an encoder with layer norms. Returns its depth.
    pub fn encoder(&mut self, epsilon: &str) -> Result<usize> {
        let (layers, _) = self.layers_and_width()?;
        self.copy_counts(&[
            ("max_position_embeddings", "context_length"),
            ("intermediate_size", "feed_forward_length"),
            ("num_attention_heads", "attention.head_count"),
        ])?;
        self.copy_numbers(&[(epsilon, "attention.layer_norm_epsilon")])?;
        self.set("attention.causal", false);
        Ok(layers)
    }

    /// Some decoders have been trained further as encoders, which their configs say in two ways.
    pub(super) fn causality(&mut self) -> Result {
        let config = &self.config;
        if !["ministral3", "qwen2", "qwen3"].contains(&config.model_type()?) {
            return config.only("is_causal", json!([true]));
        }
        let is_causal = !config.has("is_causal") || config.flag("is_causal")?;
        if config.flag("use_bidirectional_attention")? || !is_causal {
            self.set("attention.causal", false);
        }
        Ok(())
    }

    /// Records the activation that the field `from` names, unless it is the `usual` one.
    pub fn activation(&mut self, from: &str, key: &str, usual: &str) -> Result {
        let name = self.config.text(from)?.unwrap_or(usual).to_owned();
        if activation_named(&name).is_none() {
            return Err(self.config.unsupported(from, name));
        }
        if name != usual {
            self.set(key, name);
        }
        Ok(())
    }

    /// A projection of the embeddings that is part of the model itself.
    pub fn own_projection(&mut self, module: &str) -> Result {
        self.modules(&[(module, PROJECTIONS[0])])?;
        if let Some(weight) = self.tensors.get(&format!("{}.weight", PROJECTIONS[0])) {
            self.set_count("embedding_length_out", weight.rows());
        }
        Ok(())
    }

    /// Whether the model can do without the LM head that its checkpoint lacks. If so, it is marked
    /// as unable to generate.
    pub(super) fn goes_without_head(&mut self) -> Result<bool> {
        if self.keys.contains("attention.causal") || self.made(CLASSIFIER) {
            return Ok(true);
        }
        let classes = self.config.texts("architectures")?.unwrap_or_default();
        if !self.keys.contains("pooling_type") {
            if !classes.iter().any(|class| class.ends_with("Model")) {
                return Ok(false);
            }
            self.set_count("pooling_type", pooling::LAST);
        }
        self.set(EMBEDDING_ONLY, true);
        Ok(true)
    }

    /// Takes these modules, and makes the model a reranker, if its class is a classifier.
    pub fn classifier(&mut self, names: Names) -> Result {
        if self.config.is_classifier()? {
            self.set_count("pooling_type", pooling::RANK);
            self.modules(names)?;
        }
        Ok(())
    }
}
