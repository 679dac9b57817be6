//! The driver of every matrix product: it quantises the inputs, groups tokens by expert, and shares strips
//! of weight rows among the threads.

#![allow(unsafe_code)]

use std::ops::Range;

use guanaco_graph::{Gate, Matrix, Observer};
use guanaco_quant::WeightType;

use super::activations::{LargeBlock, Quantised, SmallBlock, quantise};
use super::float_tile::{self, Columns, Element, MAX_ROWS};
use super::route::Choice;
use super::{PerThread, Scratch, int_tile};
use crate::format::{self, Format, Visitor};
use crate::layout::Groups;
use crate::memory::Shared;
use crate::pool::Pool;
use crate::simd::{self, Floats, LANES, Line, Simd};
use crate::weights::Weight;

/// Groups of [`LANES`] rows that are multiplied together, so that a stretch of the inputs is reused from L2.
pub const STRIP: usize = 8;

/// The most tokens that meet a strip at once. Enough to make unpacking it a small cost.
const MAX_ENTRIES: usize = 256;

/// Terms of a float product that are added before moving to the next tokens.
const FLOAT_STRETCH: usize = 256;

/// Bytes by which prefetching leads the reading of float weights.
const FLOAT_AHEAD: isize = 1024;

/// One token's product: a row of the inputs, and the row of the result that it fills.
#[derive(Clone, Copy, Default)]
pub struct Entry {
    pub input: u32,
    pub output: u32,
}

/// The same rows in each form that some weight needs.
#[derive(Clone, Copy)]
pub struct Inputs<'a> {
    pub floats: &'a [f32],
    pub small: &'a [SmallBlock],
    pub large: &'a [LargeBlock],
}

type StripSums = [[f32; LANES]; STRIP];

pub struct Strip<'a> {
    pub cols: usize,
    pub inputs: Inputs<'a>,
    pub entries: &'a [Entry],
    /// One per entry.
    pub sums: &'a mut [StripSums],
}

type Kernel<S> = fn(S, &mut Strip, Groups, &mut [Line]);

/// A matrix with the kernel for its type.
pub struct Factor<S> {
    matrix: Matrix,
    /// An index into the plan's weights.
    weight: usize,
    kernel: Kernel<S>,
}

impl<S: Simd> Factor<S> {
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
                    _ => |s, strip, weights, _| multiply_floats(s, strip, weights, Element::F32),
                }
            }
        }
        let kernel = format::visit(matrix.tensor.ty(), Choose(std::marker::PhantomData));
        Self { matrix: matrix.clone(), weight, kernel }
    }
}

fn multiply_floats<S: Simd>(s: S, strip: &mut Strip, weights: Groups, element: Element) {
    let row_step = LANES * element.bytes();
    let (groups, block_step) = (weights.count, strip.cols * row_step);
    let bytes = &weights.bytes[weights.first * block_step..];
    let columns = Columns { bytes, element, row_step, block_step, ahead: FLOAT_AHEAD };
    strip.sums.fill(StripSums::default());
    // With one tile of tokens nothing is reused, so the weights are best read straight through.
    let (stretch, width) = if strip.entries.len() <= MAX_ROWS {
        (strip.cols, groups)
    } else {
        (FLOAT_STRETCH, if S::WIDE { 4 } else { 1 })
    };
    for first in (0..strip.cols).step_by(stretch) {
        for group in (0..groups).step_by(width) {
            for (entries, sums) in strip.entries.chunks(MAX_ROWS).zip(strip.sums.chunks_mut(MAX_ROWS)) {
                let mut rows = [&[][..]; MAX_ROWS];
                for (row, entry) in rows.iter_mut().zip(entries) {
                    let whole = &strip.inputs.floats[entry.input as usize * strip.cols..][..strip.cols];
                    *row = &whole[first..strip.cols.min(first + stretch)];
                }
                let (rows, out) = (&rows[..entries.len()], sums.as_flattened_mut().as_flattened_mut());
                float_tile::add_product(
                    s,
                    rows,
                    columns.skip_rows(first),
                    group..groups.min(group + width),
                    out,
                    STRIP * LANES,
                );
            }
        }
    }
}

/// One result: a product, or a gate's product applied to another.
pub struct Product<S> {
    pub factor: Factor<S>,
    pub gate: Option<(Factor<S>, Gate)>,
}

