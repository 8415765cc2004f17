"""Reading an ELF file's tables, without loading it."""

import mmap
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from hipext._errors import HipextError

_WEAK = 2
_SYMBOL = "<IBxH16x"  # The name's offset, the binding and type, and the section.


class Symbol(NamedTuple):
    name: str
    is_defined: bool
    is_weak: bool


@contextmanager
def open_elf(path: Path) -> Iterator[Any]:
    from elftools.common.exceptions import ELFError
    from elftools.elf.elffile import ELFFile

    with path.open("rb") as stream:
        try:
            yield ELFFile(stream)
        except (ELFError, struct.error, OverflowError, ValueError, AssertionError, MemoryError) as error:
            raise HipextError(f"it is not a valid ELF library ({error})") from None


def section_data(elf: Any, name: str) -> memoryview:
    """Mapped, not read: device code can take a gigabyte, and only its headers are looked at."""
    section = elf.get_section_by_name(name)
    if not section or section["sh_type"] == "SHT_NOBITS":
        return memoryview(b"")
    whole = memoryview(mmap.mmap(elf.stream.fileno(), 0, access=mmap.ACCESS_READ))
    return whole[section["sh_offset"] : section["sh_offset"] + section["sh_size"]]


def _entries(elf: Any, table: str) -> Iterator[tuple[int, int, int]]:
    """pyelftools would take seconds over torch's tables."""
    is_readable = elf.elfclass == 64 and elf.little_endian
    return struct.iter_unpack(_SYMBOL, section_data(elf, table) if is_readable else b"")


def symbols(elf: Any, *, dynamic: bool = True) -> list[Symbol]:
    """The dynamic table has what a library imports and exports. The other also has its hidden and static names."""
    table, strings = (".dynsym", ".dynstr") if dynamic else (".symtab", ".strtab")
    names = str(section_data(elf, strings), "latin-1")
    return [
        Symbol(names[offset : names.index("\0", offset)], section != 0, info >> 4 == _WEAK)
        for offset, info, section in _entries(elf, table)
        if offset
    ]


def needs_of(elf: Any) -> tuple[list[str], list[str]]:
    """The libraries that it names, and its RPATH or RUNPATH."""
    tags = [tag for section in elf.iter_sections("SHT_DYNAMIC") for tag in section.iter_tags()]
    paths = [getattr(tag, name) for tag in tags for name in ("rpath", "runpath") if hasattr(tag, name)]
    return [tag.needed for tag in tags if hasattr(tag, "needed")], [f for joined in paths for f in joined.split(":")]


@dataclass
class SharedLibrary:
    """One that is already on this machine. If it cannot be read, it needs and offers nothing."""

    path: Path

    @cached_property
    def needs(self) -> tuple[list[str], list[str]]:
        try:
            with open_elf(self.path) as elf:
                return needs_of(elf)
        except (HipextError, OSError):
            return [], []

    def exports_among(self, wanted: set[str]) -> set[str]:
        try:
            with open_elf(self.path) as elf:
                names = str(section_data(elf, ".dynstr"), "latin-1")
                defined = (offset for offset, _, section in _entries(elf, ".dynsym") if section)
                return wanted.intersection(names[offset : names.index("\0", offset)] for offset in defined)
        except (HipextError, OSError):
            return set()
