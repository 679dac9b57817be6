//! Importance matrices: each weight's mean squared input activations over a calibration text.

mod collect;
mod files;

use std::collections::BTreeMap;
use std::path::PathBuf;

use guanaco_gguf::{Contents, Metadata};

pub use self::collect::Collector;
use crate::mix::{architecture, main_layers};
use crate::role::{Name, experts, is_matrix, is_per_head};

/// Modules that read the same input, and that a model may have either fused or apart.
const SAME_INPUT: [&[&str]; 2] = [
    &["ffn_gate_up_exps", "ffn_gate_exps", "ffn_up_exps"],
    &["attn_qkv", "attn_q", "attn_k", "attn_v"],
];
const RECORD: &str = "quantize.imatrix.";

#[derive(Debug, thiserror::Error)]
pub enum ImportanceError {
    #[error(transparent)]
    File(#[from] guanaco_gguf::Error),
    #[error("{}: not a usable importance matrix: {problem}", path.display())]
    Invalid { path: PathBuf, problem: String },
    #[error(
        "the importance matrix {} is from another model: {difference}; make one for this model with \
         `guanaco imatrix`",
        path.display()
    )]
    OtherModel { path: PathBuf, difference: String },
}

/// The statistics of one weight.
#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    /// For each expert, the sum of the squares of each of its inputs.
    sums: Vec<f32>,
    /// The number of tokens routed to each expert. A file of the older format has one count for
    /// them all.
    counts: Vec<f64>,
}

impl Entry {
    /// The mean square of each input of each expert. All the inputs of an expert that got no token
    /// are weighted equally.
    pub fn means(&self) -> Vec<f32> {
        let mut means = self.sums.clone();
        for (expert, &count) in means.chunks_mut(self.columns()).zip(&self.counts) {
            if count > 0.0 && expert.iter().any(|&sum| sum > 0.0) {
                expert.iter_mut().for_each(|sum| *sum /= count as f32);
            } else {
                expert.fill(1.0);
            }
        }
        means
    }

    fn columns(&self) -> usize {
        self.sums.len() / self.counts.len()
    }

