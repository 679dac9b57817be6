//! Ends a completion of code where its block ends, or at a line's end once its time is up.

use std::time::{Duration, Instant};

#[derive(Clone, Copy, Debug, Default)]
pub struct LineLimits {
    /// The reply ends within the first new line that begins with fewer spaces and tabs than this.
    pub min_indent: usize,
    /// The reply ends with the first token that has a line break this long after its first token.
    pub time: Option<Duration>,
}

/// Passes text through until a limit is reached.
#[derive(Default)]
pub(super) struct LineFilter {
    limits: LineLimits,
    first_token: Option<Instant>,
    /// How much indentation the current line still lacks.
    missing_indent: usize,
    pub is_dedented: bool,
    pub is_late: bool,
}

impl LineFilter {
    pub fn new(limits: LineLimits) -> Self {
        Self {
            limits,
            ..Self::default()
        }
    }

    /// Takes the next text, and removes what lies past the limit on indentation.
    pub fn cut(&mut self, text: &mut String) {
        if self.is_dedented {
            return text.clear();
        }
        let end = text.bytes().position(|byte| {
            match (byte, self.missing_indent) {
                (b'\n', 0) => self.missing_indent = self.limits.min_indent,
                (_, 0) => {}
                (b' ' | b'\t', _) => self.missing_indent -= 1,
                _ => self.is_dedented = true,
            }
            self.is_dedented
        });
        text.truncate(end.unwrap_or(text.len()));
        if let Some(time) = self.limits.time {
            self.is_late |= self.first_token.get_or_insert_with(Instant::now).elapsed() >= time
                && text.contains('\n');
        }
    }
}
