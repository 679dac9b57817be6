"""What SASS's integer instructions compute: enough to follow a kernel's addresses and loop counters.

Each function takes an instruction's modifiers and the values of its sources, and returns the values of its
destinations. A predicate is 0 or 1. The uniform instructions, such as `UIADD3`, compute what the others do.
"""

import operator
import struct
from collections.abc import Callable

WORD = (1 << 32) - 1
Modifiers = tuple[str, ...]

COMPARISONS = {name.upper(): getattr(operator, name) for name in ("lt", "le", "gt", "ge", "eq", "ne")}
LOGIC = {"AND": operator.and_, "OR": operator.or_, "XOR": operator.xor}


def signed(value: int, bits: int = 32) -> int:
    value &= (1 << bits) - 1
    return value - (value >> (bits - 1) << bits)


def typed(modifiers: Modifiers, *values: int) -> list[int]:
    return [value & WORD if "U32" in modifiers else signed(value) for value in values]


def add(_: Modifiers, *terms: int) -> list[int]:
    """With `.X`, the last terms are carries."""
    total = sum(terms)
    return [total, int(total >> 32 >= 1), int(total >> 32 >= 2)]


def multiply_add(modifiers: Modifiers, a: int, b: int, c: int, carry: int = 0) -> list[int]:
    """With `.WIDE` or `.HI`, `c` has 64 bits."""
    a, b = typed(modifiers, a, b)
    total = a * b + c + carry
    return [total >> 32 if "HI" in modifiers else total]


def shift_add(modifiers: Modifiers, low: int, addend: int, *rest: int) -> list[int]:
    if "HI" not in modifiers:
        return add(modifiers, (low << rest[0]) & WORD, addend, *rest[1:])
    high, shift, *carry = (signed(low) >> 32, *rest) if "SX32" in modifiers else rest
    return add(modifiers, ((high << 32 | low) << shift >> 32) & WORD, addend, *carry)


def funnel_shift(modifiers: Modifiers, low: int, shift: int, high: int) -> list[int]:
    limit = 64 if "U64" in modifiers or "S64" in modifiers else 32
    shift = shift % limit if "W" in modifiers else min(shift, limit)
    pair = (signed(high) if "S32" in modifiers or "S64" in modifiers else high) << 32 | low
    shifted = pair << shift if "L" in modifiers else pair >> shift
    return [shifted >> 32 if "HI" in modifiers else shifted]


def look_up(a: int, b: int, c: int, table: int) -> int:
    terms = ((a if row & 4 else ~a) & (b if row & 2 else ~b) & (c if row & 1 else ~c) for row in range(8))
    return sum(term & WORD for row, term in enumerate(terms) if table >> row & 1)


def compare(modifiers: Modifiers, a: int, b: int, other: int, low_halves: int = 0) -> list[int]:
    """With `.EX`, these are the high halves of 64 bits."""
    a, b = typed(modifiers, a, b)
    holds = low_halves if "EX" in modifiers and a == b else int(COMPARISONS[modifiers[0]](a, b))
    combine = next(LOGIC[modifier] for modifier in modifiers if modifier in LOGIC)
    return [combine(holds, other), combine(1 - holds, other)]


def extreme(modifiers: Modifiers, a: int, b: int, is_minimum: int) -> list[int]:
    return [(min if is_minimum else max)(typed(modifiers, a, b))]


def permute(modifiers: Modifiers, low: int, selectors: int, high: int) -> list[int]:
    def byte(selector: int) -> int:
        value = (high << 32 | low) >> (8 * (selector & 7)) & 255
        return 255 * (value >> 7) if selector & 8 else value

    return [] if modifiers else [sum(byte(selectors >> (4 * index)) << (8 * index) for index in range(4))]


def extend(modifiers: Modifiers, value: int, bits: int) -> list[int]:
    return [value & ((1 << bits) - 1) if "U32" in modifiers or not bits else signed(value, bits)]


def bits_of(number: float) -> int:
    return int.from_bytes(struct.pack(">f", number), "big")


def float_of(bits: int) -> float:
    return float(struct.unpack(">f", (bits & WORD).to_bytes(4, "big"))[0])


def to_float(modifiers: Modifiers, value: int) -> list[int]:
    return [bits_of(*typed(modifiers, value))] if set(modifiers) <= {"U32", "RP"} else []


def reciprocal(modifiers: Modifiers, bits: int) -> list[int]:
    return [bits_of(1 / float_of(bits))] if modifiers == ("RCP",) and float_of(bits) >= 1 else []


def to_integer(modifiers: Modifiers, bits: int) -> list[int]:
    return [int(float_of(bits))] if not bits or ("TRUNC" in modifiers and 0 <= float_of(bits) <= WORD) else []


OPERATIONS: dict[str, Callable[..., list[int]]] = {
    "CS2R": lambda _, value: [value],
    "IABS": lambda _, value: [abs(signed(value))],
    "IADD3": add,
    "IMAD": multiply_add,
    "IMNMX": extreme,
    "ISETP": compare,
    "LEA": shift_add,
    "LOP3": lambda _, a, b, c, table, _predicate: [look_up(a, b, c, table)],
    "MOV": lambda _, value: [value],
    "PLOP3": lambda _, a, b, c, first, second: [look_up(a, b, c, table) & 1 for table in (first, second)],
    "PRMT": permute,
    "R2UR": lambda _, value: [value],
    "S2R": lambda _, value: [value],
    "S2UR": lambda _, value: [value],
    "SEL": lambda _, a, b, is_first: [a if is_first else b],
    "SGXT": extend,
    "SHF": funnel_shift,
    "VIADD": add,
    "VIADDMNMX": lambda modifiers, a, b, c, is_minimum: extreme(modifiers, a + b, c, is_minimum),
    "VIMNMX": extreme,
}
# Integer division goes through these, and corrects for their rounding. Expert indices are stored as floats too.
FLOAT_OPERATIONS = {"I2F": to_float, "MUFU": reciprocal, "F2I": to_integer}
