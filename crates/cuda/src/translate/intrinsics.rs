//! Functions that stand for an instruction, which WGSL can spell only slowly or not at all. They are
//! known by name, and declared in `vector_access.wgsl`, `header.wgsl`, `matvec_rows.wgsl` and
//! `intrinsics.wgsl`.

use naga::{ArraySize, TypeInner};

use super::function::Writer;
use super::{Result, unsupported};
use crate::native::TURING;

/// What an intrinsic's index counts.
const UNIT_BYTES: u32 = 16;

impl Writer<'_, '_> {
    /// The one statement that stands for the function's body, if it is one of them.
    pub fn intrinsic(&mut self) -> Result<Option<String>> {
        let name = self.function.name.as_deref().unwrap_or_default();
        if let Some(array) = name.strip_prefix("load_vec4_") {
            let place = self.unit(array, "a0")?;
            return Ok(Some(format!("return *(const u32x4*){place};")));
        }
        if let Some(array) = name.strip_prefix("store_vec4_") {
            return Ok(Some(format!("*(u32x4*){} = a1;", self.unit(array, "a0")?)));
        }
        if self.types.target.ptx && name == "byte_permute" {
            return Ok(Some("return permute_bytes(a0, a1, a2);".into()));
        }
        if self.types.target.ptx && name == "add_dot_int8x4" {
            return Ok(Some("return dot_bytes((i32)a1, (i32)a2, a0);".into()));
        }
        let statement = self.tensor_core_intrinsic(name)?;
        if statement.is_some() {
            if self.types.target.cuda_level() < TURING {
                return unsupported(format_args!("{name} on a device without tensor cores"));
            }
            self.types.has_intrinsics = true;
        }
        Ok(statement)
    }

    fn tensor_core_intrinsic(&self, name: &str) -> Result<Option<String>> {
        let copy = name
            .strip_prefix("copy_async_")
            .and_then(|arrays| arrays.split_once("_from_"));
        Ok(Some(if let Some((to, from)) = copy {
            let (to, from) = (self.unit(to, "a0")?, self.unit(from, "a1")?);
            format!("copy_async({to}, {from}, a2);")
        } else if let Some(array) = name.strip_prefix("load_matrices_") {
            format!("return load_quarters<u32x4>({});", self.unit(array, "a0")?)
        } else if let Some(array) = name.strip_prefix("load_transposed_") {
            format!(
                "return load_transposed<u32x4>({});",
                self.unit(array, "a0")?
            )
        } else if let Some(pending) = name.strip_prefix("wait_for_copies_") {
            format!("wait_for_copies<{pending}>();")
        } else {
            match name {
                "mma_f16" | "mma_i8_k32" | "mma_i8_k16" => format!("return {name}(a0, a1, a2);"),
                "fast_exp2" => "return fast_exp2(a0);".into(),
                "commit_copies" => "commit_copies();".into(),
                _ => return Ok(None),
            }
        }))
    }

    /// The address of a global array's 16 bytes number `index`.
    fn unit(&self, array: &str, index: &str) -> Result<String> {
        let variables = &self.module.global_variables;
        let named = self
            .globals
            .variables
            .iter()
            .find(|&(&id, _)| variables[id].name.as_deref() == Some(array));
        let place = named.and_then(|(&id, global)| {
            let TypeInner::Array { size, stride, .. } = self.module.types[variables[id].ty].inner
            else {
                return None;
            };
            let member = if size == ArraySize::Dynamic { "" } else { ".v" };
            UNIT_BYTES.is_multiple_of(stride).then(|| {
                let items = UNIT_BYTES / stride;
                format!("&{}{member}[{items}u * {index}]", global.name)
            })
        });
        place.map_or_else(
            || unsupported(format_args!("{array}, which names no array of scalars,")),
            Ok,
        )
    }
}
