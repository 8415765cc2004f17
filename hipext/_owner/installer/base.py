"""What pip and uv have in common."""

import base64
import csv
import hashlib
import os
import re
import shlex
import shutil
import signal
import subprocess
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from packaging.version import Version

from hipext._errors import SAYS_FULL_DISK, HipextError, without_passwords
from hipext._owner.installer.arguments import Arguments, Option, words_of
from hipext._owner.installer.lines import Line, place_of
from hipext._owner.installer.packages import Package, installed_packages, path_in
from hipext._owner.installer.torch_family import torch_family
from hipext._owner.installer.views import prefix_of
from hipext._system.process import supervised
from hipext._variables import OWN_CALL_VARIABLE

_POLL_SECONDS = 0.25
_ABOUT_A_PACKAGE = re.compile(r"(?im)^\s*warning: (.*\b(?:extra|yanked)\b.*)")
_CMAKE_ERROR = re.compile(r"(?m)^( *)CMake Error\b.*(?:\n\1  .*){0,4}")
_GIT_ERROR = re.compile(r"Running command git (?:clone|fetch).*\n(?:.*\n){0,3}? *fatal: (.*)")
_COMPILER_ERROR = re.compile(r"(?m)^ *([\w./+@~-]+(?:(?::\d+){1,2}|\(\d+\)): (?:fatal )?error: .*)")


class InstallerError(HipextError):
    """The text is a short form of `output`. It is for people: no decision reads it."""

    def __init__(self, output: str) -> None:
        self.output = without_passwords(output)
        super().__init__(_cause(self.output))

    @property
    def is_of_a_build(self) -> bool:
        """A hook that exits by itself tells hipext nothing, and the installers report it in words alone."""
        if _GIT_ERROR.search(self.output):
            return False
        return "subprocess-exited-with-error" in self.output or "build backend returned an error" in self.output

    @property
    def is_of_a_full_disk(self) -> bool:
        return bool(re.search(SAYS_FULL_DISK, self.output))

    @property
    def tools_error(self) -> str:
        """From CMake or a compiler, which print much after it. An earlier compile may only have been a probe."""
        if found := _CMAKE_ERROR.search(self.output):
            return re.sub(r" at \S+ \(\w+\):", ":", " ".join(found[0].split()))
        return "".join(_COMPILER_ERROR.findall(self.output)[-1:])


def _cause(output: str) -> str:
    if failed := _GIT_ERROR.search(output):
        return f"git fails: {failed[1]}"
    if conflict := re.search(r"The conflict is caused by:\n((?: +\S.*\n)+)", output):
        return f"the requirements conflict:\n{conflict[1].rstrip()}"
    if printed := re.search(
        r"(?:lines of output\]|\[stderr\])\n(.*?)\n\s*(?:\[end of output\]|hint:|\Z)", output, re.S
    ):
        return "\n".join(line.strip() for line in printed[1].strip().splitlines()[-6:])
    lines = [line.strip() for line in output.splitlines() if line.strip()]
    if "Traceback (most recent call last):" in lines:
        return lines[-1]
    first = next((index for index, line in enumerate(lines) if re.match("(?i)error|\u00d7", line)), len(lines) - 1)
    return "\n".join(re.sub("^(?i:error:|\u00d7) ", "", line) for line in lines[max(first, 0) :][:8])


@dataclass(frozen=True)
class Pick:
    """One package that the installer has chosen."""

    name: str
    version: str
    """uv leaves it empty for a folder."""
    is_wheel: bool
    url: str = ""
    """For one that was asked for by its path or URL, as a requirement spells it."""
    commit: str = ""
    is_editable: bool = False
    files: tuple[str, ...] = ()
    """The URLs of its files, each with its hash where that is known."""

    def __str__(self) -> str:
        return without_passwords(f"{self.name} @ {self.url}") if self.url else f"{self.name}=={self.version}"

    def is_met_by(self, version: str) -> bool:
        """A build may add a label such as `+rocm7.2`, and only it knows the version of a folder."""
        if self.url:
            return True
        wanted, found = Version(self.version), Version(version)
        return wanted == found or (not self.is_wheel and Version(wanted.public) == Version(found.public))

    @property
    def folder(self) -> Path | None:
        place, subdirectory = place_of(self.url) if self.url.startswith("file:") else ("", "")
        return Path(place, subdirectory) if os.path.isdir(place) else None


