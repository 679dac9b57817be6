#!/usr/bin/env python3
"""Measures servers that speak OpenAI's chat API: tokens a second, time to the first token, and memory.

Give each as NAME=URL, or as NAME=COMMAND, which is started with `--port` added. The servers take turns, so that
they meet the same noise, and a command runs only during its own turn.
"""

import argparse
import http.client
import json
import random
import shlex
import socket
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

CHAT = "/v1/chat/completions"
TEXT = "river stone market winter garden letter music bridge forest window story engine island color table road"
WORDS = TEXT.split()
START_SECONDS = 300
MEMORY_SAMPLES = 10


@dataclass
class Server:
    url: str
    pid: int | None

    @contextmanager
    def request(self, path: str, body: dict[str, Any] | None = None) -> Iterator[http.client.HTTPResponse]:
        parts = urlsplit(self.url)
        kind = http.client.HTTPSConnection if parts.scheme == "https" else http.client.HTTPConnection
        with closing(kind(parts.netloc, timeout=3600)) as connection:
            method, text = ("GET", None) if body is None else ("POST", json.dumps(body))
            connection.request(method, parts.path.rstrip("/") + path, text, {"Content-Type": "application/json"})
            with connection.getresponse() as response:
                yield response

    def is_ready(self) -> bool:
        try:
            with self.request("/health") as response:
                return response.status == 200
        except OSError:
            return False

    def resident_mib(self) -> float:
        if self.pid is None:
            sys.exit("memory can be measured only for a server that is given as a command")
        status = Path(f"/proc/{self.pid}/status").read_text()
        return int(status.split("VmRSS:")[1].split()[0]) / 1024


