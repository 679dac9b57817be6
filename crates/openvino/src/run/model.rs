//! One compiled form of a section.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use guanaco_graph::{Graph, Op, OpTime, Section};

use super::inputs::Staged;
use crate::compiler::Compiler;
use crate::error::Result;
use crate::lower::{Bucket, Interface, Target, lower};
use crate::runtime::{Compiled, Request};
use crate::weights::Loss;

pub struct CompiledModel {
    pub bucket: Option<Bucket>,
    pub interface: Interface,
    pub compiled: Arc<Compiled>,
    /// Unused where stateful requests have their own.
    pub request: Request,
    pub staged: Vec<Staged>,
    pub loss: Loss,
    /// By kind of node: how many ran, and for how long.
    times: BTreeMap<String, (u64, Duration)>,
    timed_runs: u32,
}

pub fn expert_matmuls(graph: &Graph, section: &Section) -> usize {
    graph.nodes()[section.nodes.clone()]
        .iter()
        .filter(|node| matches!(&node.op, Op::ExpertMatMul { matrix, routing, .. } if matrix.experts() > 1 && !graph.routes_all(*routing)))
        .count()
}

impl CompiledModel {
    pub fn new(
        compiler: &Compiler,
        graph: &Graph,
        section: &Section,
        target: Target,
        bucket: Option<Bucket>,
    ) -> Result<Self> {
        let (ir, interface) = lower(graph, section, target, bucket.as_ref());
        let (compiled, loss) = compiler.compile(
            &ir,
            target,
            target.fuses_experts && expert_matmuls(graph, section) > 0,
        )?;
        let (compiled, staged) = (
            Arc::new(compiled),
            interface.inputs.iter().map(|_| Staged::default()).collect(),
        );
        let request = compiled.request()?;
        Ok(Self {
            bucket,
            interface,
            compiled,
            request,
            staged,
            loss,
            times: BTreeMap::new(),
            timed_runs: 0,
        })
    }

    /// Takes the times of an inference's nodes, or else their means over all inferences.
    pub fn record(&mut self, nodes: Vec<(String, Option<Duration>)>, are_means: bool) {
        self.timed_runs += 1;
        let runs = if are_means { self.timed_runs } else { 1 };
        self.times.retain(|_, _| !are_means);
        for (kind, time) in nodes
            .into_iter()
            .filter_map(|(kind, time)| Some((kind, time?)))
        {
            let (calls, total) = self.times.entry(kind).or_default();
            (*calls, *total) = (*calls + u64::from(runs), *total + time * runs);
        }
    }

    pub fn times(&self) -> impl Iterator<Item = OpTime> {
        let times = self.times.iter();
        times.map(|(name, &(calls, time))| OpTime {
            name: name.clone(),
            calls,
            time,
            multiplies: 0,
            weight_bytes: 0,
        })
    }
}
