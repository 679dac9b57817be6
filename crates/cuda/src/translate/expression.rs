//! Expressions that name, build and take apart values.

use naga::{
    AddressSpace, ArraySize, CooperativeData, CooperativeRole, Expression, RelationalFunction,
    TypeInner,
};

use super::function::{Id, Writer};
use super::value::Value;
use super::{Result, unsupported};

impl Writer<'_, '_> {
    /// Evaluates the expression if that has not happened yet.
    pub fn value(&mut self, id: Id) -> Result<Value> {
        if let Some(value) = &self.values[id.index()] {
            return Ok(value.clone());
        }
        let value = self.evaluate(id)?;
        self.values[id.index()] = Some(value.clone());
        Ok(value)
    }

    fn evaluate(&mut self, id: Id) -> Result<Value> {
        match self.function.expressions[id] {
            Expression::Literal(literal) => Value::literal(literal),
            Expression::Constant(constant) => self.globals.constant(constant, self.types),
            Expression::ZeroValue(ty) => Ok(Value::Text(self.types.name_of(ty)? + "{}")),
            Expression::FunctionArgument(index) => Ok(self.arguments[index as usize].clone()),
            Expression::LocalVariable(local) => Ok(Value::Text(format!("l{}", local.index()))),
            // One that is missing is only ever named, as in `_ = &buffer`.
            Expression::GlobalVariable(global) => Ok(Value::Text(
                self.globals
                    .variables
                    .get(&global)
                    .map(|g| g.name.clone())
                    .unwrap_or_default(),
            )),
            Expression::Compose { ref components, .. } => {
                let parts = components
                    .iter()
                    .map(|&part| Ok((self.value(part)?, self.ty(part))));
                let parts = parts.collect::<Result<_>>()?;
                Value::compose(self.ty(id), parts)
            }
            Expression::Splat { size, value } => {
                Ok(Value::Items(vec![self.value(value)?; size as usize]))
            }
            Expression::Swizzle {
                size,
                vector,
                pattern,
            } => {
                let vector = self.value(vector)?;
                Ok(Value::Items(
                    pattern[..size as usize]
                        .iter()
                        .map(|&i| vector.item(i as usize))
                        .collect(),
                ))
            }
            Expression::AccessIndex { base, index } => {
                let value = self.value(base)?;
                Ok(match self.pointee(base) {
                    TypeInner::Struct { .. } => value.member(index as usize),
                    TypeInner::Array {
                        size: ArraySize::Dynamic,
                        ..
                    } => Value::Text(format!("{}[{index}u]", value.initialiser())),
                    _ => value.item(index as usize),
                })
            }
            Expression::Access { base, index } => self.access(id, base, index),
            Expression::Load { pointer } => {
                let place = self.place(pointer)?;
                self.keep(id, &place)
            }
            Expression::Unary { op, expr } => self.unary(id, op, expr),
            Expression::Binary { op, left, right } => self.binary(id, op, left, right),
            Expression::As { expr, .. } => self.convert(id, expr),
            Expression::Bitcast { expr, .. } => self.bitcast(id, expr),
            Expression::Select {
                condition,
                accept,
                reject,
            } => {
                let operands = [
                    self.scalars(condition)?,
                    self.scalars(accept)?,
                    self.scalars(reject)?,
                ];
                let chosen = each(&operands, |x| Ok(format!("{} ? {} : {}", x[0], x[1], x[2])))?;
                self.keep_scalars(id, chosen)
            }
            Expression::Relational {
                fun: fun @ (RelationalFunction::All | RelationalFunction::Any),
                argument,
            } => {
                let joined = self
                    .scalars(argument)?
                    .join(if fun == RelationalFunction::All {
                        " & "
                    } else {
                        " | "
                    });
                self.keep(id, &joined)
            }
            Expression::Math {
                fun,
                arg,
                arg1,
                arg2,
                arg3,
            } => {
                let arguments: Vec<_> = [Some(arg), arg1, arg2, arg3]
                    .into_iter()
                    .flatten()
                    .collect();
                self.math(id, fun, &arguments)
            }
            Expression::CooperativeLoad { role, data, .. } => {
                let place = self.matrix_place(data)?;
                match role {
                    CooperativeRole::C => self.keep(id, &format!("load_accumulator({place})")),
                    _ => self.keep(
                        id,
                        &format!("load_fragment({place}, {})", role == CooperativeRole::A),
                    ),
                }
            }
            Expression::CooperativeMultiplyAdd { a, b, c } => {
                let call = format!(
                    "multiply_add({}, {}, {})",
                    self.text(a)?,
                    self.text(b)?,
                    self.text(c)?
                );
                self.keep(id, &call)
            }
            ref other => unsupported(other),
        }
    }

    /// The type behind a pointer, or of a value itself.
    fn pointee(&self, id: Id) -> &TypeInner {
        match *self.ty(id) {
            TypeInner::Pointer { base, .. } => &self.module.types[base].inner,
            ref other => other,
        }
    }

    /// What a load or store through the pointer names.
    pub fn place(&mut self, pointer: Id) -> Result<String> {
        let place = self.text(pointer)?;
        Ok(match *self.pointee(pointer) {
            TypeInner::Atomic(scalar) => {
                format!(
                    "*(volatile {}*)&{place}",
                    super::types::scalar_name(scalar)?
                )
            }
            _ => place,
        })
    }

    fn access(&mut self, id: Id, base: Id, index: Id) -> Result<Value> {
        let index = format!("(u32){}", self.text(index)?);
        if let TypeInner::Array {
            size: ArraySize::Dynamic,
            ..
        } = self.pointee(base)
        {
            return Ok(Value::Text(format!("{}[{index}]", self.text(base)?)));
        }
        // Registers have no addresses, so indexing would move the vector to memory.
        if let TypeInner::Vector { .. } = self.ty(base) {
            let mut items = self.scalars(base)?.into_iter().enumerate().rev();
            let last = items.next().map(|(_, item)| item).unwrap_or_default();
            let chosen = items.fold(last, |rest, (i, item)| {
                format!("{index} == {i}u ? {item} : {rest}")
            });
            return self.keep(id, &chosen);
        }
        let whole = match self.value(base)? {
            Value::Text(text) => text,
            _ => {
                let text = self.text(base)?;
                self.keep(base, &text)?.initialiser()
            }
        };
        Ok(Value::Text(format!("{whole}.v[{index}]")))
    }

    /// The arguments that say where a cooperative matrix lies.
    pub fn matrix_place(&mut self, data: CooperativeData) -> Result<String> {
        let is_scalar = matches!(
            self.pointee(data.pointer),
            TypeInner::Scalar(_) | TypeInner::ValuePointer { size: None, .. }
        );
        if !is_scalar || self.ty(data.pointer).pointer_space() != Some(AddressSpace::WorkGroup) {
            return unsupported(format_args!(
                "a cooperative matrix that is not in a workgroup array of scalars"
            ));
        }
        Ok(format!(
            "&{}, (u32){}, {}",
            self.text(data.pointer)?,
            self.text(data.stride)?,
            data.row_major
        ))
    }
}

/// Applies `function` to matching scalars of the operands. A lone scalar matches every one.
pub(super) fn each(
    operands: &[Vec<String>],
    function: impl Fn(&[&str]) -> Result<String>,
) -> Result<Vec<String>> {
    let len = operands.iter().map(Vec::len).max().unwrap_or(0);
    (0..len)
        .map(|i| {
            function(
                &operands
                    .iter()
                    .map(|x| x[i % x.len()].as_str())
                    .collect::<Vec<_>>(),
            )
        })
        .collect()
}
