"""An sdist that is assembled outside the source tree."""

import os
import shutil
import tempfile
from pathlib import Path
from typing import Any

from setuptools.command.sdist import sdist

from hipext._setup.build_ext import files_for_sdist
from hipext._wheels import guard_file


class Sdist(sdist):
    def make_distribution(self) -> None:
        job, name = self.distribution._hipext_job, self.distribution.get_fullname()  # type: ignore[attr-defined]
        egg_info: Any = self.get_finalized_command("egg_info")
        egg_folder = Path(egg_info.egg_info)

        def is_source(file: str) -> bool:
            made = os.path.isabs(file) or file.startswith("build/") or os.path.basename(file) == guard_file.FILE_NAME
            return not made and not (job.root / file).is_relative_to(job.tree.build_base)

        files = sorted({*filter(is_source, self.filelist.files), *files_for_sdist(job)})
        with tempfile.TemporaryDirectory(prefix="hipext-sdist-") as scratch:
            release = Path(scratch, name)
            self.make_release_tree(str(release), files)
            # Without its version control, a wheel built from the sdist learns its package data from this list.
            (egg_folder / "SOURCES.txt").write_text("\n".join(files), encoding="utf-8")
            shutil.copytree(egg_folder, release / package_root(self.distribution) / egg_folder.name, dirs_exist_ok=True)
            base = os.path.join(os.path.abspath(self.dist_dir or "dist"), name)
            self.archive_files = [self.make_archive(base, "gztar", root_dir=scratch, base_dir=name)]


def package_root(distribution: Any) -> str:
    return str((distribution.package_dir or {}).get("", "."))
