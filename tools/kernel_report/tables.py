"""The report's tables, in Markdown."""

from collections import Counter
from collections.abc import Iterable, Sequence

from . import sass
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


def types(title: str, int8: list[ModelStep], float_: list[ModelStep]) -> str:
    """A row for each type, with the figures of its plain mat-vec, and the instructions of its fused one."""

    def cells(sample: ModelStep) -> list[object]:
        costs = {dispatch.kernel.family: dispatch.costs[0][1] for dispatch in sample.matvecs()}
        plain, fused = costs["matvec"], costs.get("matvec_fused")
        return [
            f"{plain.instructions:.2f}",
            f"{plain.all_instructions:.2f}",
            f"{fused.instructions:.2f}" if fused else "",
            f"{LOADS_PER * plain.global_loads:.0f}",
            f"{plain.wide_share:.0%}",
        ]

    columns = ["Type", " Instructions", " In all", " Fused", " Global loads", " Wide", " Float path", " Fused"]
    rows = ([one.model, *cells(one), *cells(other)[0:3:2]] for one, other in zip(int8, float_, strict=True))
    return table(title, columns, rows)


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
