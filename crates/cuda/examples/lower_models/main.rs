//! Lowers models for a device that need not be there, and compiles their kernels with NVRTC or RADV.
//! `tools/kernel-report` runs it, and reads the JSON that it prints.
//!
//! Arguments: `FOLDER cuda|metal|radv ARCHITECTURE TOKENS,TOKENS MODEL...`. There is a step for each
//! model and count of tokens. A weight type in place of a model stands for its mat-vecs.

mod models;
mod radv;

use std::fs;
use std::path::Path;
use std::process::ExitCode;

use guanaco_cuda::{Architecture, Compiler, Target, translate};
use guanaco_gpu::{BoundWeights, Capabilities, CoopmatSize, OutlinedDispatch, Source};
use guanaco_graph::Stage;
use rayon::prelude::*;
use serde_json::{Value, json};

use self::radv::Radv;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// What kernels may use on Apple silicon. They are compiled for NVIDIA all the same, since no other
/// compiler shows its instructions.
const METAL: Capabilities = Capabilities {
    subgroups: Some([32; 2]),
    coopmat_size: Some(CoopmatSize::square(8)),
    int8_dot: false,
    byte_permute: false,
    native: None,
    packs_weights: false,
    merges_dispatches: true,
    shared_bytes: 32 << 10,
    binding_bytes: 2 << 30,
};

/// Likewise on RDNA2.
const RADV: Capabilities = Capabilities {
    subgroups: Some([32, 64]),
    coopmat_size: None,
    int8_dot: true,
    byte_permute: false,
    native: None,
    packs_weights: true,
    merges_dispatches: true,
    shared_bytes: 64 << 10,
    binding_bytes: 2 << 30,
};

/// Leaves the kernel's CUDA C and cubin at `stem`.
fn with_nvrtc(compiler: &Compiler, target: Target, source: &Source, stem: &Path) -> Result<Value> {
    let translation = translate(source, target)?;
    fs::write(stem.with_extension("cu"), &translation.code)?;
    let compiled = compiler.compile(&translation)?;
    fs::write(stem.with_extension("cubin"), &compiled.image)?;
    let figure = |label| {
        let missing = || format!("the compiler's log has no{label}: {}", compiled.log);
        compiled.ptxas_number(label).ok_or_else(missing)
    };
    Ok(json!({
        "threads": translation.threads,
        "shared_bytes": translation.shared_bytes,
        "registers": figure(" registers")?,
        // An array on the stack costs what a spill does.
        "spilled_bytes": figure(" bytes spill stores")? + figure(" bytes stack frame")?,
    }))
}

fn describe(dispatch: OutlinedDispatch, kernels: &[usize]) -> Value {
    let weights = |bound: Option<BoundWeights>| {
        bound.map(|it| json!({"type": it.ty.name(), "values": it.values, "bytes": it.bytes}))
    };
    json!({
        "kernel": kernels[dispatch.kernel],
        "args": dispatch.args,
        "grid": dispatch.grid,
        "weights": dispatch.weights.into_iter().map(weights).collect::<Vec<_>>(),
        "is_in_layer": dispatch.is_in_layer,
    })
}

/// Adds the step's kernels to `sources`, if they are new.
fn steps(
    model: &str,
    tokens: &str,
    capabilities: Capabilities,
    sources: &mut Vec<Source>,
) -> Result<Vec<Value>> {
    let graph = models::named(model)?;
    let layers = graph.nodes().iter().filter_map(|node| match node.stage {
        Stage::Layer(index) => Some(index + 1),
        _ => None,
    });
    let layers = layers.max();
    let step = |tokens: &str| {
        let tokens = tokens.parse()?;
        let outline = guanaco_gpu::outline(&graph, capabilities, tokens)?;
        let index = |source| {
            let known = sources.iter().position(|known| *known == source);
            known.unwrap_or_else(|| {
                sources.push(source);
                sources.len() - 1
            })
        };
        let kernels: Vec<_> = outline.kernels.into_iter().map(index).collect();
        let dispatches = outline.dispatches.into_iter();
        Ok(json!({
            "model": model,
            "layers": layers,
            "tokens": tokens,
            "dispatches": dispatches.map(|it| describe(it, &kernels)).collect::<Vec<_>>(),
            "download_bytes": outline.download_bytes,
        }))
    };
    tokens.split(',').map(step).collect()
}

/// Leaves each kernel's WGSL in `folder`.
fn compile_all(
    sources: &[Source],
    folder: &Path,
    compile: impl Fn(&Source, &Path) -> Result<Value> + Sync,
) -> Result<Vec<Value>> {
    let kernels = sources.par_iter().enumerate().map(|(index, source)| {
        let stem = folder.join(format!("{index} {}", source.name).replace([' ', '.'], "-"));
        fs::write(stem.with_extension("wgsl"), &source.wgsl)?;
        let figures =
            compile(source, &stem).map_err(|error| format!("{}: {error}", source.name))?;
        Ok(json!({"name": source.name, "stem": stem.to_string_lossy(), "figures": figures}))
    });
    kernels.collect()
}

fn run(arguments: &[String]) -> Result<Value> {
    let [folder, api, architecture, tokens, models @ ..] = arguments else {
        return Err("usage: FOLDER cuda|metal|radv ARCHITECTURE TOKENS,TOKENS MODEL...".into());
    };
    let architecture =
        Architecture::parse(architecture).ok_or(format!("{architecture} is no architecture"))?;
    let (folder, target) = (Path::new(folder), Target::published(architecture));
    let capabilities = match api.as_str() {
        "cuda" => target.capabilities(),
        "metal" => METAL,
        "radv" => RADV,
        _ => return Err(format!("{api} is not cuda, metal or radv").into()),
    };

    let (mut sources, mut all_steps) = (vec![], vec![]);
    for model in models {
        all_steps.extend(steps(model, tokens, capabilities, &mut sources)?);
    }
    let kernels = if api == "radv" {
        let radv = Radv::open()?;
        compile_all(&sources, folder, |source, _| {
            Ok(radv.statistics(source)?.into())
        })
    } else {
        let compiler = Compiler::find(architecture, None)?;
        compile_all(&sources, folder, |source, stem| {
            with_nvrtc(&compiler, target, source, stem)
        })
    };
    Ok(json!({"kernels": kernels?, "steps": all_steps}))
}

fn main() -> ExitCode {
    match run(&std::env::args().skip(1).collect::<Vec<_>>()) {
        Ok(report) => {
            println!("{report}");
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("lower_models: {error}");
            ExitCode::FAILURE
        }
    }
}
