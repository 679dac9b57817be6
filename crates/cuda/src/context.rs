//! An opened device's context and queues.

#![allow(unsafe_code)]

use std::ffi::{c_int, c_uint};
use std::sync::Arc;

use guanaco_graph::DeviceError;

use crate::Adapter;
use crate::driver::{self, Driver, OwnContextCalls};
use crate::library::Handle;

/// Everything made in it keeps it alive.
pub(crate) struct Context {
    pub adapter: Adapter,
    raw: Handle,
    /// `None` for the device's primary context.
    own: Option<&'static OwnContextCalls>,
}

impl Context {
    /// A fault is sticky: the primary context stays unusable until every holder has released it.
    /// Another model may still hold it, so the fallback is a context of our own.
    pub fn new(adapter: &Adapter) -> Result<Arc<Self>, DeviceError> {
        match (Self::open(adapter, None), &adapter.driver.own_contexts) {
            (Err(_), Some(own)) => Self::open(adapter, Some(own)),
            (primary, _) => primary,
        }
    }

    fn open(
        adapter: &Adapter,
        own: Option<&'static OwnContextCalls>,
    ) -> Result<Arc<Self>, DeviceError> {
        let mut raw = Handle::NULL;
        // SAFETY: `raw` is valid to write.
        let status = unsafe {
            match own {
                Some(own) => (own.create)(&mut raw, 0, adapter.raw),
                None => (adapter.driver.retain_context)(&mut raw, adapter.raw),
            }
        };
        check(adapter, "opening it", status)?;
        let context = Self {
            adapter: adapter.clone(),
            raw,
            own,
        };
        context.memory()?;
        Ok(Arc::new(context))
    }

    /// The driver, ready for calls from this thread.
    pub fn enter(&self) -> Result<&'static Driver, DeviceError> {
        // SAFETY: the context is retained.
        self.check("entering its context", unsafe {
            (self.adapter.driver.set_context)(self.raw)
        })?;
        Ok(self.adapter.driver)
    }

    pub fn check(&self, doing: &str, status: c_int) -> Result<(), DeviceError> {
        check(&self.adapter, doing, status)
    }

    /// For calls after whose failure for lack of memory the device still works.
    pub fn check_memory(
        &self,
        what: &'static str,
        bytes: usize,
        status: c_int,
    ) -> Result<(), DeviceError> {
        if status == driver::ERROR_OUT_OF_MEMORY {
            return Err(DeviceError::OutOfMemory {
                device: self.adapter.name().into(),
                what,
                bytes,
            });
        }
        self.check(what, status)
    }

    /// Free and total bytes.
    pub fn memory(&self) -> Result<(u64, u64), DeviceError> {
        let (mut free, mut total) = (0, 0);
        // SAFETY: both are valid to write.
        let status = unsafe { (self.enter()?.memory)(&mut free, &mut total) };
        self.check("asking for its memory", status)
            .map(|()| (free as u64, total as u64))
    }
}

fn check(adapter: &Adapter, doing: &str, status: c_int) -> Result<(), DeviceError> {
    if status == 0 {
        return Ok(());
    }
    let reason = format!("{doing}: {}", adapter.driver.describe(status));
    Err(DeviceError::DeviceLost {
        device: adapter.name().into(),
        reason,
    })
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: this matches the call that opened it, and nothing of ours is left in the context.
        unsafe {
            match self.own {
                Some(own) => (own.destroy)(self.raw),
                None => (self.adapter.driver.release_context)(self.adapter.raw),
            }
        };
    }
}

/// A driver's stream: work on it runs in order, and waits for no other.
pub(crate) struct Queue {
    pub context: Arc<Context>,
    pub raw: Handle,
}

impl Queue {
    pub fn new(context: &Arc<Context>) -> Result<Self, DeviceError> {
        let mut raw = Handle::NULL;
        // SAFETY: `raw` is valid to write.
        let status = unsafe {
            (context.enter()?.create_stream)(&mut raw, driver::STREAM_NON_BLOCKING as c_uint)
        };
        context.check("creating a stream", status)?;
        Ok(Self {
            context: context.clone(),
            raw,
        })
    }

    /// Waits even if `enqueue` fails, so that the device is done with any host memory that it was
    /// given.
    pub fn run(
        &self,
        enqueue: impl FnOnce(&Driver) -> Result<(), DeviceError>,
    ) -> Result<(), DeviceError> {
        let driver = self.context.enter()?;
        let enqueued = enqueue(driver);
        // SAFETY: the stream is alive.
        let status = unsafe { (driver.wait)(self.raw) };
        enqueued.and(self.context.check("waiting for its work", status))
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        if let Ok(driver) = self.context.enter() {
            // SAFETY: the stream is ours. The driver finishes its work first.
            unsafe { (driver.destroy_stream)(self.raw) };
        }
    }
}
