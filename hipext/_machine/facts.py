"""Everything that a plan may know about this machine. Each fact is probed when first asked for."""

import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from hipext._archs.parse import VENDORS, split_words
from hipext._archs.target import Target, Vendor
from hipext._errors import HipextError
from hipext._machine import cuda_toolkit, rocm_toolkit
from hipext._machine.amd_gpus import amd_gpus
from hipext._machine.nvidia_gpus import nvidia_gpus
from hipext._machine.toolkit import Toolkit, ToolkitError
from hipext._machine.torch_install import Torch
from hipext._machine.torch_recipe import Recipe, torch_recipe
from hipext._sources.tree import Tree


@dataclass(frozen=True)
class Probes:
    toolkit: Callable[[Torch, Mapping[str, str]], Toolkit]
    wheel_folders: Callable[[Torch, str], tuple[Path, ...]]
    gpus: Callable[[Mapping[str, str], Torch], tuple[Target, ...]]


PROBES = {
    "cuda": Probes(cuda_toolkit.find_cuda, cuda_toolkit.wheel_folders, lambda environ, _: nvidia_gpus(environ)),
    "rocm": Probes(rocm_toolkit.find_rocm, rocm_toolkit.wheel_folders, amd_gpus),
}


def require_linux() -> None:
    if sys.platform != "linux":
        raise HipextError(f"hipext compiles on Linux only so far, and this is {sys.platform}. Sdists work anywhere.")


def choose_backend(torch: Torch, setting: str | None) -> str:
    if setting not in (None, "cpu", torch.backend):
        raise HipextError(
            f"the backend setting is {setting}, and the torch in {torch.folder} ({torch.version}) is a "
            f"{torch.backend} build. Install a {setting} build of torch, or name one with the torch setting."
        )
    return setting or torch.backend


@dataclass
class Host:
    torch: Torch
    backend: str
    environ: Mapping[str, str]
    tree: Tree

    @property
    def vendor(self) -> Vendor | None:
        return VENDORS.get(self.backend)

    @cached_property
    def toolkit_search(self) -> Toolkit | ToolkitError | None:
        try:
            return PROBES[self.backend].toolkit(self.torch, self.environ) if self.vendor else None
        except ToolkitError as problem:
            return problem

    @property
    def toolkit(self) -> Toolkit | None:
        return self.toolkit_search if isinstance(self.toolkit_search, Toolkit) else None

    @property
    def toolkit_version(self) -> str:
        """Of the toolkit that compiles, or torch's when there is none."""
        return self.toolkit.version if self.toolkit else self.torch.toolkit_version or "0.0"

    def wheel_folders(self, kind: str) -> tuple[Path, ...]:
        return PROBES[self.backend].wheel_folders(self.torch, kind) if self.vendor else ()

    @cached_property
    def gpus(self) -> tuple[Target, ...]:
        return PROBES[self.backend].gpus(self.environ, self.torch) if self.vendor else ()

    @cached_property
    def recipe(self) -> Recipe:
        return torch_recipe(self.torch, self.backend, self.toolkit.root if self.toolkit else None)

    @cached_property
    def torch_targets(self) -> tuple[Target, ...]:
        """Empty when torch cannot be imported, or does not say."""
        assert self.vendor
        try:
            words = split_words(self.recipe.targets)
        except HipextError:
            return ()
        return self.vendor.settle(filter(None, map(self.vendor.parse_target, words)))
