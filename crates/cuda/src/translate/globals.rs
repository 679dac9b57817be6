//! What lies outside functions: constants, bindings, and workgroup and private variables.

use std::collections::{BTreeMap, BTreeSet};

use guanaco_gpu::Source;
use naga::valid::{FunctionInfo, GlobalUse};
use naga::{
    AddressSpace, ArraySize, Constant, Expression, GlobalVariable, Handle, StorageAccess,
    TypeInner, VectorSize,
};

use super::entry::named_constant;
use super::types::Types;
use super::value::Value;
use super::{Result, TranslateError, unsupported};

/// The most that a kernel's parameters may take, less 8 pointers.
const MAX_ARG_BYTES: usize = 4096 - 64;

pub(super) struct Global {
    pub name: String,
    /// C has no variable that is both global and per thread or launch, so those are passed to each
    /// function as this parameter.
    pub parameter: Option<String>,
}

#[derive(Default)]
pub(super) struct Globals {
    pub declarations: String,
    pub shared_bytes: u64,
    /// Those that the entry point uses.
    pub variables: BTreeMap<Handle<GlobalVariable>, Global>,
    pub kernel_parameters: Vec<String>,
    /// Declarations of the private variables.
    pub kernel_locals: Vec<String>,
    tables: BTreeSet<Handle<Constant>>,
}

impl Globals {
    pub fn new(
        module: &naga::Module,
        uses: &FunctionInfo,
        source: &Source,
        types: &mut Types,
    ) -> Result<Self> {
        let mut this = Self::default();
        // A binding that the kernel ignores keeps its place.
        this.kernel_parameters.push("u32".into());
        this.kernel_parameters
            .extend(source.writes.iter().map(|_| "const u32*".into()));
        let mut shared = String::new();

        for (handle, variable) in module
            .global_variables
            .iter()
            .filter(|&(handle, _)| !uses[handle].is_empty())
        {
            let name = format!("g{}", handle.index());
            let global = match variable.space {
                AddressSpace::Uniform => this.arguments(name, variable, source, types)?,
                AddressSpace::Storage { access } => {
                    this.buffer(name, variable, access, source, types)?
                }
                AddressSpace::Private => this.private(name, variable, uses[handle], types)?,
                AddressSpace::WorkGroup => {
                    shared += &format!("    alignas(16) {} {name};\n", types.name_of(variable.ty)?);
                    this.shared_bytes += types.layout(variable.ty)?.0.next_multiple_of(16);
                    Global {
                        name: format!("workgroup[0].{name}"),
                        parameter: None,
                    }
                }
                other => return unsupported(other),
            };
            this.variables.insert(handle, global);
        }
        if !shared.is_empty() {
            this.declarations += &format!(
                "struct Workgroup {{\n{shared}}};\n\
                 static_assert(sizeof(Workgroup) == {}, \"the launch has another size\");\n\
                 extern __shared__ Workgroup workgroup[];\n",
                this.shared_bytes
            );
        }
        Ok(this)
    }

    fn arguments(
        &mut self,
        name: String,
        variable: &GlobalVariable,
        source: &Source,
        types: &mut Types,
    ) -> Result<Global> {
        let module = types.module;
        let is_plain = matches!(module.types[variable.ty].inner, TypeInner::Array { base, stride: 16, .. }
            if matches!(module.types[base].inner, TypeInner::Vector { size: VectorSize::Quad, .. }));
        let fits = types.layout(variable.ty)?.0 <= (source.args * 4).min(MAX_ARG_BYTES) as u64;
        if binding(variable) != Some(0) || !is_plain || !fits {
            return unsupported(format_args!(
                "a uniform that is not the {} words of binding 0",
                source.args
            ));
        }
        let ty = types.name_of(variable.ty)?;
        self.kernel_parameters[0] = format!("const {ty} {name}");
        Ok(Global {
            parameter: Some(format!("const {ty}& {name}")),
            name,
        })
    }

