//! What keywords mean, in each notation, and what a schema may cost.

use guanaco_chat::{ChatRequest, Grammar};
use serde_json::{Map, Value, json};

use super::families::TAGGED;
use super::writing::{Target, with_one_argument};
use super::{question, tool};

/// Of a strict tool's argument, and of an answer.
#[track_caller]
fn assert_enforced(targets: &[Target], schema: Value, valid: Value, invalid: Value) {
    for target in targets {
        let constrained = target.constrain(&with_one_argument(&schema), true).unwrap();
        let comes_back = |value: &Value| {
            constrained
                .write(&json!({"x": value}))
                .is_some_and(|read| read["x"] == *value)
        };
        for (values, expected) in [(&valid, true), (&invalid, false)] {
            for value in values.as_array().unwrap() {
                assert_eq!(
                    comes_back(value),
                    expected,
                    "{}: {value:.300} in {:.300}",
                    target.name,
                    schema.to_string()
                );
            }
        }
    }
}

fn named(count: usize, value: impl Fn(usize) -> Value) -> Map<String, Value> {
    (0..count)
        .map(|index| (format!("k{index}"), value(index)))
        .collect()
}

#[test]
fn keywords_intersect() {
    let verbs = json!({"Verb": {"type": "string", "enum": ["read", "write", "delete"]}});
    let beside = json!({"$ref": "#/$defs/Verb", "enum": ["read"], "$defs": verbs});
    assert_enforced(
        &Target::all(),
        beside,
        json!(["read"]),
        json!(["write", "delete"]),
    );
    let targets = Target::notations();
    for (schema, valid, invalid) in [
        (
            json!({"allOf": [{"pattern": "^a"}, {"pattern": "z$"}], "type": "string"}),
            json!(["abz"]),
            json!(["ab", "bz"]),
        ),
        (
            json!({"enum": [1, 5, "a", "bb"], "minimum": 2, "maxLength": 1}),
            json!([5, "a"]),
            json!([1, "bb"]),
        ),
        (
            json!({"allOf": [{"maximum": 3}, {"maximum": 9}], "type": "integer"}),
            json!([3]),
            json!([4]),
        ),
        (
            json!({"allOf": [{"multipleOf": 2}, {"multipleOf": 3}], "type": "number"}),
            json!([-12]),
            json!([4, 9]),
        ),
        (
            json!({"type": "number", "multipleOf": 0.01, "minimum": 0}),
            json!([19.99, 3, 0.5]),
            json!([0.001]),
        ),
        (
            json!({"type": "integer", "minimum": 1, "exclusiveMinimum": true}),
            json!([2]),
            json!([1]),
        ),
        (
            json!({"oneOf": [{"type": "integer"}, {"type": "number", "minimum": 2}]}),
            json!([1, 2.5]),
            json!([2, 0.5]),
        ),
        (
            json!({"type": "object", "properties": {"a": {}, "b": {}}, "oneOf": [{"required": ["a"]}, {"required": ["b"]}]}),
            json!([{"a": 1}, {"b": 1}]),
            json!([{}, {"a": 1, "b": 1}]),
        ),
        (
            json!({"type": "string", "format": "email"}),
            json!(["a.b@c.org"]),
            json!(["a b@c.org", "a"]),
        ),
        (
            json!({"type": "string", "format": "hostname"}),
            json!(["a-b.org"]),
            json!(["-a.org"]),
        ),
        (
            json!({"type": "string", "format": "uri"}),
            json!(["https://a.org/b?c=%20#d", "urn:a"]),
            json!(["a.org"]),
        ),
    ] {
        assert_enforced(&targets, schema, valid, invalid);
    }
}

#[test]
fn no_cap_narrows_a_schema() {
    let targets = Target::notations();
    for keyword in ["anyOf", "oneOf"] {
        let words: Vec<_> = (0..2000)
            .map(|index| json!({"const": format!("v{index}")}))
            .collect();
        assert_enforced(
            &targets,
            json!({keyword: words}),
            json!(["v0", "v1999"]),
            json!(["v2000"]),
        );
        let form = |kind| json!({"type": "object", "properties": {"kind": {"const": kind}}, "required": ["kind"]});
        let forms: Vec<_> = (0..600).map(form).collect();
        assert_enforced(
            &targets,
            json!({keyword: forms}),
            json!([{"kind": 599}]),
            json!([{"kind": 600}]),
        );
    }
    let array = json!({"type": "array", "items": {"const": 0}, "minItems": 1030, "maxItems": 1100});
    assert_enforced(
        &targets,
        array,
        json!([vec![0; 1100]]),
        json!([vec![0; 1029], vec![0; 1101]]),
    );
    let mut chain = named(
        40,
        |index| json!({"$ref": format!("#/$defs/k{}", index + 1)}),
    );
    chain.insert("k40".into(), json!({"const": 1}));
    assert_enforced(
        &targets,
        json!({"$ref": "#/$defs/k0", "$defs": chain}),
        json!([1]),
        json!([2]),
    );

    let (properties, all) = (
        named(100, |_| json!({"type": "integer"})),
        named(100, |index| index.into()),
    );
    for target in &targets {
        for required in [0, 30, 100] {
            let required: Vec<_> = all.keys().take(required).collect();
            let constrained = target.constrain(
                &json!({"properties": properties, "required": required, "type": "object"}),
                true,
            );
            let (constrained, all) = (constrained.unwrap(), Value::from(all.clone()));
            assert_eq!(constrained.write(&all), Some(all), "{}", target.name);
            assert_eq!(
                constrained.write(&json!({"k99": 1})).is_some(),
                required.is_empty(),
                "{}",
                target.name
            );
        }
    }
}

