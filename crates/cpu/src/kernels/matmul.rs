//! The driver of every matmul: it quantises the activations, sorts tokens by expert, shares the
//! output among threads, and applies the scale, bias and gate. The arithmetic is in [`int_tile`]
//! and [`float_tile`].
//!
//! The output is cut in two directions. A *job* is up to [`MAX_JOB_TOKENS`] tokens that use the
//! same expert; a dense matrix counts as one expert. A *row group* is [`LANES`] weight rows, which
//! give one vector of outputs, and a *strip* is up to [`STRIP_GROUPS`] of those.
//!
//! ```text
//!                     weight rows (output columns)
//!                   |<-------- strip: 8 × 16 ------>|
//!                   +---+---+---+---+---+---+---+---+---+---+--
//! expert 0, job 0   |###|###|###|###|###|###|###|###|   |   |     ### one kernel call,
//!                   +---+---+---+---+---+---+---+---+---+---+--       over all of K
//! expert 0, job 1   |   |   |   |   |   |   |   |   |   |   |
//!                   +---+---+---+---+---+---+---+---+---+---+--
//! expert 3, job 2   |   |   |   |   |   |   |   |   |   |   |
//! ```
//!
//! Threads claim runs of row groups, and K is never split among them. A call's sums go to the
//! thread's scratch, at most 256 tokens × 128 rows × 4 bytes = 128 KiB, which stays in L2. A gate's
//! matmul for the same strip runs straight after, so only the gated result is written out. Matmuls
//! of one input, such as Q, K and V, share its quantisation and one parallel loop.

#![allow(unsafe_code)]

use std::ops::Range;

use guanaco_graph::{ActivationHook, Gate, Matrix};
use guanaco_quant::WeightType;

use super::activations::{LargeBlock, Quantised, SmallBlock, quantise};
use super::float_tile::{self, Columns, Element, MAX_ROWS};
use super::route::Choice;
use super::{PerThread, Scratch, fp8, int_tile};
use crate::format::{self, Format, Visitor};
use crate::layout::RowGroups;
use crate::memory::Shared;
use crate::pool::Pool;
use crate::simd::{self, Floats, LANES, Line, Simd};
use crate::weights::Weight;

/// Row groups in a strip. They all use the same range of the activations while it is in the cache.
pub const STRIP_GROUPS: usize = 8;

/// The most tokens in a job. Weights are unpacked once for each job, so this spreads that cost
/// over 64 tiles of four tokens.
const MAX_JOB_TOKENS: usize = 256;

/// How much of K a float matmul covers for all tokens before it moves on, so that the weights are
/// reused from the cache: 256 × 16 × 4 bytes = 16 KiB of f32 for each row group of the tile.
const FLOAT_K_BLOCK: usize = 256;

/// Bytes by which prefetching leads the reading of float weights.
const FLOAT_AHEAD: isize = 1024;

/// One token of a matmul: its row of the input, and the row of the result that it fills. With
/// experts, a token has one of these for each expert that it chose.
#[derive(Clone, Copy, Default)]
pub struct TokenRow {
    pub input: u32,
    pub output: u32,
}

/// The activations, in each format that one of the matmuls needs. The others are empty.
#[derive(Clone, Copy)]
pub struct Inputs<'a> {
    pub floats: &'a [f32],
    pub small: &'a [SmallBlock],
    pub large: &'a [LargeBlock],
}

type StripSums = [[f32; LANES]; STRIP_GROUPS];

/// The arguments of one kernel call, apart from the weights.
pub struct Strip<'a> {
    /// K, the length of a weight row.
    pub cols: usize,
    pub inputs: Inputs<'a>,
    pub tokens: &'a [TokenRow],
    /// One per token.
    pub sums: &'a mut [StripSums],
}

type Kernel<S> = fn(S, &mut Strip, RowGroups, &mut [Line]);

/// A matrix with the kernel for its type.
pub struct MatrixKernel<S> {
    matrix: Matrix,
    /// An index into the plan's weights.
    weight: usize,
    kernel: Kernel<S>,
}

