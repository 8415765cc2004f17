"""The oldest release of each of hipext's dependencies that it says it works with."""

import sys
from functools import cache
from importlib import metadata

from tests.rig import prepared, run


@cache
def site():
    requirements = metadata.requires("hipext")

    def make(folder):
        oldest = ["--resolution=lowest-direct", "--only-binary=:all:", "--system-certs", "--python", sys.executable]
        run(sys.executable, "-m", "uv", "pip", "install", *oldest, "--target", folder, *requirements)

    return prepared("old-dependencies", __file__, make, requirements, sys.version)
