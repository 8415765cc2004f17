"""Build PyTorch extensions for CUDA, ROCm and the CPU."""

from importlib import import_module
from typing import TYPE_CHECKING

from hipext._errors import HipextError

if TYPE_CHECKING:
    from hipext._jit import load, load_inline
    from hipext._setup.build_ext import BuildExtension
    from hipext._setup.extension import CUDAExtension

__version__ = "0.2.0"
__all__ = ["BuildExtension", "CUDAExtension", "HipextError", "load", "load_inline"]

# Imported on first use: `load` should not pay for setuptools, nor a build for the JIT.
_HOMES = {
    "BuildExtension": "hipext._setup.build_ext",
    "CUDAExtension": "hipext._setup.extension",
    "load": "hipext._jit",
    "load_inline": "hipext._jit",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'hipext' has no attribute {name!r}")
    if _HOMES[name].startswith("hipext._setup"):
        import_module("hipext._setup.plugin").register()
    return getattr(import_module(_HOMES[name]), name)
