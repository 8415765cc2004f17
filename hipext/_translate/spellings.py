"""C++ that nvcc takes and clang does not."""

import re
from collections.abc import Iterator

from hipext._sources.text import Text, arguments
from hipext._translate.edits import Context, Edit

_LAUNCH = re.compile(
    r"(?P<operator>\boperator\s*)?(?P<open><[\s\\]*<[\s\\]*<)[^;]{1,2000}?(?P<close>(?:>[\s\\]*){2}>)[\s\\]*\("
)
_NAMED, _ANY = r"[^;{}(),]{0,80}[\w>][\s&]+\w+\s*", r"[^;{}(),]{1,100}"
_EXTREME_TEMPLATE = re.compile(
    r"\btemplate\s*<[^;{}()]{1,300}>[^;{}()=]{0,200}?[\w&*>]\s*\b(min|max)"
    rf"\s*\((?:{_NAMED},{_NAMED}\)[^;{{}}]{{0,200}}(?P<body>\{{)|{_ANY},{_ANY}\)[^;{{}}]{{0,200}};)"
)
_UNROLL_AS_A_MACRO = re.compile(
    r"(?m)^[ \t]*#[ \t]*define[ \t]+\w+[ \t]+(#[ \t]*pragma[ \t]+(unroll(?:[ \t]+\w+)?))[ \t]*$"
)
_HIDES_LONG_SHIFTS = re.compile(
    r'(?:#[ \t]*pragma[ \t]+|(_Pragma\("))(?:GCC|clang)[ \t]+(?:system_header\b'
    r'|diagnostic[ \t]+(?:ignored|warning)[ \t]+\\?"-W(?:shift-count-overflow|everything)\\?")(?(1)"\))'
)
STATIC_TEMPLATE = re.compile(
    r"\btemplate\s*<[^;{}()]{0,300}>\s*(?P<static>static)\b[^;{}()=]{1,200}?\b(?P<name>\w+)\s*\("
)


def spell_unroll_in_a_macro(text: Text, context: Context) -> Iterator[Edit]:
    """nvcc reads the preprocessor's output again, so there a macro can be `#pragma unroll`."""
    for found in _UNROLL_AS_A_MACRO.finditer(text.code):
        yield Edit(*found.span(1), f'_Pragma("{found[2]}")')


def hear_of_long_shifts(text: Text, context: Context) -> Iterator[Edit]:
    """Only clang's diagnostic tells of a constant shift that needs a repair, so no pragma may silence it."""
    for found in _HIDES_LONG_SHIFTS.finditer(text.without_comments) if context.has_profile else ():
        if text.code[found.start()] == found[0][0]:  # It is not within a string.
            yield Edit(*found.span(), " " * len(found[0]))


def join_launch_brackets(text: Text, context: Context) -> Iterator[Edit]:
    """`<< <` and `>> >`, as Visual Studio formats them."""
    if not re.search(r"<\s+<|>\s+>", text.code):
        return
    for found in _LAUNCH.finditer(text.code):
        if not found["operator"]:
            for group, mark in (("open", "<"), ("close", ">")):
                yield Edit(*found.span(group), 3 * mark + found[group].replace(mark, ""))


def name_launch_sizes(text: Text, context: Context) -> Iterator[Edit]:
    """`<<<{x, y}, ...>>>`, where clang takes only expressions."""
    for found in _LAUNCH.finditer(text.code) if "<<<" in text.code else ():
        start = found.end("open")
        settings = f"({text.code[start : found.start('close')]})"
        for first, last in [] if found["operator"] else arguments(settings, 0)[:2]:
            if (size := settings[first:last].lstrip(" \t\n\\")).startswith("{"):
                brace = start - len("(") + last - len(size)
                yield Edit(brace, brace, "dim3")


def prefer_own_min_and_max(text: Text, context: Context) -> Iterator[Edit]:
    """clang has a `__device__` template of each, which a kernel prefers to one that is for the host too."""
    templates = list(_EXTREME_TEMPLATE.finditer(text.code)) if context.has_compat and "template" in text.code else []
    defined = {found[1] for found in templates if found["body"]}
    for found in templates:
        if found[1] in defined:  # With a mark on only one, a declaration and its definition would be two functions.
            yield Edit(found.start(1), found.start(1), "HIPEXT_OWN_TEMPLATE ")


def drop_late_static(text: Text, context: Context) -> Iterator[Edit]:
    """After a declaration without `static`, nvcc ignores it on a template's definition."""
    if context.declared_templates:
        for found in STATIC_TEMPLATE.finditer(text.code):
            if found["name"] in context.declared_templates:
                yield Edit(*found.span("static"), " " * len("static"))
