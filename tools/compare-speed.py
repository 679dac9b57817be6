#!/usr/bin/env python3
"""Compares guanaco's speed and memory with programs that act as llama-bench does, and prints Markdown tables.

Each round runs every program once, and a different one goes first, so that a machine's drift is shared out.
Needs Linux or macOS.

example:
  tools/compare-speed.py target/release/guanaco -m model.gguf -t 8 \\
      --peer 'llama.cpp=llama.cpp/build/bin/llama-bench -fa 1' \\
      --peer 'ik=ik_llama.cpp/build/bin/llama-bench -fa 1 -rtr 1'
"""

import argparse
import json
import os
import re
import shlex
import shutil
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

OURS = "guanaco"
MIB = 1 << 20


class RunFailed(Exception):
    pass


@dataclass
class Measurements:
    """One program on one model at one depth, over all rounds."""

    speeds: dict[str, list[float]] = field(default_factory=dict)
    peak_bytes: int = 0
    failure: str | None = None


# By model and depth, then by program.
Results = dict[tuple[Path, int], dict[str, Measurements]]


def run(command: list[str]) -> tuple[str, int]:
    """Returns the command's output and its peak resident bytes, which Linux starts at this process's own size."""
    with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as log:
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=out, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode != 0:
            log.seek(0)
            lines = log.read().decode(errors="replace").splitlines()
            errors = [line.strip() for line in lines if "error" in line.lower()] or lines[-1:]
            raise RunFailed("; ".join([f"exit status {process.returncode}", *errors[:1]]))
        out.seek(0)
        return out.read().decode(errors="replace"), usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def parse_speeds(output: str) -> dict[str, float]:
    # Some programs print notes around the JSON.
    start = re.search(r"\[\s*\{", output)
    if start is None:
        raise RunFailed("printed no results")
    try:
        rows, _ = json.JSONDecoder().raw_decode(output, start.start())
        return {f"pp{r['n_prompt']}" if r["n_prompt"] else f"tg{r['n_gen']}": float(r["avg_ts"]) for r in rows}
    except (ValueError, KeyError, TypeError) as error:
        raise RunFailed(f"printed unreadable results ({error})") from error


def measure(command: list[str], into: Measurements) -> None:
    try:
        output, peak_bytes = run(command)
        for test, speed in parse_speeds(output).items():
            into.speeds.setdefault(test, []).append(speed)
        into.peak_bytes = max(into.peak_bytes, peak_bytes)
    except (RunFailed, OSError) as error:
        into.speeds.clear()
        into.failure = str(error)


def measure_all(programs: dict[str, list[str]], args: argparse.Namespace) -> Results:
    names = list(programs)
    results = {(model, depth): {name: Measurements() for name in names} for model in args.model for depth in args.d}
    for (model, depth), measured in results.items():
        flags = ["-m", model, "-p", args.p, "-n", args.n, "-t", args.t, "-r", args.r, "-o", "json"]
        # Left out at 0, because not every peer has the flag.
        flags += ["-d", depth] if depth else []
        for round_index in range(args.rounds):
            first = round_index % len(names)
            for name in names[first:] + names[:first]:
                if measured[name].failure is None:
                    print(f"{model.name}, depth {depth}, round {round_index + 1}: {name}", file=sys.stderr)
                    measure([*programs[name], *map(str, flags)], measured[name])
    return results


def label(model: Path, results: Results) -> str:
    shares_name = any(other != model and other.name == model.name for other, _ in results)
    return str(model) if shares_name else model.name


