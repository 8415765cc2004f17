"""conda-forge's packages, installed in a folder by a library, so that the machine needs no conda."""

import asyncio
import os
import sys
import traceback
from pathlib import Path

from tests.rig import CACHE, run


def install(prefix, specs):
    """In a child process, which gets the proxy settings that the tests remove from their own environment."""
    run(sys.executable, "-m", __name__, prefix, *specs, cwd=Path(__file__).parents[2])


async def _install(prefix, *specs):
    import rattler

    cache = CACHE / "conda-downloads"
    records = await rattler.solve(
        ["conda-forge"],
        list(specs),
        gateway=rattler.Gateway(cache / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, prefix, cache_dir=cache / "packages", show_progress=False)


if __name__ == "__main__":
    # rattler's threads can crash a Python that is shutting down, so this one ends without doing so.
    try:
        asyncio.run(_install(*sys.argv[1:]))
    except Exception:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)
