//! The C functions in use, and the loading of them.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::path::Path;
use std::ptr::{NonNull, null, null_mut};

use libloading::Library;

use crate::error::{Error, Result};

/// The first release with every op that `lower` uses.
const OLDEST: [u32; 2] = [2026, 4];

pub type Status = c_int;
pub type Object = *mut c_void;
pub type Text = *const c_char;

#[repr(C)]
pub struct Shape {
    pub rank: i64,
    pub dims: *const i64,
}

#[repr(C)]
pub struct Property {
    pub key: Text,
    pub value: Text,
}

#[repr(C)]
pub struct List<T> {
    items: *const T,
    len: usize,
}

impl<T> List<T> {
    pub fn empty() -> Self {
        Self { items: null(), len: 0 }
    }

    pub fn items(&self) -> &[T] {
        if self.items.is_null() {
            return &[];
        }
        // SAFETY: only the library fills a list, and it is not read once it has been freed.
        unsafe { std::slice::from_raw_parts(self.items, self.len) }
    }
}

#[repr(C)]
pub struct NodeProfile {
    pub status: c_int,
    pub real_micros: i64,
    cpu_micros: i64,
    name: Text,
    implementation: Text,
    pub kind: Text,
}

#[repr(C)]
struct Version {
    build: Text,
    description: Text,
}

macro_rules! functions {
    ($($name:ident($($argument:ty),*) $(-> $result:ty)?;)*) => {
        pub struct Api {
            pub version: String,
            $(pub $name: unsafe extern "C" fn($($argument),*) $(-> $result)?,)*
        }

        impl Api {
            fn resolve(library: &'static Library, version: String) -> std::result::Result<Self, libloading::Error> {
                // SAFETY: these are the signatures in OpenVINO's C headers, and the library is never unloaded.
                unsafe { Ok(Self { version, $($name: *library.get(stringify!($name).as_bytes())?,)* }) }
            }
        }
    };
}

functions! {
    ov_free(Text);
    ov_get_last_err_msg() -> Text;
    ov_core_create(*mut Object) -> Status;
    ov_core_get_available_devices(Object, *mut List<Text>) -> Status;
    ov_available_devices_free(*mut List<Text>);
    ov_core_get_property(Object, Text, Text, *mut Text) -> Status;
    ov_core_get_default_context(Object, Text, *mut Object) -> Status;
    ov_core_read_model_from_memory_buffer(Object, Text, usize, Object, *mut Object) -> Status;
    ov_core_compile_model_props(Object, Object, Text, usize, *const Property, *mut Object) -> Status;
    ov_core_set_properties(Object, Text, usize, *const Property) -> Status;
    ov_core_import_model(Object, Text, usize, Text, *mut Object) -> Status;
    ov_model_free(Object);
    ov_compiled_model_export_model(Object, Text) -> Status;
    ov_compiled_model_create_infer_request(Object, *mut Object) -> Status;
    ov_compiled_model_free(Object);
    ov_infer_request_set_input_tensor_by_index(Object, usize, Object) -> Status;
    ov_infer_request_set_output_tensor_by_index(Object, usize, Object) -> Status;
    ov_infer_request_get_output_tensor_by_index(Object, usize, *mut Object) -> Status;
    ov_infer_request_infer(Object) -> Status;
    ov_infer_request_get_profiling_info(Object, *mut List<NodeProfile>) -> Status;
    ov_profiling_info_list_free(*mut List<NodeProfile>);
    ov_infer_request_free(Object);
    ov_remote_context_create_host_tensor(Object, c_int, Shape, *mut Object) -> Status;
    ov_remote_context_free(Object);
    ov_tensor_create(c_int, Shape, *mut Object) -> Status;
    ov_tensor_create_from_host_ptr(c_int, Shape, *mut c_void, *mut Object) -> Status;
    ov_tensor_data(Object, *mut *mut c_void) -> Status;
    ov_tensor_get_byte_size(Object, *mut usize) -> Status;
    ov_tensor_free(Object);
}

