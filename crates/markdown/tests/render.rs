//! Renders Markdown, and compares the tree in an HTML-like notation.

use std::cell::RefCell;

use guanaco_markdown::{Grammars, Rendered, Renderer};
use proptest::prelude::*;
use serde_json::Value;

fn render(text: &str) -> Rendered {
    thread_local!(static GRAMMARS: RefCell<Grammars> = Grammars::load(|bytes| bytes <= 256 << 20).into());
    GRAMMARS.with_borrow_mut(|grammars| Renderer::new(Some(grammars)).render(text))
}

fn blocks(text: &str) -> Vec<Value> {
    serde_json::from_str(&render(text).blocks).unwrap()
}

fn outline(nodes: &[Value]) -> String {
    let of_node = |node: &Value| {
        let Some([tag, attributes, children @ ..]) = node.as_array().map(Vec::as_slice) else {
            return node.as_str().unwrap().replace('<', "&lt;");
        };
        let values = attributes
            .as_object()
            .unwrap()
            .values()
            .map(|value| format!(" {}", value.as_str().unwrap()));
        format!(
            "<{}{}>{}</>",
            tag.as_str().unwrap(),
            values.collect::<String>(),
            outline(children)
        )
    };
    nodes.iter().map(of_node).collect()
}

#[track_caller]
fn assert_renders(cases: &[(&str, &str)]) {
    for (text, expected) in cases {
        assert_eq!(outline(&blocks(text)), *expected, "{text:?}");
    }
}

#[test]
fn commonmark_with_tables_strikethrough_and_tasks() {
    assert_renders(&[
        ("# A\n---", "<h2>A</><hr></>"),
        (
            "*a **b** c* ~~d~~ &amp;\ne<br>f",
            "<p><em>a <strong>b</> c</> <del>d</> &<br></>e<br></>f</>",
        ),
        (
            "3. a\n   - [x] b\n4. c",
            "<ol 3><li>a<ul><li>☑ b</></></><li>c</></>",
        ),
        (
            "- a\n  ```\n  b\n  ```\n\nc",
            "<ul><li>a<pre >b</></></><p>c</>",
        ),
        ("    a\n      *b*", "<pre >a\n  *b*</>"),
        (
            "|a|b|\n|-|-:|\n|`c|d`|`e\\|f`|",
            "<table><tr><th>a</><th right>b</></><tr><td><code>c|d</></><td right><code>e|f</></></></>",
        ),
    ]);
}

#[test]
fn formulas_keep_every_character() {
    for formula in [
        r"\(a_1 * b_2 * \{c\}\)",
        "\\[\n\\begin{matrix} a \\\\ b \\end{matrix}\n\\]",
        "$$\nx\n=\n- y_é <b>\n$$",
        "$$|x|$$",
        "$a*b$",
    ] {
        let expected = format!(
            "<p>So <strong><span formula>{}</></>.</>",
            formula.replace('<', "&lt;")
        );
        assert_renders(&[(&format!("So **{formula}**."), &expected)]);
    }
    assert_renders(&[
        (
            "2*3*4 = 24, x**2 + y**2, ~5 or 6~",
            "<p>2*3*4 = 24, x**2 + y**2, ~5 or 6~</>",
        ),
        (
            "**$5** or **$10**, \\$a$",
            "<p><strong>$5</> or <strong>$10</>, $a$</>",
        ),
        (
            "`\\(` *a* `\\)`",
            "<p><code>\\(</> <em>a</> <code>\\)</></>",
        ),
        ("| $$ | $$ |\n|-|-|", "<table><tr><th>$$</><th>$$</></></>"),
        (
            "|$HOME|$PATH|\n|-|-|",
            "<table><tr><th>$HOME</><th>$PATH</></></>",
        ),
        (
            "http://a.invalid/?$b=c&$d=e",
            "<p><a http://a.invalid/?$b=c&$d=e>http://a.invalid/?$b=c&$d=e</></>",
        ),
        (
            "> $$\n> a\n> > b\n> $$",
            "<blockquote><p><span formula>$$\na\n> b\n$$</></></>",
        ),
    ]);
}

#[test]
fn html_is_text_and_only_safe_urls_are_links() {
    assert_renders(&[
        (
            "<script>\n  a\n</script>",
            "<p plain>&lt;script>\n  a\n&lt;/script></>",
        ),
        ("a <img src=x>", "<p>a &lt;img src=x></>"),
        (
            "[*a*](JavaScript:1) [b](/slots) <data:x>",
            "<p>[*a*](JavaScript:1) [b](/slots) &lt;data:x></>",
        ),
        (
            "![a](https://a.invalid/b.png)",
            "<p><a https://a.invalid/b.png>a</></>",
        ),
        (
            "[![a](http://b.invalid)](http://c.invalid)",
            "<p><a http://c.invalid>a</></>",
        ),
        (
            "See https://a.invalid/b_c.",
            "<p>See <a https://a.invalid/b_c>https://a.invalid/b_c</>.</>",
        ),
        (
            "<a@b.invalid> file://a.invalid/b",
            "<p><a mailto:a@b.invalid>a@b.invalid</> file://a.invalid/b</>",
        ),
    ]);
}

