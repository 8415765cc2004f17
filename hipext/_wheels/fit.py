"""Whether a binary would load on this machine."""

import ctypes
import os
import platform
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from hipext._host.torch_install import Torch
from hipext._wheels.binary import Binary, provided_versions


def version_text(numbers: tuple[int, ...]) -> str:
    return ".".join(map(str, numbers))


@cache
def system_versions() -> dict[str, tuple[int, ...]]:
    """Of the C and C++ libraries that this Python loads."""
    versions: dict[str, tuple[int, ...]] = {}
    with suppress(OSError, ValueError):
        glibc = (os.confstr("CS_GNU_LIBC_VERSION") or "").removeprefix("glibc ")
        versions["GLIBC"] = tuple(map(int, glibc.split(".")[:2]))
        ctypes.CDLL("libstdc++.so.6")
        if loaded := re.search(rb"/.*/libstdc\+\+\.so[\d.]*$", Path("/proc/self/maps").read_bytes(), re.MULTILINE):
            versions |= provided_versions(Path(os.fsdecode(loaded[0])))
    return versions


def load_problems(binary: Binary, torch: Torch | None) -> Iterator[str]:
    if binary.machine != platform.machine().lower():
        yield f"it is for {binary.machine}, and this machine is {platform.machine()}"
    for name, needed in binary.versions.items():
        if needed > (here := system_versions().get(name, needed)):
            yield f"it needs {name.lower()} {version_text(needed)}, and this machine has {version_text(here)}"
    if torch and binary.cxx11_abi not in (None, torch.cxx11_abi):
        yield f"its C++ ABI is the {'new' if binary.cxx11_abi else 'old'} one, and that of torch {torch.version} is not"