impl Api {
    pub fn load(path: &Path) -> Result<Self> {
        let unloadable =
            |error: libloading::Error| Error::Unloadable { path: path.into(), reason: error.to_string() };
        // The runtime's threads outlive every model, so it stays loaded.
        let library = Box::leak(Box::new(open(path).map_err(unloadable)?));
        let mut version = Version { build: null(), description: null() };
        // SAFETY: every release has this function, which fills the structure or leaves it alone.
        let version = unsafe {
            library
                .get::<unsafe extern "C" fn(*mut Version) -> Status>(b"ov_get_openvino_version")
                .map_err(unloadable)?(&mut version);
            text(version.build)
        };
        if !is_new_enough(&version) {
            return Err(Error::TooOld { path: path.into(), version });
        }
        Self::resolve(library, version).map_err(unloadable)
    }

    pub fn check(&self, action: &'static str, status: Status) -> Result {
        if status == 0 {
            return Ok(());
        }
        // SAFETY: the message is a copy for the caller to free, or null.
        let message = unsafe { self.take_text((self.ov_get_last_err_msg)()) };
        // Each layer of the runtime adds a line with its own source file.
        let lines = message.lines().filter(|line| !line.is_empty() && !line.starts_with("Exception from"));
        Err(Error::Call {
            action,
            reason: format!("{} (status {status})", lines.collect::<Vec<_>>().join(" ")),
        })
    }

    /// # Safety
    /// `pointer` is null, or a string that the library gave to its caller to free.
    pub unsafe fn take_text(&self, pointer: Text) -> String {
        // SAFETY: as the caller promises.
        unsafe {
            let owned = text(pointer);
            if !pointer.is_null() {
                (self.ov_free)(pointer);
            }
            owned
        }
    }

    /// Owns the object that `create` makes, which `free` is for.
    pub fn make(
        &self,
        action: &'static str,
        free: unsafe extern "C" fn(Object),
        create: impl FnOnce(*mut Object) -> Status,
    ) -> Result<Handle> {
        let mut object = null_mut();
        self.check(action, create(&mut object))?;
        let object = NonNull::new(object).ok_or(Error::Call { action, reason: "it made nothing".into() })?;
        Ok(Handle { object, free })
    }
}

pub struct Handle {
    object: NonNull<c_void>,
    free: unsafe extern "C" fn(Object),
}

// SAFETY: the runtime's objects belong to no thread.
unsafe impl Send for Handle {}
// SAFETY: the calls that change an object are made only through `&mut` of its owner, or under the core's lock.
unsafe impl Sync for Handle {}

impl Handle {
    pub fn get(&self) -> Object {
        self.object.as_ptr()
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        // SAFETY: the object was made for this function to free, and has no other owner.
        unsafe { (self.free)(self.get()) }
    }
}

/// # Safety
/// `pointer` is null or a C string.
pub unsafe fn text(pointer: Text) -> String {
    if pointer.is_null() {
        String::new()
    } else {
        // SAFETY: as the caller promises.
        unsafe { CStr::from_ptr(pointer) }.to_string_lossy().into()
    }
}

fn open(path: &Path) -> std::result::Result<Library, libloading::Error> {
    // SAFETY: the user installed this library to be run.
    unsafe {
        #[cfg(windows)]
        {
            use libloading::os::windows::{LOAD_WITH_ALTERED_SEARCH_PATH, Library};
            // The libraries that it needs lie beside it.
            Library::load_with_flags(path, LOAD_WITH_ALTERED_SEARCH_PATH).map(Into::into)
        }
        #[cfg(not(windows))]
        Library::new(path)
    }
}

fn is_new_enough(version: &str) -> bool {
    let mut numbers = version.split(['.', '-']).map(|number| number.parse().unwrap_or(0));
    [(); 2].map(|()| numbers.next().unwrap_or(0)) >= OLDEST
}

#[cfg(test)]
mod tests {
    #[test]
    fn releases_are_compared_as_numbers() {
        let builds =
            ["2026.4.1-22982-e213-releases/2026/4", "2026.10.0", "2027.0.0", "2026.3.1-9", "2025.4", ""];
        assert_eq!(builds.map(super::is_new_enough), [true, true, true, false, false, false]);
    }
}
