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
    line_is_open: bool,
}

impl Perplexity {
    pub fn of(surprise: Mean) -> Self {
        Self { surprise, line_is_open: false }
    }

    pub fn show_chunk(&mut self, number: usize) -> io::Result<()> {
        self.line_is_open = true;
        let mut out = io::stdout().lock();
        write!(out, "[{number}]{:.4},", self.surprise.exp().0)?;
        out.flush()
    }

    pub fn show_final(mut self) -> io::Result<()> {
        self.line_is_open = false;
        let (value, error) = self.surprise.exp();
        writeln!(io::stdout(), "\nFinal estimate: PPL = {value:.4} +/- {error:.5}")
    }
}

/// On a terminal, an error would otherwise continue the line of figures.
impl Drop for Perplexity {
    fn drop(&mut self) {
        if self.line_is_open {
            let _ = writeln!(io::stdout());
        }
    }
}