@contextmanager
def running(target: str) -> Iterator[Server]:
    if target.startswith(("http://", "https://")):
        yield Server(target, None)
        return
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    command = [*shlex.split(target), "--port", str(port)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            server, deadline = Server(f"http://127.0.0.1:{port}", process.pid), time.monotonic() + START_SECONDS
            while not server.is_ready():
                if process.poll() is not None or time.monotonic() > deadline:
                    sys.exit(f"this did not start: {shlex.join(command)}")
                time.sleep(0.02)
            yield server
        finally:
            process.terminate()


def question(seed: str, words: int, tokens: int) -> dict[str, Any]:
    """The text differs with the seed from its first word on, so only the template's own opening is cached."""
    text = " ".join(random.Random(seed).choices(WORDS, k=words))
    messages = [{"role": "user", "content": f"{text}\nWrite a long story with these words."}]
    return {"messages": messages, "max_tokens": tokens, "ignore_eos": True, "seed": 1}


@dataclass
class Reply:
    sent: float
    first_token: float
    ended: float
    tokens: int


def stream(server: Server, body: dict[str, Any]) -> Reply:
    sent, first_token, tokens = time.perf_counter(), None, 0
    with server.request(CHAT, {**body, "stream": True, "stream_options": {"include_usage": True}}) as response:
        if response.status != 200:
            sys.exit(f"{server.url} answered {response.status}: {response.read().decode()}")
        for line in response:
            # Chunks in between are not parsed, since the server may need the core.
            if line.startswith(b"data: {") and (first_token is None or b'"usage"' in line):
                chunk = json.loads(line.removeprefix(b"data: "))
                deltas = [choice["delta"] for choice in chunk.get("choices", [])]
                if first_token is None and any(d.get("content") or d.get("reasoning_content") for d in deltas):
                    first_token = time.perf_counter()
                tokens = (chunk.get("usage") or {}).get("completion_tokens", tokens)
    if first_token is None or tokens != body["max_tokens"]:
        sys.exit(f"{server.url} generated {tokens} tokens instead of {body['max_tokens']}, or no text")
    return Reply(sent, first_token, time.perf_counter(), tokens)


def measure(server: Server, bodies: list[dict[str, Any]], clients: int) -> tuple[float, float, float]:
    """All tokens over all the time; then, as medians, one reply's tokens a second and its wait in milliseconds."""
    with ThreadPoolExecutor(clients) as pool:
        replies = list(pool.map(lambda body: stream(server, body), bodies))
    seconds = max(reply.ended for reply in replies) - min(reply.sent for reply in replies)
    return (
        sum(reply.tokens for reply in replies) / seconds,
        statistics.median((reply.tokens - 1) / (reply.ended - reply.first_token) for reply in replies),
        statistics.median(1000 * (reply.first_token - reply.sent) for reply in replies),
    )


def compare_speed(servers: dict[str, str], args: argparse.Namespace) -> None:
    results = defaultdict(list)
    for turn in range(args.rounds):
        for name, target in servers.items():
            with running(target) as server:
                stream(server, question(f"warm-up {turn}", args.words, 8))
                for clients in args.clients:
                    seeds = [f"{turn} {clients} {index}" for index in range(clients * args.requests)]
                    bodies = [question(seed, args.words, args.tokens) for seed in seeds]
                    results[clients, name].append(measure(server, bodies, clients))
    print("| clients | server | total tokens/s | range | ratio to the last | one reply's tokens/s | first token, ms |")
    print("|--:|---|--:|--:|--:|--:|--:|")
    for clients in args.clients:
        baseline = statistics.median(total for total, _, _ in results[clients, list(servers)[-1]])
        for name in servers:
            totals, speeds, waits = zip(*results[clients, name], strict=True)
            total, speed, wait = map(statistics.median, (totals, speeds, waits))
            figures = f"{total:.1f} | {min(totals):.1f}-{max(totals):.1f} | {total / baseline:.2f}"
            print(f"| {clients} | {name} | {figures} | {speed:.1f} | {wait:.0f} |")


def compare_start(servers: dict[str, str], args: argparse.Namespace) -> None:
    seconds = defaultdict(list)
    for _ in range(args.rounds):
        for name, target in servers.items():
            started = time.perf_counter()
            with running(target) as server:
                with server.request(
                    "/completion", {"prompt": "What is the capital of France?", "n_predict": 1}
                ) as reply:
                    if reply.status != 200:
                        sys.exit(f"{name} answered {reply.status}: {reply.read().decode()}")
                seconds[name].append(time.perf_counter() - started)
    print("| server | seconds from start to first token | range |\n|---|--:|--:|")
    for name, times in seconds.items():
        print(f"| {name} | {statistics.median(times):.2f} | {min(times):.2f}-{max(times):.2f} |")


def send_mixed(server: Server, index: int) -> None:
    """Sends one of many kinds of request, among them bad ones and streams that are left early."""
    chance = random.Random(index)
    chat = question(str(index), chance.randint(1, 24), chance.randint(1, 8))
    text = chat["messages"][0]["content"]
    schema = {"type": "object", "properties": {f"field{index}": {"type": "boolean"}}, "required": [f"field{index}"]}
    tools = [{"type": "function", "function": {"name": f"tool{index}", "parameters": schema}}]
    kinds: list[tuple[str, dict[str, Any], int]] = [
        (CHAT, chat, 200),
        (CHAT, {**chat, "stream": True, "logprobs": True, "top_logprobs": 5}, 200),
        (CHAT, {**chat, "n": 2}, 200),
        (CHAT, {**chat, "ignore_eos": False, "response_format": {"type": "json_object", "schema": schema}}, 200),
        (CHAT, {**chat, "ignore_eos": False, "tools": tools, "tool_choice": "required"}, 200),
        (CHAT, {**chat, "messages": text}, 400),
        ("/v1/messages", {**chat, "stream": True}, 200),
        ("/v1/responses", {"input": text, "max_output_tokens": 4}, 200),
        ("/completion", {"prompt": text, "n_predict": 500, "ignore_eos": True, "stream": True}, 200),
        ("/tokenize", {"content": text}, 200),
    ]
    path, body, status = chance.choice(kinds)
    with server.request(path, body) as response:
        answer = response.readline() if path == "/completion" else response.read()
        if response.status != status:
            sys.exit(f"{path} answered {response.status} to {body}: {answer.decode()}")


def watch_memory(servers: dict[str, str], requests: int, clients: int) -> None:
    marks = [requests * sample // MEMORY_SAMPLES for sample in range(MEMORY_SAMPLES + 1)]
    print(f"| resident MiB after | {' | '.join(map(str, marks))} |\n|---|{'--:|' * len(marks)}")
    for name, target in servers.items():
        with running(target) as server, ThreadPoolExecutor(clients) as pool:
            sizes = [server.resident_mib()]
            for start, end in zip(marks, marks[1:], strict=False):
                list(pool.map(send_mixed, [server] * (end - start), range(start, end)))
                sizes.append(server.resident_mib())
        print(f"| {name} | {' | '.join(f'{size:.0f}' for size in sizes)} |")


def named(text: str) -> tuple[str, str]:
    name, _, target = text.partition("=")
    if not target:
        raise argparse.ArgumentTypeError("expected NAME=URL or NAME=COMMAND")
    return name, target


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("servers", nargs="+", type=named, metavar="NAME=URL|COMMAND")
    parser.add_argument("--clients", nargs="+", type=int, default=[1, 8], help="how many ask at once")
    parser.add_argument("--requests", type=int, default=2, help="for each client in each round")
    parser.add_argument("--words", type=int, default=100, help="in a prompt")
    parser.add_argument("--tokens", type=int, default=128, help="in a reply")
    parser.add_argument("--rounds", type=int, default=3, help="of which the median is shown")
    parser.add_argument("--memory", type=int, metavar="N", help="instead, watch memory over N mixed requests (Linux)")
    parser.add_argument("--start", action="store_true", help="instead, time the start and a first token")
    args = parser.parse_args()
    if args.memory:
        watch_memory(dict(args.servers), args.memory, max(args.clients))
    elif args.start:
        compare_start(dict(args.servers), args)
    else:
        compare_speed(dict(args.servers), args)


if __name__ == "__main__":
    main()
