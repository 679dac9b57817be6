//! `guanaco doctor`: what a bug report needs, and a short check of each device.

use std::io::{self, Write};
use std::path::Path;
use std::time::Duration;
use std::{env, fs};

use anyhow::{Result, ensure};
use guanaco_check::{Case, Outcome, Runner, Tier};
use guanaco_graph::{Backend, Reference};
use guanaco_hub::{Settings, inventory};
use guanaco_placement::{DeviceInfo, Memory, Size};
use guanaco_runtime::load::CATALOG;

use super::devices::{format_memory, kind_name};

/// The first case of a kind includes compiling its kernels.
const TIME_LIMIT: Duration = Duration::from_secs(120);
const VARIABLE_PREFIXES: [&str; 12] = [
    "GUANACO_",
    "LLAMA_",
    "GGML_",
    "HF_",
    "HUGGINGFACE_",
    "MODEL_ENDPOINT",
    "CUDA_",
    "MUSA_",
    "VK_",
    "WGPU_",
    "SSL_CERT",
    "XDG_CACHE",
];
/// An address may have a password in it.
const SECRET_WORDS: [&str; 7] = ["TOKEN", "KEY", "SECRET", "PASS", "PROXY", "ENDPOINT", "URL"];

#[derive(clap::Args)]
pub struct Args {}

pub fn run(_: Args) -> Result<()> {
    let mut out = io::stdout();
    let build = if cfg!(debug_assertions) {
        "development"
    } else {
        "release"
    };
    writeln!(out, "guanaco {} ({build} build)", env!("CARGO_PKG_VERSION"))?;
    writeln!(out, "system: {}", system())?;
    writeln!(out, "models: {}", cache())?;
    writeln!(out, "variables:")?;
    variables()
        .iter()
        .try_for_each(|line| writeln!(out, "  {line}"))?;
    writeln!(out, "devices:")?;
    let (cpu, mut faulty) = (CATALOG.open("CPU")?, vec![]);
    for found in CATALOG
        .list()
        .into_iter()
        .filter(|found| found.name != Reference.name())
    {
        if !check(&found, cpu.as_ref(), &mut out)? {
            faulty.push(found.name);
        }
    }
    ensure!(
        faulty.is_empty(),
        "{} failed the check; choose another device with -dev",
        faulty.join(" and ")
    );
    Ok(())
}

fn system() -> String {
    let field = |path, key: &str| {
        let text = fs::read_to_string(path).ok()?;
        text.lines().find_map(|line| {
            Some(
                line.strip_prefix(key)?
                    .trim_matches(['"', ':', ' ', '\t'])
                    .to_owned(),
            )
        })
    };
    let cores = std::thread::available_parallelism()
        .ok()
        .map(|count| format!("{count} logical cores"));
    let facts = [
        Some(format!("{} on {}", env::consts::OS, env::consts::ARCH)),
        field("/etc/os-release", "PRETTY_NAME="),
        field("/proc/sys/kernel/osrelease", "").map(|release| format!("kernel {release}")),
        field("/proc/cpuinfo", "model name"),
        cores,
    ];
    Vec::from_iter(facts.into_iter().flatten()).join(", ")
}

fn cache() -> String {
    let settings = Settings::from_env();
    match (inventory(&settings), &settings.cache) {
        (Ok(repos), Some(folder)) => {
            let bytes = Size(guanaco_hub::total_bytes(&repos));
            let state = if is_writable(folder) {
                ""
            } else {
                ", which cannot be written"
            };
            format!(
                "{} repositories ({bytes}) in {}{state}",
                repos.len(),
                folder.display()
            )
        }
        (result, _) => result
            .err()
            .map(|error| error.to_string())
            .unwrap_or_default(),
    }
}

fn is_writable(folder: &Path) -> bool {
    let nearest = folder
        .ancestors()
        .find(|folder| folder.exists())
        .unwrap_or(Path::new("."));
    tempfile::tempfile_in(nearest).is_ok()
}

fn variables() -> Vec<String> {
    let format_variable = |(name, value): (std::ffi::OsString, std::ffi::OsString)| {
        let name = name.into_string().ok()?;
        let capitals = name.to_ascii_uppercase();
        let matters = VARIABLE_PREFIXES
            .iter()
            .any(|prefix| name.starts_with(prefix))
            || capitals.ends_with("_PROXY");
        let is_secret = SECRET_WORDS.iter().any(|word| capitals.contains(word));
        matters.then(|| {
            if is_secret {
                format!("{name} is set")
            } else {
                format!("{name}={}", value.display())
            }
        })
    };
    let mut lines: Vec<_> = env::vars_os().filter_map(format_variable).collect();
    lines.sort();
    lines
}

/// Returns whether the device passed.
fn check(found: &DeviceInfo, cpu: &dyn Backend, out: &mut impl Write) -> io::Result<bool> {
    let DeviceInfo { name, kind, .. } = found;
    let device = match (found.open)() {
        Ok(device) => device,
        Err(error) => {
            return writeln!(
                out,
                "  {name}: {}: cannot be opened: {error}",
                found.description
            )
            .map(|()| false);
        }
    };
    let memory = format_memory(Memory::of(device.as_ref(), cpu));
    writeln!(
        out,
        "  {name}: {} ({}, {memory})",
        device.description(),
        kind_name(*kind)
    )?;
    device
        .fallbacks()
        .iter()
        .try_for_each(|fallback| writeln!(out, "    fallback: {fallback}"))?;
    let mut runner = Runner::new(device.into(), TIME_LIMIT);
    for case in guanaco_check::cases(Tier::Smoke, 0) {
        if let Some(Outcome::Failed(why)) = runner.run(&case, Case::test) {
            writeln!(out, "    FAILED {case}: {why}")?;
        }
    }
    writeln!(out, "    ops: {}", runner.counts())?;
    Ok(runner.counts().failed == 0)
}
