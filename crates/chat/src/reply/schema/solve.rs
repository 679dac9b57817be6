//! Expands a formula into a union of shapes, one nesting level of the value at a time.

use std::collections::{HashMap, HashSet};
use std::hash::Hash;
use std::rc::Rc;
use std::sync::Arc;

use super::formula::{
    Exclusion, Formula, Node, PropertyRules, SolveResult, TOO_COSTLY, Term, types,
};
use super::numbers::Decimal;
use super::regular::Matcher;
use super::shape::Property;
use super::subtract::ExcludedShapes;
use super::{
    Array, Literals, MAX_DEPTH, NumberGrammar, Numbers, Object, RegularLanguage, SchemaId, Shape,
    Strings,
};

/// Units of derivre's fuel in one unit of work.
const FUEL_PER_WORK: usize = 4;

/// Which keys an object has when its schema lists some and is silent about others.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Keys {
    /// Only those that it lists. For generation, since a model that may invent keys seldom stops.
    Declared,
    /// Any keys, as the JSON Schema standard says.
    Any,
}

pub struct Solver {
    pub formula: Formula,
    /// `None` while it is being worked out.
    terms: HashMap<SchemaId, Option<Rc<[Term]>>>,
    shapes: HashMap<(SchemaId, Keys), Option<Rc<[Shape]>>>,
    pub(super) excluded: HashMap<(SchemaId, bool), Rc<ExcludedShapes>>,
    pub(super) known_empty: HashMap<SchemaId, bool>,
    empty_languages: HashMap<RegularLanguage, bool>,
    matchers: HashMap<Strings, Matcher>,
    pub(super) depth: usize,
}

pub fn distinct<T: Eq + Hash>(items: Vec<T>) -> Vec<T> {
    let mut seen = HashSet::new();
    let is_first: Vec<bool> = items
        .iter()
        .map(|item| items.len() == 1 || seen.insert(item))
        .collect();
    items
        .into_iter()
        .zip(is_first)
        .filter_map(|(item, is_first)| is_first.then_some(item))
        .collect()
}

impl Solver {
    pub fn new(formula: Formula) -> Self {
        Self {
            formula,
            terms: HashMap::new(),
            shapes: HashMap::new(),
            excluded: HashMap::new(),
            known_empty: HashMap::new(),
            empty_languages: HashMap::new(),
            matchers: HashMap::new(),
            depth: 0,
        }
    }

    pub(super) fn nested<T>(
        &mut self,
        work: impl FnOnce(&mut Self) -> SolveResult<T>,
    ) -> SolveResult<T> {
        if self.depth > 3 * MAX_DEPTH {
            return Err(format!("is nested more than {MAX_DEPTH} deep"));
        }
        self.depth += 1;
        let result = work(self);
        self.depth -= 1;
        result
    }

    fn terms(&mut self, id: SchemaId) -> SolveResult<Rc<[Term]>> {
        if let Some(known) = self.terms.get(&id) {
            return known.clone().ok_or_else(circular);
        }
        self.terms.insert(id, None);
        let terms = self.nested(|solver| solver.expand(id)).map(Rc::from);
        match &terms {
            Ok(terms) => self.terms.insert(id, Some(Rc::clone(terms))),
            Err(_) => self.terms.remove(&id),
        };
        terms
    }

    fn expand(&mut self, id: SchemaId) -> SolveResult<Vec<Term>> {
        let node = self.formula.node(id);
        let mut terms = Vec::new();
        match &node {
            Node::Term(term) => terms.push((**term).clone()),
            Node::Any(options) | Node::One(options) => {
                for (index, &option) in options.iter().enumerate() {
                    for term in self.terms(option)?.iter() {
                        self.formula.spend(term.size())?;
                        let mut term = term.clone();
                        let exclusion = Exclusion {
                            of: id,
                            chosen: Some(index),
                        };
                        term.exclusions
                            .extend(matches!(node, Node::One(_)).then_some(exclusion));
                        terms.push(term);
                    }
                }
            }
            Node::All(parts) => {
                terms.push(Term::default());
                for &part in parts.iter() {
                    let (factor, mut product) = (self.terms(part)?, Vec::new());
                    for left in &terms {
                        for right in factor.iter() {
                            product.extend(self.intersect(left, right)?);
                        }
                    }
                    terms = distinct(product);
                }
            }
        }
        Ok(distinct(terms))
    }

