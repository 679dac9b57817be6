//! The few shapes that the kernels cannot take. Placement and compiling both ask here.

use guanaco_graph::{Graph, Op, Recurrence, Shape, Value};

use super::fusion::DEFAULT_SEGMENT;
use super::packing::Packing;
use super::weights::{MAX_SHARD_OUTPUTS, expert_rows, max_shard_bytes};
use crate::Capabilities;

/// What Metal offers, and so what the kernels are sized for.
pub const SHARED_BYTES: u32 = 32 << 10;
/// Of one fused kernel. The seven that a dispatch may hold then fit in a grid.
const MAX_SEGMENTS: usize = 9000;
const MAX_HEAD: usize = 4096;

fn at_most(what: &str, actual: usize, limit: usize) -> Result<(), String> {
    if actual <= limit {
        Ok(())
    } else {
        Err(format!("{what} is {actual}, above the limit of {limit}"))
    }
}

pub fn check(graph: &Graph, value: Value, capabilities: &Capabilities) -> Result<(), String> {
    if capabilities.shared_bytes < SHARED_BYTES {
        let has = capabilities.shared_bytes;
        return Err(format!(
            "the kernels need {SHARED_BYTES} bytes of workgroup memory, and it has {has}"
        ));
    }
    let node = &graph.nodes()[value.0];
    let (width, width_of) = (node.shape.width(), |value| graph.shape(value).width());
    let widest = node
        .op
        .inputs()
        .into_iter()
        .map(width_of)
        .fold(width, usize::max);
    at_most("the width", widest, 1 << 21)?;
    if let Some(tensor) = node.op.tensor() {
        let (name, unit) = (tensor.name(), expert_rows(tensor).unwrap_or(1));
        let what = format!(
            "the size of one {} of {name}",
            if unit == 1 { "row" } else { "expert" }
        );
        at_most(
            &what,
            Packing::new(tensor, capabilities).bytes(unit),
            max_shard_bytes(capabilities),
        )?;
        at_most(
            &format!("the output count of an expert of {name}"),
            unit,
            MAX_SHARD_OUTPUTS,
        )?;
    }
    match &node.op {
        Op::Norm { norm, .. } => {
            at_most("the group", norm.group, 1 << 16)?;
            at_most("the group count", width / norm.group, MAX_SEGMENTS)
        }
        Op::Rope { rope, .. } => {
            at_most("the head size", rope.head_size, MAX_HEAD)?;
            at_most("the head count", width / rope.head_size, MAX_SEGMENTS)
        }
        Op::Attention(op) => {
            let cache = graph.caches()[op.cache.0];
            at_most("the key size", cache.key_size, MAX_HEAD)?;
            at_most("the value size", cache.value_size, 512)?;
            at_most("the head count", width / cache.value_size, MAX_SEGMENTS)
        }
        Op::ExpertMatMul {
            routing, matrix, ..
        } => {
            at_most("the expert count", matrix.experts(), 4096)?;
            let Shape::Routing { top_k, .. } = graph.shape(*routing) else {
                return Ok(());
            };
            at_most(
                "the segment count",
                top_k * matrix.inputs().div_ceil(DEFAULT_SEGMENT),
                MAX_SEGMENTS,
            )
        }
        Op::Recurrent {
            recurrence: Recurrence::CausalConv(_),
            ..
        } => Ok(()),
        Op::Recurrent {
            recurrence: Recurrence::SsmScan(_) | Recurrence::DeltaNet(_) | Recurrence::Wkv(_),
            state,
        } => {
            at_most("the state size", graph.states()[state.0] / width, 1024)?;
            at_most("the channel count", width, 65_535)
        }
        Op::EmbedNgrams { .. }
        | Op::PickBlocks(_)
        | Op::RouteAll { .. }
        | Op::Gather { .. }
        | Op::Sum { .. }
        | Op::Hadamard { .. } => Err(format!("it has no kernel for {}", node.op.name())),
        // No wildcard: a new op must state its limits, or be refused.
        Op::Embed { .. }
        | Op::MatMul { .. }
        | Op::Route { .. }
        | Op::Combine { .. }
        | Op::Slice { .. }
        | Op::Unary { .. }
        | Op::Binary { .. }
        | Op::WithVector { .. }
        | Op::Gated { .. }
        | Op::SelectOutputs { .. }
        | Op::Import { .. } => Ok(()),
    }
}
