"""`hipext install`: resolve, get the wheels, judge them, and only then change the environment."""

import fcntl
import os
import re
import shlex
import signal
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path

from hipext import _console as console
from hipext._archs.target import join, join_some
from hipext._cache import prune_cache
from hipext._cache.entries import is_temporary, temporary
from hipext._cache.pruning import GRACE_SECONDS, remove
from hipext._config.settings import read_settings
from hipext._errors import FULL_DISK, HipextError
from hipext._owner.install.builds import Builds
from hipext._owner.install.changes import Plan
from hipext._owner.install.choices import Choices, hold_companions, needed_by_hipext, pins_passed_over, skip
from hipext._owner.install.journal import Journal, journals
from hipext._owner.install.refusals import Refusal, Refusals, installers_log
from hipext._owner.install.report import Reported
from hipext._owner.install.selection import Selection
from hipext._owner.install.stage import Stage
from hipext._owner.installer.arguments import Arguments
from hipext._owner.installer.base import ElsewhereError, Installer, InstallerError, Pick, require_writable
from hipext._owner.installer.choose import open_installer
from hipext._owner.installer.companions import COMPANIONS, companion_cure
from hipext._owner.installer.lines import expanded
from hipext._owner.installer.packages import conflicts, installed_packages
from hipext._owner.shim import events
from hipext._owner.shim.guard import without_guard
from hipext._owner.shim.machine import this_host

_ELSEWHERE = ("--target", "--prefix", "--root", "--python", "--system", "--ignore-installed", "--directory")
_UNSUPPORTED = ("--exact", "--report", "--check")
_NAMED_FILES = 5
# The installer would take the password's start for a port, and print it.
_CUT_PASSWORD = re.compile(r"https?://[^\s:/@\[]+:(?!\d*[/?#])[^\s/?#@]+[/?#]\S*@")


@dataclass(frozen=True)
class Outcome:
    changed: list[str]
    """A requirement for each package that was added or replaced."""
    reported: list[Reported]
    refused: list[Refusal]
    conflicts: list[str]
    """The requirements of packages that stay, and that are no longer met."""
    passed_over: list[str]
    """The pins on torch that it does not meet."""
    is_dry_run: bool


def _check(arguments: Arguments) -> None:
    for name, _ in arguments.options:
        if name in _ELSEWHERE:
            raise ElsewhereError(name)
        if name in _UNSUPPORTED:
            raise HipextError(f"{name} is not supported. Give it to the installer itself, outside `hipext run`.")
    values = (value for _, value in [*arguments.options, *arguments.file_options] if value)
    if any(map(_CUT_PASSWORD.search, [*values, *(expanded(line.text) for line in arguments.lines)])):
        raise HipextError("a URL has a password with /, ? or # in it. Write those as %2F, %3F and %23.")


@contextmanager
def _own_turn() -> Iterator[None]:
    """One install at a time in an environment, whoever runs it. A lock on the folder itself leaves no file."""
    folder = os.open(sys.prefix, os.O_RDONLY)
    try:
        # A setup.py may start an install, while the install that runs the setup.py has the turn.
        if events.VARIABLE not in os.environ:
            with suppress(OSError):  # Some shared file systems have no locks.
                try:
                    fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    console.say(f"waiting for another install into {sys.prefix}")
                    fcntl.flock(folder, fcntl.LOCK_EX)
        yield
    finally:
        os.close(folder)


def _undo_killed_install() -> None:
    for journal in journals():
        if os.access(journal.site, os.W_OK) and (changed := journal.recover()) is not None:
            console.notice(
                f"an earlier install into {journal.site} was killed halfway, and has been undone, "
                "except where pip or uv has gone on from it since."
            )
            if changed:
                console.notice(f"these have changed since then, and stay as they are: {join_some(changed)}.")


