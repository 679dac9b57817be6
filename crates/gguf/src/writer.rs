//! Writes a GGUF file as a stream, and renames it into place once it is complete.

use std::collections::VecDeque;
use std::io::{self, BufWriter, Read, Seek, Write};
use std::path::{Path, PathBuf};

use guanaco_files::Replacement;
use guanaco_quant::{Tensor, WeightType};

use crate::header::{self, Header, MAGIC};
use crate::value::{Stored, write_string};
use crate::{Contents, Metadata, Problem};

const VERSION: u32 = 3;
const BUFFER_BYTES: usize = 1 << 20;

#[derive(Debug, thiserror::Error)]
#[error("cannot write {}: {cause}", path.display())]
pub struct WriteError {
    pub path: PathBuf,
    pub cause: io::Error,
}

/// A tensor without its bytes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TensorInfo {
    pub name: String,
    pub ty: WeightType,
    pub dims: Vec<usize>,
}

impl From<&Tensor> for TensorInfo {
    fn from(tensor: &Tensor) -> Self {
        Self {
            name: tensor.name().into(),
            ty: tensor.ty(),
            dims: tensor.dims().into(),
        }
    }
}

/// Takes the bytes of the declared tensors in order. Dropped unfinished, it leaves nothing behind,
/// and an earlier file of the same name stays as it was.
pub struct Writer {
    path: PathBuf,
    out: BufWriter<Replacement>,
    alignment: usize,
    written: usize,
    /// The name and missing bytes of each tensor that is not yet complete.
    pending: VecDeque<(String, usize)>,
}

impl Writer {
    pub fn create(
        path: impl AsRef<Path>,
        metadata: &Metadata,
        tensors: &[TensorInfo],
    ) -> Result<Self, WriteError> {
        let path = path.as_ref();
        Self::start(path, metadata, tensors).map_err(|cause| WriteError {
            path: path.into(),
            cause,
        })
    }

    /// Appends to the first tensor that is not yet complete.
    pub fn write(&mut self, bytes: &[u8]) -> Result<(), WriteError> {
        self.append(bytes).map_err(|cause| WriteError {
            path: self.path.clone(),
            cause,
        })
    }

    pub fn finish(self) -> Result<(), WriteError> {
        self.seal()?.rename()
    }

    pub(crate) fn is_complete(&self) -> bool {
        self.pending.is_empty()
    }

    pub(crate) fn seal(self) -> Result<Sealed, WriteError> {
        let path = self.path.clone();
        match self.close() {
            Ok(temporary) => Ok(Sealed { temporary, path }),
            Err(cause) => Err(WriteError { path, cause }),
        }
    }

    fn start(path: &Path, metadata: &Metadata, tensors: &[TensorInfo]) -> io::Result<Self> {
        let alignment = header::alignment(metadata).map_err(io::Error::other)?;
        let mut header = MAGIC.to_vec();
        VERSION.write(&mut header);
        (tensors.len() as u64).write(&mut header);
        (metadata.len() as u64).write(&mut header);
        for (key, value) in metadata.iter() {
            write_string(key, &mut header);
            value.write(&mut header);
        }
        let mut pending = VecDeque::new();
        let mut offset = 0;
        for TensorInfo { name, ty, dims } in tensors {
            if !ty.is_in_gguf() {
                let problem = format!("GGUF has no type {ty}, which tensor {name} has");
                return Err(io::Error::other(problem));
            }
            let size = Tensor::stored_size(name, *ty, dims).map_err(io::Error::other)?;
            write_string(name, &mut header);
            (dims.len() as u32).write(&mut header);
            dims.iter().for_each(|&dim| (dim as u64).write(&mut header));
            ty.id().write(&mut header);
            (offset as u64).write(&mut header);
            offset += size.next_multiple_of(alignment);
            pending.push_back((name.clone(), size));
        }
        // What the reader would refuse must not replace a file that it can open.
        Header::parse(&header, false).map_err(|problem| match problem {
            Problem::Limit { what, limit } => {
                io::Error::other(format!("it would have over {limit} {what}"))
            }
            Problem::Damaged(how) => io::Error::other(how),
            other => io::Error::other(other),
        })?;

        let out = BufWriter::with_capacity(BUFFER_BYTES, Replacement::create(path)?);
        let mut writer = Self {
            path: path.into(),
            out,
            alignment,
            written: 0,
            pending,
        };
        // The magic goes in last, so that what a killed process leaves is not even a GGUF file.
        writer.put(&[0; MAGIC.len()])?;
        writer.put(&header[MAGIC.len()..])?;
        writer.pad()?;
        Ok(writer)
    }

    fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        let Some((name, missing)) = self.pending.front_mut() else {
            return Err(io::Error::other("there are bytes after the last tensor"));
        };
        *missing = (missing.checked_sub(bytes.len())).ok_or_else(|| {
            io::Error::other(format!("there are too many bytes for tensor {name}"))
        })?;
        let complete = *missing == 0;
        self.put(bytes)?;
        if complete {
            self.pending.pop_front();
            self.pad()?;
        }
        Ok(())
    }

    fn put(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.written += bytes.len();
        self.out.write_all(bytes)
    }

    fn pad(&mut self) -> io::Result<()> {
        let padding = self.written.next_multiple_of(self.alignment) - self.written;
        self.written += padding;
        io::copy(&mut io::repeat(0).take(padding as u64), &mut self.out).map(drop)
    }

    fn close(self) -> io::Result<guanaco_files::Sealed> {
        if let Some((name, missing)) = self.pending.front() {
            return Err(io::Error::other(format!(
                "tensor {name} lacks {missing} bytes"
            )));
        }
        let mut out = self.out.into_inner()?;
        out.file().rewind()?;
        out.write_all(MAGIC)?;
        out.seal()
    }
}

/// A complete file that has not been renamed into place. Dropping it removes it.
pub(crate) struct Sealed {
    temporary: guanaco_files::Sealed,
    path: PathBuf,
}

impl Sealed {
    pub(crate) fn rename(self) -> Result<(), WriteError> {
        let Self { temporary, path } = self;
        temporary
            .rename()
            .map_err(|cause| WriteError { path, cause })
    }
}

impl Contents {
    /// Writes one GGUF file with every tensor as it is stored.
    pub fn write(&self, path: impl AsRef<Path>) -> Result<(), WriteError> {
        let infos: Vec<_> = self.tensors.iter().map(TensorInfo::from).collect();
        let mut writer = Writer::create(path, &self.metadata, &infos)?;
        for tensor in &self.tensors {
            let mut scratch = vec![0; tensor.row_bytes()];
            (0..tensor.rows()).try_for_each(|row| writer.write(tensor.row(row, &mut scratch)))?;
            tensor.release(0..tensor.rows());
        }
        writer.finish()
    }
}
