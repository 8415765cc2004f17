"""`hipext clean`."""

import argparse
import os
from contextlib import suppress
from pathlib import Path

from hipext._cli.common import Report, add_settings, open_project
from hipext._host.cache import cache_folder
from hipext._host.pruning import entries_in, remove, size_of, size_text
from hipext._jit.store import jit_folder


def add_arguments(parser: argparse.ArgumentParser) -> None:
    about = "a project whose build folders to remove, in place of the cache"
    parser.add_argument("folder", nargs="?", type=Path, metavar="DIR", help=about)
    add_settings(parser, ["build-dir"])


def _remove_the_rest(cache: Path, busy: list[Path]) -> None:
    """Everything in the cache is hipext's. Small answers lie there as plain files."""
    for parent, children, names in os.walk(cache):
        children[:] = [name for name in children if Path(parent, name) not in busy]
        for name in names:
            with suppress(OSError):
                os.unlink(os.path.join(parent, name))


def run(arguments: argparse.Namespace) -> Report:
    cache = cache_folder()
    places = [open_project(arguments).tree.build_base] if arguments.folder else [cache, jit_folder(None)]
    places = [place for place in places if cache not in place.parents or arguments.folder]
    before = sum(map(size_of, places))
    busy = [folder for place in places for folder in entries_in(place) if not remove(folder)]
    if not arguments.folder:
        _remove_the_rest(cache, busy)
    freed = max(0, before - sum(map(size_of, places)))
    lines = [f"Freed {size_text(freed)} in {' and '.join(map(str, places))}."]
    lines += [f"{folder} is in use, and stays." for folder in busy]
    return Report({"folders": list(map(str, places)), "freed": freed, "in_use": list(map(str, busy))}, lines)
