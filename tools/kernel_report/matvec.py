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


def main_loop(steps: list[Step], launch: Launch, weights: float) -> list[Step]:
    """The steps from the start of the loop that loads weights to the start of the reduction.

    The compiler may have peeled the loop or unrolled all of it, so this goes by the loads, and then takes in the whole
    of any loop that they are in. It runs on until there have been enough products for the thread's `weights`.
    """
    loads = [at for at, step in enumerate(steps) if step.buffer in launch.weights]
    if not loads:
        raise ReportError("no main loop was found: the thread loads no weights")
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
            return steps[first:end]
        if step.guess:
            raise ReportError(f"a branch in the main loop depends on {step.guess}, which is not followed")
        if isinstance(step.buffer, str) and step.buffer != WEIGHT_DATA:
            raise ReportError(f"an address in the main loop depends on {step.buffer}, which is not followed")
        products += PRODUCTS.get(step.instruction.opcode, 0)
    raise ReportError(f"no main loop was found: there are {products} products for {weights:g} weights")


def cost(code: list[Instruction], launch: Launch, block: int, warps: list[int], weights: float) -> Cost:
    """`warps` has the first thread of each, and `weights` are the workgroup's."""
    traces = [list(trace(code, launch, block, thread)) for thread in warps]
    loaded = [sum(step.instruction.width for step in steps if step.buffer in launch.weights) for steps in traces]
    if not any(loaded):
        raise ReportError("no main loop was found: the workgroup loads no weights")
    # Where a row is not a whole number of trips, some warps do less than others, or nothing.
    loops = [
        main_loop(steps, launch, weights * share / sum(loaded) / WARP)
        for steps, share in zip(traces, loaded, strict=True)
        if share
    ]
    steps, scale = [step for loop in loops for step in loop], WARP / weights
    widths = [step.instruction.width for step in steps if step.buffer in launch.weights]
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
    warps = list(range(0, threads, WARP))

    def first_buffer(block: int) -> object:
        return next((step.buffer for step in trace(code, launch, block, 0) if step.buffer in values), None)

    result = {}
    for run in runs(blocks, first_buffer):
        read = {step.buffer for thread in warps for step in trace(code, launch, run.start, thread)}
        buffers = frozenset(buffer for buffer in values if buffer in read)
        result[buffers] = cost(code, launch, run.start, warps, sum(values[buffer] for buffer in buffers) / len(run))
    if sorted(buffer for buffers in result for buffer in buffers) != sorted(values):
        raise ReportError("the workgroups do not read each matrix once")
    return result
