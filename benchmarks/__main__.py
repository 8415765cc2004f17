import argparse
import math
import os
import tempfile
from contextlib import ExitStack
from dataclasses import astuple
from pathlib import Path

from packaging.specifiers import SpecifierSet

from benchmarks.cases import CASES, Bench
from benchmarks.machines import UnavailableError
from benchmarks.measure import medians
from benchmarks.packages import PACKAGES
from hipext._machine.cuda_toolkit import find_cuda
from hipext._machine.torch_search import find_torch

_ALL = PACKAGES | CASES


def _environment(vendor: str) -> tuple[Path, dict[str, str]]:
    """CUDA uses the system's toolkit, since torch's builder cannot link against NVIDIA's wheels."""
    if vendor == "cuda":
        torch = find_torch(None, os.environ, "", SpecifierSet())
        return torch.folder, {"TORCH_CUDA_ARCH_LIST": "9.0", "CUDA_HOME": str(find_cuda(torch, os.environ).root)}
    from tests.rig import rocm, rocm_torch

    overlay = rocm_torch.overlay()
    return overlay / "torch", {
        "PYTORCH_ROCM_ARCH": "gfx942",
        "ROCM_HOME": str(rocm.toolkit()),
        "PYTHONPATH": str(overlay),
    }


def _rows(case: str, vendor: str, runs: int) -> list[list[str]]:
    with ExitStack() as cleanup:
        torch, variables = _environment(vendor)
        scratch = cleanup.enter_context(tempfile.TemporaryDirectory(prefix="hipext-bench-"))
        bench = Bench(Path(scratch), vendor, torch, variables, cleanup)
        try:
            costs = medians(runs, _ALL[case](bench))
        except UnavailableError as error:
            return [[f"skipped: {error}", "", "", ""]]
    return [[name, *map(_figure, astuple(cost))] for name, cost in costs.items()]


def _figure(value: float) -> str:
    return "killed" if math.isinf(value) else f"{value:.3g}" if value else ""


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument("--cases", nargs="+", choices=list(_ALL), default=list(_ALL))
    parser.add_argument("--vendors", nargs="+", choices=["cuda", "rocm"], default=["cuda", "rocm"])
    parser.add_argument("--runs", type=int, default=3)
    arguments = parser.parse_args()
    print("| Case | Vendor | Contender | Wall s | CPU s | Peak GB |\n|---|---|---|---|---|---|")
    for vendor in arguments.vendors:
        for case in arguments.cases:
            for row in _rows(case, vendor, arguments.runs):
                print(f"| {' | '.join([case, vendor, *row])} |", flush=True)


main()
