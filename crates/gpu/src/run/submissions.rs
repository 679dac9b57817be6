//! Cuts a step's dispatches into submissions of bounded work.
//!
//! Neighbouring dispatches share a submission while they fit. One that does not fit alone is cut
//! into slices: first along the context, if it is attention, because that leaves each slice enough
//! workgroups to fill a GPU, then into columns of its grid, then into rows. Each workgroup does the
//! same arithmetic however it is cut.
//!
//! A device may also have its first submissions kept short, so that it runs each while the host
//! encodes the next.

use std::ops::Range;

use crate::Launch;
use crate::lower::{Estimate, Grid};
use crate::metadata::Slice;

/// Each short submission may have this many times the launches of the one before. A device takes
/// longer than that, relative to the host's encoding, for even a small dispatch and its barrier.
const GROWTH: usize = 3;

pub struct Submission {
    /// Indices into [`Submissions::launches`].
    pub launches: Range<usize>,
    /// All its kernels read this, so any but [`Slice::WHOLE`] has a submission to itself.
    pub slice: Slice,
    flops: u64,
}

#[derive(Default)]
pub struct Submissions {
    pub list: Vec<Submission>,
    pub launches: Vec<Launch>,
    budget: u64,
    /// The most launches in the last submission.
    max_launches: usize,
}

impl Submissions {
    /// Leaves one empty submission, since even a step without dispatches has transfers.
    pub fn start(&mut self, budget: u64, first_launches: Option<usize>) {
        self.budget = budget;
        self.max_launches = first_launches.unwrap_or(usize::MAX);
        self.launches.clear();
        self.list.clear();
        self.list.push(Submission {
            launches: 0..0,
            slice: Slice::WHOLE,
            flops: 0,
        });
    }

    /// `spans` are the positions of each of the step's spans.
    pub fn add(&mut self, launch: Launch, grid: &Grid, spans: &[Range<usize>]) {
        let estimate = |segments| grid.estimate(launch.grid, spans, segments);
        let count = grid.segments(launch.grid, spans);
        let mut first = 0;
        while first < count {
            let fits = |&end: &usize| estimate(first..end).total <= self.budget;
            let end = Some(count)
                .filter(fits)
                .or_else(|| (first + 1..count).take_while(fits).last());
            let end = end.unwrap_or(first + 1);
            // The last slice has no end, so that results never depend on an estimate.
            let segments = [
                first as u32,
                if end == count {
                    Slice::WHOLE.segments[1]
                } else {
                    end as u32
                },
            ];
            self.add_segments(launch, segments, estimate(first..end));
            first = end;
        }
    }

    fn add_segments(
        &mut self,
        launch: Launch,
        segments: [u32; 2],
        Estimate { total, cell }: Estimate,
    ) {
        if total <= self.budget {
            return self.push(
                launch,
                Slice {
                    origin: [0; 2],
                    segments,
                },
                total,
            );
        }
        let [width, height, depth] = launch.grid;
        // Equal runs of at most `most`, and never less than one cell.
        let even =
            |all: u32, most: u64| all.div_ceil(all.div_ceil(most.clamp(1, all.into()) as u32));
        let column = total.div_ceil(width.into());
        let columns = even(width, self.budget / column);
        let rows = if column <= self.budget {
            height
        } else {
            even(height, self.budget / cell.max(1))
        };
        for x in (0..width).step_by(columns as usize) {
            for y in (0..height).step_by(rows as usize) {
                let grid = [columns.min(width - x), rows.min(height - y), depth];
                let flops = u64::from(grid[0]) * column.min(cell.saturating_mul(grid[1].into()));
                self.push(
                    Launch { grid, ..launch },
                    Slice {
                        origin: [x, y],
                        segments,
                    },
                    flops,
                );
            }
        }
    }

    fn push(&mut self, launch: Launch, slice: Slice, flops: u64) {
        let at = self.launches.len();
        self.launches.push(launch);
        let new = Submission {
            launches: at..at + 1,
            slice,
            flops,
        };
        match self.list.last_mut() {
            Some(last) if last.launches.is_empty() => *last = new,
            Some(last)
                if [last.slice, slice] == [Slice::WHOLE; 2]
                    && last.launches.len() < self.max_launches
                    && last.flops.saturating_add(flops) <= self.budget =>
            {
                last.launches.end += 1;
                last.flops = last.flops.saturating_add(flops);
            }
            _ => {
                self.list.push(new);
                self.max_launches = self.max_launches.saturating_mul(GROWTH);
            }
        }
    }
}
