//! Lowers models for a device that need not be there, and compiles their kernels with NVRTC.
//! `tools/kernel-report` runs it, and reads the JSON that it prints.
//!
//! Arguments: `FOLDER ARCHITECTURE cuda|metal TOKENS,TOKENS MODEL...`. There is a step for each model
//! and count of tokens. A weight type in place of a model stands for its mat-vecs.

mod models;

use std::fs;
use std::path::Path;
use std::process::ExitCode;

use guanaco_cuda::{Architecture, Compiler, Target, translate};
use guanaco_gpu::{BoundWeights, Capabilities, Outline, Source};
use rayon::prelude::*;
use serde_json::{Value, json};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// What kernels may use on Apple silicon. They are compiled for NVIDIA all the same, since no other
/// compiler shows its instructions.
const METAL: Capabilities = Capabilities {
    subgroups: Some([32; 2]),
    coopmat_size: None,
    int8_dot: false,
    byte_permute: false,
    native: None,
    shared_bytes: 32 << 10,
    binding_bytes: 2 << 30,
};

/// Leaves the kernel's WGSL, CUDA C and cubin at `stem`.
fn compile(compiler: &Compiler, target: Target, source: &Source, stem: &Path) -> Result<Value> {
    fs::write(stem.with_extension("wgsl"), &source.wgsl)?;
    let translation = translate(source, target)?;
    fs::write(stem.with_extension("cu"), &translation.code)?;
    let compiled = compiler.compile(&translation)?;
    fs::write(stem.with_extension("cubin"), &compiled.image)?;
    let figure = |label| {
        let missing = || format!("the compiler's log has no{label}: {}", compiled.log);
        compiled.ptxas_number(label).ok_or_else(missing)
    };
    Ok(json!({
        "name": source.name,
        "stem": stem.to_string_lossy(),
        "threads": translation.threads,
        "shared_bytes": translation.shared_bytes,
        "registers": figure(" registers")?,
        // An array on the stack costs what a spill does.
        "spilled_bytes": figure(" bytes spill stores")? + figure(" bytes stack frame")?,
    }))
}

/// Adds its kernel to `sources` if it is new.
fn describe(dispatch: Outline, sources: &mut Vec<Source>) -> Value {
    let known = sources.iter().position(|known| *known == dispatch.source);
    let kernel = known.unwrap_or_else(|| {
        sources.push(dispatch.source);
        sources.len() - 1
    });
    let weights = |bound: Option<BoundWeights>| {
        bound.map(|it| json!({"type": it.ty.name(), "values": it.values, "bytes": it.bytes}))
    };
    json!({
        "kernel": kernel,
        "args": dispatch.args,
        "grid": dispatch.grid,
        "weights": dispatch.weights.into_iter().map(weights).collect::<Vec<_>>(),
        "is_in_layer": dispatch.is_in_layer,
    })
}

fn run(arguments: &[String]) -> Result<Value> {
    let [folder, architecture, api, tokens, models @ ..] = arguments else {
        return Err("usage: FOLDER ARCHITECTURE cuda|metal TOKENS,TOKENS MODEL...".into());
    };
    let architecture =
        Architecture::parse(architecture).ok_or(format!("{architecture} is no architecture"))?;
    let target = Target::published(architecture);
    let capabilities = match api.as_str() {
        "cuda" => target.capabilities(),
        "metal" => METAL,
        _ => return Err(format!("{api} is neither cuda nor metal").into()),
    };

    let (mut sources, mut steps) = (vec![], vec![]);
    for model in models {
        let graph = models::named(model)?;
        for tokens in tokens.split(',') {
            let tokens = tokens.parse()?;
            let dispatches: Vec<_> = guanaco_gpu::outline(&graph, capabilities, tokens)?
                .into_iter()
                .map(|dispatch| describe(dispatch, &mut sources))
                .collect();
            steps.push(json!({"model": model, "tokens": tokens, "dispatches": dispatches}));
        }
    }

    let compiler = Compiler::find(architecture, None)?;
    let kernels = sources.par_iter().enumerate().map(|(index, source)| {
        let stem = format!("{index} {}", source.name).replace([' ', '.'], "-");
        compile(&compiler, target, source, &Path::new(folder).join(stem))
            .map_err(|error| format!("{}: {error}", source.name).into())
    });
    let kernels: Vec<_> = kernels.collect::<Result<_>>()?;
    Ok(json!({"kernels": kernels, "steps": steps}))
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
