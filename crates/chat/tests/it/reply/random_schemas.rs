//! Random schemas in every format, against the `boon` validator.

use boon::{Compiler, Schemas};
use serde_json::{Map, Value, json};

use super::writing::{Target, with_one_argument};

const KEYS: [&str; 3] = ["a", "b", "c"];

struct Random {
    state: u64,
    /// Each object says which other keys it may have. Otherwise a model is held to the listed ones.
    is_explicit: bool,
}

fn samples() -> Vec<Value> {
    let all = json!([
        null, true, false, 0, 1, 2, 3, -1, -6, 7, 10, 12, 100, 123456789012u64, 0.5, 1.5, -2.25, 2.75, 1e-7,
        "", "a", "ab", "abc", "b1", "12", "é\"\\", "a\nb", "2024-02-29", "2023-02-29", "a@b.c", "1.2.3.4",
        [], [1], ["a"], [1, 2], [1, "a"], ["a", null], [0.5, 3, true], [[]], [{"a": 1}],
        {}, {"a": 1}, {"a": "a"}, {"b": 2}, {"b": null}, {"c": "ab"}, {"d": 0}, {"a": []}, {"a": {"a": 1}},
        {"a": 1, "b": 2}, {"a": "a", "b": "abc"}, {"a": 0.5, "c": true}, {"b": 3, "d": "a"},
        {"a": 1, "b": "a", "c": null},
    ]);
    all.as_array().unwrap().clone()
}

impl Random {
    fn below(&mut self, bound: usize) -> usize {
        self.state = self
            .state
            .wrapping_mul(6364136223846793005)
            .wrapping_add(1442695040888963407);
        (self.state >> 33) as usize % bound
    }

    fn pick(&mut self, options: Value) -> Value {
        options[self.below(options.as_array().unwrap().len())].clone()
    }

    fn several(&mut self, most: usize, mut make: impl FnMut(&mut Self) -> Value) -> Value {
        (0..=self.below(most)).map(|_| make(self)).collect()
    }

    fn keys(&mut self) -> Vec<&'static str> {
        KEYS.into_iter().filter(|_| self.below(2) == 0).collect()
    }

    /// A `$ref` that stands in the place of its own target would be a circle.
    fn schema(&mut self, depth: usize, may_refer: bool) -> Value {
        let kinds = json!([
            "number", "integer", "string", "array", "object", "object", "boolean", "null"
        ]);
        let kind = self.pick(kinds.clone());
        let mut schema = match self.below(6) {
            0 if kind != "null" => json!({"type": [kind, "null"]}),
            0 | 1 => json!({}),
            _ => json!({"type": kind}),
        };
        for _ in 0..self.below(4) {
            self.add_keyword(&mut schema, kind.as_str().unwrap(), depth);
        }
        for _ in 0..if depth == 0 { 0 } else { self.below(3) } {
            let part = |random: &mut Self| {
                let mut part = random.schema(depth - 1, may_refer);
                // Parts that speak of the same type have more to intersect.
                if random.below(2) == 0 {
                    part = json!({});
                    random.add_keyword(&mut part, kind.as_str().unwrap(), depth - 1);
                }
                part
            };
            match self.below(9) {
                0 | 1 => schema["anyOf"] = self.several(3, part),
                2 | 3 => schema["oneOf"] = self.several(3, part),
                4 => schema["allOf"] = self.several(2, part),
                5 => schema["not"] = part(self),
                6 => ["if", "then", "else"]
                    .into_iter()
                    .for_each(|key| schema[key] = part(self)),
                _ if may_refer => schema["$ref"] = "#/$defs/shared".into(),
                _ => {}
            }
        }
        schema
    }

    fn add_keyword(&mut self, schema: &mut Value, kind: &str, depth: usize) {
        let child = |random: &mut Self| match random.below(8) {
            0 => json!(false),
            1 => json!({}),
            _ => random.schema(depth.saturating_sub(1), depth > 0),
        };
        let (is_leaf, count) = (depth == 0 && self.below(2) == 0, json!(self.below(4)));
        let bound = self.pick(json!([
            -6, -2.25, -1, 0, 0.001, 0.5, 1, 2, 2.75, 10, 99.5, 100
        ]));
        let (key, value) = match (kind, self.below(8)) {
            (_, 7) => (
                "enum",
                samples()
                    .into_iter()
                    .filter(|_| self.below(3) == 0)
                    .collect(),
            ),
            ("number" | "integer", 0 | 1) => ("minimum", bound),
            ("number" | "integer", 2 | 3) => ("maximum", bound),
            ("number" | "integer", 4) => ("exclusiveMinimum", bound),
            ("number" | "integer", 5) => ("exclusiveMaximum", bound),
            ("number" | "integer", _) => (
                "multipleOf",
                self.pick(json!([0.25, 0.5, 1.5, 2, 3, 7, 10])),
            ),
            ("string", 0 | 1) => ("minLength", count),
            ("string", 2 | 3) => ("maxLength", count),
            ("string", 4 | 5) => (
                "pattern",
                self.pick(json!([
                    "^a", "b", "^[a-c]+$", "[0-9]$", "^a$|1", "\"", "^[^a]*$", "a\\nb"
                ])),
            ),
            ("string", _) => {
                let formats = json!([
                    "date",
                    "time",
                    "date-time",
                    "uuid",
                    "ipv4",
                    "ipv6",
                    "duration",
                    "uri"
                ]);
                ("format", self.pick(formats))
            }
            ("array", 0 | 1) => ("minItems", count),
            ("array", 2 | 3) => ("maxItems", count),
            ("array", 4) if !is_leaf => ("prefixItems", self.several(2, child)),
            ("array", _) if !is_leaf => ("items", child(self)),
            ("object", 0 | 1) => ("required", self.keys().into()),
            ("object", 2) => match self.below(4) {
                0 => ("minProperties", count),
                1 => ("maxProperties", count),
                2 => (
                    "propertyNames",
                    self.pick(
                        json!([{"pattern": "^[ab]"}, {"enum": ["a", "d"]}, {"maxLength": 1}]),
                    ),
                ),
                _ => ("dependentRequired", json!({"a": self.keys()})),
            },
            ("object", 3) if !is_leaf => ("patternProperties", json!({"^[b-d]$": child(self)})),
            ("object", _) if !is_leaf => {
                if self.is_explicit || self.below(3) == 0 {
                    schema["additionalProperties"] = if self.below(2) == 0 {
                        false.into()
                    } else {
                        child(self)
                    };
                }
                let properties: Map<_, _> = self
                    .keys()
                    .into_iter()
                    .map(|key| (key.into(), child(self)))
                    .collect();
                ("properties", properties.into())
            }
            (_, 0) => ("const", self.pick(samples().into())),
            _ => return,
        };
        schema[key] = value;
    }
}

