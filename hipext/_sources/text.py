"""A source's text without its comments and strings, and the pieces of C++ that patterns alone cannot find."""

import io
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from hipext._sources.lexer import Lexeme, Spliced, lexemes
from hipext._system.files import read_bytes

Span = tuple[int, int]

_DIRECTIVE = re.compile(r"^[ \t\f\v]*(#)[ \t]*(\w*).*", re.MULTILINE)
_CODE = re.compile(r"^[ \t\f\v]*[^\s#]", re.MULTILINE)
_INCLUDED = re.compile(r'[\s\\]*(?:"([^"\n]+)"|<([^>\n]+)>)')
_BRACKET_OR_COMMA = re.compile(r"->|<<|[-<>]=|[][(){}<>,;]")
_LONGEST_ARGUMENTS = 4000
CONDITIONS = ("if", "ifdef", "ifndef", "elif", "elifdef", "elifndef")


class Directive(NamedTuple):
    kind: str
    rest: str
    """Without comments and the contents of strings."""
    start: int
    end: int


class Include(NamedTuple):
    name: str
    is_quoted: bool
    start: int
    """Of the directive."""
    end: int
    """Of the name's closing mark."""


def encode(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")


def blanked(text: str, spans: Iterable[Span]) -> str:
    """With spaces for the spans, which come in order. Line ends stay."""
    pieces, position = [], 0
    for start, end in spans:
        pieces += [text[position:start], "\n".join(" " * len(line) for line in text[start:end].split("\n"))]
        position = end
    return "".join([*pieces, text[position:]])


def arguments(code: str, opening: int) -> list[Span]:
    """Of the `(` or `<` at that offset. Empty where it is not closed."""
    is_template = code[opening] == "<"
    spans, start, brackets, angles = [], opening + 1, 0, 0
    for found in _BRACKET_OR_COMMA.finditer(code, start, opening + _LONGEST_ARGUMENTS):
        mark, is_outermost = found[0], not brackets and not angles
        if is_outermost and mark in (",", ">" if is_template else ")"):
            spans.append((start, found.start()))
            start = found.end()
            if mark != ",":
                return spans
        elif mark in "([{":
            brackets += 1
        elif mark in ")]};":
            brackets -= mark != ";"
            if is_outermost:
                break
        elif is_template and not brackets and mark in ("<", ">"):
            angles += 1 if mark == "<" else -1
    return []


@dataclass(frozen=True)
class Text:
    """All views have the offsets of `raw`, whose lines end in a line feed alone."""

    raw: str

    @classmethod
    def of(cls, content: bytes) -> "Text":
        """Bytes that are no UTF-8 stay as they are, and `encode` gives them back."""
        return cls(io.TextIOWrapper(io.BytesIO(content), encoding="utf-8-sig", errors="surrogateescape").read())

    @classmethod
    def read(cls, path: str) -> "Text":
        return cls.of(read_bytes(path))

    @cached_property
    def _spliced(self) -> Spliced:
        return Spliced(self.raw)

    @cached_property
    def _lexemes(self) -> list[Lexeme]:
        return list(lexemes(self._spliced))

    def _spans(self, kind: str) -> list[Span]:
        source = self._spliced
        return [(source.raw_start(one.start), source.raw_end(one.end)) for one in self._lexemes if one.kind == kind]

    @cached_property
    def comments(self) -> list[Span]:
        return self._spans("comment")

    @cached_property
    def strings(self) -> list[Span]:
        """Without the first and the last character."""
        return [(start + 1, end - 1) for start, end in self._spans("literal") if end - start > 2]

    @cached_property
    def _logical_lines(self) -> str:
        """The joined text, in which no comment or raw string ends a line."""
        text, pieces, position = self._spliced.text, [], 0
        for kind, start, end in self._lexemes:
            pieces += [text[position:start], (" " if kind == "comment" else '"') * (end - start)]
            position = end
        return "".join([*pieces, text[position:]])

    @property
    def first_code(self) -> int | None:
        """The start of the first line that is no directive, and not blank."""
        found = _CODE.search(self._logical_lines)
        return self._spliced.raw_start(found.start()) if found else None

    @cached_property
    def without_comments(self) -> str:
        return blanked(self.raw, self.comments)

    @cached_property
    def code(self) -> str:
        """Nor the contents of strings."""
        return blanked(self.without_comments, self.strings)

    @cached_property
    def directives(self) -> list[Directive]:
        source, directives = self._spliced, []
        for found in _DIRECTIVE.finditer(self._logical_lines):
            start, end = source.raw_start(found.start(1)), source.raw_start(found.end())
            directives.append(Directive(found[2], self.code[source.raw_end(found.end(2)) : end], start, end))
        return directives

    def include_at(self, directive: Directive) -> Include | None:
        if directive.kind != "include":
            return None
        found = _INCLUDED.match(self.without_comments, directive.end - len(directive.rest), directive.end)
        return Include(found[1] or found[2], bool(found[1]), directive.start, found.end()) if found else None

    def includes(self) -> Iterator[Include]:
        return filter(None, map(self.include_at, self.directives))

    def conditions(self) -> Iterator[Directive]:
        return (directive for directive in self.directives if directive.kind in CONDITIONS)
