//! JSON schemas, reduced to unions of shapes. Every format's grammar is written from those, so a keyword
//! means the same in each.
//!
//! [`read`] turns keywords into a formula, [`solve`] multiplies it out, and [`subtract`] takes away what
//! `oneOf`, `not` and `if` rule out.

mod formula;
mod numbers;
mod pattern;
mod read;
mod regular;
mod shape;
mod solve;
mod strings;
mod subtract;
mod validate;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use serde_json::Value;

use self::formula::{Formula, Solved};
pub use self::numbers::{Numbers, Spelling};
pub use self::regular::Regular;
pub use self::shape::{Array, Count, Id, Listed, Object, Shape};
use self::solve::{Keys, Solver};
pub use self::strings::Strings;
pub use self::validate::Validator;
use super::request::RequestError;

/// Counts references too, since llguidance follows them on the stack.
pub const MAX_DEPTH: usize = 64;
const OUTLINE_DEPTH: usize = 2;
/// Of the options for one value and their properties. llguidance tracks them all at once.
const MAX_WIDTH: usize = 7000;
/// A grammar's 64-bit parameter holds a bit for each property, and then their count.
pub const MAX_COUNTED_PROPERTIES: usize = 40;

/// A unit of work is about a name or value copied, and holds some 20 bytes.
const WORK_PER_BYTE: usize = 8;
const WORK_PER_SCHEMA: usize = 2000;
const SPARE_WORK: usize = 1_000_000;
const MAX_WORK: usize = 4_000_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Strictness {
    /// What cannot be enforced is refused.
    Strict,
    /// What cannot be enforced is left to the model: clients pass on schemas of every origin.
    Lenient,
    /// Only names, types and short lists of values, near the top.
    Outline,
}

/// The work that the schemas of one request may take together, beyond what their sizes earn them.
pub struct WorkBudget(usize);

impl Default for WorkBudget {
    fn default() -> Self {
        Self(SPARE_WORK)
    }
}

#[derive(Clone, Debug)]
pub struct Schema {
    pub root: Id,
    /// Only shapes that have members.
    shapes: Arc<HashMap<Id, Vec<Shape>>>,
}

impl Schema {
    pub fn of_answer(source: &Value, path: &str) -> Result<Self, RequestError> {
        Self::new(source, false, Strictness::Strict, path, &mut WorkBudget::default())
    }

    pub fn of_arguments(
        source: &Value,
        strictness: Strictness,
        path: &str,
        spare: &mut WorkBudget,
    ) -> Result<Self, RequestError> {
        Self::new(source, true, strictness, path, spare)
    }

    fn new(
        source: &Value,
        is_arguments: bool,
        strictness: Strictness,
        path: &str,
        spare: &mut WorkBudget,
    ) -> Result<Self, RequestError> {
        let earned = (WORK_PER_SCHEMA + source.to_string().len() * WORK_PER_BYTE).min(MAX_WORK - SPARE_WORK);
        let mut solver = Solver::new(Formula::new(earned + spare.0));
        let schema =
            read::read(&mut solver.formula, source, is_arguments, strictness, path).and_then(|root| {
                Self::solve(&mut solver, root, strictness).map_err(|problem| RequestError::new(path, problem))
            });
        spare.0 = spare.0.min(solver.formula.work_left());
        match schema? {
            schema if schema.has_members(schema.root) => Ok(schema),
            _ if is_arguments => Err(RequestError::new(path, "no object fits this schema")),
            _ => Err(RequestError::new(path, "no value fits this schema")),
        }
    }

