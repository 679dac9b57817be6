//! Takes from a shape the values that `oneOf`, `not` or `if` rule out. What is left is exact, or
//! refused.

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use super::formula::{Exclusion, Node, SolveResult};
use super::numbers::{Bound, Decimal};
use super::shape::Property;
use super::solve::{Keys, Solver, distinct};
use super::{Array, Count, Literals, Numbers, Object, SchemaId, Shape};

pub fn cannot(what: &str) -> String {
    format!("has a `oneOf`, `not` or `if` that cannot be enforced: it rules out {what}")
}

/// The shapes that an exclusion rules out. Most large unions differ in one literal value, their
/// tag, and an index of the tags spares comparing each option with every other.
#[derive(Default)]
pub struct ExcludedShapes {
    /// Each with the option that it is from.
    shapes: Vec<(usize, Shape)>,
    /// The property that holds an object's tag.
    key: Option<Arc<str>>,
    tagged: HashMap<String, Vec<usize>>,
    untagged: Vec<usize>,
}

impl Solver {
    pub(super) fn exclude(
        &mut self,
        shapes: Vec<Shape>,
        exclusion: Exclusion,
    ) -> SolveResult<Vec<Shape>> {
        let excluded = self.excluded(exclusion)?;
        let mut kept = Vec::new();
        for shape in shapes {
            let positions: Vec<usize> = match self.tags(&shape, excluded.key.as_deref()) {
                Some(tags) => {
                    self.formula.spend(tags.size())?;
                    let tagged = tags
                        .iter()
                        .filter_map(|tag| excluded.tagged.get(tag))
                        .flatten();
                    tagged.chain(&excluded.untagged).copied().collect()
                }
                None => (0..excluded.shapes.len()).collect(),
            };
            self.formula.spend(positions.len())?;
            let mut left = vec![shape];
            for (option, excluded_shape) in distinct(positions)
                .into_iter()
                .map(|position| &excluded.shapes[position])
            {
                if Some(*option) != exclusion.chosen {
                    let parts = left
                        .into_iter()
                        .map(|shape| self.subtract(shape, excluded_shape));
                    left = distinct(
                        parts
                            .collect::<SolveResult<Vec<_>>>()?
                            .into_iter()
                            .flatten()
                            .collect(),
                    );
                }
            }
            kept.extend(left);
        }
        Ok(kept)
    }

    fn excluded(&mut self, Exclusion { of, chosen }: Exclusion) -> SolveResult<Rc<ExcludedShapes>> {
        if let Some(excluded) = self.excluded.get(&(of, chosen.is_some())) {
            return Ok(excluded.clone());
        }
        let options = match self.formula.node(of) {
            Node::One(options) if chosen.is_some() => options,
            _ => Rc::new([of]),
        };
        let mut excluded = ExcludedShapes::default();
        for (index, &option) in options.iter().enumerate() {
            for shape in self.shapes(option, Keys::Any)?.iter() {
                self.formula.spend(shape.size())?;
                excluded.shapes.push((index, shape.clone()));
            }
        }
        let mut objects = excluded.shapes.iter().filter_map(|(_, shape)| match shape {
            Shape::Object(object) => Some(object),
            _ => None,
        });
        if let Some((first, second)) = objects.next().zip(objects.next()) {
            let mut differs = |name: &str| {
                let tags = [first, second].map(|object| self.tags_of(object, name));
                matches!(tags, [Some(first), Some(second)] if first != second)
            };
            excluded.key = first
                .required()
                .take(16)
                .find(|own| differs(&own.name))
                .map(|own| own.name.clone());
        }
        for (position, (_, shape)) in excluded.shapes.iter().enumerate() {
            match self.tags(shape, excluded.key.as_deref()) {
                Some(tags) => {
                    self.formula.spend(4 * tags.size())?;
                    tags.iter().for_each(|tag| {
                        excluded
                            .tagged
                            .entry(tag.clone())
                            .or_default()
                            .push(position)
                    });
                }
                None => excluded.untagged.push(position),
            }
        }
        let excluded = Rc::new(excluded);
        self.excluded
            .insert((of, chosen.is_some()), excluded.clone());
        Ok(excluded)
    }

    fn tags(&mut self, shape: &Shape, key: Option<&str>) -> Option<Literals> {
        match shape {
            Shape::Literals(literals) => Some(literals.clone()),
            Shape::Object(object) => self.tags_of(object, key?),
            _ => None,
        }
    }

    fn tags_of(&mut self, object: &Object, key: &str) -> Option<Literals> {
        let tag = object
            .property(key)
            .filter(|property| property.is_required)?;
        match &self.shapes(tag.value, Keys::Any).ok()?[..] {
            [Shape::Literals(literals)] => Some(literals.clone()),
            _ => None,
        }
    }

