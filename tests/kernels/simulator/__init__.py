"""The portable kernels' own source, compiled for the CPU as if for an AMD target.

As a pytest plugin, it makes the suite take CPU tensors for that GPU's:
`python -m pytest -p tests.kernels.simulator --simulate gfx942 kernels/tests`.
"""

import hashlib
import os
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from filelock import FileLock

from tests import rig
from tests.rig.rocm_torch import TORCH
from tests.support import REPOSITORY, run

HERE = Path(__file__).parent
SOURCES = REPOSITORY / "kernels/csrc"
HEADERS = REPOSITORY / "hipext/include"
_FLAGS = [
    "-std=c++20",
    "-O1",
    "-fPIC",
    "-fno-extern-tls-init",
    "-w",
    "-Wno-psabi",
    "-fno-strict-aliasing",
    "-U_FORTIFY_SOURCE",
    "-fvisibility=hidden",
]


def _object(source, flags, folder):
    """Kept for as long as its preprocessed text stays the same."""
    command = ["g++", *_FLAGS, *flags, "-xc++", source]
    path = folder / (
        hashlib.sha256(repr(_FLAGS).encode() + run(*command, "-E", "-P").stdout.encode()).hexdigest() + ".o"
    )
    with FileLock(path.with_suffix(".lock")):
        if not path.exists():
            run(*command, "-c", "-o", path.with_suffix(".part"))
            path.with_suffix(".part").rename(path)
    return path


def build(target, library, sources):
    (folder := rig.CACHE / "simulator").mkdir(parents=True, exist_ok=True)
    shared = [f"-I{path}" for path in (HERE, sources, HEADERS, TORCH / "include")] + [
        "-DKERNELS_SIMULATED",
        f"-DTORCH_TARGET_VERSION={0x020A << 48}",
    ]
    generation = target.partition("-")[0] if target.endswith("-generic") else target[:-2]
    macros = ["HIP", "HIP_PLATFORM_AMD", target.replace("-", "_"), generation.upper()]
    device = [*shared, *(f"-D__{macro}__" for macro in macros)]
    files = [
        path
        for path in sources.rglob("*.c[up]*")
        if path.suffix != ".cuh" and not {"hopper", "tensor_core"} & set(path.parts)
    ]
    jobs = [(path, device if path.suffix == ".cu" else shared) for path in files] + [(HERE / "simulator.cpp", device)]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        objects = list(pool.map(lambda job: _object(*job, folder), jobs))
    run("g++", "-shared", "-Wl,-Bsymbolic", *objects, f"-L{TORCH / 'lib'}", "-ltorch_cpu", "-o", library)
    return library


def install(target, library):
    import torch
    from hipext_kernels import _gpu

    torch.ops.load_library(library)
    gpu = _gpu.Gpu(target, frozenset({"_C"}), multiprocessors=4)
    _gpu.gpu_of = lambda device: gpu


def pytest_addoption(parser):
    parser.addoption("--simulate", metavar="TARGET", required=True)
    parser.addoption("--sources", type=Path, default=SOURCES, help="another copy of kernels/csrc")


def pytest_configure(config):
    scratch = tempfile.TemporaryDirectory()
    config.add_cleanup(scratch.cleanup)
    target = config.getoption("simulate")
    install(target, build(target, Path(scratch.name, "simulator.so"), config.getoption("sources")))
