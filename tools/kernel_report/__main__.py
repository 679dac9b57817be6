"""Prints what real compilers make of the kernels. It needs no card."""

import argparse
import tempfile
from pathlib import Path

from .lowered import ARCHITECTURES, lower
from .sass import ReportError


def main() -> None:
    parser = argparse.ArgumentParser("tools/kernel-report", description=__doc__)
    parser.add_argument("types", nargs="+", metavar="TYPE", help="a weight type")
    parser.add_argument("--path", choices=["int8", "float"], help="only this path")
    parser.add_argument("--arch", choices=ARCHITECTURES, default="sm_90")
    parser.add_argument("--opcodes", action="store_true", help="also print each main loop's instructions by opcode")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="for each kernel's WGSL, CUDA C and SASS")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        try:
            for path in [args.path] if args.path else ["int8", "float"]:
                api = "cuda" if path == "int8" else "metal"
                for step in lower((args.keep or Path(scratch)) / path, ARCHITECTURES[args.arch], api, [1], args.types):
                    for dispatch in step.matvecs():
                        kernel = dispatch.kernel
                        for type, cost in dispatch.costs():
                            print(
                                f"{path} {kernel.name} ({type}): {cost.instructions:.2f} instructions a weight"
                                f" ({cost.all_instructions:.2f} in all), {256 * cost.global_loads:.0f} global and"
                                f" {256 * cost.shared_loads:.0f} shared loads for 256, {cost.wide_share:.0%} wide,"
                                f" {kernel.registers} registers, {kernel.spilled_bytes} spilled"
                            )
                            if args.opcodes:
                                print("   ", ", ".join(f"{op} {count:.2f}" for op, count in cost.opcodes.items()))
        except ReportError as error:
            parser.exit(1, f"kernel-report: {error}\n")


if __name__ == "__main__":
    main()
