//! Writes a model as one file or several, and renames them into place only when all are complete.

use std::io;
use std::path::{Path, PathBuf};

use crate::split::{INDEX_KEY, PARTS_KEY, TENSORS_KEY, suffix};
use crate::writer::Sealed;
use crate::{Metadata, TensorInfo, WriteError, Writer};

const ALIGNMENT_KEY: &str = "general.alignment";

/// The files that a model named `path` has when it is written in this many parts.
pub fn part_paths(path: &Path, parts: usize) -> Vec<PathBuf> {
    if parts <= 1 {
        return vec![path.into()];
    }
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let stem = name.strip_suffix(".gguf").unwrap_or(&name);
    (1..=parts)
        .map(|number| path.with_file_name(format!("{stem}{}", suffix(number, parts))))
        .collect()
}

struct Part<'a> {
    path: PathBuf,
    metadata: Metadata,
    tensors: &'a [TensorInfo],
}

/// Like a [`Writer`], it takes the bytes of the tensors in order, and leaves nothing behind if
/// dropped.
pub struct SplitWriter<'a> {
    current: Writer,
    sealed: Vec<Sealed>,
    later: std::vec::IntoIter<Part<'a>>,
}

impl<'a> SplitWriter<'a> {
    /// `parts` lists the tensors of each file.
    pub fn create(
        path: &Path,
        metadata: &Metadata,
        parts: &[&'a [TensorInfo]],
    ) -> Result<Self, WriteError> {
        let [first, later @ ..] = parts else {
            return Self::create(path, metadata, &[&[]]);
        };
        if later.is_empty() {
            let current = Writer::create(path, metadata, first)?;
            return Ok(Self {
                current,
                sealed: vec![],
                later: vec![].into_iter(),
            });
        }
        let total: usize = parts.iter().map(|part| part.len()).sum();
        let (Ok(count), Ok(total)) = (u16::try_from(parts.len()), i32::try_from(total)) else {
            let cause = io::Error::other(format!("a model cannot have {} parts", parts.len()));
            return Err(WriteError {
                path: path.into(),
                cause,
            });
        };
        let described = (0..count)
            .zip(part_paths(path, parts.len()))
            .zip(parts)
            .map(|((index, path), tensors)| {
                let kept = metadata
                    .iter()
                    .filter(|&(key, _)| index == 0 || key == ALIGNMENT_KEY);
                let mut metadata: Metadata =
                    kept.map(|(key, value)| (key, value.clone())).collect();
                metadata.set(INDEX_KEY, index);
                metadata.set(PARTS_KEY, count);
                metadata.set(TENSORS_KEY, total);
                Part {
                    path,
                    metadata,
                    tensors,
                }
            });
        let mut later: Vec<_> = described.collect();
        let current = later.remove(0).start()?;
        Ok(Self {
            current,
            sealed: vec![],
            later: later.into_iter(),
        })
    }

    pub fn write(&mut self, bytes: &[u8]) -> Result<(), WriteError> {
        self.advance()?;
        self.current.write(bytes)
    }

    pub fn finish(mut self) -> Result<(), WriteError> {
        self.advance()?;
        self.sealed.push(self.current.seal()?);
        self.sealed.into_iter().try_for_each(Sealed::rename)
    }

    /// Moves on to the first part that still needs tensor data.
    fn advance(&mut self) -> Result<(), WriteError> {
        while self.current.is_complete()
            && let Some(part) = self.later.next()
        {
            self.sealed
                .push(std::mem::replace(&mut self.current, part.start()?).seal()?);
        }
        Ok(())
    }
}

impl Part<'_> {
    fn start(self) -> Result<Writer, WriteError> {
        Writer::create(self.path, &self.metadata, self.tensors)
    }
}