    fn buffer(
        &mut self,
        name: String,
        variable: &GlobalVariable,
        access: StorageAccess,
        source: &Source,
        types: &mut Types,
    ) -> Result<Global> {
        let written = access.contains(StorageAccess::STORE);
        let Some(index) =
            binding(variable).filter(|index| (1..=source.writes.len()).contains(index))
        else {
            return Err(TranslateError::Invalid(format!(
                "{:?} is not among its buffers",
                variable.binding
            )));
        };
        if written && !source.writes[index - 1] {
            return Err(TranslateError::Invalid(format!(
                "it writes binding {index}, which is only to be read"
            )));
        }
        let item = match types.module.types[variable.ty].inner {
            // Only for these are the layouts of C and WGSL sure to agree.
            TypeInner::Array {
                base,
                size: ArraySize::Dynamic,
                stride,
            } if types.module.types[base].inner.scalar().is_some()
                || matches!(types.module.types[base].inner, TypeInner::Atomic(_)) =>
            {
                if types.layout(base)?.0 != stride.into() {
                    return unsupported(format_args!("a buffer of padded items"));
                }
                types.name_of(base)?
            }
            ref other => return unsupported(format_args!("a buffer of {other:?}")),
        };
        // `__restrict__` on what is written would let a compiler move accesses across a barrier.
        // Where launches overlap, an earlier kernel may be writing what this one only reads, and it
        // would let a load move above the wait for that kernel.
        let host_written = named_constant(types.module, "HOST_WRITTEN_BINDINGS").unwrap_or(0);
        let may_change =
            types.target.overlaps_launches() && host_written.unbounded_shr(index as u32) & 1 == 0;
        let parameter = if written {
            format!("{item}* {name}")
        } else if may_change {
            format!("const {item}* {name}")
        } else {
            format!("const {item}* __restrict__ {name}")
        };
        self.kernel_parameters[index] = parameter.clone();
        Ok(Global {
            name,
            parameter: Some(parameter),
        })
    }

    fn private(
        &mut self,
        name: String,
        variable: &GlobalVariable,
        uses: GlobalUse,
        types: &mut Types,
    ) -> Result<Global> {
        let ty = types.name_of(variable.ty)?;
        let initial = match variable.init {
            Some(init) => self.evaluate(init, types)?.initialiser(),
            None => "{}".into(),
        };
        // A table that is only read needs no copy for each thread.
        let is_table = variable.init.is_some()
            && uses == GlobalUse::READ
            && matches!(
                types.module.types[variable.ty].inner,
                TypeInner::Array { .. }
            );
        if is_table {
            self.declarations += &format!("static __device__ const {ty} {name} = {initial};\n");
            return Ok(Global {
                name,
                parameter: None,
            });
        }
        self.kernel_locals.push(format!("{ty} {name} = {initial};"));
        Ok(Global {
            parameter: Some(format!("{ty}& {name}")),
            name,
        })
    }

    pub fn constant(&mut self, handle: Handle<Constant>, types: &mut Types) -> Result<Value> {
        let constant = &types.module.constants[handle];
        if !matches!(
            types.module.types[constant.ty].inner,
            TypeInner::Array { .. }
        ) {
            return self.evaluate(constant.init, types);
        }
        let name = format!("c{}", handle.index());
        if self.tables.insert(handle) {
            let (ty, items) = (
                types.name_of(constant.ty)?,
                self.evaluate(constant.init, types)?,
            );
            self.declarations += &format!(
                "static __device__ const {ty} {name} = {};\n",
                items.initialiser()
            );
        }
        Ok(Value::Text(name))
    }

    /// The parser has already folded everything else.
    fn evaluate(&mut self, handle: Handle<Expression>, types: &mut Types) -> Result<Value> {
        let module = types.module;
        match module.global_expressions[handle] {
            Expression::Literal(literal) => Value::literal(literal),
            Expression::Constant(constant) => self.evaluate(module.constants[constant].init, types),
            Expression::ZeroValue(ty) => Ok(Value::Text(types.name_of(ty)? + "{}")),
            Expression::Splat { size, value } => Ok(Value::Items(vec![
                self.evaluate(value, types)?;
                size as usize
            ])),
            Expression::Compose { ty, ref components } => {
                let mut parts = vec![];
                if let TypeInner::Vector { .. } = module.types[ty].inner {
                    for part in naga::proc::flatten_compose(
                        ty,
                        components,
                        &module.global_expressions,
                        &module.types,
                    ) {
                        parts.push(self.evaluate(part, types)?);
                    }
                } else {
                    for &part in components {
                        parts.push(self.evaluate(part, types)?);
                    }
                }
                let is_struct = matches!(module.types[ty].inner, TypeInner::Struct { .. });
                Ok(if is_struct {
                    Value::Members(parts)
                } else {
                    Value::Items(parts)
                })
            }
            ref other => unsupported(other),
        }
    }

    /// The globals that a function with these uses receives besides its arguments: the name and the
    /// parameter.
    pub fn implicit_parameters<'a>(
        &'a self,
        uses: &'a FunctionInfo,
    ) -> impl Iterator<Item = (&'a String, &'a String)> {
        let used = self
            .variables
            .iter()
            .filter(|&(&handle, _)| !uses[handle].is_empty());
        used.filter_map(|(_, global)| Some((&global.name, global.parameter.as_ref()?)))
    }
}

fn binding(variable: &GlobalVariable) -> Option<usize> {
    variable
        .binding
        .filter(|binding| binding.group == 0)
        .map(|binding| binding.binding as usize)
}
