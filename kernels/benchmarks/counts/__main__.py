"""Prints registers, spills and main-loop instruction counts of a build's AMD kernels. They are not speeds."""

import argparse
import math
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from code_objects import Instruction, Kernel, kernels_in
from main_loop import main_trip

# Of one trip of the main loop.
_COUNTS = {
    "matrix": r"v_(mfma|wmma)",
    "dot products": r"v_dot2",
    "calls": r"s_swappc",
    "VALU": r"v_(?!mfma|wmma)",
    "16-bit LDS reads": r"ds_(read|load)_[iu]16",
}
_LARGE_REGISTER_FILES = ("gfx1100", "gfx1101", "gfx1151", "gfx1200", "gfx1201")


def _waves_per_simd(kernel: Kernel) -> float:
    """By registers and static LDS. Four SIMDs share the LDS of a compute unit, or of RDNA's workgroup processor."""
    if kernel.target.startswith(("gfx90a", "gfx942", "gfx950", "gfx9-4")):
        registers, granule, most_waves, lds = 512, 8, 8, (160 if kernel.target == "gfx950" else 64) * 1024
    elif kernel.target.startswith("gfx9"):
        registers, granule, most_waves, lds = 256, 4, 10, 64 * 1024
    elif kernel.target in _LARGE_REGISTER_FILES:
        registers, granule, most_waves, lds = 1536, 24, 16, 128 * 1024
    else:
        registers, granule, most_waves, lds = 1024, 16, 16, 128 * 1024
    metadata = kernel.metadata
    allocated = math.ceil(metadata[".vgpr_count"] / granule) * granule
    blocks = lds // max(1, metadata[".group_segment_fixed_size"])
    waves_of_block = metadata[".max_flat_workgroup_size"] / metadata[".wavefront_size"]
    return float(min(most_waves, registers // allocated, blocks * waves_of_block / 4))


def _loads_left_in_flight(instruction: Instruction) -> int | None:
    """For an instruction that waits for loads. They return in order."""
    if instruction.opcode == "s_wait_loadcnt":
        return int(instruction.operands[0], 0)
    if instruction.opcode == "s_wait_loadcnt_dscnt":
        return int(instruction.operands[0], 0) >> 8
    count = re.search(r"vmcnt\((\d+)\)", instruction.operands[0])
    return int(count[1]) if count else None


def _waits_in_turn(trip: list[Instruction]) -> int:
    """The round trips to memory that one trip sits through, one after another. Loads that travel together are one."""
    since_last_wait = 0
    for _ in range(2):  # The first trip starts the loads that the second waits for.
        waits = 0
        for instruction in trip:
            left = _loads_left_in_flight(instruction)
            if instruction.opcode.startswith(("global_load", "flat_load")):
                since_last_wait += 1
            elif left is not None and left < since_last_wait:
                waits, since_last_wait = waits + 1, 0
    return waits


def _row(kernel: Kernel) -> Iterator[object]:
    yield from (kernel.target, f"`{kernel.name}`", kernel.metadata[".vgpr_count"], kernel.metadata[".vgpr_spill_count"])
    yield f"{_waves_per_simd(kernel):g}"
    trip = main_trip(kernel.instructions)
    for pattern in _COUNTS.values():
        yield sum(bool(re.match(pattern, instruction.opcode)) for instruction in trip) if trip else ""
    yield _waits_in_turn(trip) if trip else ""


def main() -> None:
    parser = argparse.ArgumentParser(prog="python kernels/benchmarks/counts", description=__doc__)
    parser.add_argument("build", type=Path, help="a wheel of hipext-kernels for ROCm, or its library")
    parser.add_argument("--targets", nargs="+", default=[], metavar="GFX")
    parser.add_argument("--kernels", type=re.compile, default="", metavar="REGEX", help="those whose name matches")
    parser.add_argument("--no-spills", action="store_true", help="fail if one of them spills a vector register")
    options = parser.parse_args()
    if not options.build.is_file():
        parser.error(f"{options.build} is not a file")
    kernels = [kernel for kernel in kernels_in(options.build, options.targets) if options.kernels.search(kernel.name)]
    if not kernels:
        sys.exit(f"{options.build} holds no such AMD kernels.")

    columns = "target", "kernel", "VGPRs", "spills", "waves a SIMD", *_COUNTS, "waits in turn"
    print("|", " | ".join(columns), "|")
    print("|---" * len(columns) + "|")
    for kernel in sorted(kernels, key=lambda kernel: (kernel.name, kernel.target)):
        print("|", " | ".join(map(str, _row(kernel))), "|")
    spilling = [f"{kernel.name} on {kernel.target}" for kernel in kernels if kernel.metadata[".vgpr_spill_count"]]
    if options.no_spills and spilling:
        sys.exit("These kernels spill registers:\n" + "\n".join(spilling))


main()
