//! Checks a client's schema and turns its keywords into a formula.

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use serde_json::{Map, Value};

use super::formula::{Formula, Node, PropertyRules, SolveResult, Term, types};
use super::numbers::{Bound, Decimal, Step};
use super::pattern::{Pattern, split_look_aheads};
use super::strings::format_pattern;
use super::{Array, Count, Literals, MAX_DEPTH, Numbers, SchemaId, Strictness, Strings};
use crate::reply::request::RequestError;

/// llguidance spends lexer states on each character of a bounded string, and would run out within a
/// long one.
const MAX_COUNTED_LENGTH: usize = 8192;
/// No reply is long enough to pass an upper bound above these.
const MAX_COUNT: usize = 1 << 30;
const MAX_PROPERTY_COUNT: usize = (1 << 24) - 2;
const MAX_OUTLINE_VALUES: usize = 256;
const MAX_LOOK_AHEADS: usize = 6;
const MAX_HOSTNAME: usize = 253;

const MALFORMED: &str = "does not have the form that JSON Schema gives it";
const TYPES: [(&str, u8); 7] = [
    ("string", types::STRING),
    ("number", types::NUMBER),
    ("integer", types::INTEGER),
    ("boolean", types::BOOLEAN),
    ("null", types::NULL),
    ("array", types::ARRAY),
    ("object", types::OBJECT),
];
const OUTLINE: &[&str] = &[
    "$ref",
    "type",
    "const",
    "enum",
    "properties",
    "required",
    "additionalProperties",
    "anyOf",
    "oneOf",
];
/// Without one of these, an object may lack properties that it was meant to have.
const NAMES_PROPERTIES: &[&str] = &[
    "$ref",
    "$dynamicRef",
    "$recursiveRef",
    "allOf",
    "anyOf",
    "oneOf",
    "if",
    "dependencies",
    "dependentRequired",
    "dependentSchemas",
    "minProperties",
    "patternProperties",
];

type ReadResult<T> = Result<T, RequestError>;

pub fn read(
    formula: &mut Formula,
    source: &Value,
    is_arguments: bool,
    strictness: Strictness,
    path: &str,
) -> ReadResult<SchemaId> {
    let mut reader = Reader {
        formula,
        source,
        path,
        strictness,
        targets: HashMap::new(),
        patterns: HashMap::new(),
    };
    let root = reader.schema(source, &Path::Root(path), 0)?;
    if !is_arguments {
        return Ok(root);
    }
    let mut object = Term::of_types(types::OBJECT);
    // A tool that names no parameters takes none.
    if matches!(formula.node(root), Node::Term(term) if Term { refused_types: 0, ..(*term).clone() } == Term::default())
    {
        object.property_rules.push(formula.property_rules.len());
        formula.property_rules.push(Rc::new(PropertyRules {
            additional: Some(SchemaId::NEVER),
            ..PropertyRules::default()
        }));
    }
    let both = formula
        .term(object)
        .and_then(|object| formula.all(&[root, object]));
    both.map_err(|problem| RequestError::new(path, problem))
}

/// Rendered as text only for an error, since a long name would be copied for each keyword below it.
enum Path<'a> {
    Root(&'a str),
    Key(&'a Path<'a>, &'a str),
    Index(&'a Path<'a>, usize),
}

impl Path<'_> {
    fn render(&self) -> String {
        match self {
            Self::Root(root) => (*root).into(),
            Self::Key(parent, key) => format!("{}.{key}", parent.render()),
            Self::Index(parent, index) => format!("{}[{index}]", parent.render()),
        }
    }
}

struct Reader<'a> {
    formula: &'a mut Formula,
    source: &'a Value,
    path: &'a str,
    strictness: Strictness,
    targets: HashMap<*const Value, SchemaId>,
    patterns: HashMap<String, Result<Arc<Pattern>, String>>,
}

/// What the keywords of one schema add up to.
#[derive(Default)]
struct Parts {
    term: Term,
    rules: PropertyRules,
    others: Vec<SchemaId>,
}

/// Why a keyword could not be applied.
enum KeywordError {
    /// Unless the schema is strict, the keyword is skipped.
    Unenforceable(String),
    Fatal(RequestError),
}

impl From<RequestError> for KeywordError {
    fn from(error: RequestError) -> Self {
        Self::Fatal(error)
    }
}

fn unenforceable<T>(problem: impl ToString) -> Result<T, KeywordError> {
    Err(KeywordError::Unenforceable(problem.to_string()))
}

