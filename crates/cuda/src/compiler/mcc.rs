//! MUSA's command-line compiler, for SDKs without MTRTC and for kernels that MTRTC rejects.

use std::path::PathBuf;
use std::process::Command;
use std::{fs, io};

use super::{Compiled, Compiler, Tool};
use crate::{Architecture, Vendor};

pub(super) struct Mcc(PathBuf);

pub(super) fn find(architecture: Architecture) -> Option<Compiler> {
    let installed = Vendor::Musa
        .homes()
        .into_iter()
        .map(|home| home.join("bin/mcc"));
    installed.chain(["mcc".into()]).find_map(|path| {
        let version = Command::new(&path)
            .arg("--version")
            .output()
            .ok()
            .filter(|output| output.status.success())?;
        let version = String::from_utf8_lossy(&version.stdout);
        let versions: Vec<_> = version
            .lines()
            .filter(|line| line.contains("version"))
            .collect();
        let target = format!("--offload-arch={architecture}");
        let options = [
            "-x",
            "musa",
            "-mtgpu",
            &target,
            "-O2",
            "--cuda-device-only",
            "-fsigned-char",
        ];
        Some(Compiler {
            name: format!("mcc ({})", versions.join(", ")),
            options: options.map(String::from).into(),
            tool: Tool::Program(Mcc(path)),
        })
    })
}

impl Mcc {
    pub fn compile(&self, code: &str, options: &[String]) -> Result<Compiled, String> {
        let run = || -> io::Result<_> {
            let folder = tempfile::tempdir()?;
            let (source, image) = (
                folder.path().join("kernel.mu"),
                folder.path().join("kernel.fatbin"),
            );
            fs::write(&source, code)?;
            let output = Command::new(&self.0)
                .args(options)
                .arg("-o")
                .arg(&image)
                .arg(source)
                .output()?;
            let log = String::from_utf8_lossy(&output.stderr).into_owned();
            if !output.status.success() {
                return Err(io::Error::other(format!("{}\n{log}", output.status)));
            }
            Ok(Compiled {
                image: fs::read(image)?,
                log,
            })
        };
        run().map_err(|error| error.to_string())
    }
}
