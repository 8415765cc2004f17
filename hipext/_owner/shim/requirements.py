"""What a package needs in order to build, and the user's environment lacks. It goes into hipext's cache."""

import json
import os
import re
import sys
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from functools import cached_property
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from subprocess import CalledProcessError

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from hipext import _console as console
from hipext._archs.target import join
from hipext._cache import made
from hipext._config.pyproject import read_pyproject
from hipext._errors import Diagnosis, HipextError, naming, without_passwords
from hipext._machine.toolkit import ToolkitError
from hipext._owner.installer.arguments import Arguments
from hipext._owner.installer.base import Installer, Pick
from hipext._owner.installer.choose import has_pip, open_installer, parent_installer
from hipext._owner.installer.lines import Line
from hipext._owner.installer.views import site_in
from hipext._owner.shim import events
from hipext._owner.shim.entry import ASKING_VARIABLE
from hipext._owner.shim.environment import under_shim
from hipext._owner.shim.machine import requested_targets, this_host
from hipext._owner.shim.scripts import read_setup_script
from hipext._system.files import digest_of

# hipext runs in the process of a setup.py that uses torch's builder, so its own versions of these stand.
SHARED_WITH_HIPEXT = ("setuptools", "wheel", "packaging", "ninja", "filelock", "platformdirs", "requests")
_NEVER_FETCHED = ("torch", "hipext")
_SETUPTOOLS = "setuptools>=77"
_LAST_WITH_PKG_RESOURCES = "setuptools<81"


class _NeedsOthersError(HipextError):
    def __init__(self, names: Sequence[str]) -> None:
        reason = f"its build needs {join(names)}."
        super().__init__(reason, Diagnosis("the package", reason, "Install that first."))
        self.names = names


def _is_met(requirement: Requirement) -> bool:
    """With extras or a URL, only the installer can tell."""
    if requirement.extras or requirement.url:
        return False
    try:
        return requirement.specifier.contains(metadata.version(requirement.name), prereleases=True)
    except metadata.PackageNotFoundError:
        return False


def _cache_key(picks: Sequence[Pick], *, has_scripts: bool) -> object:
    """`None` where what stands at a path or URL may change, as a folder does."""
    for pick in picks:
        has_hash = any(re.search(r"#sha\d+=", file) for file in pick.files)
        is_of_an_index = not pick.url and not any(file.startswith("file:") for file in pick.files)
        if not (has_hash or pick.commit or is_of_an_index):
            return None
    files = sorted([*map(without_passwords, pick.files), pick.commit] for pick in picks)
    built_for = [] if all(pick.is_wheel for pick in picks) else [this_host().torch.identity, requested_targets()]
    return [sys.version, sys.abiflags, sys.executable if has_scripts else "", files, built_for]


