"""The budgets that CI holds. Each function yields a verdict for each thing that it looked at."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

from . import sass
from .lowered import Dispatch, ModelStep

PLAIN_TYPES = ("Q4_0", "Q8_0", "Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K", "MXFP4", "NVFP4")
GRID_TYPES = ("IQ1_S", "IQ1_M", "IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ3_XXS", "IQ3_S")
FLOAT_TYPES = ("F32", "F16", "BF16")
# The most instructions a weight, by path and type.
INSTRUCTIONS = {
    "int8": dict.fromkeys(PLAIN_TYPES, 3.0) | dict.fromkeys(GRID_TYPES, 4.5),
    "float": dict.fromkeys(PLAIN_TYPES + GRID_TYPES, 6.0),
}
MATVEC_FAMILIES = ("matvec", "matvec_fused")
MIN_WIDE_SHARE = 0.9
# With more, an SM holds one workgroup of a fused mat-vec, and loads no weights during its norm.
MAX_MATVEC_REGISTERS = 128
MAX_DENSE_LAYER_DISPATCHES = 6
# Read-back stays under this.
DOWNLOAD_BYTES = 4 << 10
RTX_SHARED_BYTES = 99 << 10


@dataclass(frozen=True)
class Verdict:
    holds: bool
    text: str


def instructions(path: str, sample: ModelStep) -> Iterator[Verdict]:
    limit = INSTRUCTIONS[path][sample.model]
    for family in MATVEC_FAMILIES:
        counts = [cost.instructions for it in sample.matvecs() if it.kernel.family == family for _, cost in it.costs]
        subject = f"{family} of {sample.model} on the {path} path"
        if counts:
            yield Verdict(max(counts) <= limit, f"{subject}: {max(counts):.2f} instructions a weight, of {limit:g}")
        else:
            yield Verdict(False, f"{subject}: there is no such kernel")


def model_instructions(decode: ModelStep) -> Iterator[Verdict]:
    """A model's rows may leave lanes idle, which a sample's do not."""
    limits, worst = INSTRUCTIONS["int8"], dict[str, float]()
    for dispatch in decode.matvecs():
        for types, cost in dispatch.costs:
            if all(type in limits for type in types.split("+")):
                worst[types] = max(worst.get(types, 0), cost.instructions)
    for types, count in worst.items():
        limit = max(limits[type] for type in types.split("+"))
        yield Verdict(count <= limit, f"{decode.model}: {count:.2f} instructions a weight of {types}, of {limit:g}")
    if not worst:
        yield Verdict(False, f"{decode.model}: no mat-vec has a type with a budget")


def wide_loads(step: ModelStep) -> Iterator[Verdict]:
    share = min((cost.wide_share for it in step.matvecs() for _, cost in it.costs), default=0)
    text = f"{step.model}: {share:.0%} of weight bytes in 16-byte loads in the worst mat-vec, for {MIN_WIDE_SHARE:.0%}"
    yield Verdict(share >= MIN_WIDE_SHARE, text)


def registers(decode: ModelStep) -> Iterator[Verdict]:
    most = max((it.kernel.registers for it in decode.matvecs()), default=0)
    text = f"{decode.model}: {most} registers in the largest mat-vec, of {MAX_MATVEC_REGISTERS}"
    yield Verdict(0 < most <= MAX_MATVEC_REGISTERS, text)


def spills(compiler: str, steps: list[ModelStep]) -> Iterator[Verdict]:
    kernels = dict.fromkeys(kernel for step in steps for kernel in step.kernels)
    spilling = [f"{kernel.name} ({kernel.spilled_bytes} bytes)" for kernel in kernels if kernel.spilled_bytes]
    text = f"{compiler}: of {len(kernels)} kernels, {', '.join(spilling) or 'none'} spilled"
    yield Verdict(bool(kernels) and not spilling, text)


def dense_layer(decode: ModelStep) -> Iterator[Verdict]:
    """A dispatch may end one layer and begin the next, so a layer is counted from one attention to the next."""
    starts = [at for at, dispatch in enumerate(decode.dispatches) if dispatch.kernel.family == "attention"]
    if len(starts) == decode.layers > 1:
        count = max(end - start for start, end in pairwise(starts))
        text = f"{decode.model}: {count} dispatches a layer, of {MAX_DENSE_LAYER_DISPATCHES}"
        yield Verdict(count <= MAX_DENSE_LAYER_DISPATCHES, text)
    else:
        yield Verdict(False, f"{decode.model}: {len(starts)} dispatches of attention in {decode.layers} layers")


def download(decode: ModelStep) -> Iterator[Verdict]:
    text = f"{decode.model}: {decode.download_bytes} bytes read back, for under {DOWNLOAD_BYTES}"
    yield Verdict(decode.download_bytes < DOWNLOAD_BYTES, text)


def integer_tiles(prefill: ModelStep) -> Iterator[Verdict]:
    def is_quantised_tile(dispatch: Dispatch) -> bool:
        is_quantised = any(weights.type not in FLOAT_TYPES for weights in dispatch.weights if weights)
        return is_quantised and not dispatch.is_matvec and dispatch.kernel.family != "embed"

    tiles = dict.fromkeys(dispatch.kernel for dispatch in prefill.dispatches if is_quantised_tile(dispatch))
    lacking = [tile.name for tile in tiles if not any(name.startswith("IMMA") for name in sass.mma(tile.code))]
    text = f"{prefill.model}: of {len(tiles)} quantised tiles, {', '.join(lacking) or 'none'} without integer MMA"
    yield Verdict(bool(tiles) and not lacking, text)


def attention(prefill: ModelStep) -> Iterator[Verdict]:
    kernels = [kernel for kernel in prefill.kernels if kernel.family.startswith("attention")]
    if shared := [kernel.shared_bytes for kernel in kernels if sass.mma(kernel.code)]:
        text = f"{prefill.model}: attention has MMA in {max(shared)} bytes of shared memory, of {RTX_SHARED_BYTES}"
        yield Verdict(max(shared) <= RTX_SHARED_BYTES, text)
    else:
        yield Verdict(False, f"{prefill.model}: attention has no MMA")
