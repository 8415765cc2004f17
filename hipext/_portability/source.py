"""A source file as ROCm's compiler sees it: no comments, and nothing that a guard keeps for CUDA."""

import re
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

from hipext._portability.conditions import Macro, Macros
from hipext._sources.outline import Outline, outline_of
from hipext._sources.text import CONDITIONS, Directive, Span, Text, blanked
from hipext._translate.profile import NVCC_MACRO, compiler_tests

_SILENCER = re.compile(r"hipext:\s*ignore\[([^\]]*)\]")
_DEFINITION = re.compile(r"\s*(\w+)(.*)", re.DOTALL)


@dataclass
class Branch:
    """From an `#if`, `#elif` or `#else` to the next directive of the same conditional."""

    directive: Directive
    opening: Directive
    """Its conditional's `#if`."""
    is_taken: bool | None
    """Also by the conditionals around it. `None` where that depends on a macro that is not known."""
    tells: str
    """What the conditions so far have asked, as `Macro.tells`."""
    is_settled: bool | None
    """Whether this branch or an earlier one is taken, so that no later one is."""
    end: int

    @property
    def body(self) -> Span:
        return self.directive.end, self.end


def _both(first: bool | None, second: bool | None) -> bool | None:
    return False if first is False or second is False else first and second


@dataclass(eq=False)
class Source:
    """All views have the offsets of the file."""

    path: str
    whole: Text
    is_sure: bool = True
    """Whether the file is certain to be included."""
    is_translated: bool = True
    is_vendored: bool = False
    is_for_device: bool = True
    branches: list[Branch] = field(default_factory=list)
    """All but those that lie within one that is not taken."""
    found_includes: set[str] = field(default_factory=set)

    def preprocess(self, macros: Macros) -> Iterator[tuple[Directive, bool]]:
        """Fills `branches`. Pauses at each `#include` that may be read, and tells whether it surely is."""
        stack: list[Branch] = []
        directives = self.whole.directives
        truthful = compiler_tests(self.whole)
        for index, directive in enumerate(directives):
            kind = directive.kind
            earlier = stack.pop() if stack and kind in ("elif", "elifdef", "elifndef", "else", "endif") else None
            if earlier:
                earlier.end = directive.start
            around = stack[-1].is_taken if stack else True
            if kind.startswith("if") or (earlier and kind != "endif"):
                condition = _without_nvcc(directive.rest) if directive in truthful else directive.rest
                holds = macros.holds(kind, condition)
                if holds is None and _is_include_guard(directives[index : index + 2]):
                    holds = True
                stack.append(self._branch(directive, earlier, around, holds, macros.tells(condition)))
                if around is not False:
                    self.branches.append(stack[-1])
            elif kind in ("define", "undef"):
                tells = next((branch.tells for branch in reversed(stack) if branch.tells), "")
                _note_definition(directive, macros, _both(around, self.is_sure or None), tells)
            elif kind == "include" and around is not False:
                yield directive, bool(around and self.is_sure)

    def _branch(
        self, directive: Directive, earlier: Branch | None, around: bool | None, holds: bool | None, tells: str
    ) -> Branch:
        settled = earlier.is_settled if earlier else False
        is_taken = _both(around, _both(None if settled is None else not settled, holds))
        is_settled = True if settled or holds else None if None in (settled, holds) else False
        if earlier and (earlier.tells == "rocm" or not tells):
            tells = earlier.tells
        opening = earlier.opening if earlier else directive
        return Branch(directive, opening, is_taken, tells, is_settled, len(self.whole.raw))

    @cached_property
    def _dead(self) -> list[Span]:
        return sorted(branch.body for branch in self.branches if branch.is_taken is False)

    @cached_property
    def text(self) -> str:
        """Without comments and CUDA-only branches."""
        return blanked(self.whole.without_comments, self._dead)

    @cached_property
    def code(self) -> str:
        """Nor the contents of strings."""
        return blanked(self.whole.code, self._dead)

    @cached_property
    def statements(self) -> str:
        """Nor directives."""
        return blanked(self.code, [(one.start, one.end) for one in self.whole.directives])

    @cached_property
    def outline(self) -> Outline:
        return outline_of(self.statements)

    def conditions(self) -> Iterator[Branch]:
        """The branches whose condition the preprocessor reads."""
        settled: set[Directive] = set()
        for branch in self.branches:
            if branch.directive.kind in CONDITIONS and branch.opening not in settled:
                yield branch
            if branch.is_settled:
                settled.add(branch.opening)

    @cached_property
    def _doubtful(self) -> tuple[list[int], list[int]]:
        """The starts and the ends of the branches that may not be taken."""
        bodies = [branch.body for branch in self.branches if not branch.is_taken]
        return sorted(start for start, _ in bodies), sorted(end for _, end in bodies)

    def is_surely_read(self, offset: int) -> bool:
        starts, ends = self._doubtful
        return self.is_sure and bisect_right(starts, offset) == bisect_right(ends, offset)

    @cached_property
    def _line_starts(self) -> list[int]:
        return [0, *(found.end() for found in re.finditer("\n", self.whole.raw))]

    def line_of(self, offset: int) -> int:
        return bisect_right(self._line_starts, offset)

    @cached_property
    def _silenced(self) -> set[tuple[int, str]]:
        raw, silenced = self.whole.raw, set()
        for start, end in self.whole.comments:
            if rules := [rule.strip() for names in _SILENCER.findall(raw, start, end) for rule in names.split(",")]:
                line = self.line_of(start)
                # A comment on a line of its own speaks for the line after it.
                target = line if raw[self._line_starts[line - 1] : start].strip() else self.line_of(end) + 1
                silenced |= {(number, rule) for rule in rules for number in (line, target)}
        return silenced

    def is_silenced(self, offset: int, rule: str) -> bool:
        return (self.line_of(offset), rule) in self._silenced


def _without_nvcc(condition: str) -> str:
    undefined = "HIPEXT_CUDA"
    return NVCC_MACRO.sub(undefined, condition if "__HIP" in condition else condition.replace("__CUDACC__", undefined))


def _is_include_guard(pair: list[Directive]) -> bool:
    return [one.kind for one in pair] == ["ifndef", "define"] and pair[0].rest.split() == pair[1].rest.split()[:1]


def _note_definition(directive: Directive, macros: Macros, is_read: bool | None, tells: str) -> None:
    """A header is read once for all the files that include it, so only what follows from the platform is kept."""
    if not (found := _DEFINITION.match(directive.rest)):
        return
    name, body = found.groups()
    if is_read is False:
        if tells and name not in macros.own and macros[name].is_defined is None:
            macros.own[name] = Macro(False, 0, tells)
    elif is_read and (tells := tells or macros.tells(body)):
        is_defined = directive.kind == "define"
        macros.own[name] = Macro(is_defined, macros.value(body) if is_defined else 0, tells)
    elif name in macros.own or macros[name].is_defined is None:
        macros.own[name] = Macro(None, None)
