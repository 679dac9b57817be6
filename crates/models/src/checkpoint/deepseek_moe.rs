//! The settings and tensors of DeepSeek's mixture of experts, and of its draft layers.

use guanaco_graph::Gating;
use serde_json::json;

use super::{Import, MLP, PROJECTIONS};
use crate::error::Result;

impl Import {
    /// Returns the expert count of each layer that is not dense.
    pub fn deepseek_moe_keys(
        &mut self,
        layers: usize,
        gating: Gating,
    ) -> Result<Vec<Option<usize>>> {
        self.config.ignore("ep_size seq_aux");
        let is_routed = self.routed_layers(layers)?;
        let leading = is_routed.iter().take_while(|&&routed| !routed).count();
        self.set_count("leading_dense_block_count", leading);
        self.copy_counts(&[
            ("intermediate_size", "feed_forward_length"),
            ("moe_intermediate_size", "expert_feed_forward_length"),
        ])?;
        let shared = self.config.optional_count("n_shared_experts")?;
        self.set_count("expert_shared_count", shared.unwrap_or(0));
        self.router_keys(gating)?;
        if leading == layers {
            return Ok(vec![None; layers]);
        }
        let experts = self.copy_count("n_routed_experts", "expert_count")?;
        self.copy_count("num_experts_per_tok", "expert_used_count")?;
        self.group_keys(gating)?;
        Ok(is_routed
            .iter()
            .map(|routed| routed.then_some(experts))
            .collect())
    }

    /// A layer's network, which is dense without `experts`.
    pub fn deepseek_moe(&mut self, experts: Option<usize>) -> Result {
        let has_shared = self.config.optional_count("n_shared_experts")?.is_some();
        // Kimi and MiniMax publish the second name.
        for module in ["mlp", "block_sparse_moe"] {
            let (from, to) = self.scope.clone();
            self.within(format!("{from}{module}."), to, |import| {
                let Some(experts) = experts else {
                    return MLP.iter().try_for_each(|(from, to)| {
                        import.modules(&[(from.trim_start_matches("mlp."), to)])
                    });
                };
                import.modules(&[("gate", "ffn_gate_inp")])?;
                import.parameters(&[
                    ("gate.e_score_correction_bias", "exp_probs_b.bias"),
                    ("e_score_correction_bias", "exp_probs_b.bias"),
                ])?;
                let numbered = [("w1", "gate"), ("w3", "up"), ("w2", "down")];
                import.experts("experts", experts, &[PROJECTIONS, &numbered].concat())?;
                import.shared_experts(has_shared)
            })?;
        }
        Ok(())
    }

    /// Published checkpoints number their MTP layers on from the model's own.
    pub fn discard_draft_layers(&mut self, layers: usize) -> Result {
        self.config
            .alias("num_nextn_predict_layers", "num_mtp_layers");
        self.config
            .default_to(json!({ "num_nextn_predict_layers": 1 }));
        for draft in 0..self.config.layer_count("num_nextn_predict_layers")? {
            self.discard(&format!("layers.{}.", layers + draft));
        }
        Ok(())
    }

    fn routed_layers(&self, layers: usize) -> Result<Vec<bool>> {
        let config = &self.config;
        let dense = config.layer_count("first_k_dense_replace")?;
        if config.has("mlp_layer_types") {
            return config.layers_that_are("mlp_layer_types", "sparse", &["dense", "sparse"]);
        }
        Ok((0..layers).map(|layer| layer >= dense).collect())
    }

    /// The model's class decides its router. Published configs name it too, and must agree.
    fn router_keys(&mut self, gating: Gating) -> Result {
        let is_sigmoid = gating == Gating::Sigmoid;
        let (id, function, methods) = match is_sigmoid {
            true => (2, "sigmoid", json!(["noaux_tc"])),
            false => (1, "softmax", json!(["greedy", "group_limited_greedy"])),
        };
        self.config.only("scoring_func", json!([function]))?;
        self.config.only("topk_method", methods)?;
        self.set_count("expert_gating_func", id);
        self.set(
            "expert_weights_norm",
            is_sigmoid && self.config.flag("norm_topk_prob")?,
        );
        self.copy_numbers(&[("routed_scaling_factor", "expert_weights_scale")])
    }

    fn group_keys(&mut self, gating: Gating) -> Result {
        let config = &self.config;
        let is_grouped = gating == Gating::Sigmoid
            || config.text("topk_method")? == Some("group_limited_greedy");
        // llama.cpp refuses groups that are all in use.
        if is_grouped
            && config.has("n_group")
            && config.count("n_group")? != config.count("topk_group")?
        {
            return self.copy_counts(&[
                ("n_group", "expert_group_count"),
                ("topk_group", "expert_group_used_count"),
            ]);
        }
        self.set_count("expert_group_count", 1);
        self.set_count("expert_group_used_count", 1);
        Ok(())
    }

    fn shared_experts(&mut self, has_any: bool) -> Result {
        for (from, role) in PROJECTIONS {
            let (from, to) = (
                format!("shared_experts.{from}"),
                format!("ffn_{role}_shexp"),
            );
            let weight = format!("{}{from}.weight", self.scope.0);
            // transformers saves empty matrices for a model that has none.
            if !has_any
                && self
                    .unclaimed
                    .get(&weight)
                    .is_some_and(|stored| stored.dims.contains(&0))
            {
                self.unclaimed.remove(&weight);
            }
            self.modules(&[(&from, &to)])?;
        }
        Ok(())
    }
}
