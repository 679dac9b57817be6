//! The functions of `vector_access.wgsl`. WGSL can only spell them scalar by scalar, and NVRTC does
//! not join the pieces.

use naga::{ArraySize, TypeInner};

use super::function::Writer;
use super::{Result, unsupported};

impl Writer<'_, '_> {
    /// The one statement that stands for the function's body, if it is one of them.
    pub fn vector_access(&mut self) -> Result<Option<String>> {
        let name = self.function.name.as_deref().unwrap_or_default();
        let Some((verb @ ("load" | "store"), array)) = name.split_once("_vec4_") else {
            return Ok(None);
        };
        let variables = &self.module.global_variables;
        let named = self
            .globals
            .variables
            .iter()
            .find(|&(&id, _)| variables[id].name.as_deref() == Some(array));
        let place = named.and_then(|(&id, global)| {
            let TypeInner::Array { base, size, .. } = self.module.types[variables[id].ty].inner
            else {
                return None;
            };
            let TypeInner::Scalar(scalar) = self.module.types[base].inner else {
                return None;
            };
            let member = if size == ArraySize::Dynamic { "" } else { ".v" };
            Some(format!(
                "&{}{member}[{}u * a0]",
                global.name,
                16 / scalar.width
            ))
        });
        Ok(Some(match (place, verb) {
            (None, _) => {
                return unsupported(format_args!("{name}, which names no array of scalars,"));
            }
            (Some(place), "load") => format!("return *(const u32x4*){place};"),
            (Some(place), _) => format!("*(u32x4*){place} = a1;"),
        }))
    }
}