impl<S: Simd> MatrixKernel<S> {
    pub fn new(matrix: &Matrix, weight: usize) -> Self {
        struct Choose<S>(std::marker::PhantomData<S>);

        impl<S: Simd> Visitor for Choose<S> {
            type Output = Kernel<S>;

            fn quantised<F: Format>(self) -> Kernel<S> {
                int_tile::multiply::<S, F>
            }

            fn float(self, ty: WeightType) -> Kernel<S> {
                match ty {
                    WeightType::F16 => {
                        |s, strip, weights, _| multiply_floats(s, strip, weights, Element::F16)
                    }
                    WeightType::BF16 => {
                        |s, strip, weights, _| multiply_floats(s, strip, weights, Element::Bf16)
                    }
                    WeightType::F8_E4M3 => {
                        |s, strip, weights, panel| fp8::multiply(s, strip, weights, panel, false)
                    }
                    WeightType::F8_SCALED => {
                        |s, strip, weights, panel| fp8::multiply(s, strip, weights, panel, true)
                    }
                    _ => |s, strip, weights, _| multiply_floats(s, strip, weights, Element::F32),
                }
            }
        }
        let kernel = format::visit(matrix.tensor.ty(), Choose(std::marker::PhantomData));
        Self {
            matrix: matrix.clone(),
            weight,
            kernel,
        }
    }
}

fn multiply_floats<S: Simd>(s: S, strip: &mut Strip, weights: RowGroups, element: Element) {
    let row_step = LANES * element.bytes();
    let (groups, block_step) = (weights.count, strip.cols * row_step);
    let bytes = &weights.bytes[weights.first * block_step..];
    let columns = Columns {
        bytes,
        element,
        row_step,
        block_step,
        ahead: FLOAT_AHEAD,
    };
    strip.sums.fill(StripSums::default());
    // With one tile of tokens nothing is reused, so the weights are best read straight through.
    let (k_block, width) = if strip.tokens.len() <= MAX_ROWS {
        (strip.cols, groups)
    } else {
        (FLOAT_K_BLOCK, if S::WIDE { 4 } else { 1 })
    };
    for first in (0..strip.cols).step_by(k_block) {
        for group in (0..groups).step_by(width) {
            for (tokens, sums) in strip
                .tokens
                .chunks(MAX_ROWS)
                .zip(strip.sums.chunks_mut(MAX_ROWS))
            {
                let mut rows = [&[][..]; MAX_ROWS];
                for (row, token) in rows.iter_mut().zip(tokens) {
                    let whole =
                        &strip.inputs.floats[token.input as usize * strip.cols..][..strip.cols];
                    *row = &whole[first..strip.cols.min(first + k_block)];
                }
                let (rows, out) = (
                    &rows[..tokens.len()],
                    sums.as_flattened_mut().as_flattened_mut(),
                );
                float_tile::add_matmul(
                    s,
                    rows,
                    columns.skip_rows(first),
                    group..groups.min(group + width),
                    out,
                    STRIP_GROUPS * LANES,
                );
            }
        }
    }
}

/// A matmul, with the gate matmul and activation function that are fused into it, if any.
pub struct FusedMatMul<S> {
    pub main: MatrixKernel<S>,
    pub gate: Option<(MatrixKernel<S>, Gate)>,
}

impl<S> FusedMatMul<S> {
    fn kernels(&self) -> impl Iterator<Item = &MatrixKernel<S>> {
        [&self.main]
            .into_iter()
            .chain(self.gate.as_ref().map(|(gate, _)| gate))
    }

    pub fn matrices(&self) -> impl Iterator<Item = &Matrix> {
        self.kernels().map(|part| &part.matrix)
    }

    fn groups(&self) -> usize {
        self.main.matrix.outputs().div_ceil(LANES)
    }

    /// How many integer tiles cover the rows. One tile's rows are the least that a thread claims.
    fn row_tiles(&self) -> usize
    where
        S: Simd,
    {
        self.groups().div_ceil(S::TILE_GROUPS)
    }
}

/// A range of the sorted tokens that all use one expert.
struct Job {
    expert: usize,
    tokens: Range<usize>,
}

#[derive(Default)]
struct ThreadScratch {
    panel: Scratch,
    sums: [Scratch; 2],
    packed: Scratch,
}

pub struct MatMulDriver {
    small: Scratch,
    large: Scratch,
    tokens: Vec<TokenRow>,
    jobs: Vec<Job>,
    next_row: Vec<usize>,
    threads: PerThread<ThreadScratch>,
}

