"""How a piece of code uses its names, told from the tokens next to them. Every doubt counts as a use."""

import re
from collections.abc import Iterator
from typing import NamedTuple

_SPACES = {code: " " for code in range(256) if not (chr(code).isalnum() or chr(code) == "_")}
_MENTION = re.compile(r"(\.(?<!\.\.)|->|::|)\s*(?:template\s+)?\b([A-Za-z_]\w*)\b(?=\s*(::|[(<]|\w|))")
# A name that follows any other word is being declared.
_KEYWORDS = """
return throw new delete case else do sizeof co_await co_return co_yield and or not xor bitand bitor compl not_eq and_eq
or_eq xor_eq typename template class struct union enum public protected private virtual friend using typedef operator
requires const volatile constexpr consteval constinit static extern inline mutable explicit thread_local register
"""
_BEFORE_A_USE = frozenset(_KEYWORDS.split())
_FOLLOWER = re.compile(r"\s*(::|<|\((?!\s*\))|)")
_TWO_WORDS = re.compile(r"(?<=\()\s*(\w+)\s+(\w+)")
_LONGEST_GAP = 100


class Mention(NamedTuple):
    before: str
    """`.`, `->`, `::` or nothing."""
    name: str
    after: str
    """`::`, `(`, `<`, the first letter of a word, or nothing."""
    is_declared: bool


def words_in(code: str) -> set[str]:
    return set(code.translate(_SPACES).split())


def mentions(code: str) -> Iterator[Mention]:
    is_declared = False
    for before, name, after in _MENTION.findall(code):
        yield Mention(before, name, after, is_declared and after != "::")
        is_declared = after not in ("::", "(", "<", "") and name not in _BEFORE_A_USE and not name.startswith("_")


def _occurrences(code: str, name: str) -> Iterator[tuple[str, re.Match[str]]]:
    """Each with the text before it and the mark after it. For a few names in much code, this is quicker."""
    end = 0
    while (start := code.find(name, end)) >= 0:
        end = start + len(name)
        if not (code[start - 1 : start] + code[end : end + 1]).translate(_SPACES).strip():
            follower = _FOLLOWER.match(code, end)
            assert follower
            yield code[max(0, start - _LONGEST_GAP) : start].rstrip(), follower


def _follows_an_object(before: str) -> bool:
    return before.endswith((".", "->")) and not before.endswith(("..", "-->"))


def is_a_qualifier(code: str, name: str) -> bool:
    return any(after[1] == "::" for _, after in _occurrences(code, name))


def may_look_up(code: str, name: str) -> bool:
    """Whether it is more than a member's name. `->` may also start a return type."""
    return any(
        not _follows_an_object(before) or after[1] == "::" or (before.endswith("->") and after[1] != "(")
        for before, after in _occurrences(code, name)
    )


def may_call(code: str, name: str) -> bool:
    """By its plain name and with arguments, so that their namespaces are searched too."""
    for before, after in _occurrences(code, name):
        if after[1] not in ("(", "<") or _follows_an_object(before) or before.endswith("::"):
            continue
        word, first = before.translate(_SPACES).rpartition(" ")[2], _TWO_WORDS.match(code, after.end())
        follows_a_type = word and word not in _BEFORE_A_USE and not word.endswith("__")
        has_parameters = first and (first[1] == "const" or _BEFORE_A_USE.isdisjoint(first.groups()))
        # <atomic> calls its own `load` for numbers, and `torch::load` would bring in most of torch.
        is_for_numbers = name == "load" and code.startswith("__ptr,", after.end())
        if not (follows_a_type or has_parameters or is_for_numbers):
            return True
    return False
