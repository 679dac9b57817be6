//! The metadata and tensors of a model.

use std::path::Path;

use guanaco_quant::Tensor;

use crate::header::Header;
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

    pub fn tensor(&self, name: &str) -> Option<&Tensor> {
        self.tensors.iter().find(|tensor| tensor.name() == name)
    }

    pub(crate) fn open_part(path: &Path) -> Result<Self, Error> {
        Self::parse(&MappedFile::open(path)?).map_err(|problem| problem.at(path))
    }

    fn parse(file: &MappedFile) -> Result<Self, Problem> {
        let header = Header::parse(file.bytes())?;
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
