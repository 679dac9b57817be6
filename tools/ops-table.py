#!/usr/bin/env python3
"""Writes docs/ops.md from the results of `guanaco check-ops --output csv`."""

import argparse
import csv
from collections import Counter
from pathlib import Path

Row = dict[str, str]

INTRODUCTION = """# Ops

The results of the full tier of [`check-ops`](devices.md#checking-a-device). A cell counts the cases that agree with
`reference`, followed by any that failed or are unsupported. `Chain` is several ops in a row, which a device may fuse.
[Tested hardware](devices.md#tested-hardware) explains the columns.
"""

REMAKING = """This page is generated. For each device, then once:

    guanaco check-ops -b DEVICE --output csv > DEVICE.csv
    tools/ops-table.py "TITLE=DEVICE.csv" ... > docs/ops.md"""


def weight_type(row: Row) -> str | None:
    pairs = (word.partition("=") for word in row["parameters"].split())
    return next((value for name, _, value in pairs if name == "type"), None)


def cell(results: list[str]) -> str:
    if not results:
        return "skipped"
    counts = Counter(results)
    others = [f"**{count} {result}**" for result, count in sorted(counts.items()) if result != "ok"]
    return ", ".join([str(counts["ok"]), *others])


def table(title: str, columns: dict[str, list[tuple[str, str]]]) -> str:
    """Each column is a list of a row's name and a case's result."""
    names = dict.fromkeys(name for cases in columns.values() for name, _ in cases)
    lines = [[title, *columns], ["---", *["--:"] * len(columns)]]
    for name in names:
        lines.append([name, *(cell([result for own, result in cases if own == name]) for cases in columns.values())])
    lines.append(["all", *(cell([result for _, result in cases]) for cases in columns.values())])
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def page(runs: dict[str, list[Row]]) -> str:
    by_op = {title: [(row["op"], row["result"]) for row in rows] for title, rows in runs.items()}
    by_type = {
        title: [(name, row["result"]) for row in rows if (name := weight_type(row))] for title, rows in runs.items()
    }
    return "\n".join([INTRODUCTION, table("Op", by_op), table("Weights", by_type), REMAKING])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+", metavar="TITLE=FILE", help="a column's title and its results")
    runs = {}
    for run in parser.parse_args().runs:
        title, _, path = run.rpartition("=")
        with Path(path).open(newline="") as file:
            runs[title or Path(path).stem] = list(csv.DictReader(file))
    print(page(runs))


if __name__ == "__main__":
    main()
