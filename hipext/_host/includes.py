"""What a source includes, whatever the preprocessor conditions say.

A compiler's own list of headers covers one pass only, and comes too late to stage or digest anything.
"""

import hashlib
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from hipext._host.tree import Tree

_INCLUDE = re.compile(
    rb"(?m)^(?:.*\*/)?[ \t\xef\xbb\xbf]*#[ \t]*include(?:_next)?[ \t]*(?:/\*.{0,200}?\*/[ \t]*)?"
    rb'(?:"([^"\n\0]{1,4096})"|<([^>\n\0]{1,4096})>|([A-Za-z_]))'
)
_BUILD_MACRO = re.compile(rb"HIPEXT_BUILT_\w*|TORCH_EXTENSION_NAME")


@dataclass(frozen=True)
class Scan:
    digest: str
    includes: tuple[tuple[str, bool], ...]
    """Each name, and whether it is in quotes."""
    has_computed_include: bool
    macros: frozenset[str]
    """The per-extension macros that it mentions."""


@dataclass(frozen=True)
class Closure:
    files: frozenset[str]
    """Absolute paths, the source itself included."""
    external: frozenset[str]
    """Names that no folder of the project holds: torch's, the toolkit's and the system's headers."""


class Scanner:
    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self.scan = cache(self._scan)
        self._is_file = cache(os.path.isfile)
        self._edges = cache(self._direct_includes)
        self._reach = cache(self._reachable)
        self.absent: set[str] = set()
        """Paths that would change a result if they came to exist."""

    def closure(self, source: str, search: tuple[str, ...], forced: Iterable[str] = ()) -> Closure:
        """All paths are absolute. Sources that include the same headers share the work."""
        direct = self._edges(source, search)
        below = self._reach(direct.files.union(forced), search)
        return Closure(below.files | {source}, below.external | direct.external)

    @staticmethod
    def _scan(path: str) -> Scan:
        content = Path(path).read_bytes()
        found = _INCLUDE.findall(content.replace(b"\r", b"\n"))
        includes = [(os.fsdecode(quoted or angled), bool(quoted)) for quoted, angled, macro in found if not macro]
        computed = any(macro for _, _, macro in found)
        macros = frozenset(name.decode() for name in _BUILD_MACRO.findall(content))
        return Scan(hashlib.sha256(content).hexdigest(), tuple(includes), computed, macros)

    def resolve(self, name: str, folders: Iterable[str]) -> str | None:
        for folder in folders:
            if self._is_file(path := os.path.normpath(os.path.join(folder, name))):
                return path
            self.absent.add(path)
        return None

    def _direct_includes(self, path: str, search: tuple[str, ...]) -> Closure:
        scan, beside = self.scan(path), (os.path.dirname(path), *search)
        found = [(name, self.resolve(name, beside if quoted else search)) for name, quoted in scan.includes]
        files = {header for _, header in found if header}
        if scan.has_computed_include:  # `#include MACRO` can name any header within reach.
            files.update(header for folder in beside for header in self._tree.headers_in(folder, deep=True))
        return Closure(frozenset(files), frozenset(name for name, header in found if not header))

    def _reachable(self, start: frozenset[str], search: tuple[str, ...]) -> Closure:
        files, external, pending = set(start), set[str](), list(start)
        while pending:
            direct = self._edges(pending.pop(), search)
            pending += direct.files - files
            files |= direct.files
            external |= direct.external
        return Closure(frozenset(files), frozenset(external))
