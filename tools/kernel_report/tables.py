"""The report's tables, in Markdown."""

from collections import Counter
from collections.abc import Iterable, Sequence

from . import sass
from .budgets import MATVEC_FAMILIES
from .lowered import Kernel, ModelStep

# Loads are too few to count for each weight.
LOADS_PER = 256


def table(title: str, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """A column whose name starts with a space is of numbers."""
    rules = "".join("--:|" if column.startswith(" ") else "---|" for column in columns)
    lines = ["| " + " | ".join(str(cell).strip() for cell in row) + " |" for row in (columns, *rows)]
    return "\n".join([f"{title}:", "", lines[0], f"|{rules}", *lines[1:], ""])


def matvecs(title: str, steps: list[ModelStep], with_opcodes: bool) -> str:
    columns = ["Kernel", "Type", " Instructions", " In all", " Global loads", " Shared loads", " Wide", " Registers"]
    rows = (
        [
            dispatch.kernel.name,
            type,
            f"{cost.instructions:.2f}",
            f"{cost.all_instructions:.2f}",
            f"{LOADS_PER * cost.global_loads:.0f}",
            f"{LOADS_PER * cost.shared_loads:.0f}",
            f"{cost.wide_share:.0%}",
            dispatch.kernel.registers,
            *[", ".join(f"{opcode} {count:.2f}" for opcode, count in cost.opcodes.items())] * with_opcodes,
        ]
        for step in steps
        for dispatch in step.matvecs()
        for type, cost in dispatch.costs
    )
    return table(title, columns + ["Opcodes"] * with_opcodes, rows)


def types(title: str, samples: list[ModelStep]) -> str:
    """A row for each type, with the figures of its plain mat-vec, and the instructions of its fused one."""

    def row(sample: ModelStep) -> list[object]:
        by_family = {dispatch.kernel.family: dispatch for dispatch in sample.matvecs()}
        if missing := [family for family in MATVEC_FAMILIES if family not in by_family]:
            raise sass.ReportError(f"{sample.model} has no {missing[0]}")
        plain, fused = (by_family[family].costs[0][1] for family in MATVEC_FAMILIES)
        return [
            sample.model,
            *(f"{count:.2f}" for cost in (plain, fused) for count in (cost.instructions, cost.all_instructions)),
            f"{LOADS_PER * plain.global_loads:.0f}",
            f"{plain.wide_share:.0%}",
            by_family["matvec"].kernel.registers,
        ]

    columns = ["Type", " Instructions", " In all", " Fused", " Fused, in all", " Global loads", " Wide", " Registers"]
    return table(title, columns, map(row, samples))


def kernels(title: str, step: ModelStep) -> str:
    def from_sass(kernel: Kernel) -> list[object]:
        return [f"{kernel.occupancy:.0%}", ", ".join(sass.mma(kernel.code))] if kernel.architecture else []

    launches = Counter(dispatch.kernel for dispatch in step.dispatches)
    columns = ["Kernel", " Dispatches", " Registers", " Shared bytes", " Spilled bytes", " Occupancy", "MMA"]
    rows = [[it.name, n, it.registers, it.shared_bytes, it.spilled_bytes, *from_sass(it)] for it, n in launches.items()]
    return table(title, columns[: len(rows[0])], rows)


def models(title: str, decodes: list[ModelStep]) -> str:
    columns = ["Model", " Dispatches", " For each layer", " MB of weights read", " Bytes read back"]
    rows = (
        [
            step.model,
            len(step.dispatches),
            f"{step.dispatches_per_layer:.1f}",
            f"{sum(dispatch.weight_bytes for dispatch in step.dispatches) / 1e6:,.0f}",
            f"{step.download_bytes:,}",
        ]
        for step in decodes
    )
    return table(title, columns, rows)
