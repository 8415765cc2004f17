"""Inline PTX, and the headers of CUDA's that are written on top of it.

An `asm` statement becomes a call, as `hipext/ptx/statement.h` shows. Only its keyword, colons and constraints change.
The text and the operands stay where they are, so macros, templates and line numbers need no care, and it is the
compiler that reads the PTX.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import zip_longest

from hipext._sources.text import Span, Text, arguments
from hipext._translate.edits import CUDA_SUFFIXES, Context, Edit

HEADERS = {r"mma\.h": "hipext/ptx/wmma.h", r"cuda/pipeline": "hipext/ptx/pipeline.h"}
"""For a pattern of CUDA's headers, the one of hipext's that takes their place."""
_SPACE = "(shared|global|constant|local)"
_FUNCTIONS = re.compile(rf"\b(__cvta_(generic_to_{_SPACE}|{_SPACE}_to_generic)|__isShared|__brkpt)\b")
SUPPLIED = re.compile(rf"{_FUNCTIONS.pattern}|nvcuda|cuda::(pipeline|memcpy_async)")
"""CUDA's names that `<hipext/ptx.h>` and those headers define."""

_KEYWORD = re.compile(r"\b(?:asm|__asm__|__asm)\b(?:[\s\\]*\b(?:__)?(?:volatile|inline)(?:__)?\b){0,2}(?=[\s\\]*\()")
_MARK = re.compile(r"^[ \t]*#[ \t]*(?:if|el|endif).*|[():;]", re.MULTILINE)
_DIRECTIVE = re.compile(r"^[ \t]*#.*", re.MULTILINE)
_STRING = re.compile(r'(?:\bR)?"([^"]*)"')
_OPERAND = re.compile(r'(?<![\w"])"([^"\n]{1,8})"[\s\\]*\(')
_END_OF_A_LINE = re.compile(r"(?<!\\)\n")
_CLOBBER = re.compile(r'"[^"\n]*"|,')
_CONSTRAINT = re.compile(r"[=+]?&?[hrlfd]|[nC]")
# PTX spells its instructions `add.f32`, and few have no dot. The assembly of AMD's GPUs and of CPUs does otherwise.
_PTX = re.compile(
    r"(?:^|[;{}])\s*(?:@!?%*\w+\s+)?"
    r"(?:[a-z][a-z0-9]*(?:\.[A-Za-z%]|\s+\.[bsuf](?:16|32|64)\b)|\.(?:reg|pragma)\b|(?:trap|brkpt|exit|ret)\s*;|bra\b)"
)
_AMD = re.compile(r"(?:^|[\s;])(?:[vs]|ds|global|flat|buffer|scratch)_[a-z]")
_DEVICE_FUNCTION = re.compile(r"__device__|__global__|_DEVICE(?:_INLINE)?\s+\w")
_NAMESPACE = "::hipext::ptx::"

Operand = tuple[re.Match[str], str]
"""From its constraint's string to the opening parenthesis, and the constraint."""


@dataclass(frozen=True)
class Statement:
    keyword: Span
    sections: list[Span]
    """The text, and then whichever of the results, the inputs and the clobbers follow."""
    instructions: str
    """As far as string literals spell them."""
    has_macro: bool
    """In the text."""
    constraints: list[str]

    @property
    def is_ptx(self) -> bool:
        # `int f() asm("llvm.x");` names a symbol.
        is_complete = ";" in self.instructions or (self.has_macro and len(self.sections) > 1)
        return is_complete and bool(_PTX.search(self.instructions)) and not self.is_amd

    @property
    def is_amd(self) -> bool:
        return bool(_AMD.search(self.instructions))

    @property
    def is_translatable(self) -> bool:
        return all(map(_CONSTRAINT.fullmatch, self.constraints))


def _sections(code: str, start: int, limit: int) -> list[Span]:
    """Empty where the parenthesis is not closed before `limit`."""
    sections, depth = [], 0
    for found in _MARK.finditer(code, start, limit):
        depth += (found[0] == "(") - (found[0] == ")")
        if found[0] == "(" and depth == 1:
            start = found.end()
        elif (found[0], depth) in ((":", 1), (")", 0)):
            sections.append((start, found.start()))
            start = found.end()
        if found[0] == ";" or not depth:
            break
    return [] if depth else sections


def _has_words(text: Text, section: Span) -> bool:
    """Outside its strings and directives."""
    return bool(re.search(r"\w", _DIRECTIVE.sub("", text.code[slice(*section)])))


def _contents(text: Text, literal: re.Match[str]) -> str:
    quoted = text.raw[literal.start(1) : literal.end(1)]
    return quoted.partition("(")[2].rpartition(")")[0] if literal[0].startswith("R") else quoted


def _spelled(text: Text, section: Span) -> str:
    literals = "".join(_contents(text, one) for one in _STRING.finditer(text.code, *section))
    return re.sub(r"/\*.*?\*/|//.*", "", re.sub(r"\\[nt\n]", "\n", literals))


