"""A vendor's device compiler, with its headers and libraries."""

import glob
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from hipext._archs.target import Release
from hipext._errors import HipextError
from hipext._machine.torch_install import release_of


class ToolkitError(HipextError):
    """No usable toolkit. `wheels` are the requirements that would supply one."""

    def __init__(self, message: str, wheels: tuple[str, ...] = ()) -> None:
        super().__init__(message)
        self.wheels = wheels


@dataclass(frozen=True, kw_only=True)
class Toolkit:
    root: Path
    compiler: Path
    version: str
    """CUDA's or ROCm's."""
    identity: str
    """The compiler's own account of its version, wherever it is installed."""
    origin: str
    accepted: frozenset[str]
    """The targets that the compiler knows, by its own names."""
    include_dirs: tuple[Path, ...]
    library_dirs: tuple[Path, ...]
    notices: tuple[str, ...] = ()
    hip_version: str = "0.0"
    clang: int = 0
    """The major version of ROCm's compiler."""
    device_libraries: Path | None = None
    builtins: Path | None = None
    """The archive of functions that clang's host code calls, such as the conversion to bfloat16."""

    @property
    def hip(self) -> Release:
        return release_of(self.hip_version)

    @property
    def release(self) -> Release:
        return release_of(self.version)


def existing(folders: Iterable[Path]) -> tuple[Path, ...]:
    return tuple(dict.fromkeys(Path(os.path.normpath(folder)) for folder in folders if os.path.isdir(folder)))


def named_path(value: str) -> Path:
    """A path as a variable holds it. With no home folder a `~` stays, where `Path.expanduser` would raise."""
    return Path(os.path.expanduser(value)).absolute()


def newest_first(folder: Path, pattern: str) -> list[Path]:
    def numbers(path: Path) -> list[int]:
        return [int(word) for word in "".join(c if c.isdecimal() else " " for c in str(path)).split()]

    # Unlike `Path.glob`, this passes over a folder that only other users may enter.
    return sorted((folder / name for name in glob.glob(pattern, root_dir=folder)), key=numbers, reverse=True)
