"""One project with one build's settings: what every entrance works from."""

import os
import re
import sysconfig
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from packaging.utils import canonicalize_name

from hipext._config.model import Project
from hipext._config.pyproject import Pyproject, read_pyproject
from hipext._config.settings import ConfigSettings, Settings, read_settings
from hipext._host.cache import cache_folder, is_writable
from hipext._host.facts import Host, choose_backend
from hipext._host.files import digest_of
from hipext._host.torch_search import find_torch
from hipext._host.tree import Tree
from hipext._plan.extension import abi3_of
from hipext._plan.inputs import inputs_digest
from hipext._plan.model import Plan
from hipext._plan.planner import make_plan
from hipext._wheels.labels import make_label

if TYPE_CHECKING:
    from hipext._wheels.manifest import Manifest

_LOOSE_TORCH = (
    "build-system.requires names torch, so an isolated build gets the newest one and not the user's. "
    "Take it out: hipext finds the installed torch."
)


@dataclass
class Job:
    root: Path
    settings: Settings
    pyproject: Pyproject
    project: Project
    """The TOML's table, and the extensions of a `setup.py` once that has run."""
    name: str
    version: str = ""
    editable: bool = False
    plain_suffix: bool = False
    has_other_native_modules: bool = False
    manifest: "Manifest | None" = field(default=None, init=False)

    @classmethod
    def at(cls, root: Path, given: ConfigSettings | None = None, defaults: Mapping[str, str] | None = None) -> "Job":
        root, settings = root.resolve(), read_settings(given or {}, os.environ, defaults)
        pyproject = read_pyproject(root)
        return cls(root, settings, pyproject, pyproject.project, str(pyproject.metadata.get("name", root.name)))

    @cached_property
    def tree(self) -> Tree:
        private = re.sub(r"[^\w.-]", "_", self.root.name) + f"-{digest_of(self.root)[:12]}"
        if self.settings.build_dir:
            # One folder may be set for every package that an installer builds.
            return Tree(
                self.root, Path(os.path.normpath(self.root / Path(self.settings.build_dir).expanduser() / private))
            )
        usual = self.root / "build" / "hipext"
        return Tree(self.root, usual if is_writable(usual) else cache_folder() / "builds" / private)

    @cached_property
    def host(self) -> Host:
        torch = find_torch(self.settings.torch, os.environ, self.name, self.pyproject.torch_dependency)
        return Host(torch, choose_backend(torch, self.settings.backend), os.environ, self.tree)

    @cached_property
    def plan(self) -> Plan:
        return make_plan(self.project, self.settings, self.host)

    @property
    def label(self) -> str:
        return make_label(self.project, self.host.torch, self.host.backend)

    @cached_property
    def inputs(self) -> str:
        return inputs_digest(self.project, self.tree, self.host.backend, os.environ)

    @property
    def files(self) -> dict[str, str]:
        """Each extension's path in a wheel."""
        usual = sysconfig.get_config_var("EXT_SUFFIX")
        return {
            extension.name: extension.name.replace(".", "/")
            + (".so" if self.plain_suffix else ".abi3.so" if abi3_of(extension) else usual)
            for extension in self.project.for_backend(self.host.backend)
        }

    @property
    def abi3(self) -> tuple[int, int] | None:
        """The oldest Python that the whole wheel serves."""
        oldest = list(map(abi3_of, self.project.for_backend(self.host.backend) or self.project.extensions))
        return max(filter(None, oldest)) if oldest and all(oldest) and not self.has_other_native_modules else None

    @property
    def notices(self) -> list[str]:
        asked = [r for r in self.pyproject.build_requirements if canonicalize_name(r.name) == "torch"]
        loose = any(not r.url and all(part.operator != "==" for part in r.specifier) for r in asked)
        return [*self.plan.notices, *[_LOOSE_TORCH] * loose]

    def describe_host(self) -> list[str]:
        host, plan = self.host, self.plan
        lines = [f"torch {host.torch.version} in {host.torch.folder} ({host.torch.origin})"]
        if plan.needs_toolkit and host.toolkit and host.vendor:
            lines.append(f"{host.vendor.title} {host.toolkit.version} in {host.toolkit.root} ({host.toolkit.origin})")
        return lines + [f"targets asked for: {plan.request}"] * bool(plan.request)
