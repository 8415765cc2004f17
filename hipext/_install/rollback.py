"""Putting the environment back as it was. pip and uv only do so for the one package that they fail on."""

import os
import shutil
import sysconfig
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from hipext._install.installed import all_installed, files_of, find_installed


def _entries() -> set[Path]:
    folders = {Path(sysconfig.get_path(kind)) for kind in ("purelib", "platlib", "scripts")}
    return {entry for folder in folders if folder.is_dir() for entry in folder.iterdir()}


def _remove(files: Iterable[Path]) -> None:
    folders = set()
    for file in files:
        file.unlink(missing_ok=True)
        folders.add(file.parent)
        if file.suffix == ".py":
            folders.add(compiled := file.parent / "__pycache__")
            for path in compiled.glob(f"{file.stem}.*.pyc"):
                path.unlink()
    for folder in folders:
        with suppress(OSError):
            os.removedirs(folder)


class Rollback:
    def __init__(self, folder: Path) -> None:
        self._folder, self._entries = folder, _entries()
        self._kept: dict[str, list[Path]] = {}

    def _copy_of(self, file: Path) -> Path:
        return self._folder / file.relative_to(file.anchor)

    def keep(self, names: Iterable[str]) -> None:
        """Before the installer adds or replaces these packages."""
        for name in set(names) - self._kept.keys():
            package = find_installed(name)
            files = files_of(package) if package else []
            for file in files:
                self._copy_of(file).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(file, self._copy_of(file), follow_symlinks=False)
            self._kept[name] = files

    def restore(self, name: str) -> None:
        package, earlier = find_installed(name), self._kept[name]
        if package:
            _remove(set(files_of(package)) - set(earlier))
        for file in earlier:
            copy = self._copy_of(file)
            if file.exists() and (file.stat().st_mtime_ns, file.stat().st_size) == (
                copy.stat().st_mtime_ns,
                copy.stat().st_size,
            ):
                continue
            file.parent.mkdir(parents=True, exist_ok=True)
            file.unlink(missing_ok=True)  # A running program may have it loaded.
            shutil.copy2(copy, file, follow_symlinks=False)

    def restore_all(self) -> None:
        for name in self._kept:
            self.restore(name)
        # An installer that was stopped leaves files that no package lists.
        if new := _entries() - self._entries:
            owned = {
                path for one in all_installed().values() for file in files_of(one) for path in (file, *file.parents)
            }
            for entry in new - owned:
                if entry.is_dir() and not entry.is_symlink():
                    shutil.rmtree(entry)
                else:
                    entry.unlink()
