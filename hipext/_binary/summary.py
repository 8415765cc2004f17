"""What a shared library holds and needs, read without loading it."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from hipext._archs.target import Target
from hipext._binary.device_code import cuda_targets, rocm_targets
from hipext._binary.elf import needs_of, open_elf, section_data, symbols

TORCH_SYMBOL = re.compile(r"_Z[A-Z]*(3c10|2at|5torch|6caffe2)|aoti_torch_|torch_")


@dataclass(frozen=True)
class Binary:
    machine: str
    targets: dict[str, tuple[Target, ...]]
    """By backend."""
    libraries: list[str]
    rpath: list[str]
    versions: dict[str, tuple[int, ...]]
    """The newest `GLIBC`, `GLIBCXX` and `CXXABI` that it needs."""
    undefined: list[str]
    initialisers: dict[str, bool]
    """The modules that it can be imported as, and whether that initialiser is only hipext's stub."""

    @property
    def torch_symbols(self) -> list[str]:
        return [name for name in self.undefined if TORCH_SYMBOL.match(name)]

    @property
    def cxx11_abi(self) -> bool | None:
        """`None` when no string crosses into torch, so that either ABI serves."""
        if any("cxx11" in symbol for symbol in self.torch_symbols):
            return True
        return False if any(re.search(r"RKSs|ESs", symbol) for symbol in self.torch_symbols) else None


def _newest_versions(names: list[str]) -> dict[str, tuple[int, ...]]:
    found = filter(None, (re.fullmatch(r"(GLIBC|GLIBCXX|CXXABI)_(\d+(?:\.\d+)*)", name) for name in names))
    return dict(sorted((version[1], tuple(map(int, version[2].split(".")))) for version in found))


def read_binary(path: Path) -> Binary:
    with open_elf(path) as elf:
        libraries, rpath = needs_of(elf)
        needs = [needed for section in elf.iter_sections("SHT_GNU_verneed") for _, needed in section.iter_versions()]
        table = symbols(elf)
        targets = {
            "cuda": cuda_targets(section_data(elf, ".nv_fatbin")),
            "rocm": rocm_targets(section_data(elf, ".hip_fatbin")),
        }
        return Binary(
            machine=str(elf["e_machine"]).removeprefix("EM_").lower(),
            targets={backend: found for backend, found in targets.items() if found},
            libraries=libraries,
            rpath=rpath,
            versions=_newest_versions([version.name for needed in needs for version in needed]),
            undefined=[one.name for one in table if not one.is_defined and not one.is_weak],
            initialisers={
                one.name.removeprefix("PyInit_"): one.is_weak
                for one in table
                if one.is_defined and one.name.startswith("PyInit_")
            },
        )


def provided_versions(path: Path) -> dict[str, tuple[int, ...]]:
    with open_elf(path) as elf:
        sections = elf.iter_sections("SHT_GNU_verdef")
        return _newest_versions([next(names).name for section in sections for _, names in section.iter_versions()])


def missing_targets(claimed: Iterable[Target], found: Iterable[Target]) -> list[Target]:
    names = {name for target in found for name in (str(target), str(target).removesuffix("+PTX"))}
    return [target for target in claimed if str(target) not in names]
