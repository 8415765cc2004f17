"""`hipext build`."""

import argparse
from dataclasses import asdict
from pathlib import Path

from hipext._cli.common import Report, add_folder, add_settings, open_project
from hipext._config.settings import RELEASE_DEFAULTS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_folder(parser)
    parser.add_argument(
        "-o", "--out", type=Path, metavar="DIR", help="where the wheel goes (default: the project's dist)"
    )
    add_settings(parser)


def run(arguments: argparse.Namespace) -> Report:
    from hipext._setup.artifacts import write_wheel

    checkout = open_project(arguments, RELEASE_DEFAULTS)
    wheel = write_wheel(checkout, (arguments.out or checkout.root / "dist").absolute(), {"quiet": "1"})
    return Report({"wheel": str(wheel.path), "notices": wheel.notices, **asdict(wheel.manifest)}, [str(wheel.path)])
