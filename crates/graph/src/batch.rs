//! One forward pass's input: tokens from several sequences, and where each keeps its state.

use std::ops::Range;
use std::sync::Arc;

use crate::{DeviceError, Graph, Lookup, OutputKind};

/// Positions `n * PAGE_TOKENS..(n + 1) * PAGE_TOKENS` of a sequence share a page.
pub const PAGE_TOKENS: usize = 64;

/// A sequence's pages in one pool. Pages that have left a sliding window are dropped from the
/// front.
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
    /// Its first token's index in the sequence and in the KV cache. At 0 the recurrent state is
    /// reset.
    pub position: usize,
    /// One table per [`Graph::pools`] entry. No other span may use a page that this one writes.
    pub tables: Vec<PageTable>,
    /// The number of its recurrent state, which the step advances in place. Ignored if the graph
    /// has none.
    pub state_index: u32,
    /// The tokens just before it, oldest first: [`Graph::history_len`] of them, or all if the
    /// sequence has fewer. More do no harm.
    pub history: Vec<u32>,
}

impl Span {
    pub fn positions(&self) -> Range<usize> {
        self.position..self.position + self.rows.len()
    }
}

/// Rows that replace token embeddings, such as a vision encoder's output.
#[derive(Clone, Debug)]
pub struct InputEmbeddings {
    /// The token ids of these rows must still be valid: tables other than the first look them up.
    pub rows: Range<usize>,
    /// [`Graph::embedding_width`] numbers per row.
    pub values: Arc<[f32]>,
}

/// A ragged batch, with one row per token and no padding.
///
/// The last three fields are optional inputs, and are empty for text. A backend that has no kernel
/// for one refuses the batch in [`Batch::check`].
#[derive(Clone, Debug)]
pub struct Batch {
    pub tokens: Vec<u32>,
    /// Not empty, in order, and together covering `tokens`.
    pub spans: Vec<Span>,
    /// The rows to return, ascending.
    pub output_rows: Vec<usize>,
    /// The values to return for those rows. The forward pass stops after the last of them, so the
    /// state of any later layer is not updated.
    pub output_kinds: Vec<OutputKind>,
    /// Asks for a [shortlist](crate::shortlist_of) in place of each row of logits. A plan ignores it
    /// unless it [can](crate::Forward::can_shortlist).
    pub wants_shortlists: bool,
    /// In order of rows.
    pub embeddings: Vec<InputEmbeddings>,
    /// Per row, its position on up to three axes (M-RoPE's time, height and width). Plain rope
    /// reads the first. If empty, each axis is the row's index in its sequence.
    pub rope_positions: Vec<[u32; 3]>,
    /// Per row, the indices in its sequence that it attends to, less those before a layer's sliding
    /// window. If empty, each attention op has its own mask, causal or bidirectional.
    pub visible: Vec<Range<usize>>,
}

impl Default for Batch {
    fn default() -> Self {
        Self::new(vec![], vec![], vec![])
    }
}

#[derive(Debug, thiserror::Error)]
pub enum BatchError {
    #[error("token id {id} is outside the model's vocabulary of {count}")]
    UnknownToken { id: u32, count: usize },
    #[error("a step of {tokens} tokens is above the limit of {limit}")]
    TooLarge { tokens: usize, limit: usize },
    #[error("the model has no output for {0}")]
    UnknownOutput(OutputKind),
    #[error("malformed batch: {0}")]
    Malformed(&'static str),
}

fn require(holds: bool, rule: &'static str) -> Result<(), BatchError> {
    if holds {
        Ok(())
    } else {
        Err(BatchError::Malformed(rule))
    }
}

impl Batch {
    /// A batch of text that returns the logits of the rows in `output_rows`.
    pub fn new(tokens: Vec<u32>, spans: Vec<Span>, output_rows: Vec<usize>) -> Self {
        let (embeddings, rope_positions, visible) = Default::default();
        let output_kinds = vec![OutputKind::Logits];
        Self {
            tokens,
            spans,
            output_rows,
            output_kinds,
            wants_shortlists: false,
            embeddings,
            rope_positions,
            visible,
        }
    }

    /// Backends call this before a step, and their kernels rely on it for memory safety. It refuses
    /// the optional inputs by name, so that a backend cannot ignore one.
    pub fn check(&self, graph: &Graph, max_tokens: usize, device: &str) -> Result<(), DeviceError> {
        self.validate(graph, max_tokens)?;
        // No `..`: a new field must be refused here, or be read by every backend.
        let Self {
            tokens: _,
            spans: _,
            output_rows: _,
            output_kinds: _,
            wants_shortlists: _,
            embeddings,
            rope_positions,
            visible,
        } = self;
        let optional = [
            (embeddings.len(), "input embeddings in place of tokens"),
            (
                rope_positions.len(),
                "rope positions that differ from KV cache indices",
            ),
            (visible.len(), "an attention range for each row"),
        ];
        match optional.into_iter().find(|&(len, _)| len > 0) {
            Some((_, what)) => Err(DeviceError::Unsupported {
                device: device.into(),
                what: what.into(),
            }),
            None => Ok(()),
        }
    }

