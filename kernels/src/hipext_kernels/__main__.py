"""`python -m hipext_kernels`: checks every path of every operator on this machine's GPU.

It prints a report in Markdown, which can be pasted into a bug report as it is.
"""

import argparse
import sys

import torch

from . import _gpu, force_path, last_path, paths
from ._self_check import TOLERANCES, Check, checks

_PLAIN_PYTORCH = "reference", "library"  # A GPU without kernels has these paths too.


def _device(text: str) -> torch.device:
    try:
        return torch.empty(0, device=text).device
    except (RuntimeError, AssertionError) as error:
        raise argparse.ArgumentTypeError(str(error).splitlines()[0]) from None


def _outcome(check: Check, path: str, limit: float) -> tuple[str, str] | None:
    """The worst error and the verdict. None if that path leaves such a call to another."""
    try:
        with force_path(path):
            worst = float(torch.tensor(check.errors()).max())
    except RuntimeError as error:  # One kernel that cannot start must not hide the others.
        return "", "FAILED: " + str(error).partition("\n")[0]
    if last_path(check.operator) != path:
        return None
    return f"{worst:.1e}", "ok" if worst <= limit else "WRONG"


def _print_row(operator: str, dtype: str, path: str, error: str, limit: str, verdict: str) -> None:
    # At once, so that the rows survive a kernel that ends the process.
    print(f"| {operator:30} | {dtype:8} | {path:11} | {error:11} | {limit:5} | {verdict} |", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m hipext_kernels", description=__doc__)
    parser.add_argument("--device", type=_device, default="cuda" if torch.cuda.is_available() else "cpu")
    device = parser.parse_args().device
    print(_gpu.describe(device), end="\n\n")
    _print_row("operator", "dtype", "path", "worst error", "limit", "verdict")
    print("|---|---|---|---|---|---|")
    torch.manual_seed(0)
    failures, checked_a_kernel = 0, False
    for dtype, limit in TOLERANCES.items():
        for check in checks(dtype, device):
            name = f"{check.operator}, {check.case}" if check.case else check.operator
            for path in paths(check.operator, device):
                if outcome := _outcome(check, path, limit):
                    error, verdict = outcome
                    if verdict != "ok":
                        failures += 1
                    checked_a_kernel |= path not in _PLAIN_PYTORCH
                    _print_row(name, str(dtype).removeprefix("torch."), path, error, f"{limit:.0e}", verdict)
    print()
    if failures:
        print(f"{failures} wrong.")
    elif checked_a_kernel:
        print("All outputs and gradients agree with float64.")
    if not checked_a_kernel:
        print("No kernel ran: this checked only plain PyTorch.")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
