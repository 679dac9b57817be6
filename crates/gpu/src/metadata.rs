//! A step's metadata: the one buffer that tells the kernels about the batch. `header.wgsl` reads
//! it.
//!
//! ```text
//! | header | rows | spans | rope angles | page tables |
//!
//! header   the words of `HEADER_FIELDS`
//! row      position, span, the row of the output with this index, a row for each embedding lookup
//! span     first row, row count, position, recurrent state's index, a page table's address per pool
//! angles   for each row and each distinct rope, (cos, sin) of each frequency
//! ```

use std::ops::Range;

use guanaco_graph::{Batch, Graph, Lookup, PAGE_TOKENS, Rope, Rows, Span};

use crate::lower::{Counts, Program, SPLIT_ROWS, StepShape};

/// Each word's name in WGSL, in the order in which [`SubBatch::write_metadata`] writes them.
pub const HEADER_FIELDS: [&str; 12] = [
    "TOKEN_COUNT",
    "OUTPUT_COUNT",
    "SPLIT_COUNT",
    "ROW_WORDS",
    "SPANS_AT",
    "SPAN_WORDS",
    "ANGLES_AT",
    "ANGLE_WORDS",
    "SLICE_X",
    "SLICE_Y",
    "FIRST_SEGMENT",
    "END_SEGMENT",
];
const HEADER: usize = HEADER_FIELDS.len();
/// The header ends with a [`Slice`].
pub const SLICE_WORDS: Range<usize> = HEADER - size_of::<Slice>() / 4..HEADER;
/// The words of a row before its lookups, and of a span before its page tables.
const ROW_FIELDS: usize = 3;
const SPAN_FIELDS: usize = 4;

/// The index of the header's word that counts these rows.
pub fn count_field(rows: Rows) -> usize {
    match rows {
        Rows::Tokens => 0,
        Rows::Outputs => 1,
    }
}

/// The part of a dispatch that a launch runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Slice {
    /// The first workgroup along x and y.
    pub origin: [u32; 2],
    /// Attention's first segment of the context, and the one after its last.
    pub segments: [u32; 2],
}

impl Slice {
    /// More segments than any context has, and few enough that their pages can be counted in a
    /// word.
    pub const WHOLE: Self = Self {
        origin: [0; 2],
        segments: [0, 1 << 20],
    };

    pub fn words(self) -> [u32; 4] {
        bytemuck::cast([self.origin, self.segments])
    }
}

/// What the host works out for each row. Angles are among it because a GPU's sine is coarse far
/// from 0.
#[derive(Default)]
pub struct PerRow {
    lookups: Vec<Lookup>,
    ropes: Vec<Rope>,
}

impl PerRow {
    pub fn lookup_field(&mut self, by: Lookup) -> usize {
        ROW_FIELDS + index_in(&mut self.lookups, &by)
    }

    pub fn first_angle(&mut self, rope: &Rope) -> usize {
        let index = index_in(&mut self.ropes, rope);
        angle_words(&self.ropes[..index])
    }

    /// The length of the metadata of `tokens` spans of one token, apart from page tables.
    pub fn words(&self, graph: &Graph, tokens: usize) -> usize {
        let span_words = SPAN_FIELDS + graph.pools().len();
        HEADER + tokens * (ROW_FIELDS + self.lookups.len() + span_words + angle_words(&self.ropes))
    }
}

fn index_in<T: PartialEq + Clone>(known: &mut Vec<T>, item: &T) -> usize {
    known
        .iter()
        .position(|known| known == item)
        .unwrap_or_else(|| {
            known.push(item.clone());
            known.len() - 1
        })
}

fn angle_words(ropes: &[Rope]) -> usize {
    ropes.iter().map(|rope| 2 * rope.frequencies.len()).sum()
}

/// The part of a batch that runs at once. It is the whole, unless that is too large for a binding.
#[derive(Clone, Debug)]
pub struct SubBatch {
    pub rows: Range<usize>,
    /// Indices into [`Batch::output_rows`] and [`Batch::spans`].
    pub outputs: Range<usize>,
    pub spans: Range<usize>,
}

