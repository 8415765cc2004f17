"""Trying a package's import in a child process, in the environment as it would be after the install."""

import json
import re
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from hipext._binary.mangling import demangled
from hipext._owner.installer.views import Changes, overlay, prefix_of
from hipext._system.process import last_line, probe, script_command

_OTHER_TORCH = re.compile(
    r"undefined symbol: (_Z[A-Z]*(3c10|2at|5torch)|aoti_)|lib(c10|torch|cudart|amdhip)\S*: cannot"
)
_DRIVER = re.compile(r"(libcuda|libnvidia-ml)\.so\S*: cannot open")
_LIBRARY = re.compile(r"\b(lib(?!c10|torch|cu|nv|nccl|amdhip|hip|roc)[\w.+-]+): cannot open shared")

Item = tuple[Path | None, str]
"""A binary and its module's name. A plain library has no name, and a package no binary."""


@dataclass(frozen=True)
class Loaded:
    failure: str = ""
    lacks_module: bool = False
    lacks_driver: bool = False
    """As in a container's build. It may well load where there is a GPU."""
    is_for_other_torch: bool = False

    @property
    def system_library(self) -> str:
        """One that is missing, and is neither torch's nor a GPU vendor's."""
        return found[1] if (found := _LIBRARY.search(self.failure)) else ""

    @property
    def fails(self) -> bool:
        return bool(self.failure) and not self.lacks_driver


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

    def _in_view(self, path: Path) -> str:
        links = (view / path.relative_to(root) for root, view in self._views.items() if path.is_relative_to(root))
        return str(next((link for link in links if link.exists()), path))

    def _loaded(self, failure: str, lacks_module: bool) -> Loaded:
        text = re.sub(r"\b_Z\w+", lambda symbol: demangled(symbol[0]), failure.strip())
        for root, view in self._views.items():
            text = text.replace(str(view), str(root))
        return Loaded(text, lacks_module, bool(_DRIVER.search(failure)), bool(_OTHER_TORCH.search(failure)))

    def _run(self, items: Sequence[Item], *, through_package: bool = False) -> list[Loaded]:
        """Shorter than `items` if one of them ends the process."""
        folder = Path(tempfile.mkdtemp(dir=self._scratch))
        request = {
            "site": str(self._site),
            "view": self._in_view(self._site),
            "has_new_paths": any(path.suffix == ".pth" and file for path, file in self._changes.items()),
            "through_package": through_package,
            "items": [(self._in_view(path) if path else "", name) for path, name in items],
        }
        (folder / "request").write_text(json.dumps(request), encoding="utf-8")
        (folder / "report").touch()
        script = script_command(Path(__file__).with_name("try_loading.py"))
        child = probe([*script, folder / "report", folder / "request"], cwd=folder)
        results = [self._loaded(*json.loads(line)) for line in (folder / "report").read_bytes().splitlines()]
        return results or [Loaded(f"it ends the process that loads it: {last_line(child.stderr)}")]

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
