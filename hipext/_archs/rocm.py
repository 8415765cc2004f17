"""AMD's processors, their target features and the generic targets."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import product

from hipext._archs.target import Entry, Range, Release, Target, Vendor, sort_targets
from hipext._errors import HipextError

# Processors, their family, their capabilities, and the target features that they take.
_ROWS = [
    ("gfx900 gfx902 gfx904 gfx909 gfx90c", "gcn5", "wave64", "xnack"),
    ("gfx906", "gcn5", "wave64", "sramecc xnack"),
    ("gfx908", "cdna1", "wave64 mfma", "sramecc xnack"),
    ("gfx90a", "cdna2", "wave64 mfma bf16", "sramecc xnack"),
    ("gfx940 gfx941 gfx942", "cdna3", "wave64 mfma bf16 fp8", "sramecc xnack"),
    ("gfx950", "cdna4", "wave64 mfma bf16 fp8", "sramecc xnack"),
    ("gfx1010 gfx1011 gfx1012 gfx1013", "rdna1", "wave32", "xnack"),
    ("gfx1030 gfx1031 gfx1032 gfx1033 gfx1034 gfx1035 gfx1036", "rdna2", "wave32", ""),
    ("gfx1100 gfx1101 gfx1102 gfx1103", "rdna3", "wave32 wmma bf16", ""),
    ("gfx1150 gfx1151 gfx1152 gfx1153 gfx1154", "rdna3.5", "wave32 wmma bf16", ""),
    ("gfx1170 gfx1171 gfx1172", "rdna4m", "wave32 wmma bf16 fp8", ""),
    ("gfx1200 gfx1201", "rdna4", "wave32 wmma bf16 fp8", ""),
    # In no family: a project that lists `cdna` counts on 64 lanes and MFMA, and one that lists `rdna` on its WMMA.
    ("gfx1250 gfx1251", "", "wave32 wmma bf16 fp8", "sramecc xnack"),
    ("gfx1310", "", "wave32 wmma bf16 fp8", ""),
]
_TABLE = {
    processor: (family, frozenset(capabilities.split()), frozenset(features.split()))
    for processors, family, capabilities, features in _ROWS
    for processor in processors.split()
}
_WITHDRAWN = ("gfx940", "gfx941")
_WIDER_FAMILIES = {"cdna": "cdna.*", "rdna": "rdna.*", "rdna3": r"rdna3(\.5)?"}
SPIRV = "amdgcnspirv"
"""The target whose code the runtime finishes for whichever GPU it meets, as CUDA's driver does with PTX."""
FIRST_HIP_WITH_GENERICS = (6, 4)
"""An older runtime loads neither generic targets nor SPIR-V."""
GENERIC_MEMBERS = {
    SPIRV: tuple(_TABLE),
    "gfx9-generic": tuple(name for name, row in _TABLE.items() if row[0] == "gcn5"),
    "gfx9-4-generic": ("gfx942", "gfx950"),
    **{
        generic: tuple(name for name in _TABLE if re.match(pattern, name))
        for generic, pattern in [
            ("gfx10-1-generic", "gfx101"),
            ("gfx10-3-generic", "gfx103"),
            ("gfx11-generic", "gfx11[05]"),
            ("gfx11-7-generic", "gfx117"),
            ("gfx12-generic", "gfx120"),
            ("gfx12-5-generic", "gfx125"),
            ("gfx13-generic", "gfx13"),
        ]
    },
}
_PROCESSOR = re.compile(r"gfx([6-9]|[1-9]\d)(\d[0-9a-f])", re.ASCII)
_GENERIC = re.compile(r"gfx(\d{1,2})(?:-(\d))?-generic", re.ASCII)
_FEATURE = re.compile(r"(sramecc|xnack)([+-])")


