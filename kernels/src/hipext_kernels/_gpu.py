"""What a device can run."""

import os
import platform
import re
from dataclasses import dataclass
from functools import cache, partial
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
        # They never get a gradient, and torch's default handling of that costs as much as the rest of a dispatch.
        if not operator.has_kernel_for_dispatch_key(torch.DispatchKey.Autograd):
            _library.impl(name, torch.library.fallthrough_kernel, "Autograd")
        # Calling the operator itself would first search every argument for a `__torch_function__`.
        launcher = partial(torch._C._dispatch_call_boxed, operator._handle)
        setattr(self, name, launcher)  # Later lookups find it without this method.
        return launcher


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

    def has_matrix_cores_for(self, dtype: torch.dtype) -> bool:
        return self.has_matrix_cores and (self.target != "7.5" or dtype == torch.float16)

    @property
    def has_large_shared_memory(self) -> bool:
        """Whether a block may have 99 KB, and not only 64."""
        return not self.target.startswith("gfx") and self.target != "7.5"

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


def explain_no_kernels(gpu: Gpu) -> str:
    if not gpu.is_supported:
        advice = "Its kernels need NVIDIA's 7.5 or later, or AMD's gfx900 to gfx1201."
    elif "_C" in _hipext.skipped:
        advice = f"Its build left them out: {_hipext.skipped['_C']}"
    else:
        advice = f"To get them, build the package again with HIPEXT_ARCHS={gpu.target}."
    return f"hipext_kernels has no kernels for this GPU ({gpu.target}), so it runs slower, plain PyTorch. {advice}"


def describe(device: torch.device) -> str:
    """The head of a report: all that someone who cannot see the machine needs to know."""
    runtime = f"HIP {torch.version.hip}" if torch.version.hip else f"CUDA {torch.version.cuda or 'absent'}"
    lines = [f"torch {torch.__version__} ({runtime}), Python {platform.python_version()}, {platform.platform()}"]
    lines += [f"{name} has code for {', '.join(targets)}" for name, targets in _hipext.built.items()]
    if gpu := gpu_of(device):
        name = torch.cuda.get_device_name(device) if device.type == "cuda" else "simulated"
        lines.append(f"{device}: {name}, {gpu.target}, {gpu.multiprocessors} multiprocessors")
    else:
        lines.append(f"{device}: no GPU")
    # It makes a card pass for another one.
    if override := os.environ.get("HSA_OVERRIDE_GFX_VERSION"):
        lines.append(f"HSA_OVERRIDE_GFX_VERSION={override}")
    if gpu and not gpu.has_code:
        lines.append(explain_no_kernels(gpu))
    return "\n".join(f"- {line}" for line in lines)
