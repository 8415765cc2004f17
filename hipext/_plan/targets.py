"""The one place that decides which concrete targets a compiler gets."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from hipext._archs.target import Entry, Range, Target, Vendor, join, served_gpus
from hipext._config.model import Block, VendorBlock
from hipext._config.settings import Settings
from hipext._machine.torch_install import release_of
from hipext._plan.facts import Facts
from hipext._plan.request import Request, find_request

_ANYTHING = (Range("any target", lambda target: True),)
_UNLISTED = "not in the allowlist"


@dataclass(frozen=True)
class Limits:
    allowlist: tuple[Entry, ...] | None
    needs: frozenset[str]

    @classmethod
    def of(cls, blocks: Iterable[Block], from_flags: tuple[Entry, ...] = ()) -> "Limits":
        limiting = [block for block in blocks if isinstance(block, VendorBlock)]
        allowlist = from_flags or None
        for block in limiting:
            allowlist = block.archs or allowlist  # The last one wins.
        return cls(allowlist, frozenset(need for block in limiting for need in block.needs))


@dataclass
class Selection:
    served: dict[Target, Sequence[Target]] = field(default_factory=dict)
    """What is built for each requested target that is not dropped."""
    built: tuple[Target, ...] = ()
    untested: list[Target] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    refusal: str = ""
    """Why nothing can be built, with the cure."""


class Selector:
    def __init__(self, settings: Settings, facts: Facts, vendor: Vendor) -> None:
        self._settings, self._facts, self._vendor = settings, facts, vendor
        self.notices: list[str] = []
        self.was_asked = False

    @cached_property
    def request(self) -> Request:
        self.was_asked = True
        request = find_request(self._settings, self._facts, self._vendor)
        if request.by_default:
            self.notices.append(
                f"{request.origin}, so the whole allowlist is built, or without one all of torch's own targets. "
                "To build for fewer GPUs, name them in HIPEXT_ARCHS."
            )
        return request

    @cached_property
    def _release(self) -> tuple[int, int]:
        return release_of(self._facts.toolkit_version)

    @cached_property
    def _torch_targets(self) -> tuple[Target, ...]:
        if not self._facts.torch_targets:
            self.notices.append(f"torch does not list its targets, so {join(self._vendor.usual)} stand in for them.")
        return self._facts.torch_targets or self._vendor.usual

    def _accepts(self, target: Target) -> bool:
        shipped = self._vendor.shipped_in(target, self._release)
        if not self._facts.toolkit:
            return shipped
        # nvcc lists `sm_90` and not `sm_90a`.
        name, accepted = target.compiler_name, self._facts.toolkit.accepted
        return name in accepted or (shipped and name.rstrip("af") in accepted)

    def _renamed(self, target: Target) -> Target:
        if (new := self._vendor.renamed(target, self._release)) != target:
            self.notices.append(f"{self._vendor.title} {self._facts.toolkit_version} names the target {target} {new}.")
        return new

    def _listed(self, limits: Limits) -> list[Entry]:
        entries = limits.allowlist or _ANYTHING
        return [self._renamed(entry) if isinstance(entry, Target) else entry for entry in entries]

    def _match(self, wanted: Target, limits: Limits) -> Sequence[Target]:
        def usable(target: Target) -> bool:
            return limits.needs <= target.capabilities and self._accepts(target)

        listed = self._listed(limits)
        ranges = [entry for entry in listed if isinstance(entry, Range)]
        entries: list[Entry] = [entry for entry in listed if isinstance(entry, Target) and usable(entry)]
        entries.append(Range("", lambda target: usable(target) and any(r.admits(target) for r in ranges)))
        if found := self._vendor.match(wanted, entries, self._release):
            return found
        if self.request.from_gpus and any(entry.admits(wanted) for entry in ranges) and not self._accepts(wanted):
            older = self._vendor.fallback(wanted, filter(usable, self._vendor.known))
            return [older] if older else []
        return []

    def _wanted(self, limits: Limits) -> Iterable[Target]:
        if self.request.targets is not None:
            return map(self._renamed, self.request.targets)
        return dict.fromkeys(
            target
            for entry in self._listed(limits)
            for target in ([entry] if isinstance(entry, Target) else filter(entry.admits, self._torch_targets))
        )

    def _is_left_behind(self, wanted: Target) -> bool:
        """An old card that drives the screen must not break the build for the one that computes."""
        if not self.request.from_gpus or not self._vendor.is_retired(wanted):
            return False
        return wanted in self._facts.gpus and not all(map(self._vendor.is_retired, self._facts.gpus))

    def _why_not(self, wanted: Target, limits: Limits, *, forced: bool) -> str:
        listed = self._vendor.match(wanted, self._listed(limits), self._release)
        if not listed and not forced:
            return _UNLISTED
        candidate = listed[0] if listed else wanted
        if lacking := limits.needs - candidate.capabilities:
            return f"without {join(sorted(lacking))}, which the extension needs"
        return f"not supported by {self._vendor.title} {self._facts.toolkit_version}"

    def select(self, limits: Limits) -> Selection:
        selection, dropped = Selection(), defaultdict(list)
        force = self._settings.allow_unlisted_archs
        for wanted in self._wanted(limits):
            if self._is_left_behind(wanted):
                dropped[f"too old for {self._vendor.title}"].append(wanted)
                continue
            built = self._match(wanted, limits)
            if not built and force and (built := self._match(wanted, Limits(None, limits.needs))):
                selection.untested += built
            if not built:
                dropped[self._why_not(wanted, limits, forced=force)].append(wanted)
                continue
            selection.served[wanted] = built
            if not any(str(target) in (str(wanted), f"{wanted}+PTX") for target in built):
                selection.notices.append(f"{wanted} is served by {join(built)}")
        chosen = [target for built in selection.served.values() for target in built]
        selection.built = self._vendor.settle(chosen)
        if added := [target for target in selection.built if target not in chosen]:
            selection.notices.append(f"building {join(added)}: one processor's targets must name the same features")
        if selection.untested:
            selection.notices.append(f"building {join(selection.untested)}, untested: {_UNLISTED}")
        reasons = [f"{join(targets)}: {reason}" for reason, targets in dropped.items()]
        selection.notices += [f"dropped {reason}" for reason in reasons]
        selection.refusal = self._refusal(selection, limits, reasons)
        return selection

    def _refusal(self, selection: Selection, limits: Limits, reasons: list[str]) -> str:
        if not selection.built:
            problem = f"no target is left ({'; '.join(reasons) or 'torch was built for none in the allowlist'})."
        elif self.request.from_variable and (gpus := self._abandoned_gpus(selection)):
            problem = f"nothing would be built for this machine's GPU ({join(gpus)}), only {join(selection.built)}."
        else:
            return ""
        allowlist = f" The allowlist is {join(limits.allowlist)}." if limits.allowlist else ""
        force = " To try an unlisted target anyway, set allow-unlisted-archs (HIPEXT_ALLOW_UNLISTED_ARCHS=1)."
        cure = force if any(reason.endswith(_UNLISTED) for reason in reasons) else ""
        return f"{problem} The request is {self.request}.{allowlist}{cure}"

    def _abandoned_gpus(self, selection: Selection) -> list[Target]:
        """This machine's GPUs, when a preset list asked for them and none of them survived."""
        if served_gpus(self._facts.gpus, selection.built, self._release):
            return []
        return served_gpus(self._facts.gpus, self.request.targets or (), self._release)

    def narrow(self, selection: Selection, limits: Limits) -> tuple[Target, ...]:
        """The targets of a file that has limits of its own within its extension's."""
        if limits.allowlist is None:
            return tuple(target for target in selection.built if limits.needs <= target.capabilities)
        served = dict(selection.served)
        if self.request.targets is None:
            # A release serves every GPU that its targets run on, so a file for 8.9 counts beside 8.0.
            for entry in self._listed(limits):
                if isinstance(entry, Target) and served_gpus([entry], selection.built, self._release):
                    served.setdefault(entry, [])
        targets: list[Target] = []
        for wanted, built in served.items():
            if matches := self._match(wanted, limits):
                targets += matches
            else:  # The file may list the target that the extension builds in its place.
                targets += [target for substitute in built for target in self._match(substitute, limits)]
        return self._vendor.settle(targets)
