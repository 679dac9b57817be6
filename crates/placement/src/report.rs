//! A placement, for people.

use guanaco_graph::{DeviceKind, Fallback, Graph, Op, Stage};

use crate::Devices;
use crate::assign::{Assignment, layer_of, stays_on_disk};

#[derive(Clone, Debug)]
pub struct Report {
    /// The devices that have any work, in the order they were given, with the CPU last unless it
    /// was given.
    pub shares: Vec<Share>,
    pub stages: Vec<StagePlacement>,
    /// The bytes of the n-gram table, which is in no share. Its rows are read from the file.
    pub on_disk: u64,
    /// The length of the sequence that [`Share::state`] is for.
    pub tokens: usize,
    /// A device may add its own as it loads.
    pub fallbacks: Vec<Fallback>,
    /// Whether more free memory would have let it run otherwise.
    pub is_short_of_memory: bool,
    /// The overrides' patterns that match no weight.
    pub unmatched: Vec<String>,
}

/// What a device takes, in bytes.
#[derive(Clone, Debug)]
pub struct Share {
    pub device: String,
    pub description: String,
    pub kind: DeviceKind,
    pub weights: u64,
    pub scratch: u64,
    pub state: u64,
    /// Before loading.
    pub free: Option<u64>,
}

#[derive(Clone, Debug)]
pub struct StagePlacement {
    pub stage: Stage,
    /// The one with the most ops is first.
    pub parts: Vec<Part>,
}

/// What one device does of a stage.
#[derive(Clone, Debug)]
pub struct Part {
    /// An index into [`Report::shares`].
    pub share: usize,
    /// As the file stores them. A tied weight counts where the device first uses it.
    pub weights: u64,
    pub ops: Vec<&'static str>,
}

impl Share {
    pub fn bytes(&self) -> u64 {
        self.weights
            .saturating_add(self.scratch)
            .saturating_add(self.state)
    }
}

impl Report {
    /// With commas between.
    pub fn device_names(&self) -> String {
        self.shares
            .iter()
            .map(|share| share.device.as_str())
            .collect::<Vec<_>>()
            .join(",")
    }

    /// The layers of which an accelerator runs any part.
    pub fn accelerated_layers(&self) -> usize {
        let is_accelerated = |part: &Part| self.shares[part.share].kind != DeviceKind::Host;
        let layers = self
            .stages
            .iter()
            .filter(|place| matches!(place.stage, Stage::Layer(_)));
        layers
            .filter(|place| place.parts.iter().any(is_accelerated))
            .count()
    }
}

/// `shares` has each node's index into [`Report::shares`].
pub fn stages(graph: &Graph, shares: impl Iterator<Item = usize>) -> Vec<StagePlacement> {
    let (mut places, mut counted) = (Vec::<StagePlacement>::new(), vec![]);
    for (node, share) in graph.nodes().iter().zip(shares) {
        let place = entry(
            &mut places,
            |place| place.stage == node.stage,
            StagePlacement {
                stage: node.stage,
                parts: vec![],
            },
        );
        let part = entry(
            &mut place.parts,
            |part| part.share == share,
            Part {
                share,
                weights: 0,
                ops: vec![],
            },
        );
        part.ops.push(node.op.name());
        if let Some(tensor) = node.op.tensor().filter(|_| !stays_on_disk(node)) {
            let known = counted.len();
            entry(
                &mut counted,
                |&(other, on)| on == share && tensor.shares_storage(other),
                (tensor, share),
            );
            part.weights += if counted.len() > known {
                tensor.size() as u64
            } else {
                0
            };
        }
    }
    places.iter_mut().for_each(|place| {
        place
            .parts
            .sort_by_key(|part| std::cmp::Reverse(part.ops.len()))
    });
    places
}

/// All of a model's n-gram lookups share one table.
pub fn on_disk(graph: &Graph) -> u64 {
    let lookup = graph.nodes().iter().find(|node| stays_on_disk(node));
    let table = lookup.and_then(|node| node.op.tensor());
    table.map_or(0, |table| table.size() as u64)
}

/// An op, the device that refuses it, and why.
type Cause<'a> = (&'a str, usize, &'a String);

/// One for each op, device and reason, however many layers it concerns.
pub fn refusals(graph: &Graph, devices: &Devices, assignment: &Assignment) -> Vec<Fallback> {
    let mut groups: Vec<(Cause, Vec<usize>)> = vec![];
    for (index, device, reason) in &assignment.refused {
        let key = (graph.nodes()[*index].op.name(), *device, reason);
        entry(&mut groups, |(known, _)| *known == key, (key, vec![]))
            .1
            .push(*index);
    }
    let describe = |((op, device, reason), nodes): (Cause, Vec<usize>)| {
        let nodes = || nodes.iter().map(|&index| &graph.nodes()[index]);
        let mut layers: Vec<_> = nodes().filter_map(layer_of).collect();
        layers.dedup();
        let has = |stage: Stage| {
            nodes()
                .any(|node| node.stage == stage)
                .then(|| stage.to_string())
        };
        let places = [
            has(Stage::Embedding),
            (!layers.is_empty()).then(|| format_layers(&layers)),
            has(Stage::Output),
        ];
        let places = places
            .into_iter()
            .flatten()
            .collect::<Vec<_>>()
            .join(" and ");
        let weights: usize = nodes()
            .map(|node| &node.op)
            .filter_map(Op::tensor)
            .map(|tensor| tensor.size())
            .sum();
        let weights = if weights == 0 {
            String::new()
        } else {
            format!(" ({} of weights)", crate::Size(weights as u64))
        };
        Fallback {
            what: format!("the CPU runs {} {op} of {places}{weights}", nodes().count()),
            reason: format!("{} refuses it: {reason}", devices.all()[device].name()),
        }
    };
    groups.into_iter().map(describe).collect()
}

/// As in `layers 0-3, 7`.
pub fn format_layers(layers: &[usize]) -> String {
    let runs = layers.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    format!(
        "layer{} {}",
        if layers.len() == 1 { "" } else { "s" },
        runs.collect::<Vec<_>>().join(", ")
    )
}

fn entry<T>(items: &mut Vec<T>, is_it: impl Fn(&T) -> bool, new: T) -> &mut T {
    let index = items.iter().rposition(is_it).unwrap_or(items.len());
    if index == items.len() {
        items.push(new);
    }
    &mut items[index]
}
