"""Starts `guanaco serve` for the vendors' own clients, which are made to check every answer against their types."""

import os
import subprocess
import threading
import unittest
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import groupby
from pathlib import Path
from typing import Any, Literal

import pydantic

ROOT = Path(__file__).resolve().parents[2]
PROGRAM = os.environ.get("GUANACO", ROOT / "target/debug/guanaco")
MODEL = os.environ.get("GUANACO_MODEL", ROOT / "tests/fixtures/models/llama")
KEY = "sesame"
CONTEXT = 4096
QUESTION = "What is the weather in Oslo?"
TOO_LONG = "1" * 2 * CONTEXT


class Place(pydantic.BaseModel):
    """Has few values, so that even a random model comes to an end."""

    model_config = pydantic.ConfigDict(extra="forbid")
    city: Literal["Oslo", "Lima"]
    metric: bool


CALL = (
    "<think>Look it up.</think>One moment.\n<tool_call>\n<function=weather>\n<parameter=city>\nOslo\n</parameter>\n"
    "<parameter=metric>\ntrue\n</parameter>\n</function>\n</tool_call>"
)


def forcing(text: str) -> dict[str, Any]:
    """Extra fields that make the reply exactly `text`."""
    return {"grammar": 'root ::= "{}"'.format(text.replace("\n", "\\n"))}


def outline(events: Iterable[Any]) -> list[str]:
    """The events' types, without repeats in a row."""
    return [kind for kind, _ in groupby(event.type for event in events)]


@contextmanager
def serve(*flags: str) -> Iterator[str]:
    template = ROOT / "tests/fixtures/templates/agent.jinja"
    command = [PROGRAM, "serve", "-m", MODEL, "--chat-template-file", template, "--port", "0", "-t", "1", *flags]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            assert server.stderr
            log = ""
            while " is ready after " not in log:
                line = server.stderr.readline()
                if not line:
                    raise RuntimeError(f"the server did not start:\n{log}")
                log += line
            threading.Thread(target=server.stderr.read, daemon=True).start()
            yield log.split("listening on ")[1].split()[0]
        finally:
            server.terminate()


class ServerTest(unittest.TestCase):
    url: str

    @classmethod
    def setUpClass(cls) -> None:
        os.environ["NO_PROXY"] = os.environ["no_proxy"] = "127.0.0.1"
        cls.url = cls.enterClassContext(serve("--api-key", KEY, "-c", str(CONTEXT), "--embeddings", "--temp", "0"))

    def client_options(self) -> dict[str, Any]:
        return {"api_key": KEY, "max_retries": 0, "_strict_response_validation": True}
