"""Runs one thread of a kernel's SASS, with the arguments of a real launch.

That gives the trips of each loop however the compiler has unrolled it, and the buffer that each load reads. Only
integers are followed. Any other value is a string that says where it came from.
"""

import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass, field

from .integers import FLOAT_OPERATIONS, OPERATIONS, WORD
from .sass import Instruction, ReportError

Value = int | str

WEIGHT_DATA = "weights"
# Buffer n is at (n + 1) << BUFFER_SHIFT.
BUFFER_SHIFT = 40
MAX_STEPS = 1_000_000
GLOBAL_LOADS = ("LD", "LDG", "LDGSTS")

REGISTER = re.compile(r"(U?R)(\d+)")
PREDICATE = re.compile(r"U?P[\dT]")
CONSTANT = re.compile(r"c\[0x0\]\[(.+)\]")
NUMBER = re.compile(r"-?0x[0-9a-f]+")


@dataclass(frozen=True)
class Launch:
    constants: dict[int, int]
    """The words of constant bank 0, which has the kernel's parameters, by their offsets in bytes."""
    weights: frozenset[int]
    """The buffers that hold weights."""
    memory: dict[int, int] = field(default_factory=dict)
    """Words by address. All others but weights are 0."""


@dataclass(frozen=True)
class Step:
    index: int
    instruction: Instruction
    buffer: Value | None = None
    """Which it loads from, if it is a global load that its predicate lets through."""
    guess: str | None = None
    """For a branch whose condition is not known, why it is not."""


def buffer_address(index: int) -> int:
    return (index + 1) << BUFFER_SHIFT


def first_unknown(values: list[Value]) -> str | None:
    unknown = [value for value in values if isinstance(value, str)]
    return WEIGHT_DATA if WEIGHT_DATA in unknown else next(iter(unknown), None)


def total(values: list[Value]) -> Value:
    return first_unknown(values) or sum(value for value in values if isinstance(value, int))


