//! Validates values against a schema: those that no grammar constrained, and XML arguments, whose
//! types only the schema can tell.

use std::collections::HashMap;

use serde_json::Value;

use super::numbers::Decimal;
use super::regular::Matcher;
use super::{Literals, Object, Schema, SchemaId, Shape, Strings};

/// In derivre's units, for each set of strings.
const FUEL: usize = 4_000_000;

pub struct Validator<'a> {
    schema: &'a Schema,
    matchers: HashMap<*const Strings, Matcher>,
}

/// By the address of the value. Without them, unions within unions would take exponential time.
type Memo = HashMap<(SchemaId, *const Value), bool>;

impl<'a> Validator<'a> {
    pub fn new(schema: &'a Schema) -> Self {
        Self {
            schema,
            matchers: HashMap::new(),
        }
    }

    pub fn is_valid(&mut self, id: SchemaId, value: &Value) -> bool {
        self.check(id, value, &mut Memo::new())
    }

    /// The values that `object` allows under a key.
    pub fn value_of(&mut self, object: &'a Object, key: &str) -> SchemaId {
        match object.property(key) {
            Some(property) => property.value,
            None => object
                .others
                .iter()
                .find(|(keys, _)| self.matches(keys, key))
                .map_or(SchemaId::NEVER, |other| other.1),
        }
    }

    fn check(&mut self, id: SchemaId, value: &Value, memo: &mut Memo) -> bool {
        if let Some(&verdict) = memo.get(&(id, std::ptr::from_ref(value))) {
            return verdict;
        }
        let verdict = id == SchemaId::ANY
            || self
                .schema
                .shapes(id)
                .iter()
                .any(|shape| self.fits(shape, value, memo));
        memo.insert((id, value), verdict);
        verdict
    }

    fn fits(&mut self, shape: &'a Shape, value: &Value, memo: &mut Memo) -> bool {
        match (shape, value) {
            (Shape::Array(array), Value::Array(items)) => {
                array.count.contains(items.len())
                    && items
                        .iter()
                        .enumerate()
                        .all(|(index, item)| self.check(array.item(index), item, memo))
            }
            (Shape::Object(object), Value::Object(members)) => {
                object.count.contains(members.len())
                    && object
                        .required()
                        .all(|property| members.contains_key(&*property.name))
                    && members.iter().all(|(key, value)| {
                        let id = self.value_of(object, key);
                        self.check(id, value, memo)
                    })
            }
            (_, Value::Array(_) | Value::Object(_)) => false,
            (Shape::Literals(literals), _) => literals.0.contains(&Literals::text(value)),
            (Shape::Number(numbers), Value::Number(number)) => {
                numbers.contains(&Decimal::new(number))
            }
            (Shape::String(strings), Value::String(text)) => self.matches(strings, text),
            _ => false,
        }
    }

    fn matches(&mut self, strings: &'a Strings, text: &str) -> bool {
        if strings.has_only_length_bounds() {
            return strings.length.contains(text.chars().count());
        }
        let matcher = self
            .matchers
            .entry(strings)
            .or_insert_with(|| strings.regular(false).matcher());
        matcher.matches(text, FUEL) == Some(true)
    }
}
