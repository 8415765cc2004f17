"""nvcc from NVIDIA's wheels, so that the tests are the same with and without a toolkit on the system."""

import sys
from functools import cache

from hipext._machine.torch_install import read_torch
from tests.rig import UnavailableError, prepared, run
from tests.rig.rocm_torch import TORCH


def requirement():
    if not (version := read_torch(TORCH).cuda):
        raise UnavailableError("the installed torch is not a CUDA build")
    return f"cuda-toolkit[nvcc,cudart,cccl,crt,nvvm]=={version}.*"


@cache
def wheelhouse():
    def make(folder):
        run(sys.executable, "-m", "pip", "download", "--dest", folder, requirement())

    return prepared("cuda-wheels", __file__, make, requirement())


@cache
def toolkit():
    def make(folder):
        run(sys.executable, "-m", "pip", "install", "--no-deps", "--target", folder, *wheelhouse().glob("*.whl"))

    return next(prepared("cuda", __file__, make, requirement()).glob("nvidia/cu*"))


def cuobjdump():
    """Triton's wheel, which torch brings, holds NVIDIA's."""
    path = TORCH.parent / "triton/backends/nvidia/bin/cuobjdump"
    if not path.exists():
        raise UnavailableError("cuobjdump is not installed")
    return path
