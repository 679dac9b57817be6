//! Compiles JSON schemas into unions of [`Shape`]s. Every tool-call format's grammar is written
//! from those, so a keyword means the same in each.
//!
//! 1. [`read`] turns keywords into a boolean formula over simple constraints.
//! 2. [`solve`] expands the formula into disjunctive normal form, and each term into shapes.
//! 3. [`subtract`] removes the values that `oneOf`, `not` and `if` rule out.
//!
//! Expansion can be exponential, so every step spends from a budget of work that is proportional to
//! the schema's size. A schema is satisfiable if at least one value fits it.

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

use self::formula::{Formula, SolveResult};
pub use self::numbers::{NumberGrammar, Numbers};
pub use self::regular::RegularLanguage;
pub use self::shape::{Array, Count, Literals, Object, SchemaId, Shape};
use self::solve::{Keys, Solver};
pub use self::strings::Strings;
pub use self::validate::Validator;
use super::request::RequestError;

/// Counts references too, since llguidance follows them on the stack.
pub const MAX_DEPTH: usize = 64;
const OUTLINE_DEPTH: usize = 2;
/// The most alternatives for one value, counting their properties. llguidance tracks them all at
/// once.
const MAX_WIDTH: usize = 7000;
/// A grammar's 64-bit parameter holds a bit for each property, and then their count.
pub const MAX_COUNTED_PROPERTIES: usize = 40;

/// One unit of work is about one name or value copied, which takes some 20 bytes of memory.
const WORK_PER_BYTE: usize = 8;
const WORK_PER_SCHEMA: usize = 2000;
const SHARED_WORK: usize = 1_000_000;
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

/// Work that the schemas of one request share, on top of each one's allowance for its size.
pub struct WorkBudget(usize);

impl Default for WorkBudget {
    fn default() -> Self {
        Self(SHARED_WORK)
    }
}

#[derive(Clone, Debug)]
pub struct Schema {
    pub root: SchemaId,
    /// Only satisfiable shapes.
    shapes: Arc<HashMap<SchemaId, Vec<Shape>>>,
}

impl Schema {
    pub fn of_answer(source: &Value, path: &str) -> Result<Self, RequestError> {
        Self::new(
            source,
            false,
            Strictness::Strict,
            path,
            &mut WorkBudget::default(),
        )
    }

    pub fn of_arguments(
        source: &Value,
        strictness: Strictness,
        path: &str,
        budget: &mut WorkBudget,
    ) -> Result<Self, RequestError> {
        Self::new(source, true, strictness, path, budget)
    }

    fn new(
        source: &Value,
        is_arguments: bool,
        strictness: Strictness,
        path: &str,
        budget: &mut WorkBudget,
    ) -> Result<Self, RequestError> {
        let allowance = (WORK_PER_SCHEMA + source.to_string().len() * WORK_PER_BYTE)
            .min(MAX_WORK - SHARED_WORK);
        let mut solver = Solver::new(Formula::new(allowance + budget.0));
        let schema = read::read(&mut solver.formula, source, is_arguments, strictness, path)
            .and_then(|root| {
                Self::solve(&mut solver, root, strictness)
                    .map_err(|problem| RequestError::new(path, problem))
            });
        budget.0 = budget.0.min(solver.formula.work_left());
        match schema? {
            schema if schema.is_satisfiable(schema.root) => Ok(schema),
            _ if is_arguments => Err(RequestError::new(path, "no object fits this schema")),
            _ => Err(RequestError::new(path, "no value fits this schema")),
        }
    }

