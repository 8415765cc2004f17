"""A package that does not build through torch's builder, as with CMake. hipext only looks at what it holds."""

import os
from pathlib import Path

from hipext._owner.shim import events
from hipext._owner.shim.left_out import DEVICE_SUFFIXES, left_out, named
from hipext._sources.tree import Tree

_COMPILED = (*DEVICE_SUFFIXES, ".c", ".cc", ".cpp", ".cxx", ".pyx", ".rs", ".go", ".f", ".f90", "CMakeLists.txt")


def end_forecast(text: str) -> None:
    """The installer takes this for a failure, and the install knows better."""
    events.send("foreseen", text)
    os._exit(1)


def before_build(*, is_forecast: bool) -> None:
    tree = Tree(Path.cwd(), Path.cwd() / "build")
    if sources := left_out(tree):
        events.send("left-out", "all", named(sources), "")
    if is_forecast and tree.walk(str(tree.root), _COMPILED, deep=True):
        end_forecast("by its own build system")
