//! Partitions a graph into a subgraph for each of several devices.

use crate::{
    Batch, CacheId, Graph, GraphError, Node, Op, OutputKind, PagePool, Section, Stage, StateId,
    StateUse, StepOutput, Value,
};

#[derive(Clone, Debug)]
pub struct Partition {
    /// By device. All have the whole graph's pools, and their own caches and states in the whole
    /// graph's order.
    pub subgraphs: Vec<Graph>,
    /// A device and one of its sections, in the order they run.
    pub order: Vec<(usize, usize)>,
    /// The count of host buffers that carry values between sections. A port is reused once its last
    /// reader has run, so no section exports to one that it imports from.
    pub ports: usize,
    /// The device that keeps each of the whole graph's caches.
    pub cache_owners: Vec<usize>,
    pub state_owners: Vec<usize>,
    pub outputs: OutputPorts,
}

/// Where a partitioned graph leaves each of its outputs.
#[derive(Clone, Debug)]
pub struct OutputPorts(Vec<OutputPort>);

#[derive(Clone, Copy, Debug)]
struct OutputPort {
    kind: OutputKind,
    /// How many of [`Partition::order`] compute it.
    sections: usize,
    port: usize,
}

impl OutputPorts {
    /// How many of [`Partition::order`] the batch needs. It is at least one, so that a backend gets
    /// to refuse a batch that is not valid.
    pub fn sections_for(&self, batch: &Batch) -> usize {
        let requested = self
            .0
            .iter()
            .filter(|output| batch.output_kinds.contains(&output.kind));
        requested.map(|output| output.sections).max().unwrap_or(1)
    }

    /// For a batch whose sections have run.
    pub fn collect<'a>(
        &self,
        batch: &Batch,
        ports: &'a mut [Vec<f32>],
        non_finite: &'a [Option<Stage>],
    ) -> StepOutput<'a> {
        let port_of = |kind| {
            self.0
                .iter()
                .find(|output| output.kind == kind)
                .expect("it was checked")
                .port
        };
        StepOutput::from_ports(
            ports,
            batch.output_kinds.iter().copied().map(port_of),
            non_finite,
        )
    }
}

impl Graph {
    /// `owners` has a device's number for each node. Ops that share a cache must have one owner.
    pub fn partition(&self, owners: &[usize]) -> Result<Partition, GraphError> {
        assert_eq!(owners.len(), self.nodes.len(), "every node needs an owner");
        let (cache_owners, state_owners) = self.state_owners(owners)?;
        let devices = owners.iter().max().map_or(0, |last| last + 1);
        let mut subgraphs: Vec<_> = (0..devices)
            .map(|device| self.empty_subgraph(device, &cache_owners, &state_owners))
            .collect();

        // A section ends at each output, so that a step for embeddings can leave out the output
        // head.
        let breaks = |index: usize| {
            owners[index] != owners[index - 1] || self.outputs.contains(&Value(index - 1))
        };
        let starts = (0..owners.len()).filter(|&index| index == 0 || breaks(index));
        let bounds: Vec<_> = starts.chain([owners.len()]).collect();
        let mut last_reader: Vec<_> = (0..owners.len()).collect();
        for (index, node) in self.nodes.iter().enumerate() {
            node.op
                .inputs()
                .iter()
                .for_each(|input| last_reader[input.0] = index);
        }
        self.outputs
            .iter()
            .for_each(|output| last_reader[output.0] = usize::MAX);

        let (mut order, mut ports) = (vec![], Ports::default());
        for run in bounds.windows(2) {
            let (start, end, device) = (run[0], run[1], owners[run[0]]);
            let subgraph = &mut subgraphs[device];
            let first = subgraph.nodes.len();
            let inputs = self.nodes[start..end]
                .iter()
                .flat_map(|node| node.op.inputs());
            let mut imports: Vec<_> = inputs
                .map(|input| input.0)
                .filter(|&input| input < start)
                .collect();
            imports.sort_unstable();
            imports.dedup();
            subgraph.nodes.extend(imports.iter().map(|&source| Node {
                op: Op::Import {
                    port: ports.holding(source),
                },
                stage: self.nodes[start].stage,
                ends_stage: false,
                takes_embeddings: false,
                ..self.nodes[source]
            }));
            let local = |index: usize| match imports.binary_search(&index) {
                Ok(import) => Value(first + import),
                Err(_) => Value(first + imports.len() + index - start),
            };
            for mut node in self.nodes[start..end].iter().cloned() {
                node.op
                    .inputs_mut()
                    .into_iter()
                    .for_each(|input| *input = local(input.0));
                node.op.renumber_state(
                    |cache| CacheId(rank(&cache_owners, cache.0)),
                    |state| StateId(rank(&state_owners, state.0)),
                );
                subgraph.nodes.push(node);
            }
            let leaving = (start..end).filter(|&index| last_reader[index] >= end);
            let exports = leaving
                .map(|index| (local(index), ports.take(index)))
                .collect();
            ports
                .0
                .iter_mut()
                .for_each(|held| _ = held.take_if(|value| last_reader[*value] < end));
            subgraph.has_logits = end == owners.len();
            order.push((device, subgraph.sections.len()));
            subgraph.sections.push(Section {
                nodes: first..subgraph.nodes.len(),
                exports,
            });
        }
        let outputs = self.output_kinds.iter().map(|&(kind, index)| {
            let node = self.outputs[index].0;
            let sections = bounds.partition_point(|&start| start <= node);
            OutputPort {
                kind,
                sections,
                port: ports.holding(node),
            }
        });
        let outputs = OutputPorts(outputs.collect());
        Ok(Partition {
            subgraphs,
            order,
            ports: ports.0.len(),
            cache_owners,
            state_owners,
            outputs,
        })
    }