/// Matmuls that share their input.
pub struct Work<'a, S> {
    pub matmuls: &'a [FusedMatMul<S>],
    pub weights: &'a [Weight],
    pub x: &'a [f32],
    /// For experts, every token's choices in order.
    pub choices: Option<&'a [Choice]>,
}

impl MatMulDriver {
    pub fn new(threads: usize) -> Self {
        let (small, large) = Default::default();
        Self {
            small,
            large,
            tokens: vec![],
            jobs: vec![],
            next_row: vec![],
            threads: PerThread::new(threads),
        }
    }

    /// Fills one of `outputs` for each matmul.
    pub fn run<S: Simd>(
        &mut self,
        s: S,
        pool: &mut Pool,
        work: Work<S>,
        outputs: &mut [&mut [f32]],
    ) {
        let first = &work.matmuls[0].main.matrix;
        let cols = first.inputs();
        self.plan_jobs(work.x.len() / cols, first.experts(), work.choices);

        let kernels = || work.matmuls.iter().flat_map(FusedMatMul::kernels);
        let needs = |values: Range<usize>| {
            let mut types = kernels().map(|kernel| kernel.matrix.tensor.ty());
            types.any(|ty| ty.has_integer_codes() && values.contains(&ty.block_values()))
        };
        let inputs = Inputs {
            floats: work.x,
            small: if needs(32..256) {
                quantise_all(s, pool, work.x, &mut self.small)
            } else {
                &[]
            },
            large: if needs(256..257) {
                quantise_all(s, pool, work.x, &mut self.large)
            } else {
                &[]
            },
        };

        let outputs: [_; MAX_MATMULS] = Shared::each(outputs);
        let row_tiles: usize = work.matmuls.iter().map(FusedMatMul::row_tiles).sum();
        let cost =
            (self.tokens.len() * row_tiles).saturating_mul(cols * S::TILE_GROUPS * LANES / 8);
        let (jobs, tokens, threads) = (&self.jobs, &self.tokens, &self.threads);
        pool.parallel_for(jobs.len() * row_tiles, cost, &|thread, mut units| {
            let scratch = &mut *threads.get(thread);
            while !units.is_empty() {
                let (job, mut row_tile) = (&jobs[units.start / row_tiles], units.start % row_tiles);
                let mut index = 0;
                while row_tile >= work.matmuls[index].row_tiles() {
                    row_tile -= work.matmuls[index].row_tiles();
                    index += 1;
                }
                let matmul = &work.matmuls[index];
                let count = (STRIP_GROUPS / S::TILE_GROUPS)
                    .min(units.len())
                    .min(matmul.row_tiles() - row_tile);
                let tokens = &tokens[job.tokens.clone()];
                let task = Task {
                    weights: work.weights,
                    inputs,
                    tokens,
                    expert: job.expert,
                    groups: row_tile * S::TILE_GROUPS
                        ..matmul.groups().min((row_tile + count) * S::TILE_GROUPS),
                };
                task.run(s, matmul, scratch, &outputs[index]);
                units.start += count;
            }
        });
    }

    /// How many rows the last run multiplied, and by how many different experts.
    pub fn last_work(&self) -> (usize, usize) {
        (
            self.tokens.len(),
            self.jobs.chunk_by(|a, b| a.expert == b.expert).count(),
        )
    }

    /// Passes `hook` each input row of the last run. `matmuls` and `x` must be those of that
    /// run.
    pub fn observe<S>(&self, matmuls: &[FusedMatMul<S>], x: &[f32], hook: &ActivationHook) {
        for matrix in matmuls.iter().flat_map(FusedMatMul::matrices) {
            for job in &self.jobs {
                for token in &self.tokens[job.tokens.clone()] {
                    hook(
                        &matrix.tensor,
                        job.expert,
                        &x[token.input as usize * matrix.inputs()..][..matrix.inputs()],
                    );
                }
            }
        }
    }

