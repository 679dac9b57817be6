//! What a step launches, for reports that need no device.

use std::collections::HashMap;

use guanaco_graph::{Graph, PlanOptions, SHORTLIST_WIDTH};
use guanaco_quant::WeightType;

use crate::lower::{Counts, Program, Resource, ScratchBuffer, Shard, StepShape};
use crate::{Capabilities, Source};

pub struct Outline {
    pub kernels: Vec<Source>,
    pub dispatches: Vec<OutlinedDispatch>,
    /// What the host reads back, if it asks for shortlists.
    pub download_bytes: usize,
}

pub struct OutlinedDispatch {
    /// An index into [`Outline::kernels`].
    pub kernel: usize,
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
            bytes: shard.packing.bytes(rows),
        }
    }
}

/// A step that takes `tokens` of one sequence and has one output, deep enough in
/// the context for attention to split it. An error says what the device cannot run.
pub fn outline(
    graph: &Graph,
    capabilities: Capabilities,
    tokens: usize,
) -> Result<Outline, String> {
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
    let (mut kernels, mut indices, mut dispatches) = (vec![], HashMap::new(), vec![]);
    for dispatch in &program.dispatches {
        let Some(grid) = dispatch.grid.at(step) else {
            continue;
        };
        let kernel = *indices.entry(&dispatch.kernel).or_insert(kernels.len());
        if kernel == kernels.len() {
            kernels.push(dispatch.kernel.source()?);
        }
        dispatches.push(OutlinedDispatch {
            kernel,
            args: dispatch.args.clone(),
            grid,
            weights: dispatch.buffers.iter().map(weights).collect(),
            is_in_layer: dispatch.is_in_layer,
        });
    }
    let mut buffers = program
        .routines
        .iter()
        .flat_map(|it| it.layout.places.keys());
    let output_words = if buffers.any(|buffer| matches!(buffer, ScratchBuffer::Shortlist(_))) {
        SHORTLIST_WIDTH
    } else {
        graph.logit_count()
    };
    Ok(Outline {
        kernels,
        dispatches,
        // Each span has a flag for values that are not finite.
        download_bytes: 4 * (output_words + step.spans),
    })
}
