//! Where a layer's KV cache is in a page, and how positions get in and out of it.

#![allow(unsafe_code)]

use std::ops::Range;

use guanaco_graph::{Batch, KvCache, PAGE_TOKENS, Span};

use crate::kernels::Scratch;
use crate::kernels::kv_page::HeadFormat;
use crate::kernels::kv_rows::{Entry, StoredRows};
use crate::simd::Simd;
use crate::state::{Blocks, SharedBlocks};

/// Where one layer's cache is within the pages of its pool.
#[derive(Clone, Copy)]
pub struct CacheLayout {
    pub shape: KvCache,
    pub pool: usize,
    pub offset: usize,
    pub keys: HeadFormat,
    pub values: HeadFormat,
    /// Keys are stored as values are, since only some positions of a page are read.
    pub has_key_rows: bool,
}

impl CacheLayout {
    pub fn bytes(&self) -> usize {
        self.shape.heads * self.head_bytes()
    }

    /// Decodes one position's keys and then its values into the front of `out`, and returns the
    /// rest.
    pub fn read<'a>(
        &self,
        page: &[u8],
        position: usize,
        out: &'a mut [f32],
        scratch: &mut Scratch,
    ) -> &'a mut [f32] {
        let KvCache {
            heads,
            key_size,
            value_size,
            ..
        } = self.shape;
        let (keys, out) = out.split_at_mut(heads * key_size);
        let (values, rest) = out.split_at_mut(heads * value_size);
        for (head, key) in keys.chunks_mut(key_size).enumerate() {
            let (key_page, value_page) = page[self.head(head)].split_at(self.keys.page_bytes());
            if self.has_key_rows {
                self.keys.read_row(key_page, position, key);
            } else {
                self.keys.read_column(key_page, position, key, scratch);
            }
            let value = &mut values[head * value_size..][..value_size];
            self.values.read_row(value_page, position, value);
        }
        rest
    }

    /// The reverse of [`Self::read`].
    pub fn write<'a, S: Simd>(
        &self,
        s: S,
        page: &mut [u8],
        position: usize,
        numbers: &'a [f32],
        scratch: &mut Scratch,
    ) -> &'a [f32] {
        let (keys, numbers) = numbers.split_at(self.shape.heads * self.shape.key_size);
        let (values, rest) = numbers.split_at(self.shape.heads * self.shape.value_size);
        for head in 0..self.shape.heads {
            let entry = self.nth([keys, values], head);
            self.store_head(s, &mut page[self.head(head)], position, entry, scratch);
        }
        rest
    }

    /// Writes one head of a step's keys and values to their pages.
    ///
    /// # Safety
    /// Nothing else may use this head of the pages meanwhile.
    pub(super) unsafe fn store<S: Simd>(
        &self,
        s: S,
        batch: &Batch,
        head: usize,
        stored: [&[f32]; 2],
        pages: &SharedBlocks,
        scratch: &mut Scratch,
    ) {
        for span in &batch.spans {
            for (row, position) in span.rows.clone().zip(span.positions()) {
                let page = span.tables[self.pool].page_at(position);
                // SAFETY: heads do not overlap in a page, and the caller has this one to itself.
                let part = unsafe { pages.part_mut(page, self.head(head)) };
                let entry = self.nth(stored, row * self.shape.heads + head);
                self.store_head(s, part, position % PAGE_TOKENS, entry, scratch);
            }
        }
    }

    /// One head's keys and values, in the page that holds `position`.
    pub fn page<'a>(
        &self,
        pages: &'a Blocks,
        span: &Span,
        head: usize,
        position: usize,
    ) -> &'a [u8] {
        &pages.get(span.tables[self.pool].page_at(position))[self.head(head)]
    }

    /// Finds positions of one head, with one look-up for each run that shares a page.
    pub fn entries<'a>(
        &self,
        pages: &'a Blocks,
        span: &Span,
        head: usize,
        positions: impl Iterator<Item = usize>,
    ) -> Vec<Entry<'a>> {
        let (mut index, mut page) = (usize::MAX, &[][..]);
        let entry = |position: usize| {
            if position / PAGE_TOKENS != index {
                index = position / PAGE_TOKENS;
                page = self.page(pages, span, head, position);
            }
            Entry {
                page,
                position: position % PAGE_TOKENS,
            }
        };
        positions.map(entry).collect()
    }

    /// Only if it [has them](Self::has_key_rows).
    pub fn key_rows<'a>(&self, entries: &'a [Entry<'a>]) -> StoredRows<'a> {
        StoredRows {
            format: self.keys,
            offset: 0,
            entries,
        }
    }

    pub fn value_rows<'a>(&self, entries: &'a [Entry<'a>]) -> StoredRows<'a> {
        StoredRows {
            format: self.values,
            offset: self.keys.page_bytes(),
            entries,
        }
    }

    fn nth<'a>(&self, [keys, values]: [&'a [f32]; 2], index: usize) -> [&'a [f32]; 2] {
        let KvCache {
            key_size,
            value_size,
            ..
        } = self.shape;
        [
            &keys[index * key_size..][..key_size],
            &values[index * value_size..][..value_size],
        ]
    }

    fn store_head<S: Simd>(
        &self,
        s: S,
        part: &mut [u8],
        position: usize,
        [key, value]: [&[f32]; 2],
        scratch: &mut Scratch,
    ) {
        let (key_page, value_page) = part.split_at_mut(self.keys.page_bytes());
        if self.has_key_rows {
            self.keys.store_row(s, key, key_page, position);
        } else {
            self.keys.store_column(s, key, key_page, position, scratch);
        }
        self.values.store_row(s, value, value_page, position);
    }

    fn head_bytes(&self) -> usize {
        self.keys.page_bytes() + self.values.page_bytes()
    }

    fn head(&self, head: usize) -> Range<usize> {
        let start = self.offset + head * self.head_bytes();
        start..start + self.head_bytes()
    }
}
