//! llama.cpp's file of a base model's logits.
//!
//! After the magic come three 32-bit counts (chunk length, vocab size, chunks) and the tokens. Each
//! scored position then has two floats, a step and a floor, and for each token a 16-bit number of
//! steps from the floor to its log-probability. A row is padded to a multiple of four bytes.

use std::fs::File;
use std::io::{self, BufReader, Read, Write};
use std::path::{Path, PathBuf};

use rayon::prelude::*;

use crate::chunks::scored_positions;
use crate::{BaseFileError, Chunks, Error, LogitRow};

const MAGIC: &[u8; 8] = b"_logits_";
const HEADER_BYTES: usize = MAGIC.len() + 3 * size_of::<u32>();
const ROW_HEADER_BYTES: usize = 2 * size_of::<f32>();
/// Logits further than this below the highest are stored as if they were just this far.
pub(crate) const LOGIT_RANGE: f32 = 16.0;

fn row_bytes(vocab_size: usize) -> usize {
    ROW_HEADER_BYTES + vocab_size.next_multiple_of(2) * size_of::<u16>()
}

pub struct BaseWriter<W>(W);

impl<W: Write> BaseWriter<W> {
    /// Writes the header.
    pub fn new(mut out: W, chunks: &Chunks, vocab_size: usize) -> io::Result<Self> {
        let counts = [chunks.length, vocab_size, chunks.count()].map(|count| count as u32);
        let numbers = counts
            .iter()
            .chain(&chunks.tokens)
            .flat_map(|number| number.to_le_bytes());
        out.write_all(&MAGIC.iter().copied().chain(numbers).collect::<Vec<_>>())?;
        Ok(Self(out))
    }

    pub fn write(&mut self, rows: &[LogitRow]) -> io::Result<()> {
        rows.par_iter()
            .map(encode)
            .collect::<Vec<_>>()
            .iter()
            .try_for_each(|bytes| self.0.write_all(bytes))
    }
}

fn encode(row: &LogitRow) -> Vec<u8> {
    let highest = row.logits[row.top];
    let lowest = row
        .logits
        .iter()
        .copied()
        .fold(highest, f32::min)
        .max(highest - LOGIT_RANGE);
    let step = (highest - lowest) / f32::from(u16::MAX);
    let mut bytes = [step, (f64::from(lowest) - row.log_sum_exp) as f32]
        .map(f32::to_le_bytes)
        .concat();
    bytes.resize(row_bytes(row.logits.len()), 0);
    for (code, logit) in bytes[ROW_HEADER_BYTES..]
        .as_chunks_mut()
        .0
        .iter_mut()
        .zip(row.logits)
    {
        // The cast turns what is below the floor into 0, as it does the NaN of a row without a
        // step.
        *code = (((logit - lowest) / step + 0.5) as u16).to_le_bytes();
    }
    bytes
}

pub struct BaseReader {
    path: PathBuf,
    file: BufReader<File>,
    pub vocab_size: usize,
    logprobs: Vec<f32>,
}

impl BaseReader {
    pub fn open(path: &Path) -> Result<(Self, Chunks), Error> {
        Self::read_header(path).map_err(|cause| Error::OpenBase {
            path: path.into(),
            cause,
        })
    }

    fn read_header(path: &Path) -> Result<(Self, Chunks), BaseFileError> {
        let mut file = BufReader::new(File::open(path)?);
        let size = file.get_ref().metadata()?.len();
        let has_magic = size >= HEADER_BYTES as u64 && read_bytes(&mut file, MAGIC.len())? == MAGIC;
        if !has_magic {
            return Err(BaseFileError::Magic);
        }
        let counts = read_numbers(&mut file, 3)?;
        let [length, vocab_size, count] = [0, 1, 2].map(|index| counts[index] as usize);
        if length < Chunks::MIN_LENGTH || vocab_size == 0 || count == 0 {
            return Err(BaseFileError::Header);
        }

        let chunk_bytes = 4 * length as u128
            + scored_positions(length).len() as u128 * row_bytes(vocab_size) as u128;
        let needed = HEADER_BYTES as u128 + count as u128 * chunk_bytes;
        if u128::from(size) < needed {
            return Err(BaseFileError::Truncated { size, needed });
        }
        let tokens = read_numbers(&mut file, count * length)?;
        if tokens.iter().any(|&token| token as usize >= vocab_size) {
            return Err(BaseFileError::Tokens);
        }
        Ok((
            Self {
                path: path.into(),
                file,
                vocab_size,
                logprobs: vec![],
            },
            Chunks { length, tokens },
        ))
    }

    pub(crate) fn take(&mut self, count: usize) -> Result<Vec<LogitRow<'_>>, Error> {
        let (path, row_bytes) = (&self.path, row_bytes(self.vocab_size));
        let bytes =
            read_bytes(&mut self.file, count * row_bytes).map_err(|cause| Error::ReadBase {
                path: path.clone(),
                cause,
            })?;
        self.logprobs.resize(count * self.vocab_size, 0.0);
        let rows = self
            .logprobs
            .par_chunks_mut(self.vocab_size)
            .zip(bytes.par_chunks(row_bytes));
        let rows: Option<_> = rows.map(|(out, bytes)| decode(bytes, out)).collect();
        rows.ok_or_else(|| Error::NonFiniteBase { path: path.clone() })
    }
}

fn decode<'a>(bytes: &[u8], out: &'a mut [f32]) -> Option<LogitRow<'a>> {
    let (header, codes) = bytes.split_at(ROW_HEADER_BYTES);
    let [step, floor] = [0, 1].map(|index| f32::from_le_bytes(header.as_chunks().0[index]));
    for (out, &code) in out.iter_mut().zip(codes.as_chunks().0) {
        *out = floor + step * f32::from(u16::from_le_bytes(code));
    }
    (step.is_finite() && floor.is_finite()).then(|| LogitRow::from_logprobs(out))
}

fn read_bytes(file: &mut impl Read, count: usize) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; count];
    file.read_exact(&mut bytes).map(|()| bytes)
}

fn read_numbers(file: &mut impl Read, count: usize) -> io::Result<Vec<u32>> {
    Ok(read_bytes(file, count * size_of::<u32>())?
        .as_chunks()
        .0
        .iter()
        .copied()
        .map(u32::from_le_bytes)
        .collect())
}
