//! Gathers an importance matrix from each matmul's input activations.

use std::collections::HashMap;

use guanaco_quant::Tensor;

use super::{Entry, Importance};
use crate::role::{Name, experts};

pub struct Collector {
    tallies: HashMap<String, Tally>,
    includes_output: bool,
}

struct Tally {
    /// A fused weight runs as several views under one name. They all meet the same rows, so one is counted.
    view: Tensor,
    sums: Vec<f32>,
    counts: Vec<u64>,
}

impl Collector {
    pub fn new(includes_output: bool) -> Self {
        Self { tallies: HashMap::new(), includes_output }
    }

    pub fn observe(&mut self, weight: &Tensor, expert: usize, row: &[f32]) {
        let name = weight.name();
        let tally = match self.tallies.get_mut(name) {
            Some(tally) => tally,
            None => {
                let is_output = ["output.weight", "token_embd.weight"].contains(&name);
                if Name::parse(name).layer.is_none() && !(is_output && self.includes_output) {
                    return;
                }
                let experts = experts(weight);
                let (sums, counts) = (vec![0.0; experts * weight.cols()], vec![0; experts]);
                self.tallies.entry(name.into()).or_insert(Tally { view: weight.clone(), sums, counts })
            }
        };
        if tally.view.shares_storage(weight) {
            tally.counts[expert] += 1;
            let sums = &mut tally.sums[expert * weight.cols()..][..weight.cols()];
            sums.iter_mut().zip(row).for_each(|(sum, input)| *sum += input * input);
        }
    }

    /// Adds what it has seen to `matrix`, and starts afresh. Doing so after each chunk keeps f32 sums accurate.
    pub fn drain_into(&mut self, matrix: &mut Importance) -> Result<(), super::ImportanceError> {
        let entry = |Tally { sums, counts, .. }| Entry {
            sums,
            counts: counts.into_iter().map(|count: u64| count as f64).collect(),
        };
        let entries = self.tallies.drain().map(|(name, tally)| (name, entry(tally))).collect();
        matrix.merge(&Importance { entries, ..Importance::default() })
    }
}
