"""The plain spin lock. The lanes of a wave leave a loop together, so one that holds the lock may never release it.

Such a `while` becomes a `for` with a variable that watches it, and `compat/locks.h` decides as it runs.
"""

import re
from collections.abc import Iterator

from hipext._sources.text import Text, arguments
from hipext._translate.edits import Context, Edit

_LOOP = re.compile(
    r"(?P<keyword>(?:\bdo[\s\\]*(?:\{[\s\\]*\}|;)[\s\\]*)?\bwhile\s*\()[\s(]*(?:\w+\s*[!=]=\s*|!\s*)?"
    r"(?P<atomic>(?:::)?atomic(?:CAS|Exch)(?:_block|_system)?)\s*\("
)
# A loop that expects a variable's value updates it without a lock.
_CONSTANT = re.compile(r"\s*(?:\([\w\s]+\)\s*)?(?:-?\d\w*|false|true|(?:\w+::)*(?:k[A-Z]\w*|[A-Z][A-Z0-9_]+))\s*")
_LONGEST_BODY = 20_000


def _ends_a_do(before: str) -> bool:
    before = before.rstrip(" \t\n\\")
    if not before.endswith("}"):
        return bool(re.search(r"\bdo\b[^;{}]*;$", before[-500:]))
    depth = 0
    for brace in reversed(list(re.finditer(r"[{}]", before))):
        if not (depth := depth + (1 if brace[0] == "}" else -1)):
            return bool(re.search(r"\bdo[\s\\]*$", before[: brace.start()][-500:]))
    return True


def guard_spin_locks(text: Text, context: Context) -> Iterator[Edit]:
    code = text.code
    for loop in _LOOP.finditer(code) if context.has_compat and "atomic" in code else ():
        condition, given = arguments(code, loop.end("keyword") - 1), arguments(code, loop.end() - 1)
        if not condition or len(given) < 2 or not _CONSTANT.fullmatch(code, *given[1]):
            continue
        if _ends_a_do(code[max(0, loop.start() - _LONGEST_BODY) : loop.start()]):
            continue
        line_ends = "".join(re.findall(r"\\?\n", loop["keyword"]))
        yield Edit(*loop.span("keyword"), f"for (HIPEXT_LOCK_WAITER;{line_ends}")
        yield Edit(loop.start("atomic"), loop.start("atomic"), "HIPEXT_TRY_LOCK(")
        yield Edit(loop.end() - 1, loop.end(), ", ")
        yield Edit(condition[-1][1], condition[-1][1], ";")
