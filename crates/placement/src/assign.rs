//! Gives every node a device, for one offload setting.

use std::cell::OnceCell;

use guanaco_graph::{DeviceKind, Graph, Node, Op, PlanOptions, Stage, Value};

use crate::Devices;

/// How much of the model leaves the CPU. Fitting varies this.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Offload {
    /// The last of these is the output head.
    pub layers: usize,
    pub cpu_experts: usize,
    pub cpu_tables: bool,
    /// The one target to use, instead of all.
    pub only: Option<usize>,
}

pub struct Assignment {
    pub owners: Vec<usize>,
    /// The nodes that went to the CPU because a device refused them, with that device and its
    /// reason.
    pub refused: Vec<(usize, usize, String)>,
}

pub struct Assigner<'a> {
    graph: &'a Graph,
    devices: &'a Devices,
    options: &'a PlanOptions,
    /// By device.
    free_bytes: &'a [Option<u64>],
    /// Not counting the output head.
    pub layer_count: usize,
    /// By node, the device that an override names.
    overridden: Vec<Option<usize>>,
    /// By node and device.
    refusals: Vec<Vec<OnceCell<Option<String>>>>,
}

impl<'a> Assigner<'a> {
    pub fn new(
        graph: &'a Graph,
        devices: &'a Devices,
        options: &'a PlanOptions,
        free_bytes: &'a [Option<u64>],
    ) -> Self {
        let nodes = graph.nodes();
        let overridden = nodes.iter().map(|node| {
            let name = node.op.tensor()?.name();
            Some(
                devices
                    .options
                    .overrides
                    .iter()
                    .find(|rule| rule.pattern.is_match(name))?
                    .device,
            )
        });
        Self {
            graph,
            devices,
            options,
            free_bytes,
            layer_count: nodes
                .iter()
                .filter_map(layer_of)
                .max()
                .map_or(0, |last| last + 1),
            overridden: overridden.collect(),
            refusals: vec![vec![OnceCell::new(); devices.all().len()]; nodes.len()],
        }
    }

    /// The layers that have experts, ascending.
    pub fn routed_layers(&self) -> Vec<usize> {
        let mut layers: Vec<_> = self
            .graph
            .nodes()
            .iter()
            .filter_map(|node| self.experts_of(node))
            .collect();
        layers.dedup();
        layers
    }

    pub fn assign(&self, offload: Offload) -> Assignment {
        let (nodes, cpu, layer_devices) = (
            self.graph.nodes(),
            self.devices.cpu(),
            self.layer_devices(offload),
        );
        let layer_device = |node: &Node| layer_devices[self.unit(node)];
        let overrides: Vec<_> = (0..nodes.len())
            .map(|index| self.override_for(index, offload))
            .collect();
        // A lookup is cheap anywhere, so once the CPU has work, the tables take no device's memory.
        let cpu_tables = offload.cpu_tables || overrides.contains(&Some(cpu));
        let mut cache_owners = vec![None; self.graph.caches().len()];
        let mut assignment = Assignment {
            owners: vec![],
            refused: vec![],
        };
        for (index, node) in nodes.iter().enumerate() {
            let cache = node.op.properties().cache();
            let preferred = match &node.op {
                Op::Embed { .. } if cpu_tables => overrides[index].or(Some(cpu)),
                // Its table stays on disk, where only the host can read it.
                Op::EmbedNgrams { .. } => {
                    let kind = self.devices.all()[layer_device(node)].kind();
                    overrides[index].or((kind != DeviceKind::Host).then_some(cpu))
                }
                // These finish a matmul. Its result would otherwise cross over and back, or cross
                // at many times the size.
                Op::Gated { gate: x, .. } | Op::Unary { x, .. } | Op::Combine { x, .. }
                    if nodes[x.0].stage == node.stage =>
                {
                    Some(assignment.owners[x.0])
                }
                _ => overrides[index],
            };
            let mut owner = cache
                .and_then(|cache| cache_owners[cache.0])
                .or(preferred)
                .unwrap_or(layer_device(node));
            if let Some(reason) = self.refusal_with_sharers(index, owner) {
                assignment.refused.push((index, owner, reason.into()));
                owner = cpu;
            }
            if let Some(cache) = cache {
                cache_owners[cache.0] = Some(owner);
            }
            assignment.owners.push(owner);
        }
        assignment
    }