impl<S> Product<S> {
    fn factors(&self) -> impl Iterator<Item = &Factor<S>> {
        [&self.factor].into_iter().chain(self.gate.as_ref().map(|(gate, _)| gate))
    }

    pub fn matrices(&self) -> impl Iterator<Item = &Matrix> {
        self.factors().map(|factor| &factor.matrix)
    }

    fn groups(&self) -> usize {
        self.factor.matrix.outputs().div_ceil(LANES)
    }

    /// A band is the groups of one tile, and the least that a thread claims.
    fn bands(&self) -> usize
    where
        S: Simd,
    {
        self.groups().div_ceil(S::TILE_GROUPS)
    }
}

/// Entries that meet the same expert.
struct Job {
    expert: usize,
    entries: Range<usize>,
}

#[derive(Default)]
struct ThreadScratch {
    panel: Scratch,
    sums: [Scratch; 2],
    packed: Scratch,
}

pub struct Multiplier {
    small: Scratch,
    large: Scratch,
    entries: Vec<Entry>,
    jobs: Vec<Job>,
    next_entry: Vec<usize>,
    threads: PerThread<ThreadScratch>,
}

/// Products that share their input.
pub struct Work<'a, S> {
    pub products: &'a [Product<S>],
    pub weights: &'a [Weight],
    pub x: &'a [f32],
    /// For experts, every token's choices in order.
    pub choices: Option<&'a [Choice]>,
}

impl Multiplier {
    pub fn new(threads: usize) -> Self {
        let (small, large) = Default::default();
        Self {
            small,
            large,
            entries: vec![],
            jobs: vec![],
            next_entry: vec![],
            threads: PerThread::new(threads),
        }
    }

    /// Fills one of `outputs` for each product.
    pub fn run<S: Simd>(&mut self, s: S, pool: &mut Pool, work: Work<S>, outputs: &mut [&mut [f32]]) {
        let first = &work.products[0].factor.matrix;
        let cols = first.inputs();
        self.plan_jobs(work.x.len() / cols, first.experts(), work.choices);

        let factors = || work.products.iter().flat_map(Product::factors);
        let needs =
            |values: Range<usize>| factors().any(|f| values.contains(&f.matrix.tensor.ty().block_values()));
        let inputs = Inputs {
            floats: work.x,
            small: if needs(32..256) { quantise_all(s, pool, work.x, &mut self.small) } else { &[] },
            large: if needs(256..257) { quantise_all(s, pool, work.x, &mut self.large) } else { &[] },
        };

        let mut outputs = outputs.iter_mut();
        let outputs: [_; MAX_JOINED] =
            std::array::from_fn(|_| Shared::new(outputs.next().map_or(&mut [][..], |out| out)));
        let bands: usize = work.products.iter().map(Product::bands).sum();
        let cost = (self.entries.len() * bands).saturating_mul(cols * S::TILE_GROUPS * LANES / 8);
        let (jobs, entries, threads) = (&self.jobs, &self.entries, &self.threads);
        pool.share(jobs.len() * bands, cost, &|thread, mut units| {
            let scratch = &mut *threads.get(thread);
            while !units.is_empty() {
                let (job, mut band) = (&jobs[units.start / bands], units.start % bands);
                let mut index = 0;
                while band >= work.products[index].bands() {
                    band -= work.products[index].bands();
                    index += 1;
                }
                let product = &work.products[index];
                let count = (STRIP / S::TILE_GROUPS).min(units.len()).min(product.bands() - band);
                let entries = &entries[job.entries.clone()];
                let task = Task {
                    weights: work.weights,
                    inputs,
                    entries,
                    expert: job.expert,
                    groups: band * S::TILE_GROUPS..product.groups().min((band + count) * S::TILE_GROUPS),
                };
                task.run(s, product, scratch, &outputs[index]);
                units.start += count;
            }
        });
    }

    /// How many rows the last run multiplied, and by how many different experts.
    pub fn last_work(&self) -> (usize, usize) {
        (self.entries.len(), self.jobs.chunk_by(|a, b| a.expert == b.expert).count())
    }

    /// Shows every row that the last run multiplied. `products` and `x` are that run's.
    pub fn observe<S>(&self, products: &[Product<S>], x: &[f32], observer: &mut Observer) {
        for matrix in products.iter().flat_map(Product::matrices) {
            for job in &self.jobs {
                for entry in &self.entries[job.entries.clone()] {
                    observer(
                        &matrix.tensor,
                        job.expert,
                        &x[entry.input as usize * matrix.inputs()..][..matrix.inputs()],
                    );
                }
            }
        }
    }

