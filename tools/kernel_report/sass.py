"""Parses what `nvdisasm -c` prints."""

import re
from dataclasses import dataclass

LABEL = re.compile(r"^(\S+):\s*$")
ADDRESS = re.compile(r"^\s*/\*[0-9a-f]{4,}\*/")
INSTRUCTION = re.compile(ADDRESS.pattern + r"\s+(?:@(!?\w+)\s+)?([A-Z][\w.]*)\s*(.*?)\s*;")
TARGET = re.compile(r"`\((.+)\)")
WIDTHS = {"U8": 1, "S8": 1, "U16": 2, "S16": 2, "64": 8, "128": 16, "256": 32}


class ReportError(Exception):
    """A figure cannot be worked out."""


@dataclass(frozen=True)
class Instruction:
    guard: str
    """Its predicate, such as `!P0`."""
    opcode: str
    modifiers: tuple[str, ...]
    operands: tuple[str, ...]
    target: int | None
    """The index of the instruction that its label stands for."""

    @property
    def name(self) -> str:
        return ".".join((self.opcode, *self.modifiers))

    @property
    def width(self) -> int:
        """The bytes that it moves, if it is a load or a store."""
        return next((WIDTHS[modifier] for modifier in self.modifiers if modifier in WIDTHS), 4)


def parse(listing: str) -> list[Instruction]:
    labels: dict[str, int] = {}
    matches: list[re.Match[str]] = []
    for line in listing.splitlines():
        if match := INSTRUCTION.match(line):
            matches.append(match)
        elif ADDRESS.match(line):
            raise ReportError(f"cannot parse {line.strip()}")
        elif label := LABEL.match(line):
            labels[label[1]] = len(matches)
    if not matches:
        raise ReportError("the listing has no instructions")

    def instruction(match: re.Match[str]) -> Instruction:
        guard, name, rest = match.groups()
        opcode, *modifiers = name.split(".")
        label = TARGET.search(rest)
        if label and label[1] not in labels:
            raise ReportError(f"the listing has no label {label[1]}")
        operands = (operand.strip().replace(".reuse", "") for operand in TARGET.sub("", rest).split(","))
        target = labels[label[1]] if label else None
        return Instruction(guard or "PT", opcode, tuple(modifiers), tuple(filter(None, operands)), target)

    return [instruction(match) for match in matches]


def mma(code: list[Instruction]) -> list[str]:
    """The distinct matrix instructions, such as `IMMA.16832.S8.S8`."""
    return sorted({instruction.name for instruction in code if instruction.opcode.endswith("MMA")})
