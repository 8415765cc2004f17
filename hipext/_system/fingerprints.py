"""Whether a file still holds what it held. Contents decide; a file's times only spare reading it again."""

import hashlib
import os
import stat
import time
from typing import NamedTuple

from hipext._system.files import digest_of, hash_file

ABSENT = ""
_UNREAD = "unread"
_SECOND = 10**9
_CLOCK_TICK = 20 * 10**6
_LARGE = 8 * 2**20
_PROGRAM, _SHARED_LIBRARY = b"\2\0", b"\3\0"  # ELF's `e_type`.


class Fingerprint(NamedTuple):
    digest: str
    stamp: str = ""
    """While the file has this stamp, it has this digest. Empty for a file that had only just been written."""


def _status(path: str) -> os.stat_result | None:
    try:
        return os.stat(path)
    except (OSError, ValueError):
        return None


def _stamp(status: os.stat_result) -> str:
    """No program can set `st_ctime`, so this also changes where an edit keeps the size and the time."""
    return f"{status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def _is_before(file_time: int, moment: int) -> bool:
    """Whether a write at that moment would have changed the time. Some file systems count in steps of 2 s."""
    tick = _CLOCK_TICK if file_time % _SECOND else 2 * _SECOND
    return file_time + tick < moment or file_time > time.time_ns() + tick


def _digest(path: str, status: os.stat_result) -> str:
    if stat.S_ISDIR(status.st_mode):
        return digest_of(sorted(os.listdir(path)))
    if not stat.S_ISREG(status.st_mode):
        return ABSENT
    if status.st_size > _LARGE:
        with open(path, "rb") as stream:
            header = stream.read(18)
        # A compiler or a shared library can take a gigabyte, and none of its bytes go into the result.
        if header.startswith(b"\x7fELF") and header[16:] in (_PROGRAM, _SHARED_LIBRARY):
            return f"{_UNREAD} {status.st_size} {status.st_mtime_ns}"
    return hash_file(path)


def is_sha256(digest: str) -> bool:
    """A large shared library has a digest of another kind."""
    return bool(digest) and not digest.startswith(_UNREAD)


def _lasting_stamp(status: os.stat_result) -> str:
    """Take it before reading the file."""
    return _stamp(status) if _is_before(status.st_ctime_ns, time.time_ns()) else ""


def fingerprint_of(path: str, earlier: Fingerprint | None = None) -> Fingerprint:
    """A file's SHA-256, or the digest of a folder's listing."""
    if not (status := _status(path)):
        return Fingerprint(ABSENT)
    if earlier and earlier.stamp == _stamp(status):
        return earlier
    stamp = _lasting_stamp(status)
    try:
        return Fingerprint(_digest(path, status), stamp)
    except OSError:
        return Fingerprint(ABSENT)


def was_written_since(path: str, moment: int, *, by_an_installer: bool = False) -> bool:
    """An installer links its files into other environments, which changes their `st_ctime` and nothing else."""
    status = _status(path)
    return not status or not _is_before(status.st_mtime_ns if by_an_installer else status.st_ctime_ns, moment)


class Snapshot:
    """Files as one build first saw them."""

    def __init__(self) -> None:
        self.seen: dict[str, Fingerprint] = {}
        self._seen_at: dict[str, int] = {}

    def digest(self, path: str, earlier: Fingerprint | None = None) -> str:
        if path not in self.seen:
            self._seen_at[path] = time.time_ns()
            self.seen[path] = fingerprint_of(path, earlier)
        return self.seen[path].digest

    def sha256(self, path: str) -> str:
        """Also of a large shared library, which `digest` does not read."""
        digest = self.digest(path)
        return hash_file(path) if digest.startswith(_UNREAD) else digest

    def read(self, path: str) -> bytes:
        with open(path, "rb", buffering=0) as stream:
            self._seen_at.setdefault(path, time.time_ns())
            stamp = _lasting_stamp(os.fstat(stream.fileno()))
            content = stream.readall()
        self.seen.setdefault(path, Fingerprint(hashlib.sha256(content).hexdigest(), stamp))
        return content

    def write(self, path: str, content: bytes) -> Fingerprint:
        with open(path, "wb") as stream:
            stream.write(content)
        self._seen_at[path] = time.time_ns()
        self.seen[path] = Fingerprint(hashlib.sha256(content).hexdigest())
        return self.seen[path]

    def renew(self, path: str) -> str:
        """For a file that the build itself has written."""
        self.seen.pop(path, None)
        return self.digest(path)

    def has_changed(self, path: str) -> bool:
        """Also if it has changed back, as under `git stash` and `git stash pop`."""
        before = self.seen[path]
        now = fingerprint_of(path, before)
        if now is before:
            return False
        status = _status(path)
        was_saved = (
            status and stat.S_ISREG(status.st_mode) and self._seen_at[path] < status.st_mtime_ns < time.time_ns()
        )
        return bool(was_saved) or now.digest != before.digest