    fn intersect(&mut self, left: &Term, right: &Term) -> SolveResult<Option<Term>> {
        self.formula.spend(1)?;
        let refused_types = left.refused_types | right.refused_types;
        if refused_types == types::ALL {
            return Ok(None);
        }
        let literals = match (&left.literals, &right.literals) {
            (Some(left), Some(right)) => {
                let (short, long) = if left.0.len() < right.0.len() {
                    (left, right)
                } else {
                    (right, left)
                };
                self.formula.spend(short.size())?;
                let shared: Literals = short
                    .iter()
                    .filter(|json| long.0.contains(*json))
                    .cloned()
                    .collect();
                if shared.0.is_empty() {
                    return Ok(None);
                }
                Some(shared)
            }
            (left, right) => left.clone().or(right.clone()),
        };
        let mut term = Term {
            refused_types,
            literals,
            ..left.clone()
        };
        if term.numbers.intersect(&right.numbers).is_none() {
            return Err(
                "has values of `multipleOf` whose common multiple has over 8 digits".into(),
            );
        }
        term.strings.intersect(&right.strings);
        let positions = 0..left.array.prefix.len().max(right.array.prefix.len());
        let prefix = positions.map(|index| {
            self.formula
                .all(&[left.array.item(index), right.array.item(index)])
        });
        term.array.prefix = prefix.collect::<SolveResult<_>>()?;
        term.array.rest = self.formula.all(&[left.array.rest, right.array.rest])?;
        term.array.count.intersect(right.array.count);
        term.property_rules = distinct([&*left.property_rules, &right.property_rules].concat());
        term.required = distinct([&*left.required, &right.required].concat());
        term.keys = self.formula.all(&[left.keys, right.keys])?;
        term.property_count.intersect(right.property_count);
        term.is_open |= right.is_open;
        term.exclusions = distinct([&*left.exclusions, &right.exclusions].concat());
        self.formula.spend(term.size())?;
        Ok(Some(term))
    }

    pub fn shapes(&mut self, id: SchemaId, keys: Keys) -> SolveResult<Rc<[Shape]>> {
        if let Some(known) = self.shapes.get(&(id, keys)) {
            return known.clone().ok_or_else(circular);
        }
        self.shapes.insert((id, keys), None);
        let shapes = self
            .nested(|solver| solver.split_all(id, keys))
            .map(Rc::from);
        match &shapes {
            Ok(shapes) => self.shapes.insert((id, keys), Some(Rc::clone(shapes))),
            Err(_) => self.shapes.remove(&(id, keys)),
        };
        shapes
    }

    fn split_all(&mut self, id: SchemaId, keys: Keys) -> SolveResult<Vec<Shape>> {
        let terms = self.terms(id)?;
        let has_forms = terms
            .iter()
            .filter(|term| term.allows(types::OBJECT))
            .count()
            > 1;
        let (mut shapes, mut scalars) = (Vec::new(), Vec::new());
        for term in terms.iter() {
            let is_closed = keys == Keys::Declared && self.lists_all_keys(term, has_forms);
            let mut found = self.split(term, is_closed)?;
            if found.is_empty() && is_closed {
                found = self.split(term, false)?;
            }
            for shape in found {
                self.formula.spend(shape.size())?;
                match shape {
                    Shape::Literals(literals) => scalars.extend(literals.iter().cloned()),
                    shape => shapes.push(shape),
                }
            }
        }
        shapes
            .extend((!scalars.is_empty()).then(|| Shape::Literals(scalars.into_iter().collect())));
        Ok(distinct(shapes))
    }

    /// Where properties are shared among several forms, a valid object may also have those of
    /// another form.
    fn lists_all_keys(&self, term: &Term, has_forms: bool) -> bool {
        let property_rules = || {
            term.property_rules
                .iter()
                .map(|&position| &self.formula.property_rules[position])
        };
        let names: HashSet<_> = property_rules().flat_map(|rules| &rules.names).collect();
        !term.is_open
            && !names.is_empty()
            && (!has_forms || term.property_rules.len() == 1)
            && names.len() >= term.property_count.min
            && property_rules().all(|rules| rules.additional.is_none() && rules.patterns.is_empty())
            && term.required.iter().all(|name| names.contains(name))
    }

