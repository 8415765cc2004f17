"""A source file as ROCm's compiler sees it: no comments, and nothing that a guard keeps for CUDA."""

import ast
import operator
import re
import warnings
from bisect import bisect_right
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

_LEXEME = re.compile(
    r"""(?P<comment>//(?:\\\n|[^\n])*|/\*.*?(?:\*/|\Z))
      | \b\d[\w.']*
      | (?P<string>R"(?P<tag>[^\s()\\]{0,16})\(.*?(?:\)(?P=tag)"|\Z)
        | "(?:\\.|[^"\\\n])*"? | '(?:\\.|[^'\\\n]){0,12}')""",
    re.DOTALL | re.VERBOSE,
)
_DIRECTIVE = re.compile(
    r"^[ \t]*#[ \t]*(ifdef|ifndef|if|elifdef|elifndef|elif|else|endif)\b((?:\\\n|[^\n])*)", re.MULTILINE
)
_SILENCER = re.compile(r"hipext:\s*ignore\[([^\]]*)\]")
ROCM_MACROS = re.compile(r"USE_ROCM|__HIP_PLATFORM_(AMD|HCC)__|__HIPCC__|__HIP__|__HIP_DEVICE_COMPILE__|HIPEXT_ROCM")
_CUDA_MACROS = re.compile(
    r"__CUDA_ARCH\w*|__NVCC__|__CUDACC_VER_\w+|__HIP_PLATFORM_NVIDIA__|HIPEXT_(CUDA|CPU|HAS_SM_\w+)"
)
_COMPARISONS: dict[type, Callable[[Any, Any], bool]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}


def _blank(text: str) -> str:
    return re.sub(r"[^\n]", " ", text)


def _value(node: ast.expr) -> int | None:
    """`None` where the value depends on a macro that is not known."""
    match node:
        case ast.Constant(int(number)):
            return number
        case ast.Name(name):
            return 1 if ROCM_MACROS.fullmatch(name) else 0 if _CUDA_MACROS.fullmatch(name) else None
        case ast.UnaryOp(ast.Invert(), operand):
            return None if (value := _value(operand)) is None else not value
        case ast.BoolOp(kind, operands):
            values, decisive = list(map(_value, operands)), isinstance(kind, ast.Or)
            if any(value is not None and bool(value) == decisive for value in values):
                return decisive
            return None if None in values else not decisive
        case ast.Compare(left, [comparison], [right]) if type(comparison) in _COMPARISONS:
            sides = [_value(left), _value(right)]
            return None if None in sides else _COMPARISONS[type(comparison)](*sides)
    return None


def _holds(directive: str, condition: str) -> bool | None:
    if directive == "else":
        return True
    # `~` has the precedence in Python that `!` has in C. Every known macro is either 1 or undefined.
    python = re.sub(r"!(?!=)", "~", re.sub(r"\bdefined\b|\\\n|(?<=\d)[uUlL]+\b", " ", condition))
    python = python.replace("&&", " and ").replace("||", " or ")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # About C that is doubtful as Python.
            value = _value(ast.parse(f"{'~' * directive.endswith('ndef')}({python})", mode="eval").body)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None
    return None if value is None else bool(value)


def _dead_spans(code: str) -> Iterator[tuple[int, int]]:
    # For each open conditional: whether this branch is dead, and whether every later one is.
    stack: list[tuple[bool, bool]] = []
    start = 0
    for found in _DIRECTIVE.finditer(code):
        opens = found[1].startswith("if")
        dead, settled = stack[-1] if stack else (False, False)
        if dead:
            yield start, found.end() if opens or settled else found.start()
        elif found[1].startswith("elif") and settled:
            yield found.span()
        start = found.end()
        if opens:
            settled = dead
        elif stack:
            stack.pop()
        if found[1] != "endif":
            holds = _holds(found[1], found[2])
            stack.append((settled or holds is False, settled or holds is True))


@dataclass(frozen=True)
class Source:
    """All views have the offsets of the file."""

    everything: str
    """Without comments."""
    text: str
    """Without comments and CUDA-only branches."""
    code: str
    """Nor the contents of strings."""
    line_starts: list[int]
    silenced: set[tuple[int, str]]

    def line_of(self, offset: int) -> int:
        return bisect_right(self.line_starts, offset)


def _without(text: str, spans: list[tuple[int, int]]) -> str:
    pieces, position = [], 0
    for start, end in spans:
        pieces += [text[position:start], _blank(text[start:end])]
        position = end
    return "".join([*pieces, text[position:]])


def read_source(raw: str) -> Source:
    lexemes = list(_LEXEME.finditer(raw))
    comments = [found.span() for found in lexemes if found["comment"]]
    strings = [found for found in lexemes if len(found["string"] or "") > 1]
    everything = _without(raw, comments)
    code = _without(everything, [(found.start() + 1, found.end() - 1) for found in strings])
    dead = list(_dead_spans(code))
    line_starts = [0, *(found.end() for found in re.finditer("\n", raw))]
    silenced = set()
    for start, end in comments:
        line = bisect_right(line_starts, start)
        # A comment on a line of its own speaks for the line after it.
        target = line if raw[line_starts[line - 1] : start].strip() else bisect_right(line_starts, end) + 1
        rules = [rule.strip() for names in _SILENCER.findall(raw[start:end]) for rule in names.split(",")]
        silenced |= {(number, rule) for rule in rules for number in (line, target)}
    return Source(everything, _without(everything, dead), _without(code, dead), line_starts, silenced)