def table(header: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def speed_cell(speeds: list[float] | None) -> str:
    return f"{statistics.median(speeds):.2f} ({min(speeds):.2f} to {max(speeds):.2f})" if speeds else "cannot run"


def speed_table(results: Results, names: list[str]) -> str:
    rows = []
    for (model, depth), measured in results.items():
        for test in dict.fromkeys(test for program in measured.values() for test in program.speeds):
            medians = {name: statistics.median(m.speeds[test]) for name, m in measured.items() if test in m.speeds}
            ours = medians.pop(OURS, None)
            ratio = f"{ours / max(medians.values()):.2f}" if ours and medians else "-"
            cells = [speed_cell(measured[name].speeds.get(test)) for name in names]
            rows.append([label(model, results), f"{test} @ d{depth}" if depth else test, *cells, ratio])
    return table(["model", "test", *names, f"{OURS} / fastest peer"], rows)


def stored_bytes(model: Path) -> int:
    if model.is_dir():
        return sum(file.stat().st_size for file in model.glob("*.safetensors"))
    split = re.fullmatch(r"(.*)-\d{5}(-of-\d{5}\.gguf)", model.name)
    files = model.parent.glob(f"{split[1]}-?????{split[2]}") if split else [model]
    return sum(file.stat().st_size for file in files)


def memory_table(results: Results, names: list[str]) -> str:
    rows = []
    for (model, depth), measured in results.items():
        size = max(stored_bytes(model), 1)
        cells = [
            "cannot run" if m.failure else f"{m.peak_bytes / MIB:.0f} ({m.peak_bytes / size:.2f}x)"
            for m in measured.values()
        ]
        rows.append([label(model, results), str(depth), f"{size / MIB:.0f}", *cells])
    return table(["model", "depth", "file", *names], rows)


def peer(text: str) -> tuple[str, list[str]]:
    name, _, command = text.partition("=")
    words = shlex.split(command)
    if not name or not words:
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form 'NAME=PATH FLAGS'")
    return name, [os.path.expanduser(words[0]), *words[1:]]


def depths(text: str) -> list[int]:
    return [int(part) for part in text.split(",")]


def parse_args() -> tuple[dict[str, list[str]], argparse.Namespace]:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("guanaco", help="the guanaco binary")
    parser.add_argument("--flags", default="", help="more flags for guanaco bench, as in --flags='-ctk q8_0'")
    parser.add_argument("--peer", type=peer, action="append", required=True, metavar="'NAME=PATH FLAGS'")
    parser.add_argument("-m", "--model", type=Path, action="append", required=True, help="may be repeated")
    parser.add_argument("-p", default="512", help="prompt lengths, with commas between (default: 512)")
    parser.add_argument("-n", default="64", help="numbers of tokens to generate (default: 64)")
    parser.add_argument("-d", type=depths, default=[0], help="tokens already in the context (default: 0)")
    parser.add_argument("-t", type=int, default=os.cpu_count(), help="threads (default: one for each CPU)")
    parser.add_argument("-r", type=int, default=1, help="repetitions within a run (default: 1)")
    parser.add_argument("--rounds", type=int, default=3, help="runs of each program (default: 3)")
    args = parser.parse_args()

    programs = {OURS: [args.guanaco, "bench", *shlex.split(args.flags)]} | dict(args.peer)
    if len(programs) != len(args.peer) + 1:
        parser.error("each program needs a name of its own")
    if args.rounds < 1:
        parser.error("--rounds must be at least 1")
    missing = [command[0] for command in programs.values() if not shutil.which(command[0])]
    missing += [str(model) for model in args.model if not model.exists()]
    if missing:
        parser.error(f"not found: {', '.join(missing)}")
    return programs, args


def main() -> int:
    programs, args = parse_args()
    results = measure_all(programs, args)
    print(f"Tokens per second on {args.t} threads: median (lowest to highest) of {args.rounds} rounds.\n")
    print(speed_table(results, list(programs)))
    print("\nPeak resident memory in MiB, and as a multiple of the file's size.\n")
    print(memory_table(results, list(programs)))
    for (model, depth), measured in results.items():
        for name, program in measured.items():
            if program.failure:
                print(f"\n{name} cannot run {label(model, results)} at depth {depth}: {program.failure}")
    return 1 if any(measured[OURS].failure for measured in results.values()) else 0


if __name__ == "__main__":
    sys.exit(main())
