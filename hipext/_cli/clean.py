"""`hipext clean`."""

import argparse
from pathlib import Path

from hipext._cache import cache_folder
from hipext._cache.pruning import entries_in, remove, size_of, size_text
from hipext._cli.common import Report, add_settings, open_project
from hipext._jit.store import jit_folder


def add_arguments(parser: argparse.ArgumentParser) -> None:
    about = "a project whose build folders to remove, in place of the cache"
    parser.add_argument("folder", nargs="?", type=Path, metavar="DIR", help=about)
    add_settings(parser, ["build-dir"])


def run(arguments: argparse.Namespace) -> Report:
    if arguments.folder:
        places = [open_project(arguments).tree.build_base]
    else:
        places = list(dict.fromkeys([cache_folder(), jit_folder(None)]))
    freed, busy = 0, []
    for place in places:
        for folder in entries_in(place):
            size = size_of(folder)
            if remove(folder):
                freed += size
            else:
                busy.append(folder)
    lines = [f"Freed {size_text(freed)} in {' and '.join(map(str, places))}."]
    lines += [f"{folder} is in use, and stays." for folder in busy]
    return Report({"folders": list(map(str, places)), "freed": freed, "in_use": list(map(str, busy))}, lines)
