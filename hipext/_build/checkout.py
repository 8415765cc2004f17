"""A project's folder with one build's settings: all that is known before `setup.py` has run."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from packaging.utils import canonicalize_name

from hipext._archs.target import Release
from hipext._cache import opened_until_exit
from hipext._config.model import Project
from hipext._config.pyproject import Pyproject, read_pyproject
from hipext._config.settings import ConfigSettings, Settings, read_settings
from hipext._machine.facts import Host, choose_backend
from hipext._machine.torch_search import find_torch
from hipext._plan.extension import abi3_of
from hipext._sources.tree import Tree
from hipext._system.files import digest_of, is_writable

_LOOSE_TORCH = (
    "build-system.requires names torch, so an isolated build gets the newest one and not the user's. "
    "Take it out: hipext finds the installed torch."
)


@dataclass(frozen=True)
class Checkout:
    root: Path
    settings: Settings
    pyproject: Pyproject

    @classmethod
    def at(
        cls, root: Path, given: ConfigSettings | None = None, defaults: Mapping[str, str] | None = None
    ) -> "Checkout":
        root = root.resolve()
        return cls(root, read_settings(given or {}, os.environ, defaults), read_pyproject(root))

    @property
    def name(self) -> str:
        return str(self.pyproject.metadata.get("name", self.root.name))

    @cached_property
    def tree(self) -> Tree:
        if self.settings.build_dir:
            # One folder may be set for every package that an installer builds.
            private = re.sub(r"[^\w.-]", "_", self.root.name) + f"-{digest_of(self.root)[:12]}"
            chosen = self.root / os.path.expanduser(self.settings.build_dir) / private
            return Tree(self.root, Path(os.path.normpath(chosen)))
        usual = self.root / "build" / "hipext"
        return Tree(self.root, usual if is_writable(usual) else opened_until_exit("builds", str(self.root)))

    @cached_property
    def host(self) -> Host:
        torch = find_torch(self.settings.torch, os.environ, self.name, self.pyproject.torch_dependency)
        return Host(torch, choose_backend(torch, self.settings.backend), os.environ, self.tree)

    def notices(self) -> Iterator[str]:
        asked = [r for r in self.pyproject.build_requirements if canonicalize_name(r.name) == "torch"]
        if any(not r.url and all(part.operator != "==" for part in r.specifier) for r in asked):
            yield _LOOSE_TORCH
        if self.pyproject.project.extensions and not self._pip_would_use_hipext():
            yield (
                f"build-system.build-backend is {self.pyproject.backend or 'not set'}, so pip would ship no extension "
                'of [tool.hipext]. Set build-backend = "hipext.backend", and add hipext to build-system.requires.'
            )

    def _pip_would_use_hipext(self) -> bool:
        backend, script = self.pyproject.backend or "setuptools", self.root / "setup.py"
        if backend.startswith("setuptools"):
            return script.is_file() and b"hipext" in script.read_bytes()
        # A backend of the project's own may pass the work on.
        return backend == "hipext.backend" or self.pyproject.has_own_backend


@dataclass(frozen=True)
class Description:
    """What is known once `setup.py` has run."""

    name: str
    version: str
    project: Project
    """The TOML's table, with the extensions of a `setup.py`."""
    has_other_native_modules: bool = False
    abi3_floor: Release = (3, 0)
    """The oldest Python that `setup.py` itself claims for the limited API."""

    def abi3(self, backend: str) -> Release | None:
        """The oldest Python that the whole wheel serves, if it keeps to the limited API."""
        oldest = [abi3_of(extension) for extension in self.project.for_backend(backend) or self.project.extensions]
        if not oldest or not all(oldest) or self.has_other_native_modules:
            return None
        return max(self.abi3_floor, *filter(None, oldest))
