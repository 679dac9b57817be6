//! Compiles a template, and patches minijinja's code where it has no other hook: to charge for
//! work, and to give operators their meaning in Python.

use std::collections::BTreeMap;

use minijinja::machinery::{self, CodeGenerator, Instruction, Instructions};
use minijinja::{AutoEscape, Environment, Error, Value};

use super::{cost, operators, source};

const NAME: &str = "template";

/// These do not look inside a value's items.
const SHALLOW_FILTERS: &[&str] = &[
    "count", "d", "default", "first", "items", "last", "length", "list",
];
const SHALLOW_TESTS: &[&str] = &[
    "boolean",
    "defined",
    "false",
    "float",
    "integer",
    "iterable",
    "mapping",
    "none",
    "number",
    "sequence",
    "string",
    "true",
    "undefined",
];
const GENERATORS: &[&str] = &[
    "map",
    "reject",
    "rejectattr",
    "select",
    "selectattr",
    "unique",
];

pub struct Code<'source> {
    root: Instructions<'source>,
    blocks: BTreeMap<&'source str, Instructions<'source>>,
}

/// The filters that patches call. Their names are not identifiers, so no template can call them.
pub fn add_hooks(environment: &mut Environment<'_>) {
    environment.add_filter("<charge_operands>", cost::charge_operands);
    environment.add_filter("<check_depth>", cost::check_depth);
    environment.add_filter("<check_storable>", cost::check_storable);
    environment.add_filter("<materialize>", cost::materialize);
    environment.add_filter("<attribute>", operators::attribute);
    environment.add_filter("<item>", operators::item);
    environment.add_filter("<remainder>", operators::remainder);
    environment.add_filter("<texts>", operators::texts);
    environment.add_filter("<summands>", operators::summands);
    environment.add_filter("<generator>", operators::generator);
}

impl<'source> Code<'source> {
    pub fn compile(source: &'source str) -> Result<Self, Error> {
        let mut generator = CodeGenerator::new(NAME, source);
        generator.compile_stmt(&machinery::parse(source, NAME, source::syntax()?)?);
        let (mut root, mut blocks) = generator.finish();
        blocks.values_mut().chain([&mut root]).for_each(patch);
        Ok(Self { root, blocks })
    }

    pub fn run(
        &self,
        environment: &'source Environment<'source>,
        variables: Value,
    ) -> Result<String, Error> {
        let mut text = String::new();
        let mut output = machinery::make_string_output(&mut text);
        machinery::eval(
            environment,
            &self.root,
            variables,
            &self.blocks,
            &mut output,
            AutoEscape::None,
        )?;
        Ok(text)
    }
}

/// Each patch goes after the end, with a jump there and back, so that no other instruction moves.
fn patch(code: &mut Instructions<'_>) {
    let end = code.add(Instruction::Jump(0));
    for place in 0..end {
        let previous = place.checked_sub(1).and_then(|place| code.get(place));
        let Some(steps) = code
            .get(place)
            .and_then(|step| replacement(step.clone(), previous))
        else {
            continue;
        };
        let line = code
            .get_line(place)
            .and_then(|line| line.try_into().ok())
            .unwrap_or(0);
        let len = steps.len() as u32;
        steps
            .into_iter()
            .for_each(|step| _ = code.add_with_line(step, line));
        let back = code.add(Instruction::Jump(place + 1));
        for (from, to) in [(place, back - len), (end, back + 1)] {
            *code.get_mut(from).expect("the instruction was read above") = Instruction::Jump(to);
        }
    }
    if let Some(exit @ Instruction::Jump(0)) = code.get_mut(end) {
        *exit = Instruction::Jump(end + 1);
    }
}

fn replacement<'a>(
    step: Instruction<'a>,
    previous: Option<&Instruction<'a>>,
) -> Option<Vec<Instruction<'a>>> {
    use Instruction::*;
    let constant = match previous {
        Some(LoadConst(value)) => value.as_str(),
        _ => None,
    };
    let (before, after) = match step {
        Rem => return Some(vec![hook("<remainder>", 2)]),
        GetAttr(name) if operators::is_dict_method(name) => {
            return Some(vec![LoadConst(name.into()), hook("<attribute>", 2)]);
        }
        GetItem if constant.is_some_and(operators::is_dict_method) => {
            return Some(vec![hook("<item>", 2)]);
        }
        GetItem => (charged(Some(1), "[]"), None),
        StringConcat => (through(Some(2), [hook("<texts>", 1)]), None),
        Add => (through(Some(2), [hook("<summands>", 1)]), None),
        Eq | Ne | Gt | Gte | Lt | Lte => (charged(Some(2), "=="), None),
        In => (charged(Some(2), "in"), None),
        CompareAndPreserve(_) => (charged(Some(2), "~"), None),
        BuildList(_) | BuildTuple(_) | BuildKwargs(_) => (vec![], Some("<check_depth>")),
        BuildMap(pairs) => (charged(Some(2 * pairs), "~"), Some("<check_depth>")),
        SetAttr(_) => (vec![Swap, hook("<check_storable>", 1), Swap], None),
        Slice | Mul | ApplyFilter("reverse", ..) => (vec![], Some("<materialize>")),
        ApplyFilter(name, ..) if SHALLOW_FILTERS.contains(&name) => return None,
        PerformTest(name, ..) if SHALLOW_TESTS.contains(&name) => return None,
        ApplyFilter(name, count, _) if GENERATORS.contains(&name) => {
            (charged(count.map(usize::from), name), Some("<generator>"))
        }
        ApplyFilter(name, count, _) | PerformTest(name, count, _) | CallMethod(name, count) => {
            (charged(count.map(usize::from), name), None)
        }
        _ => return None,
    };
    Some(
        before
            .into_iter()
            .chain([step])
            .chain(after.map(|name| hook(name, 1)))
            .collect(),
    )
}

fn hook(name: &str, arguments: u16) -> Instruction<'_> {
    const UNCACHED: u8 = u8::MAX;
    Instruction::ApplyFilter(name, Some(arguments), UNCACHED)
}

fn charged(count: Option<usize>, name: &str) -> Vec<Instruction<'static>> {
    through(
        count,
        [
            Instruction::LoadConst(name.into()),
            hook("<charge_operands>", 2),
        ],
    )
}

/// Passes the top of the stack through `steps` as a list. Without a `count`, it is on the stack
/// too.
fn through<const N: usize>(
    count: Option<usize>,
    steps: [Instruction<'_>; N],
) -> Vec<Instruction<'_>> {
    let unpack = [Instruction::UnpackLists(1)]
        .into_iter()
        .chain(count.map(|_| Instruction::DiscardTop));
    [Instruction::BuildList(count)]
        .into_iter()
        .chain(steps)
        .chain(unpack)
        .collect()
}
