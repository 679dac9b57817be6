//! Where pip and conda put NVRTC.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

/// Below a folder of packages: the wheels for CUDA 12 and 13, and PyTorch's own copy on Windows.
const IN_PACKAGES: [&str; 5] = [
    "nvidia/cuda_nvrtc/lib",
    "nvidia/cuda_nvrtc/bin",
    "nvidia/cu13/lib",
    "nvidia/cu13/bin/x86_64",
    "torch/lib",
];
const IN_CONDA: [&str; 4] = ["lib", "Library/bin", "Library/bin/x64", "bin"];

/// The folders that exist: of the active environment, of each Python on `PATH`, and of `pip install
/// --user`.
pub(crate) fn nvrtc_folders(variable: impl Fn(&str) -> Option<OsString>) -> Vec<PathBuf> {
    let paths = |name: &str| -> Vec<PathBuf> {
        std::env::split_paths(&variable(name).unwrap_or_default())
            .filter(|path| path.is_absolute())
            .collect()
    };
    let mut prefixes = ["VIRTUAL_ENV", "CONDA_PREFIX"].map(paths).concat();
    // Python is in its prefix on Windows, and one folder below it elsewhere.
    prefixes.extend(
        paths("PATH")
            .iter()
            .flat_map(|folder| folder.ancestors().take(2))
            .map(Into::into),
    );
    prefixes.extend(paths("HOME").iter().map(|home| home.join(".local")));
    prefixes.extend(
        paths("APPDATA")
            .iter()
            .flat_map(|data| pythons(&data.join("Python"))),
    );

    let mut folders = vec![];
    for prefix in prefixes {
        let libraries = pythons(&prefix.join("lib"))
            .into_iter()
            .chain([prefix.join("Lib"), prefix.clone()]);
        let packages = libraries
            .flat_map(|folder| ["site-packages", "dist-packages"].map(|name| folder.join(name)));
        let wheels = packages
            .filter(|folder| folder.is_dir())
            .flat_map(|folder| IN_PACKAGES.map(|own| folder.join(own)));
        let conda = prefix
            .join("conda-meta")
            .is_dir()
            .then(|| IN_CONDA.map(|own| prefix.join(own)));
        for folder in wheels.chain(conda.into_iter().flatten()) {
            if folder.is_dir() && !folders.contains(&folder) {
                folders.push(folder);
            }
        }
    }
    folders
}

/// Its folders with names such as `python3.12` or `Python312`.
fn pythons(folder: &Path) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    let own = entries.filter(|entry| {
        entry
            .file_name()
            .to_string_lossy()
            .to_lowercase()
            .starts_with("python3")
    });
    let mut found: Vec<_> = own.map(|entry| entry.path()).collect();
    found.sort();
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_installation_is_found() {
        let root = tempfile::tempdir().unwrap();
        std::fs::create_dir_all(root.path().join("b/conda-meta")).unwrap();
        for (variable, value, folder) in [
            (
                "VIRTUAL_ENV",
                "a",
                "a/lib/python3.12/site-packages/nvidia/cuda_nvrtc/lib",
            ),
            ("CONDA_PREFIX", "b", "b/lib"),
            (
                "PATH",
                "c/bin",
                "c/lib/python3.13/dist-packages/nvidia/cu13/lib",
            ),
            (
                "PATH",
                "d/Scripts",
                "d/Lib/site-packages/nvidia/cuda_nvrtc/bin",
            ),
            (
                "HOME",
                "e",
                "e/.local/lib/python3.10/site-packages/nvidia/cuda_nvrtc/lib",
            ),
            ("APPDATA", "f", "f/Python/Python312/site-packages/torch/lib"),
        ] {
            let folder = root.path().join(folder);
            std::fs::create_dir_all(&folder).unwrap();
            let found =
                nvrtc_folders(|name| (name == variable).then(|| root.path().join(value).into()));
            assert_eq!(found, [folder], "{variable}");
        }
    }
}
