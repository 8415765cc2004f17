"""What becomes of each package: its wheel, a build of its source, or a refusal."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from hipext import _console as console
from hipext._archs.target import join
from hipext._config.settings import read_settings
from hipext._errors import HipextError
from hipext._owner.install.builds import BuildError, Builds
from hipext._owner.install.changes import Plan, plan_changes
from hipext._owner.install.editable import files_in, import_root, is_in_a_package
from hipext._owner.install.judge import Candidate, Extension, Verdict, judge, try_import
from hipext._owner.install.stage import Stage
from hipext._owner.install.trial import Trial
from hipext._owner.installer.base import Installer, InstallerError, Pick, Staged, require_writable
from hipext._owner.installer.packages import Package, path_in
from hipext._owner.shim.arguments import DEVICE_SUFFIXES
from hipext._owner.shim.machine import requested_targets, this_host
from hipext._system.fingerprints import was_written_since

_FROM_PYTORCH = ("torchvision", "torchaudio", "torchcodec")
_NAMED_BINARIES = 3


@dataclass(frozen=True)
class Reported:
    name: str
    version: str
    built: bool
    """In this run."""
    extensions: list[Extension]
    compiles_when_run: bool
    note: str
    """Which of its code will not run, and why."""


class Selection:
    def __init__(self, installer: Installer, stage: Stage, builds: Builds, scratch: Path) -> None:
        self._installer, self._stage, self._builds, self._scratch = installer, stage, builds, scratch
        self.host, self._gpus = this_host(), requested_targets()
        self._allows_no_kernels = read_settings({}, os.environ).allow_no_kernels
        self._verdicts: dict[str, tuple[Candidate, Verdict]] = {}
        self._set_aside: dict[str, Staged | None] = {}
        """The wheels whose sources are being built. `None` stands for one that is installed."""
        self._needs_of_wheels: dict[str, set[str]] = {}

    def plan(self) -> Plan:
        installer, staged = self._installer, list(self._stage.packages.values())
        plan = plan_changes(staged, installer.site, installer.installed, installer.torch_family, self._scratch)
        for one in staged:
            plan.changes |= self._stage.in_projects.get(one.pick.name, {})
        return plan

    def _trial(self) -> Trial:
        projects = [project for one in self._stage.packages.values() if (project := one.package.project)]
        return Trial(self.plan().changes, self._installer.site, projects, self._scratch)

    def _candidate(self, name: str) -> Candidate:
        if staged := self._stage.packages.get(name):
            package, root, files = staged.package, staged.site, staged.files_for(staged.site)
        else:
            package = self._installer.installed[name]
            root, files = (
                package.site,
                {path: path for file in package.files or () if (path := path_in(package.site, file)).is_file()},
            )
        if project := package.project:  # No list has the files of an editable package.
            root = import_root(project, (file for file in files.values() if file.suffix == ".pth"))
            # Its folder may hold other projects' binaries too.
            binaries = [
                path
                for path in files_in(project, (".so",))
                if (was_written_since(str(path), self._stage.started) if staged else is_in_a_package(path, root))
            ]
            own = {path: path for path in [*binaries, *files_in(project, (".py", *DEVICE_SUFFIXES))]}
            changed = own | self._stage.in_projects.get(name, {})
            files |= {path: file for path, file in changed.items() if file}
        return Candidate(package, root, files, is_built_here=bool(staged and not staged.pick.is_wheel))

    def _judge(self, names: Sequence[str], trial: Trial) -> list[str]:
        """Gives those that do not fit."""
        for name in names:
            candidate = self._candidate(name)
            self._verdicts[name] = candidate, judge(candidate, self.host, self._gpus, trial)
        return [name for name in names if self._verdicts[name][1].problem]

    def _headline(self, name: str) -> str:
        candidate, verdict = self._verdicts[name]
        return f"{candidate.package.title} {candidate.package.version} does not fit: {verdict.problem}"

    def _source_of(self, name: str) -> Pick | None:
        """What came from a file or a URL is never swapped for an index's package of that name."""
        candidate, staged = self._verdicts[name][0], self._stage.packages.get(name)
        package = candidate.package
        if package.url:
            is_source = not staged and not package.url.partition("#")[0].endswith(".whl")
            return (
                Pick(name, package.version, False, package.url, is_editable=bool(package.project))
                if is_source
                else None
            )
        pick = staged.pick if staged else Pick(name, package.version, is_wheel=True)
        if not candidate.uses_torch and not self._installer.own_line(pick):
            return None  # hipext helps only with torch's builder, and the user has not asked for this one.
        with self._builds.running():
            return self._installer.find_source(pick)

    def _cure_without_source(self, name: str) -> str:
        if name in _FROM_PYTORCH:
            toolkit = ".".join(str(self.host.torch.toolkit_version).split(".")[:2])
            labels = {"rocm": f"rocm{toolkit}", "cuda": f"cu{toolkit.replace('.', '')}", "cpu": "cpu"}
            index = f"https://download.pytorch.org/whl/{labels[self.host.torch.backend]}"
            return f"Install it first from where your torch came: `pip install {name} --index-url {index}`."
        where = "No index has its source"
        if self._verdicts[name][0].package.url:
            where = "You named this very file"
        elif self._installer.arguments.has("--only-binary", "--no-build"):
            where += ", or --only-binary or --no-build rules that out"
        return f"{where}. If it has a repository, name that: `hipext install git+https://...`."

    def _accept_as_it_is(self, name: str, trial: Trial, *, may_lack_modules: bool = False) -> bool:
        """For one that does not fit and has no source. `False` if only a later trial can tell."""
        candidate, verdict = self._verdicts[name]
        if candidate.is_built_here and verdict.is_usable_in_part:
            return True
        cure = "" if candidate.is_built_here else f"\n{self._cure_without_source(name)}"
        imported = try_import(candidate, trial)
        if imported.lacks_module and may_lack_modules:
            return False
        if imported.fails:
            is_new = imported.failure not in verdict.problem
            also = f"\nIt cannot be imported either: {imported.failure}" if is_new else ""
            if library := imported.system_library:
                cure = f"\nInstall your system's package that has {library}, and run this again."
            raise HipextError(f"{self._headline(name)}.{also}{cure}")
        if not (verdict.is_usable_in_part or self._allows_no_kernels):
            raise HipextError(f"{self._headline(name)}.{cure}\nTo install it anyway, pass --allow-no-kernels.")
        return True

    def _after_failed_build(self, source: Pick, error: InstallerError) -> None:
        """With `--allow-no-kernels`, the wheel is taken after all."""
        if (name := source.name) not in self._set_aside:
            raise error
        if wheel := self._set_aside[name]:
            self._stage.packages[name] = wheel
        imports = not try_import(self._verdicts[name][0], self._trial()).fails
        if imports and self._allows_no_kernels:
            console.notice(f"the source of {name} cannot be built, so its wheel is taken: {error}")
            return
        lines = [f"{self._headline(name)}, and its source cannot be built:", str(error)]
        if not isinstance(error, BuildError) and (line := self._installer.own_line(source)) and line.has_hashes:
            lines.append("hipext builds a source only if you have listed its hash, too.")
        if imports and "--allow-no-kernels" not in str(error):
            lines.append("To install the wheel without that code, pass --allow-no-kernels.")
        raise BuildError("\n".join(lines), error.output, None)

    def _unchanged(self, picks: Sequence[Pick]) -> list[str]:
        """The packages that the user names and already has."""
        installer = self._installer
        names = [line.name for line in installer.arguments.lines if line.applies and line.name in installer.installed]
        others = {*(pick.name for pick in picks), *installer.torch_family, *self._stage.packages, *self._verdicts}
        return [name for name in dict.fromkeys(names) if name not in others]

    def _with_other_dependencies(self) -> list[Package]:
        """A source may choose them by the torch that builds it, and its wheel was built by another."""
        built = (one.package for name, one in self._stage.packages.items() if name in self._needs_of_wheels)
        return [
            package
            for package in built
            if package.name not in self._installer.assumed
            and set(package.distribution.requires or ()) != self._needs_of_wheels[package.name]
        ]

    def get_and_judge(self, picks: Sequence[Pick], *, reinstalls: bool) -> list[Reported]:
        self._get_and_judge(picks)
        while changed := self._with_other_dependencies():
            for package in changed:
                self._installer.assume(package)
            had = set(self._stage.packages)
            picks = self._stage.resolve(reinstalls=reinstalls)
            for name in had - self._stage.packages.keys():
                del self._verdicts[name]
            self._get_and_judge([pick for pick in picks if pick.name not in self._stage.packages])
        reports = (self._report(*pair) for pair in self._verdicts.values())
        return [one for one in reports if one.extensions or one.compiles_when_run or one.note]

    def _get_and_judge(self, picks: Sequence[Pick]) -> None:
        """Wheels come first, so that a refusal need not wait for a long build."""
        wheels, sources = [pick for pick in picks if pick.is_wheel], [pick for pick in picks if not pick.is_wheel]
        self._stage.download(wheels)
        trial, without_source = self._trial(), []
        for name in self._judge([*(pick.name for pick in wheels), *self._unchanged(picks)], trial):
            if source := self._source_of(name):
                require_writable(self._installer.site)
                console.notice(f"{self._headline(name)}. It is built from its source.")
                self._needs_of_wheels[name] = set(self._verdicts[name][0].package.distribution.requires or ())
                self._set_aside[name] = self._stage.packages.pop(name, None)
                sources.append(source)
            else:
                without_source.append(name)
        open_cases = [
            name for name in without_source if not self._accept_as_it_is(name, trial, may_lack_modules=bool(sources))
        ]
        if sources:
            self._stage.build(sources, self._after_failed_build)
            trial = self._trial()
            built = [name for name, one in self._stage.packages.items() if not one.pick.is_wheel]
            for name in [*self._judge(built, trial), *open_cases]:
                self._accept_as_it_is(name, trial)

    def _report(self, candidate: Candidate, verdict: Verdict) -> Reported:
        package, note = candidate.package, ""
        if verdict.problem:
            lost = [one.name for one in verdict.extensions if one.load_failure]
            lost = lost or [candidate.module_of(path) for path, one in candidate.binaries.items() if one.targets]
            lost = lost or list(map(candidate.module_of, candidate.binaries))
            more = f" and {len(lost) - _NAMED_BINARIES} more" if len(lost) > _NAMED_BINARIES else ""
            note = f"The GPU code in {join(lost[:_NAMED_BINARIES])}{more} will not run, since {verdict.problem}."
        elif (
            self.host.vendor
            and candidate.uses_torch
            and not candidate.is_built_here
            and not any(one.archs for one in verdict.extensions)
        ):
            cure = f"hipext install --force-reinstall --no-binary {package.name} {package.name}"
            note = f"It has no GPU code. If its source has some, run `{cure}`."
        is_built = candidate.is_built_here and package.name in self._builds.compiled
        return Reported(package.title, package.version, is_built, verdict.extensions, candidate.compiles_when_run, note)
