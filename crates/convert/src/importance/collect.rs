//! Collects an importance matrix from the input activations of a model's matmuls.

use std::collections::HashMap;

use guanaco_quant::Tensor;

use super::{Entry, Importance};
use crate::role::{Name, experts};

pub struct Collector {
    stats_by_weight: HashMap<String, InputStats>,
    includes_output: bool,
}

struct InputStats {
    /// A fused weight runs as several views under one name. They all have the same input, so one is
    /// counted.
    view: Tensor,
    sums: Vec<f32>,
    counts: Vec<u64>,
}

impl Collector {
    pub fn new(includes_output: bool) -> Self {
        Self {
            stats_by_weight: HashMap::new(),
            includes_output,
        }
    }

    pub fn observe(&mut self, weight: &Tensor, expert: usize, row: &[f32]) {
        let name = weight.name();
        let stats = match self.stats_by_weight.get_mut(name) {
            Some(stats) => stats,
            None => {
                let is_output = ["output.weight", "token_embd.weight"].contains(&name);
                if Name::parse(name).layer.is_none() && !(is_output && self.includes_output) {
                    return;
                }
                // A view with other inputs than the stored matrix, as the parts of `attn_kv_b` are.
                if !name.ends_with(".weight") {
                    return;
                }
                let experts = experts(weight);
                let (sums, counts) = (vec![0.0; experts * weight.cols()], vec![0; experts]);
                self.stats_by_weight
                    .entry(name.into())
                    .or_insert(InputStats {
                        view: weight.clone(),
                        sums,
                        counts,
                    })
            }
        };
        if stats.view.shares_storage(weight) {
            stats.counts[expert] += 1;
            let sums = &mut stats.sums[expert * weight.cols()..][..weight.cols()];
            sums.iter_mut()
                .zip(row)
                .for_each(|(sum, input)| *sum += input * input);
        }
    }

    /// Adds what it has seen to `matrix`, and starts afresh. Doing so after each chunk keeps f32
    /// sums accurate.
    pub fn drain_into(&mut self, matrix: &mut Importance) -> Result<(), super::ImportanceError> {
        let entry = |InputStats { sums, counts, .. }| Entry {
            sums,
            counts: counts.into_iter().map(|count: u64| count as f64).collect(),
        };
        let entries = self
            .stats_by_weight
            .drain()
            .map(|(name, stats)| (name, entry(stats)))
            .collect();
        matrix.merge(&Importance {
            entries,
            ..Importance::default()
        })
    }
}