@contextmanager
def _scratch() -> Iterator[Path]:
    """Only its owner can read it. That of a killed install may hold gigabytes, so the next one removes it."""
    place = Path(tempfile.gettempdir())
    for leftover in filter(is_temporary, place.glob(".*")):
        with suppress(OSError):
            if leftover.lstat().st_uid == os.getuid():
                remove(leftover, grace=GRACE_SECONDS)
    with temporary(place) as folder:
        (private := folder / "install").mkdir(mode=0o700)
        yield private


def _resolve(installer: Installer, stage: Stage, builds: Builds, choices: Choices, *, reinstalls: bool) -> list[Pick]:
    def resolve(left_out: Iterable[str]) -> list[Pick]:
        installer.leave_out(left_out)
        builds.briefing.left_out = sorted(installer.left_out)
        return stage.resolve(reinstalls=reinstalls)

    skip(installer, choices.skipped)
    if not choices.passes_over_pins:
        return resolve([])
    hold_companions(installer)
    if not choices.ignores_torch_pins:
        try:
            return resolve([])
        except InstallerError as error:
            if error.is_of_a_build:
                raise
    return resolve(installer.torch_family)


def _refused(refusals: Sequence[Refusal], *, has_others: bool) -> HipextError:
    lines = [refusals[0].in_full()]
    if len(refusals) > 1:
        for one in (one for one in refusals if "\n" in one.detail):
            console.notice(f"{one.title}: {one.detail}")
        lines = [f"{len(refusals)} packages cannot be installed.", *(f"  {one}" for one in refusals)]
    if has_others:
        skips = shlex.join(word for one in refusals for word in ("--skip", one.name))
        lines.append(f"To install the others, pass --keep-going. To install all that needs these too, pass {skips}.")
    return HipextError("\n".join(lines))


def _apply(installer: Installer, plan: Plan, outcome: Outcome) -> None:
    with Journal(installer.site).applying(plan.changes):
        installer.checkouts.clear()
        for path, kept in plan.displaced.items():
            console.notice(f"no package listed {path}, and a new one has that file. Yours is now {kept.name}.")
        for conflict in outcome.conflicts:
            console.notice(conflict)
        if signal.sigpending():
            console.notice(f"the install of {join(outcome.changed)} was too far on to stop, and is complete.")


def _install(installer: Installer, builds: Builds, choices: Choices, scratch: Path) -> Outcome:
    is_dry_run, reinstalls = installer.arguments.take("--dry-run"), installer.arguments.take("--force-reinstall")
    named = sorted({line.name for line in installer.arguments.lines} & installer.torch_family.keys())
    if named and reinstalls:
        console.notice(f"hipext never replaces your {join(named)}.")
    builds.briefing.is_forecast, host, requests = is_dry_run, this_host(), len(installer.arguments.lines)
    refusals = Refusals(builds.briefing, host.backend, keeps_going=choices.keeps_going and not is_dry_run)
    stage = Stage(installer, builds, refusals, scratch)
    selection = Selection(installer, stage, builds, refusals, scratch)
    if not is_dry_run:
        installer.check_destination()
    console.say(f"resolving, for torch {host.torch.version}")
    picks = _resolve(installer, stage, builds, choices, reinstalls=reinstalls)
    if kept := needed_by_hipext(installer, picks):
        for pick, need in kept.items():
            console.notice(
                f"{pick.name} stays at {installer.installed[pick.name].version}, since hipext needs {need}. "
                f"To have {pick.version} all the same, install it last, with pip or uv itself."
            )
        skipped = (*choices.skipped, *(pick.name for pick in kept))
        picks = _resolve(installer, stage, builds, replace(choices, skipped=skipped), reinstalls=reinstalls)
    for warning in sorted(installer.warnings):
        console.notice(warning)
    if picks and not is_dry_run:
        require_writable(installer.site)
        console.say(f"getting {join(pick.name for pick in picks)}")
    selection.get_and_judge(picks, reinstalls=reinstalls)
    plan = selection.plan()
    if refusals.all:
        if not (choices.keeps_going or is_dry_run):
            raise _refused(refusals.all, has_others=requests > len(refusals.all))
        selection.drop_needers()
        plan = selection.plan()
    packages = [one.package for one in stage.packages.values()]
    outcome = Outcome(
        changed=[str(pick) for pick in [*(one.pick for one in stage.packages.values()), *stage.foreseen.values()]],
        reported=selection.reports(of_all_native=is_dry_run),
        refused=refusals.all,
        conflicts=list(conflicts(installer.installed, {one.name: one for one in packages})),
        passed_over=pins_passed_over(installer, packages) if choices.passes_over_pins else [],
        is_dry_run=is_dry_run,
    )
    if stage.packages and not is_dry_run:
        _apply(installer, plan, outcome)
    return outcome


