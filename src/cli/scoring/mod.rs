//! What `perplexity` and `imatrix` share: a text cut into chunks, and a model that reads them.

mod chunks;
mod mean;
mod reader;

use std::io::{self, Write};

pub use self::chunks::{ChunkArgs, Chunks};
pub use self::mean::Mean;
pub use self::reader::{Reader, Row};

/// The running perplexity, printed as llama.cpp prints it.
#[derive(Default)]
pub struct Perplexity {
    /// Of each scored token's negative log-probability.
    pub surprise: Mean,
}

impl Perplexity {
    pub fn show_chunk(&self, number: usize) -> io::Result<()> {
        let mut out = io::stdout().lock();
        write!(out, "[{number}]{:.4},", self.surprise.exp().0)?;
        out.flush()
    }

    pub fn show_final(&self) -> io::Result<()> {
        let (value, error) = self.surprise.exp();
        writeln!(io::stdout(), "\nFinal estimate: PPL = {value:.4} +/- {error:.5}")
    }
}
