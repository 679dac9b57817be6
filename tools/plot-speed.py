#!/usr/bin/env python3
"""Draws the first speed table that compare-speed.py printed into a file, as SVG bars.

Each program's bar is its share of the fastest in its test. Programs whose names have the same first word are
settings of one, and the best of them is drawn.

example:
  tools/plot-speed.py docs/performance.md > docs/performance.svg
"""

import sys
from itertools import dropwhile, takewhile
from pathlib import Path
from xml.sax.saxutils import escape

COLOURS = ["#0969da", "#8c959f", "#d4a72c", "#cf222e"]
LABELS, PANEL, LONGEST_BAR, BAR, GAP, TOP = 220, 290, 230, 13, 14, 56

# By model, test and program.
Speeds = dict[str, dict[str, dict[str, float]]]


def read_table(text: str) -> Speeds:
    lines = dropwhile(lambda line: not line.startswith("| model | test |"), text.splitlines())
    rows = [[cell.strip() for cell in line.strip("|").split("|")] for line in takewhile(bool, lines)]
    speeds: Speeds = {}
    for model, test, *cells in rows[2:]:
        best = speeds.setdefault(model.removesuffix(".gguf"), {}).setdefault(test, {})
        for name, cell in zip(rows[0][2:-1], cells, strict=False):
            program = name.split()[0]
            best[program] = max(best.get(program, 0.0), float(cell.split()[0]) if cell[:1].isdigit() else 0.0)
    return speeds


def text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}"{style}>{escape(words)}</text>'


def bar(x: float, y: float, length: float, program: int) -> str:
    return f'<rect x="{x}" y="{y}" width="{length:.0f}" height="{BAR - 2}" fill="{COLOURS[program % len(COLOURS)]}"/>'


def plot(speeds: Speeds) -> str:
    first = next(iter(speeds.values()))
    tests, programs = list(first), list(next(iter(first.values())))
    row_height = BAR * len(programs) + GAP
    width, height = LABELS + PANEL * len(tests), TOP + row_height * len(speeds)
    parts = [f'<rect width="{width}" height="{height}" fill="white"/>']
    for index, program in enumerate(programs):
        parts += [bar(LABELS + 120 * index, 10, BAR, index), text(LABELS + 120 * index + 18, 20, program)]
    for column, test in enumerate(tests):
        parts.append(text(LABELS + PANEL * column, TOP - 10, f"{test}, tokens per second", ' font-weight="bold"'))
    for row, (model, by_test) in enumerate(speeds.items()):
        top = TOP + row_height * row
        parts.append(text(LABELS - 10, top + (row_height - GAP) / 2 + 3, model, ' text-anchor="end"'))
        for column, test in enumerate(tests):
            left, measured = LABELS + PANEL * column, by_test.get(test, {})
            for index, speed in enumerate(measured.values()):
                length = LONGEST_BAR * speed / max(measured.values()) if speed else 0
                label = (f"{speed:.0f}" if speed >= 100 else f"{speed:.1f}") if speed else "cannot run"
                y = top + BAR * index
                parts += [bar(left, y, length, index), text(left + length + 4, y + BAR - 3, label, ' font-size="11"')]
    size_and_font = f'viewBox="0 0 {width} {height}" width="{width}" font-family="sans-serif" font-size="12"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {size_and_font}>', *parts, "</svg>"])


def main() -> None:
    if len(sys.argv) != 2 or not Path(sys.argv[1]).is_file():
        sys.exit(__doc__)
    speeds = read_table(Path(sys.argv[1]).read_text())
    if not speeds:
        sys.exit(f"{sys.argv[1]} has no table of speeds")
    print(plot(speeds))


if __name__ == "__main__":
    main()
