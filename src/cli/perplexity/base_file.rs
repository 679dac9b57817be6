//! llama.cpp's file of a base model's predictions.
//!
//! After the magic come three 32-bit counts (chunk length, vocabulary, chunks) and the tokens. Each scored
//! position then has two floats, a step and a floor, and for each token a 16-bit number of steps from the floor
//! to its log-probability. A row is padded to a multiple of four bytes.

use std::fs::File;
use std::io::{self, BufReader, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rayon::prelude::*;

use crate::cli::output::Output;
use crate::cli::scoring::{Chunks, Row};

const MAGIC: &[u8; 8] = b"_logits_";
const HEADER_BYTES: usize = MAGIC.len() + 3 * size_of::<u32>();
const ROW_HEADER_BYTES: usize = 2 * size_of::<f32>();
/// Logits further than this below the highest are stored as if they were just this far.
pub const DEPTH: f32 = 16.0;

fn row_bytes(vocabulary: usize) -> usize {
    ROW_HEADER_BYTES + vocabulary.next_multiple_of(2) * size_of::<u16>()
}

pub struct BaseWriter {
    path: PathBuf,
    output: Output,
}

impl BaseWriter {
    pub fn create(path: &Path, chunks: &Chunks, vocabulary: usize) -> Result<Self> {
        let output = Output::create(path).with_context(|| cannot_write(path))?;
        let counts = [chunks.length, vocabulary, chunks.count()].map(|count| count as u32);
        let numbers = counts.iter().chain(&chunks.tokens).flat_map(|number| number.to_le_bytes());
        let mut writer = Self { path: path.into(), output };
        writer.put(&MAGIC.iter().copied().chain(numbers).collect::<Vec<_>>())?;
        Ok(writer)
    }

    pub fn write(&mut self, rows: &[Row]) -> Result<()> {
        rows.par_iter().map(encode).collect::<Vec<_>>().iter().try_for_each(|bytes| self.put(bytes))
    }

    pub fn finish(self) -> Result<()> {
        self.output.finish().with_context(|| cannot_write(&self.path))
    }

    fn put(&mut self, bytes: &[u8]) -> Result<()> {
        self.output.writer.write_all(bytes).with_context(|| cannot_write(&self.path))
    }
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}

fn encode(row: &Row) -> Vec<u8> {
    let highest = row.logits[row.top];
    let lowest = row.logits.iter().copied().fold(highest, f32::min).max(highest - DEPTH);
    let step = (highest - lowest) / f32::from(u16::MAX);
    let mut bytes = [step, (f64::from(lowest) - row.normaliser) as f32].map(f32::to_le_bytes).concat();
    bytes.resize(row_bytes(row.logits.len()), 0);
    for (code, logit) in bytes[ROW_HEADER_BYTES..].as_chunks_mut().0.iter_mut().zip(row.logits) {
        // The cast turns what is below the floor into 0, as it does the NaN of a row without a step.
        *code = (((logit - lowest) / step + 0.5) as u16).to_le_bytes();
    }
    bytes
}

pub struct BaseReader {
    path: PathBuf,
    file: BufReader<File>,
    pub vocabulary: usize,
    log_probabilities: Vec<f32>,
}

impl BaseReader {
    pub fn open(path: &Path) -> Result<(Self, Chunks)> {
        Self::read_header(path).with_context(|| format!("cannot use {} as a base file", path.display()))
    }

    fn read_header(path: &Path) -> Result<(Self, Chunks)> {
        let mut file = BufReader::new(File::open(path)?);
        let size = file.get_ref().metadata()?.len();
        let has_magic = size >= HEADER_BYTES as u64 && read_bytes(&mut file, MAGIC.len())? == MAGIC;
        ensure!(has_magic, "it was not written by --kl-divergence-base");
        let counts = read_numbers(&mut file, 3)?;
        let [length, vocabulary, count] = [0, 1, 2].map(|index| counts[index] as usize);
        ensure!(length >= Chunks::SHORTEST && vocabulary > 0 && count > 0, "its header is damaged");

        let mut chunks = Chunks { length, tokens: vec![] };
        let chunk_bytes = 4 * length as u128 + chunks.scored().len() as u128 * row_bytes(vocabulary) as u128;
        let needed = HEADER_BYTES as u128 + count as u128 * chunk_bytes;
        ensure!(u128::from(size) >= needed, "it is truncated, with {size} of {needed} bytes");
        chunks.tokens = read_numbers(&mut file, count * length)?;
        ensure!(chunks.tokens.iter().all(|&token| (token as usize) < vocabulary), "its tokens are damaged");
        Ok((Self { path: path.into(), file, vocabulary, log_probabilities: vec![] }, chunks))
    }

    pub fn take(&mut self, count: usize) -> Result<Vec<Row<'_>>> {
        let (path, row_bytes) = (self.path.display(), row_bytes(self.vocabulary));
        let bytes =
            read_bytes(&mut self.file, count * row_bytes).with_context(|| format!("cannot read {path}"))?;
        self.log_probabilities.resize(count * self.vocabulary, 0.0);
        let rows = self.log_probabilities.par_chunks_mut(self.vocabulary).zip(bytes.par_chunks(row_bytes));
        let rows: Option<_> = rows.map(|(out, bytes)| decode(bytes, out)).collect();
        rows.with_context(|| format!("{path} is damaged: it has a probability that is not finite"))
    }
}

fn decode<'a>(bytes: &[u8], out: &'a mut [f32]) -> Option<Row<'a>> {
    let (header, codes) = bytes.split_at(ROW_HEADER_BYTES);
    let [step, floor] = [0, 1].map(|index| f32::from_le_bytes(header.as_chunks().0[index]));
    for (out, &code) in out.iter_mut().zip(codes.as_chunks().0) {
        *out = floor + step * f32::from(u16::from_le_bytes(code));
    }
    (step.is_finite() && floor.is_finite()).then(|| Row::of_log_probabilities(out))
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