    /// Conservative: true only if it is certainly unsatisfiable.
    fn is_empty(&mut self, id: SchemaId) -> bool {
        if let Some(&is_empty) = self.known_empty.get(&id) {
            return is_empty;
        }
        self.known_empty.insert(id, false);
        let is_empty = self.nested(|solver| {
            let shapes = solver.shapes(id, Keys::Declared)?;
            Ok(!shapes
                .iter()
                .any(|shape| shape.is_satisfiable(|child| !solver.is_empty(child))))
        });
        self.known_empty.insert(id, is_empty == Ok(true));
        is_empty == Ok(true)
    }

    fn are_disjoint(&mut self, left: SchemaId, right: SchemaId) -> SolveResult<bool> {
        let both = self.formula.all(&[left, right])?;
        Ok(self.is_empty(both))
    }

    fn difference(&mut self, own: SchemaId, refused: SchemaId) -> SolveResult<SchemaId> {
        if own == refused {
            return Ok(SchemaId::NEVER);
        }
        let outside = self.formula.not(refused)?;
        self.formula.all(&[own, outside])
    }

    fn subtract(&mut self, shape: Shape, excluded_shape: &Shape) -> SolveResult<Vec<Shape>> {
        self.formula.spend(shape.size() / 16)?;
        let parts: Vec<Shape> = match (shape, excluded_shape) {
            (Shape::Literals(literals), _) => {
                let mut kept = Vec::new();
                for json in literals.iter() {
                    kept.extend((!self.has_scalar(excluded_shape, json)?).then(|| json.clone()));
                }
                return Ok(Vec::from_iter(
                    (!kept.is_empty()).then(|| Shape::Literals(kept.into_iter().collect())),
                ));
            }
            (Shape::String(mut strings), Shape::String(_) | Shape::Literals(_)) => {
                match excluded_shape {
                    Shape::String(refused) if refused.is_any() => return Ok(Vec::new()),
                    Shape::String(refused) if refused.has_only_length_bounds() => {
                        let part = |length| {
                            let mut part = strings.clone();
                            part.length.intersect(length);
                            Shape::String(part)
                        };
                        return self.satisfiable(refused.length.complement().map(part).collect());
                    }
                    Shape::String(refused) => strings.except.push(refused.clone()),
                    Shape::Literals(literals) if literals.strings().next().is_some() => {
                        strings.except_literals.push(literals.clone());
                    }
                    _ => {}
                }
                vec![Shape::String(strings)]
            }
            (Shape::Number(numbers), Shape::Literals(literals)) => {
                self.formula.spend(literals.size())?;
                without_points(numbers, literals)
                    .into_iter()
                    .map(Shape::Number)
                    .collect()
            }
            (Shape::Number(numbers), Shape::Number(refused)) => self
                .subtract_numbers(numbers, refused)?
                .into_iter()
                .map(Shape::Number)
                .collect(),
            (Shape::Array(array), Shape::Array(refused)) => self
                .subtract_array(array, refused)?
                .into_iter()
                .map(Shape::Array)
                .collect(),
            (Shape::Object(object), Shape::Object(refused))
                if !self.are_disjoint_objects(&object, refused)? =>
            {
                self.subtract_object(&object, refused)?
                    .into_iter()
                    .map(Shape::Object)
                    .collect()
            }
            (shape, _) => return Ok(vec![shape]),
        };
        self.satisfiable(parts)
    }

    fn satisfiable(&mut self, shapes: Vec<Shape>) -> SolveResult<Vec<Shape>> {
        let mut kept = Vec::new();
        for shape in shapes {
            self.formula.spend(shape.size())?;
            let is_empty = match &shape {
                Shape::String(strings) => self.lacks_strings(strings)?,
                Shape::Number(numbers) => self.lacks_numbers(numbers)?,
                _ => !shape.is_satisfiable(|child| !self.is_empty(child)),
            };
            kept.extend((!is_empty).then_some(shape));
        }
        Ok(kept)
    }

    fn subtract_numbers(&mut self, own: Numbers, refused: &Numbers) -> SolveResult<Vec<Numbers>> {
        let overlap = within(&own, refused.lower.clone(), refused.upper.clone());
        if self.lacks_numbers(&overlap)? {
            return Ok(vec![own]);
        }
        let mut parts = Vec::from_iter(
            refused
                .lower
                .as_ref()
                .map(|bound| within(&own, None, Some(bound.flipped()))),
        );
        parts.extend(
            refused
                .upper
                .as_ref()
                .map(|bound| within(&own, Some(bound.flipped()), None)),
        );
        if let Some(is_integer) = refused.is_integer {
            let known = if own.are_integers() {
                Some(true)
            } else {
                own.is_integer
            };
            match known {
                Some(known) if known != is_integer => return Ok(vec![own]),
                Some(_) => {}
                None => parts.push(Numbers {
                    is_integer: Some(!is_integer),
                    ..overlap
                }),
            }
        }
        match refused.step {
            Some(step) if !own.are_multiples_of(step) => Err(cannot("the multiples of a number")),
            _ => Ok(parts),
        }
    }

