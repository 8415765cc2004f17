"""C++ that nvcc takes and clang does not."""

import re
from collections.abc import Iterator

from hipext._sources.text import Text
from hipext._translate.edits import Context, Edit

_LAUNCH = re.compile(
    r"(?P<operator>\boperator\s*)?(?P<open><[\s\\]*<[\s\\]*<)[^;]{1,2000}?(?P<close>(?:>[\s\\]*){2}>)[\s\\]*\("
)
_VECTOR = r"(?:u?(?:char|short|int|long|longlong)|float|double)[1-4]"
_VECTOR_PARAMETER = rf"\s*(?:const\s+)?{_VECTOR}\b[\w\s&]*"
# HIP has these as members or friends. Its other operators are templates, over which the project's win anyway.
VECTOR_OPERATOR = re.compile(
    rf"\boperator\s*(?:(?:[*/]|(?:[-+*/%&|^]|<<|>>)=)\s*\({_VECTOR_PARAMETER},{_VECTOR_PARAMETER}\)"
    rf"|[-~]\s*\({_VECTOR_PARAMETER}\)[\s\\]*\{{)"
)
STATIC_TEMPLATE = re.compile(
    r"\btemplate\s*<[^;{}()]{0,300}>\s*(?P<static>static)\b[^;{}()=]{1,200}?\b(?P<name>\w+)\s*\("
)


def join_launch_brackets(text: Text, context: Context) -> Iterator[Edit]:
    """`<< <` and `>> >`, as Visual Studio formats them."""
    if not re.search(r"<\s+<|>\s+>", text.code):
        return
    for found in _LAUNCH.finditer(text.code):
        if not found["operator"]:
            for group, mark in (("open", "<"), ("close", ">")):
                yield Edit(*found.span(group), 3 * mark + found[group].replace(mark, ""))


def prefer_own_vector_operators(text: Text, context: Context) -> Iterator[Edit]:
    """HIP's vector types have operators, and CUDA's have none. Between equals, clang takes one with `enable_if`."""
    for found in VECTOR_OPERATOR.finditer(text.code):
        head = re.split(r"[;{}]", text.code[max(0, found.start() - 200) : found.start()])[-1]
        if context.has_compat and not re.search(r"\b(template|friend|virtual)\b|(::|\.|->)\s*$", head):
            yield Edit(found.start(), found.start(), "HIPEXT_OUTRANKS_HIP ")


def drop_late_static(text: Text, context: Context) -> Iterator[Edit]:
    """After a declaration without `static`, nvcc ignores it on a template's definition."""
    if context.declared_templates:
        for found in STATIC_TEMPLATE.finditer(text.code):
            if found["name"] in context.declared_templates:
                yield Edit(*found.span("static"), " " * len("static"))