class _Needs:
    def __init__(self, held: ExitStack, installer_process: int) -> None:
        self._held, self._installer_process, self._root = held, installer_process, Path.cwd()
        self._pyproject, self._script = read_pyproject(self._root), read_setup_script(self._root / "setup.py")
        self.first: list[str] = []
        """The folders that go before all others on `sys.path`."""
        self.last: list[str] = []

    @cached_property
    def _briefing(self) -> events.Briefing:
        """Under `hipext run`, the user's options are on the command line of their own pip or uv."""
        if given := events.read_briefing():
            return given
        folder, is_pip, arguments = parent_installer(self._installer_process) or (self._root, has_pip(), Arguments())
        sources = arguments.for_build_requirements()
        return events.Briefing(str(folder), is_pip, sources.options, sources.file_options, sources.build_constraints)

    def _scratch(self) -> Path:
        return Path(self._held.enter_context(tempfile.TemporaryDirectory(prefix="hipext-")))

    def _installer(self, lines: list[Line], *, beside_torch: bool) -> Installer:
        # Resolving may itself start a build, so a circle must be found before the installer is called.
        around = os.environ.get(events.CHAIN_VARIABLE, "").split()
        if (request := digest_of([line.text for line in lines])) in around:
            raise HipextError("a source among them needs itself in order to build.")
        briefing = self._briefing
        os.chdir(briefing.folder)
        arguments = Arguments(list(briefing.options), list(briefing.file_options), list(lines))
        for file in briefing.build_constraints:
            arguments.add_file(file, is_constraint=True)
        environ = {
            **under_shim(os.environ),
            events.CHAIN_VARIABLE: " ".join([*around, request]),
            # These are meant for the user's own requirements.
            **dict.fromkeys(["PIP_REQUIRE_HASHES", "UV_REQUIRE_HASHES", "PIP_NO_DEPS", "PIP_UPGRADE"], "0"),
        }
        environ.pop("PIP_BUILD_TRACKER", None)  # With it, pip reports a circle as a LookupError.
        installer = open_installer(arguments, self._scratch(), environ, lambda: None, is_pip=briefing.is_pip)
        installer.leave_out(briefing.left_out if beside_torch else ())
        return installer

    def _fetch(self, requirements: Sequence[str], *, beside_torch: bool) -> list[str]:
        """`beside_torch` leaves out what is installed, and so torch, where a requirement depends on it."""
        lines = list(map(Line, requirements))
        with naming(f"{join(requirements)} cannot be installed"):
            installer = self._installer(lines, beside_torch=beside_torch)
            picks = installer.resolve(installer.arguments.lines, sees_installed=beside_torch)
            picks = [pick for pick in picks if not (beside_torch and pick.name in installer.torch_family)]

            def fill(folder: Path) -> None:
                console.say(f"fetching {join(map(str, picks))}, for the build alone")
                for staged in installer.stage(picks):
                    staged.copy_to(site_in(folder))

            if not picks:
                return []
            if key := _cache_key(picks, has_scripts=beside_torch):
                return [str(site_in(self._held.enter_context(made("build-requirements", key, fill))))]
            fill(folder := self._scratch())
            return [str(site_in(folder))]

    def _add(self, texts: Iterable[object], *, beside_torch: bool = True) -> None:
        fixed = {*_NEVER_FETCHED, *(SHARED_WITH_HIPEXT if self._script.uses_builder else ())}
        try:
            parsed = [Requirement(str(one)) for one in texts]
        except InvalidRequirement as error:
            raise HipextError(f"a build requirement cannot be read: {error}") from None
        wanted = [one for one in parsed if canonicalize_name(one.name) not in fixed and Line(str(one)).applies]
        if not wanted:
            return
        briefing, unmet = self._briefing, [one for one in wanted if not _is_met(one)]
        names = [canonicalize_name(one.name) for one in unmet if not one.url]
        awaited = [name for one in wanted if (name := canonicalize_name(one.name)) in briefing.pending]
        awaited += [name for name in names if name in briefing.absent]
        if briefing.fetchable is not None:
            awaited += [name for name in names if name not in briefing.fetchable]
        if awaited:
            raise _NeedsOthersError(awaited)
        if asked := wanted if briefing.build_constraints and beside_torch else unmet:
            try:
                self.first += self._fetch(list(map(str, asked)), beside_torch=beside_torch)
            except HipextError:
                events.send("needs", " ".join(names))
                raise

    def _asked_by_backend(self, kind: str) -> list[str]:
        """setuptools would run `setup.py` for this, so its `setup_requires` are read from the text."""
        backend = self._pyproject.backend
        if not backend or backend.startswith("setuptools.") or self._pyproject.has_own_backend:
            return []
        from pyproject_hooks import BackendUnavailable, BuildBackendHookCaller, default_subprocess_runner

        def run(cmd: Sequence[str], cwd: str | None = None, extra_environ: Mapping[str, str] | None = None) -> None:
            environ = under_shim({"PYTHONPATH": os.pathsep.join([*self.first, os.environ.get("PYTHONPATH", "")])})
            default_subprocess_runner(cmd, cwd, {**environ, **(extra_environ or {}), ASKING_VARIABLE: "1"})

        caller = BuildBackendHookCaller(str(self._root), backend, runner=run)
        try:
            return list(getattr(caller, f"get_requires_for_build_{kind}")())
        except (BackendUnavailable, CalledProcessError):  # The installer's own call fails alike, and reports it.
            return []

    def _compiler_wheels(self) -> tuple[str, ...]:
        if "CUDAExtension" not in self._script.names or this_host().backend != "cuda":
            return ()
        search = this_host().toolkit_search
        return search.wheels if isinstance(search, ToolkitError) else ()

    def fetch_all(self, kind: str) -> None:
        if events.own_briefing() and (name := self._pyproject.metadata.get("name") or self._script.name):
            events.send("name", str(name))
        is_ours = self._pyproject.backend == "hipext.backend"
        if find_spec("setuptools") and not _is_met(Requirement(_SETUPTOOLS)):  # An application has pinned an old one.
            self.first += self._fetch([_SETUPTOOLS], beside_torch=False)
        self._add([*self._pyproject.build_requirements, *self._script.setup_requires])
        # NVIDIA's compiler looks for its parts beside itself, so they all go into one folder.
        self._add(self._asked_by_backend(kind), beside_torch=not is_ours)
        if is_ours:
            return
        if wheels := self._compiler_wheels():
            self.last += self._fetch(wheels, beside_torch=False)
        if "pkg_resources" in self._script.names and not find_spec("pkg_resources"):
            try:
                self.last += self._fetch([_LAST_WITH_PKG_RESOURCES], beside_torch=False)
            except HipextError as error:  # The script may have a way to do without.
                console.notice(f"setup.py uses pkg_resources, and {without_passwords(str(error))}")


def main(kind: str, installer_process: str) -> None:
    """Prints the folders for `sys.path`, and holds them until its input ends, as it does when the build does."""
    console.copy_lines_to(lambda line: events.send("line", line))
    lifeline, answers = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # A backend reads and prints as it pleases.
    os.dup2(2, 1)
    with ExitStack() as held:
        try:
            needs = _Needs(held, int(installer_process))
            needs.fetch_all(kind)
            answer: object = {"first": needs.first, "last": needs.last}
        except (HipextError, OSError) as error:
            if isinstance(error, _NeedsOthersError):
                events.send("needs", " ".join(error.names))
            answer = {"error": without_passwords(str(error))}
        print(json.dumps(answer), file=answers, flush=True)
        lifeline.read()