#[test]
fn numbers_have_a_limit_on_digits() {
    let many = "0".repeat(25);
    let endless = [
        format!("2{many}"),
        format!("-2{many}"),
        format!("0.1{many}"),
        format!("1e1{many}"),
        "1e999".into(),
    ];
    for target in Target::notations() {
        let writes = |schema: Value, text: &str| {
            let constrained = target
                .constrain(
                    &with_one_argument(&json!({"type": "array", "items": schema})),
                    true,
                )
                .unwrap();
            constrained
                .write_text(&json!({"x": [777]}), "777", text)
                .is_some()
        };
        for schema in [
            json!({}),
            json!({"type": "integer"}),
            json!({"type": "number", "minimum": 0}),
            json!({"type": "number", "minimum": -1, "maximum": 1}),
            json!({"type": "number", "multipleOf": 0.1}),
            json!({"type": "number", "multipleOf": 1.6}),
        ] {
            for text in &endless {
                assert!(
                    !writes(schema.clone(), text),
                    "{}: {text} in {schema}",
                    target.name
                );
            }
        }
        for (schema, text, is_valid) in [
            (json!({"type": "integer"}), "18446744073709551615", true),
            (json!({"type": "number"}), "-0.30000000000000004", true),
            (json!({"type": "number"}), "6.02E+23", true),
            (
                json!({"type": "integer", "minimum": 1e25}),
                &endless[0],
                true,
            ),
            (
                json!({"type": "integer", "maximum": 9007199254740993u64}),
                "9007199254740993",
                true,
            ),
            (
                json!({"type": "integer", "maximum": 9007199254740993u64}),
                "9007199254740994",
                false,
            ),
            (
                json!({"type": "number", "exclusiveMinimum": 0, "maximum": 1e-30}),
                "5e-31",
                true,
            ),
            (
                json!({"type": "number", "exclusiveMinimum": 0, "maximum": 1e-30}),
                "1.1e-30",
                false,
            ),
            (
                json!({"type": "number", "minimum": 0, "maximum": 1}),
                "1e-05",
                true,
            ),
            (
                json!({"type": "number", "maximum": f64::MAX, "minimum": f64::MIN}),
                "-1.5e308",
                true,
            ),
            (
                json!({"type": "number", "exclusiveMaximum": 1}),
                "0.99999999999999999999",
                false,
            ),
        ] {
            assert_eq!(
                writes(schema.clone(), text),
                is_valid,
                "{}: {text} in {schema}",
                target.name
            );
        }
    }
}

#[test]
fn patterns_are_ecmascripts() {
    let targets = Target::notations();
    let cases: Vec<(String, Value, Value)> =
        serde_json::from_str(include_str!("../../fixtures/patterns.json")).unwrap();
    for (pattern, valid, invalid) in cases {
        assert_enforced(
            &targets,
            json!({"type": "string", "pattern": pattern}),
            valid,
            invalid,
        );
    }
    for (pattern, word) in [
        ("(a{1000}){1000}", "multiply"),
        ("a(?=b)", "look-around"),
        (r"(a)\1", "back-reference"),
        (r"\ba", "boundary"),
        ("a**", "not valid"),
        ("[z-a]", "not valid"),
        (&"(".repeat(5000), "nested"),
        (&"(^|a)+($|b)+".repeat(200), "large"),
    ] {
        let error =
            Grammar::from_json_schema(&json!({"pattern": pattern}), "json_schema").unwrap_err();
        assert!(
            error.field == "json_schema.pattern" && error.problem.contains(word),
            "{error}"
        );
    }
}

