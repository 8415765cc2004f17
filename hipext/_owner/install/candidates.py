"""A staged or installed package with its files, ready to be judged."""

from collections.abc import Callable, Mapping
from pathlib import Path

from hipext._owner.install.editable import files_in, import_root, is_in_a_package
from hipext._owner.install.judge import Candidate
from hipext._owner.installer.base import Staged
from hipext._owner.installer.packages import Package
from hipext._owner.shim.left_out import DEVICE_SUFFIXES
from hipext._system.fingerprints import was_written_since


def _with_project(
    project: Path, files: Mapping[Path, Path], is_its_binary: Callable[[Path, Path], bool]
) -> tuple[Path, dict[Path, Path]]:
    """No list has the files of an editable package, and its folder may hold other projects' binaries too."""
    root = import_root(project, (file for file in files.values() if file.suffix == ".pth"))
    binaries = [path for path in files_in(project, (".so",)) if is_its_binary(path, root)]
    return root, {**files, **{path: path for path in [*binaries, *files_in(project, (".py", *DEVICE_SUFFIXES))]}}


def installed_candidate(package: Package) -> Candidate:
    root, files = package.site, {path: path for path in package.paths if path.is_file()}
    if package.project:
        root, files = _with_project(package.project, files, is_in_a_package)
        folders = (root / name for name in (package.distribution.read_text("top_level.txt") or "").split())
        files |= {path: path for link in filter(Path.is_symlink, folders) for path in files_in(link, (".so", ".py"))}
    return Candidate(package, root, files, is_built_here=False)


def staged_candidate(staged: Staged, in_project: Mapping[Path, Path | None], started: int) -> Candidate:
    """`in_project` has an editable package's binaries that are to change, by a build that began at `started`."""
    root, files = staged.site, staged.files_for(staged.site)
    if project := staged.package.project:
        root, files = _with_project(project, files, lambda path, _: was_written_since(str(path), started))
        files = {path: file for path, file in {**files, **in_project}.items() if file}
    return Candidate(staged.package, root, files, is_built_here=not staged.pick.is_wheel)
