"""What a device can run."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import torch

from . import _hipext  # type: ignore[attr-defined]

for _extension in _hipext.built:
    _hipext.load(_extension)

launchers: Any = torch.ops._hipext_kernels

_WITHOUT_MATRIX_CORES = ("gfx900", "gfx906", "gfx10")


@dataclass(frozen=True)
class Gpu:
    target: str
    """Such as `9.0` or `gfx942`."""
    extensions: frozenset[str]
    """Those that have code for it."""
    multiprocessors: int

    @property
    def has_code(self) -> bool:
        return "_C" in self.extensions

    @property
    def has_hopper_code(self) -> bool:
        return self.target == "9.0" and self.has_code and _hopper_was_built()

    @property
    def has_matrix_cores(self) -> bool:
        return not self.target.startswith(_WITHOUT_MATRIX_CORES)


@cache
def _hopper_was_built() -> bool:
    return bool(launchers.has_hopper_code())


@cache
def _describe(index: int) -> Gpu:
    properties = torch.cuda.get_device_properties(index)
    target = properties.gcnArchName.partition(":")[0] if torch.version.hip else f"{properties.major}.{properties.minor}"
    extensions = frozenset(name for name in _hipext.built if _hipext.has_code(name, index))
    return Gpu(target, extensions, properties.multi_processor_count)


def gpu_of(device: torch.device) -> Gpu | None:
    if device.type != "cuda":
        return None
    return _describe(torch.cuda.current_device() if device.index is None else device.index)


def multiprocessors(device: torch.device) -> int:
    gpu = gpu_of(device)
    return gpu.multiprocessors if gpu else 1
