use guanaco_chat::{ChatRequest, Grammar, ResponseFormat};

use super::families::{TAGGED, XML};
use super::matcher::Checker;
use super::question;

const NESTED_LISTS: &str = r#"
# A comment
root ::= list ws "\n"
list ::= "[" ws (
    item ("," ws item)*
  )? "]"
item ::= list | "\"" ([^"\\] | "\\" ["n])* "\"" | [0-9]{1,3} | "nil"
ws ::= | [ \n] ws
"#;

#[test]
fn a_grammar_keeps_its_meaning() {
    let cases: [(&str, &[&str], &[&str]); 7] = [
        (
            r#"root ::= "yes" | "no" "t"{0}"#,
            &["yes", "no"],
            &["", "yesno", "not"],
        ),
        (
            r#"root ::= [a-z]+ "ing" .{2} "\x41\u00e9/""#,
            &["singing\n!Aé/"],
            &["ing..Aé/"],
        ),
        (
            r#"root ::= ("a" | "ab") "bc"{0,} [-+\]^]?"#,
            &["abc", "abbc]", "a-"],
            &["ac"],
        ),
        (r#"root ::= "(" root ")" | """#, &["", "(())"], &["(()"]),
        (r#"root ::= root "+" [0-9] | [0-9]"#, &["1+2+3"], &["1+"]),
        (
            NESTED_LISTS,
            &["[]\n", "[ [1, nil],\"a\\\"\"] \n\n"],
            &["[1234]\n", "[]"],
        ),
        (
            r#"root ::= <think> !</think>* </think> "a""#,
            &["<think>hm</think>a"],
            &["<think>hm</think>b"],
        ),
    ];
    let tokenizer = TAGGED.model(true).tokenizer;
    for (source, accepted, rejected) in cases {
        let checker = Checker::new(&Grammar::from_gbnf(source, &tokenizer).unwrap(), &tokenizer);
        accepted
            .iter()
            .for_each(|text| assert!(checker.accepts(text), "{source} on {text:?}"));
        rejected
            .iter()
            .for_each(|text| assert!(!checker.accepts(text), "{source} on {text:?}"));
    }
}

fn chain(len: usize) -> String {
    let rules: String = (0..len)
        .map(|n| format!("r{n} ::= \"a\" r{} | root\n", n + 1))
        .collect();
    format!("root ::= \"b\" r0\n{rules}r{len} ::= \"c\"")
}

#[test]
fn errors_name_the_problem() {
    let tokenizer = TAGGED.model(true).tokenizer;
    for (source, words) in [
        ("start ::= \"a\"", "`root` is not defined"),
        ("root ::= item", "`item` is not defined"),
        (
            "root ::= \"a\"\nb ::= [a-z",
            "class is not closed on line 2",
        ),
        ("root ::= (\"a\"", "expected `)`"),
        ("root = \"a\"", "expected `::=`"),
        ("root ::= \"a\"{3,2}", "maximum is below"),
        ("root ::= <nope>", "`<nope>` is not a token"),
        (&format!("root ::= {}", "(".repeat(100_000)), "nesting"),
        (&format!("root ::= \"a\"{}", "?".repeat(100_000)), "nesting"),
        (&chain(50_000), "nested too deeply"),
    ] {
        let error = Grammar::from_gbnf(source, &tokenizer).unwrap_err();
        assert!(
            error.field == "grammar" && error.problem.contains(words),
            "{error}"
        );
    }
    let deepest = Grammar::from_gbnf(&chain(130), &tokenizer).unwrap();
    assert!(Checker::new(&deepest, &tokenizer).accepts(&format!("b{}c", "a".repeat(130))));
}

#[test]
fn opened_reasoning_is_closed_unless_the_grammar_does_it() {
    for (text, reasoning) in [("yes", ""), ("hm</think>yes", "hm")] {
        let response_format = ResponseFormat::Gbnf(format!("root ::= \"{text}\""));
        let reply = XML.model(false).parse(
            &ChatRequest {
                response_format,
                ..question()
            },
            text,
        );
        assert_eq!(
            (reply.reasoning.as_str(), reply.content.as_str()),
            (reasoning, "yes")
        );
    }
}
