"""pip. `--report` says what it would install, and `--root` with `--ignore-installed` lays that out elsewhere."""

import ast
import json
import os
import re
import shutil
import site
import sys
import sysconfig
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from importlib import metadata
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from packaging.utils import canonicalize_name, parse_sdist_filename
from packaging.version import Version

from hipext._cache import opened_until_exit
from hipext._errors import HipextError
from hipext._owner.installer.arguments import Arguments, from_sources, words_of
from hipext._owner.installer.base import ElsewhereError, Installer, InstallerError, Pick
from hipext._owner.installer.lines import Line, expanded, vcs_url
from hipext._owner.installer.packages import Package, packages_in
from hipext._owner.installer.torch_family import write_stub
from hipext._system.process import probe, script_command

COMMAND = (sys.executable, "-m", "pip")
_OLDEST = "22.2"
_FIRST_WITH_SEPARATE_BUILD_CONSTRAINTS = "26.2"
_NOT_FOR_A_LOOKUP = ("--no-binary", "--only-binary", "--prefer-binary", "--break-system-packages")
_EMPTY_LIST = " "  # pip ignores an empty variable, and would turn to its configuration files.


def is_too_old() -> bool:
    return Version(metadata.version("pip")) < Version(_OLDEST)


def _pick_of(item: Any) -> Pick:
    source, fields = item["download_info"], item["metadata"]
    vcs, is_wheel = source.get("vcs_info", {}), unquote(urlsplit(source["url"]).path).endswith(".whl")
    url = vcs_url(vcs.get("vcs", ""), source["url"], vcs.get("commit_id", ""), source.get("subdirectory", ""))
    digest = source.get("archive_info", {}).get("hash")
    return Pick(
        name=canonicalize_name(fields["name"]),
        version=fields["version"],
        is_wheel=is_wheel,
        url=url if item["is_direct"] else "",
        commit=vcs.get("commit_id", ""),
        is_editable=bool(source.get("dir_info", {}).get("editable")),
        files=(f"{source['url']}#{digest}" if digest else source["url"],),
    )


