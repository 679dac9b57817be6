//! A template comes with a model's file, so it may be hostile.

use guanaco_chat::{ChatTemplate, Error, TemplateInputs};

use crate::byte_tokenizer;

fn render(source: &str) -> Result<String, Error> {
    ChatTemplate::from_source(source)?.render(&TemplateInputs::new(&[]), &byte_tokenizer())
}

fn repeating(count: usize, start: &str, step: &str) -> String {
    format!(
        "{{% set n = namespace(v={start}) %}}{{% for _ in range({count}) %}}{{% set n.v = {step} %}}{{% endfor %}}"
    )
}

fn assert_too_large(source: &str) {
    let result = render(source);
    assert!(
        matches!(result, Err(Error::TooLarge)),
        "{source}: {:?}",
        result.map(|text| text.len())
    );
}

#[test]
fn growth_is_stopped() {
    assert_too_large(
        "{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}",
    );
    for (start, step) in [
        ("'x'", "n.v ~ n.v"),
        ("'x'", "n.v + n.v"),
        ("'x'", "[n.v, n.v] | join"),
        ("'x'", "'%s%s' % (n.v, n.v)"),
        ("'xx'", "n.v.replace('x', n.v)"),
        ("'xx'", "n.v | join(n.v)"),
        ("[1]", "n.v + n.v"),
        ("1", "[n.v, n.v]"),
        ("1", "dict(a=n.v, b=n.v)"),
        ("1", "[n.v]"),
        ("[1]", "n.v | batch(1) | list"),
    ] {
        assert_too_large(&repeating(1000, start, step));
    }
}

#[test]
fn inspecting_a_large_value_costs_fuel() {
    // Each list would be 10 GB if its items were not shared.
    let values = "{% set s, t = 'x' * 1000000, 'x' * 999999 + 'y' %}{% set a, b = [s] * 10000, [t[:-1] + 'x'] * 10000 %}";
    for expression in [
        "a",
        "a ~ ''",
        "a == b",
        "a <= b <= a",
        "a is eq b",
        "t in a",
        "a in [b]",
        "{a: 1} | length",
        "{}[a]",
        "a | join",
        "a | tojson",
        "a | pprint",
        "a | upper",
        "a | sort | length",
        "a.count(t)",
        "''.join(a)",
        "'%s' % [a]",
        "raise_exception(a)",
        "range(10000) | join(s)",
        "s | join(s)",
        "[s] | map('join', s)",
        "('{0}' * 10000).format(s)",
        "'{:9999999999}'.format(1)",
        "'a'.center(9999999999)",
        "('a\n' * 10000) | indent(s)",
        "s.strip('y' * 1000000 + 'x')",
    ] {
        assert_too_large(&format!("{values}{{{{ {expression} }}}}"));
    }
    assert_too_large(&format!(
        "{values}{{% for _ in range(99999) if s == t %}}{{% endfor %}}"
    ));
}

#[test]
fn nothing_overflows_the_stack() {
    for step in ["n.v[0:]", "n.v * 1", "n.v + []", "n.v | reverse"] {
        assert_eq!(
            render(&(repeating(30_000, "[1]", step) + "{{ n.v }}")).unwrap(),
            "[1]",
            "{step}"
        );
    }
    for step in ["n", "[n]", "loop", "namespace(v=n.v)"] {
        assert!(
            matches!(render(&repeating(99_999, "1", step)), Err(Error::Render(_))),
            "{step}"
        );
    }
    assert!(matches!(
        render("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}"),
        Err(Error::Render(_))
    ));

    let chains = [
        ("{{ 1", "+ 1", " }}"),
        ("{{ 1", "| abs", " }}"),
        ("{{ ", "not ", "1 }}"),
        ("{{ ", "1 if 0 else ", "1 }}"),
        ("{{ 'a'", "[0]", " }}"),
        ("{% if 0 %}", "{% elif 0 %}", "{% endif %}"),
    ];
    for (start, link, end) in chains {
        let chain = |len| render(&[start, &link.repeat(len), end].concat());
        assert!(
            matches!(chain(512), Ok(_) | Err(Error::Syntax(_))) && chain(100).is_ok(),
            "{link}"
        );
        assert!(matches!(chain(50_000), Err(Error::Syntax(_))), "{link}");
    }
}
