"""How `hipext install` and the builds under it talk. pip and uv hide a build's output, so it goes through files."""

import json
import os
import re
import sys
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Literal

from hipext._errors import without_passwords

VARIABLE = "HIPEXT_RUN_EVENTS"
Kind = Literal["line", "error", "raised", "built", "needs"]
"""`error` is hipext's own message, and `raised` the package's exception.

`needs` lists build requirements, or is empty for a failed import. Another package of the install may supply them.
"""


@dataclass
class Briefing:
    """What a build must know of the install that it is part of."""

    folder: str
    """Where the user's relative paths start."""
    is_pip: bool
    options: list[tuple[str, str | None]]
    file_options: list[tuple[str, str | None]]
    build_constraints: list[str]
    staged: str = ""
    """A site-packages with the packages that are ready."""
    pending: list[str] = field(default_factory=list)
    """Those that are still to be built."""
    fetchable: list[str] | None = None
    """The names that are known to be none of this install's own. `None` stands for all."""

    def save(self, events: Path) -> None:
        events.with_suffix(".json").write_text(json.dumps(asdict(self)), encoding="utf-8")


def read_briefing() -> Briefing | None:
    events = os.environ.get(VARIABLE)
    return Briefing(**json.loads(Path(events).with_suffix(".json").read_bytes())) if events else None


def send(kind: Kind, text: str) -> None:
    if path := os.environ.get(VARIABLE):
        with open(path, "ab", buffering=0) as stream:
            stream.write(json.dumps([kind, without_passwords(text)]).encode() + b"\n")


def keep_log(name: str, text: str) -> Path:
    """Until the next failure in this environment."""
    from hipext._cache import opened
    from hipext._system.files import write_if_changed

    with opened("logs", sys.prefix) as folder:
        write_if_changed(folder / name, without_passwords(text))
    return folder / name


def _kept(log: re.Match[str]) -> str:
    try:
        return str(keep_log("build.log", Path(log[0]).read_text(encoding="utf-8", errors="replace")))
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
