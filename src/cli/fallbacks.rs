//! Reports that something else is done than a flag asked for.

use anyhow::{Result, ensure};
use tracing::warn;

/// Keeps what it has reported, for the server's `/props`.
#[derive(Clone, Default)]
pub struct Fallbacks {
    is_strict: bool,
    pub reported: Vec<String>,
}

impl Fallbacks {
    pub fn new(is_strict: bool) -> Self {
        Self {
            is_strict,
            reported: vec![],
        }
    }

    /// Under `--strict` it is an error instead.
    pub fn report(&mut self, what: String) -> Result<()> {
        ensure!(!self.is_strict, "strict mode refuses this fallback: {what}");
        warn!("fallback: {what}");
        self.reported.push(what);
        Ok(())
    }
}