    fn split(&mut self, term: &Term, is_closed: bool) -> SolveResult<Vec<Shape>> {
        let mut shapes = Vec::new();
        let is_integer = (!term.allows(types::INTEGER) || !term.allows(types::FRACTION))
            .then(|| term.allows(types::INTEGER));
        let numbers = Numbers {
            is_integer,
            ..term.numbers.clone()
        };
        let constants = ["null", "true", "false"]
            .map(String::from)
            .into_iter()
            .collect();
        let candidates = term.literals.as_ref().unwrap_or(&constants);
        self.formula.spend(candidates.size())?;
        let mut literals = Vec::new();
        for json in candidates.iter() {
            let kind = types::of(json);
            let fits = match kind {
                _ if !term.allows(kind) => false,
                types::STRING => self.has_string(&term.strings, json)?,
                types::INTEGER | types::FRACTION => has_number(&numbers, json),
                _ => true,
            };
            literals.extend(fits.then(|| json.clone()));
        }
        shapes.extend(
            (!literals.is_empty()).then(|| Shape::Literals(literals.into_iter().collect())),
        );
        if term.literals.is_none() {
            if term.allows(types::NUMBER) && !self.lacks_numbers(&numbers)? {
                shapes.push(Shape::Number(numbers));
            }
            if term.allows(types::STRING) && !self.lacks_strings(&term.strings)? {
                shapes.push(Shape::String(term.strings.clone()));
            }
            if term.allows(types::ARRAY) {
                shapes.push(Shape::Array(Array::clone(&term.array)));
            }
            if term.allows(types::OBJECT) {
                shapes.push(Shape::Object(self.object(term, is_closed)?));
            }
        }
        term.exclusions
            .iter()
            .try_fold(shapes, |shapes, &exclusion| self.exclude(shapes, exclusion))
    }

    fn object(&mut self, term: &Term, is_closed: bool) -> SolveResult<Object> {
        let property_rules: Vec<_> = term
            .property_rules
            .iter()
            .map(|&position| self.formula.property_rules[position].clone())
            .collect();
        let string = self.formula.term(Term::of_types(types::STRING))?;
        let keys = self.formula.all(&[term.keys, string])?;
        let key_shapes = self.shapes(keys, Keys::Any)?;
        let mut names: Vec<_> = property_rules
            .iter()
            .flat_map(|rules| rules.names.iter().cloned())
            .collect();
        names.extend_from_slice(&term.required);
        let mut others = Vec::new();
        for shape in key_shapes.iter().filter(|_| !is_closed) {
            match shape {
                Shape::Literals(literals) => names.extend(literals.strings().map(Arc::from)),
                Shape::String(keys) => others.extend(self.partition(keys, &property_rules)?),
                _ => {}
            }
        }
        self.formula
            .spend(names.len() * (1 + property_rules.len()))?;
        let required: HashSet<_> = term.required.iter().collect();
        let mut properties = Vec::new();
        for name in distinct(names) {
            let mut values = Vec::new();
            for rules in &property_rules {
                let before = values.len();
                values.extend(rules.values.get(&name));
                for (pattern, value) in &rules.patterns {
                    values.extend(
                        self.matches(&Strings::matching(pattern.clone()), &name)?
                            .then_some(value),
                    );
                }
                values.extend(rules.additional.filter(|_| values.len() == before));
            }
            let mut is_allowed = term.keys == SchemaId::ANY;
            for shape in key_shapes.iter().filter(|_| term.keys != SchemaId::ANY) {
                is_allowed |=
                    self.has_scalar(shape, &serde_json::Value::from(&*name).to_string())?;
            }
            let value = if is_allowed {
                self.formula.all(&values)?
            } else {
                SchemaId::NEVER
            };
            properties.push(Property {
                is_required: required.contains(&name),
                name,
                value,
            });
        }
        let is_merged = property_rules
            .iter()
            .filter(|rules| !rules.names.is_empty())
            .count()
            > 1;
        let mut object = Object {
            properties,
            others: Vec::new(),
            count: term.property_count,
            is_merged,
        };
        for (keys, value) in others {
            if keys.is_any() || !self.lacks_strings(&object.unnamed(&keys))? {
                object.others.push((keys, value));
            }
        }
        Ok(object)
    }

