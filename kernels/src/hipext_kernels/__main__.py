"""`python -m hipext_kernels`: checks every path of every operator on this machine's GPU."""

import argparse
import sys

import torch

from . import force_path, last_path, paths
from ._self_check import TOLERANCES, checks


def _device(text: str) -> torch.device:
    try:
        return torch.empty(0, device=text).device
    except (RuntimeError, AssertionError) as error:
        raise argparse.ArgumentTypeError(str(error).splitlines()[0]) from None


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m hipext_kernels", description=__doc__)
    parser.add_argument("--device", type=_device, default="cuda" if torch.cuda.is_available() else "cpu")
    device = parser.parse_args().device
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else "no GPU"
    print(f"torch {torch.__version__} on {device} ({name})\n")
    print(f"{'operator':22}{'dtype':10}{'path':13}{'worst error':13}limit")
    torch.manual_seed(0)
    failures = 0
    for dtype, limit in TOLERANCES.items():
        for check in checks(dtype, device):
            for path in paths(check.operator, device):
                with force_path(path):
                    worst = float(torch.tensor(check.errors()).max())
                if last_path(check.operator) == path:
                    failures += not worst <= limit
                    row = (
                        f"{check.operator:22}{str(dtype).removeprefix('torch.'):10}{path:13}{worst:<13.1e}{limit:<7.0e}"
                    )
                    print(row, "ok" if worst <= limit else "WRONG", flush=True)
    print(f"\n{failures} wrong." if failures else "\nAll outputs and gradients agree with float64.")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
