import argparse
import os
import tempfile
from pathlib import Path

from packaging.specifiers import SpecifierSet

from benchmarks.cases import CASES, Bench
from benchmarks.measure import medians
from benchmarks.projects import small_extensions
from hipext.host.cuda_toolkit import find_cuda
from hipext.host.torch_search import find_torch


def _variables(vendor: str) -> dict[str, str]:
    """CUDA uses the system's toolkit, since torch's builder cannot link against NVIDIA's wheels."""
    if vendor == "cuda":
        toolkit = find_cuda(find_torch(None, os.environ, "", SpecifierSet()), os.environ)
        return {"TORCH_CUDA_ARCH_LIST": "9.0", "CUDA_HOME": str(toolkit.root)}
    from tests.rig import rocm, rocm_torch

    return {"PYTORCH_ROCM_ARCH": "gfx942", "ROCM_HOME": str(rocm.toolkit()), "PYTHONPATH": str(rocm_torch.overlay())}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument("--cases", nargs="+", choices=list(CASES), default=list(CASES))
    parser.add_argument("--vendors", nargs="+", choices=["cuda", "rocm"], default=["cuda", "rocm"])
    parser.add_argument("--runs", type=int, default=3)
    arguments = parser.parse_args()
    print("| Case | Vendor | Contender | Wall s | CPU s | Peak GB |\n|---|---|---|---|---|---|")
    for vendor in arguments.vendors:
        with tempfile.TemporaryDirectory(prefix="hipext-bench-") as scratch:
            bench = Bench(Path(scratch), _variables(vendor))
            bench.cold(small_extensions(1).hipext)()  # hipext asks torch for its flags once for each installation.
            for case in arguments.cases:
                for name, cost in medians(arguments.runs, CASES[case](bench)).items():
                    figures = [f"{value:.3g}" if value else "" for value in (cost.wall, cost.cpu, cost.peak_gb)]
                    print(f"| {' | '.join([case, vendor, name, *figures])} |", flush=True)


main()
