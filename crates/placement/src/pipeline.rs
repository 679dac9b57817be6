//! Runs a partitioned graph's sections in order, each on its device.

use guanaco_graph::{
    Batch, DeviceError, Op, OutputPorts, Partition, Plan, Rows, Stage, StepOutput,
};

struct PipelineStage {
    /// An index into the plans.
    plan: usize,
    section: usize,
    /// Its exports, if it has nothing to do in a step with no output rows.
    only_for_outputs: Option<Vec<usize>>,
}

pub struct Pipeline {
    stages: Vec<PipelineStage>,
    outputs: OutputPorts,
    ports: Vec<Vec<f32>>,
    non_finite: Vec<Option<Stage>>,
}

impl Pipeline {
    /// `plan_of` gives the index of a device's plan.
    pub fn new(partition: &Partition, plan_of: impl Fn(usize) -> usize) -> Self {
        let stages = partition.order.iter().map(|&(device, section)| {
            let subgraph = &partition.subgraphs[device];
            let own = &subgraph.sections()[section];
            let nodes = subgraph.nodes()[own.nodes.clone()].iter();
            let mut computed = nodes.filter(|node| !matches!(node.op, Op::Import { .. }));
            let exports = || own.exports.iter().map(|&(_, port)| port).collect();
            let only_for_outputs = computed
                .all(|node| node.rows == Rows::Outputs)
                .then(exports);
            PipelineStage {
                plan: plan_of(device),
                section,
                only_for_outputs,
            }
        });
        Self {
            stages: stages.collect(),
            outputs: partition.outputs.clone(),
            ports: vec![vec![]; partition.ports],
            non_finite: vec![],
        }
    }

    /// The index of the plan that has the logits.
    pub fn last_plan(&self) -> usize {
        self.stages.last().map_or(0, |stage| stage.plan)
    }

    pub fn run(
        &mut self,
        plans: &mut [Box<dyn Plan>],
        batch: &Batch,
    ) -> Result<StepOutput<'_>, DeviceError> {
        self.non_finite.clear();
        self.non_finite.resize(batch.spans.len(), None);
        for stage in &self.stages[..self.outputs.sections_for(batch)] {
            if let Some(exports) = stage
                .only_for_outputs
                .as_ref()
                .filter(|_| batch.output_rows.is_empty())
            {
                exports.iter().for_each(|&port| self.ports[port].clear());
                continue;
            }
            let found = plans[stage.plan].run_section(batch, stage.section, &mut self.ports)?;
            self.non_finite
                .iter_mut()
                .zip(found)
                .for_each(|(first, found)| *first = first.or(*found));
        }
        Ok(self
            .outputs
            .collect(batch, &mut self.ports, &self.non_finite))
    }
}
