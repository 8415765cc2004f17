"""A source's text without its comments and strings, and the pieces of C++ that patterns alone cannot find."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

Span = tuple[int, int]

_LEXEME = re.compile(
    r"""(?P<comment>//(?:\\\n|[^\n])*|/\*.*?(?:\*/|\Z))
      | \b\d[\w.']*
      | (?P<string>R"(?P<tag>[^\s()\\]{0,16})\(.*?(?:\)(?P=tag)"|\Z)
        | "(?:\\.|[^"\\\n])*"? | '(?:\\.|[^'\\\n]){0,12}')""",
    re.DOTALL | re.VERBOSE,
)
_DIRECTIVE = re.compile(r"^[ \t]*#[ \t]*(\w+)((?:\\\n|[^\n])*)", re.MULTILINE)
_INCLUDED = re.compile(r'[ \t]*(?:"([^"\n]+)"|<([^>\n]+)>)')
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

    @cached_property
    def _lexemes(self) -> list[re.Match[str]]:
        return list(_LEXEME.finditer(self.raw))

    @cached_property
    def comments(self) -> list[Span]:
        return [found.span() for found in self._lexemes if found["comment"]]

    @cached_property
    def strings(self) -> list[Span]:
        """Without the first and the last character."""
        return [(found.start() + 1, found.end() - 1) for found in self._lexemes if len(found["string"] or "") > 2]

    @cached_property
    def without_comments(self) -> str:
        return blanked(self.raw, self.comments)

    @cached_property
    def code(self) -> str:
        """Nor the contents of strings."""
        return blanked(self.without_comments, self.strings)

    @cached_property
    def directives(self) -> list[Directive]:
        return [
            Directive(found[1], found[2], self.code.index("#", found.start()), found.end())
            for found in _DIRECTIVE.finditer(self.code)
        ]

    def include_at(self, directive: Directive) -> Include | None:
        if directive.kind != "include":
            return None
        found = _INCLUDED.match(self.without_comments, directive.end - len(directive.rest))
        return Include(found[1] or found[2], bool(found[1]), directive.start, found.end()) if found else None

    def includes(self) -> Iterator[Include]:
        return filter(None, map(self.include_at, self.directives))

    def conditions(self) -> Iterator[Directive]:
        return (directive for directive in self.directives if directive.kind in CONDITIONS)
