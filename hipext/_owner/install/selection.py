"""What becomes of each package: its wheel, a build of its source, or a refusal."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from hipext import _console as console
from hipext._config.settings import read_settings
from hipext._errors import Diagnosis, HipextError, Obstacle
from hipext._owner.install import report
from hipext._owner.install.builds import BuildError, Builds
from hipext._owner.install.candidates import installed_candidate, staged_candidate
from hipext._owner.install.changes import Plan, UnplaceableError, plan_changes
from hipext._owner.install.judge import Candidate, Verdict, failed_import, judge, try_import
from hipext._owner.install.refusals import Needs, Refusals, diagnose
from hipext._owner.install.stage import Stage
from hipext._owner.install.trial import Trial
from hipext._owner.installer.base import Installer, InstallerError, Pick, Staged, require_writable
from hipext._owner.installer.companions import COMPANIONS, companion_cure
from hipext._owner.installer.packages import Package
from hipext._owner.known import advice_on, known_as
from hipext._owner.shim.machine import requested_targets, this_host


class Selection:
    def __init__(self, installer: Installer, stage: Stage, builds: Builds, refusals: Refusals, scratch: Path) -> None:
        self._installer, self._stage, self._builds, self._scratch = installer, stage, builds, scratch
        self._refusals, self._host, self._gpus = refusals, this_host(), requested_targets()
        self._allows_no_kernels = read_settings({}, os.environ).allow_no_kernels
        self._verdicts: dict[str, tuple[Candidate, Verdict]] = {}
        self._set_aside: dict[str, Staged | None] = {}
        """The wheels whose sources are being built. `None` stands for one that is installed."""
        self._needs_of_wheels: dict[str, set[str]] = {}

    def _drop(self, name: str) -> None:
        self._stage.packages.pop(name, None)
        self._verdicts.pop(name, None)

    def _refuse(self, package: Package, error: HipextError) -> None:
        self._refusals.add(package.name, f"{package.title} {package.version}", error)
        self._drop(package.name)

    def plan(self) -> Plan:
        installer, staged = self._installer, list(self._stage.packages.values())
        try:
            plan = plan_changes(staged, installer.site, installer.installed, installer.torch_family, self._scratch)
        except UnplaceableError as error:
            self._refuse(self._stage.packages[error.name].package, error)
            return self.plan()
        for one in staged:
            plan.changes |= self._stage.in_projects.get(one.pick.name, {})
        return plan

    def _trial(self) -> Trial:
        changes = self.plan().changes
        projects = [project for one in self._stage.packages.values() if (project := one.package.project)]
        return Trial(changes, self._installer.site, projects, self._scratch)

    def _candidate(self, name: str) -> Candidate:
        if staged := self._stage.packages.get(name):
            return staged_candidate(staged, self._stage.in_projects.get(name, {}), self._stage.started)
        return installed_candidate(self._installer.installed[name])

    def _judge(self, names: Sequence[str], trial: Trial) -> list[str]:
        """Gives those that do not fit."""
        names = [name for name in names if name not in self._refusals]
        for name in names:
            candidate = self._candidate(name)
            verdict = judge(candidate, self._host, self._gpus, trial)
            if candidate.is_built_here and verdict.extensions and not verdict.problem:
                verdict = replace(verdict, failed_import=failed_import(candidate, trial))
            self._verdicts[name] = candidate, verdict
        return [name for name in names if self._verdicts[name][1].problem]

    def _headline(self, name: str) -> str:
        candidate, verdict = self._verdicts[name]
        return f"{candidate.package.title} {candidate.package.version} does not fit: {verdict.problem}"

    def _source_of(self, name: str) -> Pick | None:
        """What came from a file or a URL is never swapped for an index's package of that name."""
        candidate, staged = self._verdicts[name][0], self._stage.packages.get(name)
        package = candidate.package
        if package.url:
            is_source = not staged and not package.is_from_a_wheel_file
            return (
                Pick(name, package.version, False, package.url, is_editable=bool(package.project))
                if is_source
                else None
            )
        pick = staged.pick if staged else Pick(name, package.version, is_wheel=True)
        if not candidate.uses_torch and not self._installer.own_line(pick):
            return None  # hipext helps only with torch's builder, and the user has not asked for this one.
        with self._builds.running(f"looking for the source of {name}"):
            return self._installer.find_source(pick)

    def _cure_without_source(self, name: str) -> str:
        if name in COMPANIONS:
            return companion_cure(name, self._installer.installed, is_pip=self._installer.is_pip)
        if (known := known_as(name, self._host.backend)) and known.is_for_cuda:
            return f"To do without it, pass --skip {name}."
        where = "No index has its source"
        if self._verdicts[name][0].package.url:
            where = "You named this very file"
        elif self._installer.arguments.has("--only-binary", "--no-build"):
            where += ", or --only-binary or --no-build rules that out"
        return f"{where}. If it has a repository, name that: `hipext install git+https://...`."

    def _settle(self, name: str, trial: Trial, *, may_lack_modules: bool = False) -> bool:
        """For one that does not fit and has no source: it is taken or refused. `False` if a later trial must tell."""
        candidate, verdict = self._verdicts[name]
        if candidate.is_built_here and verdict.is_usable_in_part:
            return True
        imported = try_import(candidate, trial)
        if imported.lacks_module and may_lack_modules:
            return False
        fails = imported.fails and not (imported.lacks_module and self._stage.foreseen)
        # The import of an editable package finds the old binary, which still lies in its folder.
        fails |= bool(candidate.package.project) and any(one.load_failure for one in verdict.extensions)
        if not fails and (verdict.is_usable_in_part or self._allows_no_kernels):
            return True
        obstacle: Obstacle = "the package"
        cures = ["Try its newest release."] if candidate.is_built_here else [self._cure_without_source(name)]
        if library := imported.system_library:
            obstacle, cures = "your set-up", [f"Install your system's package that has {library}, and run this again."]
        cures += [] if fails else ["To install it anyway, pass --allow-no-kernels."]
        is_new = fails and imported.failure not in verdict.problem
        also = [f"It cannot be imported either: {imported.failure}"] if is_new else []
        message = "\n".join([f"{self._headline(name)}.", *also, *cures])
        diagnosis = Diagnosis(obstacle, " ".join([f"{verdict.problem}.", *also]), " ".join(cures))
        self._refuse(candidate.package, HipextError(message, diagnosis))
        return True

    def _after_failed_build(self, source: Pick, error: InstallerError) -> None:
        """With `--allow-no-kernels`, the wheel is taken after all."""
        if (name := source.name) not in self._set_aside:
            self._stage.refuse(source, error)
            return
        candidate = self._verdicts[name][0]
        if wheel := self._set_aside[name]:
            self._stage.packages[name] = wheel
        imports = not try_import(candidate, self._trial()).fails
        if imports and self._allows_no_kernels:
            console.notice(f"the source of {name} cannot be built, so its wheel is taken: {error}")
            return
        cures = []
        if not isinstance(error, BuildError) and (line := self._installer.own_line(source)) and line.has_hashes:
            cures.append("hipext builds a source only if you have listed its hash, too.")
        if imports and "--allow-no-kernels" not in str(error):
            cures.append("To install the wheel without that code, pass --allow-no-kernels.")
        message = "\n".join([f"{self._headline(name)}, and its source cannot be built:", str(error), *cures])
        obstacle, reason, cure = diagnose(error)
        reason = f"its wheel does not fit, and its source cannot be built: {reason}"
        diagnosis = Diagnosis(obstacle, reason, " ".join([cure, *cures]).strip())
        self._refuse(candidate.package, BuildError(message, error.output, None, diagnosis))

    def _unchanged(self, picks: Sequence[Pick]) -> list[str]:
        """The packages that the user names and already has."""
        installer = self._installer
        names = [line.name for line in installer.arguments.lines if line.applies and line.name in installer.installed]
        others = {
            *(pick.name for pick in picks),
            *installer.torch_family,
            *self._stage.packages,
            *self._verdicts,
            *self._stage.foreseen,
        }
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

    def get_and_judge(self, picks: Sequence[Pick], *, reinstalls: bool) -> None:
        self._get_and_judge(picks)
        while changed := self._with_other_dependencies():
            for package in changed:
                self._installer.assume(package)
            had = set(self._stage.packages)
            picks = self._stage.resolve(reinstalls=reinstalls)
            for name in had - self._stage.packages.keys():
                self._verdicts.pop(name, None)
            self._get_and_judge([pick for pick in picks if self._stage.lacks(pick.name)])

    def drop_needers(self) -> None:
        """Of refused packages, and then whatever only those wanted."""
        stage, refused = self._stage, {one.name for one in self._refusals.all}
        packages = {name: one.package for name, one in stage.packages.items()}
        picks = [*(one.pick for one in stage.packages.values()), *stage.foreseen.values()]
        needs = Needs(self._installer, picks, packages)
        needers = {name: cause for name, cause in needs.needers(refused).items() if name in packages}
        for name, cause in needers.items():
            self._refusals.add_needer(packages[name], cause)
        for name in packages.keys() - needs.wanted(without={*refused, *needers}) | needers.keys():
            self._drop(name)

    def reports(self, *, of_all_native: bool) -> list[report.Reported]:
        stage, host = self._stage, self._host
        reports = []
        for name, (candidate, verdict) in self._verdicts.items():
            one = report.judged(candidate, verdict, stage.told.get(name), host)
            if one.note and name in COMPANIONS:
                installed = self._installer.installed | {name: candidate.package}
                one = replace(one, cure=companion_cure(name, installed, is_pip=self._installer.is_pip))
            is_remarkable = one.extensions or one.compiles_when_run or one.note
            if name not in stage.foreseen and (is_remarkable or (of_all_native and candidate.has_native_code)):
                reports.append(one)
        return reports + [report.foreseen(pick, stage.told[name], host) for name, pick in stage.foreseen.items()]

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
        open_cases = [name for name in without_source if not self._settle(name, trial, may_lack_modules=bool(sources))]
        for known in filter(None, (advice_on(pick.name, self._host.backend) for pick in sources)):
            if known.switch and not self._builds.briefing.is_forecast:
                console.notice(str(known))
        if sources:
            self._stage.build(sources, self._after_failed_build)
            trial = self._trial()
            built = [name for name, one in self._stage.packages.items() if not one.pick.is_wheel]
            for name in [*self._judge(built, trial), *open_cases]:
                if name not in self._refusals:
                    self._settle(name, trial)