def _operands(text: Text, start: int, end: int, *, is_loose: bool = False) -> Iterator[Operand]:
    for found in _OPERAND.finditer(text.code, start, end):
        is_between_strings = bool(found[1].strip())
        # Outside a statement, the string may be the end of a macro.
        if not is_between_strings and not (is_loose and _END_OF_A_LINE.search(found[0])):
            yield found, text.raw[found.start(1) : found.end(1)]


def statements(text: Text) -> Iterator[Statement]:
    keywords = list(_KEYWORD.finditer(text.code)) if "asm" in text.code else []
    for keyword, following in zip_longest(keywords, keywords[1:]):
        if sections := _sections(text.code, keyword.end(), following.start() if following else len(text.code)):
            constraints = [constraint for _, constraint in _operands(text, sections[0][1], sections[-1][1])]
            has_macro = _has_words(text, sections[0])
            yield Statement(keyword.span(), sections, _spelled(text, sections[0]), has_macro, constraints)


def _is_rewritten(statement: Statement, *, is_device_code: bool) -> bool:
    """Where a macro gives the text, or there is none, only the constraints tell."""
    if not statement.is_translatable:
        return False
    is_untold = (statement.has_macro or not statement.instructions.strip()) and not statement.is_amd
    has_registers = any(constraint != "n" for constraint in statement.constraints)
    return statement.is_ptx or (is_untold and is_device_code and has_registers)


def _rewrite_operands(text: Text, operands: Iterable[Operand]) -> Iterator[Edit]:
    end_of_previous = None
    for found, constraint in operands:
        if not _CONSTRAINT.fullmatch(constraint):
            continue
        # nvcc needs no comma between two operands.
        lacks_comma = end_of_previous and not text.code[end_of_previous : found.start()].strip(" \t\n\\")
        start = f", {_NAMESPACE}" if lacks_comma else _NAMESPACE
        expression = arguments(text.code, found.end() - 1)
        end_of_previous = expression[-1][1] + 1 if expression else None
        letter, quotes = constraint[-1], (found.start(), found.end(1) + 1)
        if letter not in "nC":
            function = {"=": "out", "+": "in_out"}.get(constraint[0], "in")
            yield Edit(*quotes, f"{start}{function}<'{letter}'>")
        elif expression:
            yield Edit(*quotes, f"{start}{'Number' if letter == 'n' else 'String'}<")
            yield Edit(expression[-1][1], expression[-1][1] + 1, ")>()")


def _rewrite_statement(text: Text, statement: Statement) -> Iterator[Edit]:
    line_ends = "".join(re.findall(r"\\?\n", text.raw[slice(*statement.keyword)]))
    yield Edit(*statement.keyword, f"{_NAMESPACE}require({_NAMESPACE}run{line_ends}")
    end_of_text, end = statement.sections[0][1], statement.sections[-1][1]
    yield Edit(end_of_text, end_of_text, ' ""_hipext_ptx')
    for start, stop in statement.sections[1:3]:
        yield Edit(start - 1, start, "," if _has_words(text, (start, stop)) else "")
        yield from _rewrite_operands(text, _operands(text, start, stop))
    for start, stop in statement.sections[3:]:
        yield Edit(start - 1, start, f", {_NAMESPACE}Memory()" * ('"memory"' in text.without_comments[start:stop]))
        yield from (Edit(*found.span(), "") for found in _CLOBBER.finditer(text.code, start, stop))
    yield Edit(end, end + 1, "))")


def _rewrite_loose_operands(text: Text, found: list[Statement]) -> Iterator[Edit]:
    """Those that a macro holds, or is given."""
    borders = [0, *(place for one in found for place in (one.keyword[0], one.sections[-1][1])), len(text.code)]
    spans = zip(borders[::2], borders[1::2], strict=True)
    operands = [operand for span in spans for operand in _operands(text, *span, is_loose=True)]
    if all(_CONSTRAINT.fullmatch(constraint) for _, constraint in operands):
        yield from _rewrite_operands(text, operands)


def _edits(text: Text, *, is_device_code: bool) -> Iterator[Edit]:
    found, has_ptx, has_other_operands = list(statements(text)), False, False
    for statement in found:
        if _is_rewritten(statement, is_device_code=is_device_code):
            has_ptx = True
            yield from _rewrite_statement(text, statement)
        else:
            has_other_operands |= any(_has_words(text, section) for section in statement.sections[1:3])
    # Beside other assembly, there is no telling whose an operand is.
    if (has_ptx or is_device_code) and not has_other_operands:
        yield from _rewrite_loose_operands(text, found)


def rewrite_ptx(text: Text, context: Context) -> Iterator[Edit]:
    if context.has_compat:
        is_device_header = context.suffix not in (".c", ".hip") and bool(_DEVICE_FUNCTION.search(text.code))
        yield from _edits(text, is_device_code=context.suffix in CUDA_SUFFIXES or is_device_header)


def needs_ptx_header(text: Text) -> bool:
    """Whether a device file that reads this one gets `<hipext/ptx.h>` before it."""
    # What <mma.h> is written with must come before the file's own macros.
    has_matrices = "mma.h" in text.raw and any(include.name == "mma.h" for include in text.includes())
    return has_matrices or bool(_FUNCTIONS.search(text.code)) or any(_edits(text, is_device_code=True))