def split(instruction: Instruction) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Its destinations and its sources."""
    operands, opcode = instruction.operands, instruction.opcode
    if not operands or opcode in ("WARPSYNC", "BAR"):
        count = 0
    elif PREDICATE.fullmatch(operands[0]):
        count = 1 if opcode == "FCHK" else 2
    elif REGISTER.fullmatch(operands[0]) or operands[0] in ("RZ", "URZ", "PR"):
        # Carries follow the result.
        count = 1
        while count < len(operands) - 1 and PREDICATE.fullmatch(operands[count]):
            count += 1
    else:
        count = 0
    return operands[:count], operands[count:]


class Thread:
    def __init__(self, launch: Launch, block: int, thread: int) -> None:
        self.launch = launch
        self.registers: dict[str, Value] = {"SR_TID.X": thread, "SR_LANEID": thread % 32, "SR_CTAID.X": block}
        self.registers |= {"SR_CTAID.Y": 0, "SR_CTAID.Z": 0}

    def read(self, operand: str) -> Value:
        if operand in ("RZ", "URZ", "SRZ"):
            return 0
        if operand in ("PT", "UPT"):
            return 1
        if operand in self.registers:
            return self.registers[operand]
        if NUMBER.fullmatch(operand):
            return int(operand, 16) & WORD
        if operand[0] in "-~!":
            value = self.read(operand[1:])
            # A negation is a complement plus one, which carries even for 0.
            return value if isinstance(value, str) else {"-": WORD + 1, "~": WORD, "!": 1}[operand[0]] - value
        if CONSTANT.fullmatch(operand):
            return self.read_words(operand, 1)[0]
        # Such as |R2| or R2.H0_H0.
        part = REGISTER.search(operand)
        return WEIGHT_DATA if part and self.registers.get(part[0]) == WEIGHT_DATA else operand

    def read_words(self, operand: str, count: int) -> list[Value]:
        if register := REGISTER.fullmatch(operand):
            return [self.read(f"{register[1]}{int(register[2]) + word}") for word in range(count)]
        if constant := CONSTANT.fullmatch(operand):
            at = self.address(constant[1])
            if isinstance(at, str):
                return [at] * count
            return [self.launch.constants.get(at + 4 * word, operand) for word in range(count)]
        return [self.read(operand)] + [0 if operand[0] != "-" else operand] * (count - 1)

    def read_pair(self, operand: str) -> Value:
        low, high = self.read_words(operand, 2)
        return total([low, high if isinstance(high, str) else high << 32])

    def address(self, terms: str) -> Value:
        def term(text: str) -> Value:
            if NUMBER.fullmatch(text):
                return int(text, 16)
            register, _, size = text.partition(".")
            # What is added to a 32-bit offset is a pair of uniform registers.
            return self.read_pair(register) if size == "64" or (".U32+" in terms and not size) else self.read(register)

        return total([term(text) for text in terms.split("+")])

    def write(self, operand: str, words: list[Value]) -> None:
        if register := REGISTER.fullmatch(operand):
            for index, word in enumerate(words):
                self.registers[f"{register[1]}{int(register[2]) + index}"] = word
        elif operand == "PR":
            self.registers |= {f"P{index}": words[0] for index in range(7)}
        elif operand not in ("PT", "UPT", "RZ", "URZ"):
            self.registers[operand] = words[0]

    def load(self, instruction: Instruction, count: int) -> tuple[Value, list[Value]]:
        """Returns the buffer, and the words."""
        operand = [operand for operand in instruction.operands if operand.endswith("]")][-1]
        at = self.address(operand[operand.rindex("[") + 1 : -1])
        if isinstance(at, str):
            return at, [at] * count
        buffer = (at >> BUFFER_SHIFT) - 1
        if buffer in self.launch.weights:
            return buffer, [WEIGHT_DATA] * count
        return buffer, [self.launch.memory.get(at + 4 * word, 0) for word in range(count)]

    def compute(self, instruction: Instruction, sources: tuple[str, ...]) -> list[Value]:
        """One value for each destination, or fewer."""
        opcode, modifiers = instruction.opcode.removeprefix("U"), instruction.modifiers
        if opcode == "HFMA2" and sources[:2] == ("-RZ", "RZ") and len(sources) == 4 and "NAN" not in "".join(sources):
            # The compiler's way to set a register on another pipe.
            return [int.from_bytes(struct.pack(">2e", *map(float, sources[2:])), "big")]
        values = [self.read(source) for source in sources]
        if opcode == "IMAD" and ("WIDE" in modifiers or "HI" in modifiers):
            values[2] = self.read_pair(sources[2])
        if opcode == "SEL" and isinstance(values[2], int):
            return [values[0] if values[2] else values[1]]
        if opcode in OPERATIONS and not first_unknown(values):
            return list(OPERATIONS[opcode](modifiers, *values))
        if opcode in FLOAT_OPERATIONS and isinstance(values[0], int) and not sources[0].startswith("-"):
            return list(FLOAT_OPERATIONS[opcode](modifiers, values[0]))
        if opcode in OPERATIONS or WEIGHT_DATA in values:
            return [first_unknown(values) or opcode] * 3
        return []

    def execute(self, instruction: Instruction, guard: Value) -> Value | None:
        """Returns the buffer that it loads from, if any."""
        destinations, sources = split(instruction)
        opcode, modifiers, buffer = instruction.opcode, instruction.modifiers, None
        is_pair = "WIDE" in modifiers or (opcode == "CS2R" and "32" not in modifiers)
        count = 2 if is_pair else max(1, instruction.width // 4)
        results: list[list[Value]]
        if opcode in GLOBAL_LOADS:
            buffer, words = self.load(instruction, count)
            results = [words]
        elif opcode in ("LDC", "ULDC", "LDCU") and instruction.width >= 4:
            results = [self.read_words(sources[0], count)]
        else:
            values = self.compute(instruction, sources) if destinations else []
            if opcode.endswith("LOP3") and values and PREDICATE.fullmatch(destinations[0]) and "PLOP" not in opcode:
                values = [values[0] if isinstance(values[0], str) else int(values[0] != 0), values[0]]
            results = [[v if isinstance(v, str) else v >> (32 * word) & WORD for word in range(count)] for v in values]
        for index, destination in enumerate(destinations):
            words = results[index] if index < len(results) else [instruction.name] * count
            self.write(destination, [guard] * count if isinstance(guard, str) else words)
        return buffer


def trace(code: list[Instruction], launch: Launch, block: int, thread: int) -> Iterator[Step]:
    """Every instruction that the thread issues.

    A branch whose condition is not known is taken if it leads forward, as the branches around slow paths do.
    """
    state, index = Thread(launch, block, thread), 0
    returns: list[int] = []
    for _ in range(MAX_STEPS):
        instruction, following = code[index], index + 1
        opcode, guard = instruction.opcode, state.read(instruction.guard)
        if opcode in ("BRA", "CALL", "RET", "EXIT"):
            more = [state.read(operand) for operand in instruction.operands if PREDICATE.search(operand)]
            # A warp here never diverges.
            conditions = [guard, *more, int("DIV" not in instruction.modifiers)]
            guess = None if 0 in conditions else first_unknown(conditions)
            yield Step(index, instruction, guess=guess)
            is_taken = opcode == "BRA" and (instruction.target or 0) > index if guess else 0 not in conditions
            if is_taken and opcode == "EXIT":
                return
            if is_taken and opcode == "RET":
                following = returns.pop()
            elif is_taken and instruction.target is not None:
                returns += [following] if opcode == "CALL" else []
                following = instruction.target
        elif opcode in ("BRX", "JMX", "JMP"):
            raise ReportError(f"cannot follow {instruction.name}")
        else:
            yield Step(index, instruction, state.execute(instruction, guard) if guard else None)
        index = following
    raise ReportError(f"a thread has not ended after {MAX_STEPS} instructions")
