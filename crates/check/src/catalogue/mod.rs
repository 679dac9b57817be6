//! The lists of cases.
//!
//! A device compiles a kernel for each type and width, so the lists keep to a few widths.
//! `reference` is slow, so a case with many tokens has small weights.

mod attention;
mod attention_chain;
mod chains;
mod experts;
mod latent;
mod matmuls;
mod model;
mod perf;
mod recurrences;
mod rotations;
mod routing;
mod rows;
mod shortlists;
mod smoke;
mod sparse;
mod streams;

use std::collections::BTreeMap;
use std::mem::discriminant;
use std::sync::Arc;

use guanaco_graph::Value;

pub use self::model::{ModelCase, model_cases};
use crate::Case;
use crate::builder::CaseBuilder;
use crate::scenario::Scenario;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tier {
    /// A few tiny cases for each family of ops.
    Smoke,
    /// A sample of the full tier that has every op and weight type with one token and with many.
    Quick,
    Full,
}

/// `seed` decides the numbers in each case, and the quick tier's sample.
pub fn cases(tier: Tier, seed: u64) -> Vec<Case> {
    let mut list = CaseList {
        seed,
        entries: vec![],
    };
    if tier == Tier::Smoke {
        smoke::list(&mut list);
    } else {
        let families = [
            rows::list,
            matmuls::list,
            routing::list,
            shortlists::list,
            experts::list,
            attention::list,
            latent::list,
            sparse::list,
            streams::list,
            recurrences::list,
            chains::list,
            attention_chain::list,
            rotations::list,
        ];
        families.into_iter().for_each(|family| family(&mut list));
    }
    if tier == Tier::Quick {
        list.sample()
    } else {
        list.all()
    }
}

/// Cases of a model's size, for [`Case::perf`].
pub fn perf_cases(seed: u64) -> Vec<Case> {
    let mut list = CaseList {
        seed,
        entries: vec![],
    };
    perf::list(&mut list);
    list.all()
}

/// The parameters of a graph, which makes one case with each scenario.
trait CaseSpec: Copy + Send + Sync + 'static {
    fn op(&self) -> &'static str;

    fn parameters(&self) -> String;

    fn build(&self, builder: &mut CaseBuilder) -> Value;
}

/// The group of an op's cases that are too slow for the quick tier.
const SLOW: &str = "slow";

struct CaseList {
    seed: u64,
    /// Each case with its group.
    entries: Vec<(Case, String)>,
}

impl CaseList {
    /// The quick tier has a case with one token and a case with many from each `group` of an op.
    fn add(&mut self, group: impl ToString, spec: impl CaseSpec, scenarios: &[Scenario]) {
        let (op, parameters) = (spec.op(), spec.parameters());
        self.add_with(
            op,
            &group.to_string(),
            &parameters,
            scenarios,
            move |builder| spec.build(builder),
        );
    }

    fn add_with(
        &mut self,
        op: &'static str,
        group: &str,
        parameters: &str,
        scenarios: &[Scenario],
        build: impl Fn(&mut CaseBuilder) -> Value + Send + Sync + 'static,
    ) {
        let build = Arc::new(build);
        for &scenario in scenarios {
            let parameters = format!("{parameters} {scenario}");
            self.entries.push((
                Case {
                    op,
                    parameters,
                    scenario,
                    build: build.clone(),
                    seed: self.seed,
                },
                group.into(),
            ));
        }
    }

    /// In the order that each op first appears.
    fn all(self) -> Vec<Case> {
        let mut cases: Vec<Case> = self.entries.into_iter().map(|(case, _)| case).collect();
        let mut order = BTreeMap::new();
        for (index, case) in cases.iter().enumerate() {
            order.entry(case.op).or_insert(index);
        }
        cases.sort_by_key(|case| order[case.op]);
        cases
    }

    /// The case with the least hash in each stratum.
    fn sample(mut self) -> Vec<Case> {
        let stratum = |(case, group): &(Case, String)| {
            let class = match case.scenario {
                _ if group == SLOW => return None,
                Scenario::Tokens(1) => format!("one {group}"),
                Scenario::Tokens(2..=16) => "few".into(),
                Scenario::Tokens(17..=256) => format!("many {group}"),
                Scenario::Tokens(257..=1024) => "long".into(),
                Scenario::Tokens(_) => return None,
                Scenario::After {
                    sequences, tokens, ..
                } => {
                    format!("after {} {}", sequences > 1, tokens > 1)
                }
                other => format!("{:?}", discriminant(&other)),
            };
            Some((case.op, class))
        };
        let mut least = BTreeMap::new();
        for entry in &self.entries {
            let hash = least.entry(stratum(entry)).or_insert(u64::MAX);
            *hash = entry.0.hash().min(*hash);
        }
        self.entries
            .retain(|entry| stratum(entry).is_some() && least[&stratum(entry)] == entry.0.hash());
        self.all()
    }
}

/// The names of the flags that are set, each after a space.
fn flags<const N: usize>(flags: [(&str, bool); N]) -> String {
    flags
        .iter()
        .filter(|(_, set)| *set)
        .map(|(name, _)| format!(" {name}=yes"))
        .collect()
}
