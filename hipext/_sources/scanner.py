"""What one file's text includes, whatever the preprocessor's conditions say."""

import os
import re
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from hipext._sources.text import Text, encode
from hipext._sources.tree import Tree
from hipext._system.fingerprints import Snapshot

_NAME = rb'(?:"([^"\n\0]{1,4096})"|<([^>\n\0]{1,4096})>|([A-Za-z_]))'
_INCLUDE = re.compile(
    rb"(?m)^(?:.*\*/)?[ \t\xef\xbb\xbf]*#[ \t]*include(?:_next)?[ \t]*(?:/\*.{0,200}?\*/[ \t]*)?" + _NAME
)
# Libraries wrap it, as in `#define FMT_HAS_INCLUDE(x) __has_include(x)`. Then the wrapper's uses count.
_HAS_INCLUDE = re.compile(rb"(?i)has_include(?:_next)?[ \t]*\([ \t]*" + _NAME)
_WRAPPER = re.compile(rb"(?i)#[ \t]*define[ \t]+\w*has_include(?:_next)?\(.*")
_READ_BY_ASSEMBLER = re.compile(rb'\.incbin\b|\.include[ \t]*\\"')
BUILD_MACRO = re.compile(r"HIPEXT_BUILT_\w*|TORCH_EXTENSION_NAME", re.ASCII)
_BUILD_MACRO = re.compile(BUILD_MACRO.pattern.encode())


class Include(NamedTuple):
    name: str
    is_quoted: bool
    is_only_tested: bool
    """By `__has_include`."""


@dataclass(frozen=True, slots=True)
class Scan:
    digest: str
    includes: tuple[Include, ...]
    has_computed_include: bool
    """`#include MACRO`."""
    has_computed_test: bool
    """`__has_include(MACRO)`."""
    has_unseen_files: bool
    macros: tuple[str, ...]
    """The macros that it mentions, of those that differ between extensions."""


def _includes(found: Iterable[tuple[bytes, bytes, bytes]], *, tested: bool) -> list[Include]:
    return [
        Include(sys.intern(os.fsdecode(quoted or angled)), bool(quoted), tested)
        for quoted, angled, macro in found
        if not macro
    ]


class Scanner:
    """Reads each file once. All paths are absolute."""

    def __init__(self, tree: Tree) -> None:
        self.tree = tree
        self.snapshot = Snapshot()
        self.scan = cache(self._scan)
        self.find = cache(self._find)
        self.absent: set[str] = set()
        """Paths that would change a result if they came to exist."""
        self.passed: set[str] = set()
        """Folders that an include's name enters and leaves again with `..`."""

    def _scan(self, path: str) -> Scan:
        text = self.snapshot.read(path).replace(b"\r", b"\n")
        found, tests = _INCLUDE.findall(text), _HAS_INCLUDE.findall(_WRAPPER.sub(b"", text))
        return Scan(
            digest=self.snapshot.digest(path),
            includes=(*_includes(found, tested=False), *_includes(tests, tested=True)),
            has_computed_include=any(macro for _, _, macro in found),
            has_computed_test=any(macro for _, _, macro in tests),
            has_unseen_files=bool(_READ_BY_ASSEMBLER.search(text))
            and bool(_READ_BY_ASSEMBLER.search(encode(Text.of(text).without_comments))),
            macros=tuple({name.decode() for name in _BUILD_MACRO.findall(text)}),
        )

    def follow(self, folder: str, name: str) -> str:
        """The path as the system reads it: after a link, `..` leads to the parent of what the link points at."""
        if ".." not in name:
            return os.path.normpath(os.path.join(folder, name))
        path = "/" if os.path.isabs(name) else folder
        for part in name.split("/"):
            if part == "..":
                self.passed.add(path)
                path = os.path.dirname(os.path.realpath(path) if os.path.islink(path) else path)
            elif part not in ("", "."):
                path = os.path.join(path, part)
        return path

    def _find(self, folder: str, name: str) -> str | None:
        if os.path.isfile(path := self.follow(folder, name)):
            return sys.intern(path)
        self.absent.add(path)
        return None

    def resolve(self, name: str, folders: Iterable[str]) -> str | None:
        return next(filter(None, (self.find(folder, name) for folder in folders)), None)
