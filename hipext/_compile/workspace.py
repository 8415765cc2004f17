"""A build folder, and the plain relative names by which commands reach everything outside it.

Commands name links in the build folder, never real paths. So a space, `$` or comma in a path cannot confuse
nvcc, a compiler cache hits from any folder, and a new temporary build environment rebuilds nothing.
"""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from hipext import _console as console
from hipext._host.files import write_if_changed


class Workspace:
    def __init__(self, folder: Path, project_root: Path) -> None:
        self.folder = folder
        self._project_root = project_root
        self._links: dict[str, str] = {}
        self._meanings: dict[str, str] = {}

    def link(self, name: str, target: str | Path) -> str:
        if (real := os.path.normpath(target)) not in self._links:
            path = self.folder / name
            path.unlink(missing_ok=True)
            path.symlink_to(real)
            self._links[real] = name
            self.stands_for(name, real)
        return self._links[real]

    def stands_for(self, name: str, folder: str) -> None:
        self._meanings[name] = folder

    def short(self, folder: str | Path) -> str:
        path = Path(folder)
        for parent in (path, *path.parents):
            if name := self._links.get(str(parent)):
                return os.path.normpath(name / path.relative_to(parent))
        return self.own_link(path)

    def own_link(self, folder: str | Path) -> str:
        return self.link(f".dir{len(self._links)}", folder)

    def restore_names(self, text: str) -> str:
        """Compiler output, with the user's own paths in it."""
        names = "|".join(map(re.escape, self._meanings)) or "(?!)"
        pattern = rf"(?<![\w./-])(?:{re.escape(str(self.folder))}/|\./)?({names})/"
        restored = re.sub(pattern, lambda found: os.path.join(self._meanings[found[1]], ""), text)
        return restored.replace(f"{self._project_root}/", "")

    def write(self, name: str, content: str | bytes) -> str:
        write_if_changed(self.folder / name, content)
        return name

    def remove_links(self) -> None:
        # Left in place, a link back to the project sends any tool that follows links round in circles.
        for path in self.folder.glob(".*"):
            if path.is_symlink():
                path.unlink()


@contextmanager
def open_workspace(folder: Path, project_root: Path) -> Iterator[Workspace]:
    """Holds a lock of the operating system's, which a killed process cannot leave behind."""
    from filelock import FileLock, Timeout

    folder.mkdir(parents=True, exist_ok=True)
    write_if_changed(folder / ".gitignore", "*\n")
    lock = FileLock(folder / "lock")
    try:
        lock.acquire(timeout=0)
    except Timeout:
        console.say(f"waiting for another build in {folder}")
        lock.acquire()
    workspace = Workspace(folder, project_root)
    try:
        yield workspace
    finally:
        workspace.remove_links()
        lock.release()
