"""The one kind of cache entry: a folder `KIND-DIGEST` that holds hipext's mark.

It appears and vanishes by a rename, so nothing ever finds a part of it. Its users share a lock on the mark, which
keeps it from being removed and which a killed process cannot leave behind. The mark's time is the entry's last use.
"""

import errno
import os
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from hipext._system.files import digest_of

MARK = ".hipext-entry"


def is_entry(folder: Path) -> bool:
    is_named_so = re.fullmatch(r".+-[0-9a-f]{24}_*", folder.name)
    return bool(is_named_so) and os.path.isfile(folder / MARK) and not os.path.islink(folder)


def entry_path(place: Path, kind: str, key: object) -> Path:
    folder = place / f"{kind}-{digest_of(key)[:24]}"
    # What has the name and no mark is neither trusted nor touched. A purge of old files leaves such folders.
    while os.path.lexists(folder) and not is_entry(folder):
        folder = folder.with_name(f"{folder.name}_")
    return folder


def temporary_path(place: Path) -> Path:
    return place / f".hipext-part-{os.urandom(12).hex()}"


def is_temporary(folder: Path) -> bool:
    """By its name alone, since a process can be killed before the mark is made, or after it is deleted."""
    return bool(re.fullmatch(r"\.hipext-part-[0-9a-f]{24}", folder.name)) and not os.path.islink(folder)


@cache
def boot_id() -> bytes:
    """Names the running kernel. On a shared file system, a lock may hold only within that."""
    with suppress(OSError):
        return Path("/proc/sys/kernel/random/boot_id").read_bytes()
    return b"unknown"


def is_mark_of(folder: Path, descriptor: int) -> bool:
    """Ask with the lock in hand: until then the entry can be removed, and made again."""
    try:
        return os.path.samestat(os.fstat(descriptor), os.stat(folder / MARK))
    except OSError:
        return False


def _hold(folder: Path) -> int | None:
    """The locked mark's file descriptor, or `None` if there is no such entry."""
    import fcntl  # Not on Windows, where sdists are made too.

    try:
        descriptor = os.open(folder / MARK, os.O_RDWR if os.access(folder / MARK, os.W_OK) else os.O_RDONLY)
    except (FileNotFoundError, NotADirectoryError):
        return None
    with suppress(OSError):  # Some shared file systems have no locks.
        fcntl.flock(descriptor, fcntl.LOCK_SH)
    if not is_mark_of(folder, descriptor):
        os.close(descriptor)
        return None
    with suppress(OSError):  # The disk may be read-only, or full.
        os.utime(descriptor)
        os.write(descriptor, boot_id())
    return descriptor


@contextmanager
def holding(folder: Path) -> Iterator[bool]:
    """Whether the entry exists. If so, it stays until the context is left."""
    descriptor = _hold(folder)
    try:
        yield descriptor is not None
    finally:
        if descriptor is not None:
            os.close(descriptor)


@cache
def hold_until_exit(folder: Path) -> None:
    """For an entry that is held now, and whose path goes to code that never says when it is done."""
    _hold(folder)


@contextmanager
def temporary(place: Path) -> Iterator[Path]:
    """A held folder that is removed afterwards: by pruning, if this process is killed."""
    while True:
        (folder := temporary_path(place)).mkdir(parents=True)
        try:
            with suppress(FileNotFoundError):  # Until it is held, it can be taken for a leftover.
                (folder / MARK).touch()
            with holding(folder) as is_held:
                if is_held:
                    yield folder
                    return
        finally:
            shutil.rmtree(folder, ignore_errors=True)


def _make(folder: Path, fill: Callable[[Path], None]) -> None:
    with temporary(folder.parent) as scratch:
        (new := scratch / folder.name).mkdir()
        (new / MARK).touch()
        fill(new)
        if is_entry(new):  # Without locks, it can be removed while it is filled.
            try:
                new.rename(folder)
            except OSError as error:
                if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):  # Or else another process was first.
                    raise


@contextmanager
def entry(place: Path, kind: str, key: object, fill: Callable[[Path], None] = lambda _: None) -> Iterator[Path]:
    """The entry's folder, made if it is missing, and held against removal."""
    while True:
        with holding(folder := entry_path(place, kind, key)) as exists:
            if exists:
                yield folder
                return
        _make(folder, fill)


@contextmanager
def turn(folder: Path, *, wait: bool = True, on_waiting: Callable[[], None] = lambda: None) -> Iterator[None]:
    """One writer at a time in a held entry. Without `wait`, raises `TimeoutError` if another has the turn."""
    from filelock import FileLock

    lock = FileLock(folder / "lock")
    try:
        lock.acquire(timeout=0)
    except TimeoutError:
        if not wait:
            raise
        on_waiting()
        lock.acquire()
    try:
        yield
    finally:
        lock.release()
