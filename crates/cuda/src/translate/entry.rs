//! The kernel's entry point.

use naga::{Binding, BuiltIn, Expression, Handle, Literal, Module, Type, TypeInner};

use super::function::Writer;
use super::value::Value;
use super::{ENTRY, Result, unsupported};

/// How many blocks of the kernel to fit on a multiprocessor. Left to itself, `ptxas` saves
/// registers by putting off each load until its use, where these kernels need their loads under way
/// early.
fn min_blocks_per_sm(module: &Module) -> Option<u32> {
    named_constant(module, "RESIDENT_WORKGROUPS")
}

pub(super) fn named_constant(module: &Module, name: &str) -> Option<u32> {
    let (_, constant) = module
        .constants
        .iter()
        .find(|(_, constant)| constant.name.as_deref() == Some(name))?;
    match module.global_expressions[constant.init] {
        Expression::Literal(Literal::U32(number)) => Some(number),
        _ => None,
    }
}

impl Writer<'_, '_> {
    pub fn entry(mut self, threads: u32) -> Result<String> {
        let (name, parameters) = (
            ENTRY.to_string_lossy(),
            self.globals.kernel_parameters.join(", "),
        );
        let blocks = min_blocks_per_sm(self.module).filter(|_| self.types.target.ptx);
        let bounds = blocks.map_or(threads.to_string(), |blocks| format!("{threads}, {blocks}"));
        self.open(format!(
            "extern \"C\" __global__ void __launch_bounds__({bounds}) {name}({parameters})"
        ));
        if self.types.target.overlaps_launches() {
            for action in ["launch_dependents", "wait"] {
                self.line(format!(
                    "asm volatile(\"griddepcontrol.{action};\" : : : \"memory\");"
                ));
            }
        }
        for local in std::mem::take(&mut self.globals.kernel_locals) {
            self.line(local);
        }
        for argument in &self.function.arguments {
            let value = self.input(argument.binding.as_ref(), argument.ty, threads)?;
            self.arguments.push(value);
        }
        self.body()
    }

    fn input(&self, binding: Option<&Binding>, ty: Handle<Type>, threads: u32) -> Result<Value> {
        let warp = self.types.target.warp;
        let builtin = match (binding, &self.module.types[ty].inner) {
            (Some(&Binding::BuiltIn(builtin)), _) => builtin,
            (None, TypeInner::Struct { members, .. }) => {
                let members = members
                    .iter()
                    .map(|member| self.input(member.binding.as_ref(), member.ty, threads));
                return members.collect::<Result<_>>().map(Value::Members);
            }
            (other, _) => return unsupported(other),
        };
        let vector = |axes: [&str; 3]| Value::vector(axes.map(|axis| format!("((u32){axis})")));
        Ok(match builtin {
            BuiltIn::LocalInvocationIndex => Value::Text("((u32)threadIdx.x)".into()),
            BuiltIn::LocalInvocationId => vector(["threadIdx.x", "0", "0"]),
            BuiltIn::GlobalInvocationId => vector([
                &format!("blockIdx.x * {threads}u + threadIdx.x"),
                "blockIdx.y",
                "blockIdx.z",
            ]),
            BuiltIn::WorkGroupId => vector(["blockIdx.x", "blockIdx.y", "blockIdx.z"]),
            BuiltIn::NumWorkGroups => vector(["gridDim.x", "gridDim.y", "gridDim.z"]),
            BuiltIn::SubgroupSize => Value::Text(format!("{warp}u")),
            BuiltIn::SubgroupId => Value::Text(format!("(threadIdx.x / {warp}u)")),
            BuiltIn::SubgroupInvocationId => Value::Text(format!("(threadIdx.x % {warp}u)")),
            BuiltIn::NumSubgroups => Value::Text(format!("{}u", threads.div_ceil(warp))),
            other => return unsupported(other),
        })
    }
}
