"""What a device can run."""

import re
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch

from . import _hipext  # type: ignore[attr-defined]

for _extension in _hipext.built:
    _hipext.load(_extension)

_library = torch.library.Library("_hipext_kernels", "FRAGMENT")


class _Launchers:
    """The extensions' private operators, with as little as torch allows between Python and their C++."""

    def __getattr__(self, name: str) -> Any:
        operator = getattr(torch.ops._hipext_kernels, name).default
        # They never get a gradient, and torch's check for that costs as much as the rest of a dispatch.
        if not operator.has_kernel_for_dispatch_key(torch.DispatchKey.Autograd):
            _library.impl(name, torch.library.fallthrough_kernel, "Autograd")
        setattr(self, name, operator._op)
        return operator._op


launchers: Any = _Launchers()

_WITHOUT_MATRIX_CORES = re.compile(r"gfx90[02469c]|gfx10.*")
_SUPPORTED_AMD = re.compile(r"gfx90[024689ac]|gfx942|gfx950|gfx10[13].|gfx11[05].|gfx120.")


# Compared by identity, which is quick to hash.
@dataclass(frozen=True, eq=False)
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
        return not _WITHOUT_MATRIX_CORES.fullmatch(self.target)

    @property
    def is_supported(self) -> bool:
        """Whether a build for it would have kernels."""
        if self.target.startswith("gfx"):
            return bool(_SUPPORTED_AMD.fullmatch(self.target))
        return float(self.target) >= 7.5


@cache
def _hopper_was_built() -> bool:
    return bool(launchers.has_hopper_code())


@cache
def gpu_of(device: torch.device) -> Gpu | None:
    """`device` has an index, as a tensor's does."""
    if device.type != "cuda":
        return None
    properties = torch.cuda.get_device_properties(device)
    target = properties.gcnArchName.partition(":")[0] if torch.version.hip else f"{properties.major}.{properties.minor}"
    extensions = frozenset(name for name in _hipext.built if _hipext.has_code(name, device.index))
    return Gpu(target, extensions, properties.multi_processor_count)


def multiprocessors(device: torch.device) -> int:
    gpu = gpu_of(device)
    return gpu.multiprocessors if gpu else 1