    /// Splits `keys` by the patterns that they match.
    fn partition(
        &mut self,
        keys: &Strings,
        property_rules: &[Rc<PropertyRules>],
    ) -> SolveResult<Vec<(Strings, SchemaId)>> {
        let mut parts = vec![(keys.clone(), SchemaId::ANY, false)];
        for rules in property_rules {
            for (pattern, own) in &rules.patterns {
                let matching = Strings::matching(pattern.clone());
                for (keys, value, has_matched) in std::mem::take(&mut parts) {
                    let (mut inside, mut outside) = (keys.clone(), keys);
                    inside.intersect(&matching);
                    outside.except.push(matching.clone());
                    let both = self.formula.all(&[value, *own])?;
                    for part in [(inside, both, true), (outside, value, has_matched)] {
                        if !self.lacks_strings(&part.0)? {
                            parts.push(part);
                        }
                    }
                }
            }
            for (_, value, has_matched) in &mut parts {
                if !std::mem::take(has_matched) {
                    *value = self
                        .formula
                        .all(&[*value, rules.additional.unwrap_or(SchemaId::ANY)])?;
                }
            }
            parts.retain(|&(_, value, _)| value != SchemaId::NEVER);
        }
        Ok(parts
            .into_iter()
            .map(|(keys, value, _)| (keys, value))
            .collect())
    }

    pub(super) fn has_scalar(&mut self, shape: &Shape, json: &str) -> SolveResult<bool> {
        self.formula.spend(1)?;
        Ok(match shape {
            Shape::Literals(literals) => literals.0.contains(json),
            Shape::Number(numbers) => {
                types::of(json) & types::NUMBER != 0 && has_number(numbers, json)
            }
            Shape::String(strings) => {
                types::of(json) == types::STRING && self.has_string(strings, json)?
            }
            Shape::Array(_) | Shape::Object(_) => false,
        })
    }

    fn has_string(&mut self, strings: &Strings, json: &str) -> SolveResult<bool> {
        Ok(strings.is_any()
            || self.matches(
                strings,
                &serde_json::from_str::<String>(json).unwrap_or_default(),
            )?)
    }

    pub(super) fn matches(&mut self, strings: &Strings, text: &str) -> SolveResult<bool> {
        self.formula
            .spend(1 + text.len() / 8 + strings.size() / 8)?;
        if strings.has_only_length_bounds() || strings.length.is_empty() {
            return Ok(strings.length.contains(text.chars().count()));
        }
        let mut before = 0;
        match self.matchers.get(strings) {
            Some(matcher) => before = matcher.fuel_spent(),
            None => {
                // Each matcher allocates its own tables.
                self.formula.spend(1000 + 4 * strings.size())?;
                self.matchers
                    .insert(strings.clone(), strings.regular(false).matcher());
            }
        }
        let matcher = self.matchers.get_mut(strings).ok_or(TOO_COSTLY)?;
        let matches = matcher.matches(text, before + self.formula.work_left());
        self.formula.spend(matcher.fuel_spent() - before)?;
        matches.ok_or_else(|| TOO_COSTLY.into())
    }

    pub(super) fn lacks_strings(&mut self, strings: &Strings) -> SolveResult<bool> {
        if strings.has_only_length_bounds() || strings.length.is_empty() {
            return Ok(strings.length.is_empty());
        }
        if let [only] = &strings.patterns[..]
            && only.has_no_empty_class()
            && *strings == Strings::matching(only.clone())
        {
            return Ok(false);
        }
        self.is_empty_language(strings.regular(false))
    }

    pub(super) fn lacks_numbers(&mut self, numbers: &Numbers) -> SolveResult<bool> {
        if numbers.is_obviously_satisfiable() {
            return Ok(false);
        }
        match numbers.grammar() {
            NumberGrammar::RegularLanguage(language) => self.is_empty_language(language),
            NumberGrammar::Schema(_) if numbers.is_integer != Some(false) => Ok(false),
            NumberGrammar::Schema(_) => Err(super::subtract::cannot(
                "integers among the multiples of a fraction",
            )),
        }
    }

    fn is_empty_language(&mut self, language: RegularLanguage) -> SolveResult<bool> {
        self.formula.spend(1 + language.size() / 16)?;
        if let Some(&is_empty) = self.empty_languages.get(&language) {
            return Ok(is_empty);
        }
        let (is_empty, fuel) = language.is_empty();
        self.formula.spend(100 + fuel / FUEL_PER_WORK)?;
        self.empty_languages.insert(language, is_empty);
        Ok(is_empty)
    }
}

fn has_number(numbers: &Numbers, json: &str) -> bool {
    *numbers == Numbers::default()
        || json
            .parse()
            .is_ok_and(|number| numbers.contains(&Decimal::new(&number)))
}

fn circular() -> String {
    "has a circular reference, so no value can be checked against it".into()
}
