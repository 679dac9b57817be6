//! Model architectures and checkpoint import.
//!
//! [`open`] presents a GGUF file or a safetensors checkpoint as GGUF metadata and tensors, and
//! [`build`] turns those into a graph. So each architecture is defined once, whatever it was loaded
//! from.

#![forbid(unsafe_code)]

mod arch;
mod blocks;
mod checkpoint;
mod error;
mod keys;
mod net;
mod ollama;
mod parts;
mod preview;
mod rotation;
mod transpose;
mod unread;
mod views;
mod weights;

use std::path::Path;

use guanaco_gguf::{Contents, Metadata};
use guanaco_graph::Graph;
use guanaco_quant::Tensor;

pub use checkpoint::stays_f32;
pub use error::Error;
pub use preview::{Verdict, check_config, check_gguf_prefix, check_tokenizer};

#[derive(Clone, Debug)]
pub struct ModelGraph {
    pub graph: Graph,
    /// What replaces `graph` in a run with a short context.
    pub short: Option<ShortGraph>,
    /// As `general.architecture` spells it.
    pub architecture: String,
    /// The longest sequence that the model was made for.
    pub context_length: usize,
    /// Oddities that do not stop the model from running, for the user to see.
    pub warnings: Vec<String>,
}

/// LongRoPE has other frequencies for sequences within the model's original context. Keys are
/// cached after RoPE, so one choice must hold for a whole run.
#[derive(Clone, Debug)]
pub struct ShortGraph {
    pub graph: Graph,
    /// The longest context that it is for.
    pub context_length: usize,
}

/// Maps a GGUF file, a checkpoint folder, or the checkpoint that a `.safetensors` file belongs to.
/// A GGUF file of Ollama's is given the usual keys and names.
pub fn open(path: impl AsRef<Path>) -> Result<Contents, Error> {
    let mut contents = open_as_stored(&path)?;
    parts::join_table(path.as_ref(), &mut contents)?;
    ollama::standardise(&mut contents)?;
    Ok(contents)
}

/// [`open`], but a GGUF file keeps its own keys and names.
pub fn open_as_stored(path: impl AsRef<Path>) -> Result<Contents, Error> {
    let path = path.as_ref();
    if path.is_dir() {
        checkpoint::open(path, None)
    } else if path
        .extension()
        .is_some_and(|extension| extension == "safetensors")
    {
        let folder = path
            .parent()
            .filter(|folder| !folder.as_os_str().is_empty());
        checkpoint::open(folder.unwrap_or(Path::new(".")), Some(path))
    } else {
        Ok(Contents::open(path)?)
    }
}

/// Checks the metadata and every weight's shape, and describes one step of the model. Reads no
/// matrix.
///
/// A key or tensor that goes unread is an error if it would change the result, and a warning unless
/// it is known to be harmless.
pub fn build(contents: &Contents) -> Result<ModelGraph, Error> {
    build_from(&contents.metadata.clone(), &contents.tensors)
}

/// The keys that [`build`] does not read, harmless or not.
pub fn unread_keys(contents: &Contents) -> Result<Vec<String>, Error> {
    let metadata = contents.metadata.clone();
    build_from(&metadata, &contents.tensors)?;
    Ok(metadata.unread().map(Into::into).collect())
}

/// None of `metadata` may have been read before.
fn build_from(metadata: &Metadata, tensors: &[Tensor]) -> Result<ModelGraph, Error> {
    let name: &str = metadata.required("general.architecture")?;
    let architecture = arch::named(name)?;
    parts::refuse_lone_part(metadata, tensors, name)?;
    unread::keys::refuse_unimplemented(metadata, name)?;
    let rotated = rotation::RotatedWeights::read(metadata)?;
    let new_net = |is_short| {
        let mut net = net::Net::new(metadata, tensors, name)?;
        net.is_short = is_short;
        if let Some(rotated) = &rotated {
            rotated.declare(&mut net)?;
        }
        Ok::<_, Error>(net)
    };
    let mut net = new_net(false)?;
    let context_length = net.keys.length("context_length")?;
    let logits = (architecture.graph)(&mut net)?;
    let graph = net.ops.finish(logits)?;
    if let Some(rotated) = &rotated {
        rotated.check_applied(&graph, net.layer_count)?;
    }
    let short = net.short_context.map(|context_length| {
        let mut net = new_net(true)?;
        let logits = (architecture.graph)(&mut net)?;
        let graph = net.ops.finish(logits)?;
        Ok::<_, Error>(ShortGraph {
            graph,
            context_length,
        })
    });

    let listed = |key| {
        metadata
            .optional::<&[String]>(key)
            .map(|names| names.into_iter().flatten().map(String::as_str))
    };
    let mut unused = unread::tensors::unknown(&net.weights.unused(), name, net.layer_count)?;
    unused.extend(listed(checkpoint::UNUSED_TENSORS)?);
    let fields: Vec<_> = listed(checkpoint::UNUSED_FIELDS)?.collect();
    let keys = unread::keys::unknown(metadata, name, &graph)?;
    let warnings = [
        ("tensor", unused),
        ("metadata key", keys),
        ("config.json field", fields),
    ];
    let warnings = warnings
        .iter()
        .flat_map(|(kind, names)| unread::warnings(name, kind, names))
        .chain(net.warnings)
        .collect();
    Ok(ModelGraph {
        graph,
        short: short.transpose()?,
        architecture: name.into(),
        context_length,
        warnings,
    })
}
