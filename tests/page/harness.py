"""Starts `guanaco serve` on a tiny random model, and opens its page in Chromium."""

import json
import os
import shutil
import socket
import subprocess
import time
import unittest
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from playwright.sync_api import Browser, Locator, expect, sync_playwright

HERE = Path(__file__).resolve().parent
PROGRAM = os.environ.get("GUANACO", HERE / "../../target/debug/guanaco")
MODEL = HERE.parent / "fixtures/models/qwen3"
PATIENCE_SECONDS = 60
PHONE = {"viewport": {"width": 360, "height": 740}, "has_touch": True, "is_mobile": True}


@contextmanager
def serve(*flags: str, models: tuple[str, Path] = ("-m", MODEL)) -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    url = f"http://127.0.0.1:{port}/"
    command = [PROGRAM, "serve", *models, "--port", str(port), "-t", "1", *flags]
    server = subprocess.Popen([*command, "--chat-template-file", HERE / "template.jinja"])
    try:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not is_healthy(url):
            if server.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError("the server did not start")
            time.sleep(0.05)
        yield url
    finally:
        server.kill()
        server.wait()


def is_healthy(url: str) -> bool:
    try:
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url + "health").close()
    except OSError:
        return False
    return True


class PageTest(unittest.TestCase):
    """Every test also fails on a script error, a breach of the page's policy, or a request to another host."""

    url: str
    browser: Browser

    @classmethod
    def setUpClass(cls) -> None:
        program = shutil.which(os.environ.get("CHROMIUM", "chromium"))
        if not program:
            raise RuntimeError("install Chromium, or set CHROMIUM to its path")
        cls.url = cls.enterClassContext(serve())
        cls.browser = cls.enterClassContext(sync_playwright()).chromium.launch(executable_path=program)
        cls.addClassCleanup(cls.browser.close)
        expect.set_options(timeout=PATIENCE_SECONDS * 1000)

    def open(self, **options: Any) -> None:
        context = self.enterContext(self.browser.new_context(**options))
        context.add_init_script(path=HERE / "script.js")
        self.page = context.new_page()
        url, faults = self.url, list[object]()
        self.page.on("pageerror", lambda error: faults.append(error))
        self.page.on("console", lambda line: faults.append(line) if "Security Policy" in line.text else None)
        self.page.on("request", lambda request: None if request.url.startswith(url) else faults.append(request))
        self.addCleanup(lambda: self.assertEqual(faults, []))
        self.page.goto(url)

    def model_says(self, text: str, halt_after: str = "") -> None:
        grammar = f"root ::= {json.dumps(text, ensure_ascii=False)}"
        self.page.evaluate("next => Object.assign(script, next)", {"grammar": grammar, "haltAfter": halt_after})

    def send(self, text: str) -> None:
        self.page.get_by_label("Message", exact=True).fill(text)
        self.click("Send")

    def ask(self, question: str, answer: str) -> Locator:
        self.model_says(answer)
        self.send(question)
        return self.finished_reply()

    def finished_reply(self) -> Locator:
        expect(self.reply).to_have_attribute("aria-busy", "false")
        return self.reply.locator(".content")

    def wait_until_rendered(self) -> None:
        expect(self.page.locator("[aria-busy=true]")).to_have_count(0)

    def click(self, name: str) -> None:
        self.page.get_by_role("button", name=name, exact=True).last.click()

    @property
    def reply(self) -> Locator:
        return self.page.locator("article.assistant").last

    def last_request(self) -> Any:
        return self.page.evaluate("script.requests.at(-1)")

    def last_history(self) -> list[str]:
        return [message["content"] for message in self.last_request()["messages"]]
