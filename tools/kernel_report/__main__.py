"""Prints what real compilers make of the kernels, or checks the budgets. It needs no card."""

import argparse
import tempfile
from collections.abc import Iterator
from pathlib import Path

from . import budgets, tables
from .lowered import ARCHITECTURES, ModelStep, lower
from .sass import ReportError

DENSE_MODEL = "llama-8b"
MODELS = [DENSE_MODEL, "qwen3.8-27b", "bolt"]
TYPES = list(budgets.INSTRUCTIONS["int8"])
SUMMARY_TYPES = ["Q4_0", "Q8_0", "Q4_K", "Q6_K", "MXFP4", "NVFP4", "IQ2_XXS"]
PATHS = {"int8": "cuda", "float": "metal"}
# The H100's, and the RTX 4090's, which has the less shared memory.
TYPE_ARCHITECTURE, MODEL_ARCHITECTURE = "sm_90", "sm_89"
PREFILL_TOKENS = 512


class Report:
    def __init__(self, folder: Path, architecture: str | None) -> None:
        self.folder = folder
        self.type_architecture = ARCHITECTURES[architecture or TYPE_ARCHITECTURE]
        self.model_architecture = ARCHITECTURES[architecture or MODEL_ARCHITECTURE]

    def samples(self, path: str, types: list[str]) -> list[ModelStep]:
        return lower(self.folder / path, self.type_architecture, PATHS[path], [1], types)

    def steps(self, api: str, tokens: list[int], models: list[str]) -> list[ModelStep]:
        return lower(self.folder / api, self.model_architecture, api, tokens, models)

    def of_types(self, types: list[str], paths: list[str], with_opcodes: bool) -> Iterator[str]:
        for path in paths:
            title = f"Mat-vecs on the {path} path, for {self.type_architecture.name}"
            yield tables.matvecs(title, self.samples(path, types), with_opcodes)

    def of_models(self, models: list[str], tokens: list[int], with_opcodes: bool) -> Iterator[str]:
        cuda, name = self.steps("cuda", tokens, models), self.model_architecture.name
        for step in cuda:
            yield tables.kernels(f"{step.model}, a step of {step.tokens}, for {name}", step)
            if step.tokens == 1:
                yield tables.matvecs(f"The mat-vecs of {step.model}, for {name}", [step], with_opcodes)
        for step in self.steps("radv", tokens, models):
            yield tables.kernels(f"{step.model}, a step of {step.tokens}, on RADV", step)
        if 1 in tokens:
            yield tables.models("A token on CUDA", [step for step in cuda if step.tokens == 1])

    def summary(self) -> Iterator[str]:
        for path in PATHS:
            title = f"Mat-vecs on the {path} path, for {self.type_architecture.name}"
            yield tables.types(title, self.samples(path, SUMMARY_TYPES))
        yield tables.models("A token on CUDA", self.steps("cuda", [1], MODELS))

    def verdicts(self) -> Iterator[budgets.Verdict]:
        for path in PATHS:
            samples = self.samples(path, TYPES)
            yield from budgets.spills(f"NVRTC, the {path} path", samples)
            for sample in samples:
                yield from budgets.instructions(path, sample)
                yield from budgets.wide_loads(sample) if path == "int8" else ()
        cuda, radv = (self.steps(api, [1, PREFILL_TOKENS], MODELS) for api in ("cuda", "radv"))
        yield from budgets.spills("NVRTC, the models", cuda)
        yield from budgets.spills("RADV, the models", radv)
        for step in cuda:
            if step.tokens == 1:
                yield from budgets.model_instructions(step)
                yield from budgets.wide_loads(step)
                yield from budgets.registers(step)
                yield from budgets.download(step)
                yield from budgets.dense_layer(step) if step.model == DENSE_MODEL else ()
            else:
                yield from budgets.integer_tiles(step)
                yield from budgets.attention(step)


def check(report: Report) -> None:
    failed = 0
    for verdict in report.verdicts():
        print(f"{'ok' if verdict.holds else 'FAILED':6} {verdict.text}", flush=True)
        failed += not verdict.holds
    if failed:
        raise ReportError(f"{failed} budgets are not met")


def counts(text: str) -> list[int]:
    return [int(count) for count in text.split(",")]


def main() -> None:
    parser = argparse.ArgumentParser("tools/kernel-report", description=__doc__)
    mode = parser.add_mutually_exclusive_group()
    names = f"weight types, and the models {', '.join(MODELS)}; by default those, and the types that have budgets"
    mode.add_argument("names", nargs="*", default=MODELS + TYPES, metavar="NAME", help=names)
    mode.add_argument("--check", action="store_true", help="fail unless every budget is met")
    mode.add_argument("--summary", action="store_true", help="print the tables of docs/kernel-budgets.md")
    parser.add_argument("--path", choices=PATHS, help="only this path, for weight types")
    parser.add_argument("--tokens", type=counts, default=[1, PREFILL_TOKENS], metavar="N,N", help="in models' steps")
    architectures = f"by default {TYPE_ARCHITECTURE} for types and {MODEL_ARCHITECTURE} for models"
    parser.add_argument("--arch", choices=ARCHITECTURES, help=architectures)
    parser.add_argument("--opcodes", action="store_true", help="also print each main loop's instructions by opcode")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="for each kernel's WGSL, CUDA C and SASS")
    args = parser.parse_args()

    models = [name for name in args.names if name in MODELS]
    types = [name for name in args.names if name not in MODELS]
    with tempfile.TemporaryDirectory() as scratch:
        report = Report(args.keep or Path(scratch), args.arch)
        try:
            if args.check:
                check(report)
            elif args.summary:
                print(*report.summary(), sep="\n")
            else:
                if types:
                    print(*report.of_types(types, [args.path] if args.path else list(PATHS), args.opcodes), sep="\n")
                if models:
                    print(*report.of_models(models, args.tokens, args.opcodes), sep="\n")
        except ReportError as error:
            parser.exit(1, f"kernel-report: {error}\n")


if __name__ == "__main__":
    main()
