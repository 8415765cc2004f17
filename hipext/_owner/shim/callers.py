"""Who is asking. Only a `setup.py`, or a module that calls torch's builder, is given answers."""

import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from types import FrameType

from hipext._owner.shim.scripts import parse_script, read_if_builder, read_setup_script

# These only pass a question on.
_GO_BETWEENS = (
    *(f"hipext._owner.shim.{name}" for name in ("callers", "cpp_extension", "questions")),
    "setuptools._distutils.spawn",
)
_BUILDER_MODULES = ("torch", "hipext", "setuptools")
_running_setup: list[Path] = []


@dataclass(frozen=True)
class Caller:
    name: str
    is_setup: bool
    asks_about_rocm: bool


def note_setup_script(path: Path) -> None:
    _running_setup[:] = [path]


@cache
def _caller_in(file: str) -> Caller | None:
    path = Path(file)
    if path.name == "setup.py" and not _running_setup and read_setup_script(path).uses_builder:
        note_setup_script(path)
    is_setup = any(os.path.realpath(setup) == os.path.realpath(path) for setup in _running_setup)
    code = "".join(sys.orig_argv[-len(sys.argv) :][:1])  # It stands where `sys.argv` has "-c".
    script = parse_script(code) if file == "-c" else read_if_builder(path)
    if not (is_setup or script.uses_builder):
        return None
    scripts = [script, *map(read_setup_script, _running_setup)]
    return Caller(path.name, bool(_running_setup), any(one.asks_about_rocm for one in scripts))


def _stack() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe()
    while frame:
        yield frame
        frame = frame.f_back


def _module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def _caller_at(frame: FrameType) -> Caller | None:
    if _module_of(frame).partition(".")[0] in _BUILDER_MODULES:
        return None
    file = frame.f_globals.get("__file__")
    if not file and _module_of(frame) == "__main__" and sys.argv[:1] == ["-c"]:
        file = "-c"
    return _caller_in(str(file)) if file else None


def frames() -> Iterator[FrameType]:
    """From here up to the first that is not the standard library's."""
    for frame in _stack():
        yield frame
        module = _module_of(frame)
        if module not in _GO_BETWEENS and module.partition(".")[0] not in sys.stdlib_module_names:
            return


def find_caller() -> Caller | None:
    *_, frame = frames()
    return _caller_at(frame)


def asking_package() -> str:
    """The top module of whoever asks, whether or not it builds. Empty for torch itself."""
    *_, frame = frames()
    top = _module_of(frame).partition(".")[0]
    return "" if top in _BUILDER_MODULES else top


def caller_knows_rocm() -> bool:
    """Of the nearest module on the stack that uses the builder."""
    caller = next(filter(None, map(_caller_at, _stack())), None)
    return bool(caller and caller.asks_about_rocm)


def is_in_setup_script() -> bool:
    files = (str(frame.f_globals.get("__file__")) for frame in _stack())
    return bool(_running_setup) or "setup.py" in map(os.path.basename, files)
