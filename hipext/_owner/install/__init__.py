"""`hipext install`: resolve, get the wheels, judge them, and only then change the environment."""

import fcntl
import os
import re
import signal
import site
import sys
import sysconfig
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from hipext import _console as console
from hipext._archs.target import join
from hipext._cache import prune_cache
from hipext._config.settings import read_settings
from hipext._errors import HipextError, without_passwords
from hipext._owner.install.builds import BuildError, Builds
from hipext._owner.install.journal import Journal
from hipext._owner.install.selection import Reported, Selection
from hipext._owner.install.stage import Stage
from hipext._owner.installer.arguments import Arguments
from hipext._owner.installer.base import Installer, InstallerError, refuse_elsewhere, require_writable
from hipext._owner.installer.choose import has_pip, open_installer, parse
from hipext._owner.installer.packages import conflicts, installed_packages
from hipext._owner.shim import events

_ELSEWHERE = ("--target", "--prefix", "--root", "--python", "--system", "--ignore-installed", "--directory")
_UNSUPPORTED = ("--exact", "--report", "--check")
_NAMED_FILES = 5


@dataclass(frozen=True)
class Outcome:
    changed: list[str]
    """A requirement for each package that was added or replaced."""
    reported: list[Reported]
    is_dry_run: bool = False


def _read_arguments(words: Sequence[str]) -> Arguments:
    arguments = parse(words, is_pip=has_pip())
    for name, _ in arguments.options:
        if name in _ELSEWHERE:
            raise refuse_elsewhere(name)
        if name in _UNSUPPORTED:
            raise HipextError(f"{name} is not supported. Give it to the installer itself.")
    return arguments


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
    for folder in [sysconfig.get_path("purelib"), *([site.getusersitepackages()] if site.ENABLE_USER_SITE else [])]:
        if os.access(folder, os.W_OK) and (changed := Journal(Path(folder)).recover()) is not None:
            console.notice(f"an earlier install into {folder} was killed halfway, and has been undone.")
            for path in changed:
                console.notice(f"{path} has changed since then, and stays as it is.")


def _install(installer: Installer, builds: Builds, scratch: Path) -> Outcome:
    is_dry_run, reinstalls = installer.arguments.take("--dry-run"), installer.arguments.take("--force-reinstall")
    named = sorted({line.name for line in installer.arguments.lines} & installer.torch_family.keys())
    if named and reinstalls:
        console.notice(f"hipext never replaces your {join(named)}.")
    stage = Stage(installer, builds, scratch)
    selection = Selection(installer, stage, builds, scratch)
    if not is_dry_run:
        installer.check_destination()
    console.say(f"resolving, for torch {selection.host.torch.version}")
    picks = stage.resolve(reinstalls=reinstalls)
    for warning in sorted(installer.warnings):
        console.notice(warning)
    if is_dry_run:
        return Outcome(list(map(str, picks)), [], is_dry_run=True)
    if picks:
        require_writable(installer.site)
        console.say(f"getting {join(pick.name for pick in picks)}")
    reported = selection.get_and_judge(picks, reinstalls=reinstalls)
    outcome = Outcome([str(one.pick) for one in stage.packages.values()], reported)
    if stage.packages:
        plan, new = selection.plan(), {name: one.package for name, one in stage.packages.items()}
        broken = list(conflicts(installer.installed, new))
        with Journal(installer.site).applying(plan.changes):
            installer.checkouts.clear()
            for path, kept in plan.displaced.items():
                console.notice(f"no package listed {path}, and a new one has that file. Yours is now {kept.name}.")
            for conflict in broken:
                console.notice(conflict)
            if signal.sigpending():
                console.notice(f"the install of {join(outcome.changed)} was too far on to stop, and is complete.")
    return outcome


def _explained(error: InstallerError, family: Sequence[str]) -> str:
    lines = [str(error)]
    pinned = [name for name in family if re.search(rf"(?<![\w-]){name} ?[=<>~!]", str(error))]
    if pinned and not isinstance(error, BuildError):
        lines.append(
            f"hipext never replaces your {pinned[0]}. To try the package with it anyway, pass --no-deps, and install "
            "its other dependencies yourself."
        )
    with suppress(OSError):
        lines.append(f"The installer's whole output is in {events.keep_log('install.log', error.output)}.")
    return "\n".join(lines)


def _state_since(before: set[Path]) -> str:
    """A setup.py may run pip itself."""
    if changed := before ^ {
        package.info for package in installed_packages().values() if package.info.suffix == ".dist-info"
    }:
        names = sorted(info.stem for info in changed)[:_NAMED_FILES]
        return f"hipext has installed nothing. Something else has added or removed {join(names)} meanwhile."
    return "The environment is as it was."


def _run(arguments: Arguments, scratch: Path) -> Outcome:
    builds = Builds(scratch)
    installer = open_installer(arguments, scratch, builds.environ(), builds.listen, is_pip=has_pip())
    builds.brief(arguments, is_pip=has_pip())
    before = {package.info for package in installer.installed.values() if package.info.suffix == ".dist-info"}
    try:
        return _install(installer, builds, scratch)
    except InstallerError as error:
        cause = _explained(error, list(installer.torch_family))
    except (HipextError, OSError) as error:
        cause = console.error_text(error).removeprefix("hipext: error: ")
    finally:
        installer.remove_checkouts()
    if Journal(installer.site).is_unfinished:
        raise HipextError(f"{cause}\nThe install could not be undone. The next `hipext install` tries that again.")
    raise HipextError(f"{cause}\n{_state_since(before)}")


def install(words: Sequence[str]) -> Outcome:
    if not find_spec("torch"):
        raise HipextError(
            f"{sys.executable} has no torch, and hipext installs into its own environment. Install the torch for "
            "your GPU first, or install hipext into the environment that has it."
        )
    if (active := os.environ.get("VIRTUAL_ENV")) and os.path.realpath(active) != os.path.realpath(sys.prefix):
        console.notice(
            f"this hipext installs into {sys.prefix}, and the active environment is {active}. "
            "For that one, run `python -m hipext install`."
        )
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_DFL:  # Not under `nohup`.
            signal.signal(number, lambda received, _: sys.exit(128 + received))
    limit = read_settings({}, os.environ).cache_limit
    try:
        with _own_turn(), tempfile.TemporaryDirectory(prefix="hipext-install-", ignore_cleanup_errors=True) as scratch:
            _undo_killed_install()
            outcome = _run(_read_arguments(words), Path(scratch))
    except HipextError as error:
        raise HipextError(without_passwords(str(error))) from None
    prune_cache(limit)
    return outcome
