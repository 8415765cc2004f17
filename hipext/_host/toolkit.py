"""A vendor's device compiler, with its headers and libraries."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from hipext._archs.target import Release
from hipext._errors import HipextError
from hipext._host.torch_install import release_of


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
    hip: Release = (0, 0)
    device_libraries: Path | None = None

    @property
    def release(self) -> Release:
        return release_of(self.version)


def existing(folders: Iterable[Path]) -> tuple[Path, ...]:
    return tuple(dict.fromkeys(Path(os.path.normpath(folder)) for folder in folders if os.path.isdir(folder)))


def newest_first(folder: Path, pattern: str) -> list[Path]:
    def numbers(path: Path) -> list[int]:
        return [int(word) for word in "".join(c if c.isdecimal() else " " for c in str(path)).split()]

    return sorted(folder.glob(pattern), key=numbers, reverse=True)
