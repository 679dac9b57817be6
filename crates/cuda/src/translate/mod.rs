//! WGSL to header-free CUDA C.
//!
//! Every expression becomes one temporary per scalar, so the C needs no vector operators and means
//! the same to every compiler. What differs between devices is decided here, from a [`Target`], and
//! never by a macro.

mod entry;
mod expression;
mod function;
mod globals;
mod intrinsics;
mod math;
mod operator;
mod statement;
mod target;
mod types;
mod value;

#[cfg(test)]
mod tests;

use std::ffi::CStr;

use guanaco_gpu::Source;
use naga::valid::{self, ValidationFlags, Validator};

use self::function::Writer;
use self::globals::Globals;
pub(crate) use self::target::HOPPER;
pub use self::target::Target;
use self::types::Types;
use crate::native::AMPERE;

/// The name of every kernel's one function.
pub(crate) const ENTRY: &CStr = c"guanaco_kernel";

/// A kernel whose parameters are its arguments as one struct, and then a pointer for each buffer.
#[derive(Debug)]
pub struct Translation {
    pub code: String,
    pub threads: u32,
    /// All of it is dynamic, since only that kind may exceed 48 KiB.
    pub shared_bytes: u32,
}

impl Translation {
    /// The code with launch bounds of one block per SM, so that it may use the most registers.
    pub(crate) fn with_max_registers(&self) -> Option<String> {
        let (before, bounds) = self.code.split_once("__launch_bounds__(")?;
        Some(format!(
            "{before}__launch_bounds__({}, 1){}",
            self.threads,
            bounds.split_once(')')?.1
        ))
    }
}

#[derive(Debug, thiserror::Error)]
pub enum TranslateError {
    #[error("its WGSL is not valid: {0}")]
    Invalid(String),
    #[error("{0} has no translation to CUDA C")]
    Unsupported(String),
    #[error("it needs {needed} bytes of shared memory, and the device has {limit}")]
    SharedMemory { needed: u64, limit: u32 },
}

type Result<T> = std::result::Result<T, TranslateError>;

fn unsupported<T>(what: impl std::fmt::Debug) -> Result<T> {
    Err(TranslateError::Unsupported(format!("{what:?}")))
}

pub fn translate(source: &Source, target: Target) -> Result<Translation> {
    let wgsl = &source.wgsl;
    let module = naga::front::wgsl::parse_str(wgsl)
        .map_err(|e| TranslateError::Invalid(e.emit_to_string(wgsl)))?;
    let info = Validator::new(ValidationFlags::all(), valid::Capabilities::all())
        .subgroup_stages(valid::ShaderStages::COMPUTE)
        .subgroup_operations(valid::SubgroupOperationSet::all())
        .validate(&module)
        .map_err(|e| TranslateError::Invalid(e.emit_to_string(wgsl)))?;
    let Some(index) = module
        .entry_points
        .iter()
        .position(|entry| entry.name == "main")
    else {
        return Err(TranslateError::Invalid(
            "it has no entry point named main".into(),
        ));
    };
    let (entry, entry_info) = (&module.entry_points[index], info.get_entry_point(index));
    let threads = match entry.workgroup_size {
        [threads @ 1..=1024, 1, 1] => threads,
        size => return unsupported(format_args!("a workgroup of {size:?}")),
    };

    let mut types = Types::new(&module, target);
    let mut globals = Globals::new(&module, entry_info, source, &mut types)?;
    if globals.shared_bytes > target.shared_bytes.into() {
        return Err(TranslateError::SharedMemory {
            needed: globals.shared_bytes,
            limit: target.shared_bytes,
        });
    }
    let mut functions = String::new();
    for handle in function::reachable(&module, &entry.function) {
        let writer = Writer::new(
            &module.functions[handle],
            &info[handle],
            &info,
            &mut types,
            &mut globals,
        );
        functions += &writer.helper(handle)?;
    }
    functions += &Writer::new(&entry.function, entry_info, &info, &mut types, &mut globals)
        .entry(threads)?;
    if types.has_matrices && !threads.is_multiple_of(target.warp) {
        return unsupported(format_args!(
            "a cooperative matrix in a workgroup of {threads}"
        ));
    }

    let title = format!("// {}\n", source.name.replace(['\n', '\r', '\\'], " "));
    let dialect = if target.ptx {
        include_str!("prelude/ptx.cu")
    } else {
        include_str!("prelude/clang.cu")
    };
    let matrices = if types.has_matrices {
        include_str!("prelude/matrices.cu")
    } else {
        ""
    };
    let [intrinsics, generation] = match (types.has_intrinsics, target.cuda_level() >= AMPERE) {
        (false, _) => [""; 2],
        (true, is_ampere) => [
            include_str!("prelude/intrinsics.cu"),
            if is_ampere {
                include_str!("prelude/intrinsics_sm80.cu")
            } else {
                include_str!("prelude/intrinsics_sm75.cu")
            },
        ],
    };
    // A compiler that lacks `__dp4a` must still take the kernels that do without it.
    let has_dot = !target.ptx && functions.contains("dot_bytes(");
    let dialect = &[
        dialect,
        if has_dot {
            include_str!("prelude/clang_dot.cu")
        } else {
            ""
        },
    ]
    .concat();
    let common = include_str!("prelude/common.cu");
    let parts: [&str; _] = [
        &title,
        common,
        dialect,
        intrinsics,
        generation,
        matrices,
        &types.declarations,
        &globals.declarations,
        &functions,
    ];
    Ok(Translation {
        code: parts.join("\n"),
        threads,
        shared_bytes: globals.shared_bytes as u32,
    })
}