impl Reader<'_> {
    fn with<T>(&mut self, change: impl FnOnce(&mut Formula) -> SolveResult<T>) -> ReadResult<T> {
        change(self.formula).map_err(|problem| RequestError::new(self.path, problem))
    }

    fn schema(&mut self, json: &Value, path: &Path<'_>, depth: usize) -> ReadResult<SchemaId> {
        let is_strict = self.strictness == Strictness::Strict;
        let fields = match json {
            Value::Bool(allows) => {
                return Ok(if *allows {
                    SchemaId::ANY
                } else {
                    SchemaId::NEVER
                });
            }
            Value::Object(fields) if depth <= MAX_DEPTH => fields,
            _ if !is_strict => {
                return self.with(|all| {
                    all.term(Term {
                        is_open: true,
                        ..Term::default()
                    })
                });
            }
            Value::Object(_) => {
                return Err(RequestError::new(
                    self.path,
                    format!("is nested more than {MAX_DEPTH} deep"),
                ));
            }
            _ => return Err(RequestError::new(path.render(), "must be a JSON schema")),
        };
        self.with(|formula| formula.spend(fields.len()))?;
        let (mut parts, mut knows_all_keys) = (Parts::default(), true);
        for (key, value) in fields
            .iter()
            .filter(|(key, value)| !value.is_null() || *key == "const")
        {
            let path = Path::Key(path, key);
            match self.keyword(&mut parts, json, (key, value), &path, depth + 1) {
                Ok(()) => {}
                Err(KeywordError::Fatal(error)) => return Err(error),
                Err(KeywordError::Unenforceable(why)) if is_strict => {
                    return Err(RequestError::new(path.render(), why));
                }
                Err(KeywordError::Unenforceable(_)) => {
                    parts.term.is_open |= NAMES_PROPERTIES.contains(&key.as_str());
                    knows_all_keys &= !matches!(key.as_str(), "properties" | "patternProperties");
                }
            }
        }
        let Parts {
            mut term,
            mut rules,
            mut others,
        } = parts;
        if !knows_all_keys {
            rules.additional = Some(SchemaId::ANY);
        }
        if !rules.names.is_empty() || !rules.patterns.is_empty() || rules.additional.is_some() {
            term.property_rules.push(self.formula.property_rules.len());
            self.formula.property_rules.push(Rc::new(rules));
        }
        others.push(self.with(|formula| formula.term(term))?);
        let id = self.with(|formula| formula.all(&others))?;
        if json["nullable"] != true {
            return Ok(id);
        }
        let null = self.with(|formula| formula.term(Term::of_types(types::NULL)))?;
        Ok(self.formula.add(Node::Any(Rc::new([id, null]))))
    }

    fn schemas(
        &mut self,
        list: &[Value],
        path: &Path<'_>,
        depth: usize,
    ) -> ReadResult<Vec<SchemaId>> {
        list.iter()
            .enumerate()
            .map(|(index, part)| self.schema(part, &Path::Index(path, index), depth))
            .collect()
    }

    fn keyword(
        &mut self,
        Parts {
            term,
            rules,
            others,
        }: &mut Parts,
        schema: &Value,
        (key, value): (&str, &Value),
        path: &Path<'_>,
        depth: usize,
    ) -> Result<(), KeywordError> {
        let is_strict = self.strictness == Strictness::Strict;
        match (key, value) {
            _ if self.strictness == Strictness::Outline && !OUTLINE.contains(&key) => {
                return unenforceable("");
            }
            ("$ref", Value::String(reference)) => others.push(self.reference(reference, depth)?),
            ("type", _) => term.refused_types = types::ALL & !named_types(value)?,
            ("const", _) => others.push(self.values(std::slice::from_ref(value), schema)?),
            ("enum", Value::Array(values)) if !values.is_empty() => {
                others.push(self.values(values, schema)?)
            }
            ("allOf", Value::Array(parts)) => others.extend(self.schemas(parts, path, depth)?),
            ("anyOf" | "oneOf", Value::Array(parts)) if !parts.is_empty() => {
                let options = self.schemas(parts, path, depth)?.into();
                let node = if key == "oneOf" && is_strict {
                    Node::One(options)
                } else {
                    Node::Any(options)
                };
                others.push(self.formula.add(node));
            }
            // zod's way to say that a value may be missing. To ignore it would allow any value in
            // its place.
            ("not", Value::Object(fields)) if fields.is_empty() => others.push(SchemaId::NEVER),
            // Under a negation, to leave a keyword out would narrow the schema.
            ("not" | "if" | "dependencies" | "dependentRequired" | "dependentSchemas", _)
                if !is_strict =>
            {
                return unenforceable("");
            }
            ("not", _) => {
                let refused = self.schema(value, path, depth)?;
                others.push(self.with(|formula| formula.not(refused))?);
            }
            ("if", _) => {
                let parent = if let Path::Key(parent, _) = path {
                    parent
                } else {
                    path
                };
                let mut branch = |key| match schema.get(key) {
                    Some(branch) => self.schema(branch, &Path::Key(parent, key), depth),
                    None => Ok(SchemaId::ANY),
                };
                let (condition, then, otherwise) =
                    (branch("if")?, branch("then")?, branch("else")?);
                others.push(self.conditional(condition, then, otherwise)?);
            }
            ("dependencies" | "dependentRequired" | "dependentSchemas", Value::Object(rules)) => {
                for (name, rule) in rules {
                    let then = match rule {
                        Value::Array(_) => self.requiring(names(rule)?)?,
                        _ => self.schema(rule, &Path::Key(path, name), depth)?,
                    };
                    let condition = self.requiring(vec![name.as_str().into()])?;
                    others.push(self.conditional(condition, then, SchemaId::ANY)?);
                }
            }

            (
                "minimum" | "maximum" | "exclusiveMinimum" | "exclusiveMaximum",
                Value::Number(number),
            ) => {
                // In draft 4, a flag makes the bound beside it exclusive.
                let is_lower = key.ends_with("inimum");
                let flag = if is_lower {
                    "exclusiveMinimum"
                } else {
                    "exclusiveMaximum"
                };
                let bound = Bound {
                    value: Decimal::new(number),
                    is_exclusive: key == flag || schema[flag] == true,
                };
                let (lower, upper) = if is_lower {
                    (Some(bound), None)
                } else {
                    (None, Some(bound))
                };
                term.numbers.intersect(&Numbers {
                    lower,
                    upper,
                    ..Numbers::default()
                });
            }
            ("exclusiveMinimum" | "exclusiveMaximum", Value::Bool(_)) => {}
            ("multipleOf", Value::Number(number)) => match Step::new(&Decimal::new(number)) {
                None => return unenforceable("must be over zero, with at most 8 digits"),
                step => term.numbers.step = step,
            },

            ("minLength", _) => term.strings.length.min = lower_count(value, MAX_COUNTED_LENGTH)?,
            ("maxLength", _) => {
                let max = upper_count(
                    value,
                    if is_strict {
                        MAX_COUNT
                    } else {
                        MAX_COUNTED_LENGTH
                    },
                )?;
                term.strings.length.intersect(Count { min: 0, max });
            }
            ("pattern", Value::String(source)) => {
                // Each look-ahead multiplies the lexer's states, so they are enforced only where
                // they must be.
                let parts = split_look_aheads(source)
                    .filter(|parts| is_strict && parts.len() <= MAX_LOOK_AHEADS + 1);
                for (part, must_match) in parts.unwrap_or_else(|| vec![(source.clone(), true)]) {
                    match (self.pattern(&part)?, must_match) {
                        (pattern, true) => term.strings.patterns.push(pattern),
                        (pattern, false) => term.strings.except.push(Strings::matching(pattern)),
                    }
                }
            }
            // zod calls a time without an offset `time` too. Its pattern says what it takes.
            ("format", Value::String(format))
                if format == "time" && self.takes_no_offset(schema) => {}
            ("format", Value::String(format)) => {
                if let Some(pattern) = format_pattern(format) {
                    term.strings.patterns.push(self.pattern(&pattern)?);
                }
                if format == "hostname" {
                    term.strings.length.intersect(Count::at_most(MAX_HOSTNAME));
                }
            }

            ("items" | "prefixItems", Value::Array(parts)) => {
                term.array.prefix = self.schemas(parts, path, depth)?
            }
            ("items", _) => term.array.rest = self.schema(value, path, depth)?,
            ("additionalItems", _) if schema["items"].is_array() => {
                term.array.rest = self.schema(value, path, depth)?;
            }
            ("minItems", _) => term.array.count.min = lower_count(value, MAX_COUNT)?,
            ("maxItems", _) => term.array.count.max = upper_count(value, MAX_COUNT)?,

            ("properties", Value::Object(parts)) => {
                for (name, part) in parts {
                    let id = self.schema(part, &Path::Key(path, name), depth)?;
                    self.name(rules, name, id)?;
                }
            }
            ("patternProperties", Value::Object(parts)) => {
                for (pattern, part) in parts {
                    let keys = self.pattern(pattern)?;
                    rules
                        .patterns
                        .push((keys, self.schema(part, &Path::Key(path, pattern), depth)?));
                }
            }
            ("additionalProperties", _) => {
                rules.additional = Some(self.schema(value, path, depth)?)
            }
            ("propertyNames", _) => term.keys = self.schema(value, path, depth)?,
            ("required", _) => term.required = names(value)?,
            ("minProperties", _) => {
                term.property_count.min = lower_count(value, MAX_PROPERTY_COUNT)?
            }
            ("maxProperties", _) => {
                term.property_count.max = upper_count(value, MAX_PROPERTY_COUNT)?
            }

            ("uniqueItems", Value::Bool(true))
            | (
                "contains"
                | "unevaluatedItems"
                | "unevaluatedProperties"
                | "$dynamicRef"
                | "$recursiveRef",
                _,
            ) => {
                return unenforceable("cannot be enforced");
            }
            (
                "$ref" | "pattern" | "anyOf" | "oneOf" | "allOf" | "properties"
                | "patternProperties" | "enum" | "minimum" | "maximum" | "multipleOf"
                | "exclusiveMinimum" | "exclusiveMaximum" | "prefixItems" | "dependencies"
                | "dependentRequired" | "dependentSchemas",
                _,
            ) => return unenforceable(MALFORMED),
            _ => {}
        }
        Ok(())
    }

    fn name(&mut self, rules: &mut PropertyRules, name: &str, value: SchemaId) -> ReadResult<()> {
        let name: Arc<str> = name.into();
        rules.values.insert(name.clone(), value);
        rules.names.push(name.clone());
        self.with(|formula| formula.spend(4 + name.len() / 8))
    }

    fn requiring(&mut self, required: Vec<Arc<str>>) -> ReadResult<SchemaId> {
        self.with(|formula| {
            formula.term(Term {
                required,
                ..Term::of_types(types::OBJECT)
            })
        })
    }

    fn conditional(
        &mut self,
        condition: SchemaId,
        then: SchemaId,
        otherwise: SchemaId,
    ) -> ReadResult<SchemaId> {
        self.with(|formula| {
            let unmet = formula.not(condition)?;
            let options = [
                formula.all(&[condition, then])?,
                formula.all(&[unmet, otherwise])?,
            ];
            Ok(formula.add(Node::Any(Rc::new(options))))
        })
    }

    fn values(&mut self, values: &[Value], schema: &Value) -> Result<SchemaId, KeywordError> {
        // Gemini's clients list a number's values as strings.
        let lacks_strings =
            named_types(&schema["type"]).is_ok_and(|types| types & types::STRING == 0);
        if (self.strictness != Strictness::Strict
            && lacks_strings
            && values.iter().all(Value::is_string))
            || (self.strictness == Strictness::Outline && values.len() > MAX_OUTLINE_VALUES)
        {
            return unenforceable("");
        }
        Ok(self.any_of_values(values)?)
    }

    /// An array or object becomes a schema that only it fits.
    fn any_of_values(&mut self, values: &[Value]) -> ReadResult<SchemaId> {
        let (mut scalars, mut options) = (Vec::new(), Vec::new());
        for value in values {
            match value {
                Value::Array(items) => options.push(self.exact_array(items)?),
                Value::Object(members) => options.push(self.exact_object(members)?),
                scalar => scalars.push(Literals::text(scalar)),
            }
        }
        if !scalars.is_empty() {
            let term = Term {
                literals: Some(scalars.into_iter().collect()),
                ..Term::of_types(types::SCALAR)
            };
            options.push(self.with(|formula| formula.term(term))?);
        }
        Ok(if let [only] = options[..] {
            only
        } else {
            self.formula.add(Node::Any(options.into()))
        })
    }

    fn exact_array(&mut self, items: &[Value]) -> ReadResult<SchemaId> {
        let prefix = items
            .chunks(1)
            .map(|item| self.any_of_values(item))
            .collect::<ReadResult<_>>()?;
        let array = Array {
            prefix,
            rest: SchemaId::NEVER,
            count: Count::at_least(items.len()),
        };
        self.with(|formula| {
            formula.term(Term {
                array,
                ..Term::of_types(types::ARRAY)
            })
        })
    }

    fn exact_object(&mut self, members: &Map<String, Value>) -> ReadResult<SchemaId> {
        let mut rules = PropertyRules {
            additional: Some(SchemaId::NEVER),
            ..PropertyRules::default()
        };
        for (name, value) in members {
            let id = self.any_of_values(std::slice::from_ref(value))?;
            self.name(&mut rules, name, id)?;
        }
        let (required, property_rules) =
            (rules.names.clone(), vec![self.formula.property_rules.len()]);
        self.formula.property_rules.push(Rc::new(rules));
        self.with(|formula| {
            formula.term(Term {
                required,
                property_rules,
                ..Term::of_types(types::OBJECT)
            })
        })
    }

    fn pattern(&mut self, source: &str) -> Result<Arc<Pattern>, KeywordError> {
        if !self.patterns.contains_key(source) {
            let shown: String = source.chars().take(200).collect();
            let pattern =
                Pattern::new(source).map_err(|problem| format!("the pattern `{shown}` {problem}"));
            // One that is refused may have grown to the limit first.
            let size = pattern
                .as_ref()
                .map_or(source.len() * 64, |pattern| pattern.escaped.len());
            self.with(|formula| formula.spend(size / 8))?;
            self.patterns.insert(source.into(), pattern.map(Arc::new));
        }
        self.patterns[source]
            .clone()
            .map_err(KeywordError::Unenforceable)
    }

    /// Whether the schema's pattern is for times, but only for those without an offset.
    fn takes_no_offset(&mut self, schema: &Value) -> bool {
        let mut meets = |other: &str| {
            let patterns = vec![
                self.pattern(schema["pattern"].as_str()?).ok()?,
                self.pattern(other).ok()?,
            ];
            let (is_empty, fuel) = Strings {
                patterns,
                ..Strings::default()
            }
            .regular(false)
            .is_empty();
            self.formula.spend(100 + fuel).ok().map(|()| !is_empty)
        };
        meets(r"^\d\d:\d\d[\d:.]*$") == Some(true)
            && format_pattern("time").and_then(|time| meets(&time)) == Some(false)
    }

    fn reference(&mut self, reference: &str, depth: usize) -> Result<SchemaId, KeywordError> {
        let source = self.source;
        let local = source["$id"]
            .as_str()
            .and_then(|id| reference.strip_prefix(id))
            .unwrap_or(reference);
        let pointer = local.strip_prefix('#').or(local.is_empty().then_some(""));
        let Some((pointer, target)) =
            pointer.and_then(|text| Some((text, source.pointer(&unescape(text))?)))
        else {
            return unenforceable(format!("`{reference}` is not in this schema"));
        };
        if let Some(&id) = self.targets.get(&std::ptr::from_ref(target)) {
            return Ok(id);
        }
        let id = self.formula.add(Node::Any(Rc::new([])));
        self.targets.insert(target, id);
        let path = format!("{}{}", self.path, pointer.replace('/', "."));
        let definition = self.schema(target, &Path::Root(&path), depth)?;
        self.formula.define(id, definition);
        Ok(id)
    }
}

