//! Compiles kernel variants with a vendor's real compiler, which needs no device.
//! `tools/compile-kernels` runs it.
//!
//! Arguments are architectures, and optionally `--only PART,PART` of kernels' names and `--keep
//! FOLDER` for their sources and images.

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Instant;

use guanaco_cuda::{Architecture, Compiler, Target, translate};
use guanaco_gpu::Source;
use rayon::prelude::*;

/// Returns the kernel's line of the report.
fn compile(
    compiler: &Compiler,
    target: Target,
    source: &Source,
    keep: Option<&Path>,
) -> Result<String, String> {
    let translation = translate(source, target).map_err(|error| error.to_string())?;
    let save = |extension, bytes: &[u8]| {
        keep.map_or(Ok(()), |stem| {
            std::fs::write(stem.with_extension(extension), bytes)
        })
    };
    save("cu", translation.code.as_bytes()).map_err(|error| error.to_string())?;
    let compiled = compiler
        .compile(&translation)
        .map_err(|error| error.to_string())?;
    save("bin", &compiled.image).map_err(|error| error.to_string())?;
    if !target.ptx {
        return Ok(format!("{} bytes", compiled.image.len()));
    }
    let figures = [
        compiled.ptxas_number(" registers"),
        compiled.spilled_bytes(),
        compiled.ptxas_number(" bytes stack frame"),
    ];
    let [Some(registers), Some(spilled), Some(stack)] = figures else {
        return Err(format!(
            "the log has no count of registers and spills: {}",
            compiled.log
        ));
    };
    let line = format!(
        "{registers} registers, {} shared, {spilled} spilled, {stack} on the stack",
        translation.shared_bytes
    );
    // An array on the stack costs what a spill does.
    if spilled + stack > 0 {
        Err(line)
    } else {
        Ok(line)
    }
}

/// Returns how many kernels failed.
fn compile_all(
    architecture: Architecture,
    only: &str,
    keep: Option<&Path>,
) -> Result<usize, String> {
    let compiler = Compiler::find(architecture, None).map_err(|error| error.to_string())?;
    let target = Target::published(architecture);
    let mut sources = guanaco_gpu::variants(target.capabilities())?;
    sources.retain(|source| only.split(',').any(|part| source.name.contains(part)));
    if sources.is_empty() {
        return Err(format!("no kernel's name contains any of {only}"));
    }
    let fails = |&(index, source): &(usize, &Source)| {
        let stem = keep.map(|folder| {
            folder.join(format!("{architecture} {index} {}", source.name).replace([' ', '.'], "-"))
        });
        let start = Instant::now();
        let result = compile(&compiler, target, source, stem.as_deref());
        let (verdict, line) = result
            .as_ref()
            .map_or_else(|why| ("FAILED", why), |line| ("ok", line));
        println!(
            "{verdict:6} {architecture} {}: {line}, {:.1?}",
            source.name,
            start.elapsed()
        );
        result.is_err()
    };
    let failed = sources.par_iter().enumerate().filter(fails).count();
    println!(
        "{architecture}, {}: {} kernels, {failed} failed",
        compiler.name(),
        sources.len()
    );
    Ok(failed)
}

fn run() -> Result<usize, String> {
    let (mut architectures, mut only, mut keep) = (vec![], String::new(), None);
    let mut arguments = std::env::args().skip(1);
    while let Some(argument) = arguments.next() {
        match argument.as_str() {
            "--only" => only = arguments.next().ok_or("--only needs parts of names")?,
            "--keep" => {
                keep = Some(PathBuf::from(
                    arguments.next().ok_or("--keep needs a folder")?,
                ))
            }
            name => architectures
                .push(Architecture::parse(name).ok_or(format!("{name} is no architecture"))?),
        }
    }
    if architectures.is_empty() {
        return Err("name an architecture, such as sm_90 or mp_31".into());
    }
    architectures
        .into_iter()
        .map(|architecture| compile_all(architecture, &only, keep.as_deref()))
        .sum()
}

fn main() -> ExitCode {
    match run().inspect_err(|error| eprintln!("compile-kernels: {error}")) {
        Ok(0) => ExitCode::SUCCESS,
        _ => ExitCode::FAILURE,
    }
}
