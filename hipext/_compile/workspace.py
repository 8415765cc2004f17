"""A build folder, and the plain relative names by which commands reach everything outside it.

Commands name links in the build folder, never real paths. So a space, `$` or comma in a path cannot confuse
nvcc, a compiler cache hits from any folder, and a new temporary build environment rebuilds nothing.
"""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from hipext import _console as console
from hipext._cache.entries import entry, turn
from hipext._sources.scanner import Scanner
from hipext._sources.tree import is_inside
from hipext._system.files import digest_of, write_if_changed

_LINK_IN_A_WORD = re.compile(r"(-[IL]|--?[\w-]+=|)(\.[\w-]+)(?=/|$)")


class Workspace:
    def __init__(self, folder: Path, scanner: Scanner) -> None:
        self.folder = folder
        self.mirror = str(folder / "staged")
        """Put before a file's absolute path, it gives the staged copy's."""
        self._scanner = scanner
        self._links: dict[str, str] = {}
        self._targets: dict[str, str] = {}
        self._meanings: dict[str, str] = {}
        self.path_of = cache(self._path_of)

    def link(self, name: str, target: str | Path, *, stands_for: str = "") -> str:
        if name not in self._targets:
            self._targets[name] = real = os.path.normpath(target)
            self._meanings[name] = stands_for or real
            self._links.setdefault(real, name)
            if stands_for and not name.startswith((".staged", ".folder")):
                self._links.setdefault(stands_for, name)
            (self.folder / name).unlink(missing_ok=True)
            (self.folder / name).symlink_to(real)
        return name

    def short(self, folder: str | Path) -> str:
        """For a folder of torch, the toolkit or Python. It never goes through the project, which may hold them."""
        path = Path(folder)
        for parent in (path, *path.parents):
            if (name := self._links.get(str(parent))) and not name.startswith(".source"):
                return os.path.normpath(name / path.relative_to(parent))
        return self.link(f".dir{sum(name.startswith('.dir') for name in self._targets)}", path)

    def plain_link(self, name: str) -> str:
        """Another name for a folder of the project, without its odd characters."""
        return self.link(f".folder-{digest_of(name)[:12]}", self.path_of(name), stands_for=self.origin_of(name))

    def _path_of(self, name: str) -> str:
        """The file that a command or a report means, by a path that outlasts the links."""
        link, _, rest = name.removeprefix(f"{self.folder}/").removeprefix("./").partition("/")
        if link in self._targets:
            return self._scanner.follow(self._targets[link], rest.lstrip("/"))
        return self._scanner.follow(str(self.folder), name)

    def origin_of(self, name: str) -> str:
        """As `path_of`, but a copy stands for the original: the user's own file, or hipext's installed header."""
        path = self.path_of(name)
        if (copy := self._targets.get(".hipext")) and is_inside(path, [copy]):
            return self._meanings[".hipext"] + path.removeprefix(copy)
        return path.removeprefix(self.mirror) if is_inside(path, [self.mirror]) else path

    def spelled_out(self, word: str, *, originals: bool = False) -> str:
        """A word of a command, with a real path for its link. `originals` also leaves the staged copy out."""
        found = _LINK_IN_A_WORD.match(word)
        if not found or found[2] not in self._targets:
            return word
        is_copy = found[2].startswith((".staged", ".folder"))
        return found[1] + (self._meanings if originals and is_copy else self._targets)[found[2]] + word[found.end() :]

    def debug_prefix_maps(self) -> list[str]:
        """A debugger needs files that still exist after the build."""
        lasting = {name: path for name, path in self._meanings.items() if name in (".torch", ".toolkit", ".python")}
        return [f"-fdebug-prefix-map={name}/={path}/" for name, path in lasting.items()]

    def restore_names(self, text: str) -> str:
        """Compiler output, with the user's own paths in it."""
        names = "|".join(map(re.escape, self._meanings)) or "(?!)"
        pattern = rf"(?<![\w./-])(?:{re.escape(str(self.folder))}/|\./)?({names})/"
        restored = re.sub(pattern, lambda found: os.path.join(self._meanings[found[1]], ""), text)
        return restored.replace(f"{self._scanner.tree.root}/", "")

    def write(self, name: str, content: str | bytes) -> str:
        write_if_changed(self.folder / name, content)
        self._scanner.snapshot.renew(str(self.folder / name))
        return name

    def remove_links(self) -> None:
        # Left in place, a link back to the project sends any tool that follows links round in circles.
        for path in self.folder.glob(".*"):
            if path.is_symlink():
                path.unlink()


@contextmanager
def open_workspace(backend: str, key: object, scanner: Scanner) -> Iterator[Workspace]:
    with (
        entry(scanner.tree.build_base, backend, key) as folder,
        turn(folder, on_waiting=lambda: console.say(f"waiting for another build in {folder}")),
    ):
        write_if_changed(folder / ".gitignore", "*\n")
        workspace = Workspace(folder.resolve(), scanner)
        try:
            yield workspace
        finally:
            workspace.remove_links()
