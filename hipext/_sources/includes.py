"""The one prediction of what sources can read, before any compiler has run.

It errs towards too much: it ignores conditions, and takes a macro in an `#include` to name anything within reach.
So it also has the headers that only one GPU target reads, which a compiler's own report leaves out. Time and memory
grow with the files and their `#include` lines, however many sources reach the same headers.
"""

import hashlib
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache

from hipext._sources.components import components
from hipext._sources.scanner import Scanner
from hipext._sources.tree import SOURCE_SUFFIXES, is_inside

_BY_PRODUCT = re.compile(r"\.(py|pyc|so|whl|tar\.gz)$|\.egg-info/|^dist/")


@dataclass(frozen=True)
class SearchPath:
    folders: tuple[str, ...]
    """Absolute, in the compiler's order. Those of torch, the toolkit and the system are left out."""
    ambient: tuple[str, ...] = ()
    """Those among them that a variable names. They can be as large as `/usr/include`, so they are never walked."""


@dataclass(frozen=True, slots=True)
class _Node:
    """A file; or a folder, with a trailing slash, which stands for all that a computed include could find in it."""

    plain: tuple[str, ...]
    """What its `#include` lines lead to."""
    others: tuple[str, ...]
    """What it may depend on besides: for `__has_include`, `#include_next` and a macro that names a source."""
    words: int
    """A bit for each macro that it mentions, for each name that no folder holds, and for a computed include."""
    signature: str


@dataclass(frozen=True)
class Closure:
    """All that some files can reach."""

    graph: "IncludeGraph"
    roots: tuple[str, ...]
    digest: str
    """Of the contents, and of where each name was found. It does not depend on where the project lies."""
    external: frozenset[str]
    """Names that no folder holds: torch's, the toolkit's and the system's headers."""
    macros: frozenset[str]
    has_computed_include: bool
    """`#include MACRO`, which can name a file of a kind that the digest leaves out."""
    tested: frozenset[str]
    """Names that `__has_include` asks for and no folder holds."""
    has_unseen_files: bool
    """The assembler reads a file, as for `.incbin`, and no compiler reports that."""

    @property
    def files(self) -> set[str]:
        """With the roots. It walks the graph, so for many sources ask `IncludeGraph.files` once."""
        return self.graph.files(self.roots)


class IncludeGraph:
    def __init__(self, scanner: Scanner, search: SearchPath, compiled: frozenset[str] = frozenset()) -> None:
        """`compiled` are the sources that are compiled by themselves, which a macro is not taken to name."""
        self.scanner, self.search, self._compiled = scanner, search, compiled
        self._node = cache(self._read)
        self._bits: dict[tuple[str, str], int] = {}
        self._summaries: dict[str, tuple[str, int]] = {}
        self._words = cache(self._decode)
        self._names_in = cache(self._list)

    def files(self, roots: Iterable[str], *, plain: bool = False) -> set[str]:
        """`plain` follows only `#include` lines, to the first file that each finds or, for a macro, to any header."""
        reached = set(roots)
        pending = list(reached)
        while pending:
            node = self._node(pending.pop())
            new = [path for path in (node.plain if plain else node.plain + node.others) if path not in reached]
            reached.update(new)
            pending += new
        return {path for path in reached if not path.endswith("/")}

    def anything(self) -> list[str]:
        """Roots that stand for whatever a source that does not exist yet could include."""
        return self._walked(self.search.folders)

    def closure(self, roots: Sequence[str]) -> Closure:
        summaries = [self._summary(root) for root in roots]
        words = 0
        for _, bits in summaries:
            words |= bits
        return Closure(self, tuple(roots), _hash(digest for digest, _ in summaries), *self._words(words))

    def _walked(self, folders: Iterable[str]) -> list[str]:
        return [os.path.join(folder, "") for folder in folders if not is_inside(folder, self.search.ambient)]

    def _bit(self, kind: str, word: str) -> int:
        return 1 << self._bits.setdefault((kind, word), len(self._bits))

    def _decode(self, bits: int) -> tuple[frozenset[str], frozenset[str], bool, frozenset[str], bool]:
        chosen = [entry for entry, digit in zip(self._bits, reversed(f"{bits:b}"), strict=False) if digit == "1"]
        headers, macros, tested = (
            frozenset(word for kind, word in chosen if kind == wanted) for wanted in ("header", "macro", "tested")
        )
        return headers, macros, ("computed", "") in chosen, tested, ("unseen", "") in chosen

    def _read(self, path: str) -> _Node:
        return self._read_folder(path) if path.endswith("/") else self._read_file(path)

    def _read_folder(self, folder: str) -> _Node:
        tree, top = self.scanner.tree, os.path.dirname(folder)
        headers = tree.headers_in(top, deep=True)
        sources = [path for path in tree.walk(top, SOURCE_SUFFIXES, deep=True) if path not in self._compiled]
        listing = (f"{path.removeprefix(folder)} {self.scanner.scan(path).digest}" for path in headers + sources)
        return _Node(tuple(headers), tuple(sources), 0, _hash(listing))

    def _list(self, folder: str) -> str:
        """Of all that a macro could name in `__has_include`, but for what building and running leave behind."""
        paths = self.scanner.tree.walk(os.path.dirname(folder), ("",), deep=True)
        return _hash(name for path in paths if not _BY_PRODUCT.search(name := path.removeprefix(folder)))

    def _read_file(self, path: str) -> _Node:
        scanner, scan = self.scanner, self.scanner.scan(path)
        beside = (os.path.dirname(path), *self.search.folders)
        plain: list[str] = []
        others: list[str] = []
        words, signature = 0, [scan.digest]
        for include in scan.includes:
            places = [scanner.find(f, include.name) for f in (beside if include.is_quoted else self.search.folders)]
            signature += (scanner.scan(place).digest if place else "" for place in places)
            found = list(filter(None, places))
            if include.is_only_tested:
                others += found
                words |= 0 if found else self._bit("tested", include.name)
            elif found:
                plain.append(found[0])
                others += found[1:]
            else:
                words |= self._bit("header", include.name)
        if scan.has_computed_include:
            plain += self._walked(beside)
            words |= self._bit("computed", "")
        if scan.has_computed_test:
            others += self._walked(beside)
            signature += map(self._names_in, self._walked(beside))
        if scan.has_unseen_files:
            words |= self._bit("unseen", "")
        for macro in scan.macros:
            words |= self._bit("macro", macro)
        return _Node(tuple(plain), tuple(others), words, _hash(signature))

    def _edges(self, path: str) -> tuple[str, ...]:
        node = self._node(path)
        return node.plain + node.others

    def _summary(self, root: str) -> tuple[str, int]:
        """The digest and the words of all that a file reaches, made from those of the files that it includes."""
        if root not in self._summaries:
            for members in components(root, self._edges, self._summaries):
                below = {self._summaries[c] for member in members for c in self._edges(member) if c in self._summaries}
                nodes = [self._node(member) for member in members]
                words = 0
                for bits in [*(node.words for node in nodes), *(bits for _, bits in below)]:
                    words |= bits
                digest = _hash(sorted([*(node.signature for node in nodes), *(digest for digest, _ in below)]))
                self._summaries.update(dict.fromkeys(members, (digest, words)))
        return self._summaries[root]


def _hash(parts: Iterable[str]) -> str:
    return hashlib.sha256(os.fsencode("\n".join(parts))).hexdigest()
