"""Writing a wheel in little memory, however large its members are."""

import base64
import csv
import hashlib
import io
import stat
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from hipext._system.files import plain_mode, replacing

DateTime = tuple[int, int, int, int, int, int]
_CHUNK_BYTES = 2**20


class WheelWriter:
    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive
        self._rows: list[tuple[str, str, int | str]] = []

    def add_stream(self, name: str, stream: IO[bytes], size: int, date: DateTime, mode: int = 0o644) -> None:
        entry = zipfile.ZipInfo(name, date)
        entry.compress_type, entry.file_size = zipfile.ZIP_DEFLATED, size
        entry.external_attr = (stat.S_IFREG | plain_mode(mode)) << 16
        digest = hashlib.sha256()
        with self._archive.open(entry, "w") as target:
            while chunk := stream.read(_CHUNK_BYTES):
                digest.update(chunk)
                target.write(chunk)
        encoded = base64.urlsafe_b64encode(digest.digest()).rstrip(b"=").decode()
        self._rows.append((name, f"sha256={encoded}", entry.file_size))

    def add(self, name: str, content: bytes, date: DateTime) -> None:
        self.add_stream(name, io.BytesIO(content), len(content), date)

    def add_record(self, dist_info: str, date: DateTime) -> None:
        """Lists every member so far, so it comes last."""
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows([*self._rows, (f"{dist_info}/RECORD", "", "")])
        self.add(f"{dist_info}/RECORD", text.getvalue().encode(), date)


@contextmanager
def writing_wheel(path: Path) -> Iterator[WheelWriter]:
    """The wheel appears whole or not at all."""
    with replacing(path) as temporary, zipfile.ZipFile(temporary, "w") as archive:
        yield WheelWriter(archive)