fn named_types(value: &Value) -> Result<u8, KeywordError> {
    let known = |name: &Value| {
        TYPES.iter().find(|(known, _)| {
            name.as_str()
                .is_some_and(|name| known.eq_ignore_ascii_case(name))
        })
    };
    let names = value
        .as_array()
        .map_or(std::slice::from_ref(value), Vec::as_slice);
    match names
        .iter()
        .try_fold(0, |all, name| Some(all | known(name)?.1))
    {
        Some(0) | None => unenforceable(format!("{value} is not a JSON type")),
        Some(types) => Ok(types),
    }
}

fn names(value: &Value) -> Result<Vec<Arc<str>>, KeywordError> {
    let names = value.as_array().and_then(|names| {
        names
            .iter()
            .map(|name| name.as_str().map(Arc::from))
            .collect()
    });
    names.map_or_else(|| unenforceable(MALFORMED), Ok)
}

/// `None` if it is over `limit`.
fn upper_count(value: &Value, limit: usize) -> Result<Option<usize>, KeywordError> {
    match value.as_f64().filter(|count| *count >= 0.0) {
        Some(count) => Ok(Some(count as usize).filter(|&count| count <= limit)),
        None => unenforceable("must be a count"),
    }
}

fn lower_count(value: &Value, limit: usize) -> Result<usize, KeywordError> {
    upper_count(value, limit)?.map_or_else(|| unenforceable(format!("is over {limit}")), Ok)
}

/// A reference is a URI, so it may have percent escapes.
fn unescape(pointer: &str) -> String {
    let mut parts = pointer.split('%');
    let mut bytes = Vec::from(parts.next().unwrap_or_default());
    for part in parts {
        match part
            .split_at_checked(2)
            .and_then(|(hex, rest)| Some((u8::from_str_radix(hex, 16).ok()?, rest)))
        {
            Some((byte, rest)) => bytes.extend([byte].into_iter().chain(rest.bytes())),
            None => bytes.extend("%".bytes().chain(part.bytes())),
        }
    }
    String::from_utf8_lossy(&bytes).into_owned()
}
