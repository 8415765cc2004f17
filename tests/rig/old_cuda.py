"""A CUDA 12 nvcc, which NVIDIA's wheels do not have, and a torch that says that it was built with it."""

import shutil
from functools import cache
from importlib import metadata

from tests.rig import conda, prepared, rocm_torch
from tests.rig.rocm_torch import TORCH

VERSION = "12.8"
PACKAGES = ["cuda-nvcc", f"cuda-version={VERSION}"]


@cache
def toolkit():
    return prepared("old-cuda", __file__, lambda prefix: conda.install(prefix, PACKAGES))


@cache
def overlay():
    """The installed torch under another version. Its libraries are still those of CUDA 13."""

    def make(site):
        torch = rocm_torch.relabel(site, f"cu{VERSION.replace('.', '')}", cuda=VERSION)
        (torch / "include").symlink_to(TORCH / "include")
        shutil.copy(TORCH / "__init__.py", torch)

    return prepared("old-cuda-torch", __file__, make, TORCH, metadata.version("torch"))
