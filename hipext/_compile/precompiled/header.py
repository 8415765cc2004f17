"""Finding or making the precompiled header for one pass of one compile: the host's, or a GPU target's."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from hipext._cache.entries import entry, turn
from hipext._compile.helper.files import RefusedError
from hipext._compile.precompiled.invocation import HOST, Invocation, macro_name
from hipext._compile.precompiled.scan import TEXT, HeaderScan, run_compiler, scan_headers, write_text
from hipext._system.files import load_checked, replacing, save_checked
from hipext._system.fingerprints import Fingerprint, fingerprint_of

# torch's headers mention these, so they are tried first. The scan finds any other.
_USUAL_MACROS = ("_", "NDEBUG", "USE_ROCM", "HIPBLAS_V2", "HIP_ENABLE_", "TORCH_API_", "TORCH_HIP_", "PYBIND11_")
_CLANG_EMITS = ("-fsyntax-only", "-fpch-instantiate-templates", "-Xclang", "-fno-pch-timestamp", "-Xclang", "-emit-pch")
# With C++20's modules on, clang merges a precompiled header's declarations of one name and type, and clang 19 takes a
# `__host__` and a `__device__` overload for one. This defines no macro, and a file that imports is compiled plainly.
NO_MODULES = "-fno-cxx-modules"


@dataclass(frozen=True)
class Header:
    invocation: Invocation
    command: list[str]
    scan: HeaderScan
    folder: Path
    """It has the build folder's links to torch and the toolkit, so that the same command runs in it."""

    @property
    def path(self) -> Path:
        return self.folder / f"{TEXT}.{'gch' if self.invocation.compiler == 'gcc' else 'pch'}"

    def is_whole(self) -> bool:
        known = load_checked(self.folder / "fingerprint")
        if not known or (now := fingerprint_of(str(self.path), Fingerprint(*known))).digest != known[0]:
            return False
        if list(now) != known:  # Now that it has a lasting stamp, it need not be read again.
            save_checked(self.folder / "fingerprint", now)
        return True

    def _make(self) -> None:
        for name in filter(os.path.islink, os.listdir()):
            (self.folder / name).unlink(missing_ok=True)
            if not name.startswith((".source", ".staged", ".folder")):
                (self.folder / name).symlink_to(os.readlink(name))
        for leftover in self.folder.glob(".*.part"):
            leftover.unlink()
        with replacing(self.path) as temporary:
            if self.invocation.compiler == "gcc":
                # Without `-c`, a stray `-lgomp` among the flags would make it link.
                run_compiler([*self.command, "-c", TEXT, "-o", temporary], self.folder)
            else:
                run_compiler([*self.command, *_CLANG_EMITS, "-Xclang", "-o", "-Xclang", temporary, TEXT], self.folder)
            if not self.scan.is_current():
                raise RefusedError("a header was edited meanwhile")
        save_checked(self.folder / "fingerprint", fingerprint_of(str(self.path)))

    def provide(self, *, wait: bool) -> bool:
        """Whether it had to be made. Raises `TimeoutError` if another process is at it and this one does not wait."""
        with turn(self.folder, wait=wait):
            write_text(self.folder, self.invocation.headers)
            if self.is_whole():
                return False
            self._make()
            return True


def _command(invocation: Invocation, target: str) -> list[str]:
    if invocation.compiler != "hip":
        return [*invocation.command, "-x", "c++-header" if invocation.compiler == "gcc" else "c++"]
    side = ["--offload-host-only"] if target == HOST else ["--offload-device-only", f"--offload-arch={target}"]
    return [*invocation.command, "-Xclang", NO_MODULES, *side]


def _reachable(invocation: Invocation, names: Iterable[str]) -> set[str]:
    """To mention a macro is to mention those in its value, as with `-D_FORTIFY_SOURCE=MY_LEVEL`."""
    reached, size = set(names), 0
    while size < (size := len(reached)):
        reached.update(*(re.findall(r"\w+", flag[2:]) for flag in invocation.macros if macro_name(flag) in reached))
    return reached


def _refuse_another_meaning(invocation: Invocation, scan: HeaderScan) -> None:
    defined_early = set(invocation.defined) & _reachable(invocation, scan.names)
    tested_early = set(invocation.tested).intersection(scan.macros)
    if clash := defined_early | tested_early:
        raise RefusedError(f"the file uses {min(clash)} before the headers, which use it too")
    tops = {folder: set(os.listdir(folder)) for folder in invocation.folders if os.path.isdir(folder)}
    for folder, entries in tops.items():
        for name in scan.included:
            if name.partition("/")[0] in entries and os.path.isfile(os.path.join(folder, name)):
                raise RefusedError(f"the project has its own {name}")


@contextmanager
def header_for(invocation: Invocation, target: str) -> Iterator[Header]:
    """Its folder is held against removal, and is named for all that went into it, so it is never out of date."""
    names = set(map(macro_name, invocation.macros))
    mentioned = names & _reachable(invocation, (name for name in names if name.startswith(_USUAL_MACROS)))
    while True:  # A macro can bring in more headers, which mention more macros.
        command = _command(invocation, target) + [flag for flag in invocation.macros if macro_name(flag) in mentioned]
        scan = scan_headers(command, invocation.headers, invocation.identity, Path(invocation.cache))
        if not (more := (names & _reachable(invocation, scan.names)) - mentioned):
            break
        mentioned |= more
    _refuse_another_meaning(invocation, scan)
    tops = {name.removeprefix("./").partition("/")[0] for name in scan.files}
    links = {name: os.readlink(name) for name in tops if os.path.islink(name)}
    key = [invocation.identity, command, invocation.headers, scan.digest, links]
    with entry(Path(invocation.cache), "precompiled-header", key) as folder:
        yield Header(invocation, command, scan, folder)
