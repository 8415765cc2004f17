"""Where a file's functions and classes are, by its braces."""

import re
from bisect import bisect_left, bisect_right
from typing import NamedTuple

from hipext._sources.text import Span

_MARK = re.compile(r"[{};]")
_CALLED = re.compile(r"\b(operator\b\s*(?:\(\s*\)|[^\s(]*)|[A-Za-z_]\w*)\s*(?:<[^(){};]{0,200}>\s*)?\(")
_ATTRIBUTES = ("__launch_bounds__", "__attribute__", "__align__", "alignas", "decltype", "sizeof", "__cluster_dims__")
_CLASS = re.compile(r"\b(struct|class|union)\b[^<>=(]*(<.*>[^=(]*)?$", re.DOTALL)
_LONGEST_HEAD = 3000


class Function(NamedTuple):
    name: str
    head: str
    """All before the body."""
    body: Span
    is_template: bool
    """It or a class around it."""

    @property
    def is_kernel(self) -> bool:
        return "__global__" in self.head


class Outline(NamedTuple):
    functions: list[Function]
    classes: list[Span]

    def is_in_a_class(self, offset: int) -> bool:
        return any(start <= offset < end for start, end in self.classes)

    def functions_in(self, span: Span) -> list[Function]:
        first, last = (bisect_left(self.functions, offset, key=lambda function: function.body[0]) for offset in span)
        return self.functions[first:last]

    def function_at(self, offset: int) -> Function | None:
        index = bisect_right(self.functions, offset, key=lambda function: function.body[0]) - 1
        return self.functions[index] if index >= 0 and offset < self.functions[index].body[1] else None


def outline_of(statements: str) -> Outline:
    """A lambda or a local class is a part of its function."""
    outline = Outline([], [])
    # The head and the offset of each open brace outside the functions.
    stack: list[tuple[str, int]] = []
    name, depth, position = "", 0, 0
    for mark in _MARK.finditer(statements):
        if name:
            depth += {"{": 1, "}": -1, ";": 0}[mark[0]]
            if not depth:
                is_template = any("template" in head for head, _ in stack)
                head, start = stack.pop()
                outline.functions.append(Function(name, head, (start, mark.start()), is_template))
                name = ""
        elif mark[0] == "{":
            head = " ".join(statements[position : mark.start()].split())[-_LONGEST_HEAD:]
            stack.append((head, mark.end()))
            if not _CLASS.search(head[-300:]) and not re.search(r"\bnamespace\b", head):
                name, depth = next((word for word in _CALLED.findall(head) if word not in _ATTRIBUTES), ""), 1
        elif mark[0] == "}" and stack:
            head, start = stack.pop()
            if _CLASS.search(head[-300:]):
                outline.classes.append((start, mark.start()))
        position = mark.end()
    return outline
