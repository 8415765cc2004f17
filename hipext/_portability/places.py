"""A place in a source, as the rules and the evidence for a warp model give it."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from hipext._portability.source import Source


class Place(NamedTuple):
    source: Source
    start: int
    """Of what the pattern matched. A silencer counts on this line too."""
    offset: int
    what: str
    is_sure: bool = False
    """The compiler will certainly fail on it, or the result will certainly be wrong."""

    @property
    def line(self) -> int:
        return self.source.line_of(self.offset)

    def is_silenced(self, rule: str) -> bool:
        return self.source.is_silenced(self.start, rule) or self.source.is_silenced(self.offset, rule)


def place_of(source: Source, found: re.Match[str]) -> Place:
    """The group `what`, where the pattern has one, is the text to show."""
    group = "what" if found.groupdict().get("what") else 0
    return Place(source, found.start(), found.start(group), " ".join(found[group].split()))


def search(source: Source, pattern: re.Pattern[str], view: str | None = None) -> Iterator[Place]:
    return (place_of(source, found) for found in pattern.finditer(source.code if view is None else view))
