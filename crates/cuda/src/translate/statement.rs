//! Control flow and side effects.

use naga::{
    AtomicFunction, Barrier, Block, Constant, GatherMode, ScalarKind, Statement, SwitchCase,
    SwitchValue,
};

use super::function::{Id, Writer};
use super::operator::{from_bits, to_bits};
use super::value::Value;
use super::{Result, unsupported};

impl Writer<'_, '_> {
    pub fn block(&mut self, block: &Block) -> Result<()> {
        block
            .iter()
            .try_for_each(|statement| self.statement(statement))
    }

    fn nested(&mut self, head: String, block: &Block) -> Result<()> {
        self.open(head);
        self.block(block)?;
        self.close();
        Ok(())
    }

    fn statement(&mut self, statement: &Statement) -> Result<()> {
        let line = match *statement {
            Statement::Emit(ref range) => {
                return range.clone().try_for_each(|id| self.value(id).map(drop));
            }
            // Temporaries have unique names, so they need no scope.
            Statement::Block(ref block) => return self.block(block),
            Statement::If {
                condition,
                ref accept,
                ref reject,
            } => {
                let head = format!("if ({})", self.text(condition)?);
                self.nested(head, accept)?;
                return if reject.is_empty() {
                    Ok(())
                } else {
                    self.nested("else".into(), reject)
                };
            }
            Statement::Switch {
                selector,
                ref cases,
            } => return self.switch(selector, cases),
            Statement::Loop {
                ref body,
                ref continuing,
                break_if,
            } => {
                return self.repeat(body, continuing, break_if);
            }
            Statement::Break => "break;".into(),
            Statement::Continue => {
                format!("goto {};", self.loops.last().cloned().unwrap_or_default())
            }
            Statement::Return { value: None } => "return;".into(),
            Statement::Return { value: Some(value) } => format!("return {};", self.text(value)?),
            // It orders a block's accesses to global memory too.
            Statement::ControlBarrier(flags)
                if (Barrier::WORK_GROUP | Barrier::STORAGE).contains(flags) =>
            {
                "__syncthreads();".into()
            }
            Statement::WorkGroupUniformLoad { pointer, result } => {
                let place = self.place(pointer)?;
                self.line("__syncthreads();");
                self.set(result, &place)?;
                "__syncthreads();".into()
            }
            Statement::Store { pointer, value } => {
                format!("{} = {};", self.place(pointer)?, self.text(value)?)
            }
            Statement::Atomic {
                pointer,
                fun,
                value,
                result,
            } => {
                let call = self.atomic(pointer, fun, value)?;
                return self.call(&call, result);
            }
            Statement::Call {
                function,
                ref arguments,
                result,
            } => {
                let mut arguments = arguments
                    .iter()
                    .map(|&id| self.text(id))
                    .collect::<Result<Vec<_>>>()?;
                arguments.extend(
                    self.globals
                        .implicit_parameters(&self.module_info[function])
                        .map(|(name, _)| name.clone()),
                );
                return self.call(
                    &format!("function{}({})", function.index(), arguments.join(", ")),
                    result,
                );
            }
            Statement::SubgroupGather {
                mode: GatherMode::ShuffleXor(mask),
                argument,
                result,
            } => {
                self.values[result.index()] = Some(self.shuffle(result, argument, mask)?);
                return Ok(());
            }
            Statement::CooperativeStore { target, data }
                if self.types.name(self.ty(target))? == "Accumulator" =>
            {
                format!(
                    "store_accumulator({}, {});",
                    self.text(target)?,
                    self.matrix_place(data)?
                )
            }
            ref other => return unsupported(other),
        };
        self.line(line);
        Ok(())
    }

    fn set(&mut self, result: Id, text: &str) -> Result<()> {
        self.values[result.index()] = Some(self.keep(result, text)?);
        Ok(())
    }

    fn call(&mut self, call: &str, result: Option<Id>) -> Result<()> {
        match result {
            Some(result) => self.set(result, call)?,
            None => self.line(format!("{call};")),
        }
        Ok(())
    }

    fn switch(&mut self, selector: Id, cases: &[SwitchCase]) -> Result<()> {
        let head = format!("switch ({})", self.text(selector)?);
        self.open(head);
        for case in cases {
            let label = match case.value {
                SwitchValue::I32(value) => format!("case {value}:"),
                SwitchValue::U32(value) => format!("case {value}u:"),
                SwitchValue::Default => "default:".into(),
            };
            self.nested(label, &case.body)?;
            if !case.fall_through {
                self.line("break;");
            }
        }
        self.close();
        Ok(())
    }

    fn repeat(&mut self, body: &Block, continuing: &Block, break_if: Option<Id>) -> Result<()> {
        let label = self.fresh_name("next");
        let keeps_rolled =
            |(_, constant): (_, &Constant)| constant.name.as_deref() == Some("KEEPS_LOOPS_ROLLED");
        if self.module.constants.iter().any(keeps_rolled) {
            self.line("#pragma unroll 1");
        }
        self.open("for (;;)");
        self.loops.push(label.clone());
        self.block(body)?;
        self.loops.pop();
        self.line(format!("{label}:;"));
        self.block(continuing)?;
        if let Some(condition) = break_if {
            let line = format!("if ({}) break;", self.text(condition)?);
            self.line(line);
        }
        self.close();
        Ok(())
    }

    fn atomic(&mut self, pointer: Id, function: AtomicFunction, value: Id) -> Result<String> {
        let name = match function {
            _ if self.scalar(value)?.kind == ScalarKind::Float => {
                return unsupported(format_args!("a float atomic"));
            }
            AtomicFunction::Add => "atomicAdd",
            AtomicFunction::Subtract => "atomicSub",
            AtomicFunction::Min => "atomicMin",
            AtomicFunction::Max => "atomicMax",
            AtomicFunction::And => "atomicAnd",
            AtomicFunction::InclusiveOr => "atomicOr",
            other => return unsupported(format_args!("the atomic {other:?}")),
        };
        Ok(format!(
            "{name}(&{}, {})",
            self.text(pointer)?,
            self.text(value)?
        ))
    }

    fn shuffle(&mut self, result: Id, argument: Id, mask: Id) -> Result<Value> {
        let (scalar, mask, warp) = (
            self.scalar(argument)?,
            self.text(mask)?,
            self.types.target.warp,
        );
        let shuffled = self.scalars(argument)?.into_iter().map(|x| {
            from_bits(
                scalar,
                &format!(
                    "__shfl_xor_sync(0xffffffffu, {}, (i32){mask}, {warp})",
                    to_bits(scalar, &x)
                ),
            )
        });
        self.keep_scalars(result, shuffled.collect::<Result<_>>()?)
    }
}
