//! The recurrent ops: causal convolution, Mamba-2's SSM scan, the gated delta rule and RWKV's WKV.
//!
//! Each output channel has its own column of the state, `depth` numbers long, and never reads
//! another's. So a lane is a channel, and a head's state is cut into *strips* of channels, which
//! threads claim. A strip runs through all of a sequence's tokens in the step before the next strip
//! is touched, so its state stays in L1 and goes to memory once a step.
//!
//! ```text
//!                  strip 0: 32 channels    strip 1
//!                +----------+----------+ +----------+----------+
//! key[0]     ->  | 16 lanes | 16 lanes | |          |          |   for each token and row i:
//! key[1]     ->  |          |          | |          |          |
//! ...            |          |          | |          |          |   S[i] = decay·S[i] + key[i]·v
//! key[depth-1]   |          |          | |          |          |   y   += query[i]·S[i]
//!                +----------+----------+ +----------+----------+
//!                  the value v and y: a lane a channel             key and query: broadcast
//! ```
//!
//! That is Mamba-2's update, with `b` as the key and `c` as the query. The delta rule first reads
//! `Sᵀ key` to correct the value, and may have a decay for each row, as WKV does. A convolution's
//! rows are its last `taps - 1` inputs. Each strip is contiguous in memory, and a head's last one
//! is padded.
//!
//! Prefill and decode run the same loop. A chunked scan would round differently for each batch
//! size.

#![allow(unsafe_code)]

use std::ops::Range;

use guanaco_graph::{Batch, Graph, Recurrence, Unary, Value};

use super::{PerThread, Scratch};
use crate::memory::Shared;
use crate::pool::Pool;
use crate::simd::{self, Floats, LANES, Simd, prefetch};
use crate::state::Blocks;

/// Channels in a strip of a scan. Two vectors share each broadcast and give two independent chains
/// of additions. At the usual depth of 128, a strip's state is 32 × 128 × 4 bytes = 16 KiB.
const SCAN_STRIP: usize = 2 * LANES;
/// A convolution keeps few rows, so its strips are wider: with 4 taps, 256 × 3 × 4 bytes = 3 KiB.
const CONV_STRIP: usize = 16 * LANES;

/// How many tokens ahead a strip prefetches its inputs and outputs. Their rows are too far apart
/// for the hardware prefetcher.
const ROWS_AHEAD: usize = 8;

/// One row of a strip's state.
type StateRow = [[f32; LANES]; 2];
type Pair<S> = [<S as Simd>::F; 2];

/// A recurrence, with its sizes and its offset in a sequence's recurrent state.
pub struct Scan {
    op: Recurrence,
    width: usize,
    head_size: usize,
    strip: usize,
    /// Numbers kept per channel.
    depth: usize,
    offset: usize,
    /// A convolution's weights, `[tap][channel]`.
    taps: Vec<f32>,
}

impl Scan {
    pub fn new(
        graph: &Graph,
        op: &Recurrence,
        width: usize,
        state_size: usize,
        offset: usize,
    ) -> Self {
        let (heads, strip, taps) = match op {
            Recurrence::CausalConv(conv) => {
                let of_tap = |tap| conv.weight.iter().skip(tap).step_by(conv.taps).copied();
                (1, CONV_STRIP, (0..conv.taps).flat_map(of_tap).collect())
            }
            Recurrence::SsmScan(op) => (op.a.len(), SCAN_STRIP, vec![]),
            Recurrence::DeltaNet(op) => (graph.shape(op.beta).width(), SCAN_STRIP, vec![]),
            Recurrence::Wkv(op) => (op.heads, SCAN_STRIP, vec![]),
        };
        Self {
            op: op.clone(),
            width,
            head_size: width / heads,
            strip,
            depth: state_size / width,
            offset,
            taps,
        }
    }

    pub fn state_bytes(&self) -> usize {
        self.strips() * self.strip_bytes()
    }

