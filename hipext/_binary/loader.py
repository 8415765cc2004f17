"""Where the dynamic loader would find a library, in a Python that has imported torch."""

import os
import re
import shutil
import sys
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, cached_property
from pathlib import Path

from hipext._binary.elf import SharedLibrary
from hipext._machine.facts import Host
from hipext._system.process import probe

_DEFAULT_FOLDERS = ("/lib64", "/usr/lib64", "/lib", "/usr/lib")


@cache
def _system_libraries() -> dict[str, Path]:
    """The loader's cache, less the 32-bit libraries."""
    ldconfig = shutil.which("ldconfig", path=f"{os.environ.get('PATH', '')}:/sbin:/usr/sbin") or "ldconfig"
    rows = re.findall(r"(?m)^\s+(\S+) \([^)]*64[^)]*\) => (.+)$", probe([ldconfig, "-p"]).stdout)
    return {name: Path(path) for name, path in reversed(rows)}


def rpath_folders(rpath: Iterable[str], origins: Sequence[Path]) -> list[Path]:
    entries = [entry.replace("${ORIGIN}", "$ORIGIN") for entry in rpath]
    return [Path(entry.replace("$ORIGIN", str(origin))) for entry in entries for origin in origins]


class Loader:
    def __init__(self, host: Host) -> None:
        self._host = host
        self.library = cache(SharedLibrary)
        self.python = self.library(Path(sys.executable).resolve())

    @cached_property
    def _always_searched(self) -> list[Path]:
        variable = [Path(entry) for entry in self._host.environ.get("LD_LIBRARY_PATH", "").split(":") if entry]
        return variable + rpath_folders(self.python.needs[1], [self.python.path.parent])

    @cached_property
    def torch_libraries(self) -> list[SharedLibrary]:
        folder = self._host.torch.folder / "lib"
        return [self.library(path) for path in sorted([*folder.glob("libc10*.so"), *folder.glob("libtorch*.so")])]

    def _find(self, name: str, folders: Iterable[Path]) -> SharedLibrary | None:
        places = [folder / name for folder in (*folders, *self._always_searched)]
        if not (path := next(filter(os.path.isfile, places), None)):
            defaults = (Path(folder, name) for folder in _DEFAULT_FOLDERS)
            path = _system_libraries().get(name) or next(filter(os.path.isfile, defaults), None)
        return self.library(path) if path else None

    def find(self, name: str, rpath: Iterable[Path]) -> SharedLibrary | None:
        """`rpath` is that of the library that asks. What torch has loaded is found wherever it lies."""
        torch_folder = self._host.torch.folder / "lib"
        if found := self._find(name, [*rpath, torch_folder]):
            return found
        # A ROCm torch bundles `libamdhip64.so`, which answers to its versioned name once loaded.
        if (unversioned := torch_folder / f"{name.partition('.so')[0]}.so").is_file():
            return self.library(unversioned)
        toolkit = self._host.toolkit.library_dirs if self._host.toolkit else ()
        in_wheels = [folder / name for folder in self._host.wheel_folders("lib")]
        is_runtime = name.startswith(("libcudart.", "libamdhip64."))
        in_toolkit = [folder / name for folder in toolkit if is_runtime]
        if path := next(filter(os.path.isfile, in_wheels + in_toolkit), None):
            return self.library(path)
        return next((one for one in self.with_dependencies(self.torch_libraries) if one.path.name == name), None)

    def with_dependencies(self, libraries: Iterable[SharedLibrary]) -> Iterator[SharedLibrary]:
        """Breadth first, as the loader searches for a symbol."""
        queue = list(libraries)
        names = {library.path.name for library in queue}
        for library in queue:
            yield library
            needed, rpath = library.needs
            folders = [*rpath_folders(rpath, [library.path.parent]), *self._host.wheel_folders("lib")]
            new = [name for name in needed if name not in names]
            names.update(new)
            queue += filter(None, (self._find(name, folders) for name in new))
