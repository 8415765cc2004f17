"""What a build tells `hipext install`. pip and uv hide a build's output, so it goes through a file."""

import json
import os
import re
import shutil
from pathlib import Path
from typing import Literal

from hipext._cache import cache_folder

VARIABLE = "HIPEXT_RUN_EVENTS"
Kind = Literal["line", "error", "built"]


def send(kind: Kind, text: str) -> None:
    if path := os.environ.get(VARIABLE):
        with open(path, "ab", buffering=0) as stream:
            stream.write(json.dumps([kind, text]).encode() + b"\n")


def _kept(log: re.Match[str]) -> str:
    try:
        return str(shutil.copyfile(log[0], cache_folder() / "build.log"))
    except OSError:
        return log[0]


def send_failure(message: str) -> None:
    """The installer is about to delete what it unpacked, so a log that the message names is copied first."""
    if VARIABLE in os.environ:
        send("error", re.sub(r"(?<=The full log is )/.*/build\.log", _kept, message))


class Receiver:
    def __init__(self, path: Path) -> None:
        self.path, self._position = path, 0
        path.touch()

    def new(self) -> list[tuple[Kind, str]]:
        with self.path.open("rb") as stream:
            stream.seek(self._position)
            lines = [line for line in stream if line.endswith(b"\n")]
        self._position += sum(map(len, lines))
        return list(map(json.loads, lines))
