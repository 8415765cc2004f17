"""What the targets of both vendors have in common."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from hipext._variables import TARGET_VARIABLES

CAPABILITIES = ("wave32", "wave64", "mfma", "wmma", "matrix-cores", "bf16", "fp8")

Release = tuple[int, int]
"""A major and a minor version number."""


class Target(ABC):
    """One concrete thing that a device compiler can be asked to build for. Also describes a GPU."""

    @property
    @abstractmethod
    def capabilities(self) -> frozenset[str]: ...

    @property
    @abstractmethod
    def order(self) -> tuple[int, int, str]:
        """Oldest first."""

    @property
    @abstractmethod
    def compiler_name(self) -> str:
        """The name in the compiler's list of targets: `sm_90a`, `gfx942`."""

    @abstractmethod
    def runs_on(self, gpu: Target, toolkit: Release) -> bool:
        """Whether code built for this target by that toolkit runs on the GPU."""


@dataclass(frozen=True)
class Range:
    """An allowlist entry that stands for many targets: a family or a lower bound."""

    text: str
    admits: Callable[[Target], bool] = field(compare=False, repr=False)

    def __str__(self) -> str:
        return self.text


Entry = Target | Range


class Vendor(ABC):
    """How one vendor spells, compares and combines targets."""

    backend: str
    title: str
    families: tuple[str, ...]
    known: tuple[Target, ...]
    usual: tuple[Target, ...]
    """What a release of torch is built for, for when torch itself cannot be asked."""

    @property
    def variables(self) -> tuple[str, ...]:
        return TARGET_VARIABLES[self.backend]

    @abstractmethod
    def parse_target(self, word: str) -> Target | None: ...

    @abstractmethod
    def parse_family(self, word: str) -> Range | None: ...

    @abstractmethod
    def expand_family(self, family: Range) -> Sequence[Target]:
        """The targets that a family stands for in a request."""

    @abstractmethod
    def match(self, wanted: Target, allowlist: Sequence[Entry], toolkit: Release) -> Sequence[Target]:
        """What to build so that the wanted target is served. Empty when the allowlist has nothing for it."""

    @abstractmethod
    def settle(self, targets: Iterable[Target]) -> tuple[Target, ...]:
        """A sorted list that the compiler takes as a whole and that serves the same GPUs."""

    @abstractmethod
    def shipped_in(self, target: Target, toolkit: Release) -> bool:
        """Whether that toolkit is expected to accept the target, for when there is no compiler to ask."""

    def renamed(self, target: Target, toolkit: Release) -> Target:
        """The target under the name that this toolkit uses."""
        return target

    def is_retired(self, gpu: Target) -> bool:
        """Whether the vendor's libraries have dropped this GPU, though its compiler still takes it."""
        return False

    def fallback(self, gpu: Target, accepted: Iterable[Target]) -> Target | None:
        """What to build for a GPU that is newer than the compiler."""
        return None


def served_gpus(gpus: Iterable[Target], targets: Sequence[Target], toolkit: Release) -> list[Target]:
    """The GPUs on which code for one of the targets runs."""
    return [gpu for gpu in gpus if any(target.runs_on(gpu, toolkit) for target in targets)]


def sort_targets(targets: Iterable[Target]) -> tuple[Target, ...]:
    return tuple(sorted(set(targets), key=lambda target: target.order))


def join(entries: Iterable[object]) -> str:
    return ", ".join(map(str, entries)) or "nothing"


def join_some(entries: Sequence[object], most: int = 5) -> str:
    """As "a, b and 3 more"."""
    if len(entries) <= most:
        return join(entries)
    return f"{join(entries[:most])} and {len(entries) - most} more"