class Pip(Installer):
    is_pip = True

    def __init__(
        self, arguments: Arguments, scratch: Path, environ: Mapping[str, str], while_waiting: Callable[[], None]
    ) -> None:
        super().__init__(arguments, scratch, environ, while_waiting)
        if is_too_old():
            raise HipextError(f"this needs pip {_OLDEST} or later. Run `python -m pip install --upgrade pip`.")
        # A quiet pip prints no settings and no versions.
        self._environ |= {"PIP_DISABLE_PIP_VERSION_CHECK": "1", "PIP_QUIET": "0"}
        self._settings = self._read_settings()
        for key in ("target", "prefix", "root", "python"):
            if self._settings.get(key):
                raise ElsewhereError(f"pip's setting `{key}` (PIP_{key.upper()}, or in its configuration)")
        self._take_over_files()
        self._requested = {line.name for line in arguments.lines}
        self._by_url: list[Line] = []
        """Other packages' requirements. The report has their URLs without the passwords."""
        self.site = self._choose_site()
        self._clones = scratch.resolve() / "src"
        self._cloned: dict[str, Path] = {}
        self._cache = scratch / "pip"
        self._cache.mkdir()
        for name in ("http", "http-v2"):
            (self._cache / name).symlink_to(opened_until_exit("downloads", name))
        (scratch / "stubs").mkdir()
        for name in self.torch_family.keys() - self.installed.keys():
            write_stub(scratch / "stubs", name, self.torch_family[name])
        path = filter(None, [self._environ.get("PYTHONPATH"), str(scratch / "stubs")])
        self._environ["PYTHONPATH"] = os.pathsep.join(path)

    def _read_settings(self) -> dict[str, str]:
        """From its configuration files and its variables."""
        # `--isolated` ignores PIP_QUIET, and each `--verbose` undoes one step of a file's `quiet`.
        isolated = ["--isolated", *["--verbose"] * 3] if self.arguments.has("--isolated") else []
        listed = self._run([*COMMAND, "config", "list", *isolated])
        rows = re.findall(r"(?m)^(global|install|:env:)\.([\w-]+)=(.*)$", listed)
        rows.sort(key=lambda row: ["global", "install", ":env:"].index(row[0]))
        return {key: value for _, key, text in rows if (value := ast.literal_eval(text))}

    def _take_over_files(self) -> None:
        """Each later call would read them again, and one of them pip refuses without isolation."""
        constrains_builds = Version(metadata.version("pip")) < Version(_FIRST_WITH_SEPARATE_BUILD_CONSTRAINTS)
        for key in ("constraint", "requirement", "build-constraint"):
            self._environ[f"PIP_{key.upper().replace('-', '_')}"] = _EMPTY_LIST
            for file in self._settings.get(key, "").split():
                if key == "build-constraint" or (key == "constraint" and constrains_builds):
                    self.arguments.build_constraints.append(file)
                if key != "build-constraint":
                    self.arguments.add_file(file, is_constraint=key == "constraint")

    def _choose_site(self) -> Path:
        own = Path(sysconfig.get_path("purelib"))
        if self.arguments.has("--user", "--no-user"):
            is_user = self.arguments.has("--user")
        elif "user" in self._settings:
            is_user = self._settings["user"].lower() in ("1", "y", "yes", "t", "true", "on")
        elif is_user := bool(site.ENABLE_USER_SITE) and own.is_dir() and not os.access(own, os.W_OK):
            self.arguments.options.append(("--user", None))  # As pip decides, but it would look below `--root`.
        return Path(site.getusersitepackages()) if is_user else own

    def _install(self, words: Sequence[str | Path], command: Sequence[str] = COMMAND) -> str:
        own: list[str | Path] = ["--no-input", "--cache-dir", self._cache]
        # Without `--use-pep517`, an older pip runs `setup.py develop`, which writes into the environment.
        own += ["--no-build-isolation", "--use-pep517"]
        return self._run([*command, "install", *own, *self._options, *words])

    def check_destination(self) -> None:
        # With `--report` or `--root`, pip does not look whether the system manages this Python.
        if sys.prefix == sys.base_prefix:
            self._install(["--dry-run", "--requirement", self._write("nothing.txt", [])])

    def _report(self, words: Sequence[str]) -> list[Any]:
        report = self._new_folder() / "report.json"
        without = [*script_command(Path(__file__).with_name("pip_without.py")), ",".join(self.left_out)]
        dry_run: list[str | Path] = [*words, "--dry-run", "--report", report, "--src", self._clones]
        self._note_warnings(self._install(dry_run, without if self.left_out else COMMAND))
        items: list[Any] = json.loads(report.read_bytes())["install"] if report.exists() else []
        texts = (text for item in items for text in item["metadata"].get("requires_dist", ()))
        self._by_url += [Line(text.partition(" ;")[0]) for text in texts if "@" in text]
        return items

    def resolve(self, lines: Sequence[Line], *, sees_installed: bool = True) -> list[Pick]:
        pins = self._pins if sees_installed else []
        words = [*words_of(self.arguments.projects), *self._requirements(lines, pins)]
        items = self._report(words if sees_installed else [*words, "--ignore-installed"])
        self._requested |= {_pick_of(item).name for item in items if item["requested"]}
        return [self._in_own_checkout(_pick_of(item)) for item in items]

    def _in_own_checkout(self, pick: Pick) -> Pick:
        """pip clones an editable URL while it resolves, and would reset a clone that holds the user's edits."""
        if not pick.folder or self._clones not in pick.folder.parents:
            return pick
        usual = Path(sys.prefix if sys.prefix != sys.base_prefix else "", "src")
        folder = Path([self._settings.get("src", usual), *self.arguments.values("--src")][-1]).expanduser().resolve()
        name, *below = pick.folder.relative_to(self._clones).parts
        heads = [probe(["git", "-C", place / name, "rev-parse", "HEAD"]).stdout for place in (self._clones, folder)]
        if (folder / name).exists() and heads[0] != heads[1]:
            raise HipextError(
                f"{folder / name} holds another commit than the one you ask for, and may hold your edits. Update it "
                "yourself, or move it away."
            )
        pick = replace(pick, url=Path(folder, name, *below).as_uri())
        self._cloned[pick.name] = folder / name
        return pick

    def read_metadata(self, line: Line) -> None:
        self._report([*self._requirements([line]), "--no-deps", "--ignore-installed"])

    def last_sdist(self, output: str) -> Pick | None:
        files = re.findall(
            r"(?m)^ *(?:Collecting|Downloading|Obtaining|Processing|Using cached) (.+?)(?: \(.*)?$", output
        )
        try:
            name, version = parse_sdist_filename(unquote(os.path.basename(files[-1])))
        except (IndexError, ValueError):
            return None
        return Pick(name, str(version), is_wheel=False)

    def find(self, name: str, version: str) -> Pick:
        line = self.line_for(Pick(name, version, is_wheel=True))
        [item] = self._report([*self._requirements([line]), "--no-deps", "--ignore-installed"])
        return _pick_of(item)

    def _forbids_source(self, name: str) -> bool:
        def listed(key: str) -> set[str]:
            values = [*self._settings.get(key, "").split(), *self.arguments.values(f"--{key}")]
            names = ",".join(values).rpartition(":none:")[2].split(",")
            return set(map(canonicalize_name, names))

        return name in listed("only-binary") or (":all:" in listed("only-binary") and name not in listed("no-binary"))

    def _lookup_options(self) -> tuple[list[str], dict[str, str]]:
        """For `pip index`, which reads neither requirements files nor the section `[install]`."""
        variables = {f"PIP_{key.upper().replace('-', '_')}": value for key, value in self._settings.items()}
        options = from_sources(self.arguments.options)
        for name, value in from_sources(self.arguments.file_options):
            if name == "--index-url":  # In a file, it replaces all indexes so far.
                options = [option for option in options if option[0] != "--extra-index-url"]
                variables["PIP_EXTRA_INDEX_URL"] = _EMPTY_LIST
            options.append((name, value and expanded(value)))
        options = [option for option in options if option[0] not in _NOT_FOR_A_LOOKUP]
        return words_of(options), variables

    def find_source(self, wheel: Pick) -> Pick | None:
        if self._forbids_source(wheel.name):
            return None
        version, (options, variables) = self._source_version(wheel), self._lookup_options()
        command = [*COMMAND, "index", "versions", wheel.name, "--no-input", "--no-cache-dir", "--no-binary=:all:"]
        try:
            listed = self._run([*command, "--pre", *options], **variables)
        except InstallerError:  # There is no source of any version.
            return None
        versions = ", ".join(re.findall(r"(?m)^Available versions: (.*)$", listed)).split(", ")
        return Pick(wheel.name, version, is_wheel=False) if Version(version) in map(Version, versions) else None

    def assume(self, package: Package) -> None:
        self.assumed[package.name] = package
        write_stub(self._scratch / "stubs", package.name, package.version, package.distribution.requires)

    def is_requested(self, pick: Pick) -> bool:
        return pick.name in self._requested

    def _lay_out(self, picks: Sequence[Pick], root: Path) -> Iterable[tuple[Package, Path]]:
        sources = [f"--no-binary={pick.name}" for pick in picks if not pick.is_wheel and not pick.url]
        # Without `--ignore-installed`, pip would remove the old version from the real environment.
        aside: list[str | Path] = ["--no-deps", "--ignore-installed", "--root", root]
        lines = []
        for pick in picks:
            if (checkout := self._cloned.get(pick.name)) and not checkout.exists():
                self.checkouts.append(checkout)
                shutil.copytree(self._clones / checkout.name, checkout, symlinks=True)
            lines.append(Line(pick.url, is_editable=True) if checkout else self.line_for(pick, self._by_url))
        self._install([*self._requirements(lines), *sources, *aside])
        sites = {mark.parents[1] for mark in root.glob("**/*-packages/*.dist-info/INSTALLER")}
        for folder in (one for one in sites if sites.isdisjoint(one.parents)):  # A wheel may hold a copy of another.
            for package in packages_in(folder):
                yield package, Path("/", folder.relative_to(root))
