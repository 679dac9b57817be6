//! What a step launches, for reports that need no device.

use guanaco_graph::{Graph, PlanOptions};
use guanaco_quant::WeightType;

use crate::lower::{Counts, Dispatch, Program, Resource, Shard, StepShape};
use crate::{Capabilities, Source};

/// One dispatch of a step.
pub struct Outline {
    pub source: Source,
    /// As if each shard started its buffer.
    pub args: Vec<u32>,
    pub grid: [u32; 3],
    /// For each storage buffer, the weights that it holds, if any.
    pub weights: Vec<Option<BoundWeights>>,
    pub is_in_layer: bool,
}

/// A shard of a matrix, or of one expert's if there are several.
pub struct BoundWeights {
    pub ty: WeightType,
    pub values: usize,
    /// On the device.
    pub bytes: usize,
}

impl BoundWeights {
    fn of(shard: &Shard) -> Self {
        let outputs = shard.tensor.dims().get(1).copied().unwrap_or(1);
        let rows = shard.rows.len().min(outputs);
        Self {
            ty: shard.tensor.ty(),
            values: rows * shard.tensor.cols(),
            bytes: shard.bytes().len() / shard.rows.len() * rows,
        }
    }
}

/// The dispatches of a step that takes `tokens` of one sequence and has one output, deep enough in
/// the context for attention to split it. An error says what the device cannot run.
pub fn outline(
    graph: &Graph,
    capabilities: Capabilities,
    tokens: usize,
) -> Result<Vec<Outline>, String> {
    let program = Program::new(graph, &PlanOptions::default(), &capabilities)?;
    let step = StepShape {
        counts: Counts { tokens, outputs: 1 },
        spans: 1,
        splits: if tokens == 1 { 4 } else { 1 },
    };
    let weights = |resource: &Resource| match *resource {
        Resource::Weights(shard) => Some(BoundWeights::of(&program.shards[shard])),
        _ => None,
    };
    let outline = |(dispatch, grid): (&Dispatch, _)| {
        Ok(Outline {
            source: dispatch.kernel.source()?,
            args: dispatch.args.clone(),
            grid,
            weights: dispatch.buffers.iter().map(weights).collect(),
            is_in_layer: dispatch.is_in_layer,
        })
    };
    let dispatches = program.dispatches.iter();
    dispatches
        .filter_map(|dispatch| Some((dispatch, dispatch.grid.at(step)?)))
        .map(outline)
        .collect()
}
