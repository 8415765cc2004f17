"""`hipext repair`."""

import argparse
import os
from pathlib import Path

from hipext._cli.common import Report
from hipext._wheels.repair import PROVIDED_BY_TORCH, repair


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("wheels", nargs="+", type=Path, metavar="WHEEL")
    parser.add_argument(
        "-o", "--out", type=Path, default=Path("wheelhouse"), metavar="DIR", help="where they go (default: wheelhouse)"
    )
    parser.add_argument(
        "--plat", metavar="TAG", help="such as manylinux_2_28_x86_64 (default: the oldest that the binaries allow)"
    )
    parser.add_argument(
        "--exclude", action="append", default=[], metavar="LIBRARY", help="another library not to bundle; may hold *"
    )


def run(arguments: argparse.Namespace) -> Report:
    made = [
        str(repair(wheel, arguments.out, arguments.plat, arguments.exclude, os.environ)) for wheel in arguments.wheels
    ]
    return Report({"wheels": made, "excluded": [*PROVIDED_BY_TORCH, *arguments.exclude]}, made)
