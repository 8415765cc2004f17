"""The machine as the planner sees it. All probing is done here, so that planning starts no process."""

from collections.abc import Mapping
from dataclasses import dataclass

from hipext._archs.parse import split_words
from hipext._archs.target import Target, Vendor
from hipext._config.settings import Settings
from hipext._machine.facts import Host
from hipext._machine.toolkit import Toolkit
from hipext._machine.torch_install import Torch
from hipext._sources.tree import Tree


@dataclass(frozen=True, kw_only=True)
class Facts:
    torch: Torch
    backend: str
    vendor: Vendor | None
    environ: Mapping[str, str]
    tree: Tree
    toolkit: Toolkit | None
    toolkit_version: str
    gpus: tuple[Target, ...]
    """Left empty when the archs setting names the targets."""
    torch_targets: tuple[Target, ...]
    """Left empty unless the build is for whole allowlists, since torch must be imported to learn them."""


def resolve_facts(host: Host, settings: Settings, gpus: tuple[Target, ...] | None = None) -> Facts:
    setting = split_words(settings.archs or "")
    variables = [split_words(host.environ.get(name, "")) for name in (host.vendor.variables if host.vendor else ())]
    written = next((words for words in (setting, *variables) if words), [])
    if gpus is None:
        gpus = host.gpus if not setting or "native" in setting else ()
    wants_allowlists = "all" in written or not (written or gpus)
    return Facts(
        torch=host.torch,
        backend=host.backend,
        vendor=host.vendor,
        environ=host.environ,
        tree=host.tree,
        toolkit=host.toolkit,
        toolkit_version=host.toolkit_version,
        gpus=gpus,
        torch_targets=host.torch_targets if host.vendor and wants_allowlists else (),
    )
