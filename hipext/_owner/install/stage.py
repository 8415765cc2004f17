"""Resolving, and getting what was resolved. Nothing here touches the environment."""

import os
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from hipext import _console as console
from hipext._archs.target import join_some
from hipext._errors import HipextError, without_passwords
from hipext._owner.install.builds import BuildError, Builds, Told
from hipext._owner.install.editable import holding_back
from hipext._owner.install.refusals import Refusals
from hipext._owner.installer.base import Installer, InstallerError, Pick, Staged
from hipext._owner.installer.lines import Line, place_of
from hipext._owner.installer.packages import Package
from hipext._owner.installer.views import link_changes, site_in, with_whole_packages
from hipext._owner.shim.requirements import SHARED_WITH_HIPEXT
from hipext._wheels.manifest import FILE_NAME as MANIFEST


class Stage:
    def __init__(self, installer: Installer, builds: Builds, refusals: Refusals, scratch: Path) -> None:
        self._installer, self._builds, self._refusals, self._scratch = installer, builds, refusals, scratch
        self._lines = installer.arguments.lines
        self.packages: dict[str, Staged] = {}
        self.told: dict[str, Told] = {}
        self.foreseen: dict[str, Pick] = {}
        """The sources that would be built, where nothing is to be compiled."""
        self.in_projects: dict[str, dict[Path, Path | None]] = {}
        """For each editable package, the binaries in its own folder that are to change."""
        self.started = time.time_ns()
        self._asked_for: list[list[str]] = []
        self._names: dict[Line, str] = {}
        self._shown: dict[str, Staged] = {}

    def lacks(self, name: str) -> bool:
        """Whether it is still to be got."""
        return name not in self.packages and name not in self.foreseen and name not in self._refusals

    def _resolve(self, lines: Sequence[Line]) -> list[Pick]:
        if not (lines or self._installer.arguments.projects):
            return []
        self._show_to_builds()
        try:
            with self._builds.running("resolving"):
                picks = self._installer.resolve(lines)
        except BuildError as error:
            if error.needs and error.needs not in self._asked_for:
                self._asked_for.append(error.needs)
            raise
        family, left_out = self._installer.torch_family, self._installer.left_out
        # Only its metadata could tell the name of a folder or URL. Its dependencies are not wanted either.
        if unwanted := [line for pick in picks if pick.name in left_out and (line := self._installer.own_line(pick))]:
            others = [line for line in lines if line not in unwanted]
            self._lines[:] = [line for line in self._lines if line not in unwanted]
            return self._resolve(others)
        picks = [pick for pick in picks if pick.name not in left_out]
        for pick in picks:
            if pick.name in family and (pick.url or pick.version != family[pick.name]):
                raise HipextError(f"this would replace {pick.name} {family[pick.name]}, which hipext never does.")
        return [pick for pick in picks if pick.name not in {*family, *self._installer.assumed}]

    def _resolvable(self, lines: Sequence[Line]) -> list[Line]:
        """Those whose metadata can be had by now. All of the user's together are known to fail."""
        try:
            if lines != self._lines:
                self._resolve(lines)
                return list(lines)
        except BuildError as error:
            if error.needs is None:
                raise
        half = len(lines) // 2
        return [*self._resolvable(lines[:half]), *self._resolvable(lines[half:])] if half else []

    def _may_supply(self, needs: Sequence[str]) -> list[Line]:
        """The name of a folder is not known beforehand, nor the package of a module that could not be imported."""
        if not needs:
            return self._lines
        return [line for line in self._lines if not line.name or (line.name in needs and self.lacks(line.name))]

    def _supply(self, needs: Sequence[str]) -> bool:
        """Whether it has found a way on for a package whose metadata needs another package."""
        fetchable = self._builds.briefing.fetchable
        if fetchable is None:
            return False
        if candidates := self._may_supply(needs):
            lines = self._resolvable(candidates)
            picks = [pick for pick in (self._resolve(lines) if lines else ()) if self.lacks(pick.name)]
            if picks:
                if wheels := [pick for pick in picks if pick.is_wheel]:
                    self.download(wheels)
                else:
                    self.build(picks, self.refuse)
                return True
        # No other package supplies these, so the index is asked.
        names = next((names for names in self._asked_for if not set(names) <= set(fetchable)), [])
        fetchable += names
        return bool(names)

    def refuse(self, source: Pick, error: HipextError) -> None:
        self._refusals.add(source.name, f"{source.name} {source.version}".strip(), error)

    def _waits_for_a_build(self, source: Pick, error: InstallerError) -> bool:
        """If so, no more can be foreseen of it."""
        needs = error.needs if isinstance(error, BuildError) else None
        if awaited := [name for name in self.foreseen if needs is not None and (name in needs or not needs)]:
            self._foresee(source, Told(foreseen=f"after {join_some(awaited)}, which it may need"))
        return bool(awaited)

    def _foresee(self, source: Pick, told: Told) -> None:
        self.foreseen[source.name], self.told[source.name] = source, told
        self._builds.briefing.absent.append(source.name)

    def _failing_alone(self, lines: Iterable[Line]) -> dict[Line, InstallerError]:
        failures = {}
        for line in lines:
            try:
                with self._builds.running(f"reading {without_passwords(line.text)}"):
                    self._installer.read_metadata(line)
            except InstallerError as failure:
                failures[line], self._names[line] = failure, self._builds.told.name
        return failures

    def _without_metadata(self, error: InstallerError) -> dict[Line, InstallerError]:
        """An installer stops at the first source that has none, and says only in words which that is."""
        installer = self._installer
        located = [line for line in self._lines if line.applies and line.location and not line.is_wheel]
        sdist, taken = installer.last_sdist(error.output), {line.likely_name for line in located} | installer.left_out
        indexed = {installer.line_for(sdist): error} if sdist and sdist.name not in taken else {}
        failures = self._failing_alone(located) or indexed
        # One that only lacks another package may get it, once the others are out of the way.
        lasting = {line: one for line, one in failures.items() if not isinstance(one, BuildError) or one.needs is None}
        return lasting or failures

    def _go_on_without(self, line: Line, error: InstallerError) -> None:
        """No index's package may take its place, and so its name is needed."""
        installer = self._installer
        name = line.name or self._names.get(line) or line.likely_name
        if name in installer.torch_family:  # As for a folder `bindings/torch`.
            name = without_passwords(line.text)
        self._lines[:] = [one for one in self._lines if one != line and (line.location or one.name != name)]
        if name in installer.left_out:
            return
        if name != without_passwords(line.text) or line.name:
            installer.left_out |= {name} - {one.likely_name for one in self._lines}
        if not self._waits_for_a_build(Pick(name, "", False, line.location and line.url), error):
            self._refusals.add(name, line.name or line.text, error)

    def _resolve_all(self) -> list[Pick]:
        self._builds.briefing.fetchable = [] if len(self._lines) > 1 else None
        while True:
            try:
                try:
                    return self._resolve(self._lines)
                except BuildError as error:
                    if error.needs is None or not self._supply(error.needs):
                        raise
            except InstallerError as error:
                if not error.is_of_a_build or not (failures := self._without_metadata(error)):
                    raise
                for line, failure in failures.items():
                    self._go_on_without(line, failure)

    def resolve(self, *, reinstalls: bool) -> list[Pick]:
        picks = self._resolve_all()
        self._builds.briefing.fetchable = None
        picks += self._passed_over(picks, reinstalls=reinstalls)
        kept = {name: one for name, one in self.packages.items() if name in self._installer.assumed}
        others = {name: one for name, one in self.packages.items() if name not in kept}
        if any(one.pick not in picks for one in others.values()):  # A build may have seen another version.
            self.packages = kept | {
                name: one for name, one in others.items() if one.pick in picks and one.pick.is_wheel
            }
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
                with self._builds.running("resolving"):
                    more.append(self._installer.find(package.name, package.version))
            taken |= {pick.name for pick in more}
        return more

    def _show_to_builds(self) -> None:
        """An application has many thousands of files, so the view is begun again only if a package has left it."""
        wanted = {name: one for name, one in self.packages.items() if name not in SHARED_WITH_HIPEXT}
        if not self._shown or any(wanted.get(name) is not one for name, one in self._shown.items()):
            self._view, self._shown = Path(tempfile.mkdtemp(dir=self._scratch)), {}
        site, new = site_in(self._view), (one for name, one in wanted.items() if name not in self._shown)
        files = {path: file for one in new for path, file in one.files_for(site).items() if not os.path.lexists(path)}
        link_changes(with_whole_packages(files), self._view, self._view)
        self._shown, self._builds.briefing.staged = wanted, str(site) if wanted else ""

    def download(self, wheels: Sequence[Pick]) -> None:
        if wheels := [pick for pick in wheels if self.lacks(pick.name)]:
            with self._builds.running("downloading"):
                self.packages |= {one.pick.name: one for one in self._installer.stage(wheels)}

    def _build(self, source: Pick) -> None:
        project = source.folder if source.is_editable else None
        briefing = self._builds.briefing
        activity = f"{'reading' if briefing.is_forecast else 'building'} {source.name}"
        briefing.kept_as = "" if source.folder else f"{source.name} {source.version}"
        console.say(activity)
        self._show_to_builds()
        try:
            with holding_back(project, self._builds.held_back) as changes, self._builds.running(activity):
                [staged] = self._installer.stage([source])
        except InstallerError:
            if not self._builds.told.foreseen:
                raise
            self._foresee(source, self._builds.told)
            return
        finally:
            briefing.kept_as = ""
        told = self.told[source.name] = self._builds.told
        # It says which torch the binaries are for.
        self.packages[source.name] = staged.with_metadata(MANIFEST, told.manifest) if told.manifest else staged
        self.in_projects[source.name] = changes

    def build(self, sources: Sequence[Pick], on_failure: Callable[[Pick, InstallerError], None]) -> None:
        """Dependencies come first, and then the user's order. A build that needs a later one waits for that."""
        queue = [pick for pick in sources if self.lacks(pick.name)]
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
                if not self._waits_for_a_build(source, error):
                    on_failure(source, error)
            queue, waiting = [*waiting, *queue], []
        self._builds.briefing.pending = []