@dataclass(frozen=True)
class Staged:
    """A package as the installer would have installed it, in a temporary folder."""

    pick: Pick
    package: Package
    site: Path
    """Where it belongs."""

    def files_for(self, site: Path) -> dict[Path, Path]:
        """Where each file goes if `site` stands for site-packages, and where it is now."""
        files = {path_in(site, file): path_in(self.package.site, file) for file in self.package.files or ()}
        return {path: staged for path, staged in files.items() if staged.is_file()}

    def with_metadata(self, name: str, text: str) -> "Staged":
        """With one more file in its dist-info, unless it has one of that name."""
        info, content = self.package.info, text.encode()
        if (info / name).exists():
            return self
        (info / name).write_bytes(content)
        digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).decode().rstrip("=")
        with (info / "RECORD").open("a", encoding="utf-8", newline="") as record:
            csv.writer(record).writerow([f"{info.name}/{name}", f"sha256={digest}", len(content)])
        return replace(self, package=replace(self.package))  # The copy reads its list of files anew.

    def copy_to(self, site: Path) -> None:
        for path, file in self.files_for(site).items():
            if prefix_of(site) in path.parents:
                path.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(file, path)


def _unmark(package: Package) -> None:
    """An installer marks all that it is given as the user's own request, and it is given the dependencies too."""
    (package.info / "REQUESTED").unlink(missing_ok=True)
    rows = (package.info / "RECORD").read_bytes().splitlines(keepends=True)
    mark = os.fsencode(f"{package.info.name}/REQUESTED,")
    (package.info / "RECORD").write_bytes(b"".join(row for row in rows if not row.startswith(mark)))


