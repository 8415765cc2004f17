"""An editable package's binaries lie in its own folder. Those that work stay there until new ones have passed."""

import filecmp
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from hipext._errors import HipextError
from hipext._owner.install.journal import signals_waiting
from hipext._sources.tree import Tree
from hipext._system.files import replacing
from hipext._wheels.guard_file import FILE_NAME as GUARD


def files_in(project: Path, suffixes: tuple[str, ...]) -> list[Path]:
    return list(map(Path, Tree(project, project / "build").walk(str(project), suffixes, deep=True)))


def import_root(project: Path, path_files: Iterable[Path]) -> Path:
    """The folder that its `.pth` file puts on the path. One that installs an import hook names none."""
    lines = (Path(os.fsdecode(line)) for file in path_files for line in file.read_bytes().splitlines())
    return next((folder for folder in lines if folder.is_relative_to(project)), project)


def is_in_a_package(path: Path, root: Path) -> bool:
    return all((folder / "__init__.py").exists() for folder in path.parents if root in folder.parents)


def _swap_back(path: Path, copy: Path, new: Path) -> None:
    if path.exists() and (copy.is_symlink() or filecmp.cmp(path, copy, shallow=False)):
        return
    if path.exists():
        new.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(path, new)
    with replacing(path) as temporary:
        shutil.copy2(copy, temporary, follow_symlinks=False)


@contextmanager
def holding_back(project: Path | None, held_back: Path) -> Iterator[dict[Path, Path | None]]:
    """Around a build. Afterwards the project has its old binaries, and the result says what would replace them.

    hipext's builder writes below `held_back` by itself. What any other builder overwrites is swapped back.
    """
    changes: dict[Path, Path | None] = {}
    copies = Path(tempfile.mkdtemp(dir=held_back.parent))
    binaries = files_in(project, (".so", GUARD)) if project else []
    olds = {path: copies / str(index) for index, path in enumerate(binaries)}
    for path, copy in olds.items():
        shutil.copy2(path, copy, follow_symlinks=False)
    try:
        yield changes
    finally:
        with signals_waiting():
            changes |= {path: None for path in olds if not path.exists()}
            lost = []
            for path, copy in olds.items():
                try:
                    _swap_back(path, copy, held_back / path.relative_to(path.anchor))
                except OSError as error:
                    lost.append(f"the build has overwritten {path}, and the old one cannot be put back: {error}")
            if lost:
                raise HipextError("\n".join(lost))
            if held_back.exists():
                written = held_back.rename(copies / "new")
                changes |= {
                    "/" / new.relative_to(written): new.resolve() for new in written.rglob("*") if new.is_file()
                }
