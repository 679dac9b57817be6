//! A vendor's shared libraries, and tables of their functions.

#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_void};
use std::mem::ManuallyDrop;
use std::path::PathBuf;

use crate::Vendor;

/// A pointer that only the vendor's library looks behind.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub(crate) struct Handle(pub *mut c_void);

impl Handle {
    pub const NULL: Self = Self(std::ptr::null_mut());
}

// SAFETY: drivers and compilers let any thread use their handles.
unsafe impl Send for Handle {}
// SAFETY: as above.
unsafe impl Sync for Handle {}

/// Never unloaded, since drivers leave threads running.
pub(crate) struct Library {
    pub path: PathBuf,
    raw: ManuallyDrop<libloading::Library>,
}

impl Library {
    /// Those of these files that load: from a toolkit that the user names, the system's search path
    /// or the usual toolkit.
    pub fn find(vendor: Vendor, files: &[&str]) -> impl Iterator<Item = Self> {
        Self::within(Self::folders(vendor, vec![]), files)
    }

    /// Where [`find`](Self::find) looks. Only a toolkit that the user names comes before `own`.
    pub fn folders(vendor: Vendor, own: Vec<PathBuf>) -> Vec<PathBuf> {
        let inside =
            |home: PathBuf| ["lib64", "lib", "bin/x64", "bin"].map(|folder| home.join(folder));
        let mut folders: Vec<_> = vendor.homes().into_iter().flat_map(inside).collect();
        let named = if vendor.named_homes().is_empty() {
            0
        } else {
            folders.len()
        };
        folders.splice(named..named, own.into_iter().chain([PathBuf::new()]));
        folders
    }

    /// Those of these files that load from these folders. An empty path stands for the system's
    /// search path.
    pub fn within(folders: Vec<PathBuf>, files: &[&str]) -> impl Iterator<Item = Self> {
        let paths = folders
            .into_iter()
            .flat_map(|folder| files.iter().map(move |file| folder.join(file)));
        paths.filter_map(Self::load)
    }

    pub fn load(path: PathBuf) -> Option<Self> {
        // SAFETY: this runs the initialisers of a library that the user has installed for the
        // purpose.
        let raw = unsafe { libloading::Library::new(&path) }.ok()?;
        Some(Self {
            path,
            raw: ManuallyDrop::new(raw),
        })
    }

    /// # Safety
    ///
    /// `F` must be a pointer to a function with the symbol's signature.
    pub unsafe fn function<F: Copy>(&self, name: &str) -> Result<F, String> {
        // SAFETY: the caller vouches for the type, and the library outlives the pointer.
        let symbol = unsafe { self.raw.get::<F>(name.as_bytes()) };
        symbol
            .map(|symbol| *symbol)
            .map_err(|_| format!("{} has no function {name}", self.path.display()))
    }
}

/// The text before the first zero.
pub(crate) fn text_of(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes.split(|&byte| byte == 0).next().unwrap_or_default()).into()
}

/// # Safety
///
/// `text` must be null or a C string.
pub(crate) unsafe fn text_at(text: *const c_char) -> Option<String> {
    // SAFETY: the caller's promise.
    (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) }.to_string_lossy().into())
}

/// Declares a struct of C functions that return a status, by their names without the vendor's
/// prefix.
macro_rules! functions {
    ($(#[$doc:meta])* $table:ident { $($field:ident = $name:ident($($parameter:ty),*);)* }) => {
        $(#[$doc])*
        pub(crate) struct $table {
            $(pub $field: unsafe extern "C" fn($($parameter),*) -> c_int,)*
        }

        impl $table {
            #[cfg(test)]
            #[allow(dead_code)]
            pub const SIGNATURES: &[(&str, &[&str])] = &[$((stringify!($name), &[$(stringify!($parameter)),*])),*];

            pub fn load(library: &$crate::library::Library, prefix: &str) -> Result<Self, String> {
                // SAFETY: the signatures are those of the vendors' headers.
                unsafe { Ok(Self { $($field: library.function(&[prefix, stringify!($name)].concat())?,)* }) }
            }
        }
    };
}

pub(crate) use functions;
