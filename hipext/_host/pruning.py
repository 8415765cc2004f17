"""Folders that hipext can make again: used under a lock, and removed by last use once they take too much room."""

import os
import re
import shutil
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

LOCK = "lock"
USED = ".used"
# A JIT binary or a precompiled header is read with no lock, just after it was marked as used.
_GRACE_SECONDS = 600
_REMOVED = ".removed-"
_BUILD_FOLDER = re.compile(r"(cuda|rocm|cpu)-[0-9a-f]{12}")
_NAMED_BY_A_DIGEST = re.compile(r"([a-z]+-)?[0-9a-f]{24}")


def mark_used(folder: Path) -> None:
    with suppress(OSError):  # A cache may be read-only.
        (folder / USED).touch()


@contextmanager
def using(folder: Path, *, wait: bool = True, on_waiting: Callable[[], None] = lambda: None) -> Iterator[None]:
    """Holds a lock of the operating system's, which a killed process cannot leave behind."""
    from filelock import FileLock

    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / LOCK)
    try:
        lock.acquire(timeout=0)
    except TimeoutError:
        if not wait:
            raise
        on_waiting()
        lock.acquire()
    try:
        mark_used(folder)
        yield
    finally:
        lock.release()


@contextmanager
def sharing(folder: Path) -> Iterator[None]:
    """Keeps a folder from being removed, and lets other builds use it meanwhile."""
    import fcntl  # Not on Windows, where sdists are made too.

    folder.mkdir(parents=True, exist_ok=True)
    with open(folder / LOCK, "ab") as lock:
        with suppress(OSError):  # Some shared file systems have no locks.
            fcntl.flock(lock, fcntl.LOCK_SH)
        mark_used(folder)
        yield


def _is_entry(folder: Path) -> bool:
    if _BUILD_FOLDER.fullmatch(folder.name):
        return (folder / ".gitignore").is_file()
    is_marked = (folder / USED).is_file()
    return is_marked and bool(_NAMED_BY_A_DIGEST.fullmatch(folder.name) or folder.name.startswith(_REMOVED))


def entries_in(place: Path, depth: int = 3) -> Iterator[Path]:
    """`place` is a folder of hipext's own. Even so, only what has the name of an entry counts, and no link."""
    with suppress(OSError):
        for child in list(os.scandir(place)):
            if child.is_dir(follow_symlinks=False):
                if _is_entry(folder := Path(child.path)):
                    yield folder
                elif depth:
                    yield from entries_in(folder, depth - 1)


def size_of(folder: Path) -> int:
    size = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(OSError):
                size += os.lstat(os.path.join(parent, name)).st_size
    return size


def size_text(size: int) -> str:
    return f"{size / 2**30:.1f} GB" if size >= 2**30 else f"{size / 2**20:.0f} MB"


def _last_use(folder: Path) -> float:
    for path in (folder / USED, folder):
        with suppress(OSError):
            return path.stat().st_mtime
    return 0


def remove(folder: Path) -> bool:
    """Unless a build holds it. It vanishes at once, so that nothing ever finds a part of it."""
    removed = folder.with_name(_REMOVED + os.urandom(8).hex())
    try:
        with using(folder, wait=False):
            folder.rename(removed)
    except OSError:
        return False
    shutil.rmtree(removed, ignore_errors=True)
    return True


def prune(places: Iterable[Path], limit: int) -> None:
    """Each place is held to the limit by itself."""
    for place in set(places):
        total = 0
        for used, folder in sorted(((_last_use(folder), folder) for folder in entries_in(place)), reverse=True):
            total += (size := size_of(folder))
            is_due = total > limit or folder.name.startswith(_REMOVED)
            if is_due and time.time() - used > _GRACE_SECONDS and remove(folder):
                total -= size
