"""Model output becomes Markdown's elements, and never any others."""

from harness import PageTest
from playwright.sync_api import expect

RENDER = """async text => {
  const { markdown } = await import("./page/markdown.js");
  const parent = document.createElement("div");
  parent.append(...markdown(text));
  return parent.innerHTML;
}"""

# Whatever is not one of Markdown's own elements, attributes and links.
STRANGERS = """root => [...root.querySelectorAll("*")].filter(node =>
  !/^(p|h[2-6]|[uo]l|li|em|strong|del|code|pre|a|[bh]r|blockquote|figure|figcaption|span|button|svg|path|div|t[a-z]+)$/
    .test(node.localName) || /^(textarea|template|title|track)$/.test(node.localName) ||
  node.getAttributeNames().some(name => /^(on|src|style|id|name)/.test(name)) ||
  (node.localName === "a" && !/^(https?|mailto):/.test(node.href))
).map(node => node.outerHTML)"""

HOSTILE = [
    "<script>window.ran = 1</script>",
    "<img src=x onerror='window.ran = 1'>",
    "<svg onload='window.ran = 1'><style>body{display:none}</style>",
    "[a](javascript:window.ran=1) [b](JaVaScRiPt:1) [c](data:text/html,x) [d](/slots) <javascript:1>",
    '[<b id=stop>](https://a.invalid/"onfocus="window.ran=1) ![i](https://a.invalid/leak.png)',
    '```"><iframe/src=x>\n</code></pre><form>\n```',
    "|<input>|\n|-|\n|<a href=x>|",
]

RANDOM_TEXTS = f"""async parts => {{
  const {{ markdown }} = await import("./page/markdown.js");
  const parent = document.createElement("div");
  let seed = 1;
  const pick = () => parts[(seed = (seed * 48271) % 2147483647) % parts.length];
  for (let round = 0; round < 2000; round++) parent.append(...markdown(Array.from({{ length: 24 }}, pick).join("")));
  return ({STRANGERS})(parent);
}}"""


class Markdown(PageTest):
    def test_blocks_and_spans(self) -> None:
        self.open()
        for text, html in [
            ("# A\n---", "<h2>A</h2><hr>"),
            (
                "***a*** *b **c*** ~~d~~",
                "<p><em><strong>a</strong></em> <em>b <strong>c</strong></em> <del>d</del></p>",
            ),
            ("*a **b** c*", "<p><em>a <strong>b</strong> c</em></p>"),
            ("a_b_c 2 * 3 * 4 \\*x\\* `*y*`", "<p>a_b_c 2 * 3 * 4 *x* <code>*y*</code></p>"),
            ("**a `b**` c**", "<p><strong>a <code>b**</code> c</strong></p>"),
            ("**unfinished `too", "<p>**unfinished `too</p>"),
            ("3. a\n   - b\n\n4. c", '<ol start="3"><li><p>a</p><ul><li><p>b</p></li></ul></li><li><p>c</p></li></ol>'),
            ("- a\n\t- b", "<ul><li><p>a</p><ul><li><p>b</p></li></ul></li></ul>"),
            ("> a\n> > b", "<blockquote><p>a</p><blockquote><p>b</p></blockquote></blockquote>"),
        ]:
            with self.subTest(text):
                self.assertEqual(self.page.evaluate(RENDER, text), html)

    def test_code_is_shown_as_it_streams_and_copied_exactly(self) -> None:
        self.open(permissions=["clipboard-read", "clipboard-write"])
        code = "if a < b:\n\tprint('**')"
        self.model_says(f"```python\n{code}\n```\n|n|\n|-:|\n|7|", halt_after="b:")
        self.send("Code")
        expect(self.reply.locator("pre")).to_contain_text("if a < b:")
        expect(self.reply.locator("pre .keyword")).to_have_text("if")
        self.page.evaluate("script.resume()")
        expect(self.finished_reply().locator("td.right")).to_have_text("7")
        self.click("Copy code")
        self.assertEqual(self.page.evaluate("navigator.clipboard.readText()"), code)

    def test_output_cannot_inject_markup(self) -> None:
        # Without the policy, which would hide a fault here.
        self.open(bypass_csp=True)
        for text in HOSTILE:
            with self.subTest(text):
                self.page.goto(self.url)
                content = self.ask(text, f"<think>{text}</think>{text}")
                expect(content).to_contain_text("<")
                self.page.reload()
                self.finished_reply()
                for node in self.page.locator(".markdown, .bubble, #conversations a").all():
                    self.assertEqual(node.evaluate(STRANGERS), [])
                self.assertIsNone(self.page.evaluate("window.ran"))

    def test_random_markup_makes_only_markdown(self) -> None:
        self.open(bypass_csp=True)
        parts = [
            *"*_`~[]()<>|!\\#-\"' \n\t",
            "\n",
            "```",
            "- ",
            "1. ",
            "](",
            "|-|\n",
            "javascript:x",
            "https://a.invalid",
        ]
        self.assertEqual(self.page.evaluate(RANDOM_TEXTS, parts + HOSTILE), [])

    def test_degenerate_output_is_rendered(self) -> None:
        self.open()
        for unit in [">", "- ", "*a ", "[", "` ``", "|", " ", "_", "\n"]:
            with self.subTest(unit):
                self.assertIn("end", self.page.evaluate(RENDER, unit * 30_000 + "end"))

    def test_the_policy_allows_only_the_server_s_own_files(self) -> None:
        self.open()
        policy = self.page.request.get(self.url).headers["content-security-policy"]
        self.assertIn("default-src 'none'", policy)
        self.assertNotIn("unsafe", policy)
