//! Writes outputs atomically, and never over an input.

use std::fs::{self, File};
use std::io::{self, BufWriter};
use std::path::{Path, PathBuf};

use guanaco_files::Replacement;
use guanaco_gguf::Contents;

use super::Usage;

/// Refuses an output that is one of the inputs, a part of a split one, or a file of a checkpoint.
pub fn check_not_input<'a>(
    output: &Path,
    inputs: impl IntoIterator<Item = &'a Path>,
) -> Result<(), Usage> {
    let Ok(target) = output.canonicalize() else {
        return Ok(());
    };
    let is_target = |file: PathBuf| file.canonicalize().is_ok_and(|file| file == target);
    if inputs.into_iter().flat_map(files_of).any(is_target) {
        return Err(Usage(format!(
            "{} is an input; choose another output",
            output.display()
        )));
    }
    Ok(())
}

fn files_of(input: &Path) -> Vec<PathBuf> {
    let has_extension = |path: &Path, wanted| {
        path.extension()
            .is_some_and(|extension| extension == wanted)
    };
    let mut files = vec![input.to_owned()];
    let folder = if has_extension(input, "safetensors") {
        input.with_file_name(".")
    } else {
        input.into()
    };
    if let Ok(entries) = fs::read_dir(folder) {
        let is_read = |path: &PathBuf| {
            ["safetensors", "json", "jinja", "model", "txt"]
                .into_iter()
                .any(|end| has_extension(path, end))
        };
        files.extend(entries.flatten().map(|entry| entry.path()).filter(is_read));
    } else if let Ok(parts) = Contents::parts(input) {
        files.extend(parts.into_iter().map(|(path, _)| path));
    }
    files
}

/// Makes a limit on the size of files an ordinary write error, like a full disk, where it would end
/// the process.
pub fn ignore_sigxfsz() {
    #[cfg(unix)]
    let _ = signal_hook::flag::register(
        signal_hook::consts::SIGXFSZ,
        std::sync::Arc::new(false.into()),
    );
}

/// A file that is renamed into place only once it is complete.
pub struct Output {
    pub writer: BufWriter<File>,
    /// `None` for a pipe or a device, which is written as it stands.
    replacement: Option<Replacement>,
}

impl Output {
    pub fn create(path: &Path) -> io::Result<Self> {
        let target = path.canonicalize().unwrap_or_else(|_| path.into());
        if target.exists() && !target.is_file() {
            return Ok(Self {
                writer: BufWriter::new(File::create(target)?),
                replacement: None,
            });
        }
        let replacement = Replacement::create(&target)?;
        let writer = BufWriter::with_capacity(1 << 20, replacement.file().try_clone()?);
        Ok(Self {
            writer,
            replacement: Some(replacement),
        })
    }

    pub fn finish(self) -> io::Result<()> {
        drop(self.writer.into_inner()?);
        self.replacement.map_or(Ok(()), Replacement::finish)
    }
}
