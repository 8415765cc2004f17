"""Listing and removing entries. Whatever else lies beside them is somebody else's."""

import os
import shutil
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from hipext._cache.entries import MARK, boot_id, is_entry, is_mark_of, is_temporary, temporary_path, turn

# For where a lock cannot tell whether an entry is in use.
GRACE_SECONDS = 600


def entries_in(place: Path) -> list[Path]:
    """With those that are being made or removed, or were when their process was killed."""
    with suppress(OSError):
        return sorted(path for path in place.iterdir() if is_entry(path) or is_temporary(path))
    return []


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
    with suppress(OSError):
        return (folder / MARK).stat().st_mtime
    return 0


def remove(folder: Path, *, grace: float = 0) -> bool:
    """Whether it is gone. It stays if it is held, or was used in the last `grace` seconds where no lock would show."""
    import fcntl

    removed = temporary_path(folder.parent)
    try:
        with ExitStack() as locks:
            mark = locks.enter_context(open(folder / MARK, "a+b" if is_temporary(folder) else "r+b")).fileno()
            try:
                fcntl.flock(mark, fcntl.LOCK_EX | fcntl.LOCK_NB)
                is_surely_idle = os.pread(mark, 64, 0) in (b"", boot_id())
            except BlockingIOError:
                return False
            except OSError:  # Without the system's locks, a writer's turn still shows, as a file.
                for marked in list(folder.rglob(MARK)):  # An entry can hold build folders.
                    locks.enter_context(turn(marked.parent, wait=False))
                is_surely_idle = False
            if not is_mark_of(folder, mark) or (not is_surely_idle and abs(time.time() - _last_use(folder)) < grace):
                return not folder.exists()
            folder.rename(removed)
    except OSError:
        return not os.path.lexists(folder)
    shutil.rmtree(removed, ignore_errors=True)
    return True


def prune(place: Path, limit: int) -> None:
    """Removes leftovers, and then what was used longest ago, until the rest fits."""
    folders = [one for one in entries_in(place) if not (is_temporary(one) and remove(one, grace=GRACE_SECONDS))]
    sizes = {folder: size_of(folder) for folder in folders}
    excess = sum(sizes.values()) - limit
    # One that can never fit goes first, or all the others would go for its sake.
    for folder in sorted(folders, key=lambda one: (sizes[one] <= limit, _last_use(one))):
        if excess > 0 and remove(folder, grace=GRACE_SECONDS):
            excess -= sizes[folder]
