//! Splits a batch into the inferences that run it.

use std::ops::Range;

use guanaco_graph::{Batch, Rows};

/// A sequence's context is padded to the longest in its inference, which may be this many times its
/// own.
const MAX_PADDING: usize = 4;

/// Contexts up to this long count as alike.
const SHORT_CONTEXT: usize = 256;

/// A span is cut so that the mask of its latent or sparse attention has at most this many numbers.
pub const MAX_MASK: usize = 1 << 26;

/// Consecutive tokens of one span.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Chunk {
    pub span: usize,
    pub positions: Range<usize>,
}

/// One inference.
#[derive(Debug)]
pub struct SubBatch {
    /// Of one length. Empty in a section that keeps no state.
    pub chunks: Vec<Chunk>,
    /// The batch's row for each of the model's, without padding.
    pub rows: Vec<usize>,
    /// Each output's index in [`Batch::output_rows`], and its index in `rows`.
    pub outputs: Vec<(usize, usize)>,
    /// With static shapes, the count of rows and of outputs that the model has.
    pub padded: Option<usize>,
}

/// What one inference of a section can take.
#[derive(Clone)]
pub struct Capacity {
    pub rows: Rows,
    pub keeps_state: bool,
    pub takes_several: bool,
    /// The static lengths, ascending. Empty if any will do.
    pub lengths: Vec<usize>,
    /// See [`mask_copies`](crate::lower::mask_copies).
    pub mask_copies: Option<usize>,
}

impl Capacity {
    pub fn split(&self, batch: &Batch) -> Vec<SubBatch> {
        let longest = self.lengths.last().copied().unwrap_or(usize::MAX);
        let sub_batch = |chunks, rows: Vec<usize>| {
            let outputs = rows
                .iter()
                .enumerate()
                .filter_map(|(at, row)| Some((batch.output_rows.binary_search(row).ok()?, at)));
            let padded = self
                .lengths
                .iter()
                .copied()
                .find(|&length| length >= rows.len());
            SubBatch {
                chunks,
                outputs: outputs.collect(),
                padded,
                rows,
            }
        };
        if !self.keeps_state {
            let all = if self.rows == Rows::Tokens {
                (0..batch.tokens.len()).collect()
            } else {
                batch.output_rows.clone()
            };
            return all
                .chunks(longest)
                .map(|rows| sub_batch(vec![], rows.into()))
                .collect();
        }
        let chunks = batch.spans.iter().enumerate().flat_map(|(index, span)| {
            let Range { start, end } = span.positions();
            let longest = self.mask_copies.map_or(longest, |copies| {
                (MAX_MASK / copies / end).clamp(1, longest)
            });
            (start..end).step_by(longest).map(move |at| Chunk {
                span: index,
                positions: at..end.min(at.saturating_add(longest)),
            })
        });
        let mut chunks: Vec<_> = chunks.collect();
        // The chunks of one span must run in turn.
        let takes_several = self.takes_several && chunks.len() == batch.spans.len();
        if takes_several {
            chunks.sort_by_key(|chunk| (chunk.positions.len(), chunk.positions.start));
        }
        let (mut sub_batches, mut rest) = (vec![], &chunks[..]);
        while let Some(Chunk {
            positions: first, ..
        }) = rest.first()
        {
            let is_alike = |Chunk { positions, .. }: &&Chunk| {
                takes_several
                    && positions.len() == first.len()
                    && positions.start <= MAX_PADDING * first.start.max(SHORT_CONTEXT)
            };
            let (group, later) = rest.split_at(rest.iter().take_while(is_alike).count().max(1));
            let rows = group.iter().flat_map(|chunk| {
                let span = &batch.spans[chunk.span];
                chunk
                    .positions
                    .clone()
                    .map(|position| span.rows.start + position - span.position)
            });
            sub_batches.push(sub_batch(group.into(), rows.collect()));
            rest = later;
        }
        sub_batches
    }
}

impl SubBatch {
    /// The tokens of each sequence, with padding.
    pub fn length(&self) -> usize {
        self.padded.unwrap_or(self.live_length())
    }

    pub fn live_length(&self) -> usize {
        self.rows.len() / self.chunks.len().max(1)
    }

    /// For each row that the model has of this kind, the one among those in the batch. Padding is
    /// `None`. The runtime always gets an output to compute, since not all of its ops take an empty
    /// tensor.
    pub fn indices(&self, rows: Rows) -> impl Iterator<Item = Option<usize>> {
        let live = if rows == Rows::Tokens {
            self.rows.len()
        } else {
            self.outputs.len()
        };
        (0..self.padded.unwrap_or(live.max(1))).map(move |at| match rows {
            Rows::Tokens => self.rows.get(at).copied(),
            Rows::Outputs => self.outputs.get(at).map(|output| output.0),
        })
    }
}

#[cfg(test)]
mod tests {
    use guanaco_graph::Span;

    use super::*;

    fn split(
        takes_several: bool,
        lengths: &[usize],
        mask_copies: Option<usize>,
    ) -> Vec<(Vec<usize>, usize)> {
        let spans = [(0..1, 5), (1..6, 0), (6..7, 900), (7..8, 5000)];
        let spans = spans.map(|(rows, position)| Span {
            rows,
            position,
            ..Span::default()
        });
        let batch = Batch::new(vec![0; 8], spans.into(), vec![]);
        let capacity = Capacity {
            rows: Rows::Tokens,
            keeps_state: true,
            takes_several,
            lengths: lengths.into(),
            mask_copies,
        };
        capacity
            .split(&batch)
            .into_iter()
            .map(|sub_batch| (sub_batch.rows.clone(), sub_batch.length()))
            .collect()
    }

    #[test]
    fn spans_of_one_length_and_like_contexts_run_together() {
        assert_eq!(
            split(true, &[], None),
            [(vec![0, 6], 1), (vec![7], 1), (vec![1, 2, 3, 4, 5], 5)]
        );
    }

    #[test]
    fn static_shapes_cut_and_pad_a_span() {
        let expected = [
            (vec![0], 1),
            (vec![1, 2, 3], 3),
            (vec![4, 5], 3),
            (vec![6], 1),
            (vec![7], 1),
        ];
        assert_eq!(split(false, &[1, 3], None), expected);
        // So does a mask that has room for three rows of the span of five.
        assert_eq!(
            split(true, &[], Some(MAX_MASK / 15))[1..3],
            [(vec![1, 2, 3], 3), (vec![4, 5], 2)]
        );
    }
}
