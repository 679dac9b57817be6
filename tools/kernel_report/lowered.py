"""The steps and compiled kernels that the `lower_models` example gives."""

import json
import subprocess
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from . import matvec, sass
from .integers import WORD
from .sass import ReportError
from .trace import Launch, buffer_address

REGISTERS_PER_SM = 1 << 16
# A warp's registers come in units of this many, from one of an SM's four partitions.
REGISTER_UNIT = 256
PARTITIONS = 4
# The driver's part of each workgroup's shared memory, from sm_80 on.
RESERVED_SHARED_BYTES = 1024


@dataclass(frozen=True)
class Architecture:
    """The limits are an SM's."""

    name: str
    parameters_at: int
    """In constant bank 0."""
    warps: int
    blocks: int
    shared_kib: int


ARCHITECTURES = {
    architecture.name: architecture
    for architecture in (
        Architecture("sm_80", 0x160, warps=64, blocks=32, shared_kib=164),
        Architecture("sm_86", 0x160, warps=48, blocks=16, shared_kib=100),
        Architecture("sm_89", 0x160, warps=48, blocks=24, shared_kib=100),
        Architecture("sm_90", 0x210, warps=64, blocks=32, shared_kib=228),
    )
}


@dataclass(frozen=True)
class Kernel:
    architecture: Architecture | None
    """None for RADV."""
    name: str
    stem: str
    shared_bytes: int
    registers: int
    spilled_bytes: int
    """With arrays on the stack. Both this and the registers are a thread's."""
    threads: int = 0

    @staticmethod
    def of_radv(name: str, stem: str, statistics: dict[str, int]) -> "Kernel":
        spilled = 4 * (statistics["Spilled VGPRs"] + statistics["Spilled SGPRs"]) or statistics["Scratch size"]
        return Kernel(None, name, stem, statistics["LDS size"], statistics["VGPRs"], spilled)

    @property
    def family(self) -> str:
        return self.name.split()[0]

    @cached_property
    def code(self) -> list[sass.Instruction]:
        listing = subprocess.run(["nvdisasm", "-c", f"{self.stem}.cubin"], capture_output=True, text=True)
        if listing.returncode:
            raise ReportError(f"nvdisasm failed on {self.name}: {listing.stderr}")
        Path(f"{self.stem}.sass").write_text(listing.stdout)
        return sass.parse(listing.stdout)

    @property
    def occupancy(self) -> float:
        """The share of an SM's warps that it can fill."""
        assert self.architecture
        limits, warps = self.architecture, -(-self.threads // matvec.WARP)
        units = -(-self.registers * matvec.WARP // REGISTER_UNIT)
        by_registers = REGISTERS_PER_SM // PARTITIONS // (units * REGISTER_UNIT) * PARTITIONS
        by_memory = (limits.shared_kib << 10) // (self.shared_bytes + RESERVED_SHARED_BYTES)
        return min(min(limits.warps, by_registers) // warps, by_memory, limits.blocks) * warps / limits.warps


@dataclass(frozen=True)
class Weights:
    type: str
    values: int
    bytes: int


@dataclass(frozen=True)
class Dispatch:
    kernel: Kernel
    args: list[int]
    grid: list[int]
    weights: list[Weights | None]
    """For each buffer."""
    is_in_layer: bool

    @property
    def is_matvec(self) -> bool:
        return self.kernel.family.startswith("matvec")

    @property
    def weight_bytes(self) -> int:
        """What a mat-vec reads. Its grid has a row for each chosen expert."""
        return self.grid[1] * sum(weights.bytes for weights in self.weights if weights) if self.is_matvec else 0

    @cached_property
    def costs(self) -> list[tuple[str, matvec.Cost]]:
        """A mat-vec's, for one token, with the type of the matrices that each is for."""
        assert self.kernel.architecture
        pointers = [buffer_address(index) for index in range(len(self.weights))]
        words = self.args + [half for pointer in pointers for half in (pointer & WORD, pointer >> 32)]
        constants = {self.kernel.architecture.parameters_at + 4 * index: word for index, word in enumerate(words)}
        bound = {index: weights for index, weights in enumerate(self.weights) if weights}
        # The metadata begins with the counts of tokens and of outputs.
        launch = Launch(constants, frozenset(bound), {pointers[0]: 1, pointers[0] + 4: 1})
        values = {index: weights.values for index, weights in bound.items()}
        try:
            costs = matvec.costs(self.kernel.code, launch, self.grid[0], self.kernel.threads, values)
        except ReportError as error:
            raise ReportError(f"{self.kernel.stem}.sass: {error}") from error
        return [("+".join(sorted({bound[index].type for index in key})), cost) for key, cost in costs.items()]


@dataclass(frozen=True)
class ModelStep:
    model: str
    layers: int
    tokens: int
    dispatches: list[Dispatch]
    download_bytes: int

    @property
    def dispatches_per_layer(self) -> float:
        return sum(dispatch.is_in_layer for dispatch in self.dispatches) / self.layers

    @property
    def kernels(self) -> list[Kernel]:
        return list(dict.fromkeys(dispatch.kernel for dispatch in self.dispatches))

    def matvecs(self) -> list[Dispatch]:
        """The first dispatch of each distinct kernel."""
        return list({it.kernel: it for it in reversed(self.dispatches) if it.is_matvec}.values())[::-1]


def lower(folder: Path, architecture: Architecture, api: str, tokens: list[int], models: list[str]) -> list[ModelStep]:
    folder.mkdir(parents=True, exist_ok=True)
    command = ["lower_models", str(folder), api, architecture.name, ",".join(map(str, tokens)), *models]
    process = subprocess.run(command, stdout=subprocess.PIPE)
    if process.returncode:
        raise ReportError("the models were not lowered")
    output = json.loads(process.stdout)
    kernels = [
        Kernel.of_radv(it["name"], it["stem"], it["figures"])
        if api == "radv"
        else Kernel(architecture, it["name"], it["stem"], **it["figures"])
        for it in output["kernels"]
    ]

    def dispatch(fields: dict[str, Any]) -> Dispatch:
        weights = [bound and Weights(**bound) for bound in fields["weights"]]
        return Dispatch(kernels[fields["kernel"]], fields["args"], fields["grid"], weights, fields["is_in_layer"])

    return [ModelStep(**step | {"dispatches": list(map(dispatch, step["dispatches"]))}) for step in output["steps"]]
