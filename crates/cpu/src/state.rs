//! Storage for sequence state: numbered blocks of one size, each allocated when it is first used.

#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::ops::Range;

use guanaco_graph::DeviceError;
use memmap2::MmapRaw;

use crate::memory::Region;

/// The KV cache pages of one pool, or the sequences' recurrent states.
pub struct Blocks {
    bytes: usize,
    what: &'static str,
    /// Small blocks share an allocation, since a process may hold only so many mappings.
    per_slab: usize,
    slabs: Vec<Option<MmapRaw>>,
}

const SLAB_BYTES: usize = 8 << 20;

impl Blocks {
    /// `bytes` is a multiple of 64.
    pub fn new(bytes: usize, what: &'static str) -> Self {
        Self {
            bytes,
            what,
            per_slab: (SLAB_BYTES / bytes.max(1)).max(1),
            slabs: vec![],
        }
    }

    pub fn block_bytes(&self) -> usize {
        self.bytes
    }

    pub fn ensure(&mut self, block: usize) -> Result<(), DeviceError> {
        let slab = block / self.per_slab;
        if self.slabs.len() <= slab {
            self.slabs.resize_with(slab + 1, || None);
        }
        if self.slabs[slab].is_none() {
            self.slabs[slab] = Some(
                Region::new(self.bytes * self.per_slab, self.what)?
                    .with_huge_pages()
                    .into_raw(),
            );
        }
        Ok(())
    }

    /// What [`reserve`](Self::reserve) would allocate.
    pub fn missing_bytes(&self, count: usize) -> usize {
        let slabs = count.div_ceil(self.per_slab);
        (slabs - self.slabs.iter().take(slabs).flatten().count()) * self.per_slab * self.bytes
    }

    /// Ensures the first `count` blocks.
    pub fn reserve(&mut self, count: usize) -> Result<(), DeviceError> {
        (0..count)
            .step_by(self.per_slab)
            .try_for_each(|block| self.ensure(block))
    }

    pub fn copy(&mut self, from: usize, to: usize) -> Result<(), DeviceError> {
        self.ensure(from)?;
        self.ensure(to)?;
        if from != to {
            // SAFETY: these are two different whole blocks, and `&mut self` excludes other users.
            unsafe {
                self.start(from)
                    .copy_to_nonoverlapping(self.start(to), self.bytes)
            };
        }
        Ok(())
    }

    /// The block must have been [ensured](Self::ensure).
    pub fn get(&self, block: usize) -> &[u8] {
        // SAFETY: the block is inside its slab, and writing needs `&mut self`.
        unsafe { std::slice::from_raw_parts(self.start(block), self.bytes) }
    }

    /// Allocates the block if this is its first use.
    pub fn get_mut(&mut self, block: usize) -> Result<&mut [u8], DeviceError> {
        self.ensure(block)?;
        // SAFETY: the block is inside its slab, and `&mut self` excludes other users.
        Ok(unsafe { std::slice::from_raw_parts_mut(self.start(block), self.bytes) })
    }

    pub fn shared(&mut self) -> SharedBlocks<'_> {
        SharedBlocks(self, PhantomData)
    }

    fn start(&self, block: usize) -> *mut u8 {
        let slab = self.slabs[block / self.per_slab]
            .as_ref()
            .expect("blocks are ensured before a step");
        slab.as_mut_ptr()
            .wrapping_add(block % self.per_slab * self.bytes)
    }
}

/// Blocks whose disjoint parts are written by different threads.
pub struct SharedBlocks<'a>(&'a Blocks, PhantomData<&'a mut Blocks>);

impl<'a> SharedBlocks<'a> {
    /// # Safety
    /// Nothing else may read or write this part while the result is in use.
    pub unsafe fn part_mut(&self, block: usize, part: Range<usize>) -> &'a mut [u8] {
        assert!(part.start <= part.end && part.end <= self.0.bytes);
        // SAFETY: the part is inside the block, and the caller promises that it is not aliased.
        unsafe { std::slice::from_raw_parts_mut(self.0.start(block).add(part.start), part.len()) }
    }
}