    /// Sorts the tokens by expert with a counting sort, and splits each expert's into jobs of
    /// nearly equal size. Sizes are rounded up to a multiple of 8, so that only an expert's last
    /// job ends in a partial integer tile.
    fn plan_jobs(&mut self, input_rows: usize, experts: usize, choices: Option<&[Choice]>) {
        let count = choices.map_or(input_rows, <[Choice]>::len);
        let expert_of = |token: usize| choices.map_or(0, |choices| choices[token].expert as usize);
        self.next_row.clear();
        self.next_row.resize(experts, 0);
        (0..count).for_each(|token| self.next_row[expert_of(token)] += 1);
        self.jobs.clear();
        let mut start = 0;
        for (expert, next) in self
            .next_row
            .iter_mut()
            .enumerate()
            .filter(|(_, taken)| **taken > 0)
        {
            let end = start + *next;
            let size = next
                .div_ceil(next.div_ceil(MAX_JOB_TOKENS))
                .next_multiple_of(8);
            let cuts = (start..end).step_by(size);
            self.jobs.extend(cuts.map(|first| Job {
                expert,
                tokens: first..end.min(first + size),
            }));
            (*next, start) = (start, end);
        }
        self.tokens.resize(count, TokenRow::default());
        for token in 0..count {
            let next = &mut self.next_row[expert_of(token)];
            self.tokens[*next] = TokenRow {
                input: (token / (count / input_rows)) as u32,
                output: token as u32,
            };
            *next += 1;
        }
    }
}

/// The most matmuls in one [`Work`].
pub const MAX_MATMULS: usize = 6;

fn quantise_all<'a, S: Simd, B: Quantised>(
    s: S,
    pool: &mut Pool,
    x: &[f32],
    scratch: &'a mut Scratch,
) -> &'a [B] {
    let blocks = scratch.take::<B>(x.len() / B::VALUES);
    pool.parallel_rows(blocks, 1, x.len(), &|_, range, out| {
        quantise(s, &x[range.start * B::VALUES..], out)
    });
    blocks
}

/// One strip of one matmul, for one job.
struct Task<'a> {
    weights: &'a [Weight],
    inputs: Inputs<'a>,
    tokens: &'a [TokenRow],
    expert: usize,
    groups: Range<usize>,
}

impl Task<'_> {
    fn run<S: Simd>(
        &self,
        s: S,
        matmul: &FusedMatMul<S>,
        scratch: &mut ThreadScratch,
        out: &Shared<f32>,
    ) {
        let width = matmul.main.matrix.outputs();
        let columns = self.groups.start * LANES..width.min(self.groups.end * LANES);
        let [sums, gates] = scratch
            .sums
            .each_mut()
            .map(|sums| sums.take::<StripSums>(self.tokens.len()));
        for (part, sums) in matmul.kernels().zip([&mut *sums, &mut *gates]) {
            let matrix = &part.matrix;
            let weights = self.weights[part.weight].groups(
                self.expert,
                self.groups.clone(),
                &mut scratch.packed,
            );
            let mut strip = Strip {
                cols: matrix.inputs(),
                inputs: self.inputs,
                tokens: self.tokens,
                sums,
            };
            (part.kernel)(
                s,
                &mut strip,
                weights,
                scratch.panel.take(int_tile::PANEL_LINES),
            );
            if matrix.scale.is_some() || matrix.bias.is_some() {
                let bias = matrix
                    .bias_of(self.expert)
                    .map(|bias| &bias[columns.clone()]);
                scale_and_shift(
                    s,
                    sums,
                    self.groups.len(),
                    matrix.scale_of(self.expert),
                    bias,
                );
            }
        }
        s.run(
            #[inline(always)]
            || {
                for ((token, sums), gates) in self.tokens.iter().zip(&*sums).zip(&*gates) {
                    // SAFETY: an output row belongs to one job, and each of a job's groups is
                    // claimed once.
                    let out = unsafe {
                        out.part_mut(token.output as usize * width + columns.start, columns.len())
                    };
                    for ((out, sum), gate) in out.chunks_mut(LANES).zip(sums).zip(gates) {
                        match &matmul.gate {
                            Some((_, function)) => {
                                simd::gate(s, *function, s.load(gate), s.load(sum)).store(out)
                            }
                            None => s.load(sum).store(out),
                        }
                    }
                }
            },
        );
    }
}

fn scale_and_shift<S: Simd>(
    s: S,
    sums: &mut [StripSums],
    groups: usize,
    scale: f32,
    bias: Option<&[f32]>,
) {
    s.run(
        #[inline(always)]
        || {
            for group in 0..groups {
                let shift = s.load_partial(bias.map_or(&[], |bias| &bias[group * LANES..]));
                for sums in sums.iter_mut() {
                    sums[group] = s
                        .load(&sums[group])
                        .mul_add(s.float(scale), shift)
                        .to_array();
                }
            }
        },
    )
}