    fn subtract_array(&mut self, own: Array, refused: &Array) -> SolveResult<Vec<Array>> {
        let len = own.prefix.len().max(refused.prefix.len());
        for index in 0..own.count.min.max(refused.count.min).min(len + 1) {
            if self.are_disjoint(own.item(index), refused.item(index))? {
                return Ok(vec![own]);
            }
        }
        let counted = |count| {
            let mut part = own.clone();
            part.count.intersect(count);
            part
        };
        let mut parts: Vec<_> = refused.count.complement().map(counted).collect();
        for index in 0..len {
            self.formula.spend(len)?;
            let mut part = counted(Count::at_least(index + 1));
            part.prefix = (0..len).map(|index| own.item(index)).collect();
            part.prefix[index] = self.difference(own.item(index), refused.item(index))?;
            parts.push(part);
        }
        let (mut longer, stray) = (
            counted(Count::at_least(len + 1)),
            self.difference(own.rest, refused.rest)?,
        );
        if !longer.count.is_empty() && !self.is_empty(stray) {
            if !self.are_disjoint(own.rest, refused.rest)? {
                // One item that does not fit is enough, so each position is tried.
                let positions = longer.count.max.filter(|&max| max <= len + 8);
                for index in
                    len..positions.ok_or_else(|| cannot("arrays by what all their items are"))?
                {
                    let prefix = (0..index)
                        .map(|index| own.item(index))
                        .chain([stray])
                        .collect();
                    parts.push(Array {
                        prefix,
                        ..counted(Count::at_least(index + 1))
                    });
                }
                longer.count.max = Some(0);
            }
            parts.push(longer);
        }
        Ok(parts)
    }

    fn value_of(&mut self, object: &Object, name: &str) -> SolveResult<SchemaId> {
        self.formula.spend(1 + object.properties.len() / 16)?;
        if let Some(property) = object.property(name) {
            return Ok(property.value);
        }
        for (keys, value) in &object.others {
            if self.matches(keys, name)? {
                return Ok(*value);
            }
        }
        Ok(SchemaId::NEVER)
    }

    fn are_disjoint_objects(&mut self, own: &Object, other: &Object) -> SolveResult<bool> {
        for (one, another) in [(other, own), (own, other)] {
            for property in one.required() {
                let value = self.value_of(another, &property.name)?;
                if self.are_disjoint(property.value, value)? {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    /// One part for each way in which an object can fail to fit `refused`.
    fn subtract_object(&mut self, own: &Object, refused: &Object) -> SolveResult<Vec<Object>> {
        let counted = |count| {
            let mut part = own.clone();
            part.count.intersect(count);
            part
        };
        let mut parts: Vec<_> = refused.count.complement().map(counted).collect();
        let names = own
            .properties
            .iter()
            .chain(&refused.properties)
            .map(|property| &property.name);
        for name in distinct(names.collect()) {
            let is_required =
                |object: &Object| object.property(name).is_some_and(|own| own.is_required);
            let (value, excluded) = (self.value_of(own, name)?, self.value_of(refused, name)?);
            let absent =
                (is_required(refused) && !is_required(own)).then_some((SchemaId::NEVER, false));
            let stray = Some((self.difference(value, excluded)?, true))
                .filter(|&(id, _)| !self.is_empty(id));
            for (value, is_required) in absent.into_iter().chain(stray) {
                self.formula.spend(3 * own.properties.len())?;
                let (mut part, property) = (
                    own.clone(),
                    Property {
                        name: name.clone(),
                        value,
                        is_required,
                    },
                );
                match part.properties.iter_mut().find(|own| own.name == *name) {
                    Some(position) => *position = property,
                    None => part.properties.push(property),
                }
                parts.push(part);
            }
        }
        for (keys, value) in &own.others {
            let excluded = refused
                .others
                .iter()
                .find(|(others, _)| others.is_any() || others == keys);
            let excluded = excluded.map_or(SchemaId::NEVER, |&(_, value)| value);
            let stray = self.difference(*value, excluded)?;
            if self.is_empty(stray) {
                continue;
            }
            let is_map =
                own.properties.is_empty() && refused.properties.is_empty() && own.others.len() == 1;
            if !(is_map
                && (refused.others.iter().all(|(keys, _)| keys.is_any()))
                && self.are_disjoint(*value, excluded)?)
            {
                return Err(cannot("objects by the properties that they do not list"));
            }
            parts.push(counted(Count::at_least(1)));
        }
        Ok(parts)
    }
}

fn within(numbers: &Numbers, lower: Option<Bound>, upper: Option<Bound>) -> Numbers {
    let mut part = numbers.clone();
    part.intersect(&Numbers {
        lower,
        upper,
        ..Numbers::default()
    });
    part
}

fn without_points(mut numbers: Numbers, literals: &Literals) -> Vec<Numbers> {
    let points = literals
        .iter()
        .filter_map(|json| Some(Decimal::new(&json.parse().ok()?)));
    let mut points: Vec<_> = points.filter(|point| numbers.contains(point)).collect();
    points.sort();
    let mut parts = Vec::new();
    for value in points {
        let bound = Some(Bound {
            value,
            is_exclusive: true,
        });
        parts.push(within(&numbers, None, bound.clone()));
        numbers = within(&numbers, bound, None);
    }
    parts.push(numbers);
    parts
}
