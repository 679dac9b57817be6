#!/usr/bin/env python3
"""Quantises a model to several types, and prints a Markdown table of their sizes and KL divergences.

Files are kept in the work folder, and one that is there already is used again.

example:
  tools/compare-quants.py target/release/guanaco -m model-BF16.gguf -f test.txt --imatrix imatrix.gguf \\
      --work /tmp/quants --plot plot.svg --peer llama.cpp/build/bin/llama-quantize --peer-types Q4_K_M,IQ4_XS
"""

import argparse
import math
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

TYPES = "Q8_0,Q6_K,Q5_K_M,Q4_K_M,Q4_0,IQ4_XS,Q3_K_M,IQ3_XXS,Q2_K,IQ2_XXS"
OURS, PEER = "guanaco", "llama.cpp"
COLOURS = {OURS: "#0969da", PEER: "#cf222e"}
WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM = 720, 440, 70, 650, 20, 390


@dataclass
class Result:
    ty: str
    maker: str
    megabytes: float
    perplexity: float
    divergence: float
    error: float
    same_top: float


def run(*command: str | Path) -> str:
    print(*command, file=sys.stderr)
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
    if done.returncode != 0:
        sys.exit(f"{command[0]} failed:\n{done.stderr[-2000:]}")
    return done.stdout


def figures(report: str, label: str) -> tuple[float, float]:
    """The value after a label in a report of `guanaco perplexity`, and its error."""
    found = re.search(re.escape(label) + r"\s*:\s*(\S+) ±\s*(\S+)", report)
    if not found:
        sys.exit(f"there is no {label} in:\n{report}")
    return float(found[1]), float(found[2])


def measure(args: argparse.Namespace, base: Path, ty: str, maker: str) -> Result:
    file = args.work / f"{maker}-{ty}.gguf"
    if not file.exists():
        quantiser = [args.guanaco, "quantize"] if maker == OURS else [args.peer]
        guidance = ["--imatrix", args.imatrix] if args.imatrix else []
        partial = file.with_suffix(".part")
        run(*quantiser, *guidance, args.model, partial, ty)
        partial.rename(file)
    report = run(args.guanaco, "perplexity", "-m", file, "--kl-divergence", "--kl-divergence-base", base)
    perplexity, same_top = figures(report, "Mean PPL(Q)")[0], figures(report, "Same top p")[0]
    return Result(ty, maker, file.stat().st_size / 1e6, perplexity, *figures(report, "Mean    KLD"), same_top)


def row(result: Result) -> str:
    name = result.ty if result.maker == OURS else f"{result.ty} by {result.maker}"
    return (
        f"| {name} | {result.megabytes:.1f} | {result.divergence:.4f} ± {result.error:.4f} "
        f"| {result.same_top:.1f}% | {result.perplexity:.2f} |"
    )


def plot(results: list[Result]) -> str:
    """Size against KL divergence on a logarithmic axis, as SVG."""
    results = [result for result in results if result.divergence > 0]
    sizes = [result.megabytes for result in results] or [1.0]
    powers = [math.log10(result.divergence) for result in results] or [0.0]
    span = max(max(sizes) - min(sizes), max(sizes) / 10)
    decade = 10.0 ** math.floor(math.log10(span / 8))
    step = next((decade * factor for factor in (1, 2, 5) if span <= 8 * decade * factor), 10 * decade)
    first, last = math.floor(min(sizes) / step), math.floor(max(sizes) / step) + 1
    lowest, highest = math.floor(min(powers)), math.floor(max(powers)) + 1

    def x(megabytes: float) -> float:
        return round(LEFT + (RIGHT - LEFT) * (megabytes / step - first) / (last - first), 1)

    def y(power: float) -> float:
        return round(BOTTOM - (BOTTOM - TOP) * (power - lowest) / (highest - lowest), 1)

    def text(across: float, down: float, words: str, anchor: str = "middle") -> str:
        return f'<text x="{across:g}" y="{down:g}" text-anchor="{anchor}">{words}</text>'

    def marker(across: float, down: float, maker: str) -> str:
        fill, radius = (COLOURS[maker], 3.5) if maker == OURS else ("none", 5)
        return f'<circle cx="{across}" cy="{down}" r="{radius}" fill="{fill}" stroke="{COLOURS[maker]}"/>'

    parts = [f'<rect width="{WIDTH}" height="{HEIGHT}" fill="white"/>']
    for size in (tick * step for tick in range(first, last + 1)):
        parts += [f'<path d="M{x(size)} {TOP}V{BOTTOM}" stroke="#ddd"/>', text(x(size), BOTTOM + 18, f"{size:g}")]
    for power in range(lowest, highest + 1):
        parts.append(f'<path d="M{LEFT} {y(power)}H{RIGHT}" stroke="#ddd"/>')
        parts.append(text(LEFT - 8, y(power) + 4, f"{10**power:g}", "end"))
    parts.append(text((LEFT + RIGHT) / 2, HEIGHT - 12, "file size (MB)"))
    parts.append(f'<g transform="rotate(-90)">{text(-(TOP + BOTTOM) / 2, 16, "mean KL divergence")}</g>')
    for result in results:
        across, down = x(result.megabytes), y(math.log10(result.divergence))
        parts.append(marker(across, down, result.maker))
        if result.maker == OURS:
            parts.append(text(across + 8, down + 4, result.ty, "start"))
    for line, maker in enumerate(dict.fromkeys(result.maker for result in results), 1):
        parts.append(marker(RIGHT - 90, TOP + 18 * line, maker))
        parts.append(text(RIGHT - 80, TOP + 18 * line + 4, maker, "start"))
    size_and_font = f'viewBox="0 0 {WIDTH} {HEIGHT}" width="{WIDTH}" font-family="sans-serif" font-size="12"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {size_and_font}>', *parts, "</svg>\n"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("guanaco", help="the binary")
    parser.add_argument("-m", "--model", type=Path, required=True, help="a float model")
    parser.add_argument("-f", "--file", type=Path, required=True, help="the text to judge on")
    parser.add_argument("--chunks", default="8", help="how many chunks of 512 tokens (default: %(default)s)")
    parser.add_argument("--imatrix", type=Path, help="an importance matrix, made from another text")
    parser.add_argument("--types", default=TYPES, help="(default: %(default)s)")
    parser.add_argument("--peer", help="a llama-quantize to compare with")
    parser.add_argument("--peer-types", help="those of the types that it makes too (default: all)")
    parser.add_argument("--work", type=Path, required=True, help="a folder for this model's files")
    parser.add_argument("--plot", type=Path, help="an SVG file to write")
    args = parser.parse_args()

    args.work.mkdir(parents=True, exist_ok=True)
    base = args.work / f"{args.file.stem}-{args.chunks}.base"
    if not base.exists():
        text = ["-f", args.file, "--chunks", args.chunks]
        run(args.guanaco, "perplexity", "-m", args.model, *text, "--kl-divergence-base", base)
    peer_types = (args.peer_types or args.types).split(",") if args.peer else []
    print("| Type | MB | KL divergence | Same top token | Perplexity |\n|---|--:|--:|--:|--:|")
    results = []
    for ty in args.types.split(","):
        for maker in [OURS, PEER] if ty in peer_types else [OURS]:
            results.append(measure(args, base, ty, maker))
            print(row(results[-1]), flush=True)
    if args.plot:
        args.plot.write_text(plot(results))


if __name__ == "__main__":
    main()
