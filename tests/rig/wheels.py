"""Wheels for isolated builds, so that no test contacts an index."""

import sys
from functools import cache
from importlib import metadata

from tests.rig import prepared, run

OLD_PIP = "23.2.1"


@cache
def dependencies():
    requirements = [*metadata.requires("hipext"), f"pip=={OLD_PIP}", "setuptools-scm"]

    def make(folder):
        run(sys.executable, "-m", "pip", "download", "--only-binary=:all:", "--dest", folder, *requirements)
        run(sys.executable, "-m", "pip", "download", "--dest", folder, f"pip=={metadata.version('pip')}")

    return prepared("wheels", __file__, make, requirements, sys.version, metadata.version("pip"))
