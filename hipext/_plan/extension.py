"""Planning one extension."""

import sys
import sysconfig
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache

from hipext._archs.target import Release, Target, join, join_some, sort_targets
from hipext._config.model import Block, Extension, Override, Project, Strings, VendorBlock
from hipext._config.settings import Settings
from hipext._errors import HipextError
from hipext._machine.torch_install import dotted
from hipext._plan.dialect import chosen_dialect, chosen_warps
from hipext._plan.facts import Facts
from hipext._plan.flags import OptionReader, written_targets
from hipext._plan.layers import active_overrides, base_blocks, blocks_of, for_targets
from hipext._plan.macros import extension_macros, file_macros
from hipext._plan.model import OUT, ExtensionPlan, Language, Options, Unit
from hipext._plan.sources import Files, choose_sources
from hipext._plan.targets import Limits, Selection, Selector
from hipext._plan.translate import library_for_rocm, link_flags_for_rocm


class UnbuildableError(HipextError):
    """This machine or request leaves the extension nothing to build. An `optional` one is skipped."""


def abi3_of(extension: Extension) -> Release | None:
    """A free-threaded Python has no limited API, so it gets a module of its own."""
    return None if sysconfig.get_config_var("Py_GIL_DISABLED") else extension.abi3


def unmet_version(blocks: Iterable[Block], facts: Facts) -> str:
    for block in blocks:
        if isinstance(block, VendorBlock) and block.version is not None and facts.toolkit_version not in block.version:
            assert facts.vendor
            where = facts.toolkit.root if facts.toolkit else "the version of torch's own build"
            return (
                f"{block.where}.version asks for {facts.vendor.title} {block.version}, "
                f"and this build has {facts.toolkit_version} ({where})."
            )
    return ""


