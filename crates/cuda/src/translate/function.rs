//! One function being written.

use std::collections::BTreeSet;

use naga::valid::{FunctionInfo, ModuleInfo};
use naga::{Block, Expression, Function, Handle, Module, Scalar, Statement, TypeInner};

use super::globals::Globals;
use super::types::{Types, scalar_name};
use super::value::Value;
use super::{Result, unsupported};

pub(super) type Id = Handle<Expression>;

pub(super) struct Writer<'a, 'm> {
    pub module: &'m Module,
    pub module_info: &'m ModuleInfo,
    pub function: &'m Function,
    pub info: &'m FunctionInfo,
    pub types: &'a mut Types<'m>,
    pub globals: &'a mut Globals,
    pub arguments: Vec<Value>,
    pub values: Vec<Option<Value>>,
    /// The label that `continue` goes to, for each open loop.
    pub loops: Vec<String>,
    pub code: String,
    depth: usize,
    names: usize,
}

/// Visits every statement of a block, however deep.
fn walk<'a>(block: &'a Block, visit: &mut impl FnMut(&'a Statement)) {
    for statement in block {
        visit(statement);
        match statement {
            Statement::Block(inner) => walk(inner, visit),
            Statement::If {
                accept: first,
                reject: second,
                ..
            }
            | Statement::Loop {
                body: first,
                continuing: second,
                ..
            } => {
                walk(first, visit);
                walk(second, visit);
            }
            Statement::Switch { cases, .. } => {
                cases.iter().for_each(|case| walk(&case.body, visit))
            }
            _ => {}
        }
    }
}

/// The functions that `root` calls, directly or not. Each comes before its callers.
pub(super) fn reachable(module: &Module, root: &Function) -> BTreeSet<Handle<Function>> {
    let (mut found, mut pending) = (BTreeSet::new(), vec![root]);
    while let Some(caller) = pending.pop() {
        walk(&caller.body, &mut |statement| {
            if let Statement::Call { function, .. } = *statement
                && found.insert(function)
            {
                pending.push(&module.functions[function]);
            }
        });
    }
    found
}

impl<'a, 'm> Writer<'a, 'm> {
    pub fn new(
        function: &'m Function,
        info: &'m FunctionInfo,
        module_info: &'m ModuleInfo,
        types: &'a mut Types<'m>,
        globals: &'a mut Globals,
    ) -> Self {
        Self {
            module: types.module,
            module_info,
            function,
            info,
            types,
            globals,
            arguments: vec![],
            values: vec![None; function.expressions.len()],
            loops: vec![],
            code: String::new(),
            depth: 0,
            names: 0,
        }
    }

    pub fn helper(mut self, handle: Handle<Function>) -> Result<String> {
        let mut parameters = vec![];
        for (index, argument) in self.function.arguments.iter().enumerate() {
            parameters.push(format!("{} a{index}", self.types.name_of(argument.ty)?));
            self.arguments.push(Value::Text(format!("a{index}")));
        }
        parameters.extend(
            self.globals
                .implicit_parameters(self.info)
                .map(|(_, parameter)| parameter.clone()),
        );
        let result = match &self.function.result {
            Some(result) => self.types.name_of(result.ty)?,
            None => "void".into(),
        };
        self.line(format!(
            "// {}",
            self.function.name.as_deref().unwrap_or_default()
        ));
        self.open(format!(
            "HELPER {result} function{}({})",
            handle.index(),
            parameters.join(", ")
        ));
        let Some(statement) = self.intrinsic()? else {
            return self.body();
        };
        self.line(statement);
        self.close();
        Ok(self.code)
    }

    /// Follows the signature, and returns the whole text.
    pub fn body(mut self) -> Result<String> {
        for (handle, local) in self.function.local_variables.iter() {
            let ty = self.types.name_of(local.ty)?;
            let initial = match local.init {
                Some(init) => self.value(init)?.initialiser(),
                None => "{}".into(),
            };
            self.line(format!("{ty} l{} = {initial};", handle.index()));
        }
        self.block(&self.function.body)?;
        self.close();
        Ok(self.code)
    }

    pub fn line(&mut self, line: impl AsRef<str>) {
        self.code.extend(std::iter::repeat_n(' ', self.depth));
        self.code += line.as_ref();
        self.code.push('\n');
    }

    pub fn open(&mut self, head: impl AsRef<str>) {
        self.line(format!("{} {{", head.as_ref()));
        self.depth += 1;
    }

    pub fn close(&mut self) {
        self.depth -= 1;
        self.line("}");
    }

    pub fn fresh_name(&mut self, stem: &str) -> String {
        self.names += 1;
        format!("{stem}{}", self.names)
    }

    /// Evaluates `text` now. The assignment is separate because `goto` may not skip an initialiser.
    pub fn temporary(&mut self, ty: &str, text: &str) -> String {
        let name = self.fresh_name("t");
        self.line(format!("{ty} {name}; {name} = {text};"));
        name
    }

    pub fn ty(&self, id: Id) -> &'m TypeInner {
        self.info[id].ty.inner_with(&self.module.types)
    }

    pub fn scalar(&self, id: Id) -> Result<Scalar> {
        self.ty(id)
            .scalar()
            .map_or_else(|| unsupported(self.ty(id)), Ok)
    }

    /// The value as one C expression.
    pub fn text(&mut self, id: Id) -> Result<String> {
        Ok(match self.value(id)? {
            Value::Text(text) => text,
            parts => self.types.name(self.ty(id))? + &parts.initialiser(),
        })
    }

    pub fn scalars(&mut self, id: Id) -> Result<Vec<String>> {
        self.value(id)?.scalars(self.ty(id))
    }

    /// The scalars, ready for arithmetic.
    pub fn numbers(&mut self, id: Id) -> Result<Vec<String>> {
        let scalars = self.scalars(id)?;
        let is_half = self.scalar(id)? == Scalar::F16;
        Ok(scalars
            .into_iter()
            .map(|x| {
                if is_half {
                    format!("half_to_float({x})")
                } else {
                    x
                }
            })
            .collect())
    }

    /// Evaluates `text` as the whole value of `id`.
    pub fn keep(&mut self, id: Id, text: &str) -> Result<Value> {
        let ty = self.types.name(self.ty(id))?;
        Ok(Value::Text(self.temporary(&ty, text)))
    }

    /// Evaluates the scalars of `id`.
    pub fn keep_scalars(&mut self, id: Id, scalars: Vec<String>) -> Result<Value> {
        let ty = scalar_name(self.scalar(id)?)?;
        let names = scalars
            .iter()
            .map(|text| self.temporary(ty, text))
            .collect();
        Ok(Value::from_scalars(self.ty(id), names))
    }

    /// Evaluates the results of arithmetic as the scalars of `id`.
    pub fn keep_numbers(&mut self, id: Id, numbers: Vec<String>) -> Result<Value> {
        let is_half = self.scalar(id)? == Scalar::F16;
        self.keep_scalars(
            id,
            numbers
                .into_iter()
                .map(|x| {
                    if is_half {
                        format!("float_to_half({x})")
                    } else {
                        x
                    }
                })
                .collect(),
        )
    }
}