/// The object with its keys in each order, since a grammar may keep to the schema's.
fn orders(value: &Value) -> Vec<Value> {
    let Some(members) = value.as_object().filter(|members| members.len() > 1) else {
        return vec![value.clone()];
    };
    let starting_with = |key: &String| {
        let mut rest = members.clone();
        let first = (key.clone(), rest.shift_remove(key).unwrap());
        orders(&rest.into()).into_iter().map(move |rest| {
            Value::Object(
                [first.clone()]
                    .into_iter()
                    .chain(rest.as_object().unwrap().clone())
                    .collect(),
            )
        })
    };
    members.keys().flat_map(starting_with).collect()
}

#[test]
fn a_grammar_allows_what_its_schema_does_and_no_more() {
    let seeds = std::env::var("GUANACO_SCHEMA_SEEDS").map_or(200, |count| count.parse().unwrap());
    let (all, notations, samples) = (Target::all(), Target::notations(), samples());
    let (mut enforced, mut refused, mut reached, mut unfinished) = (0, 0, 0, 0);
    for seed in 0..seeds {
        let mut random = Random {
            state: seed,
            is_explicit: seed % 4 != 0,
        };
        let (mut schema, shared) = (random.schema(2, true), random.schema(1, false));
        schema["$defs"] = json!({"shared": shared});
        let is_strict = seed % 5 != 0;
        // The keywords of an object are tried at the top too, where XML has its own way to write
        // them.
        let is_top =
            schema["type"] == "object" && schema.as_object().unwrap().len() > 2 && seed % 2 == 1;
        // A tool that names no parameters takes none.
        if is_top && schema["properties"].as_object().is_none_or(Map::is_empty) {
            schema
                .as_object_mut()
                .unwrap()
                .entry("additionalProperties")
                .or_insert(true.into());
        }
        let parameters = if is_top {
            schema
        } else {
            with_one_argument(&schema)
        };
        let wrapped = |value: &Value| {
            if is_top {
                value.clone()
            } else {
                json!({"x": value})
            }
        };

        let (mut compiler, mut schemas) = (Compiler::new(), Schemas::new());
        compiler.enable_format_assertions();
        compiler
            .add_resource("urn:schema", parameters.clone())
            .unwrap();
        let index = compiler.compile("urn:schema", &mut schemas).unwrap();
        let is_valid = |value: &Value| schemas.validate(value, index).is_ok();

        for target in [
            &all[seed as usize % all.len()],
            &notations[seed as usize / 7 % notations.len()],
        ] {
            let context = format!(
                "seed {seed}, {}, strict: {is_strict}, {parameters}",
                target.name
            );
            let is_strict = is_strict || target.is_answer();
            let constrained = match target.constrain(&parameters, is_strict) {
                Ok(constrained) => constrained,
                Err(error) => {
                    assert!(is_strict, "{error}: {context}");
                    let fitting = samples.iter().find(|sample| is_valid(&wrapped(sample)));
                    let is_empty = error.problem.contains("fits this schema");
                    assert!(
                        !is_empty || fitting.is_none() || !random.is_explicit,
                        "{fitting:?} fits: {context}"
                    );
                    assert!(
                        is_empty || error.problem.contains("cannot be enforced"),
                        "{error}: {context}"
                    );
                    refused += usize::from(!is_empty);
                    continue;
                }
            };
            enforced += 1;
            for walk in (0..3).filter(|_| is_strict) {
                let Some(value) = constrained.walk(seed * 3 + walk) else {
                    unfinished += 1;
                    continue;
                };
                assert!(is_valid(&value), "{value} was written: {context}");
            }
            for sample in samples
                .iter()
                .filter(|sample| !is_top || sample.is_object())
            {
                let read: Vec<_> = orders(sample)
                    .iter()
                    .filter_map(|value| constrained.write(&wrapped(value)))
                    .collect();
                let sample = wrapped(sample);
                assert!(
                    !is_strict || read.iter().all(is_valid),
                    "{sample} gave {read:?}: {context}"
                );
                if is_valid(&sample) && random.is_explicit {
                    // Tags hold `12` and `"12"` alike, and a schema may allow both.
                    let is_same = |value: &Value| *value == sample || target.has_tags();
                    assert!(
                        read.iter().any(is_same),
                        "{sample} gave {read:?}: {context}"
                    );
                    reached += 1;
                }
            }
        }
    }
    let counts = format!(
        "{enforced} enforced, {refused} refused, {reached} reached, {unfinished} unfinished"
    );
    println!("{counts}");
    assert!(
        refused * 8 < enforced && reached > enforced * 2 && unfinished * 100 < enforced,
        "{counts}"
    );
}
