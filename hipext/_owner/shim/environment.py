"""The variables that put a command, and all that it starts, under the shim."""

import os
import shlex
import shutil
import sys
from collections.abc import Mapping
from importlib.machinery import PathFinder
from pathlib import Path

import hipext
from hipext._owner.shim import borrowing
from hipext._variables import RUN_VARIABLE

CHOICES_VARIABLE = "HIPEXT_RUN_CHOICES"
"""The options of `hipext run` that are for the installs in its command."""
PYTHON_VARIABLE = "HIPEXT_RUN_PYTHON"
_STARTUP = Path(__file__).with_name("startup")
PROGRAMS = str(_STARTUP / "programs")
"""It holds a `uv`, since the real one is no Python program that the shim could join."""


def own_folders() -> list[str]:
    """From where another Python can import hipext, which is in the first, and what it needs."""
    sites = [folder for folder in sys.path if folder.endswith("-packages")]
    return borrowing.folders or list(dict.fromkeys([str(Path(hipext.__file__).parent.parent), *sites]))


def under_shim(environ: Mapping[str, str]) -> dict[str, str]:
    return {
        # An isolated build would hide the user's torch and the shim. pip reads its variable backwards.
        "PIP_NO_BUILD_ISOLATION": "0",
        "UV_NO_BUILD_ISOLATION": "1",
        # An installer's cache of built wheels does not know which torch they are for.
        "PIP_NO_CACHE_DIR": "1",
        "UV_NO_CACHE": "1",
        **environ,
        "PYTHONPATH": os.pathsep.join(filter(None, [str(_STARTUP), environ.get("PYTHONPATH")])),
        RUN_VARIABLE: os.pathsep.join(own_folders()),
    }


def for_command(environ: Mapping[str, str]) -> dict[str, str]:
    """The user's own command, which may run uv."""
    own, path = under_shim(environ), environ.get("PATH", os.defpath)
    if shutil.which("uv", path=path):
        # setuptools' own finder would take the question for an import of pip, and give up its distutils.
        folders = [PROGRAMS] if PathFinder.find_spec("pip") else [PROGRAMS, str(_STARTUP / "without_pip")]
        own |= {"PATH": os.pathsep.join([*folders, path]), PYTHON_VARIABLE: sys.executable}
        # `activate` puts an environment's own uv first on PATH, but bash prefers a function.
        own["BASH_FUNC_uv%%"] = f'() {{ {shlex.quote(f"{PROGRAMS}/uv")} "$@"; }}'
    return own