    /// Maps the order in which all devices exchange the state to indices among its floats here.
    pub fn state_indices(&self) -> impl Iterator<Item = usize> {
        (0..self.width).flat_map(move |channel| {
            let (head, within) = (channel / self.head_size, channel % self.head_size);
            let strip = head * self.head_size.div_ceil(self.strip) + within / self.strip;
            let first =
                (self.offset + strip * self.strip_bytes()) / size_of::<f32>() + within % self.strip;
            (0..self.depth).map(move |row| first + row * self.strip)
        })
    }

    fn strips(&self) -> usize {
        self.width / self.head_size * self.head_size.div_ceil(self.strip)
    }

    fn strip_bytes(&self) -> usize {
        self.strip * self.depth * size_of::<f32>()
    }

    pub fn run<'a, S: Simd>(
        &self,
        s: S,
        (pool, scratch): (&mut Pool, &PerThread<Scratch>),
        batch: &Batch,
        input: &(dyn Fn(Value) -> &'a [f32] + Sync),
        states: &mut Blocks,
        out: &mut [f32],
    ) {
        let (strips, cost) = (self.strips(), out.len() * (self.depth + 1));
        let (states, out) = (states.shared(), Shared::new(out));
        pool.parallel_for(batch.spans.len() * strips, cost, &|thread, units| {
            let scratch = &mut *scratch.get(thread);
            for unit in units {
                let (span, strip) = (&batch.spans[unit / strips], unit % strips);
                let start = self.offset + strip * self.strip_bytes();
                // SAFETY: `Batch::check` gave each span its own state, and each of its strips is
                // claimed once.
                let state = unsafe {
                    states.part_mut(span.state_index as usize, start..start + self.strip_bytes())
                };
                if span.position == 0 {
                    state.fill(0);
                }
                let per_head = self.head_size.div_ceil(self.strip);
                let (head, within) = (strip / per_head, strip % per_head * self.strip);
                let channels = head * self.head_size + within
                    ..head * self.head_size + self.head_size.min(within + self.strip);
                let strip = Strip {
                    s,
                    scan: self,
                    head,
                    channels,
                    rows: span.rows.clone(),
                    input,
                    tokens: batch.tokens.len(),
                    out: &out,
                };
                s.run(
                    #[inline(always)]
                    || strip.advance(state, scratch),
                );
            }
        });
    }
}

struct Strip<'a, 'v, S> {
    s: S,
    scan: &'a Scan,
    head: usize,
    channels: Range<usize>,
    rows: Range<usize>,
    input: &'a (dyn Fn(Value) -> &'v [f32] + Sync),
    /// In the whole batch.
    tokens: usize,
    out: &'a Shared<'a, f32>,
}

/// A part of every row of a value.
struct Column<'a> {
    values: &'a [f32],
    width: usize,
    part: Range<usize>,
}

impl<'a> Column<'a> {
    #[inline(always)]
    fn at(&self, row: usize) -> &'a [f32] {
        &self.values[row * self.width..][self.part.clone()]
    }

    /// [`Self::at`], for a walk down the rows.
    #[inline(always)]
    fn next(&self, row: usize) -> &'a [f32] {
        prefetch_below(self.at(row), self.width);
        self.at(row)
    }
}

