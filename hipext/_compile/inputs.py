"""Each unit's files on disk: its source, its header folders and everything that it may include."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from hipext._errors import HipextError
from hipext._host.files import digest_of
from hipext._host.includes import Closure, Scanner
from hipext._host.tree import Tree, is_inside
from hipext._plan.model import OUT, ExtensionPlan, Plan, Unit

HEAVY_HEADERS = ("torch/extension.h", "torch/all.h", "torch/torch.h", "torch/python.h", "torch/script.h")
_FAIRLY_HEAVY_HEADERS = ("torch/types.h", "ATen/ATen.h")
LEAN_HEADERS = ("torch/extension.h", "torch/all.h")


@dataclass(frozen=True)
class Inputs:
    """Paths are absolute."""

    extension: ExtensionPlan
    unit: Unit
    source: str
    include_dirs: tuple[str, ...]
    system_include_dirs: tuple[str, ...]
    foreign_dirs: tuple[str, ...]
    """Folders of torch, the toolkit or Python that the project names. They are never read or staged."""
    forced_includes: tuple[str, ...]
    """A bare name where no folder of the project holds the file."""
    closure: Closure
    digest: str
    macros: frozenset[str]

    @property
    def heavy_header(self) -> str | None:
        lightened = LEAN_HEADERS if self.unit.options.lean_headers else ()
        heavy = (name for name in HEAVY_HEADERS + _FAIRLY_HEAVY_HEADERS if name not in lightened)
        return next((name for name in heavy if name in self.closure.external), None)

    @property
    def cost(self) -> float:
        """A rough guess at the compile time, to start the long jobs first."""
        passes = 1 + len(self.unit.targets)
        return passes * (
            (30 if self.heavy_header else 1) + len(self.closure.files) / 20 + os.path.getsize(self.source) / 1e4
        )


def read_inputs(
    plan: Plan, tree: Tree, generated: Mapping[str, Tree], scanner: Scanner, foreign: list[Path]
) -> list[Inputs]:
    def read(extension: ExtensionPlan, unit: Unit) -> Inputs:
        def locate(name: str) -> str:
            if name.startswith(OUT):
                if extension.name not in generated:
                    raise HipextError(f"{extension.name} names {name}, and has no `generate` command.")
                return generated[extension.name].path_of(f".{name.removeprefix(OUT)}")
            return tree.path_of(name)

        options, source = unit.options, locate(unit.source)
        named = [list(map(locate, names)) for names in (options.include_dirs, options.system_include_dirs)]
        theirs = tuple(dict.fromkeys(folder for folders in named for folder in folders if is_inside(folder, foreign)))
        own, system = (tuple(folder for folder in folders if folder not in theirs) for folders in named)
        forced = tuple(
            scanner.resolve(locate(name), [""]) or scanner.resolve(name, own + system) or name
            for name in options.forced_includes
        )
        closure = scanner.closure(source, own + system, filter(os.path.isabs, forced))
        scans = [scanner.scan(path) for path in sorted(closure.files)]
        digest = digest_of([scan.digest for scan in scans])
        macros = frozenset(name for scan in scans for name in scan.macros)
        return Inputs(extension, unit, source, own, system, theirs, forced, closure, digest, macros)

    return [read(extension, unit) for extension in plan.extensions for unit in extension.units]
