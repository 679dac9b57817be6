//! Joins the parts of a split model: `NAME-00001-of-00003.gguf` and its siblings.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use crate::{Contents, Error, Metadata, Problem};

pub(crate) const INDEX_KEY: &str = "split.no";
pub(crate) const PARTS_KEY: &str = "split.count";
pub(crate) const TENSORS_KEY: &str = "split.tensors.count";

/// What a file says about its place in the model.
#[derive(Clone, Copy, PartialEq)]
struct Part {
    /// Counted from one, as in file names.
    number: usize,
    parts: usize,
    /// In all the parts together.
    tensors: Option<usize>,
}

impl Part {
    /// Reads the split keys and removes them, since they describe the file and not the model.
    fn take(metadata: &mut Metadata) -> Result<Self, Problem> {
        let number = usize::from(metadata.optional::<u16>(INDEX_KEY)?.unwrap_or(0)) + 1;
        // Merging parts leaves a count of zero behind.
        let parts = usize::from(metadata.optional::<u16>(PARTS_KEY)?.unwrap_or(0)).max(1);
        let tensors = metadata.optional(TENSORS_KEY)?;
        if number > parts {
            return Err(Problem::Damaged(format!(
                "it claims to be part {number} of {parts}"
            )));
        }
        for key in [INDEX_KEY, PARTS_KEY, TENSORS_KEY] {
            metadata.remove(key);
        }
        Ok(Self {
            number,
            parts,
            tensors,
        })
    }

    fn suffix(self) -> String {
        suffix(self.number, self.parts)
    }

    /// The path of each part, given the path of this one.
    fn siblings(self, path: &Path) -> Result<Vec<PathBuf>, Error> {
        if self.parts == 1 {
            return Ok(vec![path.into()]);
        }
        let own = self.suffix();
        let Some(stem) = path
            .file_name()
            .and_then(|name| name.to_str()?.strip_suffix(&own))
        else {
            return Err(Problem::PartName {
                part: self.number,
                parts: self.parts,
                suffix: own,
            }
            .at(path));
        };
        let path_of = |number| path.with_file_name(format!("{stem}{}", suffix(number, self.parts)));
        Ok((1..=self.parts).map(path_of).collect())
    }

    fn open(self, path: &Path) -> Result<Contents, Error> {
        let mut contents = Contents::open_part(path).map_err(|error| match error.problem {
            Problem::Missing => Problem::MissingPart {
                part: self.number,
                parts: self.parts,
            }
            .at(path),
            _ => error,
        })?;
        let found = Self::take(&mut contents.metadata).map_err(|problem| problem.at(path))?;
        let mismatch = if (found.number, found.parts) != (self.number, self.parts) {
            format!("it says it is part {} of {}", found.number, found.parts)
        } else if found.tensors != self.tensors {
            "it is from a model with another number of tensors".into()
        } else {
            return Ok(contents);
        };
        Err(Problem::MismatchedPart(mismatch).at(path))
    }
}

pub(crate) fn suffix(number: usize, parts: usize) -> String {
    format!("-{number:05}-of-{parts:05}.gguf")
}

impl Contents {
    /// The files of the model that `path` is all or part of, each with its number of tensors.
    pub fn parts(path: &Path) -> Result<Vec<(PathBuf, usize)>, Error> {
        let part =
            Part::take(&mut Self::open_part(path)?.metadata).map_err(|problem| problem.at(path))?;
        let counted = |path: PathBuf| Self::open_part(&path).map(|part| (path, part.tensors.len()));
        part.siblings(path)?.into_iter().map(counted).collect()
    }
}

/// The whole model, given the contents of the file at `path`.
pub(crate) fn complete(path: &Path, mut given: Contents) -> Result<Contents, Error> {
    let part = Part::take(&mut given.metadata).map_err(|problem| problem.at(path))?;
    if part.parts == 1 {
        return Ok(given);
    }
    let mut whole = Contents::default();
    let mut names = HashSet::new();
    for (number, sibling_path) in (1..).zip(part.siblings(path)?) {
        let sibling = Part { number, ..part };
        let contents = if sibling == part {
            std::mem::take(&mut given)
        } else {
            sibling.open(&sibling_path)?
        };
        if let Some(repeated) = contents
            .tensors
            .iter()
            .find(|tensor| !names.insert(tensor.name().to_owned()))
        {
            let mismatch = format!("tensor {} is also in an earlier part", repeated.name());
            return Err(Problem::MismatchedPart(mismatch).at(sibling_path));
        }
        if number == 1 {
            whole.metadata = contents.metadata;
        }
        whole.tensors.extend(contents.tensors);
    }
    match part.tensors {
        Some(promised) if promised != whole.tensors.len() => {
            let mismatch = format!(
                "it promises {promised} tensors, but the parts hold {}",
                whole.tensors.len()
            );
            Err(Problem::MismatchedPart(mismatch).at(path))
        }
        _ => Ok(whole),
    }
}