impl SubBatch {
    pub fn all(batch: &Batch, capacity: Counts) -> impl Iterator<Item = Self> {
        let (mut row, mut output) = (0, 0);
        std::iter::from_fn(move || {
            let one_too_many = batch.output_rows.get(output + capacity.outputs).copied();
            let end = (row + capacity.tokens).min(one_too_many.unwrap_or(batch.tokens.len()));
            let outputs = output..batch.output_rows.partition_point(|&wanted| wanted < end);
            let rows = Some(row..end).filter(|rows| !rows.is_empty())?;
            (row, output) = (rows.end, outputs.end);
            Some(Self {
                spans: batch.span_of(rows.start)..batch.span_of(end - 1) + 1,
                rows,
                outputs,
            })
        })
    }

    pub fn counts(&self) -> Counts {
        Counts {
            tokens: self.rows.len(),
            outputs: self.outputs.len(),
        }
    }

    fn positions(&self, span: &Span) -> Range<usize> {
        let position = |row: usize| {
            span.position + row.clamp(span.rows.start, span.rows.end) - span.rows.start
        };
        position(self.rows.start)..position(self.rows.end)
    }

    /// The positions of each of its spans.
    pub fn span_positions(&self, batch: &Batch) -> Vec<Range<usize>> {
        batch.spans[self.spans.clone()]
            .iter()
            .map(|span| self.positions(span))
            .collect()
    }

    /// At least the length of its metadata.
    pub fn words(&self, batch: &Batch, graph: &Graph, per_row: &PerRow) -> usize {
        let tables = batch.spans[self.spans.clone()]
            .iter()
            .flat_map(|span| &span.tables);
        per_row.words(graph, self.rows.len()) + tables.map(|table| table.pages.len()).sum::<usize>()
    }

    pub fn write_metadata(
        &self,
        batch: &Batch,
        graph: &Graph,
        program: &Program,
        words: &mut Vec<u32>,
    ) -> StepShape {
        let per_row = &program.per_row;
        let (spans, tokens) = (&batch.spans[self.spans.clone()], self.rows.len());
        // Powers of two, so that few steps have a grid of their own.
        let longest = spans
            .iter()
            .map(|span| self.positions(span).end)
            .max()
            .unwrap_or(0);
        let useful = longest
            .div_ceil(PAGE_TOKENS)
            .min(program.useful_splits)
            .next_power_of_two();
        let splits = useful.min(1 << (SPLIT_ROWS / tokens).max(1).ilog2());

        let (row_words, span_words) = (
            ROW_FIELDS + per_row.lookups.len(),
            SPAN_FIELDS + graph.pools().len(),
        );
        let first_span = HEADER + tokens * row_words;
        let (first_angle, angle_words) = (
            first_span + spans.len() * span_words,
            angle_words(&per_row.ropes),
        );
        words.clear();
        let mut put = |numbers: &[usize]| words.extend(numbers.iter().map(|&number| number as u32));
        put(&[
            tokens,
            self.outputs.len(),
            splits,
            row_words,
            first_span,
            span_words,
            first_angle,
            angle_words,
        ]);
        put(&Slice::WHOLE.words().map(|word| word as usize));
        for (index, row) in self.rows.clone().enumerate() {
            let output = batch.output_rows[self.outputs.clone()]
                .get(index)
                .map_or(0, |row| row - self.rows.start);
            put(&[
                batch.position_of(row),
                batch.span_of(row) - self.spans.start,
                output,
            ]);
            per_row
                .lookups
                .iter()
                .for_each(|&by| put(&[batch.look_up(by, row)]));
        }
        let mut table_start = first_angle + tokens * angle_words;
        for span in spans {
            let positions = self.positions(span);
            let first_row = span.rows.start.saturating_sub(self.rows.start);
            put(&[
                first_row,
                positions.len(),
                positions.start,
                span.state_index as usize,
            ]);
            for table in &span.tables {
                // Kernels index from the sequence's first page, and wrap around as this does.
                put(&[table_start.wrapping_sub(table.skipped)]);
                table_start += table.pages.len();
            }
        }
        for position in self.rows.clone().map(|row| batch.position_of(row)) {
            for rope in &per_row.ropes {
                let position = position.saturating_sub(rope.lag) as f32;
                let turns = rope
                    .frequencies
                    .iter()
                    .map(|frequency| (position * frequency).sin_cos());
                words.extend(
                    turns.flat_map(|(sin, cos)| [cos, sin].map(|x| (rope.magnitude * x).to_bits())),
                );
            }
        }
        words.extend(
            spans
                .iter()
                .flat_map(|span| &span.tables)
                .flat_map(|table| &table.pages),
        );
        StepShape {
            counts: self.counts(),
            spans: spans.len(),
            splits,
        }
    }
}
