"""The packages that an install cannot have, and those that must go with them."""

import errno
import os
import textwrap
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass

from packaging.utils import canonicalize_name

from hipext import _console as console
from hipext._errors import FULL_DISK, Diagnosis, HipextError, Obstacle, diagnosed, diagnosis_of, without_passwords
from hipext._owner.installer.base import Installer, InstallerError, Pick
from hipext._owner.installer.packages import Package
from hipext._owner.known import advice_on
from hipext._owner.shim import events

_LONGEST_REASON = 400


@dataclass(frozen=True)
class Refusal:
    name: str
    """What `--skip` takes."""
    title: str
    obstacle: Obstacle
    reason: str
    cure: str
    detail: str

    def __str__(self) -> str:
        return f"{self.title} is refused: {self.reason} The obstacle is {self.obstacle}. {self.cure}".strip()

    def in_full(self) -> str:
        unsaid = [one for one in self.cure.split(". ") if one.removesuffix(".") not in self.detail]
        verdict = ". ".join([f"{self.title} is refused", f"The obstacle is {self.obstacle}", *unsaid])
        return f"{self.detail}\n{verdict.removesuffix('.')}."


def diagnose(error: HipextError) -> Diagnosis:
    if isinstance(error, InstallerError) and error.is_of_a_full_disk:
        return Diagnosis("your set-up", diagnosis_of(error).reason, FULL_DISK)
    if isinstance(error, InstallerError) and os.strerror(errno.EACCES) in (reason := diagnosis_of(error).reason):
        return Diagnosis("your set-up", reason, "Give yourself access to that, or install from a copy of your own.")
    is_of_a_build = isinstance(error, InstallerError) and error.is_of_a_build
    return diagnosis_of(error, "the package" if is_of_a_build else "your set-up")


def installers_log(name: str, error: InstallerError) -> str:
    with suppress(OSError):
        return f"The installer's whole output is in {events.keep_log(name, error.output)}"
    return ""


class Refusals:
    def __init__(self, briefing: events.Briefing, backend: str, *, keeps_going: bool) -> None:
        self._briefing, self._backend, self._keeps_going = briefing, backend, keeps_going
        self.all: list[Refusal] = []

    def __contains__(self, name: str) -> bool:
        return any(one.name == name for one in self.all)

    def add(self, name: str, title: str, error: HipextError) -> None:
        """Without `--keep-going`, the install now only looks for further obstacles."""
        obstacle, reason, cure = diagnose(error)
        detail = str(error)
        if known := advice_on(name, self._backend):
            cure = f"{known.advice} {cure} See {known.source}." if cure else f"{known}."
        if isinstance(error, InstallerError) and (
            log := installers_log(f"{os.path.basename(name)}-installer.log", error)
        ):
            detail, cure = f"{detail}\n{log}.", cure if error.diagnosis else f"{cure} {log}".strip()
        reason = textwrap.shorten(reason, _LONGEST_REASON, placeholder=" ...").removesuffix(".") + "."
        title, reason, cure, detail = map(without_passwords, (title, reason, cure, detail))
        self.all.append(Refusal(name, title, obstacle, reason, cure, detail))
        self._briefing.absent.append(name)
        if self._keeps_going:
            console.notice(f"going on without {title}" + (f": {detail}" if "\n" in str(error) else "."))
        else:
            self._briefing.is_forecast = True

    def add_needer(self, package: Package, need: str) -> None:
        error = diagnosed("the package", f"it needs {need}, which is refused.", f"To do without, pass --skip {need}.")
        self.add(package.name, f"{package.title} {package.version}", error)


class Needs:
    """Who needs whom, by the metadata of the packages as they would be after the install."""

    def __init__(self, installer: Installer, picks: Collection[Pick], packages: Mapping[str, Package]) -> None:
        self._packages = {**installer.installed, **packages}
        self._is_whole = all(pick.name in packages for pick in picks)
        own_lines = {pick.name: installer.own_line(pick) for pick in picks if installer.is_requested(pick)}
        self._roots = {name: line.extras if line else [] for name, line in own_lines.items()}
        self._roots |= {line.name: line.extras for line in installer.arguments.lines if line.name and line.applies}

    def _edges(self, without: Collection[str] = ()) -> Iterator[tuple[str, str]]:
        """From each package that the user's requests lead to, to each that it needs."""
        waiting = [(name, extra) for name, extras in self._roots.items() for extra in ("", *extras)]
        seen = set()
        while waiting:
            name, extra = step = waiting.pop()
            if step not in seen and name in self._packages and name not in without:
                seen.add(step)
                for need in self._packages[name].requirements([extra]):
                    yield name, canonicalize_name(need.name)
                    waiting += [(canonicalize_name(need.name), one) for one in ("", *need.extras)]

    def needers(self, refused: Collection[str]) -> dict[str, str]:
        """Each with the refused package that it needs, perhaps through others."""
        causes, edges = {name: name for name in refused}, list(self._edges())
        while more := {name: causes[need] for name, need in edges if need in causes and name not in causes}:
            causes |= more
        return {name: cause for name, cause in causes.items() if name not in refused}

    def wanted(self, without: Collection[str]) -> Collection[str]:
        """Those that anything else still asks for. A package that is not built yet may need any."""
        return {*self._roots, *(need for _, need in self._edges(without))} if self._is_whole else self._packages
