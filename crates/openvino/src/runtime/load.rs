//! Loads OpenVINO's C library into `openvino-sys`.

use std::path::Path;
use std::ptr::null;

use libloading::Library;
use openvino_sys::{ov_status_e, ov_version_t};

use super::ffi::text;
use crate::error::{Error, Result};

/// The first release with every op that `lower` uses.
const OLDEST: [u32; 2] = [2026, 4];

/// Returns the library's version.
///
/// `openvino-sys` keeps the first library that it is given, even one that is too old, and cannot
/// pass Windows a search path. So the library is opened and checked here first.
pub fn load(path: &Path) -> Result<String> {
    let unloadable = |reason: String| Error::Unloadable {
        path: path.into(),
        reason,
    };
    let version = open(path)
        .and_then(version_of)
        .map_err(|error| unloadable(error.to_string()))?;
    if !is_new_enough(&version) {
        return Err(Error::TooOld {
            path: path.into(),
            version,
        });
    }
    openvino_sys::library::load_from(path).map_err(unloadable)?;
    Ok(version)
}

fn open(path: &Path) -> std::result::Result<&'static Library, libloading::Error> {
    // SAFETY: the user installed this library to be run.
    let library: std::result::Result<Library, _> = unsafe {
        #[cfg(windows)]
        {
            use libloading::os::windows::{LOAD_WITH_ALTERED_SEARCH_PATH, Library};
            // The DLLs that it depends on are in its own folder.
            Library::load_with_flags(path, LOAD_WITH_ALTERED_SEARCH_PATH).map(Into::into)
        }
        #[cfg(not(windows))]
        Library::new(path)
    };
    // The runtime's threads outlive every model, so it is never unloaded.
    Ok(Box::leak(Box::new(library?)))
}

fn version_of(library: &Library) -> std::result::Result<String, libloading::Error> {
    type GetVersion = unsafe extern "C" fn(*mut ov_version_t) -> ov_status_e;
    let mut version = ov_version_t {
        buildNumber: null(),
        description: null(),
    };
    // SAFETY: every release has this function, which fills the structure or leaves it alone.
    unsafe {
        library.get::<GetVersion>(b"ov_get_openvino_version")?(&mut version);
        Ok(text(version.buildNumber))
    }
}

fn is_new_enough(version: &str) -> bool {
    let mut numbers = version
        .split(['.', '-'])
        .map(|number| number.parse().unwrap_or(0));
    [(); 2].map(|()| numbers.next().unwrap_or(0)) >= OLDEST
}

#[cfg(test)]
mod tests {
    #[test]
    fn releases_are_compared_as_numbers() {
        let builds = [
            "2026.4.1-22982-e213-releases/2026/4",
            "2026.10.0",
            "2027.0.0",
            "2026.3.1-9",
            "2025.4",
            "",
        ];
        assert_eq!(
            builds.map(super::is_new_enough),
            [true, true, true, false, false, false]
        );
    }
}
