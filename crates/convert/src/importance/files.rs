//! The two file formats of importance matrices, both llama.cpp's.

use std::collections::BTreeMap;
use std::path::Path;

use guanaco_gguf::{Contents, MappedFile, Metadata, Problem};
use guanaco_quant::Tensor;

use super::{Entry, Importance, ImportanceError, stored_count};
use crate::Error;

const SUMS: &str = ".in_sum2";
const COUNTS: &str = ".counts";
const DATASETS: &str = "imatrix.datasets";
const CHUNKS: &str = "imatrix.chunk_count";
const CHUNK_SIZE: &str = "imatrix.chunk_size";
const ARCHITECTURE: &str = "guanaco.imatrix.architecture";
/// The older format counts chunks without saying how long they were. This is the length that nearly
/// all have.
const LEGACY_CHUNK_SIZE: usize = 512;
/// As many as the newer format can hold.
const LEGACY_ENTRIES: usize = 1 << 13;
const EMPTY: &str = "it is empty; make one with `guanaco imatrix -m MODEL -f TEXT`";

impl Importance {
    /// Reads a GGUF matrix, or one in the older `.dat` format.
    pub fn read(path: &Path) -> Result<Self, ImportanceError> {
        let file = MappedFile::open(path).map_err(|error| match error.problem {
            // Matrices are mostly made, not downloaded.
            Problem::Empty => ImportanceError::Invalid {
                path: path.into(),
                problem: EMPTY.into(),
            },
            _ => error.into(),
        })?;
        let matrix = if file.bytes().starts_with(b"GGUF") {
            from_gguf(&Contents::open(path)?)
        } else {
            from_legacy(file.bytes())
                .ok_or_else(|| "it is neither a GGUF file nor a whole .dat file".into())
        };
        match matrix.and_then(|matrix| validate(&matrix).map(|()| matrix)) {
            Ok(matrix) => Ok(Self {
                path: path.into(),
                ..matrix
            }),
            Err(problem) => Err(ImportanceError::Invalid {
                path: path.into(),
                problem,
            }),
        }
    }

    pub fn write(&self, path: &Path) -> Result<(), Error> {
        validate(self).map_err(|problem| ImportanceError::Invalid {
            path: path.into(),
            problem,
        })?;
        let mut metadata = Metadata::new();
        metadata.set("general.type", "imatrix");
        metadata.set(DATASETS, self.datasets.clone());
        metadata.set(CHUNKS, stored_count(self.chunks));
        metadata.set(CHUNK_SIZE, stored_count(self.chunk_size));
        if let Some(architecture) = &self.architecture {
            metadata.set(ARCHITECTURE, architecture.as_str());
        }
        let mut tensors = vec![];
        for (name, entry) in &self.entries {
            let shape = |cols| match entry.counts.len() {
                1 => vec![cols],
                experts => vec![cols, experts],
            };
            let counts: Vec<_> = entry.counts.iter().map(|&count| count as f32).collect();
            tensors.push(Tensor::from_f32(
                format!("{name}{SUMS}"),
                shape(entry.columns()),
                &entry.sums,
            )?);
            tensors.push(Tensor::from_f32(
                format!("{name}{COUNTS}"),
                shape(1),
                &counts,
            )?);
        }
        Ok(Contents { metadata, tensors }.write(path)?)
    }
}

fn validate(matrix: &Importance) -> Result<(), String> {
    if matrix.entries.is_empty() {
        return Err(EMPTY.into());
    }
    for (name, Entry { sums, counts }) in &matrix.entries {
        // As they are stored, or a merged matrix could be written that cannot be read.
        let mut numbers = sums
            .iter()
            .copied()
            .chain(counts.iter().map(|&count| count as f32));
        if sums.is_empty() || !sums.len().is_multiple_of(counts.len()) {
            return Err(format!(
                "the {} sums of {name} do not fit its {} counts",
                sums.len(),
                counts.len()
            ));
        } else if let Some(number) = numbers.find(|number| !number.is_finite() || *number < 0.0) {
            return Err(format!("its entry for {name} has the value {number}"));
        }
    }
    Ok(())
}

fn from_gguf(Contents { metadata, tensors }: &Contents) -> Result<Importance, String> {
    let by_name: BTreeMap<_, _> = tensors
        .iter()
        .map(|tensor| (tensor.name(), tensor))
        .collect();
    let read = |tensor: &Tensor| {
        let values = tensor.to_f32();
        tensor.release(0..tensor.rows());
        values
    };
    // Decoded, any other type could be many times the size of the file.
    if let Some(tensor) = tensors.iter().find(|tensor| !tensor.ty().is_float()) {
        return Err(format!(
            "it has the {} tensor {}; is it a model?",
            tensor.ty(),
            tensor.name()
        ));
    }
    let mut entries = BTreeMap::new();
    for sums in tensors {
        let Some(name) = sums.name().strip_suffix(SUMS) else {
            continue;
        };
        let counts = by_name
            .get(&*format!("{name}{COUNTS}"))
            .ok_or_else(|| format!("{name} has no counts"))?;
        let counts = read(counts).into_iter().map(f64::from).collect();
        entries.insert(
            name.into(),
            Entry {
                sums: read(sums),
                counts,
            },
        );
    }
    if entries.is_empty() && !tensors.is_empty() {
        return Err(format!(
            "none of its tensors is named *{SUMS}; is it a model?"
        ));
    }
    Ok(Importance {
        entries,
        datasets: metadata
            .required::<&[String]>(DATASETS)
            .unwrap_or_default()
            .into(),
        chunks: metadata.required(CHUNKS).unwrap_or(0),
        chunk_size: metadata.required(CHUNK_SIZE).unwrap_or(0),
        architecture: metadata.required::<&str>(ARCHITECTURE).ok().map(Into::into),
        ..Importance::default()
    })
}

/// A count of entries; for each its name, the chunks it saw, and its means times that number; then,
/// in newer files, the chunks in all and the name of the text. Counts and lengths are 32-bit.
fn from_legacy(bytes: &[u8]) -> Option<Importance> {
    let mut cursor = Cursor(bytes);
    let mut matrix = Importance {
        chunk_size: LEGACY_CHUNK_SIZE,
        ..Importance::default()
    };
    for _ in 0..cursor.count().filter(|&count| count <= LEGACY_ENTRIES)? {
        let (name, chunks) = (cursor.text()?, cursor.count()?.max(1));
        let floats = cursor.list(size_of::<f32>())?.as_chunks().0.iter();
        let sums = floats
            .map(|&bytes| f32::from_le_bytes(bytes) * LEGACY_CHUNK_SIZE as f32)
            .collect();
        matrix.entries.insert(
            name,
            Entry {
                sums,
                counts: vec![chunks as f64 * LEGACY_CHUNK_SIZE as f64],
            },
        );
    }
    matrix.chunks = cursor.count().unwrap_or(0);
    matrix
        .datasets
        .extend(cursor.text().filter(|name| !name.is_empty()));
    Some(matrix)
}

struct Cursor<'a>(&'a [u8]);

impl<'a> Cursor<'a> {
    fn count(&mut self) -> Option<usize> {
        let (bytes, rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        i32::from_le_bytes(*bytes).try_into().ok()
    }

    /// A count, and the bytes of that many items.
    fn list(&mut self, item_bytes: usize) -> Option<&'a [u8]> {
        let length = self.count()?.checked_mul(item_bytes)?;
        self.0.split_off(..length)
    }

    fn text(&mut self) -> Option<String> {
        Some(String::from_utf8_lossy(self.list(1)?).into())
    }
}
