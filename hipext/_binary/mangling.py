"""C++ names: as a person reads them, and whether two of them were meant to be the same."""

import ctypes
import re
from collections.abc import Iterable
from difflib import get_close_matches
from functools import cache

from hipext._binary.elf import Symbol

_STRING = "std::__cxx11::basic_string<char, std::char_traits<char>, std::allocator<char> >"
_INNERMOST_BRACKETS = re.compile(r"<[^<>]*>|\[abi:\w+\]")


@cache
def _runtime() -> ctypes.CDLL:
    runtime = ctypes.CDLL("libstdc++.so.6")
    runtime.__cxa_demangle.restype = ctypes.c_void_p
    return runtime


@cache
def demangled(name: str) -> str:
    if not name.startswith("_Z"):
        return name
    address = _runtime().__cxa_demangle(name.encode("latin-1", errors="replace"), None, None, None)
    if not address:
        return name
    text = ctypes.string_at(address).decode(errors="replace")
    _runtime().free(ctypes.c_void_p(address))
    return text.replace(_STRING, "std::string")


def qualified_name(name: str) -> str:
    """`ns::f`, from the symbol of `void ns::f<float>(int)`."""
    text, count = demangled(name).replace("(anonymous namespace)::", ""), 1
    while count:
        text, count = _INNERMOST_BRACKETS.subn("", text)
    head = text.partition("(")[0]
    return head if "operator" in head or " for " in head else head.rpartition(" ")[2]


def _same_last_word(name: str, defined: Iterable[Symbol]) -> list[Symbol]:
    """Cheap, so that few names have to be demangled. A name with a dot is a part that the optimiser split off."""
    word = qualified_name(name).rpartition("::")[2].lstrip("~")
    return [one for one in defined if word in one.name and "." not in one.name]


def _closest(name: str, candidates: Iterable[Symbol]) -> str | None:
    by_text = {demangled(one.name): one.name for one in candidates}
    return next((by_text[text] for text in get_close_matches(demangled(name), by_text, n=1, cutoff=0)), None)


def near_match(name: str, defined: Iterable[Symbol]) -> str | None:
    """A definition of the same function with other parameters, template arguments or linkage.

    An inline function does not count: it comes from a header, whose other overloads another library may well supply.
    """
    wanted, is_template = qualified_name(name), "<" in demangled(name).partition("(")[0]
    same = (one for one in _same_last_word(name, defined) if qualified_name(one.name) == wanted)
    return _closest(name, (one for one in same if is_template or not one.is_weak))


def namesake(name: str, defined: Iterable[Symbol]) -> str | None:
    """A definition of that name in another namespace."""
    word = qualified_name(name).rpartition("::")[2]
    others = (one for one in _same_last_word(name, defined) if not one.is_weak)
    return _closest(name, (one for one in others if qualified_name(one.name).rpartition("::")[2] == word))
