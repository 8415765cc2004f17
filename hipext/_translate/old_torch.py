"""Interfaces that torch has removed, where there is one sure replacement."""

import re
from collections.abc import Iterator

from hipext._sources.text import Text
from hipext._translate.edits import Context, Edit

_DISPATCH = re.compile(r"\bAT_DISPATCH_\w+\s*\(")
# The macros' arguments are some types, the tensor's type, a name and a lambda.
_TYPE_OF_TENSOR = re.compile(r'(?:\.|->)\s*(type)\s*\(\s*\)[\s\\]*,[\s\\]*["\w#]')


def rewrite_dispatch_on_type(text: Text, context: Context) -> Iterator[Edit]:
    for call in _DISPATCH.finditer(text.code):
        head = re.compile(r"[^;{]*").match(text.code, call.end())
        if head and (found := _TYPE_OF_TENSOR.search(text.code, call.end(), head.end())):
            yield Edit(*found.span(1), "scalar_type")
