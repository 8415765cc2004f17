"""Digests, and writes that are whole or absent."""

import codecs
import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any


def digest_of(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, default=str, sort_keys=True).encode()).hexdigest()


def hash_file(path: str | Path, algorithm: str = "sha256") -> str:
    digest = hashlib.new(algorithm)
    with open(path, "rb", buffering=0) as stream:
        while chunk := stream.read(2**20):
            digest.update(chunk)
    return digest.hexdigest()


def read_bytes(path: str) -> bytes:
    """For the thousands of small headers of a build, where a `Path` and a buffer cost more than the reading."""
    with open(path, "rb", buffering=0) as stream:
        return stream.readall()


def is_utf_16(content: bytes) -> bool:
    """As PowerShell's `>` saves text. No compiler here reads it."""
    return content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))


def stamp_of(path: str | Path) -> list[int]:
    """Changes whenever the file does. Empty for a missing file."""
    try:
        status = os.stat(path)
    except OSError:
        return []
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]


def is_writable(folder: Path) -> bool:
    """Whether the folder can be made, or written to."""
    nearest = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
    return nearest.is_dir() and os.access(nearest, os.W_OK)


def plain_mode(mode: int) -> int:
    """A file's permissions as an archive should record them, whatever the umask was."""
    return 0o755 if mode & 0o100 else 0o644


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A temporary name that becomes `path` on success. A process that has the old file open keeps it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{os.urandom(8).hex()}.part")
    try:
        yield temporary
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def write_if_changed(path: Path, content: str | bytes, mode: int | None = None) -> None:
    data = os.fsencode(content)
    if not (path.is_file() and path.read_bytes() == data):
        with replacing(path) as temporary:
            temporary.write_bytes(data)
            if mode:
                temporary.chmod(mode)


def save_checked(path: Path, value: object) -> None:
    text = json.dumps(value).encode()
    write_if_changed(path, hashlib.sha256(text).hexdigest().encode() + b"\n" + text)


def load_checked(path: Path) -> Any:
    """What `save_checked` wrote, or `None` if that is missing or damaged."""
    with suppress(OSError):
        check, _, text = path.read_bytes().partition(b"\n")
        if check == hashlib.sha256(text).hexdigest().encode():
            return json.loads(text)
    return None
