"""The NVIDIA GPU that an installed package's kernels were compiled as. Its binaries say so themselves."""

import re
import sys
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path

from hipext._binary.elf import open_elf, symbols
from hipext._errors import HipextError
from hipext._translate.profile import PROFILE

_MARK = re.compile(r"hipext_profile_(\d+)")  # From `compat/profile.h`.


def _binaries(package: str) -> set[Path]:
    """Also those that are modules of their own beside it."""
    folders = getattr(sys.modules.get(package), "__path__", ())
    found = {path for folder in folders for path in Path(folder).rglob("*.so")}
    for distribution in metadata.distributions():
        if package in (distribution.read_text("top_level.txt") or "").split():
            found.update(Path(file.locate()) for file in distribution.files or () if file.suffix == ".so")
    return found


@cache
def compiled_as(package: str) -> tuple[int, int] | None:
    return capability_of(_binaries(package))


def capability_of(binaries: Iterable[Path]) -> tuple[int, int] | None:
    """`None` unless all of those with kernels are in the `cuda` dialect."""
    archs = []
    for path in binaries:
        with suppress(HipextError, OSError), open_elf(path) as elf:
            if elf.get_section_by_name(".hip_fatbin"):
                marks = (_MARK.fullmatch(symbol.name) for symbol in symbols(elf))
                archs.append(next((int(mark[1]) for mark in marks if mark), 0))
    return PROFILE._replace(arch=min(archs)).capability if archs and all(archs) else None
