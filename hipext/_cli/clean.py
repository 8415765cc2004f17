"""`hipext clean`."""

import argparse
import os
from collections.abc import Iterator
from pathlib import Path

from hipext._archs.target import join_some
from hipext._cache import cache_folder
from hipext._cache.pruning import entries_in, remove, size_of, size_text
from hipext._cli.common import Report, add_settings, open_project
from hipext._jit.store import jit_folder

_DEEPEST = 3  # A folder for the Python and torch, one for the extension, and one of the package's own.


def add_arguments(parser: argparse.ArgumentParser) -> None:
    about = "a project whose build folders to remove, in place of the cache"
    parser.add_argument("folder", nargs="?", type=Path, metavar="DIR", help=about)
    add_settings(parser, ["build-dir"])


def _within_torchs_folders() -> Iterator[Path]:
    """Under `hipext run`, a JIT build lies where torch or the package would have put it."""
    chosen = os.environ.get("HIPEXT_BUILD_DIR") or os.environ.get("TORCH_EXTENSIONS_DIR")
    root = Path(os.path.expanduser(chosen)) if chosen else cache_folder().with_name("torch_extensions")
    for depth in range(1, _DEEPEST + 1):
        yield from filter(entries_in, sorted(root.absolute().glob("*/" * depth + "hipext")))


def run(arguments: argparse.Namespace) -> Report:
    if arguments.folder:
        places = [open_project(arguments).tree.build_base]
    else:
        places = list(dict.fromkeys([cache_folder(), jit_folder(None), *_within_torchs_folders()]))
    freed, busy = 0, []
    for place in places:
        for folder in entries_in(place):
            size = size_of(folder)
            if remove(folder):
                freed += size
            else:
                busy.append(folder)
    lines = [f"Freed {size_text(freed)} in {join_some(list(map(str, places)))}."]
    lines += [f"{folder} is in use, and stays." for folder in busy]
    return Report({"folders": list(map(str, places)), "freed": freed, "in_use": list(map(str, busy))}, lines)
