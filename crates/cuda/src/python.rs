//! Where pip and conda put NVRTC, and where it is kept beside the program.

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

/// Where uv and pipx keep the wheel's environment, below the folder that a variable names. On
/// Windows they copy the program out of it, so its own path does not lead there.
const TOOL_ENVIRONMENTS: [(&str, &str); 6] = [
    ("UV_TOOL_DIR", "guanaco"),
    ("APPDATA", "uv/tools/guanaco"),
    ("APPDATA", "uv/data/tools/guanaco"),
    ("PIPX_HOME", "venvs/guanaco"),
    ("USERPROFILE", "pipx/venvs/guanaco"),
    ("LOCALAPPDATA", "pipx/pipx/venvs/guanaco"),
];
/// It serves drivers for CUDA 12 and 13. The wheel's `cuda` extra names it too.
const PACKAGE: &str = "nvidia-cuda-nvrtc-cu12";

/// Whether nobody else can put a library there, as anyone can in `/tmp`.
fn is_private(folder: &Path) -> bool {
    #[cfg(unix)]
    if let Ok(metadata) = folder.metadata() {
        const OTHERS_WRITE: u32 = 0o002;
        return std::os::unix::fs::MetadataExt::mode(&metadata) & OTHERS_WRITE == 0;
    }
    let _ = folder;
    true
}

fn folder_of(program: &Path) -> Option<&Path> {
    program.parent().filter(|folder| is_private(folder))
}

/// What the program is installed in, if it is in a folder of programs.
fn prefix_of(program: &Path) -> Option<&Path> {
    let folder = folder_of(program)?;
    let is_installed = folder.ends_with("bin") || folder.ends_with("Scripts");
    folder_of(folder).filter(|_| is_installed)
}

/// The folder of packages that is the program's alone.
fn private_packages(program: &Path) -> Option<PathBuf> {
    let home = prefix_of(program).or(folder_of(program))?;
    Some(home.join("lib").join("guanaco"))
}

/// With `--target`, any pip serves, even one that may not change its own Python.
pub(crate) fn install_command(program: Option<&Path>) -> String {
    match program.and_then(private_packages) {
        Some(folder) => format!("pip install --target \"{}\" {PACKAGE}", folder.display()),
        None => format!("pip install {PACKAGE}"),
    }
}

/// The program's folder, where [`install_command`] installs, and the environment that the program
/// is in, active or not.
pub(crate) fn own_folders(program: &Path) -> Vec<PathBuf> {
    let prefix = prefix_of(program);
    // `pip install --target` makes the prefix itself a folder of packages.
    let packages = private_packages(program)
        .into_iter()
        .chain(prefix.map(Into::into));
    let beside = folder_of(program).map(Into::into).into_iter();
    beside
        .chain(packages.flat_map(|folder| IN_PACKAGES.map(|own| folder.join(own))))
        .filter(|folder: &PathBuf| folder.is_dir())
        .chain(in_prefixes(prefix.map(Into::into)))
        .collect()
}

/// The folders that exist: of the active environment, of each Python on `PATH`, of `pip install
/// --user`, and of uv's and pipx's installations of the wheel.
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
            .filter(|folder| is_private(folder))
            .map(Into::into),
    );
    prefixes.extend(paths("HOME").iter().map(|home| home.join(".local")));
    prefixes.extend(
        paths("APPDATA")
            .iter()
            .flat_map(|data| pythons(&data.join("Python"))),
    );
    for (name, below) in TOOL_ENVIRONMENTS {
        prefixes.extend(paths(name).iter().map(|folder| folder.join(below)));
    }
    in_prefixes(prefixes)
}

fn in_prefixes(prefixes: impl IntoIterator<Item = PathBuf>) -> Vec<PathBuf> {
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

    #[cfg(unix)]
    #[test]
    fn no_library_is_taken_from_a_folder_that_anyone_can_write_to() {
        use std::os::unix::fs::PermissionsExt;
        let folder = tempfile::tempdir().unwrap();
        let program = folder.path().join("guanaco");
        assert_eq!(own_folders(&program), [folder.path()]);
        std::fs::set_permissions(&folder, std::fs::Permissions::from_mode(0o1777)).unwrap();
        assert_eq!(own_folders(&program), [] as [PathBuf; 0]);
        assert_eq!(install_command(Some(&program)), install_command(None));

        // Nor from the shared parent of a private folder.
        let bin = folder.path().join("bin");
        let planted = ["lib/guanaco", "", "site-packages"]
            .map(|below| folder.path().join(below).join(IN_PACKAGES[0]));
        for folder in planted.iter().chain([&bin]) {
            std::fs::create_dir_all(folder).unwrap();
        }
        assert_eq!(own_folders(&bin.join("guanaco")), [bin.as_path()]);
        let on_path = nvrtc_folders(|name| (name == "PATH").then(|| bin.clone().into()));
        assert_eq!(on_path, [] as [PathBuf; 0]);
    }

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
            (
                "APPDATA",
                "g",
                "g/uv/tools/guanaco/Lib/site-packages/nvidia/cuda_nvrtc/bin",
            ),
        ] {
            let folder = root.path().join(folder);
            std::fs::create_dir_all(&folder).unwrap();
            let found =
                nvrtc_folders(|name| (name == variable).then(|| root.path().join(value).into()));
            assert_eq!(found, [folder], "{variable}");
        }
    }

    #[test]
    fn the_program_looks_in_its_own_installation_and_where_its_advice_installs() {
        let root = tempfile::tempdir().unwrap();
        let found = |program: &Path, packages: &Path| {
            let folder = packages.join(IN_PACKAGES[0]);
            std::fs::create_dir_all(&folder).unwrap();
            own_folders(program).contains(&folder)
        };
        for (program, packages, is_found) in [
            ("a/bin/guanaco", "a/lib/python3.12/site-packages", true),
            ("b/Scripts/guanaco.exe", "b/Lib/site-packages", true),
            ("c/bin/guanaco", "c", true),
            ("d/downloads/guanaco", "d", false),
        ] {
            let [program, packages] = [program, packages].map(|path| root.path().join(path));
            assert_eq!(found(&program, &packages), is_found, "{program:?}");
            let command = install_command(Some(&program));
            let target = command.split('"').nth(1).unwrap();
            assert!(found(&program, Path::new(target)), "{command}");
        }
    }
}
