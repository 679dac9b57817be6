//! Where a pip, conda, archive or system installation keeps the C library.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

/// Below a prefix. A name that ends in `*` matches all that begin as it does.
const FOLDERS: &[&str] = &[
    "lib/python3*/site-packages/openvino/libs",
    "lib/python3*/dist-packages/openvino/libs",
    "Lib/site-packages/openvino/libs",
    "runtime/lib/*",
    "runtime/lib/*/Release",
    "runtime/bin/*/Release",
    "Library/bin",
    "lib",
    "lib64",
    "lib/x86_64-linux-gnu",
    "lib/aarch64-linux-gnu",
];

/// The libraries to try, in order. What `GUANACO_OPENVINO` names is the only place looked in.
pub fn libraries(variable: impl Fn(&str) -> Option<OsString>) -> Vec<PathBuf> {
    let paths = |name: &str| -> Vec<PathBuf> {
        let list = variable(name).unwrap_or_default();
        std::env::split_paths(&list)
            .filter(|path| path.is_absolute())
            .collect()
    };
    let below = |prefix: &PathBuf| -> Vec<_> {
        FOLDERS
            .iter()
            .flat_map(|folder| expand(prefix, folder))
            .collect()
    };
    if let Some(given) = variable("GUANACO_OPENVINO")
        .filter(|path| !path.is_empty())
        .map(PathBuf::from)
    {
        let found: Vec<_> = [given.clone()]
            .into_iter()
            .chain(below(&given))
            .flat_map(within)
            .collect();
        return if given.is_dir() { found } else { vec![given] };
    }
    let mut prefixes = ["INTEL_OPENVINO_DIR", "VIRTUAL_ENV", "CONDA_PREFIX"]
        .map(paths)
        .concat();
    // Python is in its prefix on Windows, and one folder below it elsewhere.
    prefixes.extend(
        paths("PATH")
            .iter()
            .flat_map(|folder| folder.ancestors().take(2))
            .map(Into::into),
    );
    prefixes.extend(paths("HOME").iter().map(|home| home.join(".local")));
    if cfg!(unix) {
        prefixes.extend(expand(Path::new("/opt/intel"), "openvino*"));
        prefixes.extend(["/usr/local", "/usr"].map(Into::into));
    }
    let searched = if cfg!(windows) {
        paths("PATH")
    } else {
        paths("LD_LIBRARY_PATH")
    };
    searched
        .into_iter()
        .chain(prefixes.iter().flat_map(below))
        .flat_map(within)
        .collect()
}

fn within(folder: PathBuf) -> Vec<PathBuf> {
    expand(
        &folder,
        if cfg!(windows) {
            "openvino_c.dll"
        } else {
            "libopenvino_c.*"
        },
    )
}

/// Later versions come first.
fn expand(root: &Path, pattern: &str) -> Vec<PathBuf> {
    pattern
        .split('/')
        .fold(vec![root.into()], |paths: Vec<PathBuf>, name| {
            match name.strip_suffix('*') {
                None => paths
                    .iter()
                    .map(|path| path.join(name))
                    .filter(|path| path.exists())
                    .collect(),
                Some(start) => {
                    let entries = paths.iter().flat_map(std::fs::read_dir).flatten().flatten();
                    let matching = entries
                        .filter(|entry| entry.file_name().to_string_lossy().starts_with(start));
                    let mut found: Vec<_> = matching.map(|entry| entry.path()).collect();
                    found.sort_by(|a, b| b.cmp(a));
                    found
                }
            }
        })
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_installation_is_found() {
        let root = tempfile::tempdir().unwrap();
        for (variable, value, file) in [
            (
                "VIRTUAL_ENV",
                "a",
                "a/lib/python3.12/site-packages/openvino/libs/libopenvino_c.so.2641",
            ),
            (
                "INTEL_OPENVINO_DIR",
                "b",
                "b/runtime/lib/intel64/libopenvino_c.so",
            ),
            ("PATH", "c/bin", "c/lib/libopenvino_c.2641.dylib"),
            ("LD_LIBRARY_PATH", "d", "d/libopenvino_c.so"),
            ("GUANACO_OPENVINO", "e", "e/libopenvino_c.so.2641"),
        ] {
            let file = root.path().join(file);
            std::fs::create_dir_all(file.parent().unwrap()).unwrap();
            std::fs::write(&file, "").unwrap();
            let found =
                libraries(|name| (name == variable).then(|| root.path().join(value).into()));
            assert_eq!(found.first(), Some(&file), "{variable}");
        }
    }
}
