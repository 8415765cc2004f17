"""`hipext enable`."""

import argparse
import sys

from hipext._cli.common import Report
from hipext._owner.shim.enabling import enable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "It writes one .pth file. pip then keeps your torch too: run `hipext disable` before you change that."
    )


def run(arguments: argparse.Namespace) -> Report:
    path = enable()
    lines = [
        f"Each Python of {sys.prefix} that starts from now on is under `hipext run`, through {path}.",
        "Restart a running notebook's kernel. `hipext disable` undoes it.",
    ]
    return Report({"file": str(path)}, lines)
