//! C's names for WGSL's types. Vectors, matrices and arrays are all structs around an array `v`.

use naga::{ArraySize, CooperativeRole, CooperativeSize, Handle, Module, Scalar, Type, TypeInner};

use super::{Result, Target, unsupported};

pub(super) struct Types<'a> {
    pub module: &'a Module,
    pub target: Target,
    pub declarations: String,
    pub has_matrices: bool,
    pub has_intrinsics: bool,
    declared: Vec<(TypeInner, String)>,
}

pub(super) fn scalar_name(scalar: Scalar) -> Result<&'static str> {
    match scalar {
        Scalar::U32 => Ok("u32"),
        Scalar::I32 => Ok("i32"),
        Scalar::F32 => Ok("f32"),
        Scalar::F16 => Ok("f16"),
        Scalar::BOOL => Ok("bool"),
        other => unsupported(other),
    }
}

/// Alignment is what lets a compiler move a vector with one instruction.
fn vector_alignment(size: u64, scalar: Scalar) -> u64 {
    u64::from(scalar.width) * if size == 3 { 1 } else { size }
}

impl<'a> Types<'a> {
    pub fn new(module: &'a Module, target: Target) -> Self {
        Self {
            module,
            target,
            declarations: String::new(),
            has_matrices: false,
            has_intrinsics: false,
            declared: vec![],
        }
    }

    pub fn name_of(&mut self, ty: Handle<Type>) -> Result<String> {
        self.name(&self.module.types[ty].inner)
    }

    /// Declares the type if it is new.
    pub fn name(&mut self, ty: &TypeInner) -> Result<String> {
        if let Some((_, name)) = self.declared.iter().find(|(known, _)| known == ty) {
            return Ok(name.clone());
        }
        let (name, members) = match *ty {
            TypeInner::Scalar(scalar) | TypeInner::Atomic(scalar) => {
                return Ok(scalar_name(scalar)?.into());
            }
            TypeInner::Pointer { base, .. } => return Ok(self.name_of(base)? + "&"),
            TypeInner::CooperativeMatrix { .. } => return self.cooperative(ty),
            TypeInner::Vector { size, scalar } => {
                let (item, size) = (scalar_name(scalar)?, size as u64);
                let alignment = vector_alignment(size, scalar);
                (
                    format!("{item}x{size}"),
                    format!("alignas({alignment}) {item} v[{size}];"),
                )
            }
            TypeInner::Matrix {
                columns,
                rows,
                scalar,
            } => {
                let column = self.name(&TypeInner::Vector { size: rows, scalar })?;
                (
                    format!("{column}x{}", columns as u8),
                    format!("{column} v[{}];", columns as u8),
                )
            }
            TypeInner::Array {
                base,
                size: ArraySize::Constant(len),
                ..
            } => {
                let item = self.name_of(base)?;
                (
                    format!("Array{}", self.declared.len()),
                    format!("{item} v[{len}];"),
                )
            }
            TypeInner::Struct { ref members, .. } => {
                let mut text = String::new();
                for (index, member) in members.iter().enumerate() {
                    text += &format!("{} m{index}; ", self.name_of(member.ty)?);
                }
                (
                    format!("Struct{}", self.declared.len()),
                    text.trim_end().into(),
                )
            }
            ref other => return unsupported(other),
        };
        self.declarations += &format!("struct {name} {{ {members} }};\n");
        self.declared.push((ty.clone(), name.clone()));
        Ok(name)
    }

    fn cooperative(&mut self, ty: &TypeInner) -> Result<String> {
        use {CooperativeRole::*, CooperativeSize::Sixteen};
        if !self.target.has_coopmat() {
            return unsupported(format_args!(
                "a cooperative matrix on a device without tensor cores"
            ));
        }
        self.has_matrices = true;
        match *ty {
            TypeInner::CooperativeMatrix {
                columns: Sixteen,
                rows: Sixteen,
                scalar,
                role,
            } => match (scalar, role) {
                (Scalar::F16, A | B) => Ok("Fragment".into()),
                (Scalar::F32, C) => Ok("Accumulator".into()),
                _ => unsupported(ty),
            },
            _ => unsupported(ty),
        }
    }

    /// The size and alignment that C gives the type.
    pub fn layout(&self, ty: Handle<Type>) -> Result<(u64, u64)> {
        Ok(match self.module.types[ty].inner {
            TypeInner::Scalar(scalar) | TypeInner::Atomic(scalar) => {
                (scalar.width.into(), scalar.width.into())
            }
            TypeInner::Vector { size, scalar } => (
                size as u64 * u64::from(scalar.width),
                vector_alignment(size as u64, scalar),
            ),
            TypeInner::Matrix {
                columns,
                rows,
                scalar,
            } => (
                columns as u64 * rows as u64 * u64::from(scalar.width),
                vector_alignment(rows as u64, scalar),
            ),
            TypeInner::Array {
                base,
                size: ArraySize::Constant(len),
                ..
            } => {
                let (size, alignment) = self.layout(base)?;
                (size * u64::from(len.get()), alignment)
            }
            TypeInner::Struct { ref members, .. } => {
                let (mut end, mut strictest) = (0u64, 1);
                for member in members {
                    let (size, alignment) = self.layout(member.ty)?;
                    end = end.next_multiple_of(alignment) + size;
                    strictest = strictest.max(alignment);
                }
                (end.next_multiple_of(strictest), strictest)
            }
            ref other => return unsupported(other),
        })
    }
}
