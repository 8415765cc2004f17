"""Which files an install writes and removes. Only an installer's own list makes a file a package's."""

import filecmp
import os
import sys
import sysconfig
import tempfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import count
from pathlib import Path

from packaging.utils import canonicalize_name

from hipext._errors import Diagnosis, HipextError, Obstacle
from hipext._owner.install.journal import SPARE_SUFFIX, bytecode_of
from hipext._owner.installer.base import Staged
from hipext._owner.installer.packages import Package, packages_in, path_in
from hipext._owner.installer.views import prefix_of


class UnplaceableError(HipextError):
    """One package cannot go where it belongs."""

    def __init__(self, name: str, obstacle: Obstacle, reason: str, cure: str) -> None:
        super().__init__(f"{reason} {cure}", Diagnosis(obstacle, reason, cure))
        self.name = name


@dataclass
class Plan:
    changes: dict[Path, Path | None] = field(default_factory=dict)
    displaced: dict[Path, Path] = field(default_factory=dict)
    """Files that no package lists and that a new one overwrites, with the names that they are kept under."""


def _is_same(first: Path, second: Path) -> bool:
    return first.is_file() and filecmp.cmp(first, second, shallow=False)


def _sites_beside(site: Path) -> list[Path]:
    """Where an older version is removed. One in any other folder stays, as under pip."""
    own = [Path(sysconfig.get_path(kind)) for kind in ("purelib", "platlib")]
    sites = [site, *own] if site in own else [site]
    return list({os.path.realpath(folder): folder for folder in reversed(sites)}.values())


class _Environment:
    def __init__(self, site: Path, scratch: Path) -> None:
        self._sites, self._prefix, self._scratch = _sites_beside(site), prefix_of(site), scratch
        self.packages = [package for folder in self._sites for package in packages_in(folder)]
        self._real = cache(os.path.realpath)

    def is_behind_link(self, path: Path) -> bool:
        """As where a package's folder was replaced by a link to a checkout."""
        site = next((site for site in self._sites if site in path.parents), None)
        return bool(site) and not Path(self._real(path.parent)).is_relative_to(self._real(site or ""))

    def files_to_remove(self, package: Package) -> Iterator[Path]:
        if package.files is None:
            reason = f"{package.title} {package.version} has no list of its files in {package.info}"
            cure = f"Remove it first, with `pip uninstall {package.name}` or the tool that installed it."
            raise UnplaceableError(package.name, "your set-up", f"{reason}, so hipext cannot replace it.", cure)
        for path in package.paths:
            if self._prefix in path.parents and not self.is_behind_link(path) and (path.is_symlink() or path.is_file()):
                yield from (path, *bytecode_of(path))

    def without_egg_links(self, names: Collection[str], installed: Mapping[str, Package]) -> dict[Path, Path | None]:
        """`setup.py develop` leaves a link, a line in a shared file, and scripts. The project is the user's."""
        changes: dict[Path, Path | None] = {}
        for site in self._sites:
            links = [link for link in site.glob("*.egg-link") if canonicalize_name(link.stem) in names]
            changes |= dict.fromkeys(links)
            projects = {path_in(site, os.fsdecode(link.read_bytes()).partition("\n")[0].strip()) for link in links}
            if projects and (shared := site / "easy-install.pth").is_file():
                lines = shared.read_bytes().splitlines(keepends=True)
                kept = [line for line in lines if path_in(site, os.fsdecode(line).strip()) not in projects]
                (edited := Path(tempfile.mkdtemp(dir=self._scratch), shared.name)).write_bytes(b"".join(kept))
                changes[shared] = edited
            for package in (one for name, one in installed.items() if name in names and one.site in projects):
                scripts = (one for one in package.distribution.entry_points if one.group.endswith("_scripts"))
                changes |= dict.fromkeys(self._prefix / "bin" / os.path.basename(one.name) for one in scripts)
        return changes


def _files_of_torch(family: Collection[str], installed: Mapping[str, Package]) -> dict[str, tuple[str, Path]]:
    """By their names within site-packages, since a file in another such folder would hide them."""
    files: dict[str, tuple[str, Path]] = {}
    for package in (installed[name] for name in family if name in installed):
        own = [
            f"{name}/__init__.py" for name in ("torch", "triton") if package.name.removesuffix("-rocm").endswith(name)
        ]
        files |= {file: (package.title, path_in(package.site, file)) for file in [*(package.files or ()), *own]}
    return files


def _spare_name(path: Path) -> Path:
    names = (path.with_name(f"{path.name}{SPARE_SUFFIX}{number or ''}") for number in count())
    return next(name for name in names if not os.path.lexists(name))


def plan_changes(
    staged: Sequence[Staged], site: Path, installed: Mapping[str, Package], family: Collection[str], scratch: Path
) -> Plan:
    environment, names = _Environment(site, scratch), {one.pick.name for one in staged}
    for name in names & installed.keys():
        if installed[name].info.name == "EGG-INFO" and installed[name].site.is_relative_to(sys.prefix):
            reason = f"{name} is installed as an egg, which would hide the new one."
            raise UnplaceableError(name, "your set-up", reason, f"Run `pip uninstall {name}`.")
    old = [package for package in environment.packages if package.name in names]
    of_others = {path for package in environment.packages if package.name not in names for path in package.paths}
    removed = {path for package in old for path in environment.files_to_remove(package)} - of_others
    plan = Plan(dict.fromkeys(sorted(removed)) | environment.without_egg_links(names, installed))
    of_torch = _files_of_torch(family, installed)
    for one in staged:
        for path, file in one.files_for(one.site).items():
            if owner := of_torch.get(os.path.relpath(path, one.site)):
                if path.suffix == ".pyc" or _is_same(owner[1], file):
                    continue
                reason = f"{one.pick.name} would overwrite {owner[1]}, which is {owner[0]}'s."
                raise UnplaceableError(one.pick.name, "the package", reason, "hipext never does that.")
            if environment.is_behind_link(path):
                reason = (
                    f"{one.pick.name} would write to {path}, and a link leads that out of the environment, to "
                    f"{os.path.realpath(path)}."
                )
                cure = "Remove the link, or put the folder in its place."
                raise UnplaceableError(one.pick.name, "your set-up", reason, cure)
            is_listed = path in plan.changes or path in of_others or path.suffix == ".pyc"
            if not is_listed and path.is_file() and not _is_same(path, file):
                plan.displaced[path] = _spare_name(path)
                plan.changes[plan.displaced[path]] = path
            plan.changes[path] = file
    return plan