def _explained(error: InstallerError, installer: Installer) -> str:
    """Only advice rests on the installer's words."""
    lines, family = [str(error)], installer.torch_family.keys() - installer.left_out
    named = set(re.findall(r"[\w-]+", str(error).lower()))
    for name in (name for name in COMPANIONS if name in named and name not in installer.installed):
        cure = companion_cure(name, installer.installed, is_pip=installer.is_pip)
        lines.append(f"{name} is not installed, and must fit your torch. {cure}")
    pinned = [name for name in sorted(family, key=len) if re.search(rf"(?<![\w-]){name} ?[=<>~!]", str(error))]
    if error.is_of_a_full_disk:
        lines.append(FULL_DISK)
    elif pinned and not error.is_of_a_build:
        lines.append(f"hipext never replaces your {pinned[0]}. To try with it anyway, pass --ignore-torch-pins.")
    elif len(lines) == 1 and len(installer.arguments.lines) > 1 and not error.is_of_a_build:
        lines.append("To do without a package, pass --skip NAME.")
    if log := installers_log("install.log", error):
        lines.append(f"{log}.")
    return "\n".join(lines)


def _state_since(before: set[Path]) -> str:
    """A setup.py may run pip itself."""
    if changed := before ^ {
        package.info for package in installed_packages().values() if package.info.suffix == ".dist-info"
    }:
        names = sorted(info.stem for info in changed)[:_NAMED_FILES]
        return f"hipext has installed nothing. Something else has added or removed {join(names)} meanwhile."
    return "The environment is as it was."


def _run(arguments: Arguments, choices: Choices, scratch: Path, *, is_pip: bool) -> Outcome:
    builds = Builds(scratch)
    installer = open_installer(arguments, scratch, without_guard(builds.environ()), builds.listen, is_pip=is_pip)
    builds.brief(arguments, is_pip=is_pip)
    before = {package.info for package in installer.installed.values() if package.info.suffix == ".dist-info"}
    try:
        return _install(installer, builds, choices, scratch)
    except InstallerError as error:
        cause = _explained(error, installer)
    except (HipextError, OSError) as error:
        cause = console.error_text(error).removeprefix("hipext: error: ")
    finally:
        installer.remove_checkouts()
    if Journal(installer.site).is_unfinished:
        raise HipextError(f"{cause}\nThe install could not be undone. The next `hipext install` tries that again.")
    raise HipextError(f"{cause}\n{_state_since(before)}")


def install(arguments: Arguments, choices: Choices, *, is_pip: bool) -> Outcome:
    _check(arguments)
    if not find_spec("torch"):
        raise HipextError(
            f"{sys.executable} has no torch, and hipext installs into its own environment. Install the torch for "
            "your GPU first, or install hipext into the environment that has it."
        )
    active = "" if choices.is_for_script else os.environ.get("VIRTUAL_ENV")
    if active and os.path.realpath(active) != os.path.realpath(sys.prefix):
        console.notice(
            f"this hipext installs into {sys.prefix}, and the active environment is {active}. "
            "For that one, run `python -m hipext install`."
        )
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_DFL:  # Not under `nohup`.
            signal.signal(number, lambda received, _: sys.exit(128 + received))
    limit = read_settings({}, os.environ).cache_limit
    with _own_turn(), _scratch() as scratch:
        _undo_killed_install()
        outcome = _run(arguments, choices, scratch, is_pip=is_pip)
    prune_cache(limit)
    return outcome
