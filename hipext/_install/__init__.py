"""`hipext install`: the installer's own work under the stand-in, checked afterwards and undone on a failure."""

import json
import os
import re
import signal
import site
import sys
import sysconfig
import tempfile
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import Version

from hipext import _console as console
from hipext._archs.target import join
from hipext._cache import cache_folder
from hipext._cache.entries import turn as using
from hipext._errors import HipextError
from hipext._host.files import digest_of, write_if_changed
from hipext._host.installer import Installer, InstallerError
from hipext._install.arguments import Arguments
from hipext._install.examine import Examined, examine
from hipext._install.installed import all_installed, find_installed, origin_of
from hipext._install.rollback import Rollback
from hipext._standin import events
from hipext._standin.environment import under_stand_in
from hipext._standin.machine import requested_targets, this_host
from hipext._standin.requirements import INDEX_VARIABLE

_FROM_PYTORCH = ("torchvision", "torchaudio", "torchcodec")


@dataclass(frozen=True)
class Outcome:
    changed: list[str]
    """A requirement for each package that was added or replaced."""
    examined: list[Examined]


class _Installation:
    def __init__(self, arguments: Arguments, scratch: Path) -> None:
        self._arguments, self._host, self._wanted = arguments, this_host(), requested_targets()
        self._events, self._rollback = events.Receiver(scratch / "events"), Rollback(scratch / "kept")
        environ = {
            **under_stand_in(os.environ),
            "PIP_NO_BUILD_ISOLATION": "0",
            "UV_NO_BUILD_ISOLATION": "1",
            events.VARIABLE: str(self._events.path),
            INDEX_VARIABLE: json.dumps(arguments.index_options),
        }
        self._installer = Installer(scratch, arguments.index_options, environ, self._read_events)
        self._shown: set[str] = set()
        self._built: set[str] = set()
        self._build_failure = ""
        self._changed: dict[str, str] = {}

    def _read_events(self) -> None:
        for kind, text in self._events.new():
            if kind == "built":
                self._built.add(canonicalize_name(text))
            elif kind == "error":
                self._build_failure = text
            elif text not in self._shown:  # An installer runs a setup.py several times.
                self._shown.add(text)
                print(text, file=sys.stderr, flush=True)

    def _words(self) -> list[str]:
        words = list(self._arguments.passed_on)
        if self._arguments.upgrade and self._installer.is_uv:  # Its --upgrade reaches every dependency, torch too.
            return words + [f"--upgrade-package={name}" for name in self._arguments.names if name != "torch"]
        return [*words, "--upgrade"] if self._arguments.upgrade else words

    def _require_writable(self) -> None:
        """An installer finds that out only after the build. Outside a virtual environment, pip turns to `--user`."""
        folder = sysconfig.get_path("platlib")
        has_user_folder = site.ENABLE_USER_SITE and not self._installer.is_uv
        if os.path.isdir(folder) and not os.access(folder, os.W_OK) and not has_user_folder:
            raise HipextError(
                f"you cannot write to {folder}. Run this as its owner, or install torch and hipext into an "
                "environment of your own."
            )

    def _reinstall(self, name: str, requirement: str, *options: str) -> None:
        self._require_writable()
        self._rollback.keep([name])
        self._changed[name] = requirement
        self._installer.install(["--force-reinstall", "--no-deps", *options, requirement])

    def _reinstall_passed_over(self) -> None:
        """An installer keeps what came from the same URL, though it may have been built without its kernels."""
        for name, package in all_installed().items():
            if name in self._changed or name == "torch":
                continue
            origin = re.escape(origin_of(package).get("url", "none:"))
            urls = [url for url in self._arguments.urls if re.fullmatch(rf"(\w+\+)?{origin}([@#].*)?", url)]
            subdirectory = origin_of(package).get("subdirectory")
            if urls := [url for url in urls if not subdirectory or f"subdirectory={subdirectory}" in url]:
                self._reinstall(name, f"{name} @ {urls[0]}")
            elif self._arguments.reinstall and name in self._arguments.names:
                self._reinstall(name, f"{name}=={package.version}")

    def _examine(self, name: str) -> Examined | None:
        package = find_installed(name)
        if not package:
            return None
        is_requested = name in self._arguments.names or bool(origin_of(package))
        return examine(package, self._host, self._wanted, built=name in self._built, is_requested=is_requested)

    def _without_source(self, name: str) -> str:
        toolkit = ".".join(str(self._host.torch.toolkit_version).split(".")[:2])
        label = {"rocm": f"rocm{toolkit}", "cuda": f"cu{toolkit.replace('.', '')}"}.get(self._host.torch.backend, "cpu")
        if name in _FROM_PYTORCH:
            index = f"https://download.pytorch.org/whl/{label}"
            return f"Install it first from where your torch came: `pip install {name} --index-url {index}`."
        return "No index has its source. Name its repository: `hipext install git+https://...`."

    def _build_from_source(self, name: str, found: Examined) -> None:
        headline = f"{found.name} {found.version} does not fit: {found.misfit}"
        console.notice(f"{headline}. It is built from its source.")
        if name in self._changed:
            self._rollback.restore(name)
        try:
            self._reinstall(name, f"{name}=={Version(found.version).public}", f"--no-binary={name}")
        except InstallerError as error:
            if re.search("No matching distribution|No solution found", error.output):
                raise HipextError(f"{headline}.\n{self._without_source(name)}") from None
            raise

    def _checked(self, names: Iterable[str]) -> Iterable[Examined]:
        for name in names:
            found, package = self._examine(name), find_installed(name)
            # What the user has just named by its file or URL is not swapped for an index's package of that name.
            is_by_name = package and not (name in self._changed and origin_of(package))
            if found and found.misfit and not found.built and is_by_name:
                self._build_from_source(name, found)
                found = self._examine(name)
            if found and found.misfit:
                raise HipextError(f"{found.name} {found.version} does not fit: {found.misfit}.")
            if found and (found.extensions or found.compiles_when_run):
                yield found

    def _install(self) -> Outcome:
        console.say(f"resolving, for torch {self._host.torch.version}")
        self._changed = self._installer.plan(self._words())
        if "torch" in self._changed:
            raise HipextError(f"this would replace torch {self._host.torch.version}, which hipext never does.")
        if self._arguments.dry_run:
            return Outcome(list(self._changed.values()), [])
        if self._changed:
            self._require_writable()
            console.say(f"installing {join(self._changed)}")
            self._rollback.keep(self._changed)
            self._installer.install(self._words())
        self._reinstall_passed_over()
        examined = list(self._checked(dict.fromkeys([*self._changed, *set(self._arguments.names) - {"torch"}])))
        return Outcome(list(self._changed.values()), examined)

    def _explained(self, error: InstallerError) -> str:
        write_if_changed(log := cache_folder() / "install.log", error.output.encode())
        lines = [self._build_failure or str(error)]
        if not self._build_failure and re.search(r"(?<![\w-])torch ?[=<>~!]", str(error)):
            lines.append(
                f"hipext never replaces your torch ({self._host.torch.version}). To try the package with it "
                "anyway, pass --no-deps, and install its other dependencies yourself."
            )
        return "\n".join([*lines, f"The installer's whole output is in {log}."])

    def run(self) -> Outcome:
        try:
            return self._install()
        except BaseException as error:
            self._rollback.restore_all()
            if not isinstance(error, HipextError):
                raise
            cause = self._explained(error) if isinstance(error, InstallerError) else error
            raise HipextError(f"{cause}\nThe environment is as it was.") from None


def _stop_in_order(signals: Sequence[signal.Signals]) -> None:
    for number in signals:
        if signal.getsignal(number) == signal.SIG_DFL:  # Not under `nohup`.
            signal.signal(number, lambda received, _: sys.exit(128 + received))


def _own_turn() -> AbstractContextManager[None]:
    """One install at a time in an environment, since a rollback would undo another's work."""
    if events.VARIABLE in os.environ:  # A setup.py has started this one, and the install that runs it has the turn.
        return nullcontext()
    folder = cache_folder() / "installs" / digest_of(os.path.realpath(sys.prefix))[:24]
    return using(folder, on_waiting=lambda: console.say(f"waiting for another install into {sys.prefix}"))


def install(arguments: Arguments) -> Outcome:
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
    _stop_in_order([signal.SIGTERM, signal.SIGHUP])
    with _own_turn(), tempfile.TemporaryDirectory(prefix="hipext-install-") as scratch:
        return _Installation(arguments, Path(scratch)).run()