    /// The owner of each cache, and of each state. What no op uses goes with the first node.
    fn state_owners(&self, owners: &[usize]) -> Result<(Vec<usize>, Vec<usize>), GraphError> {
        let (mut caches, mut states) = (
            vec![None; self.caches.len()],
            vec![owners[0]; self.states.len()],
        );
        for (node, &owner) in self.nodes.iter().zip(owners) {
            let properties = node.op.properties();
            if properties
                .cache()
                .is_some_and(|cache| *caches[cache.0].get_or_insert(owner) != owner)
            {
                let problem = "its KV cache is on another device".into();
                return Err(GraphError {
                    op: node.op.name(),
                    stage: node.stage,
                    problem,
                });
            }
            if let Some(StateUse::Recurrent(state)) = properties.state {
                states[state.0] = owner;
            }
        }
        Ok((
            caches
                .into_iter()
                .map(|owner| owner.unwrap_or(owners[0]))
                .collect(),
            states,
        ))
    }

    fn empty_subgraph(
        &self,
        device: usize,
        cache_owners: &[usize],
        state_owners: &[usize],
    ) -> Self {
        let pools = self.pools.iter().map(|pool| {
            let own = pool
                .caches
                .iter()
                .filter(|cache| cache_owners[cache.0] == device);
            PagePool {
                window: pool.window,
                caches: own
                    .map(|cache| CacheId(rank(cache_owners, cache.0)))
                    .collect(),
            }
        });
        Self {
            nodes: vec![],
            caches: owned(&self.caches, cache_owners, device),
            pools: pools.collect(),
            states: owned(&self.states, state_owners, device),
            vocab_size: self.vocab_size,
            history_len: self.history_len,
            max_positions: self.max_positions,
            embedding_width: self.embedding_width,
            outputs: vec![],
            output_kinds: self.output_kinds.clone(),
            sections: vec![],
            has_logits: false,
        }
    }
}

/// The node whose value each port holds.
#[derive(Default)]
struct Ports(Vec<Option<usize>>);

impl Ports {
    fn take(&mut self, node: usize) -> usize {
        let port = self
            .0
            .iter()
            .position(Option::is_none)
            .unwrap_or(self.0.len());
        self.0.resize(self.0.len().max(port + 1), None);
        self.0[port] = Some(node);
        port
    }

    fn holding(&self, node: usize) -> usize {
        self.0
            .iter()
            .position(|&held| held == Some(node))
            .expect("a value keeps its port while it has readers")
    }
}

fn owned<T: Copy>(items: &[T], owners: &[usize], device: usize) -> Vec<T> {
    items
        .iter()
        .zip(owners)
        .filter(|&(_, &owner)| owner == device)
        .map(|(&item, _)| item)
        .collect()
}

/// An item's number among those of its owner.
fn rank(owners: &[usize], index: usize) -> usize {
    owners[..index]
        .iter()
        .filter(|&&owner| owner == owners[index])
        .count()
}
