"""Changing a set of files all together or not at all, also across `kill -9`."""

import errno
import filecmp
import json
import os
import shutil
import signal
import site
import sysconfig
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from packaging.utils import canonicalize_name

from hipext._owner.installer.packages import Package, packages_in
from hipext._owner.installer.views import Changes, prefix_of
from hipext._system.files import hash_file

SPARE_SUFFIX = ".before-hipext"
_FOLDER = ".hipext-install"
_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
_MAY_STAY = (errno.ENOTEMPTY, errno.EEXIST, errno.ENOENT, errno.ENOTDIR, errno.EBUSY, errno.EACCES, errno.EPERM)


@dataclass(frozen=True)
class _Record:
    """All that an undo needs. While it is on disk, the install counts as unfinished."""

    files: list[tuple[str, str, bool]]
    """Each path, the digest of what is written there or nothing for a removal, and whether a file was there."""
    new_folders: list[str]
    old_folders: dict[str, int]
    """Those that may be left empty and removed, with their modes."""
    old_packages: dict[str, list[str]]
    """The files of each package that is replaced."""
    known_lists: list[str]
    """The stamp of each RECORD that was there or is written. Any other is from a later install."""


@contextmanager
def signals_waiting() -> Iterator[None]:
    before = signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _is_file(path: Path) -> bool:
    return path.is_symlink() or path.is_file()


def _stamp(record: Path) -> str:
    """In whole seconds, as a container's image keeps them."""
    return f"{hash_file(record)} {int(record.stat().st_mtime)}"


def _listed_packages(folder: Path) -> dict[Path, Package]:
    """By their RECORD."""
    return {one.info / "RECORD": one for one in packages_in(folder) if os.access(one.info / "RECORD", os.R_OK)}


def _duplicate(source: Path, target: Path) -> None:
    try:
        os.link(source, target, follow_symlinks=False)
    except OSError:  # Another file system, or one without links.
        shutil.copy2(source, target, follow_symlinks=False)


def _halfway(path: Path) -> Path:
    return path.with_name(f"{_FOLDER}.part")


def _move(source: Path, path: Path) -> None:
    """Never into the old file, which a running program may have loaded."""
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        os.replace(source, path)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        shutil.copy2(source, _halfway(path), follow_symlinks=False)
        os.replace(_halfway(path), path)
        source.unlink()


def _remove_if_empty(folders: Iterable[str]) -> None:
    """A fault of the disk counts, since an empty `.dist-info` that stayed would stop uv."""
    for folder in sorted(folders, reverse=True):
        try:
            os.rmdir(folder)
        except OSError as error:
            if error.errno not in _MAY_STAY:
                raise


def bytecode_of(path: Path) -> list[Path]:
    """Python makes it again, and it would keep a removed package's folder there."""
    cache = path.parent / "__pycache__"
    if path.suffix != ".py" or not cache.is_dir():
        return []
    return [cache / name for name in os.listdir(cache) if name.startswith(f"{path.stem}.") and name.endswith(".pyc")]


