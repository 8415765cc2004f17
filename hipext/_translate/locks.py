"""The plain spin lock. The lanes of a wave leave a loop together, so one that holds the lock may never release it."""

import re
from collections.abc import Iterator

from hipext._sources.text import Text, arguments
from hipext._translate.edits import Context, Edit

_LOOP = re.compile(r"\bwhile\s*(\()[\s(]*(?:\w+\s*[!=]=\s*|!\s*)?(?:::)?(atomic(?:CAS|Exch)(?:_block|_system)?)\s*\(")
_WAITS = re.compile(r"[\s\\]*(?:;|(?:\{[\s\\]*)?(?:(?:__nanosleep|__threadfence\w*|continue)\b[^;{}]*;|\}))")
# A loop that expects a variable's value updates it without a lock.
_CONSTANT = re.compile(r"\s*(?:\([\w\s]+\)\s*)?(?:-?\d\w*|false|true|(?:\w+::)*(?:k[A-Z]\w*|[A-Z][A-Z0-9_]+))\s*")


def guard_spin_locks(text: Text, context: Context) -> Iterator[Edit]:
    code = text.code
    for loop in _LOOP.finditer(code) if context.has_compat and "atomic" in code else ():
        condition, given = arguments(code, loop.start(1)), arguments(code, loop.end() - 1)
        if not condition or len(given) < 2 or not _CONSTANT.fullmatch(code, *given[1]):
            continue
        if _WAITS.match(code, condition[-1][1] + 1):
            start = loop.start(2) - 2 * code.endswith("::", 0, loop.start(2))
            yield Edit(start, start, "HIPEXT_TAKE_LOCK(")
            yield Edit(loop.end() - 1, loop.end(), ", ")
