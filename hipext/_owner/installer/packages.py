"""Installed packages, and the files that each one's own list gives it."""

import csv
import json
import os
import site
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from importlib import metadata
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion

from hipext._owner.installer.lines import vcs_url


@dataclass(frozen=True)
class Package:
    info: Path
    """Its `.dist-info` or `.egg-info`."""
    title: str
    version: str

    @property
    def name(self) -> str:
        return canonicalize_name(self.title)

    @property
    def site(self) -> Path:
        return self.info.parent

    @property
    def distribution(self) -> metadata.Distribution:
        return metadata.Distribution.at(self.info)

    @cached_property
    def origin(self) -> Any:
        """Its `direct_url.json`. A package from an index has none."""
        try:
            return json.loads(self.distribution.read_text("direct_url.json") or "{}")
        except ValueError:
            return {}

    @property
    def url(self) -> str:
        """For building the same again. Empty for a package from an index."""
        vcs, subdirectory = self.origin.get("vcs_info", {}), self.origin.get("subdirectory", "")
        return vcs_url(vcs.get("vcs", ""), self.origin.get("url", ""), vcs.get("commit_id", ""), subdirectory)

    @property
    def is_from_pip_or_uv(self) -> bool:
        installer = (self.distribution.read_text("INSTALLER") or "pip").strip()
        return self.info.suffix == ".dist-info" and installer in ("pip", "uv")

    @property
    def is_from_a_wheel_file(self) -> bool:
        return self.url.partition("#")[0].endswith(".whl")

    @property
    def project(self) -> Path | None:
        """The folder of an editable install."""
        if not self.origin.get("dir_info", {}).get("editable"):
            return None
        return Path(unquote(urlsplit(self.origin["url"]).path), self.origin.get("subdirectory", "")).resolve()

    @property
    def paths(self) -> list[Path]:
        return [path_in(self.site, file) for file in self.files or ()]

    def requirements(self, extras: Iterable[str] = ()) -> Iterator[Requirement]:
        """Those that apply here. One that cannot be read is passed over."""
        for text in self.distribution.requires or ():
            with suppress(ValueError, LookupError):
                one = Requirement(text)
                if not one.marker or any(one.marker.evaluate({"extra": extra}) for extra in ("", *extras)):
                    yield one

    @cached_property
    def files(self) -> list[str] | None:
        """Relative to `site`, or `None` where no installer has listed them. `SOURCES.txt` is no such list."""
        for list_name, base in (("RECORD", ""), ("installed-files.txt", self.info.name)):
            with suppress(FileNotFoundError, NotADirectoryError):
                rows = os.fsdecode((self.info / list_name).read_bytes()).splitlines()
                names = rows if base else [row[0] for row in csv.reader(rows) if row]
                own = [f"{self.info.name}/{list_name}"]  # The older list leaves itself out.
                return list(dict.fromkeys([*(os.path.normpath(os.path.join(base, name)) for name in names), *own]))
        return None


def path_in(folder: Path, file: str) -> Path:
    return Path(os.path.normpath(os.path.join(folder, file)))


def packages_in(folder: Path) -> Iterator[Package]:
    """A folder with no readable name and version is nobody's package. Nor is an egg-info that a wheel has brought."""
    of_wheels = set()
    for info in [*sorted(folder.glob("*.dist-info")), *sorted(folder.glob("*.egg-info")), *folder.glob("EGG-INFO")]:
        with suppress(OSError, ValueError, TypeError, AttributeError):  # By the release of Python.
            fields: Any = metadata.Distribution.at(info).metadata
            if fields.get("Name") and fields.get("Version"):
                package = Package(info, fields["Name"], fields["Version"])
                if info.suffix == ".dist-info":
                    of_wheels.add(package)
                elif any(f"{info.name}/PKG-INFO" in (one.files or ()) for one in of_wheels):
                    continue
                yield package


def search_path() -> list[Path]:
    """With the user's own folder, which may not exist yet. The current folder may hold a package's sources."""
    own = [site.getusersitepackages()] if site.ENABLE_USER_SITE else []
    return [Path(folder) for folder in dict.fromkeys([*sys.path, *own]) if folder and folder != os.getcwd()]


def installed_packages() -> dict[str, Package]:
    """Those that Python finds first."""
    found: dict[str, Package] = {}
    for folder in search_path():
        for package in packages_in(folder):
            found.setdefault(package.name, package)
    return found


def conflicts(installed: Mapping[str, Package], new: Mapping[str, Package]) -> Iterator[str]:
    """An installer resolves only for what it is asked for, so a package that stays may need what is replaced."""
    replaced = installed.keys() & new.keys()
    for package in (one for name, one in installed.items() if replaced and name not in new):
        for need in (one for one in package.requirements() if canonicalize_name(one.name) in replaced):
            version = new[canonicalize_name(need.name)].version
            with suppress(InvalidVersion):
                if not need.specifier.contains(version, prereleases=True):
                    yield f"{package.title} {package.version} requires {need}, and that is now {version}."
