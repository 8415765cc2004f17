"""`hipext index`."""

import argparse
from pathlib import Path

from hipext._cli.common import Report
from hipext._wheels.index import write_index


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="DIR", help="a folder of wheels; the pages are written into it")
    parser.add_argument("--base-url", metavar="URL", help="where the wheels are served, if not beside the pages")


def run(arguments: argparse.Namespace) -> Report:
    indexes = write_index(arguments.folder, arguments.base_url)
    return Report(
        {"indexes": indexes}, [f"{arguments.folder / label}: {', '.join(wheels)}" for label, wheels in indexes.items()]
    )
