"""Resolving, and getting what was resolved. Nothing here touches the environment."""

import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from hipext._errors import HipextError
from hipext._owner.install.builds import BuildError, Builds
from hipext._owner.install.editable import holding_back
from hipext._owner.installer.base import Installer, InstallerError, Pick, Staged
from hipext._owner.installer.lines import Line, place_of
from hipext._owner.installer.packages import Package
from hipext._owner.installer.views import link_changes, site_in
from hipext._owner.shim.requirements import SHARED_WITH_HIPEXT


def _stop(_: Pick, error: InstallerError) -> None:
    raise error


class Stage:
    def __init__(self, installer: Installer, builds: Builds, scratch: Path) -> None:
        self._installer, self._builds, self._scratch = installer, builds, scratch
        self._lines = installer.arguments.lines
        self.packages: dict[str, Staged] = {}
        self.in_projects: dict[str, dict[Path, Path | None]] = {}
        """For each editable package, the binaries in its own folder that are to change."""
        self.started = time.time_ns()
        self._asked_for: list[list[str]] = []

    def _resolve(self, lines: Sequence[Line]) -> list[Pick]:
        try:
            with self._builds.running():
                picks = self._installer.resolve(lines)
        except BuildError as error:
            if error.needs and error.needs not in self._asked_for:
                self._asked_for.append(error.needs)
            raise
        family = self._installer.torch_family
        for pick in picks:
            if pick.name in family and (pick.url or pick.version != family[pick.name]):
                raise HipextError(f"this would replace {pick.name} {family[pick.name]}, which hipext never does.")
        return [pick for pick in picks if pick.name not in {*family, *self._installer.assumed}]

    def _resolvable(self, lines: Sequence[Line]) -> list[Line]:
        """Of lines that fail together, those whose metadata can be had by now."""
        if len(lines) == 1:
            return []
        found: list[Line] = []
        for half in (lines[: len(lines) // 2], lines[len(lines) // 2 :]):
            try:
                self._resolve(half)
                found += half
            except BuildError as error:
                if error.needs is None:
                    raise
                found += self._resolvable(half)
        return found

    def _may_be_named(self, names: Iterable[str]) -> bool:
        """Whether one of the user's lines could be such a package. A folder's name is not known beforehand."""
        return any(line.name in ("", *names) and line.name not in self.packages for line in self._lines)

    def _supply(self, needs: Sequence[str]) -> bool:
        """Whether it has found a way on for a package whose metadata needs another package."""
        fetchable = self._builds.briefing.fetchable
        if fetchable is None:
            return False
        if not needs or self._may_be_named(needs):
            lines = self._resolvable(self._lines)
            picks = [pick for pick in (self._resolve(lines) if lines else ()) if pick.name not in self.packages]
            if picks:
                if wheels := [pick for pick in picks if pick.is_wheel]:
                    self.download(wheels)
                else:
                    self.build(picks, _stop)
                return True
        # No other package supplies these, so the index is asked.
        names = next((names for names in self._asked_for if not set(names) <= set(fetchable)), [])
        fetchable += names
        return bool(names)

    def resolve(self, *, reinstalls: bool) -> list[Pick]:
        self._builds.briefing.fetchable = [] if len(self._lines) > 1 else None
        while True:
            try:
                picks = self._resolve(self._lines)
                break
            except BuildError as error:
                if error.needs is None or not self._supply(error.needs):
                    raise
        self._builds.briefing.fetchable = None
        picks += self._passed_over(picks, reinstalls=reinstalls)
        kept = {name: one for name, one in self.packages.items() if name in self._installer.assumed}
        others = {name: one for name, one in self.packages.items() if name not in kept}
        if any(one.pick not in picks for one in others.values()):  # A build may have seen another version.
            self.packages = kept | {
                name: one for name, one in others.items() if one.pick in picks and one.pick.is_wheel
            }
            self._show_to_builds()
        return picks

    def _installed_for(self, line: Line) -> Package | None:
        if line.name:
            return self._installer.installed.get(line.name)
        place = place_of(line.location)
        return next((one for one in self._installer.installed.values() if one.url and place_of(one.url) == place), None)

    def _passed_over(self, picks: Sequence[Pick], *, reinstalls: bool) -> list[Pick]:
        """An installer keeps what came from the same path or URL, though it may have changed or be for another GPU."""
        answered = list(map(self._installer.own_line, picks))
        taken = {*(pick.name for pick in picks), *self._installer.torch_family, *self._installer.assumed}
        more = []
        for line in (line for line in self._lines if line.applies and line not in answered):
            if not (package := self._installed_for(line)) or package.name in taken:
                continue
            if line.location:
                more.append(Pick(package.name, package.version, line.is_wheel, line.url, is_editable=line.is_editable))
            elif reinstalls:
                with self._builds.running():
                    more.append(self._installer.find(package.name, package.version))
            taken |= {pick.name for pick in more}
        return more

    def _show_to_builds(self) -> None:
        view = Path(tempfile.mkdtemp(dir=self._scratch))
        shown = (one for name, one in self.packages.items() if name not in SHARED_WITH_HIPEXT)
        link_changes({path: file for one in shown for path, file in one.files_for(site_in(view)).items()}, view, view)
        self._builds.briefing.staged = str(site_in(view))

    def download(self, wheels: Sequence[Pick]) -> None:
        if wheels := [pick for pick in wheels if pick.name not in self.packages]:
            with self._builds.running():
                self.packages |= {one.pick.name: one for one in self._installer.stage(wheels)}
            self._show_to_builds()

    def _build(self, source: Pick) -> None:
        project = source.folder if source.is_editable else None
        with holding_back(project, self._builds.held_back) as changes, self._builds.running():
            [self.packages[source.name]] = self._installer.stage([source])
        self.in_projects[source.name] = changes

    def build(self, sources: Sequence[Pick], on_failure: Callable[[Pick, InstallerError], None]) -> None:
        """Dependencies come first, and then the user's order. A build that needs a later one waits for that."""
        queue = [pick for pick in sources if pick.name not in self.packages]
        queue.sort(key=lambda pick: self._lines.index(line) if (line := self._installer.own_line(pick)) else -1)
        waiting: list[Pick] = []
        while queue:
            source = queue.pop(0)
            others = [*queue, *waiting]
            self._builds.briefing.pending = [pick.name for pick in others] if queue else []
            try:
                self._build(source)
            except InstallerError as error:
                if queue and isinstance(error, BuildError) and error.needs is not None:
                    waiting.append(source)
                    continue
                on_failure(source, error)
            queue, waiting = [*waiting, *queue], []
            self._show_to_builds()
        self._builds.briefing.pending = []
