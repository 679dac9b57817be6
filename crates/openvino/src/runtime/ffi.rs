//! Ownership and error handling for calls into `openvino-sys`. The library must have been loaded.

use std::ffi::{CStr, c_char};
use std::ptr::{NonNull, null_mut};

use openvino_sys::{ov_free, ov_get_last_err_msg, ov_status_e};

use crate::error::{Error, Result};

/// Turns a call's status into an error that reads "OpenVINO could not `action`".
pub fn check(action: &'static str, status: ov_status_e) -> Result {
    if status == ov_status_e::OK {
        return Ok(());
    }
    // SAFETY: the message is a copy for the caller to free, or null.
    let message = unsafe { take_text(ov_get_last_err_msg()) };
    // Each layer of the runtime adds a line with its own source file.
    let lines = message
        .lines()
        .filter(|line| !line.is_empty() && !line.starts_with("Exception from"));
    let reason = format!(
        "{} (status {})",
        lines.collect::<Vec<_>>().join(" "),
        status as i32
    );
    Err(Error::Call { action, reason })
}

/// Owns one of the runtime's objects.
pub struct Handle<T> {
    object: NonNull<T>,
    free: unsafe fn(*mut T),
}

// SAFETY: the runtime's objects belong to no thread.
unsafe impl<T> Send for Handle<T> {}
// SAFETY: an object is changed only through `&mut` of its owner, or under the core's lock.
unsafe impl<T> Sync for Handle<T> {}

impl<T> Handle<T> {
    /// `create` writes the address of a new object, and `free` is its destructor.
    pub fn new(
        action: &'static str,
        free: unsafe fn(*mut T),
        create: impl FnOnce(*mut *mut T) -> ov_status_e,
    ) -> Result<Self> {
        let mut object = null_mut();
        check(action, create(&mut object))?;
        let object = NonNull::new(object).ok_or(Error::Call {
            action,
            reason: "it returned null".into(),
        })?;
        Ok(Self { object, free })
    }

    pub fn get(&self) -> *mut T {
        self.object.as_ptr()
    }
}

impl<T> Drop for Handle<T> {
    fn drop(&mut self) {
        // SAFETY: `free` is the object's destructor, and the object has no other owner.
        unsafe { (self.free)(self.get()) }
    }
}

/// # Safety
/// `pointer` is null or a C string.
pub unsafe fn text(pointer: *const c_char) -> String {
    if pointer.is_null() {
        return String::new();
    }
    // SAFETY: as the caller promises.
    unsafe { CStr::from_ptr(pointer) }.to_string_lossy().into()
}

/// # Safety
/// `pointer` is null, or a string that the library gave to its caller to free.
pub unsafe fn take_text(pointer: *const c_char) -> String {
    // SAFETY: as the caller promises.
    unsafe {
        let owned = text(pointer);
        if !pointer.is_null() {
            ov_free(pointer);
        }
        owned
    }
}

/// # Safety
/// `items` is null, or points to `len` items that are not freed while the slice is in use.
pub unsafe fn slice<'a, T>(items: *const T, len: usize) -> &'a [T] {
    if items.is_null() {
        &[]
    } else {
        // SAFETY: as the caller promises.
        unsafe { std::slice::from_raw_parts(items, len) }
    }
}