    /// The embedding goes with the first layer.
    fn unit(&self, node: &Node) -> usize {
        match node.stage {
            Stage::Embedding => 0,
            Stage::Layer(layer) => layer,
            Stage::Output => self.layer_count,
        }
    }

    /// The layer, if the node multiplies by its experts. A matmul per head is the same op, but every
    /// token reads all of its weight.
    fn experts_of(&self, node: &Node) -> Option<usize> {
        match node.op {
            Op::ExpertMatMul { routing, .. } if !self.graph.routes_all(routing) => layer_of(node),
            _ => None,
        }
    }

    /// Where a weight is to go, whatever its layer's device.
    fn override_for(&self, index: usize, offload: Offload) -> Option<usize> {
        let is_moved = self
            .experts_of(&self.graph.nodes()[index])
            .is_some_and(|layer| layer < offload.cpu_experts);
        self.overridden[index].or(is_moved.then_some(self.devices.cpu()))
    }

    /// The device of each layer, and last of the output head.
    fn layer_devices(&self, offload: Offload) -> Vec<usize> {
        let (units, options) = (self.layer_count + 1, &self.devices.options);
        let (first, targets) = (
            units.saturating_sub(offload.layers),
            self.devices.targets().len(),
        );
        let known: Option<Vec<_>> = self.free_bytes[..targets]
            .iter()
            .map(|&bytes| Some(bytes? as f64 + 1.0))
            .collect();
        let parts = match offload.only {
            Some(only) => (0..targets)
                .map(|device| f64::from(device == only))
                .collect(),
            None if options.has_split() => (0..targets)
                .map(|device| options.split.get(device).copied().unwrap_or(0.0))
                .collect(),
            None => known.unwrap_or(vec![1.0; targets]),
        };
        // A given split counts layers from their start, as in llama.cpp. Free memory is shared out
        // by size.
        let (mut sizes, middle) = (
            vec![1.0; units],
            if options.has_split() { 0.0 } else { 0.5 },
        );
        for (index, node) in self
            .graph
            .nodes()
            .iter()
            .enumerate()
            .filter(|_| !options.has_split())
        {
            if self.override_for(index, offload).is_none()
                && !stays_on_disk(node)
                && !(offload.cpu_tables && matches!(node.op, Op::Embed { .. }))
            {
                sizes[self.unit(node)] +=
                    node.op.tensor().map_or(0.0, |tensor| tensor.size() as f64);
            }
        }
        let (all_sizes, all_parts): (f64, f64) = (sizes[first..].iter().sum(), parts.iter().sum());
        let mut layer_devices = vec![self.devices.cpu(); first];
        let (mut passed, mut device, mut end) = (0.0, 0, parts[0]);
        for size in &sizes[first..] {
            while device + 1 < targets && (passed + middle * size) * all_parts >= end * all_sizes {
                device += 1;
                end += parts[device];
            }
            layer_devices.push(device);
            passed += size;
        }
        layer_devices
    }

    /// A KV cache stays on one device, so to refuse one of its ops is to refuse them all.
    fn refusal_with_sharers(&self, index: usize, device: usize) -> Option<&str> {
        if device == self.devices.cpu() {
            return None;
        }
        let nodes = self.graph.nodes();
        let Some(cache) = nodes[index].op.properties().cache() else {
            return self.refusal(index, device);
        };
        let shares = |&other: &usize| nodes[other].op.properties().cache() == Some(cache);
        (index..nodes.len())
            .filter(shares)
            .find_map(|other| self.refusal(other, device))
    }

    fn refusal(&self, index: usize, device: usize) -> Option<&str> {
        let ask = || self.devices.all()[device].refusal(self.graph, Value(index), self.options);
        self.refusals[index][device].get_or_init(ask).as_deref()
    }
}

/// Whether the node's weight takes no device's memory.
pub fn stays_on_disk(node: &Node) -> bool {
    matches!(node.op, Op::EmbedNgrams { .. })
}

pub fn layer_of(node: &Node) -> Option<usize> {
    if let Stage::Layer(layer) = node.stage {
        Some(layer)
    } else {
        None
    }
}