    fn solve(solver: &mut Solver, root: Id, strictness: Strictness) -> Solved<Self> {
        let mut walk = Walk { solver, strictness, seen: HashSet::new(), found: Vec::new() };
        walk.visit(Id::ANY, 0)?;
        walk.visit(root, 0)?;
        let Walk { found, solver, .. } = walk;

        // A set that refers to itself has members only if some way out of it does.
        let mut inhabited = HashSet::new();
        loop {
            let before = inhabited.len();
            for (id, shapes) in &found {
                if !inhabited.contains(id) {
                    solver.formula.spend(1 + shapes.iter().map(Shape::size).sum::<usize>() / 8)?;
                    if shapes.iter().any(|shape| shape.has_members(|child| inhabited.contains(&child))) {
                        inhabited.insert(*id);
                    }
                }
            }
            if inhabited.len() == before {
                break;
            }
        }
        let mut all = HashMap::new();
        for (id, mut shapes) in found {
            shapes.retain(|shape| shape.has_members(|child| inhabited.contains(&child)));
            for shape in &mut shapes {
                if let Shape::Object(object) = shape {
                    object.others.retain(|(_, value)| inhabited.contains(value));
                    settle_count(object, strictness)?;
                }
            }
            all.insert(id, shapes);
        }
        Ok(Self { root, shapes: Arc::new(all) })
    }

    pub fn shapes(&self, id: Id) -> &[Shape] {
        self.shapes.get(&id).map_or(&[], Vec::as_slice)
    }

    pub fn has_members(&self, id: Id) -> bool {
        !self.shapes(id).is_empty()
    }

    /// The forms that a tool's arguments may take.
    pub fn objects(&self) -> impl Iterator<Item = &Object> {
        self.shapes(self.root).iter().filter_map(|shape| match shape {
            Shape::Object(object) => Some(object),
            _ => None,
        })
    }
}

/// Leaves an object only such bounds on its count as bind it, and as a grammar can keep.
fn settle_count(object: &mut Object, strictness: Strictness) -> Solved<()> {
    let (named, required) = (object.properties.len(), object.required().count());
    let (is_open, count) = (!object.others.is_empty(), &mut object.count);
    count.least = if count.least > required { count.least } else { 0 };
    count.most = count.most.filter(|&most| is_open || most < named);
    let problem = if is_open && count.least > required + 1 {
        "has a `minProperties` that cannot be enforced, since a model could meet it by repeating a key".into()
    } else if *count != Count::default() && named > MAX_COUNTED_PROPERTIES {
        format!("has `minProperties` or `maxProperties` beside more than {MAX_COUNTED_PROPERTIES} properties")
    } else {
        return Ok(());
    };
    *count = Count::default();
    if strictness == Strictness::Strict { Err(problem) } else { Ok(()) }
}

/// Finds the shapes of every set that a value of the root may hold.
struct Walk<'a> {
    solver: &'a mut Solver,
    strictness: Strictness,
    seen: HashSet<Id>,
    found: Vec<(Id, Vec<Shape>)>,
}

impl Walk<'_> {
    fn visit(&mut self, id: Id, depth: usize) -> Solved<()> {
        if !self.seen.insert(id) {
            return Ok(());
        }
        let mut shapes = self.solver.shapes(id, Keys::Listed)?.to_vec();
        let width: usize = shapes.iter().map(|shape| shape.children().len().max(1)).sum();
        let is_deep = depth > if self.strictness == Strictness::Outline { OUTLINE_DEPTH } else { MAX_DEPTH };
        if is_deep && self.strictness == Strictness::Strict {
            return Err(format!("is nested more than {MAX_DEPTH} deep"));
        } else if width > MAX_WIDTH && (self.strictness == Strictness::Strict || depth == 0) {
            return Err(format!("has a value with more than {MAX_WIDTH} options and properties"));
        } else if (is_deep || width > MAX_WIDTH) && id != Id::NEVER {
            shapes = self.solver.shapes(Id::ANY, Keys::Listed)?.to_vec();
        }
        for shape in &shapes {
            // This pays for the grammar that will be written.
            let copies = if let Shape::Object(object) = shape { 2 + object.others.len() } else { 2 };
            self.solver.formula.spend(copies * shape.size())?;
            shape.children().into_iter().try_for_each(|child| self.visit(child, depth + 1))?;
        }
        self.found.push((id, shapes));
        Ok(())
    }
}