impl<'a, 'v, S: Simd> Strip<'a, 'v, S> {
    fn column(&self, value: Value, part: Range<usize>) -> Column<'v> {
        let values = (self.input)(value);
        Column {
            values,
            width: values.len() / self.tokens,
            part,
        }
    }

    fn own_channels(&self, value: Value) -> Column<'v> {
        self.column(value, self.channels.clone())
    }

    fn own_head(&self, value: Value) -> Column<'v> {
        self.column(value, self.head..self.head + 1)
    }

    /// The vector, as long as the state is deep, at this index of each row.
    fn vector(&self, value: Value, index: usize) -> Column<'v> {
        self.column(
            value,
            index * self.scan.depth..(index + 1) * self.scan.depth,
        )
    }

    #[inline(always)]
    fn out(&self, row: usize) -> &'a mut [f32] {
        // SAFETY: no other strip has these channels of these rows, and this one takes each row
        // once.
        let out = unsafe {
            self.out.part_mut(
                row * self.scan.width + self.channels.start,
                self.channels.len(),
            )
        };
        prefetch_below(out, self.scan.width);
        out
    }

    #[inline(always)]
    fn load(&self, values: &[f32]) -> Pair<S> {
        [
            self.s.load_partial(values),
            self.s.load_partial(values.get(LANES..).unwrap_or_default()),
        ]
    }

    #[inline(always)]
    fn store(&self, row: usize, values: Pair<S>) {
        for (out, values) in self.out(row).chunks_mut(LANES).zip(values) {
            values.store(out);
        }
    }

    #[inline(always)]
    fn advance(&self, state: &mut [u8], scratch: &mut Scratch) {
        let s = self.s;
        match &self.scan.op {
            Recurrence::CausalConv(op) => {
                self.convolve(
                    self.own_channels(op.x),
                    op.bias.as_deref(),
                    bytemuck::cast_slice_mut(state),
                );
            }
            Recurrence::SsmScan(op) => {
                let group = self.head / (op.a.len() / op.groups);
                let (x, dt) = (self.own_channels(op.x), self.own_head(op.dt));
                let (b, c) = (self.vector(op.b, group), self.vector(op.c, group));
                let (state, skip) = (bytemuck::cast_slice_mut(state), s.float(op.d[self.head]));
                for row in self.rows.clone() {
                    let (x, dt) = (self.load(x.next(row)), s.float(dt.next(row)[0]));
                    let decay = simd::unary(s, Unary::Exp, dt * s.float(op.a[self.head]));
                    let y = write_and_read(
                        s,
                        state,
                        #[inline(always)]
                        |_| decay,
                        b.next(row),
                        [x[0] * dt, x[1] * dt],
                        c.next(row),
                    );
                    self.store(row, [x[0].mul_add(skip, y[0]), x[1].mul_add(skip, y[1])]);
                }
            }
            Recurrence::DeltaNet(op) => {
                let key_head = self.head % op.key_heads;
                let (query, key) = (
                    self.vector(op.query, key_head),
                    self.vector(op.key, key_head),
                );
                let (value, beta) = (self.own_channels(op.value), self.own_head(op.beta));
                let by_row = (self.input)(op.log_decay).len() > beta.values.len();
                let log_decay = if by_row {
                    self.vector(op.log_decay, self.head)
                } else {
                    self.own_head(op.log_decay)
                };
                let depth = self.scan.depth;
                let (decays, decayed_key) = scratch.take::<f32>(2 * depth).split_at_mut(depth);
                let state = bytemuck::cast_slice_mut(state);
                for row in self.rows.clone() {
                    let (key, query) = (key.next(row), query.next(row));
                    let (value, beta) = (self.load(value.next(row)), s.float(beta.at(row)[0]));
                    let y = if by_row {
                        for (first, logs) in
                            (0..).step_by(LANES).zip(log_decay.next(row).chunks(LANES))
                        {
                            let decay = simd::unary(s, Unary::Exp, s.load_partial(logs));
                            decay.store(&mut decays[first..]);
                            (decay * s.load_partial(&key[first..]))
                                .store(&mut decayed_key[first..]);
                        }
                        let recalled = read(s, state, decayed_key);
                        let delta = [
                            (value[0] - recalled[0]) * beta,
                            (value[1] - recalled[1]) * beta,
                        ];
                        write_and_read(
                            s,
                            state,
                            #[inline(always)]
                            |row| s.float(decays[row]),
                            key,
                            delta,
                            query,
                        )
                    } else {
                        let decay = simd::unary(s, Unary::Exp, s.float(log_decay.at(row)[0]));
                        let recalled = read(s, state, key);
                        let delta = [
                            (value[0] - recalled[0] * decay) * beta,
                            (value[1] - recalled[1] * decay) * beta,
                        ];
                        write_and_read(
                            s,
                            state,
                            #[inline(always)]
                            |_| decay,
                            key,
                            delta,
                            query,
                        )
                    };
                    self.store(row, [y[0] * s.float(op.scale), y[1] * s.float(op.scale)]);
                }
            }
            Recurrence::Wkv(op) => {
                let [receptance, key, decay] =
                    [op.receptance, op.key, op.decay].map(|x| self.vector(x, self.head));
                let (value, bonus) = (self.own_channels(op.value), &op.bonus[key.part.clone()]);
                let state: &mut [StateRow] = bytemuck::cast_slice_mut(state);
                for row in self.rows.clone() {
                    let (value, mut y) = (self.load(value.next(row)), [s.float(0.0); 2]);
                    let inputs = receptance
                        .next(row)
                        .iter()
                        .zip(key.next(row))
                        .zip(decay.next(row))
                        .zip(bonus);
                    for (cells, (((&receptance, &key), &decay), &bonus)) in
                        state.iter_mut().zip(inputs)
                    {
                        for half in 0..2 {
                            let (old, fresh) = (s.load(&cells[half]), value[half] * s.float(key));
                            y[half] = fresh
                                .mul_add(s.float(bonus), old)
                                .mul_add(s.float(receptance), y[half]);
                            cells[half] = old.mul_add(s.float(decay), fresh).to_array();
                        }
                    }
                    self.store(row, y);
                }
            }
        }
    }

    /// The state is the inputs before the span, oldest first.
    #[inline(always)]
    fn convolve(&self, x: Column, bias: Option<&[f32]>, history: &mut [[f32; CONV_STRIP]]) {
        let (kept, count) = (history.len(), self.channels.len());
        for (index, row) in self.rows.clone().enumerate() {
            let out = self.out(row);
            prefetch_below(x.at(row), x.width);
            match bias {
                Some(bias) => out.copy_from_slice(&bias[self.channels.clone()]),
                None => out.fill(0.0),
            }
            for (tap, weights) in self.scan.taps.chunks_exact(self.scan.width).enumerate() {
                let inputs = if index + tap < kept {
                    &history[index + tap]
                } else {
                    x.at(row + tap - kept)
                };
                let terms = inputs.iter().zip(&weights[self.channels.clone()]);
                out.iter_mut()
                    .zip(terms)
                    .for_each(|(out, (x, weight))| *out += x * weight);
            }
        }
        let fresh = kept.min(self.rows.len());
        history.copy_within(fresh.., 0);
        for (kept, row) in history[kept - fresh..]
            .iter_mut()
            .zip(self.rows.end - fresh..)
        {
            kept[..count].copy_from_slice(x.at(row));
        }
    }
}

