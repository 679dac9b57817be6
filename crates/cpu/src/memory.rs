//! Memory that is committed as it is touched, and views of it that threads share.

#![allow(unsafe_code)]

use std::marker::PhantomData;

use bytemuck::Pod;
use guanaco_graph::DeviceError;
use memmap2::{MmapMut, MmapOptions, MmapRaw};

/// Zeroed and page-aligned.
pub struct Region(MmapMut);

impl Region {
    pub fn new(bytes: usize, what: &'static str) -> Result<Self, DeviceError> {
        let error = |_| DeviceError::OutOfMemory {
            device: crate::NAME.into(),
            what,
            bytes,
        };
        let rounded = bytes
            .max(1)
            .checked_next_multiple_of(64)
            .unwrap_or(usize::MAX);
        MmapOptions::new()
            .len(rounded)
            .map_anon()
            .map(Self)
            .map_err(error)
    }

    /// Streaming through memory is faster with fewer page-table walks.
    pub fn with_huge_pages(self) -> Self {
        // Only advice: a kernel without huge pages refuses it.
        #[cfg(target_os = "linux")]
        let _ = self.0.advise(memmap2::Advice::HugePage);
        self
    }

    pub fn into_raw(self) -> MmapRaw {
        self.0.into()
    }

    pub fn items<T: Pod>(&self) -> &[T] {
        bytemuck::cast_slice(&self.0[..self.0.len() / size_of::<T>() * size_of::<T>()])
    }

    pub fn items_mut<T: Pod>(&mut self) -> &mut [T] {
        let whole = self.0.len() / size_of::<T>() * size_of::<T>();
        bytemuck::cast_slice_mut(&mut self.0[..whole])
    }
}

/// A slice whose disjoint parts are written by different threads.
pub struct Shared<'a, T> {
    start: *mut T,
    len: usize,
    borrow: PhantomData<&'a mut [T]>,
}

// SAFETY: it stands for a `&mut [T]` whose parts go to one thread each.
unsafe impl<T: Send> Sync for Shared<'_, T> {}

impl<'a, T> Shared<'a, T> {
    pub fn new(slice: &'a mut [T]) -> Self {
        Self {
            start: slice.as_mut_ptr(),
            len: slice.len(),
            borrow: PhantomData,
        }
    }

    /// One for each slice, and empty ones after those.
    pub fn each<const N: usize>(slices: &'a mut [&mut [T]]) -> [Self; N] {
        let mut slices = slices.iter_mut();
        std::array::from_fn(|_| Self::new(slices.next().map_or(&mut [][..], |slice| slice)))
    }

    /// # Safety
    /// Nothing else may read or write this part while the result is in use.
    #[inline(always)]
    pub unsafe fn part_mut(&self, start: usize, len: usize) -> &'a mut [T] {
        assert!(start <= self.len && len <= self.len - start);
        // SAFETY: the part is in bounds, and the caller promises that it is not aliased.
        unsafe { std::slice::from_raw_parts_mut(self.start.add(start), len) }
    }

    /// # Safety
    /// Nothing may write this part while the result is in use.
    #[inline(always)]
    pub unsafe fn part(&self, start: usize, len: usize) -> &'a [T] {
        assert!(start <= self.len && len <= self.len - start);
        // SAFETY: the part is in bounds, and the caller promises that it is not written.
        unsafe { std::slice::from_raw_parts(self.start.add(start), len) }
    }
}
