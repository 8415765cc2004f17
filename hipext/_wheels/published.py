"""The builds of torch that PyTorch publishes for x86-64 Linux, each with a `manylinux2_28-builder` image.

To bring this up to date, read `tools/scripts/generate_binary_build_matrix.py` on the release's branch of
pytorch/test-infra, `.ci/docker/manywheel/images.txt` in pytorch/pytorch, and the names of torch's files on PyPI.
"""

from dataclasses import dataclass
from datetime import date

from hipext._archs.target import Release
from hipext._machine.torch_install import release_of

CHECKED = date(2026, 12, 26)


@dataclass(frozen=True)
class Published:
    pythons: tuple[Release, ...]
    toolkits: dict[str, tuple[Release, ...]]
    """By backend. The first is the one to build with unless asked otherwise."""


def _row(oldest_python: str, newest_python: str, cuda: str, rocm: str) -> Published:
    minors = range(release_of(oldest_python)[1], release_of(newest_python)[1] + 1)
    toolkits = {"cuda": tuple(map(release_of, cuda.split())), "rocm": tuple(map(release_of, rocm.split()))}
    return Published(tuple((3, minor) for minor in minors), toolkits)


# hipext itself needs Python 3.10, so 3.9 is left out.
TORCHES: dict[Release, Published] = {
    (2, 6): _row("3.10", "3.13", cuda="12.4 12.6 11.8", rocm="6.1"),
    (2, 7): _row("3.10", "3.13", cuda="12.6 12.8 11.8", rocm="6.3"),
    (2, 8): _row("3.10", "3.13", cuda="12.8 12.6 12.9", rocm="6.4 6.3"),
    (2, 9): _row("3.10", "3.14", cuda="13.0 12.6 12.8", rocm="6.4 6.3"),
    (2, 10): _row("3.10", "3.14", cuda="13.0 12.6 12.8", rocm="7.1 7.0"),
    (2, 11): _row("3.10", "3.14", cuda="13.0 12.6 12.8", rocm="7.2 7.1"),
    (2, 12): _row("3.10", "3.14", cuda="13.0 13.2 12.6", rocm="7.2 7.1"),
    (2, 13): _row("3.10", "3.14", cuda="13.0 13.2 12.6", rocm="7.2 7.1"),
    (2, 14): _row("3.10", "3.14", cuda="13.0 13.2 12.6", rocm="7.2 7.14"),
    (2, 15): _row("3.11", "3.15", cuda="13.2 13.4", rocm="10.0"),
    (2, 16): _row("3.11", "3.15", cuda="13.2 13.4", rocm="10.1"),
}


def toolkits_of(backend: str, torch: Release | None = None) -> set[Release]:
    """For that torch or, if it is not given or not known, for any."""
    rows = [TORCHES[torch]] if torch in TORCHES else TORCHES.values()
    return {toolkit for row in rows for toolkit in row.toolkits[backend]}


def runtime_major(backend: str, toolkit: Release) -> int:
    """Binaries load on any runtime of one major version. ROCm went from 7.14 to 10.0, and kept HIP 7."""
    return 7 if backend == "rocm" and toolkit[0] == 10 else toolkit[0]
