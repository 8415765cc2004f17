"""What a package that knows only CUDA is told. Each function gives `None` where the truth will do."""

import json
import shlex
from functools import cache

from hipext import _console as console
from hipext._archs.cuda import CudaTarget
from hipext._cache import opened_until_exit
from hipext._machine.toolkit import Toolkit, ToolkitError
from hipext._machine.torch_install import dotted
from hipext._owner.shim.machine import requested_targets, this_host
from hipext._system.files import write_if_changed
from hipext._translate.profile import PROFILE

_VERSION_ON_ROCM = dotted(PROFILE.toolkit)
_GPU_ON_ROCM = CudaTarget(PROFILE.capability)
_ABOUT_NVCC = f"""\
nvcc: hipext's answer for a ROCm build, and no compiler
Cuda compilation tools, release {_VERSION_ON_ROCM}, V{_VERSION_ON_ROCM}.0"""
_NVCC = f"""\
#!/bin/sh
case "$1" in
-V | --version) echo {shlex.quote(_ABOUT_NVCC)} ;;
*) echo "hipext: error: this package runs nvcc itself, and a ROCm machine has none." >&2; exit 1 ;;
esac
"""


def _on_rocm() -> bool:
    return this_host().backend == "rocm"


@cache
def cuda_home() -> str | None:
    """On CUDA, the toolkit that hipext will use. On ROCm, a folder that only states a version."""
    if not _on_rocm():
        search = this_host().toolkit_search
        if isinstance(search, ToolkitError):  # The package may now go on without its kernels.
            console.notice(str(search))
        return str(search.root) if isinstance(search, Toolkit) else None
    home = opened_until_exit("cuda-answers", _VERSION_ON_ROCM) / _VERSION_ON_ROCM
    write_if_changed(home / "bin/nvcc", _NVCC, 0o755)
    write_if_changed(home / "version.json", json.dumps({"cuda": {"version": f"{_VERSION_ON_ROCM}.0"}}))
    write_if_changed(home / "version.txt", f"CUDA Version {_VERSION_ON_ROCM}.0\n")
    for name in ("include", "lib64"):
        (home / name).mkdir(exist_ok=True)
    return str(home)


def cuda_version() -> str | None:
    return _VERSION_ON_ROCM if _on_rocm() else None


def _gpus() -> list[CudaTarget]:
    if _on_rocm():
        return [_GPU_ON_ROCM]
    return [target for target in requested_targets() if isinstance(target, CudaTarget)]


def arch_list() -> str | None:
    return ";".join(map(str, _gpus())) or None


def arch_names() -> list[str] | None:
    return [_GPU_ON_ROCM.compiler_name] if _on_rocm() else None


def gencode_flags() -> list[str] | None:
    return [f"-gencode=arch=compute_{PROFILE.arch // 10},code={_GPU_ON_ROCM.compiler_name}"] if _on_rocm() else None


def gpu_is_missing() -> bool:
    """As in a container's build, where the targets can only be named."""
    return bool(this_host().vendor) and not this_host().gpus


def capability() -> tuple[int, int] | None:
    gpus = _gpus() if _on_rocm() or gpu_is_missing() else []
    return gpus[0].number if gpus else None
