//! A schema as a boolean formula over simple constraints, and the budget of work left for it.

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use super::pattern::Pattern;
use super::{Array, Count, Literals, Numbers, SchemaId, Strings};

/// Why a schema cannot be enforced.
pub type SolveResult<T> = Result<T, String>;

pub const TOO_COSTLY: &str = "is too costly to enforce for its size: its alternatives, references and patterns have too many combinations";

/// Bits for a set of types.
pub mod types {
    pub const NULL: u8 = 1;
    pub const BOOLEAN: u8 = 2;
    pub const INTEGER: u8 = 4;
    pub const FRACTION: u8 = 8;
    pub const STRING: u8 = 16;
    pub const ARRAY: u8 = 32;
    pub const OBJECT: u8 = 64;
    pub const NUMBER: u8 = INTEGER | FRACTION;
    pub const SCALAR: u8 = NULL | BOOLEAN | NUMBER | STRING;
    pub const ALL: u8 = SCALAR | ARRAY | OBJECT;

    /// The type of a scalar's text in a [`Literals`](super::Literals).
    pub fn of(json: &str) -> u8 {
        match json.bytes().next() {
            Some(b'"') => STRING,
            Some(b't' | b'f') => BOOLEAN,
            Some(b'n') => NULL,
            _ if json
                .parse::<f64>()
                .is_ok_and(|number| number.fract() == 0.0) =>
            {
                INTEGER
            }
            _ => FRACTION,
        }
    }
}

#[derive(Clone)]
pub enum Node {
    Term(Rc<Term>),
    /// The first `SchemaId`s give an object's properties their order.
    All(Rc<[SchemaId]>),
    Any(Rc<[SchemaId]>),
    One(Rc<[SchemaId]>),
}

/// One schema's `properties`, `patternProperties` and `additionalProperties`, which only make sense
/// together.
#[derive(Default)]
pub struct PropertyRules {
    pub names: Vec<Arc<str>>,
    pub values: HashMap<Arc<str>, SchemaId>,
    pub patterns: Vec<(Arc<Pattern>, SchemaId)>,
    pub additional: Option<SchemaId>,
}

/// The values of `of` are ruled out, but for those that only its option `chosen` has.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Exclusion {
    pub of: SchemaId,
    pub chosen: Option<usize>,
}

/// Constraints that all hold at once. Each applies only to values of its own type.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Term {
    pub refused_types: u8,
    pub literals: Option<Literals>,
    pub numbers: Numbers,
    pub strings: Strings,
    pub array: Array,
    /// Indices into [`Formula::property_rules`].
    pub property_rules: Vec<usize>,
    pub required: Vec<Arc<str>>,
    pub keys: SchemaId,
    pub property_count: Count,
    /// A keyword that was left out may have named further properties.
    pub is_open: bool,
    pub exclusions: Vec<Exclusion>,
}

impl Term {
    pub fn of_types(allowed: u8) -> Self {
        Self {
            refused_types: types::ALL & !allowed,
            ..Self::default()
        }
    }

    pub fn allows(&self, types: u8) -> bool {
        types & !self.refused_types != 0
    }

    pub fn size(&self) -> usize {
        let names: usize = self.required.iter().map(|name| 1 + name.len() / 8).sum();
        let lists = self.array.prefix.len() + self.property_rules.len() + self.exclusions.len();
        let literals = self.literals.as_ref().map_or(0, Literals::size);
        20 + names + lists + literals + self.strings.size() + self.numbers.size() / 8
    }
}

pub struct Formula {
    nodes: Vec<Node>,
    pub property_rules: Vec<Rc<PropertyRules>>,
    /// Equal terms, and equal intersections, share an id. So a schema that refers to itself stays
    /// finite.
    terms: HashMap<Rc<Term>, SchemaId>,
    intersections: HashMap<Rc<[SchemaId]>, SchemaId>,
    parts: HashMap<SchemaId, Rc<[SchemaId]>>,
    work_left: usize,
}

impl Formula {
    pub fn new(work: usize) -> Self {
        let any = Rc::new(Term::default());
        Self {
            nodes: vec![Node::Term(any.clone()), Node::Any(Rc::new([]))],
            property_rules: Vec::new(),
            terms: HashMap::from([(any, SchemaId::ANY)]),
            intersections: HashMap::new(),
            parts: HashMap::new(),
            work_left: work,
        }
    }

    pub fn work_left(&self) -> usize {
        self.work_left
    }

    pub fn spend(&mut self, work: usize) -> SolveResult<()> {
        self.work_left = self.work_left.saturating_sub(work);
        if self.work_left == 0 {
            Err(TOO_COSTLY.into())
        } else {
            Ok(())
        }
    }

    pub fn node(&self, id: SchemaId) -> Node {
        self.nodes[id.0].clone()
    }

    pub fn add(&mut self, node: Node) -> SchemaId {
        self.nodes.push(node);
        SchemaId(self.nodes.len() - 1)
    }

    /// Makes `id`, which was added as a placeholder, mean `target`.
    pub fn define(&mut self, id: SchemaId, target: SchemaId) {
        self.nodes[id.0] = Node::All(Rc::new([target]));
    }

    pub fn term(&mut self, term: Term) -> SolveResult<SchemaId> {
        self.spend(term.size())?;
        if let Some(&id) = self.terms.get(&term) {
            return Ok(id);
        }
        let term = Rc::new(term);
        let id = self.add(Node::Term(term.clone()));
        self.terms.insert(term, id);
        Ok(id)
    }

    pub fn not(&mut self, of: SchemaId) -> SolveResult<SchemaId> {
        match of {
            SchemaId::ANY => Ok(SchemaId::NEVER),
            SchemaId::NEVER => Ok(SchemaId::ANY),
            _ => self.term(Term {
                exclusions: vec![Exclusion { of, chosen: None }],
                ..Term::default()
            }),
        }
    }

    pub fn all(&mut self, ids: &[SchemaId]) -> SolveResult<SchemaId> {
        let mut parts = Vec::new();
        for id in ids.iter().filter(|&&id| id != SchemaId::ANY) {
            let more = self
                .parts
                .get(id)
                .map_or(std::slice::from_ref(id), |parts| parts);
            parts.extend_from_slice(more);
            self.spend(more.len())?;
        }
        parts.sort();
        parts.dedup();
        match parts[..] {
            [] => return Ok(SchemaId::ANY),
            [only] | [only @ SchemaId::NEVER, ..] => return Ok(only),
            _ => {}
        }
        if let Some(&id) = self.intersections.get(&parts[..]) {
            return Ok(id);
        }
        self.spend(8)?;
        let parts: Rc<[SchemaId]> = parts.into();
        let id = self.add(Node::All(parts.clone()));
        self.intersections.insert(parts.clone(), id);
        self.parts.insert(id, parts);
        Ok(id)
    }
}
