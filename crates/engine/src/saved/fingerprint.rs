//! Tells one model's state from another's, without reading all the weights.

use guanaco_graph::{Graph, Op, PlanOptions};
use xxhash_rust::xxh3::Xxh3;

/// Rows that are read from each matrix. Fine-tuning and quantising change nearly all of them.
const SAMPLED_ROWS: usize = 8;

pub(super) fn of(graph: &Graph, options: &PlanOptions) -> u64 {
    let mut hash = Xxh3::new();
    for cache_type in [options.key_type, options.value_type] {
        hash.update(cache_type.weight_type().name().as_bytes());
    }
    let pools = graph.pools().iter().enumerate();
    let pools = pools.flat_map(|(index, pool)| [pool.window.unwrap_or(0), graph.position_width(index)]);
    pools.chain(graph.states().iter().copied()).for_each(|size| hash.update(&(size as u64).to_le_bytes()));
    for node in graph.nodes() {
        if let Some(tensor) = node.op.tensor() {
            let mut scratch = vec![0; tensor.row_bytes()];
            for sample in 0..SAMPLED_ROWS {
                let row = tensor.rows() * (2 * sample + 1) / (2 * SAMPLED_ROWS);
                hash.update(tensor.row(row, &mut scratch));
                tensor.release(row..row + 1);
            }
        }
        let numbers = match &node.op {
            Op::Rope { rope, .. } => &rope.frequencies[..],
            Op::Norm { norm, .. } => norm.weight.as_deref().unwrap_or_default(),
            _ => &[],
        };
        numbers.iter().for_each(|number| hash.update(&number.to_le_bytes()));
    }
    hash.digest()
}
