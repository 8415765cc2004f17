"""A folder of links that shows packages as they would lie once installed."""

import os
import sysconfig
from collections.abc import Iterator, Mapping
from pathlib import Path

Changes = Mapping[Path, Path | None]
"""Each path with the file that is to be there, or `None` for one that is to go."""


def site_in(prefix: Path) -> Path:
    """As deep as a real site-packages, so that a RECORD's `../../../bin` stays within the prefix."""
    return prefix / "lib" / f"python{sysconfig.get_python_version()}" / "site-packages"


def prefix_of(site: Path) -> Path:
    return site.parents[2]


def _parents(path: str) -> Iterator[str]:
    while (path := os.path.dirname(path)) != os.path.dirname(path):
        yield path


def with_whole_packages(changes: Changes) -> Changes:
    """One link serves a new folder of Python alone. Not one with a library, whose RPATH may lead out through `..`."""
    folders = {
        str(path.parent): file.parent
        for path, file in changes.items()
        if file and path.name == "__init__.py" and not os.path.lexists(path.parent)
    }
    for path, file in changes.items():
        for folder in folders.keys() & _parents(str(path)):
            if ".so" in path.name or not str(file).startswith(f"{folders[folder]}/"):
                del folders[folder]
    whole = {**changes, **{Path(folder): staged for folder, staged in folders.items()}}
    return {path: file for path, file in whole.items() if folders.keys().isdisjoint(_parents(str(path)))}


def link_changes(changes: Changes, root: Path, view: Path) -> None:
    """`view` stands for `root`. Paths outside that are passed over."""
    for path, file in changes.items():
        if file and path.is_relative_to(root):
            (link := view / path.relative_to(root)).parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(file)


def overlay(changes: Changes, root: Path, view: Path) -> None:
    """With all that stays, since a package may be spread over several wheels, and an RPATH may lead into another."""
    changes = with_whole_packages(changes)
    parents = {path.parent for path in changes}
    folders = {folder for parent in parents for folder in (parent, *parent.parents) if folder.is_relative_to(root)}
    entries = (entry for folder in folders if os.path.isdir(folder) for entry in folder.iterdir())
    link_changes({**{entry: entry for entry in entries if entry not in folders}, **changes}, root, view)