#[test]
fn code_is_highlighted_up_to_a_line_that_is_too_long() {
    let long = "1 + ".repeat(200);
    assert_renders(&[
        (
            "```json\n[\t1, \"é\"]",
            "<pre json>[\t<span number>1</>, <span string>\"é\"</>]</>",
        ),
        (
            &format!("```json\n1\n{long}\n2"),
            &format!("<pre json><span number>1</>\n{long}\n2</>"),
        ),
        ("```unheard-of\nif 1", "<pre unheard-of>if 1</>"),
    ]);
}

#[test]
fn common_languages_are_highlighted() {
    let languages = "c c++ c# css Dockerfile go haskell java TypeScript json kotlin lua makefile perl python r \
                     ruby rust scala bash sql swift toml yaml";
    let cases = languages
        .split(' ')
        .map(|language| (language, "# a\nb = \"c\" /* d */ 'e'"));
    for (language, code) in cases.chain([("diff", "+a"), ("html", "<a>"), ("php", "<?php 1")]) {
        assert!(
            outline(&blocks(&format!("```{language}\n{code}\n"))).contains("<span"),
            "{language}"
        );
    }
}

#[test]
fn degenerate_text_keeps_its_end_and_stays_in_proportion() {
    let padded_table = format!(
        "{}\n{}\n{}\n",
        "|a".repeat(500),
        "|-".repeat(500),
        "a\n".repeat(500)
    );
    for unit in [
        ">",
        "- ",
        "*a ",
        "[",
        "![",
        "` ``",
        "|",
        "\\(",
        "$",
        "$ ",
        "\n",
        "```c\n```\n",
        &padded_table,
    ] {
        let text = unit.repeat(100_000 / unit.len()) + "end";
        let json = render(&text).blocks;
        assert!(
            json.contains("end") && json.len() < 20 * text.len(),
            "{unit:?}"
        );
        // The parser refuses deep nesting.
        serde_json::from_str::<Value>(&json).unwrap();
    }
}

#[test]
fn tables_are_limited_by_the_size_of_their_text() {
    let table =
        |columns, rows: &str| format!("{}\n{}\n{rows}", "|a".repeat(columns), "|-".repeat(columns));
    let padded = table(400, &"a\n".repeat(400));
    assert!(render(&padded).blocks.len() < 20 * padded.len());
    // Neither empty cells nor the lines after a table turn it off.
    for rows in [
        format!("{}\n", "|".repeat(41)).repeat(400),
        "\na".repeat(400).replacen('a', "", 1),
    ] {
        for line_end in ["\n", "\r\n"] {
            let text = table(40, &rows).replace('\n', line_end);
            assert!(outline(&blocks(&text)).starts_with("<table>"));
        }
    }
}

#[test]
fn dollar_signs_in_a_url_are_no_formula() {
    let link = "<p><a https://a.invalid/$b$c>a</></>";
    assert_renders(&[
        ("[a](https://a.invalid/$b$c)", link),
        ("![a](https://a.invalid/$b$c)", link),
        ("[a]\n\n[a]: https://a.invalid/$b$c", link),
    ]);
}

#[test]
fn blocks_are_finished_once_the_next_has_a_whole_line() {
    let finished = |text| {
        let rendered = render(text);
        (rendered.finished_blocks, &text[rendered.finished_bytes..])
    };
    assert_eq!(finished("é\n\n1. b\n\n2"), (1, "1. b\n\n2"));
    assert_eq!(finished("a\n\n---\n\n    b\n"), (2, "    b\n"));
    assert_eq!(finished("```\na\n\nb\n"), (0, "```\na\n\nb\n"));
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(2000))]

    #[test]
    fn streaming_gives_the_blocks_of_the_whole_text(pieces in prop::collection::vec(prop::sample::select(vec![
        "\n", "\n\n", "\r\n", " ", "    ", "\t", "a", "é", "*", "**", "_", "~~", "`", "```", "- ", "1", ". ", "> ", "#",
        "=", "|", "|-|\n", "$", "$$", "\\(", "\\)", "\\", "[", "](", ")", "!", "<b>", "&", "https://a.invalid",
    ]), 0..40)) {
        let (mut streamed, mut open, mut rest) = (vec![], vec![], String::new());
        for piece in &pieces {
            rest.push_str(piece);
            let rendered = render(&rest);
            open = serde_json::from_str::<Vec<Value>>(&rendered.blocks).unwrap();
            streamed.extend(open.drain(..rendered.finished_blocks));
            rest.drain(..rendered.finished_bytes);
        }
        streamed.extend(open);
        prop_assert_eq!(outline(&streamed), outline(&blocks(&pieces.concat())));
    }
}
