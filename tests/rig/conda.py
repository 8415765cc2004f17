"""conda-forge's packages, installed in a folder by a library, so that the machine needs no conda."""

import asyncio

from tests.rig import CACHE, UnavailableError


async def _install(prefix, specs):
    import rattler

    cache = CACHE / "conda-downloads"
    records = await rattler.solve(
        ["conda-forge"],
        specs,
        gateway=rattler.Gateway(cache / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, prefix, cache_dir=cache / "packages", show_progress=False)


def install(prefix, specs):
    try:
        asyncio.run(_install(prefix, specs))
    except Exception as error:  # The library's errors have no base class of their own.
        raise UnavailableError(f"conda-forge does not supply {' '.join(specs)}: {error}") from None