    /// [`check`](Self::check), for a backend that implements all the optional inputs.
    pub(crate) fn validate(&self, graph: &Graph, max_tokens: usize) -> Result<(), BatchError> {
        if self.tokens.len() > max_tokens {
            return Err(BatchError::TooLarge {
                tokens: self.tokens.len(),
                limit: max_tokens,
            });
        }
        if let Some(&id) = self
            .tokens
            .iter()
            .find(|&&id| id as usize >= graph.vocab_size())
        {
            return Err(BatchError::UnknownToken {
                id,
                count: graph.vocab_size(),
            });
        }
        let mut next_row = 0;
        for (index, span) in self.spans.iter().enumerate() {
            require(
                span.rows.start == next_row && !span.rows.is_empty(),
                "spans must tile the tokens",
            )?;
            next_row = span.rows.end;
            require(
                span.positions().end <= graph.max_positions(),
                "a position is beyond the model's table",
            )?;
            require(
                (graph.history_len().min(span.position)..=span.position)
                    .contains(&span.history.len()),
                "a span needs the tokens before it",
            )?;
            require(
                span.tables.len() == graph.pools().len(),
                "a span needs one page table per pool",
            )?;
            for (table, pool) in span.tables.iter().zip(graph.pools()) {
                let first = pool.first_visible(span.position) / PAGE_TOKENS;
                let end = span.positions().end.div_ceil(PAGE_TOKENS);
                let covered = table.skipped <= first && end <= table.skipped + table.pages.len();
                require(
                    covered,
                    "a page table must cover what its span reads and writes",
                )?;
            }
            let is_shared = || {
                self.spans[..index]
                    .iter()
                    .any(|other| other.state_index == span.state_index)
            };
            require(
                graph.states().is_empty() || !is_shared(),
                "two spans share a recurrent state",
            )?;
        }
        require(next_row == self.tokens.len(), "spans must tile the tokens")?;
        let in_range = self
            .output_rows
            .last()
            .is_none_or(|&row| row < self.tokens.len());
        require(
            self.output_rows.is_sorted_by(|a, b| a < b) && in_range,
            "outputs must be ascending rows",
        )?;
        self.check_output_kinds(graph)?;
        self.check_optional_inputs(graph)
    }

    fn check_output_kinds(&self, graph: &Graph) -> Result<(), BatchError> {
        for (index, &kind) in self.output_kinds.iter().enumerate() {
            let value = graph
                .output_index(kind)
                .ok_or(BatchError::UnknownOutput(kind))?;
            let mut earlier = self.output_kinds[..index].iter();
            require(
                !earlier.any(|&other| graph.output_index(other) == Some(value)),
                "outputs must differ",
            )?;
        }
        require(
            !self.output_kinds.is_empty(),
            "a step needs a kind of output",
        )
    }

    fn check_optional_inputs(&self, graph: &Graph) -> Result<(), BatchError> {
        let mut next_row = 0;
        for InputEmbeddings { rows, values } in &self.embeddings {
            let is_in_order =
                next_row <= rows.start && !rows.is_empty() && rows.end <= self.tokens.len();
            require(is_in_order, "input embeddings must be for ascending rows")?;
            require(
                values.len() == rows.len() * graph.embedding_width(),
                "input embeddings must fill their rows",
            )?;
            next_row = rows.end;
        }
        for len in [self.rope_positions.len(), self.visible.len()] {
            require(
                len == 0 || len == self.tokens.len(),
                "rope positions and visible ranges are for every row",
            )?;
        }
        self.visible
            .iter()
            .enumerate()
            .try_for_each(|(row, visible)| {
                let end = self.spans[self.span_of(row)].positions().end;
                let is_valid = visible.contains(&self.position_of(row)) && visible.end <= end;
                require(is_valid, "a row must see itself, and nothing past its span")
            })
    }

    /// The embedding that replaces a row's token, if any.
    pub fn embedding_of(&self, row: usize) -> Option<&[f32]> {
        let InputEmbeddings { rows, values } =
            self.embeddings.iter().find(|run| run.rows.contains(&row))?;
        values
            .chunks_exact(values.len() / rows.len())
            .nth(row - rows.start)
    }

    /// A row's index in its sequence.
    pub fn position_of(&self, row: usize) -> usize {
        let span = &self.spans[self.span_of(row)];
        span.position + row - span.rows.start
    }

    /// The row of an embedding table that a row of the batch reads.
    pub fn look_up(&self, by: Lookup, row: usize) -> usize {
        match by {
            Lookup::Token => self.tokens[row] as usize,
            Lookup::Position => self.position_of(row),
            Lookup::Period { len } => self.position_of(row) / len,
            Lookup::Segment { separator } => usize::from(
                self.tokens[self.spans[self.span_of(row)].rows.start..row].contains(&separator),
            ),
        }
    }

    /// The index of the span that holds `row`.
    pub fn span_of(&self, row: usize) -> usize {
        self.spans.partition_point(|span| span.rows.end <= row)
    }
}
