"""Keeping the text of flags away from the shell through which nvcc runs its tools.

nvcc cuts an option's value at commas, and takes a backslash as an escape. It then pastes a macro or a path into a
command between double quotes, and an option for one of its tools with no quotes at all.
"""

import re
import shlex
from collections.abc import Iterable, Iterator

from hipext._errors import HipextError
from hipext._plan.options import Option, is_forwarding, read_options

_ACTIVE_IN_QUOTES = re.compile(r"[$`\\]")
_ACTIVE = re.compile(r"[$`\\;&|<>()*?\[~#{]")
_VALUE = re.compile(r'(?:\\.|"(?:\\.|[^"\\])*"|[^,])+', re.DOTALL)


def _values(text: str) -> list[str]:
    """As nvcc reads them. Between double quotes it keeps both commas and backslashes."""
    unescape = re.compile(r'("(?:\\.|[^"\\])*")|\\(.)', re.DOTALL)
    return [unescape.sub(r"\1\2", value) for value in _VALUE.findall(text)]


def _for_nvcc(values: Iterable[str]) -> str:
    return ",".join(re.sub(r'[\\,"]', r"\\\g<0>", value) for value in values)


def macro_flag(letter: str, macro: str) -> str:
    """`-D` or `-U` with exactly this text."""
    return f"-{letter}" + _for_nvcc([_ACTIVE_IN_QUOTES.sub(r"\\\g<0>", macro)])


def _quoted(option: Option) -> Iterator[str]:
    text = " ".join(option.tokens)
    if option.name in ("define-macro", "undefine-macro") and _ACTIVE_IN_QUOTES.search(option.value):
        yield from (macro_flag(option.name[0].upper(), macro) for macro in _values(option.value))
    elif is_forwarding(option) and _ACTIVE.search(option.value):
        try:
            words = [shlex.quote(word) for value in _values(option.value) for word in shlex.split(value)]
        except ValueError as error:
            raise HipextError(f"the flag {text!r} cannot be read: {error}.") from None
        yield from (option.tokens[0].partition("=")[0], _for_nvcc(words))
    elif option.name in ("define-macro", "undefine-macro") or is_forwarding(option):
        yield from option.tokens
    elif re.search(r'[$`"]' if option.name else _ACTIVE, text):
        raise HipextError(f"nvcc would hand the flag {text!r} to a shell, which would change it. Spell it otherwise.")
    else:
        yield from option.tokens


def as_text(flags: Iterable[str]) -> list[str]:
    return [token for option in read_options(flags) for token in _quoted(option)]
