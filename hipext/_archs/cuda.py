"""NVIDIA's compute capabilities."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from hipext._archs.target import Entry, Range, Release, Target, Vendor, sort_targets

_NEVER = (99, 0)
# Compute capability: its family, the first toolkit that builds it, and the first that no longer does.
_TABLE: dict[Release, tuple[str, Release, Release]] = {
    (5, 0): ("maxwell", (6, 0), (13, 0)),
    (5, 2): ("maxwell", (6, 5), (13, 0)),
    (5, 3): ("maxwell+tegra", (7, 0), (13, 0)),
    (6, 0): ("pascal", (8, 0), (13, 0)),
    (6, 1): ("pascal", (8, 0), (13, 0)),
    (6, 2): ("pascal+tegra", (8, 0), (13, 0)),
    (7, 0): ("volta", (9, 0), (13, 0)),
    (7, 2): ("volta+tegra", (10, 0), (13, 0)),
    (7, 5): ("turing", (10, 0), _NEVER),
    (8, 0): ("ampere", (11, 0), _NEVER),
    (8, 6): ("ampere", (11, 1), _NEVER),
    (8, 7): ("ampere+tegra", (11, 4), _NEVER),
    (8, 8): ("ampere+tegra", (13, 0), _NEVER),
    (8, 9): ("ada", (11, 8), _NEVER),
    (9, 0): ("hopper", (11, 8), _NEVER),
    (10, 0): ("blackwell", (12, 8), _NEVER),
    (10, 1): ("blackwell+tegra", (12, 8), (13, 0)),
    (10, 3): ("blackwell", (12, 9), _NEVER),
    (10, 7): ("rubin", (13, 4), _NEVER),
    (11, 0): ("blackwell+tegra", (13, 0), _NEVER),
    (12, 0): ("blackwell", (12, 8), _NEVER),
    (12, 1): ("blackwell", (12, 9), _NEVER),
}
_FIRST_WITH = {"wave32": (0, 0), "matrix-cores": (7, 0), "bf16": (8, 0), "fp8": (8, 9)}
_FIRST_TARGET_WITH_SUFFIX = {"": (3, 0), "a": (9, 0), "f": (10, 0)}
_FIRST_TOOLKIT_WITH_SUFFIX = {"": (0, 0), "a": (12, 0), "f": (12, 9)}
_SPELLING = re.compile(r"(?:sm_?|compute_)?(\d{1,2})\.?(\d)([af]?)(\+ptx)?", re.ASCII)


@dataclass(frozen=True)
class CudaTarget(Target):
    number: Release
    suffix: str = ""
    """`a` for this very GPU's instructions, `f` for its family's."""
    ptx: bool = False

    def __str__(self) -> str:
        name = f"{self.number[0]}.{self.number[1]}{self.suffix}"
        return f"{name}+PTX" if self.ptx else name

    @property
    def capabilities(self) -> frozenset[str]:
        return frozenset(name for name, first in _FIRST_WITH.items() if self.number >= first)

    @property
    def order(self) -> tuple[int, int, str]:
        return (*self.number, self.suffix)

    @property
    def compiler_name(self) -> str:
        return f"sm_{self.number[0]}{self.number[1]}{self.suffix}"

    @property
    def family(self) -> str:
        return _TABLE[self.number][0] if self.number in _TABLE else ""

    def runs_on(self, gpu: Target, toolkit: Release) -> bool:
        assert isinstance(gpu, CudaTarget)
        if gpu.number == self.number:
            return True
        if gpu.number < self.number or self.suffix == "a":
            return False
        if self.ptx and not self.suffix:
            return True
        # Tegra parts take only their own machine code; CUDA 13.2 lifted that for 8.7.
        apart = gpu.family.endswith("+tegra") and not (gpu.number == (8, 7) and toolkit >= (13, 2))
        return gpu.number[0] == self.number[0] and not apart


def _only_cuda(entries: Iterable[Entry]) -> list[CudaTarget]:
    return [entry for entry in entries if isinstance(entry, CudaTarget)]


class Nvidia(Vendor):
    backend = "cuda"
    title = "CUDA"
    families = tuple(dict.fromkeys(family for family, _, _ in _TABLE.values()))
    known = tuple(CudaTarget(number) for number in _TABLE)
    usual = tuple(CudaTarget(number) for number in [(7, 5), (8, 0), (8, 6), (9, 0), (10, 0), (12, 0)])

    def parse_target(self, word: str) -> Target | None:
        found = _SPELLING.fullmatch(word)
        if not found:
            return None
        number, suffix = (int(found[1]), int(found[2])), found[3]
        if number < _FIRST_TARGET_WITH_SUFFIX[suffix]:
            return None
        return CudaTarget(number, suffix, bool(found[4]) or word.startswith("compute_"))

    def parse_family(self, word: str) -> Range | None:
        if word not in self.families:
            return None
        return Range(word, lambda target: isinstance(target, CudaTarget) and target.family == word)

    def expand_family(self, family: Range) -> Sequence[Target]:
        *older, newest = _only_cuda(target for target in self.known if family.admits(target))
        # As in torch: the newest member of a desktop family carries PTX, and a Tegra family is one part.
        if family.text.endswith("+tegra"):
            return [older[0] if older else newest]
        return [*older, replace(newest, ptx=True)]

    def match(self, wanted: Target, allowlist: Sequence[Entry], toolkit: Release) -> Sequence[Target]:
        assert isinstance(wanted, CudaTarget)
        servers = [listed for listed in _only_cuda(allowlist) if listed.runs_on(wanted, toolkit)]
        if any(isinstance(entry, Range) and entry.admits(wanted) for entry in allowlist):
            servers.append(wanted)
        if not servers:
            return []
        best = max(servers, key=lambda listed: (listed.number, listed.suffix == wanted.suffix, listed.ptx))
        return [replace(best, ptx=best.ptx or (wanted.ptx and best.suffix == wanted.suffix))]

    def settle(self, targets: Iterable[Target]) -> tuple[Target, ...]:
        given = set(_only_cuda(targets))
        return sort_targets(target for target in given if target.ptx or replace(target, ptx=True) not in given)

    def shipped_in(self, target: Target, toolkit: Release) -> bool:
        assert isinstance(target, CudaTarget)
        if toolkit < _FIRST_TOOLKIT_WITH_SUFFIX[target.suffix]:
            return False
        if target.number not in _TABLE:  # It is newer or older than all that the table has.
            if toolkit >= (13, 0):
                return target.number > (10, 0)
            return target.number < (5, 0) and toolkit < (12, 0)
        _, first, gone = _TABLE[target.number]
        return first <= toolkit < gone

    def renamed(self, target: Target, toolkit: Release) -> Target:
        assert isinstance(target, CudaTarget)
        if target.number in [(10, 1), (11, 0)]:
            return replace(target, number=(11, 0) if toolkit >= (13, 0) else (10, 1))
        return target

    def fallback(self, gpu: Target, accepted: Iterable[Target]) -> Target | None:
        older = [target for target in _only_cuda(accepted) if target.order < gpu.order]
        return replace(max(older, key=lambda target: target.order), ptx=True) if older else None


NVIDIA = Nvidia()
