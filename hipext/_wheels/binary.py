"""What a shared library holds and needs, read without loading it."""

import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hipext._archs.target import Target
from hipext._errors import HipextError
from hipext._wheels.device_code import cuda_targets, rocm_targets

_TORCH_SYMBOL = re.compile(r"_Z[A-Z]*(3c10|2at|5torch|6caffe2)|aoti_torch_|torch_")
_WEAK = 2


@dataclass(frozen=True)
class Binary:
    machine: str
    targets: dict[str, tuple[Target, ...]]
    """By backend."""
    libraries: list[str]
    rpath: list[str]
    versions: dict[str, tuple[int, ...]]
    """The newest `GLIBC`, `GLIBCXX` and `CXXABI` that it needs."""
    torch_symbols: list[str]
    initialisers: dict[str, bool]
    """The modules that it can be imported as, and whether that initialiser is only hipext's stand-in."""

    @property
    def cxx11_abi(self) -> bool | None:
        """`None` when no string crosses into torch, so that either ABI serves."""
        if any("cxx11" in symbol for symbol in self.torch_symbols):
            return True
        return False if any(re.search(r"RKSs|ESs", symbol) for symbol in self.torch_symbols) else None


@contextmanager
def _open(path: Path) -> Iterator[Any]:
    from elftools.common.exceptions import ELFError
    from elftools.elf.elffile import ELFFile

    with path.open("rb") as stream:
        try:
            yield ELFFile(stream)
        except (ELFError, struct.error, OverflowError, ValueError, AssertionError, MemoryError) as error:
            raise HipextError(f"it is not a valid ELF library ({error})") from None


def _data(elf: Any, name: str) -> bytes:
    section = elf.get_section_by_name(name)
    return section.data() if section and section["sh_type"] != "SHT_NOBITS" else b""


def _symbols(elf: Any) -> Iterator[tuple[str, bool, bool]]:
    """Name, whether it is defined, whether it is weak. pyelftools takes seconds over torch's tables."""
    names = _data(elf, ".dynstr")
    if elf.elfclass == 64 and elf.little_endian:
        for offset, info, section in struct.iter_unpack("<IBxH16x", _data(elf, ".dynsym")):
            yield (names[offset : names.index(0, offset)].decode(errors="replace"), section != 0, info >> 4 == _WEAK)


def _newest_versions(names: list[str]) -> dict[str, tuple[int, ...]]:
    found = filter(None, (re.fullmatch(r"(GLIBC|GLIBCXX|CXXABI)_(\d+(?:\.\d+)*)", name) for name in names))
    return dict(sorted((version[1], tuple(map(int, version[2].split(".")))) for version in found))


def read_binary(path: Path) -> Binary:
    with _open(path) as elf:
        tags = [tag for section in elf.iter_sections("SHT_DYNAMIC") for tag in section.iter_tags()]
        paths = [getattr(tag, name) for tag in tags for name in ("rpath", "runpath") if hasattr(tag, name)]
        needs = [needed for section in elf.iter_sections("SHT_GNU_verneed") for _, needed in section.iter_versions()]
        symbols = list(_symbols(elf))
        targets = {"cuda": cuda_targets(_data(elf, ".nv_fatbin")), "rocm": rocm_targets(_data(elf, ".hip_fatbin"))}
        return Binary(
            machine=str(elf["e_machine"]).removeprefix("EM_").lower(),
            targets={backend: found for backend, found in targets.items() if found},
            libraries=[tag.needed for tag in tags if hasattr(tag, "needed")],
            rpath=[folder for joined in paths for folder in joined.split(":")],
            versions=_newest_versions([version.name for needed in needs for version in needed]),
            torch_symbols=[
                name for name, defined, weak in symbols if not (defined or weak) and _TORCH_SYMBOL.match(name)
            ],
            initialisers={name[7:]: weak for name, defined, weak in symbols if defined and name.startswith("PyInit_")},
        )


def exported_symbols(path: Path) -> set[str]:
    with _open(path) as elf:
        return {name for name, defined, _ in _symbols(elf) if defined}


def provided_versions(path: Path) -> dict[str, tuple[int, ...]]:
    with _open(path) as elf:
        sections = elf.iter_sections("SHT_GNU_verdef")
        return _newest_versions([next(names).name for section in sections for _, names in section.iter_versions()])
