"""Whether a binary, or a whole wheel, would load on this machine."""

import ctypes
import os
import platform
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from packaging.tags import sys_tags
from packaging.utils import parse_wheel_filename

from hipext._archs.target import join
from hipext._host.facts import Host
from hipext._host.torch_install import Torch, release_of
from hipext._wheels.binary import Binary, provided_versions
from hipext._wheels.contents import Contents
from hipext._wheels.guard_file import torch_mismatch
from hipext._wheels.linkage import unresolved


def version_text(numbers: tuple[int, ...]) -> str:
    return ".".join(map(str, numbers))


def loaded_libstdcxx() -> Path | None:
    ctypes.CDLL("libstdc++.so.6")
    loaded = re.search(rb"/.*/libstdc\+\+\.so[\d.]*$", Path("/proc/self/maps").read_bytes(), re.MULTILINE)
    return Path(os.fsdecode(loaded[0])) if loaded else None


@cache
def system_versions() -> dict[str, tuple[int, ...]]:
    """Of the C and C++ libraries that this Python loads."""
    versions: dict[str, tuple[int, ...]] = {}
    with suppress(OSError, ValueError):
        glibc = (os.confstr("CS_GNU_LIBC_VERSION") or "").removeprefix("glibc ")
        versions["GLIBC"] = tuple(map(int, glibc.split(".")[:2]))
        if loaded := loaded_libstdcxx():
            versions |= provided_versions(loaded)
    return versions


def load_problems(binary: Binary, torch: Torch | None) -> Iterator[str]:
    if binary.machine != platform.machine().lower():
        yield f"it is for {binary.machine}, and this machine is {platform.machine()}"
    for name, needed in binary.versions.items():
        if needed > (here := system_versions().get(name, needed)):
            yield f"it needs {name.lower()} {version_text(needed)}, and this machine has {version_text(here)}"
    if torch and binary.cxx11_abi not in (None, torch.cxx11_abi):
        yield f"its C++ ABI is the {'new' if binary.cxx11_abi else 'old'} one, and that of torch {torch.version} is not"


def wheel_problems(contents: Contents, host: Host | None) -> Iterator[str]:
    if parse_wheel_filename(str(contents.name))[3].isdisjoint(sys_tags()):
        yield f"this Python does not take wheels tagged {contents.name.tags}"
    for file, binary in contents.binaries.items():
        yield from (f"{file}: {problem}" for problem in load_problems(binary, host.torch if host else None))
    if not host:
        if any(binary.torch_symbols for binary in contents.binaries.values()):
            yield "no torch was found"
        return
    if contents.backends and host.torch.backend not in contents.backends:
        yield f"it is for {join(sorted(contents.backends))}, and torch {host.torch.version} is for {host.torch.backend}"
    elif contents.manifest and (problem := torch_mismatch(contents.manifest, host.torch)):
        yield problem
    else:
        bundled = {name for binary in contents.binaries.values() for name in binary.libraries}
        for file, binary in contents.binaries.items():
            path = contents.folder / file
            # A library that the wheel bundles is loaded for one of its modules, which may supply its symbols.
            if binary.initialisers or path.name not in bundled:
                yield from (f"{file} {one.text}" for one in unresolved(path, binary, host, [path.parent]))
    targets = [target for binary in contents.binaries.values() for target in binary.targets.get(host.backend, ())]
    if targets:
        toolkit = contents.manifest and contents.manifest.toolkit
        release = release_of(toolkit.version if toolkit else host.toolkit_version)
        if host.gpus and not any(target.runs_on(gpu, release) for target in targets for gpu in host.gpus):
            yield f"it has no code for this machine's GPU ({join(host.gpus)})"
