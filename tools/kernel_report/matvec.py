"""What a mat-vec's main loop costs for each weight.

The first thread of each warp is traced, and stands for its 32 lanes, busy or not. The weights are those of the
launch's matrices, shared among the workgroups that read them, so nothing is assumed about what one trip covers.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from .sass import Instruction, ReportError
from .trace import WEIGHT_DATA, Launch, Step, trace

WARP = 32
WIDE_BYTES = 16
# The most weights that one instruction can multiply.
PRODUCTS = {"IDP": 4, "HFMA2": 2, "HMUL2": 2, "FFMA": 1, "FMUL": 1}
REDUCTION = ("SHFL", "REDUX", "BAR", "STS", "STG", "ST", "EXIT")


@dataclass(frozen=True)
class Cost:
    """For each weight, but for the share."""

    instructions: float
    all_instructions: float
    """With the prologue and the reduction."""
    global_loads: float
    shared_loads: float
    wide_share: float
    """Of the bytes loaded from weights, those in loads of 16 bytes or more."""
    opcodes: dict[str, float]


def main_loop(steps: list[Step], buffer: int, weights: float) -> range:
    """The steps from the start of the loop that loads from `buffer` to the start of the reduction.

    The compiler may have peeled the loop or unrolled all of it, so this goes by the loads, and then takes in the whole
    of any loop that they are in. It runs on until there have been enough products for the thread's `weights`.
    """
    loads = [at for at, step in enumerate(steps) if step.buffer == buffer]
    first, last = loads[0], loads[-1]
    for step in {step for step in steps if step.instruction.opcode == "BRA"}:
        body = range(step.instruction.target or 0, step.index + 1)
        if any(steps[at].index in body for at in loads):
            inside = [at for at, other in enumerate(steps) if other.index in body]
            first, last = min(first, inside[0]), max(last, inside[-1])
    products = 0
    for end in range(first, len(steps)):
        step = steps[end]
        if end > last and products >= weights and step.instruction.opcode in REDUCTION:
            return range(first, end)
        if step.guess:
            raise ReportError(f"a branch in the main loop depends on {step.guess}, which is not followed")
        if isinstance(step.buffer, str) and step.buffer != WEIGHT_DATA:
            raise ReportError(f"an address in the main loop depends on {step.buffer}, which is not followed")
        products += PRODUCTS.get(step.instruction.opcode, 0)
    raise ReportError(f"no main loop was found: there are {products} products for {weights:g} weights")


def cost(traces: list[list[Step]], weights: dict[int, float]) -> Cost:
    """There is a trace for each warp, and `weights` are what the workgroup takes from each buffer."""
    loops: list[set[int]] = [set() for _ in traces]
    for buffer, count in weights.items():
        loaded = [sum(step.instruction.width for step in steps if step.buffer == buffer) for steps in traces]
        # Where a row is not a whole number of trips, some warps do less than others, or nothing.
        for loop, steps, share in zip(loops, traces, loaded, strict=True):
            loop.update(main_loop(steps, buffer, count * share / sum(loaded) / WARP) if share else ())
    steps = [steps[at] for steps, loop in zip(traces, loops, strict=True) for at in loop]
    scale = WARP / sum(weights.values())
    widths = [step.instruction.width for step in steps if step.buffer in weights]
    opcodes = Counter(step.instruction.opcode for step in steps)
    return Cost(
        instructions=len(steps) * scale,
        all_instructions=sum(map(len, traces)) * scale,
        global_loads=sum(step.buffer is not None for step in steps) * scale,
        shared_loads=opcodes["LDS"] * scale,
        wide_share=sum(width for width in widths if width >= WIDE_BYTES) / sum(widths),
        opcodes={opcode: count * scale for opcode, count in opcodes.most_common()},
    )


def runs(blocks: int, key: Callable[[int], object]) -> Iterator[range]:
    """The runs of workgroups with equal keys, by bisection: a key does not come back."""
    start = 0
    while start < blocks:
        wanted, low, high = key(start), start, blocks
        if key(blocks - 1) == wanted:
            low = blocks - 1
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (middle, high) if key(middle) == wanted else (low, middle)
        yield range(start, high)
        start = high


def costs(
    code: list[Instruction], launch: Launch, blocks: int, threads: int, values: dict[int, int]
) -> dict[frozenset[int], Cost]:
    """For each set of matrices that some workgroups multiply by. `values` has the weights in each buffer."""

    def first_buffer(block: int) -> object:
        return next((step.buffer for step in trace(code, launch, block, 0) if step.buffer in values), None)

    result = {}
    for run in runs(blocks, first_buffer):
        # The first workgroup may have duties of its own.
        traces = [list(trace(code, launch, run[len(run) // 2], thread)) for thread in range(0, threads, WARP)]
        read = {step.buffer for steps in traces for step in steps}
        weights = {buffer: count / len(run) for buffer, count in values.items() if buffer in read}
        if not weights:
            raise ReportError("no main loop was found: the workgroup loads no weights")
        result[frozenset(weights)] = cost(traces, weights)
    if sorted(buffer for buffers in result for buffer in buffers) != sorted(values):
        raise ReportError("the workgroups do not read each matrix once")
    return result
