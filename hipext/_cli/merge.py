"""`hipext merge`."""

import argparse
import os
from pathlib import Path

from hipext import _console as console
from hipext._cli.common import Report
from hipext._config.settings import read_source_date
from hipext._wheels.merge.write import merge


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("wheels", nargs="+", type=Path, metavar="WHEEL", help="builds of one version, for one Python")
    parser.add_argument(
        "-o", "--out", type=Path, default=Path("dist"), metavar="DIR", help="where the wheel goes (default: dist)"
    )
    parser.add_argument(
        "--allow-different-flags",
        action="store_true",
        help="accept builds for one backend whose setup.py chose other flags, defines or files for each",
    )


def run(arguments: argparse.Namespace) -> Report:
    source_date = read_source_date(os.environ)
    merged = merge(arguments.wheels, arguments.out, source_date, allow_other_flags=arguments.allow_different_flags)
    for build in merged.builds:
        console.say(f"{build.label}, built for torch {build.torch.version}")
    for notice in merged.notices:
        console.notice(notice)
    labels = [build.label for build in merged.builds]
    return Report({"wheel": str(merged.path), "labels": labels, "notices": merged.notices}, [str(merged.path)])