@dataclass(frozen=True)
class RocmTarget(Target):
    processor: str
    features: tuple[tuple[str, str], ...] = ()
    """Sorted pairs such as `("xnack", "-")`. Code that leaves a feature out runs with it on or off."""

    def __str__(self) -> str:
        return self.processor + "".join(f":{name}{state}" for name, state in self.features)

    @property
    def members(self) -> tuple[str, ...]:
        return GENERIC_MEMBERS.get(self.processor, (self.processor,))

    @property
    def known_features(self) -> frozenset[str]:
        """The features that it may name. Of an unknown processor, only the compiler can say."""
        if self.members[0] not in _TABLE:
            return frozenset(["sramecc", "xnack"])
        return frozenset.intersection(*(_TABLE[member][2] for member in self.members))

    @property
    def capabilities(self) -> frozenset[str]:
        if self.members[0] not in _TABLE:
            return frozenset(["wave32" if self.order[0] >= 10 else "wave64"])
        shared = frozenset.intersection(*(_TABLE[member][1] for member in self.members))
        if self.processor == "gfx9-4-generic":  # Its members encode 8-bit floats differently.
            shared -= {"fp8"}
        return shared | {"matrix-cores"} if shared & {"mfma", "wmma"} else shared

    @property
    def order(self) -> tuple[int, int, str]:
        if found := _PROCESSOR.fullmatch(self.members[0]):
            return int(found[1]), int(found[2], 16), str(self)
        generic = _GENERIC.fullmatch(self.processor)
        assert generic
        return int(generic[1]), int(generic[2] or 0) * 16, str(self)

    @property
    def compiler_name(self) -> str:
        return self.processor

    def runs_on(self, gpu: Target, toolkit: Release = (0, 0)) -> bool:
        assert isinstance(gpu, RocmTarget)
        modes = dict(gpu.features)
        return set(gpu.members) <= set(self.members) and all(
            modes.get(name, state) == state for name, state in self.features
        )


def _only_rocm(entries: Iterable[Entry]) -> list[RocmTarget]:
    return [entry for entry in entries if isinstance(entry, RocmTarget)]


class Amd(Vendor):
    backend = "rocm"
    title = "ROCm"
    families = ("cdna", "rdna", *dict.fromkeys(row[1] for row in _ROWS if row[1]))
    known = tuple(RocmTarget(name) for name in _TABLE if name not in _WITHDRAWN)
    usual = tuple(
        RocmTarget(f"gfx{name}")
        for name in ["908", "90a", "942", "950", "1030", "1100", "1101", "1102", "1150", "1151", "1200", "1201"]
    )

    def parse_target(self, word: str) -> Target | None:
        processor, *words = word.split(":")
        features = [_FEATURE.fullmatch(feature) for feature in words]
        if not (_PROCESSOR.fullmatch(processor) or _GENERIC.fullmatch(processor) or processor == SPIRV):
            return None
        modes = {feature[1]: feature[2] for feature in features if feature}
        if len(modes) != len(words):
            raise HipextError(f"'{word}' has malformed features. Write them like gfx942:sramecc+:xnack-.")
        target = RocmTarget(processor, tuple(sorted(modes.items())))
        if lacking := set(modes) - target.known_features:
            raise HipextError(f"{processor} has no {min(lacking)} feature. Remove it from '{word}'.")
        return target

    def parse_family(self, word: str) -> Range | None:
        if word not in self.families:
            return None
        pattern = _WIDER_FAMILIES.get(word, re.escape(word))
        processors = {name for name, row in _TABLE.items() if re.fullmatch(pattern, row[0])}
        return Range(word, lambda target: isinstance(target, RocmTarget) and set(target.members) <= processors)

    def expand_family(self, family: Range) -> Sequence[Target]:
        return list(filter(family.admits, self.known))

    def match(self, wanted: Target, allowlist: Sequence[Entry], toolkit: Release) -> Sequence[Target]:
        assert isinstance(wanted, RocmTarget)
        servers = [listed for listed in _only_rocm(allowlist) if listed.runs_on(wanted)]
        best = [listed for listed in servers if listed.processor == wanted.processor]
        if not best and any(isinstance(entry, Range) and entry.admits(wanted) for entry in allowlist):
            return [wanted]
        machine_code = [listed for listed in servers if listed.processor != SPIRV]
        if servers:
            return [_with_features(listed, wanted) for listed in best or machine_code or servers]
        # A generic target's members can stand in for it. Those of SPIR-V would be every processor that there is.
        if wanted.processor in GENERIC_MEMBERS and wanted.processor != SPIRV:
            members = (replace(wanted, processor=member) for member in wanted.members)
            return [built for member in members for built in self.match(member, allowlist, toolkit)]
        return []

    def settle(self, targets: Iterable[Target]) -> tuple[Target, ...]:
        # clang wants all entries of one processor to name the same features, so spell out the missing ones.
        given = _only_rocm(targets)
        settled = []
        for target in given:
            names = sorted({name for peer in given if peer.processor == target.processor for name, _ in peer.features})
            for states in product(*(dict(target.features).get(name, "+-") for name in names)):
                settled.append(replace(target, features=tuple(zip(names, states, strict=True))))
        return sort_targets(settled)

    def shipped_in(self, target: Target, toolkit: Release) -> bool:
        return True

    def is_retired(self, gpu: Target) -> bool:
        return gpu.order[0] < 9


def _with_features(listed: RocmTarget, wanted: RocmTarget) -> RocmTarget:
    kept = {feature for feature in wanted.features if feature[0] in listed.known_features}
    return replace(listed, features=tuple(sorted({*listed.features, *kept})))


AMD = Amd()