    /// Returns false if the two differ in shape.
    fn add(&mut self, other: &Self) -> bool {
        let (ours, theirs) = (self.counts.len(), other.counts.len());
        if self.sums.len() != other.sums.len() || (ours != theirs && ours.min(theirs) != 1) {
            return false;
        }
        self.counts.resize(ours.max(theirs), self.counts[0]);
        self.counts
            .iter_mut()
            .zip(other.counts.iter().cycle())
            .for_each(|(count, more)| *count += more);
        self.sums
            .iter_mut()
            .zip(&other.sums)
            .for_each(|(sum, more)| *sum += more);
        true
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Importance {
    /// By the name of the weight.
    entries: BTreeMap<String, Entry>,
    /// The calibration texts.
    pub datasets: Vec<String>,
    pub chunks: usize,
    /// Tokens in a chunk.
    pub chunk_size: usize,
    /// That of the model it was made with. llama.cpp's files do not say.
    pub architecture: Option<String>,
    /// Entries were removed on purpose, so what it lacks says nothing about its model.
    is_trimmed: bool,
    /// Where it was read from.
    path: PathBuf,
}

impl Importance {
    pub fn entries(&self) -> impl ExactSizeIterator<Item = (&str, &Entry)> {
        self.entries
            .iter()
            .map(|(name, entry)| (name.as_str(), entry))
    }

    /// For each weight that has experts, its layer and the number of tokens routed to each expert.
    pub fn experts_by_layer(&self) -> impl Iterator<Item = (usize, &[f64])> {
        let routed = self
            .entries()
            .filter(|(name, entry)| entry.counts.len() > 1 && !is_per_head(name));
        routed.filter_map(|(name, entry)| Some((Name::parse(name).layer?, &*entry.counts)))
    }

    pub fn retain(&mut self, mut keep: impl FnMut(&str) -> bool) {
        let before = self.entries.len();
        self.entries.retain(|name, _| keep(name));
        self.is_trimmed |= self.entries.len() < before;
    }

    /// Adds the statistics of another text.
    pub fn merge(&mut self, other: &Self) -> Result<(), ImportanceError> {
        other.check_architecture(self.architecture.as_deref())?;
        for (name, entry) in &other.entries {
            let Some(own) = self.entries.get_mut(name) else {
                self.entries.insert(name.clone(), entry.clone());
                continue;
            };
            if !own.add(entry) {
                return Err(other.other_model(format!("its entry for {name} has another shape")));
            }
        }
        self.datasets.extend_from_slice(&other.datasets);
        self.chunks = self.chunks.saturating_add(other.chunks);
        self.chunk_size = self.chunk_size.max(other.chunk_size);
        self.architecture = self
            .architecture
            .take()
            .or_else(|| other.architecture.clone());
        Ok(())
    }

    /// Refuses a matrix that cannot have come from this model.
    pub fn check(&self, contents: &Contents) -> Result<(), ImportanceError> {
        self.check_architecture(Some(architecture(contents)))?;
        let matrices = || contents.tensors.iter().filter(|tensor| is_matrix(tensor));
        for tensor in matrices() {
            let Some(entry) = self.entry_for(tensor.name()) else {
                continue;
            };
            let (cols, experts) = (tensor.cols(), experts(tensor));
            if entry.sums.len() != cols * experts || ![1, experts].contains(&entry.counts.len()) {
                let (name, found) = (tensor.name(), entry.sums.len());
                return Err(self.other_model(format!(
                    "it has {found} values for {name}, which needs {experts} x {cols}"
                )));
            }
        }
        let is_unknown = |name: &&String| {
            let in_layer = name.ends_with(".weight") && Name::parse(name).layer.is_some();
            in_layer && fused_aliases(name).all(|name| contents.tensor(&name).is_none())
        };
        if let Some(name) = self.entries.keys().find(is_unknown) {
            return Err(self.other_model(format!(
                "it has an entry for {name}, which this model lacks"
            )));
        } else if self.is_trimmed {
            return Ok(());
        }

        // An MTP draft layer is never run, so no matrix covers it.
        let layers = main_layers(contents);
        let last_covered = self
            .entries
            .keys()
            .filter_map(|name| Name::parse(name).layer)
            .max();
        let uncovered = matrices().filter(|tensor| self.entry_for(tensor.name()).is_none());
        match (
            last_covered,
            uncovered
                .filter_map(|tensor| Name::parse(tensor.name()).layer)
                .min(),
        ) {
            (Some(last), Some(first)) if last < first && first < layers => Err(self.other_model(
                format!("it covers {} layers, but this model has {layers}", last + 1),
            )),
            _ if matrices().all(|tensor| self.entry_for(tensor.name()).is_none()) => {
                Err(self.other_model("it names none of this model's matrices".into()))
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn entry_for(&self, weight: &str) -> Option<&Entry> {
        fused_aliases(weight).find_map(|name| self.entries.get(&name))
    }

    /// Notes in a model's metadata which matrix it was quantised with, in place of any earlier
    /// note.
    pub(crate) fn record(matrix: Option<&Self>, metadata: &mut Metadata) {
        for key in ["file", "dataset", "entries_count", "chunks_count"] {
            metadata.remove(&format!("{RECORD}{key}"));
        }
        let Some(matrix) = matrix else { return };
        metadata.set(
            format!("{RECORD}file"),
            &*matrix
                .path
                .file_name()
                .unwrap_or_default()
                .to_string_lossy(),
        );
        if let Some(dataset) = matrix.datasets.first() {
            metadata.set(format!("{RECORD}dataset"), dataset.as_str());
        }
        metadata.set(
            format!("{RECORD}entries_count"),
            stored_count(matrix.entries.len()),
        );
        metadata.set(format!("{RECORD}chunks_count"), stored_count(matrix.chunks));
    }

    fn check_architecture(&self, expected: Option<&str>) -> Result<(), ImportanceError> {
        match (self.architecture.as_deref(), expected) {
            (Some(own), Some(expected)) if own != expected => {
                Err(self.other_model(format!("its architecture is {own}, not {expected}")))
            }
            _ => Ok(()),
        }
    }

    fn other_model(&self, difference: String) -> ImportanceError {
        ImportanceError::OtherModel {
            path: self.path.clone(),
            difference,
        }
    }
}

/// A weight's own name, then those of the weights that it is fused from, or fused into.
fn fused_aliases(weight: &str) -> impl Iterator<Item = String> {
    let Name { module, stem, .. } = Name::parse(weight);
    let others = match SAME_INPUT.into_iter().find(|group| group.contains(&module)) {
        Some([fused, parts @ ..]) if *fused == module => parts,
        Some(group) => &group[..1],
        None => &[],
    };
    let prefix = &stem[..stem.len() - module.len()];
    std::iter::once(weight.into()).chain(
        others
            .iter()
            .map(move |other| format!("{prefix}{other}.weight")),
    )
}

fn stored_count(count: usize) -> u32 {
    count.try_into().unwrap_or(u32::MAX)
}