#[test]
fn what_zod_and_pydantic_write_is_enforced() {
    let targets = Target::notations();
    let email = r"^(?!\.)(?!.*\.\.)([A-Za-z0-9_'+\-\.]*)[A-Za-z0-9_+-]@([A-Za-z0-9][A-Za-z0-9\-]*\.)+[A-Za-z]{2,}$";
    for (pattern, valid, invalid) in [
        (
            email,
            json!(["a.b@c.org"]),
            json!([".a@c.org", "a..b@c.org", "a"]),
        ),
        (
            r"^(?!^[-+.]*$)[+-]?0*\d*\.?\d*$",
            json!(["-1.5", ".5"]),
            json!(["-", ".", "a"]),
        ),
        (
            r"^(?=.*[)|])(?=.*(a|\))).{3}$",
            json!(["a|b", "b)b"]),
            json!(["abc", "b|b", "a|"]),
        ),
    ] {
        assert_enforced(
            &targets,
            json!({"type": "string", "pattern": pattern}),
            valid,
            invalid,
        );
    }
    for pattern in ["^(?=a)a|b", "^(?=a)?b", "^(?=a"] {
        assert!(
            Grammar::from_json_schema(&json!({"pattern": pattern}), "json_schema").is_err(),
            "{pattern}"
        );
    }

    let time = |pattern| json!({"type": "string", "format": "time", "pattern": pattern});
    assert_enforced(
        &targets,
        time(r"^\d\d:\d\d$"),
        json!(["09:30"]),
        json!(["09:30:00Z"]),
    );
    assert_enforced(
        &targets,
        time("^09"),
        json!(["09:30:00Z"]),
        json!(["09:30"]),
    );

    let optional = with_one_argument(&json!({"anyOf": [{"not": {}}, {"type": "string"}]}));
    for target in targets.iter().filter(|target| !target.is_answer()) {
        let constrained = target.constrain(&optional, false).unwrap();
        assert_eq!(
            constrained.write(&json!({"x": "7"})),
            Some(json!({"x": "7"})),
            "{}",
            target.name
        );
        assert_ne!(
            constrained.write(&json!({"x": 7})),
            Some(json!({"x": 7})),
            "{}",
            target.name
        );
    }
}

#[test]
fn a_schema_with_too_many_combinations_is_refused_or_relaxed() {
    let choice = |index| json!({"anyOf": [{"required": [format!("a{index}")]}, {"required": [format!("b{index}")]}]});
    let options: Vec<_> = (0..250)
        .map(|index| json!({"required": [format!("k{index}")]}))
        .collect();
    let overlapping = |index| json!({"required": [format!("a{index}"), format!("b{index}")]});
    for (schema, loosens) in [
        (
            json!({"allOf": (0..40).map(choice).collect::<Vec<_>>()}),
            true,
        ),
        (
            json!({"enum": (0..20_000).collect::<Vec<_>>(), "anyOf": options}),
            true,
        ),
        (
            json!({"oneOf": (0..40).map(overlapping).collect::<Vec<_>>()}),
            false,
        ),
    ] {
        let error = Grammar::from_json_schema(&schema, "json_schema").unwrap_err();
        assert!(error.problem.contains("too costly"), "{error}");
        let request = ChatRequest {
            tools: vec![tool("f", with_one_argument(&schema))],
            ..question()
        };
        assert_eq!(
            TAGGED
                .model(false)
                .prepare(&request)
                .grammar
                .unwrap()
                .fallbacks
                .len(),
            usize::from(loosens)
        );
    }
}

#[test]
fn a_schema_too_large_for_llguidance_is_refused_first() {
    let group = |group: usize| {
        let names = (0..200).map(|index| (format!("k{group}_{index}"), json!({})));
        json!({"properties": names.collect::<Map<_, _>>()})
    };
    let error = Grammar::from_json_schema(&json!({"properties": named(130, group)}), "json_schema")
        .unwrap_err();
    assert!(error.problem.contains("different properties"), "{error}");
}

#[test]
fn depth_fits_the_stack() {
    let nest = |inner| json!({"type": "object", "properties": {"a": inner, "b": {}}});
    let deepest = (0..62).fold(json!({}), |inner, _| nest(inner));
    assert_enforced(
        &Target::notations(),
        deepest,
        json!([{"a": {"a": {}}}]),
        json!([{"a": 1}]),
    );

    // An array that must be empty names each link of a long chain, from the last to the first.
    let link = |index: usize| json!({"$ref": format!("#/$defs/k{index}")});
    let mut chain = named(
        3000,
        |index| json!({"type": "array", "items": link(index + 1)}),
    );
    chain.insert("k3000".into(), json!({}));
    let empty = json!({"type": "array", "maxItems": 0, "prefixItems": (0..3000).rev().map(link).collect::<Vec<_>>()});
    let error = Grammar::from_json_schema(
        &json!({"anyOf": [empty, link(0)], "$defs": chain}),
        "json_schema",
    )
    .unwrap_err();
    assert!(error.problem.contains("nested"), "{error}");
}

#[test]
fn a_grammar_is_no_larger_than_a_multiple_of_its_schema() {
    let next = |index: usize| json!({"$ref": format!("#/$defs/k{}", index + 1)});
    let mut fan = named(20, |index| json!({"properties": named(8, |_| next(index))}));
    let mut unions = named(20, |index| json!({"anyOf": vec![next(index); 8]}));
    [&mut fan, &mut unions]
        .into_iter()
        .for_each(|all| drop(all.insert("k20".into(), json!({"type": "null"}))));
    let listed = json!({"x": {"enum": (0..20_000).collect::<Vec<_>>()}});
    for schema in [
        json!({"$ref": "#/$defs/k0", "$defs": fan}),
        json!({"$ref": "#/$defs/k0", "$defs": unions}),
        json!({"type": "object", "properties": listed, "anyOf": vec![json!({"required": ["x"]}); 250]}),
    ] {
        let size = Grammar::from_json_schema(&schema, "json_schema")
            .unwrap()
            .lark
            .len();
        assert!(size < 10 * schema.to_string().len(), "{size}");
    }
}
