"""Trying a package's import in a child process, in the environment as it would be after the install."""

import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from hipext._binary.trial_import import Conditions, Item, Loaded, trial_import
from hipext._owner.installer.views import Changes, overlay, prefix_of


class Trial:
    def __init__(self, changes: Changes, site: Path, projects: Sequence[Path], scratch: Path) -> None:
        self._changes, self._site, self._scratch = changes, site, scratch
        self._roots = [*projects, prefix_of(site)]
        # An editable package's folder may be a link, or lie beside its project.
        folders = {path.parent for path in changes if path.suffix == ".so"}
        self._roots += [folder for folder in folders if not any(map(folder.is_relative_to, self._roots))]

    @cached_property
    def _views(self) -> dict[Path, Path]:
        views = {root: Path(tempfile.mkdtemp(dir=self._scratch)) for root in self._roots}
        for root, view in views.items():
            overlay(self._changes, root, view)
        return views

    def _in_view(self, path: Path) -> Path:
        links = (view / path.relative_to(root) for root, view in self._views.items() if path.is_relative_to(root))
        return next((link for link in links if link.exists()), path)

    def _with_real_paths(self, loaded: Loaded) -> Loaded:
        for root, view in self._views.items():
            loaded = replace(loaded, failure=loaded.failure.replace(str(view), str(root)))
        return loaded

    def _run(self, items: Sequence[Item], *, through_package: bool = False) -> list[Loaded]:
        conditions = Conditions(
            [self._in_view(self._site)],
            before=str(self._site),
            reads_path_files=any(path.suffix == ".pth" and file for path, file in self._changes.items()),
            through_package=through_package,
        )
        results = trial_import([(path and self._in_view(path), name) for path, name in items], conditions)
        return list(map(self._with_real_paths, results))

    def _with_its_package(self, item: Item, alone: Loaded) -> Loaded:
        """A module may import its own package, or need what that loads. Alone, it needs no GPU and no dependency."""
        if not (alone.failure and item[0] and "." in item[1]) or alone.is_for_other_torch:
            return alone
        [result] = self._run([item], through_package=True)
        return alone if result.failure else result

    def load(self, items: Sequence[Item]) -> Iterator[Loaded]:
        """Two binaries of one package may exclude each other, so one that fails after another is tried by itself."""
        while items:
            results = self._run(items)
            doubtful = (index for index, one in enumerate(results) if one.failure and not results[0].failure)
            done = next(doubtful, len(results))
            yield from map(self._with_its_package, items[:done], results)
            items = items[done:]