    fn solve(solver: &mut Solver, root: SchemaId, strictness: Strictness) -> SolveResult<Self> {
        let mut walk = Walk {
            solver,
            strictness,
            seen: HashSet::new(),
            found: Vec::new(),
        };
        walk.visit(SchemaId::ANY, 0)?;
        walk.visit(root, 0)?;
        let Walk { found, solver, .. } = walk;

        // A least fixed point: a recursive schema is satisfiable only if its base case is.
        let mut satisfiable = HashSet::new();
        loop {
            let before = satisfiable.len();
            for (id, shapes) in &found {
                if !satisfiable.contains(id) {
                    solver
                        .formula
                        .spend(1 + shapes.iter().map(Shape::size).sum::<usize>() / 8)?;
                    if shapes
                        .iter()
                        .any(|shape| shape.is_satisfiable(|child| satisfiable.contains(&child)))
                    {
                        satisfiable.insert(*id);
                    }
                }
            }
            if satisfiable.len() == before {
                break;
            }
        }
        let mut all = HashMap::new();
        for (id, mut shapes) in found {
            shapes.retain(|shape| shape.is_satisfiable(|child| satisfiable.contains(&child)));
            for shape in &mut shapes {
                if let Shape::Object(object) = shape {
                    object
                        .others
                        .retain(|(_, value)| satisfiable.contains(value));
                    normalize_count(object, strictness)?;
                }
            }
            all.insert(id, shapes);
        }
        Ok(Self {
            root,
            shapes: Arc::new(all),
        })
    }

    pub fn shapes(&self, id: SchemaId) -> &[Shape] {
        self.shapes.get(&id).map_or(&[], Vec::as_slice)
    }

    pub fn is_satisfiable(&self, id: SchemaId) -> bool {
        !self.shapes(id).is_empty()
    }

    /// The alternatives for a tool's arguments.
    pub fn objects(&self) -> impl Iterator<Item = &Object> {
        self.shapes(self.root)
            .iter()
            .filter_map(|shape| match shape {
                Shape::Object(object) => Some(object),
                _ => None,
            })
    }
}

/// Drops bounds on the number of properties that are redundant, or that no grammar can enforce.
fn normalize_count(object: &mut Object, strictness: Strictness) -> SolveResult<()> {
    let (named, required) = (object.properties.len(), object.required().count());
    let (is_open, count) = (!object.others.is_empty(), &mut object.count);
    count.min = if count.min > required { count.min } else { 0 };
    count.max = count.max.filter(|&max| is_open || max < named);
    let problem = if is_open && count.min > required + 1 {
        "has a `minProperties` that cannot be enforced, since a model could meet it by repeating a key".into()
    } else if *count != Count::default() && named > MAX_COUNTED_PROPERTIES {
        format!(
            "has `minProperties` or `maxProperties` beside more than {MAX_COUNTED_PROPERTIES} properties"
        )
    } else {
        return Ok(());
    };
    *count = Count::default();
    if strictness == Strictness::Strict {
        Err(problem)
    } else {
        Ok(())
    }
}

/// Finds the shapes of every subschema that is reachable from the root.
struct Walk<'a> {
    solver: &'a mut Solver,
    strictness: Strictness,
    seen: HashSet<SchemaId>,
    found: Vec<(SchemaId, Vec<Shape>)>,
}

impl Walk<'_> {
    fn visit(&mut self, id: SchemaId, depth: usize) -> SolveResult<()> {
        if !self.seen.insert(id) {
            return Ok(());
        }
        let mut shapes = self.solver.shapes(id, Keys::Declared)?.to_vec();
        let width: usize = shapes
            .iter()
            .map(|shape| shape.children().len().max(1))
            .sum();
        let is_deep = depth
            > if self.strictness == Strictness::Outline {
                OUTLINE_DEPTH
            } else {
                MAX_DEPTH
            };
        if is_deep && self.strictness == Strictness::Strict {
            return Err(format!("is nested more than {MAX_DEPTH} deep"));
        } else if width > MAX_WIDTH && (self.strictness == Strictness::Strict || depth == 0) {
            return Err(format!(
                "has a value with more than {MAX_WIDTH} options and properties"
            ));
        } else if (is_deep || width > MAX_WIDTH) && id != SchemaId::NEVER {
            shapes = self.solver.shapes(SchemaId::ANY, Keys::Declared)?.to_vec();
        }
        for shape in &shapes {
            // This accounts for the grammar that will be written.
            let copies = if let Shape::Object(object) = shape {
                2 + object.others.len()
            } else {
                2
            };
            self.solver.formula.spend(copies * shape.size())?;
            shape
                .children()
                .into_iter()
                .try_for_each(|child| self.visit(child, depth + 1))?;
        }
        self.found.push((id, shapes));
        Ok(())
    }
}
