"""Model output becomes Markdown's elements, and never any others."""

import json

from harness import PageTest, serve
from playwright.sync_api import expect

# Resolves to a node for each text, once all are rendered.
NODES = """async texts => {
  const { MarkdownView } = await import("./page/markdown.js");
  const nodes = texts.map(text => {
    const view = new MarkdownView("markdown");
    view.show(text, false);
    return document.getElementById("messages").appendChild(view.node);
  });
  while (document.querySelector("[aria-busy=true]")) await new Promise(resolve => setTimeout(resolve, 10));
  return nodes;
}"""
RENDER = f"async text => (await ({NODES})([text]))[0].innerHTML"

# Grows a text, and waits for each piece to be rendered.
STREAM = """async pieces => {
  const { MarkdownView } = await import("./page/markdown.js");
  const view = new MarkdownView("markdown");
  document.getElementById("messages").append(view.node);
  let text = "";
  for (const piece of pieces) {
    view.show((text += piece), true);
    while (view.node.getAttribute("aria-busy") === "true") await new Promise(resolve => setTimeout(resolve, 10));
  }
  return view.node.innerHTML;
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
  let seed = 1;
  const pick = () => parts[(seed = (seed * 48271) % 2147483647) % parts.length];
  const texts = Array.from({{ length: 2000 }}, () => Array.from({{ length: 24 }}, pick).join(""));
  return (await ({NODES})(texts)).flatMap({STRANGERS});
}}"""


class Markdown(PageTest):
    def record_rendered_texts(self) -> list[str]:
        texts = list[str]()
        self.page.on(
            "request",
            lambda request: texts.extend(
                json.loads(request.post_data or "")["texts"] if request.url.endswith("page/markdown") else []
            ),
        )
        return texts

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
            ("2*3*4 \\(a_1\\)", '<p>2*3*4 <span class="formula">\\(a_1\\)</span></p>'),
            ("**unfinished `too", "<p>**unfinished `too</p>"),
            ("3. a\n   - b\n\n4. c", '<ol start="3"><li><p>a</p><ul><li>b</li></ul></li><li><p>c</p></li></ol>'),
            ("- a\n\t- b", "<ul><li>a<ul><li>b</li></ul></li></ul>"),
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
        self.wait_until_rendered()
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
                self.wait_until_rendered()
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

    def test_finished_blocks_are_not_sent_again_while_a_text_streams(self) -> None:
        self.open()
        texts = self.record_rendered_texts()
        html = self.page.evaluate(STREAM, ["*🦙*\n\nb\n", "\nc\n", "d"])
        self.assertEqual(html, "<p><em>🦙</em></p><p>b</p><p>c<br>d</p>")
        self.assertEqual(texts, ["*🦙*\n\nb\n", "b\n\nc\n", "c\nd"])

    def test_new_lines_of_code_show_before_they_are_highlighted(self) -> None:
        self.open()
        self.model_says("```python\nif a:\n  second\n", halt_after="a:")
        self.send("Code")
        expect(self.reply.locator("pre")).to_have_text("if a:")
        expect(self.reply.locator(".content")).to_have_attribute("aria-busy", "false")
        # Never answered.
        self.page.route("**/page/markdown", lambda _: None)
        self.page.evaluate("script.resume()")
        expect(self.reply.locator("pre")).to_have_text("if a: second")

    def test_earlier_replies_are_rendered_once_and_newest_first(self) -> None:
        self.open()
        self.ask("1", "One")
        self.wait_until_rendered()
        texts = self.record_rendered_texts()
        self.ask("2", "Two")
        self.wait_until_rendered()
        self.assertEqual({text[0] for text in texts}, {"T"})
        texts.clear()
        self.page.reload()
        self.finished_reply()
        self.wait_until_rendered()
        self.assertEqual(texts, ["Two", "One"])

    def test_text_is_plain_until_the_server_can_render_it(self) -> None:
        self.open()
        self.page.route("**/page/markdown", lambda route: route.abort())
        expect(self.ask("Hi", "**Bold** <b>")).to_have_text("**Bold** <b>")
        self.page.reload()
        expect(self.finished_reply()).to_have_text("**Bold** <b>")
        self.page.unroute("**/page/markdown")
        self.ask("Again", "Yes")
        expect(self.page.locator(".content strong")).to_have_text("Bold")

    def test_the_route_has_limits_needs_the_key_and_goes_with_the_page(self) -> None:
        self.open()

        def status(url: str, texts: object) -> int:
            return self.page.request.post(url + "page/markdown", data={"texts": texts}).status

        self.assertEqual([status(self.url, texts) for texts in (["a"], [1], ["a" * (1 << 19)])], [200, 400, 413])
        for flags, expected in [(["--api-key", "sesame"], 401), (["--no-ui"], 404)]:
            with serve(*flags) as url:
                self.assertEqual(status(url, ["a"]), expected)

    def test_the_policy_allows_only_the_server_s_own_files(self) -> None:
        self.open()
        policy = self.page.request.get(self.url).headers["content-security-policy"]
        self.assertIn("default-src 'none'", policy)
        self.assertNotIn("unsafe", policy)
