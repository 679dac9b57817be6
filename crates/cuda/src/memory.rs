//! The device's memory, and the host's pinned memory that it copies fastest.

#![allow(unsafe_code)]

use std::sync::Arc;

use guanaco_graph::DeviceError;

use crate::context::{Context, Queue};
use crate::driver::Driver;
use crate::library::Handle;

pub struct Buffer {
    queue: Arc<Queue>,
    address: u64,
    bytes: u64,
}

impl Buffer {
    pub(crate) fn zeroed(
        queue: &Arc<Queue>,
        bytes: u64,
        what: &'static str,
    ) -> Result<Self, DeviceError> {
        let (context, mut address) = (&queue.context, 0);
        let driver = context.enter()?;
        // SAFETY: `address` is valid to write.
        let status = unsafe { (driver.allocate)(&mut address, bytes as usize) };
        context.check_memory(what, bytes as usize, status)?;
        let buffer = Self {
            queue: queue.clone(),
            address,
            bytes,
        };
        // SAFETY: this fills no more than was just allocated.
        let status = unsafe { (driver.fill)(address, 0, bytes as usize / 4, queue.raw) };
        context.check("clearing memory", status)?;
        Ok(buffer)
    }

    /// The device's address of these bytes, if they are all in the buffer.
    pub(crate) fn address(&self, offset: u64, bytes: u64) -> Result<u64, DeviceError> {
        if offset.checked_add(bytes).is_none_or(|end| end > self.bytes) {
            let what = format!(
                "a transfer of {bytes} bytes at {offset} in a buffer of {}",
                self.bytes
            );
            return Err(self.queue.context.adapter.unsupported(what));
        }
        Ok(self.address + offset)
    }

    /// # Safety
    ///
    /// `bytes` must stay as they are until the queue has been waited for.
    pub(crate) unsafe fn upload(
        &self,
        driver: &Driver,
        offset: u64,
        bytes: &[u8],
    ) -> Result<(), DeviceError> {
        let address = self.address(offset, bytes.len() as u64)?;
        if bytes.is_empty() {
            return Ok(());
        }
        // SAFETY: both ranges are valid, and the caller keeps the host's so.
        let status =
            unsafe { (driver.upload)(address, bytes.as_ptr().cast(), bytes.len(), self.queue.raw) };
        self.queue.context.check("an upload", status)
    }

    /// # Safety
    ///
    /// `bytes` must live, and be left alone, until the queue has been waited for.
    pub(crate) unsafe fn download(
        &self,
        driver: &Driver,
        offset: u64,
        bytes: &mut [u8],
    ) -> Result<(), DeviceError> {
        let address = self.address(offset, bytes.len() as u64)?;
        if bytes.is_empty() {
            return Ok(());
        }
        // SAFETY: both ranges are valid, and the caller keeps the host's so.
        let status = unsafe {
            (driver.download)(
                bytes.as_mut_ptr().cast(),
                address,
                bytes.len(),
                self.queue.raw,
            )
        };
        self.queue.context.check("a download", status)
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // A copy may still be under way, and only CUDA documents that freeing waits for it.
        let _ = self.queue.run(|_| Ok(()));
        if let Ok(driver) = self.queue.context.enter() {
            // SAFETY: the allocation is ours, and no work that uses it is left.
            unsafe { (driver.free)(self.address) };
        }
    }
}

pub(crate) struct Pinned {
    context: Arc<Context>,
    start: Handle,
    len: usize,
}

impl Pinned {
    pub fn new(context: &Arc<Context>, len: usize) -> Result<Self, DeviceError> {
        let (mut start, len) = (Handle::NULL, len.max(16));
        // SAFETY: `start` is valid to write.
        let status = unsafe { (context.enter()?.allocate_pinned)(&mut start, len, 0) };
        context.check_memory("pinned host memory", len, status)?;
        // SAFETY: the driver has allocated this much.
        unsafe { start.0.cast::<u8>().write_bytes(0, len) };
        Ok(Self {
            context: context.clone(),
            start,
            len,
        })
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: the allocation is initialised and ours alone.
        unsafe { std::slice::from_raw_parts_mut(self.start.0.cast(), self.len) }
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        if let Ok(driver) = self.context.enter() {
            // SAFETY: the allocation is ours, and every step that used it has been waited for.
            unsafe { (driver.free_pinned)(self.start) };
        }
    }
}