class Journal:
    """It lies in site-packages, so that moving a file takes no room, and whoever installs there next finds it."""

    def __init__(self, folder: Path) -> None:
        self.site, self._folder = folder, folder / _FOLDER
        self._record = self._folder / "record.json"

    def _prepare(self, changes: Changes) -> _Record:
        """All that takes time or room. Removals come first, since a folder may take a file's place."""
        files: list[tuple[str, str, bool]] = []
        for path, new in sorted(changes.items(), key=lambda change: change[1] is not None):
            if had_file := _is_file(path):
                _duplicate(path, self._folder / f"{len(files)}.old")
            if new:
                _duplicate(new, self._folder / f"{len(files)}.new")
            if new or had_file:
                files.append((str(path), hash_file(new) if new else "", had_file))
        parents = {(Path(path).parent, bool(digest)) for path, digest, _ in files}
        above = {(folder, is_written) for parent, is_written in parents for folder in (parent, *parent.parents)}
        prefix = prefix_of(self.site)
        emptied = [folder for folder, is_written in above if not is_written and prefix in folder.parent.parents]
        packages = _listed_packages(self.site)
        new_lists = [new for path, new in changes.items() if new and path.name == "RECORD"]
        return _Record(
            files,
            [str(folder) for folder, is_written in above if is_written and not folder.is_dir()],
            {str(folder): folder.stat().st_mode for folder in emptied if (folder, True) not in above},
            {one.name: list(map(str, one.paths)) for path, one in packages.items() if path in changes},
            list(map(_stamp, [*packages, *new_lists])),
        )

    def _write(self, record: _Record) -> None:
        for path, digest, _ in record.files:
            if not digest:
                os.unlink(path)
        _remove_if_empty(record.old_folders)
        for index, (path, digest, _) in enumerate(record.files):
            if digest:
                _move(self._folder / f"{index}.new", Path(path))

    def _settled_since(self, record: _Record) -> set[str]:
        """The files of what pip or uv has installed after a kill, and those of the versions that this has replaced.

        If that has to do with this install's packages, it has counted on each that was whole, so those stay too.
        """
        packages, written = _listed_packages(self.site), {name for name, digest, _ in record.files if digest}
        later = [one for path, one in packages.items() if _stamp(path) not in record.known_lists]
        waiting = {name for index, (name, _, _) in enumerate(record.files) if (self._folder / f"{index}.new").exists()}
        ours = [one for path, one in packages.items() if str(path) in written]
        needed = {canonicalize_name(need.name) for one in later for need in one.requirements()}
        if {*needed, *(one.name for one in later)} & {*record.old_packages, *(one.name for one in ours)}:
            later += [one for one in ours if waiting.isdisjoint(map(str, one.paths))]
        paths = {str(path) for one in later for path in [*one.paths, *record.old_packages.get(one.name, ())]}
        spares = (name for name, _, _ in record.files if name.rpartition(SPARE_SUFFIX)[0] in paths)
        return {*paths, *spares}

    def _undo(self, record: _Record) -> list[Path]:
        """It can be interrupted and repeated. Gives the files that somebody else has changed since."""
        changed, restored, settled = [], [], self._settled_since(record)
        for index, (name, digest, had_file) in enumerate(record.files):
            path, old = Path(name), self._folder / f"{index}.old"
            with suppress(OSError):
                _halfway(path).unlink()
            if (had_file and not os.path.lexists(old)) or name in settled:
                continue
            is_ours = bool(digest) and path.is_file() and not path.is_symlink() and hash_file(path) == digest
            if is_ours and not had_file:
                for file in (path, *bytecode_of(path)):
                    file.unlink()
            elif had_file and (is_ours or not _is_file(path)):
                restored.append((old, path))
            elif _is_file(path) and not (had_file and _is_same(path, old)):
                changed.append(path)
        _remove_if_empty([*record.new_folders, *(f"{folder}/__pycache__" for folder in record.new_folders)])
        needed = {str(folder) for _, path in restored for folder in path.parents}
        for folder, mode in sorted(item for item in record.old_folders.items() if not settled or item[0] in needed):
            with suppress(FileExistsError, NotADirectoryError):
                os.mkdir(folder)
                os.chmod(folder, mode)
        for old, path in restored:
            try:
                _move(old, path)
            except (IsADirectoryError, NotADirectoryError, FileExistsError):
                changed.append(path)
        return changed

    @property
    def is_unfinished(self) -> bool:
        return self._record.exists()

    def recover(self) -> list[Path] | None:
        """Undoes an unfinished install, if there is one. Gives the files that it had to leave."""
        if not self._folder.is_dir():
            return None
        changed = None
        with signals_waiting():
            if self.is_unfinished:
                changed = self._undo(_Record(**json.loads(self._record.read_bytes())))
                self._record.unlink()
            shutil.rmtree(self._folder, ignore_errors=True)
        return changed

    @contextmanager
    def applying(self, changes: Changes) -> Iterator[None]:
        """The body runs once all has changed, and before any signal that came meanwhile."""
        try:
            self._folder.mkdir(parents=True)
            record = self._prepare(changes)
            (unfinished := self._folder / "record.part").write_text(json.dumps(asdict(record)), encoding="utf-8")
            with signals_waiting():
                try:
                    unfinished.rename(self._record)
                    self._write(record)
                    self._record.unlink()
                finally:
                    self.recover()
                yield
        finally:
            self.recover()


def journals() -> list[Journal]:
    """Of each folder that this Python installs into."""
    folders = [sysconfig.get_path("purelib"), *([site.getusersitepackages()] if site.ENABLE_USER_SITE else [])]
    return [Journal(Path(folder)) for folder in folders]


def _is_same(path: Path, old: Path) -> bool:
    if path.is_symlink() or old.is_symlink():
        return path.is_symlink() and old.is_symlink() and path.readlink() == old.readlink()
    return filecmp.cmp(path, old, shallow=False)
