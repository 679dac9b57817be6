//! The ops, on plain slices.
//!
//! Each output has one fixed recipe, so that it does not depend on what else is in the batch or on how work
//! is shared: a token is quantised alone, integer sums are exact, float sums run in ascending order into one
//! accumulator, and threads never split a sum.

pub mod activations;
pub mod attention;
pub mod float_tile;
pub mod int_tile;
pub mod kv_page;
pub mod matmul;
pub mod recurrent;
pub mod route;
pub mod rows;

use std::sync::{Mutex, MutexGuard, PoisonError};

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
        self.0[thread].0.lock().unwrap_or_else(PoisonError::into_inner)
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
