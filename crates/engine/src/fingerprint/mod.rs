//! A hash of the model that ties a saved slot to it.
//!
//! A value's digest covers its op, with all parameters and weights, and the digests of its inputs.
//! So the fingerprint is that of the dataflow, whatever order the nodes were built in. The file's
//! order is canonical too: pools by window, and caches and recurrent states by the digest of the op
//! that writes them.

mod encoding;

use std::ops::Range;

use guanaco_graph::{Graph, OutputKind, PlanOptions, StateUse};

use encoding::{Digest, Encoder};

pub(crate) struct Fingerprint {
    pub(crate) hash: u64,
    /// Indices into [`Graph::pools`], with the layout of one position in each.
    pub(crate) pools: Vec<(usize, RowLayout)>,
    pub(crate) recurrent: RowLayout,
}

/// Where the numbers of a row in the file lie in the row that the plan reads and writes.
pub(crate) struct RowLayout {
    pub plan_width: usize,
    parts: Vec<Range<usize>>,
}

impl Fingerprint {
    /// Reads every weight, but only a sample of an n-gram table.
    pub(crate) fn of(graph: &Graph, options: &PlanOptions) -> Self {
        let mut encoder = Encoder::new(graph);
        let mut state_writers = vec![None; graph.states().len()];
        for node in graph.nodes() {
            let digest = encoder.add_node(&node.op);
            if let Some(StateUse::Recurrent(state)) = node.op.properties().state {
                state_writers[state.0] = Some(digest);
            }
        }

        let mut order: Vec<_> = graph.pools().iter().enumerate().collect();
        order.sort_by_key(|(_, pool)| pool.window.unwrap_or(usize::MAX));
        let mut pools = vec![];
        for (index, pool) in order {
            let caches = pool.caches.iter().map(|&id| {
                let cache = graph.caches()[id.0];
                (
                    encoder.writer_of(id),
                    cache.heads * (cache.key_size + cache.value_size),
                )
            });
            let (layout, writers) = RowLayout::sorted(caches.collect());
            encoder.field("pool", &(pool.window, writers));
            pools.push((index, layout));
        }
        let (recurrent, writers) = RowLayout::sorted(
            state_writers
                .into_iter()
                .zip(graph.states().iter().copied())
                .collect(),
        );
        encoder.field("recurrent", &writers);
        encoder.field("logits", &graph.output(OutputKind::Logits));
        encoder.field("key_type", &options.key_type.weight_type());
        encoder.field("value_type", &options.value_type.weight_type());
        Self {
            hash: encoder.finish().0 as u64,
            pools,
            recurrent,
        }
    }
}

impl RowLayout {
    /// Takes each part's writer and width in the plan's order, and also returns the writers in the
    /// file's. Parts with equal writers hold equal numbers, and one that nothing writes is left
    /// out.
    fn sorted(in_plan: Vec<(Option<Digest>, usize)>) -> (Self, Vec<Digest>) {
        let (mut written, mut end) = (vec![], 0);
        for (writer, width) in in_plan {
            written.extend(writer.map(|writer| (writer, end..end + width)));
            end += width;
        }
        written.sort_by_key(|&(writer, _)| writer);
        let (writers, parts) = written.into_iter().unzip();
        (
            Self {
                plan_width: end,
                parts,
            },
            writers,
        )
    }

    pub fn file_width(&self) -> usize {
        self.parts.iter().map(Range::len).sum()
    }

    pub fn gather(&self, plan_row: &[f32], file_row: &mut Vec<f32>) {
        file_row.clear();
        self.parts
            .iter()
            .for_each(|part| file_row.extend_from_slice(&plan_row[part.clone()]));
    }

    pub fn scatter(&self, mut file_row: &[f32], plan_row: &mut [f32]) {
        for part in &self.parts {
            let (numbers, rest) = file_row.split_at(part.len());
            plan_row[part.clone()].copy_from_slice(numbers);
            file_row = rest;
        }
    }
}
