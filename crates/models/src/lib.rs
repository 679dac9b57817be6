//! Model architectures and checkpoint import.
//!
//! [`open`] presents a GGUF file or a safetensors checkpoint as GGUF metadata and tensors, and [`build`] turns
//! those into a graph. So each architecture is defined once, whatever it was loaded from.

#![forbid(unsafe_code)]

mod arch;
mod blocks;
mod checkpoint;
mod error;
mod keys;
mod net;
mod views;
mod weights;

use std::path::Path;

use guanaco_gguf::Contents;
use guanaco_graph::Graph;

pub use checkpoint::stays_f32;
pub use error::Error;

#[derive(Clone, Debug)]
pub struct Model {
    pub graph: Graph,
    /// As `general.architecture` spells it.
    pub architecture: String,
    /// The longest sequence that the model was made for.
    pub context_length: usize,
    /// Oddities that do not stop the model from running, for the user to see.
    pub warnings: Vec<String>,
}

/// Maps a GGUF file, a checkpoint folder, or the checkpoint that a `.safetensors` file belongs to.
pub fn open(path: impl AsRef<Path>) -> Result<Contents, Error> {
    let path = path.as_ref();
    if path.is_dir() {
        checkpoint::open(path, None)
    } else if path.extension().is_some_and(|extension| extension == "safetensors") {
        let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty());
        checkpoint::open(folder.unwrap_or(Path::new(".")), Some(path))
    } else {
        Ok(Contents::open(path)?)
    }
}

/// Checks the metadata and every weight's shape, and describes one step of the model. Reads no matrix.
pub fn build(contents: &Contents) -> Result<Model, Error> {
    let name: &str = contents.metadata.required("general.architecture")?;
    let architecture = arch::named(name)?;
    let mut net = net::Net::new(contents, name)?;
    let context_length = net.keys.length("context_length")?;
    let logits = (architecture.graph)(&mut net)?;
    let mut unused = net.weights.unused();
    let left_out: Option<&[String]> = contents.metadata.optional(checkpoint::UNUSED_TENSORS)?;
    unused.extend(left_out.unwrap_or_default().iter().map(String::as_str));
    Ok(Model {
        graph: net.ops.finish(logits)?,
        architecture: name.into(),
        context_length,
        warnings: warn_of_unused(name, &unused),
    })
}

fn warn_of_unused(architecture: &str, tensors: &[&str]) -> Vec<String> {
    const MOST_NAMED: usize = 10;
    let named = tensors.iter().take(MOST_NAMED);
    let mut warnings: Vec<_> =
        named.map(|name| format!("tensor {name} is not used by the {architecture} architecture")).collect();
    if tensors.len() > MOST_NAMED {
        warnings.push(format!("{} more tensors are not used", tensors.len() - MOST_NAMED));
    }
    warnings
}
