//! The numbers in a slot's file, all little-endian, and their checksum.

use std::io::{self, Read, Write};

use half::f16;
use xxhash_rust::xxh3::Xxh3;

/// Counts and hashes what passes through it.
pub(super) struct Stream<T> {
    pub inner: T,
    pub length: u64,
    hash: Xxh3,
    buffer: Vec<u8>,
}

impl<T> Stream<T> {
    pub fn new(inner: T) -> Self {
        Self {
            inner,
            length: 0,
            hash: Xxh3::new(),
            buffer: vec![],
        }
    }

    /// Of all bytes so far.
    pub fn checksum(&self) -> u64 {
        self.hash.digest()
    }

    fn count_buffer(&mut self) {
        self.hash.update(&self.buffer);
        self.length += self.buffer.len() as u64;
    }
}

impl<W: Write> Stream<W> {
    pub fn put(&mut self, number: u64) -> io::Result<()> {
        self.put_all([number.to_le_bytes()])
    }

    pub fn put_tokens(&mut self, tokens: &[u32]) -> io::Result<()> {
        self.put_all(tokens.iter().map(|token| token.to_le_bytes()))
    }

    /// One byte for the size of a number, then the numbers: as f16 if that loses nothing.
    pub fn put_row(&mut self, row: &[f32]) -> io::Result<()> {
        if row
            .iter()
            .all(|&x| f16::from_f32(x).to_f32().to_bits() == x.to_bits())
        {
            self.put_all([[2]])?;
            self.put_all(row.iter().map(|&x| f16::from_f32(x).to_le_bytes()))
        } else {
            self.put_all([[4]])?;
            self.put_all(row.iter().map(|x| x.to_le_bytes()))
        }
    }

    fn put_all<const N: usize>(
        &mut self,
        items: impl IntoIterator<Item = [u8; N]>,
    ) -> io::Result<()> {
        self.buffer.clear();
        items
            .into_iter()
            .for_each(|item| self.buffer.extend_from_slice(&item));
        self.count_buffer();
        self.inner.write_all(&self.buffer)
    }
}

impl<R: Read> Stream<R> {
    pub fn get(&mut self) -> io::Result<u64> {
        Ok(u64::from_le_bytes(self.get_all(1)?[0]))
    }

    pub fn get_tokens(&mut self, count: usize) -> io::Result<Vec<u32>> {
        Ok(self
            .get_all(count)?
            .iter()
            .map(|&bytes| u32::from_le_bytes(bytes))
            .collect())
    }

    pub fn get_row(&mut self, row: &mut [f32]) -> io::Result<()> {
        let count = row.len();
        match self.get_all(1)?[0] {
            [2] => row
                .iter_mut()
                .zip(self.get_all(count)?)
                .for_each(|(x, &bytes)| *x = f16::from_le_bytes(bytes).into()),
            [4] => row
                .iter_mut()
                .zip(self.get_all(count)?)
                .for_each(|(x, &bytes)| *x = f32::from_le_bytes(bytes)),
            _ => return Err(io::ErrorKind::InvalidData.into()),
        }
        Ok(())
    }

    /// The buffer grows only as bytes arrive, so a damaged count costs no memory.
    fn get_all<const N: usize>(&mut self, count: usize) -> io::Result<&[[u8; N]]> {
        let length = count.saturating_mul(N);
        self.buffer.clear();
        if self
            .inner
            .by_ref()
            .take(length as u64)
            .read_to_end(&mut self.buffer)?
            < length
        {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        self.count_buffer();
        Ok(self.buffer.as_chunks().0)
    }
}
