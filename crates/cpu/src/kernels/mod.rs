//! The kernels of every op, on plain slices.
//!
//! | Module | Kernel family |
//! |---|---|
//! | [`matmul`] | the driver of dense and expert matmuls: blocking, threads and fused gates |
//! | [`int_tile`] | quantised weights times int8 activations |
//! | [`float_tile`] | float weights, and both matmuls of attention |
//! | [`fp8`] | FP8 weights, widened to f32 as they are read |
//! | [`activations`] | quantising activations to int8 |
//! | [`attention`], [`kv_page`] | attention over the paged KV cache, and a page's layout |
//! | [`kv_rows`] | any positions of the cache, as rows or transposed |
//! | [`indexer`] | picking the blocks of sparse attention |
//! | [`recurrent`] | causal convolution, Mamba-2, the gated delta rule and RWKV |
//! | [`route`] | choosing experts and combining their outputs |
//! | [`rows`] | norms, rope and elementwise ops |
//! | [`mix`] | gathers, sums and the Hadamard transform within a row |
//! | [`ngrams`] | look-ups in a table of hashed n-grams |
//!
//! All of them are batch-invariant: an output has the same bits whatever else is in the batch and
//! however threads share the work. To that end each token is quantised by itself, integer sums are
//! exact, float sums run in a fixed order, and a sum is split among threads only where one thread
//! would cut it too.

pub mod activations;
pub mod attention;
pub mod float_tile;
pub mod fp8;
pub mod indexer;
pub mod int_tile;
pub mod kv_page;
pub mod kv_rows;
pub mod matmul;
pub mod mix;
pub mod ngrams;
pub mod recurrent;
pub mod route;
pub mod rows;

use std::ops::Range;
use std::sync::{Mutex, MutexGuard, PoisonError};

/// Consecutive parts of `size`, of which the last may be shorter.
fn split(range: Range<usize>, size: usize) -> impl Iterator<Item = Range<usize>> {
    let end = range.end;
    range
        .step_by(size)
        .map(move |start| start..end.min(start + size))
}

/// Working memory for each thread of the pool.
pub struct PerThread<T>(Vec<Padded<T>>);

#[repr(align(128))]
struct Padded<T>(Mutex<T>);

impl<T: Default> PerThread<T> {
    pub fn new(threads: usize) -> Self {
        Self((0..threads).map(|_| Padded(Mutex::default())).collect())
    }

    /// Never waits: only `thread` asks for it.
    pub fn get(&self, thread: usize) -> MutexGuard<'_, T> {
        self.0[thread]
            .0
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }
}

/// Aligned memory that keeps the largest size it was asked for.
#[derive(Default)]
pub struct Scratch(Vec<crate::simd::Line>);

impl Scratch {
    /// Holds whatever was there before.
    pub fn take<T: bytemuck::Pod>(&mut self, len: usize) -> &mut [T] {
        let bytes = len * size_of::<T>();
        let lines = bytes.div_ceil(size_of::<crate::simd::Line>());
        if self.0.len() < lines {
            self.0.resize(lines, bytemuck::Zeroable::zeroed());
        }
        bytemuck::cast_slice_mut(&mut bytemuck::cast_slice_mut::<_, u8>(&mut self.0)[..bytes])
    }
}
