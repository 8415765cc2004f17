"""An sdist that is assembled outside the source tree."""

import gzip
import os
import shutil
import tarfile
import tempfile
from pathlib import Path
from typing import Any

from setuptools.command.sdist import sdist

from hipext._build.checkout import Checkout
from hipext._build.provenance import unpredicted_files
from hipext._config.settings import read_source_date
from hipext._errors import HipextError
from hipext._plan.headers import Predictor
from hipext._plan.project_files import sdist_files
from hipext._setup.description import describe
from hipext._sources.scanner import Scanner
from hipext._sources.tree import is_inside
from hipext._system.files import plain_mode
from hipext._wheels import guard_file


class OutsideSourceError(HipextError):
    """No sdist can be made of this project, though a wheel can."""


def files_for_sdist(checkout: Checkout, distribution: Any) -> list[str]:
    tree = checkout.tree
    names = sdist_files(describe(checkout, distribution).project, Predictor(Scanner(tree))) + unpredicted_files(tree)
    if outside := [name for name in names if name.startswith("../")]:
        raise OutsideSourceError(
            f"an sdist cannot hold {outside[0]}, which lies outside the project. Move or link it inside, "
            "or build only a wheel (`python -m build --wheel`)."
        )
    return names


def _archive(release: Path, path: Path) -> None:
    """setuptools' own archive records the owner, the umask and the time, whatever `SOURCE_DATE_EPOCH` says."""
    date = read_source_date(os.environ)

    def neutral(member: tarfile.TarInfo) -> tarfile.TarInfo:
        member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
        member.mode, member.mtime = plain_mode(member.mode), int(member.mtime) if date is None else date
        return member

    path.parent.mkdir(parents=True, exist_ok=True)
    with gzip.GzipFile(path, "wb", mtime=date) as stream, tarfile.open(fileobj=stream, mode="w") as archive:
        archive.add(release, release.name, filter=neutral)


class Sdist(sdist):
    checkout: Checkout

    def copy_file(self, infile: Any, outfile: Any, *args: Any, **options: Any) -> Any:
        # A hard link would share the user's file, and keep a symbolic link as one that leads nowhere.
        options["link"] = None
        return super().copy_file(infile, outfile, *args, **options)

    def make_distribution(self) -> None:
        tree, name = self.checkout.tree, self.distribution.get_fullname()
        egg_info: Any = self.get_finalized_command("egg_info")
        egg_folder = Path(egg_info.egg_info)

        def is_source(file: str) -> bool:
            made = os.path.isabs(file) or os.path.basename(file) == guard_file.FILE_NAME
            return not made and not is_inside(tree.path_of(file), [tree.root / "build", tree.build_base])

        files = sorted({*filter(is_source, self.filelist.files), *files_for_sdist(self.checkout, self.distribution)})
        with tempfile.TemporaryDirectory(prefix="hipext-sdist-") as scratch:
            release = Path(scratch, name)
            self.make_release_tree(str(release), files)
            # Without its version control, a wheel built from the sdist learns its package data from this list.
            (egg_folder / "SOURCES.txt").write_text("\n".join(files), encoding="utf-8")
            shutil.copytree(egg_folder, release / package_root(self.distribution) / egg_folder.name, dirs_exist_ok=True)
            _archive(release, path := Path(self.dist_dir or "dist", f"{name}.tar.gz"))
            self.archive_files = [str(path)]


def package_root(distribution: Any) -> str:
    return str((distribution.package_dir or {}).get("", "."))
