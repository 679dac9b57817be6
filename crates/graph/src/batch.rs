//! One step's work: runs of tokens from several sequences, and where each keeps its state.

use std::ops::Range;

use crate::{Graph, Lookup};

/// Positions `n * PAGE_TOKENS..(n + 1) * PAGE_TOKENS` of a sequence share a page.
pub const PAGE_TOKENS: usize = 64;

/// A sequence's pages in one pool. Pages that have left a sliding window are dropped from the front.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PageTable {
    /// `pages[0]` starts at position `skipped * PAGE_TOKENS`.
    pub skipped: usize,
    pub pages: Vec<u32>,
}

impl PageTable {
    pub fn page_at(&self, position: usize) -> usize {
        self.pages[position / PAGE_TOKENS - self.skipped] as usize
    }
}

/// Consecutive tokens of one sequence.
#[derive(Clone, Debug, Default)]
pub struct Span {
    /// Its rows of [`Batch::tokens`].
    pub rows: Range<usize>,
    /// The position of its first token. At 0 the recurrent state starts afresh, whatever the slot held.
    pub position: usize,
    /// One table per [`Graph::pools`] entry. No other span may use a page that this one writes.
    pub tables: Vec<PageTable>,
    /// Its recurrent state, which the step advances in place. Ignored if the graph has none.
    pub slot: u32,
}

impl Span {
    pub fn positions(&self) -> Range<usize> {
        self.position..self.position + self.rows.len()
    }
}

#[derive(Clone, Debug, Default)]
pub struct Batch {
    pub tokens: Vec<u32>,
    /// Not empty, in order, and together covering `tokens`.
    pub spans: Vec<Span>,
    /// The rows whose logits are wanted, ascending.
    pub outputs: Vec<usize>,
}

#[derive(Debug, thiserror::Error)]
pub enum BatchError {
    #[error("token id {id} is outside the model's vocabulary of {count}")]
    UnknownToken { id: u32, count: usize },
    #[error("a step of {tokens} tokens is above the limit of {limit}")]
    TooLarge { tokens: usize, limit: usize },
    #[error("malformed batch: {0}")]
    Malformed(&'static str),
}

impl Batch {
    /// Devices call this before a step; their kernels rely on it for memory safety.
    pub fn check(&self, graph: &Graph, max_tokens: usize) -> Result<(), BatchError> {
        let require = |holds: bool, rule| if holds { Ok(()) } else { Err(BatchError::Malformed(rule)) };
        if self.tokens.len() > max_tokens {
            return Err(BatchError::TooLarge { tokens: self.tokens.len(), limit: max_tokens });
        }
        if let Some(&id) = self.tokens.iter().find(|&&id| id as usize >= graph.token_count()) {
            return Err(BatchError::UnknownToken { id, count: graph.token_count() });
        }
        let mut next_row = 0;
        for (index, span) in self.spans.iter().enumerate() {
            require(span.rows.start == next_row && !span.rows.is_empty(), "spans must tile the tokens")?;
            next_row = span.rows.end;
            require(
                span.positions().end <= graph.position_count(),
                "a position is beyond the model's table",
            )?;
            require(span.tables.len() == graph.pools().len(), "a span needs one page table per pool")?;
            for (table, pool) in span.tables.iter().zip(graph.pools()) {
                let first = pool.first_visible(span.position) / PAGE_TOKENS;
                let end = span.positions().end.div_ceil(PAGE_TOKENS);
                let covered = table.skipped <= first && end <= table.skipped + table.pages.len();
                require(covered, "a page table must cover what its span reads and writes")?;
            }
            let slot_taken = || self.spans[..index].iter().any(|earlier| earlier.slot == span.slot);
            require(graph.states().is_empty() || !slot_taken(), "two spans share a state slot")?;
        }
        require(next_row == self.tokens.len(), "spans must tile the tokens")?;
        let in_range = self.outputs.last().is_none_or(|&row| row < self.tokens.len());
        require(self.outputs.is_sorted_by(|a, b| a < b) && in_range, "outputs must be ascending rows")
    }

    pub fn position_of(&self, row: usize) -> usize {
        let span = &self.spans[self.span_of(row)];
        span.position + row - span.rows.start
    }

    /// The row of an embedding table that a row of the batch reads.
    pub fn look_up(&self, by: Lookup, row: usize) -> usize {
        match by {
            Lookup::Token => self.tokens[row] as usize,
            Lookup::Position => self.position_of(row),
            Lookup::Segment { separator } => {
                usize::from(self.tokens[self.spans[self.span_of(row)].rows.start..row].contains(&separator))
            }
        }
    }

    /// The index of the span that holds `row`.
    pub fn span_of(&self, row: usize) -> usize {
        self.spans.partition_point(|span| span.rows.end <= row)
    }
}