#[inline(always)]
fn prefetch_below(part: &[f32], width: usize) {
    for line in part.chunks(LANES) {
        prefetch(line.as_ptr().wrapping_add(ROWS_AHEAD * width).cast());
    }
}

/// `S^T key`
#[inline(always)]
fn read<S: Simd>(s: S, state: &[StateRow], key: &[f32]) -> Pair<S> {
    // Even and odd rows are summed apart, so that each sum has time to finish before its next term.
    let (mut even, mut odd) = ([s.float(0.0); 2], [s.float(0.0); 2]);
    let ((pairs, last), (keys, last_key)) = (state.as_chunks::<2>(), key.as_chunks::<2>());
    for (cells, key) in pairs.iter().zip(keys) {
        for half in 0..2 {
            even[half] = s.load(&cells[0][half]).mul_add(s.float(key[0]), even[half]);
            odd[half] = s.load(&cells[1][half]).mul_add(s.float(key[1]), odd[half]);
        }
    }
    for (cells, &key) in last.iter().zip(last_key) {
        for half in 0..2 {
            even[half] = s.load(&cells[half]).mul_add(s.float(key), even[half]);
        }
    }
    [even[0] + odd[0], even[1] + odd[1]]
}

/// `S = diag(decays) S + key value^T`, then `S^T query`, in one pass.
#[inline(always)]
fn write_and_read<S: Simd>(
    s: S,
    state: &mut [StateRow],
    decay_of: impl Fn(usize) -> S::F,
    key: &[f32],
    value: Pair<S>,
    query: &[f32],
) -> Pair<S> {
    let mut y = [s.float(0.0); 2];
    for (row, ((cells, &key), &query)) in state.iter_mut().zip(key).zip(query).enumerate() {
        let decay = decay_of(row);
        for half in 0..2 {
            let cell = s
                .load(&cells[half])
                .mul_add(decay, value[half] * s.float(key));
            (cells[half], y[half]) = (cell.to_array(), cell.mul_add(s.float(query), y[half]));
        }
    }
    y
}
