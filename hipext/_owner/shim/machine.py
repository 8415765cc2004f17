"""The machine, for the torch that this process imports."""

import os
from functools import cache
from pathlib import Path

from packaging.specifiers import SpecifierSet

from hipext._archs.target import Target
from hipext._config.settings import read_settings
from hipext._machine.facts import Host, choose_backend
from hipext._machine.torch_search import find_torch
from hipext._plan.facts import resolve_facts
from hipext._plan.request import find_request
from hipext._sources.tree import Tree


def host_for(tree: Tree) -> Host:
    """The torch setting does not count: a package's own code has chosen its flags for the torch that it imported."""
    torch = find_torch(None, os.environ, "the package", SpecifierSet())
    return Host(torch, choose_backend(torch, read_settings({}, os.environ).backend), os.environ, tree)


@cache
def this_host() -> Host:
    return host_for(Tree(Path.cwd(), Path.cwd()))


def requested_targets() -> tuple[Target, ...]:
    """Those that the user named, or else this machine's GPUs. Empty with neither."""
    host, settings = this_host(), read_settings({}, os.environ)
    if not host.vendor:
        return ()
    return find_request(settings, resolve_facts(host, settings), host.vendor).targets or ()
