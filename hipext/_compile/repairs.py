"""Editing the staged copy where clang's errors show what nvcc would have taken, and keeping those edits."""

import hashlib
import os
import re
from collections.abc import Callable, Iterable, Sequence
from functools import cache

from hipext._compile.inputs import Inputs
from hipext._compile.repair_rules import Diagnostic, Files, Location, repairs_for
from hipext._compile.workspace import Workspace
from hipext._sources.scanner import Scanner
from hipext._sources.text import Text
from hipext._system.files import load_checked, read_bytes, save_checked

_DIAGNOSTIC = re.compile(r"(?:(.+?):(\d+):(\d+)|\S*lld): (error|warning|note): (.*)")
# clang counts columns in bytes.
_BYTES = "latin-1"


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _errors(output: Sequence[str], locate: Callable[[str, int, int], Location | None]) -> list[Diagnostic]:
    diagnostics: list[tuple[str, Diagnostic]] = []
    for found in filter(None, map(_DIAGNOSTIC.match, output)):
        name, line, column, level, message = found.groups()
        locations = [place] if name and (place := locate(name, int(line), int(column))) else []
        if level != "note":
            diagnostics.append((level, Diagnostic(message, locations, [])))
        elif diagnostics:
            _, latest = diagnostics[-1]
            if message.startswith("expanded from"):
                [latest, *latest.notes][-1].locations.extend(locations)
            else:
                latest.notes.append(Diagnostic(message, locations, []))
    return [diagnostic for level, diagnostic in diagnostics if level == "error"]


class Repairs:
    """For each file, the edits of each round are kept under the digest of the text that they were made in."""

    def __init__(self, workspace: Workspace, scanner: Scanner) -> None:
        self._workspace, self._scanner, self._index = workspace, scanner, workspace.folder / "repairs.json"
        self._rounds: dict[str, dict[str, list[tuple[int, int, str]]]] = load_checked(self._index) or {}
        self._of_earlier_builds = set(self._rounds)

    def applied(self, path: str, content: bytes) -> bytes:
        """`path` is the original's real one."""
        if not (rounds := self._rounds.pop(path, None)):
            return content
        while edits := rounds.pop(digest := _digest(content), None):
            self._rounds.setdefault(path, {})[digest] = edits
            for start, end, text in reversed(edits):
                content = content[:start] + text.encode(_BYTES) + content[end:]
        if path not in self._rounds:
            self._of_earlier_builds.discard(path)
        return content

    def _stage_again(self, paths: Iterable[str]) -> None:
        for path in paths:
            os.unlink(self._workspace.mirror + path)
            self._scanner.snapshot.renew(self._workspace.mirror + path)
        save_checked(self._index, self._rounds)

    def try_for(self, failed: Inputs, output: Sequence[str]) -> bool:
        """Whether the copy will now be another, so that the compile is worth a new try."""
        mirror = self._workspace.mirror
        staged = {path for path in map(os.path.realpath, failed.closure.files) if os.path.isfile(mirror + path)}

        @cache
        def text_of(path: str) -> Text:
            return Text(read_bytes(mirror + path if path in staged else path).decode(_BYTES))

        def locate(name: str, line: int, column: int) -> Location | None:
            if not os.path.isfile(path := os.path.realpath(self._scanner.tree.path_of(name))):
                return None
            before = text_of(path).raw.split("\n", line - 1)[:-1]
            return Location(path, sum(map(len, before)) + len(before) + column - 1)

        found = repairs_for(_errors(output, locate), Files({path: text_of(path) for path in staged}, text_of))
        for path, edits in found.items():
            rounds = self._rounds.setdefault(path, {})
            rounds[_digest(read_bytes(mirror + path))] = [(one.start, one.end, one.text) for one in edits]
        # An edit may no longer fit, since another file has changed.
        doubted = set() if found else self._of_earlier_builds & staged & set(self._rounds)
        for path in doubted:
            del self._rounds[path]
        self._of_earlier_builds -= doubted
        if found or doubted:
            self._stage_again([*found, *doubted])
        return bool(found or doubted)