class ExtensionPlanner:
    def __init__(
        self,
        project: Project,
        extension: Extension,
        facts: Facts,
        files: Files,
        reader: OptionReader,
        selector: Selector | None,
    ) -> None:
        self._project, self._extension, self._facts = project, extension, facts
        self._files, self._reader, self._selector = files, reader, selector
        self._base = base_blocks(project, extension, facts.backend)
        self._overrides = active_overrides(project, extension, facts)
        self.notices: list[str] = []

    def _blocks(self, overrides: Iterable[Override]) -> list[Block]:
        return self._base + blocks_of(overrides, self._facts.backend)

    def plan(self, settings: Settings) -> ExtensionPlan:
        extension, backend = self._extension, self._facts.backend
        general = [override for override in self._overrides if not override.files]
        settled = self._blocks(override for override in general if not override.condition.arch)
        self._check_versions(settled)
        selection = self._select(settled)
        overrides = for_targets(self._overrides, selection.built)
        everything = self._blocks(overrides)
        shared = self._blocks(override for override in overrides if not override.files)
        self._check_versions(shared)
        units, dropped = self._units(choose_sources(everything, self._files, backend), overrides, selection)
        built = sort_targets(target for unit in units for target in unit.targets)
        # Host code has no targets of its own, so an extension of host code alone keeps those that were chosen for it.
        targets = built if built or dropped else selection.built

        def is_translated(block: Block) -> bool:
            return backend == "rocm" and not isinstance(block, VendorBlock)

        return ExtensionPlan(
            name=extension.name,
            units=units,
            dropped=dropped,
            targets=targets,
            serves=tuple(selection.served),
            untested=tuple(selection.untested),
            macros=extension_macros(backend, targets, extension.stable_abi, abi3_of(extension)),
            device_options=self._reader.read(shared, "device", self._files) if built else Options(),
            host_options=self._reader.read(shared, "c++", self._files),
            link_flags=tuple(
                flag
                for block in everything
                for flag in (link_flags_for_rocm(block.link_flags) if is_translated(block) else block.link_flags)
            ),
            libraries=tuple(
                library_for_rocm(name) if is_translated(block) else name
                for block in everything
                for name in block.libraries
            ),
            library_dirs=tuple(
                name
                for block in everything
                for name in self._files.folders(block.library_dirs, f"{block.where}.library-dirs")
            ),
            generate=self._commands(everything, selection.built),
            stable_abi=extension.stable_abi,
            abi3=abi3_of(extension),
            allow_undefined_symbols=extension.allow_undefined_symbols,
            dialect=chosen_dialect(everything, settings) if backend == "rocm" else None,
            warps=chosen_warps(shared, settings) if backend == "rocm" else None,
        )

    def _check_versions(self, blocks: Iterable[Block]) -> None:
        extension, torch = self._extension, self._facts.torch
        if problem := unmet_version(blocks, self._facts):
            raise UnbuildableError(problem)
        if extension.stable_abi and extension.stable_abi > torch.release:
            raise UnbuildableError(
                f"its stable-abi needs torch {dotted(extension.stable_abi)} or later, not {torch.version}."
            )
        if extension.abi3 and extension.abi3 > sys.version_info[:2]:
            raise UnbuildableError(f"its abi3 needs Python {dotted(extension.abi3)} or later to build.")

    def _select(self, blocks: Sequence[Block]) -> Selection:
        if not self._selector or not self._has_targets():
            return Selection()
        # Flags speak for their own extension, so they outrank the project's list and yield to its own.
        inherited = list(self._project.only_for(self._facts.backend))
        own = [block for block in blocks if not any(block is other for other in inherited)]
        from_flags = written_targets(blocks, self._facts.backend)
        if from_flags and Limits.of(own).allowlist:
            self.notices.append(f"archs is set, so the targets in its flags ({join(from_flags)}) are ignored")
        allowlist = Limits.of(own, from_flags).allowlist or Limits.of(inherited).allowlist
        selection = self._selector.select(Limits(allowlist, Limits.of(blocks).needs))
        if selection.refusal:
            raise UnbuildableError(selection.refusal)
        self.notices += selection.notices
        return selection

    def _has_targets(self) -> bool:
        """Host code has none, unless it sets limits itself: it may call a library that only some GPUs can use."""
        own = Limits.of(self._extension.only_for(self._facts.backend))
        if own.allowlist or own.needs or any(override.condition.arch for override in self._overrides):
            return True
        sources = choose_sources(
            self._blocks(self._overrides), replace(self._files, generated=None), self._facts.backend
        )
        return "device" in sources.values()

    def _units(
        self, sources: dict[str, Language], overrides: list[Override], selection: Selection
    ) -> tuple[tuple[Unit, ...], Strings]:
        members = [set(self._files.matching(entry.files, f"{entry.where}.files")) for entry in overrides]

        @cache
        def settings_for(applies: tuple[bool, ...], language: Language) -> tuple[tuple[Target, ...], Options] | None:
            chosen = [entry for entry, hit in zip(overrides, applies, strict=True) if hit or not entry.files]
            targets = self._narrow(selection, [entry for entry in chosen if entry.files])
            if targets is None:
                return None
            options = self._reader.read(self._blocks(chosen), language, self._files)
            return (targets if language == "device" else ()), options

        overridden = set[str]().union(*members)
        macros, notices = file_macros(source for source in sources if source in overridden)
        self.notices += notices
        units, dropped = [], []
        for source, language in sources.items():
            applies = tuple(source in names for names in members)
            if found := settings_for(applies, language):
                units.append(Unit(source, language, *found, macros.get(source, ())))
            else:
                dropped.append(source)
        if not sources:
            raise HipextError(
                f"{self._extension.where}: {self._extension.name} has no source for the {self._facts.backend} backend. "
                f"Add sources, or take {self._facts.backend} out of its backends."
            )
        if not units:
            raise UnbuildableError(f"none of its files is for {join(selection.built)}.")
        if dropped:
            self.notices.append(f"no requested target is for {join_some(dropped)}")
        return tuple(units), tuple(dropped)

    def _narrow(self, selection: Selection, entries: list[Override]) -> tuple[Target, ...] | None:
        """`None` drops the file."""
        blocks = blocks_of(entries, self._facts.backend)
        if unmet_version(blocks, self._facts):
            return None
        if not (self._selector and selection.built):
            return ()
        limits = Limits.of(blocks, written_targets(blocks, self._facts.backend))
        return self._selector.narrow(selection, limits) or None

    def _commands(self, blocks: Sequence[Block], targets: Sequence[Target]) -> tuple[Strings, ...]:
        commands = [command for block in blocks for command in block.generate]
        for block in blocks:
            if not commands and any(name.startswith(OUT) for name in block.sources + block.include_dirs):
                raise HipextError(f"{block.where} names {OUT}, and nothing is generated. Add a `generate` command.")
        archs = ",".join(map(str, targets))
        return tuple(tuple(word.replace("{archs}", archs) for word in command) for command in commands)
