"""A source's preamble: the directives before its first line of code, through the project's own headers.

A precompiled header takes effect before the file's first line. So it may hold only what the file itself includes,
unconditionally, before it declares anything.
"""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache

from hipext._sources.text import Text

# From the heaviest down. A header of one rank includes most of those below it.
_RANKS = (
    re.compile(r"torch/(extension|torch|all|python|script)\.h"),
    re.compile(r"torch/types\.h|ATen/ATen\.h"),
    re.compile(r"ATen/(core/Tensor|Tensor|TensorUtils|Functions|NativeFunctions|(cuda/CUDA|hip/HIP)Context)\.h"),
)
# These mean the same before torch's headers as after them. Any other keeps its place, inside the precompiled header.
_STANDARD = re.compile(r"[a-z_]+|(assert|float|inttypes|limits|math|stddef|stdint|stdio|stdlib|string)\.h")
_TORCH_FOR_THE_CPU = re.compile(r"(ATen|c10|torch)/(?!.*(?i:cuda|hip|cudnn|miopen)).*")
_HEADER = re.compile(r'"([^"]+)"|<([^>]+)>')
_NAME = re.compile(r"[A-Za-z_]\w*")
_LONGEST_PREAMBLE = 2**16
_MOST_FILES = 200
"""Each source has its own walk, so without a limit the time would be sources times headers."""
_CODE = ("code", "")

Directive = tuple[str, str]


@dataclass(frozen=True)
class Preamble:
    headers: tuple[str, ...]
    """To precompile, in this order."""
    defined: tuple[str, ...]
    """Macros that the file defines or undefines before them. The headers must not mention any."""
    tested: tuple[str, ...]
    """Macros that it tests before them. The headers must not define any."""


def _directives(path: str) -> list[Directive]:
    """Up to the first code, which ends the list."""
    whole = Text.read(path).raw
    text = Text(whole[:_LONGEST_PREAMBLE])
    end = len(text.raw) if text.first_code is None and len(whole) > _LONGEST_PREAMBLE else text.first_code
    directives = [
        (one.kind, text.without_comments[one.end - len(one.rest) : one.end].replace("\\\n", "").strip())
        for one in text.directives
        if end is None or one.end < end
    ]
    return directives if end is None else [*directives, _CODE]


@dataclass
class _Walk:
    directives: Callable[[str], list[Directive]]
    resolve: Callable[[str, Iterable[str]], str | None]
    folders: Sequence[str]
    predefined: frozenset[str]
    bodies: dict[str, set[str]]
    """The names in each macro's definitions. To test a macro is to test those too."""
    defined: set[str] = field(default_factory=set)
    tested: set[str] = field(default_factory=set)
    visited: set[str] = field(default_factory=set)
    outside: list[tuple[str, frozenset[str], frozenset[str]]] = field(default_factory=list)
    """Each header of torch's or the toolkit's, with what was defined and tested before it."""

    def _has_guard(self, directives: Sequence[Directive]) -> bool:
        if len(directives) < 2 or directives[1][0] != "define":
            return False
        name = directives[1][1].partition(" ")[0]
        spellings = [("ifndef", name), ("if", f"!defined({name})")]
        return directives[0] in spellings and name not in self.defined and name not in self.predefined

    def _test(self, names: set[str]) -> None:
        reached: set[str] = set()
        while names := names - reached:
            reached |= names
            names = {inner for name in names for inner in self.bodies.get(name, ())}
        self.tested |= reached

    def _include(self, text: str, beside: str, *, is_conditional: bool) -> bool:
        if not (found := _HEADER.fullmatch(text)):
            return False
        name = found[1] or found[2]
        if own := self.resolve(name, [beside, *self.folders] if found[1] else self.folders):
            return self.read(own, is_conditional=is_conditional)
        if _STANDARD.fullmatch(name):
            return True
        if is_conditional:
            return False
        self.outside.append((name, frozenset(self.defined), frozenset(self.tested)))
        return True

    def read(self, path: str, *, is_conditional: bool = False) -> bool:
        """Whether the file holds only directives, so that the preamble goes on after it."""
        if path in self.visited:
            return True
        if len(self.visited) == _MOST_FILES:
            return False
        self.visited.add(path)
        directives = [one for one in self.directives(path) if one != ("pragma", "once")]
        depth = 0
        for word, text in directives[1:] if self._has_guard(directives) else directives:
            if word in ("if", "ifdef", "ifndef", "elif", "else"):
                depth += word.startswith("if")
                self._test(set(_NAME.findall(text)) - {"defined"})
                if depth == 0 and word.startswith("el"):
                    return False
            elif word == "endif":
                depth = max(0, depth - 1)
            elif word in ("define", "undef"):
                name, *body = _NAME.findall(text) or [""]
                self.defined.add(name)
                self.bodies.setdefault(name, set()).update(body)
            elif word == "include":
                if not self._include(text, os.path.dirname(path), is_conditional=is_conditional or depth > 0):
                    return False
            elif word != "error":
                return False
        return True


class PreambleReader:
    def __init__(self, resolve: Callable[[str, Iterable[str]], str | None]) -> None:
        self._resolve, self._directives = resolve, cache(_directives)

    def read(self, files: Sequence[str], folders: Sequence[str], macros: Iterable[str]) -> Preamble | None:
        """`files` are the forced headers and then the source. `folders` are the project's header folders.

        `macros` are the command's, as `NAME=value`.
        """
        bodies = {name: set(body) for name, *body in filter(None, map(_NAME.findall, macros))}
        walk = _Walk(self._directives, self._resolve, folders, frozenset(bodies), bodies)
        for path in files:
            if not walk.read(path):
                break
        names = [name for name, _, _ in walk.outside]
        for rank in _RANKS:
            if places := [index for index, name in enumerate(names) if rank.fullmatch(name)]:
                last = places[-1] if rank is _RANKS[-1] else places[0]
                kept = [
                    name for name in names[: last + 1] if rank.fullmatch(name) or not _TORCH_FOR_THE_CPU.fullmatch(name)
                ]
                _, defined, tested = walk.outside[last]
                return Preamble(tuple(dict.fromkeys(kept)), tuple(sorted(defined)), tuple(sorted(tested)))
        return None
