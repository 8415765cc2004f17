"""The programs that the generated workflow runs, and those that check it."""

import sys
from functools import cache

from tests.rig import conda, prepared, run


@cache
def programs():
    """A folder with conda-forge's builds. Debian 12 and 13 have no actionlint."""

    def make(folder):
        conda.install(folder / "prefix", ["actionlint", "shellcheck", "ccache", "gh"])

    return prepared("release-programs", __file__, make) / "prefix/bin"


@cache
def wheels():
    def make(folder):
        names = ["auditwheel", "build", "patchelf", "uv"]
        run(sys.executable, "-m", "pip", "download", "--only-binary=:all:", "--dest", folder, *names)

    return prepared("release-wheels", __file__, make, sys.version)
