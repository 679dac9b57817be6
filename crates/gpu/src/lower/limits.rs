//! The few shapes that the kernels cannot take. Placement and compiling both ask here.

use guanaco_graph::{Graph, Op, Recurrence, Shape, Value};

use super::builder::{MAX_PICKS, SORT_RUN};
use super::fusion::DEFAULT_SEGMENT;
use super::packing::Packing;
use super::weights::{MAX_SHARD_OUTPUTS, expert_rows, max_shard_bytes};
use crate::Capabilities;

/// What Metal offers, and so what the kernels are sized for.
pub const SHARED_BYTES: u32 = 32 << 10;
/// Of one fused kernel. The seven that a dispatch may hold then fit in a grid.
pub const MAX_SEGMENTS: usize = 9000;
const MAX_HEAD: usize = 4096;
const MAX_EXPERTS: usize = 4096;
/// Of a norm or a Hadamard transform, which one workgroup holds in its registers.
const MAX_GROUP: usize = 1 << 16;
/// Each takes two of a kernel's arguments.
const MAX_GATHERED: usize = 64;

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
    if matches!(node.op, Op::EmbedNgrams { .. }) {
        return Err("its table stays on the host".into());
    }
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
            at_most("the group", norm.group, MAX_GROUP)?;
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
            if op.latent_query.is_some() {
                at_most(
                    "the size of a key and its latent",
                    cache.key_size + cache.value_size,
                    MAX_HEAD,
                )?;
            }
            at_most("the head count", width / cache.value_size, MAX_SEGMENTS)
        }
        Op::PickBlocks(op) => {
            at_most(
                "the key size",
                graph.caches()[op.cache.0].key_size,
                MAX_HEAD,
            )?;
            at_most("the block", op.block, MAX_GROUP)?;
            at_most("the count of picks", op.count, MAX_PICKS)
        }
        Op::Route { logits, route } => route.groups.map_or(Ok(()), |groups| {
            at_most(
                "the count of grouped experts",
                width_of(*logits),
                MAX_EXPERTS,
            )?;
            at_most("the group count", groups.count, SORT_RUN)
        }),
        Op::Hadamard { block, .. } => at_most("the block", *block, MAX_GROUP),
        Op::Gather { from, .. } => at_most("the input count", from.len(), MAX_GATHERED),
        Op::ExpertMatMul {
            routing, matrix, ..
        } => {
            at_most("the expert count", matrix.experts(), MAX_EXPERTS)?;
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
        // No wildcard: a new op must state its limits, or be refused.
        Op::Embed { .. }
        | Op::MatMul { .. }
        | Op::EmbedNgrams { .. }
        | Op::RouteAll { .. }
        | Op::Sum { .. }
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
