//! A reference-counting allocator of numbered pages or recurrent states.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

/// Hands out the lowest free number, since a device keeps memory for every number ever used.
#[derive(Debug)]
pub(super) struct Allocator {
    pub unit_bytes: usize,
    refcounts: Vec<u32>,
    free: BinaryHeap<Reverse<u32>>,
}

impl Allocator {
    pub fn new(unit_bytes: usize) -> Self {
        Self {
            unit_bytes,
            refcounts: vec![],
            free: BinaryHeap::new(),
        }
    }

    pub fn allocate(&mut self) -> u32 {
        let number = self
            .free
            .pop()
            .map_or(self.refcounts.len() as u32, |Reverse(number)| number);
        match self.refcounts.get_mut(number as usize) {
            Some(refcounts) => *refcounts = 1,
            None => self.refcounts.push(1),
        }
        number
    }

    pub fn share(&mut self, number: u32) {
        self.refcounts[number as usize] += 1;
    }

    pub fn release(&mut self, number: u32) {
        self.refcounts[number as usize] -= 1;
        if self.refcounts[number as usize] == 0 {
            self.free.push(Reverse(number));
        }
    }

    pub fn is_shared(&self, number: u32) -> bool {
        self.refcounts[number as usize] > 1
    }

    /// Swaps a shared `number` for one of the caller's own, and returns the old one, to be copied
    /// from.
    pub fn unshare(&mut self, number: &mut u32) -> Option<u32> {
        self.is_shared(*number).then(|| {
            self.release(*number);
            std::mem::replace(number, self.allocate())
        })
    }

    pub fn used(&self) -> usize {
        self.refcounts.len() - self.free.len()
    }

    pub fn peak(&self) -> usize {
        self.refcounts.len()
    }

    pub fn used_bytes(&self) -> usize {
        self.used() * self.unit_bytes
    }

    pub fn peak_bytes(&self) -> usize {
        self.peak() * self.unit_bytes
    }
}
