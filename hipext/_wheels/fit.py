"""Whether a binary, or a whole wheel, would load on this machine."""

import ctypes
import os
import platform
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from packaging.tags import sys_tags
from packaging.utils import parse_wheel_filename

from hipext._archs.parse import VENDORS
from hipext._archs.target import Target, join, served_gpus
from hipext._binary.linkage import unresolved
from hipext._binary.summary import Binary, provided_versions
from hipext._machine.facts import Host
from hipext._machine.torch_install import Torch, release_of
from hipext._wheels.builds import is_merged
from hipext._wheels.contents import Contents
from hipext._wheels.guard_file import NoBuild, chosen_build, torch_mismatch
from hipext._wheels.manifest import Manifest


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


def lacking_versions(binary: Binary) -> Iterator[tuple[str, str, str]]:
    """Each of `GLIBC`, `GLIBCXX` and `CXXABI` that is too old here, with the version needed and the one present."""
    for name, needed in binary.versions.items():
        if needed > (here := system_versions().get(name, needed)):
            yield name, version_text(needed), version_text(here)


def load_problems(binary: Binary, torch: Torch | None) -> Iterator[str]:
    if binary.machine != platform.machine().lower():
        yield f"it is for {binary.machine}, and this machine is {platform.machine()}"
    for name, needed, here in lacking_versions(binary):
        yield f"it needs {name.lower()} {needed}, and this machine has {here}"
    if torch and binary.cxx11_abi not in (None, torch.cxx11_abi):
        yield f"its C++ ABI is the {'new' if binary.cxx11_abi else 'old'} one, and that of torch {torch.version} is not"


@dataclass(frozen=True)
class Fit:
    """What a wheel's tables say against this torch and these GPUs."""

    other_vendor: str = ""
    other_torch: str = ""
    unserved: tuple[Target, ...] = ()
    """The GPUs that none of its code runs on. Empty for a wheel with no GPU code."""

    @property
    def problem(self) -> str:
        no_code = f"it has no code for {join(self.unserved)}" if self.unserved else ""
        return self.other_vendor or self.other_torch or no_code


def build_in_use(contents: Contents, host: Host | None) -> Contents | NoBuild:
    """Of a merged wheel, the build that an import would choose here, or why there is none."""
    if not is_merged(contents.builds):
        return contents
    if not host:
        return NoBuild("no torch was found")
    chosen = chosen_build([build.manifest for build in contents.builds], host.torch)
    return chosen if isinstance(chosen, NoBuild) else contents.only(contents.builds[chosen])


def unserved_gpus(
    gpus: Sequence[Target], targets: Sequence[Target], manifest: Manifest | None, host: Host
) -> tuple[Target, ...]:
    """A wheel that does not name its toolkit is taken to be built by this machine's."""
    toolkit = release_of(manifest.toolkit.version if manifest and manifest.toolkit else host.toolkit_version)
    return tuple(gpu for gpu in gpus if not served_gpus([gpu], targets, toolkit))


def judge_fit(contents: Contents, host: Host, gpus: Sequence[Target]) -> Fit:
    torch, manifest = host.torch, contents.manifest
    if contents.backends and torch.backend not in contents.backends:
        vendors = join(VENDORS[name].title for name in sorted(contents.backends))
        return Fit(other_vendor=f"it is for {vendors}, and torch is {torch.version}")
    targets = [target for binary in contents.binaries.values() for target in binary.targets.get(host.backend, ())]
    unserved = unserved_gpus(gpus, targets, manifest, host) if targets else ()
    return Fit(other_torch=(manifest and torch_mismatch(manifest, torch)) or "", unserved=unserved)


def wheel_problems(contents: Contents, host: Host | None) -> Iterator[str]:
    """Why it would not load on this machine. None of its code is run."""
    if parse_wheel_filename(str(contents.name))[3].isdisjoint(sys_tags()):
        yield f"this Python does not take wheels tagged {contents.name.tags}"
    for file, binary in contents.binaries.items():
        yield from (f"{file}: {problem}" for problem in load_problems(binary, host.torch if host else None))
    if not host:
        if any(binary.torch_symbols for binary in contents.binaries.values()):
            yield "no torch was found"
        return
    has_gpu_code = any(host.backend in binary.targets for binary in contents.binaries.values())
    fit = judge_fit(contents, host, host.gpus if has_gpu_code else ())
    if fit.other_vendor or fit.other_torch:
        yield fit.problem
    else:
        bundled = {name for binary in contents.binaries.values() for name in binary.libraries}
        for file, binary in contents.binaries.items():
            path = contents.folder / file
            # A library that the wheel bundles is loaded for one of its modules, which may supply its symbols.
            if binary.initialisers or path.name not in bundled:
                yield from (f"{file} {one.text}" for one in unresolved(path, binary, host, [path.parent]))
    if fit.unserved and fit.unserved == host.gpus:
        yield f"it has no code for this machine's GPU ({join(host.gpus)})"
