"""The project's files, as the globs of the configuration see them."""

import glob
import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from hipext._errors import HipextError, did_you_mean

HEADER_SUFFIXES = (".h", ".hh", ".hpp", ".hxx", ".cuh", ".inl", ".inc", ".ipp", ".tpp", ".def")
SOURCE_SUFFIXES = (".c", ".cpp", ".cc", ".cxx", ".c++", ".C", ".cu", ".hip")


def is_inside(path: str, folders: Iterable[str | Path]) -> bool:
    """For normalised paths. pathlib takes seconds over a large project's."""
    return f"{path}/".startswith(tuple(os.path.join(folder, "") for folder in folders))


def _is_environment(folder: Path) -> bool:
    return (folder / "pyvenv.cfg").exists() or (folder / "conda-meta").is_dir() or folder.name == "site-packages"


@dataclass(eq=False)
class Tree:
    """Paths are relative to the root. Only those given as absolute and lying outside it stay absolute."""

    root: Path
    build_base: Path
    _found: dict[str, tuple[str, ...]] = field(default_factory=dict, init=False)
    _installed: dict[str, bool] = field(default_factory=dict, init=False)
    walked: set[str] = field(default_factory=set, init=False)
    """The folders whose listings have gone into a result."""

    def forget(self) -> None:
        """For when a generator may have written into the project."""
        self._found.clear()

    @property
    def patterns(self) -> list[str]:
        """Those that have been matched."""
        return list(self._found)

    def name_of(self, path: str) -> str:
        return os.path.normpath(path).removeprefix(f"{self.root}/") if path != str(self.root) else "."

    def relative(self, path: str) -> str:
        """As `name_of`, but with `..` for a path outside."""
        return self.name_of(path) if is_inside(path, [self.root]) else os.path.relpath(path, self.root)

    def path_of(self, name: str) -> str:
        return os.path.normpath(os.path.join(self.root, name))

    def matches(self, pattern: str) -> tuple[str, ...]:
        if pattern not in self._found:
            # A name that exists is meant literally, whatever brackets it holds.
            literal = os.path.isfile(self.path_of(pattern))
            names = [pattern] if literal else glob.glob(pattern, root_dir=self.root, recursive=True)
            paths = {self.name_of(name): self.path_of(name) for name in names}
            ours = [str(self.build_base)]
            self._found[pattern] = tuple(
                sorted(name for name, path in paths.items() if os.path.isfile(path) and not is_inside(path, ours))
            )
        return self._found[pattern]

    def files(self, pattern: str, where: str) -> tuple[str, ...]:
        if found := self.matches(pattern):
            return found
        if os.path.isdir(self.path_of(pattern)):
            raise HipextError(f"{where}: '{pattern}' is a folder. Did you mean '{pattern.rstrip('/')}/*'?")
        raise HipextError(f"{where}: '{pattern}' matches no file.{self._cure(pattern)}")

    def folder(self, name: str, where: str) -> str:
        if not os.path.isdir(self.path_of(name)):
            raise HipextError(f"{where}: the folder '{name}' does not exist.{self._cure(name)}")
        return self.name_of(name)

    def headers_in(self, folder: str, *, deep: bool) -> list[str]:
        return self.walk(folder, HEADER_SUFFIXES, deep=deep)

    def walk(self, folder: str, suffixes: tuple[str, ...], *, deep: bool) -> list[str]:
        """Absolute paths. Hidden folders, build output and environments are not searched."""
        paths = []
        for parent, children, names in os.walk(folder):
            self.walked.add(parent)
            paths += [os.path.join(parent, name) for name in names if name.endswith(suffixes)]
            children[:] = [child for child in children if deep and self._is_source_folder(Path(parent, child))]
        return sorted(path for path in paths if os.path.isfile(path))

    def holds(self, path: str) -> bool:
        """Whether a file is the project's own, and not part of a build folder or an environment inside it."""
        if not is_inside(path, [self.root]) or is_inside(path, [self.build_base]):
            return False
        return not self._is_installed(os.path.dirname(path))

    def _is_installed(self, folder: str) -> bool:
        if folder not in self._installed:
            is_top = folder == str(self.root)
            self._installed[folder] = not is_top and (
                _is_environment(Path(folder)) or self._is_installed(os.path.dirname(folder))
            )
        return self._installed[folder]

    def _is_source_folder(self, folder: Path) -> bool:
        made = folder in (self.build_base, self.root / "build") or _is_environment(folder)
        return not made and not folder.name.startswith(".")

    def _cure(self, pattern: str) -> str:
        if "\\" in pattern:
            return " Write paths with forward slashes."
        if "{" in pattern and "," in pattern:
            return " Braces are not expanded: write one pattern for each."
        known, missing = Path(), list(Path(pattern).parts)
        while missing and os.path.isdir(self.root / known / missing[0]):
            known /= missing.pop(0)
        siblings = os.listdir(self.root / known)
        if not siblings and (self.root / ".gitmodules").exists():
            return f" {known} is empty: run `git submodule update --init --recursive`."
        if len(missing) == 1 and "*" in missing[0]:
            siblings = [f"*{Path(name).suffix}" for name in siblings]
        spellings = [str(known.joinpath(name, *missing[1:])) for name in siblings]
        close = did_you_mean(pattern, (name for name in spellings if name != pattern))
        return close or f" Paths start at {self.root}."
