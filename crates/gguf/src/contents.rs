//! The metadata and tensors of a model.

use std::path::Path;
use std::sync::Arc;

use guanaco_quant::{RowSource, Tensor};

use crate::header::{Header, MAX_HEADER_BYTES};
use crate::{Error, MappedFile, Metadata, Problem, split};

/// A model as GGUF names it, whether it came from a GGUF file or from a checkpoint.
#[derive(Clone, Debug, Default)]
pub struct Contents {
    pub metadata: Metadata,
    pub tensors: Vec<Tensor>,
}

impl Contents {
    /// Maps a GGUF file. Any part of a split model opens the whole of it, without the `split.*`
    /// keys.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        split::complete(path, Self::open_part(path)?)
    }

    /// Checks the header that a file starts with, and returns its contents with zeros in place of
    /// the tensors' bytes. `None` if the header goes on past `prefix`.
    pub fn of_prefix(prefix: &[u8]) -> Result<Option<Self>, Problem> {
        let header = match Header::parse(prefix, false) {
            Ok(header) => header,
            Err(Problem::TruncatedHeader { .. }) => return Ok(None),
            Err(Problem::Count { count, .. }) if count <= MAX_HEADER_BYTES as u64 => {
                return Ok(None);
            }
            Err(problem) => return Err(problem),
        };
        let tensors = header.tensors.into_iter();
        let tensors =
            tensors.map(|(info, _)| Tensor::new(info.name, info.ty, info.dims, Arc::new(Zeros)));
        Ok(Some(Self {
            metadata: header.metadata,
            tensors: tensors.collect::<Result<_, _>>()?,
        }))
    }

    pub fn tensor(&self, name: &str) -> Option<&Tensor> {
        self.tensors.iter().find(|tensor| tensor.name() == name)
    }

    pub(crate) fn open_part(path: &Path) -> Result<Self, Error> {
        Self::parse(&MappedFile::open(path)?).map_err(|problem| problem.at(path))
    }

    fn parse(file: &MappedFile) -> Result<Self, Problem> {
        let header = Header::parse(file.bytes(), true)?;
        file.release(0..header.size);
        let needed = header
            .tensors
            .iter()
            .map(|(_, range)| range.end)
            .max()
            .unwrap_or(0);
        let tensors = header.tensors.into_iter().map(|(info, range)| {
            let row_bytes = range.len() / info.dims[1..].iter().product::<usize>();
            match file.rows(range, row_bytes) {
                Some(rows) => Ok(Tensor::new(info.name, info.ty, info.dims, rows)?),
                None => Err(Problem::TruncatedData {
                    tensor: info.name,
                    size: file.bytes().len(),
                    needed,
                }),
            }
        });
        Ok(Self {
            metadata: header.metadata,
            tensors: tensors.collect::<Result<_, _>>()?,
        })
    }
}

struct Zeros;

impl RowSource for Zeros {
    fn row<'a>(&'a self, _index: usize, scratch: &'a mut [u8]) -> &'a [u8] {
        scratch.fill(0);
        scratch
    }
}