class Installer(ABC):
    is_pip: bool
    site: Path
    """The site-packages that it would install into."""

    def __init__(
        self, arguments: Arguments, scratch: Path, environ: Mapping[str, str], while_waiting: Callable[[], None]
    ) -> None:
        self.arguments, self._scratch, self._while_waiting = arguments, scratch, while_waiting
        # A wheel that was built earlier may be for another torch, GPU or source, so builds get a cache of their own.
        arguments.take("--quiet", "--cache-dir", "--no-build-isolation", "--color")
        self._environ = {**environ, OWN_CALL_VARIABLE: "1"}
        self.checkouts: list[Path] = []
        """The clones that it has made for editable installs, until those are installed."""
        self.warnings: set[str] = set()
        self.assumed: dict[str, Package] = {}
        self.left_out: set[str] = set()
        """Any requirement on one of these counts as met."""

    @abstractmethod
    def check_destination(self) -> None:
        """Raises what a real install would, and refuses a setting that leads out of this environment."""

    @abstractmethod
    def resolve(self, lines: Sequence[Line], *, sees_installed: bool = True) -> list[Pick]:
        """What the installer would add or replace."""

    @abstractmethod
    def read_metadata(self, line: Line) -> None:
        """Of that package alone. It raises if there is none to be had."""

    @abstractmethod
    def last_sdist(self, output: str) -> Pick | None:
        """The one that it was working on when it stopped, if that was an sdist."""

    @abstractmethod
    def find(self, name: str, version: str) -> Pick:
        """That version on the user's indexes, whatever is installed."""

    @abstractmethod
    def find_source(self, wheel: Pick) -> Pick | None:
        """`None` if the user's indexes and options offer no source of that version."""

    @abstractmethod
    def assume(self, package: Package) -> None:
        """From now on it resolves as if that package were installed, and keeps it."""

    @abstractmethod
    def is_requested(self, pick: Pick) -> bool:
        """By the user, and not only as a dependency."""

    @abstractmethod
    def _lay_out(self, picks: Sequence[Pick], root: Path) -> Iterable[tuple[Package, Path]]:
        """Installs below `root`. Gives each package with the site-packages that it belongs in."""

    def stage(self, picks: Sequence[Pick]) -> list[Staged]:
        """Downloads or builds them, with no dependencies."""
        laid_out = self._lay_out(picks, self._new_folder())
        found = {one.name: (one, site) for one, site in laid_out if one.info.suffix == ".dist-info" and one.files}
        for pick in picks:
            if pick.name not in found:
                raise HipextError(f"the installer did not supply {pick}. Look for a dry run in its configuration.")
            package = found[pick.name][0]
            commit = package.origin.get("vcs_info", {}).get("commit_id", "")
            if not pick.is_met_by(package.version) or pick.commit not in ("", commit):
                raise HipextError(f"{pick} has changed since it was resolved. Run the command again.")
            if not self.is_requested(pick):
                _unmark(package)
        return [Staged(pick, *found[pick.name]) for pick in picks]

    def leave_out(self, names: Iterable[str]) -> None:
        self.left_out.update(names)
        self.arguments.remove(lambda line: line.name in self.left_out)

    def remove_checkouts(self) -> None:
        for folder in self.checkouts:
            shutil.rmtree(folder, ignore_errors=True)
            with suppress(OSError):
                folder.parent.rmdir()

    @cached_property
    def installed(self) -> dict[str, Package]:
        return installed_packages()

    @cached_property
    def torch_family(self) -> dict[str, str]:
        return torch_family(self.installed)

    @property
    def _pins(self) -> list[str]:
        pins = [f"{name}=={version}" for name, version in self.torch_family.items()]
        return pins + [f"{name}==={Version(package.version)}" for name, package in self.assumed.items()]

    def own_line(self, pick: Pick) -> Line | None:
        """The user's requirement that this answers."""
        return _line_among(self.arguments.lines, pick)

    def line_for(self, pick: Pick, others: Iterable[Line] = ()) -> Line:
        """For exactly that package. `others` are the requirements of other packages, which may hold a password."""
        line = _line_among([*self.arguments.lines, *self.arguments.constraints, *others], pick)
        if line and (line.has_hashes or (line.location and pick.url)):
            return line
        if pick.url:
            return Line(pick.url, is_editable=True) if pick.is_editable else Line(f"{pick.name} @ {pick.url}")
        # `==1.0` would also take `1.0+cu130`.
        return replace(line or Line(""), text=f"{pick.name}{'===' if pick.is_wheel else '=='}{Version(pick.version)}")

    def _source_version(self, wheel: Pick) -> str:
        """A source has no label such as `+cu130`. A line with hashes means the very version that it names."""
        return wheel.version if self.line_for(wheel).has_hashes else Version(wheel.version).public

    def _note_warnings(self, output: str) -> None:
        self.warnings.update(map(without_passwords, _ABOUT_A_PACKAGE.findall(output)))

    def _new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self._scratch))

    def _write(self, name: str, lines: Iterable[object]) -> Path:
        (path := self._new_folder() / name).write_bytes(os.fsencode("".join(f"{line}\n" for line in lines)))
        return path

    def _requirements_file(self, lines: Iterable[Line], pins: Iterable[str] = ()) -> Path:
        """These lines, under the options and constraints of the user's own files."""
        constraints = self._write("constraints.txt", [*self.arguments.constraints, *pins])
        options = map(self._spelt_in_file, self.arguments.file_options)
        return self._write("requirements.txt", [*options, f"-c {constraints.as_uri()}", *lines])

    def _requirements(self, lines: Sequence[Line], pins: Iterable[str] = ()) -> list[str]:
        words = [f"--requirement={self._requirements_file([line for line in lines if not line.is_argument], pins)}"]
        for line in (line for line in lines if line.is_argument):
            words += ["--editable", line.text] if line.is_editable else [line.text]
        return words

    @staticmethod
    def _spelt_in_file(option: Option) -> str:
        name, value = option
        if name == "--find-links" and os.path.isabs(value or ""):
            return f"{name} {Path(value or '').as_uri()}"
        return name if value is None else f"{name} {shlex.quote(value) if ' ' in value else value}"

    @property
    def _options(self) -> list[str]:
        return words_of(self.arguments.options)

    def _run(self, command: Sequence[str | Path], **variables: str) -> str:
        log = self._scratch / "output"
        with (
            log.open("wb") as stream,
            supervised(command, env=self._environ | variables, stdout=stream, stderr=subprocess.STDOUT) as process,
        ):
            while process.returncode is None:
                with suppress(subprocess.TimeoutExpired):
                    process.wait(_POLL_SECONDS)
                self._while_waiting()
        if process.returncode:  # uv leaves its other builds running, and they would report into the next call.
            with suppress(OSError):
                os.killpg(process.pid, signal.SIGKILL)
            self._while_waiting()
        output = log.read_text(encoding="utf-8", errors="replace")
        if process.returncode:
            raise InstallerError(output)
        return output


def _line_among(lines: Iterable[Line], pick: Pick) -> Line | None:
    def answers(line: Line) -> bool:
        if line.name:
            return line.name == pick.name
        return bool(pick.url) and place_of(line.location) == place_of(pick.url)

    matching = [line for line in lines if line.applies and answers(line)]
    return max(matching, key=lambda line: (bool(line.location), line.has_hashes), default=None)


class ElsewhereError(HipextError):
    def __init__(self, setting: str) -> None:
        super().__init__(
            f"{setting} is not supported: hipext installs into its own environment, beside the torch that is there. "
            "Install hipext into the other environment, and run it from there."
        )
        self.setting = setting


def require_writable(site: Path) -> None:
    nearest = next(folder for folder in (site, *site.parents) if folder.exists())
    if not os.access(nearest, os.W_OK):
        raise HipextError(
            f"you cannot write to {site}. Run this as its owner, or install torch and hipext into an environment "
            "of your own."
        )
