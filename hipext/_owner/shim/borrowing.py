"""hipext in the Python of another environment, which may lack the libraries that hipext needs."""

import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import FrameType

_IMPORT_MACHINERY = ("importlib", "importlib._bootstrap", "_frozen_importlib")
_MAIN = """\
import sys
sys.path[:] = filter(None, sys.path)
import importlib, os
module, folders = sys.argv[1], sys.argv[2].split(os.pathsep)
sys.path.append(folders[0])
from hipext._owner.shim.borrowing import borrow_from
sys.path.pop()
borrow_from(folders)
importlib.import_module(module).main(*sys.argv[3:])
"""
folders: list[str] = []
"""Those of hipext's own environment. They stay off `sys.path`, where the program would find all that they hold."""


class _LastFinder:
    """Serves the imports of hipext, and of what it has borrowed, that this environment cannot."""

    def __init__(self) -> None:
        self._borrowers = {"hipext"}

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        frame: FrameType | None = sys._getframe(1)
        while frame and frame.f_globals.get("__name__") in _IMPORT_MACHINERY:
            frame = frame.f_back
        if not frame or str(frame.f_globals.get("__name__")).partition(".")[0] not in self._borrowers:
            return None
        *parents, _module = name.split(".")  # `backports` may be in both environments, with other contents.
        if spec := PathFinder.find_spec(name, [os.path.join(folder, *parents) for folder in folders]):
            self._borrowers.add(name.partition(".")[0])
        return spec


def command_for(python: str, module: str, own_folders: Sequence[str]) -> list[str]:
    """Calls the `main` of one of hipext's modules with the words that follow. That Python need not have hipext."""
    return [python, "-c", _MAIN, module, os.pathsep.join(own_folders)]


def borrow_from(own_folders: Sequence[str]) -> None:
    folders[:] = own_folders
    sys.meta_path.append(_LastFinder())