    /// Sorts the entries by expert, and cuts each expert's into jobs of nearly equal size.
    fn plan_jobs(&mut self, input_rows: usize, experts: usize, choices: Option<&[Choice]>) {
        let count = choices.map_or(input_rows, <[Choice]>::len);
        let expert_of = |entry: usize| choices.map_or(0, |choices| choices[entry].expert as usize);
        self.next_entry.clear();
        self.next_entry.resize(experts, 0);
        (0..count).for_each(|entry| self.next_entry[expert_of(entry)] += 1);
        self.jobs.clear();
        let mut start = 0;
        for (expert, next) in self.next_entry.iter_mut().enumerate().filter(|(_, taken)| **taken > 0) {
            let end = start + *next;
            let size = next.div_ceil(next.div_ceil(MAX_ENTRIES)).next_multiple_of(8);
            let cuts = (start..end).step_by(size);
            self.jobs.extend(cuts.map(|first| Job { expert, entries: first..end.min(first + size) }));
            (*next, start) = (start, end);
        }
        self.entries.resize(count, Entry::default());
        for entry in 0..count {
            let next = &mut self.next_entry[expert_of(entry)];
            self.entries[*next] =
                Entry { input: (entry / (count / input_rows)) as u32, output: entry as u32 };
            *next += 1;
        }
    }
}

/// The most products in one [`Work`].
pub const MAX_JOINED: usize = 6;

fn quantise_all<'a, S: Simd, B: Quantised>(
    s: S,
    pool: &mut Pool,
    x: &[f32],
    scratch: &'a mut Scratch,
) -> &'a [B] {
    let blocks = scratch.take::<B>(x.len() / B::VALUES);
    pool.share_rows(blocks, 1, x.len(), &|_, range, out| quantise(s, &x[range.start * B::VALUES..], out));
    blocks
}

/// One strip of one product, for one job.
struct Task<'a> {
    weights: &'a [Weight],
    inputs: Inputs<'a>,
    entries: &'a [Entry],
    expert: usize,
    groups: Range<usize>,
}

impl Task<'_> {
    fn run<S: Simd>(&self, s: S, product: &Product<S>, scratch: &mut ThreadScratch, out: &Shared<f32>) {
        let width = product.factor.matrix.outputs();
        let columns = self.groups.start * LANES..width.min(self.groups.end * LANES);
        let [sums, gates] = scratch.sums.each_mut().map(|sums| sums.take::<StripSums>(self.entries.len()));
        for (factor, sums) in product.factors().zip([&mut *sums, &mut *gates]) {
            let matrix = &factor.matrix;
            let weights =
                self.weights[factor.weight].groups(self.expert, self.groups.clone(), &mut scratch.packed);
            let mut strip = Strip { cols: matrix.inputs(), inputs: self.inputs, entries: self.entries, sums };
            (factor.kernel)(s, &mut strip, weights, scratch.panel.take(int_tile::PANEL_LINES));
            if matrix.scale.is_some() || matrix.bias.is_some() {
                let bias = matrix.bias_of(self.expert).map(|bias| &bias[columns.clone()]);
                scale_and_shift(s, sums, self.groups.len(), matrix.scale_of(self.expert), bias);
            }
        }
        s.run(
            #[inline(always)]
            || {
                for ((entry, sums), gates) in self.entries.iter().zip(&*sums).zip(&*gates) {
                    // SAFETY: an output row belongs to one job, and each of a job's groups is claimed once.
                    let out =
                        unsafe { out.part_mut(entry.output as usize * width + columns.start, columns.len()) };
                    for ((out, sum), gate) in out.chunks_mut(LANES).zip(sums).zip(gates) {
                        match &product.gate {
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

fn scale_and_shift<S: Simd>(s: S, sums: &mut [StripSums], groups: usize, scale: f32, bias: Option<&[f32]>) {
    s.run(
        #[inline(always)]
        || {
            for group in 0..groups {
                let shift = s.load_partial(bias.map_or(&[], |bias| &bias[group * LANES..]));
                for sums in sums.iter_mut() {
                    sums[group] = s.load(&sums[group]).mul_add(s.float(scale), shift).to_array();
                }
            }
        },
    )
}
