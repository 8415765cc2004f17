"""The GPUs that a program started here would see, found without torch or a toolkit."""

import re
import sys
from collections.abc import Mapping

from hipext._archs.cuda import NVIDIA
from hipext._archs.parse import parse_request
from hipext._archs.rocm import RocmTarget
from hipext._archs.target import Target, sort_targets
from hipext._errors import HipextError
from hipext._host.process import probe

# The driver applies CUDA_VISIBLE_DEVICES in its own order. A child keeps it out of this process.
_ASK_DRIVER = """
from ctypes import CDLL, byref, c_int
cuda, count, major, minor = CDLL("libcuda.so.1"), c_int(), c_int(), c_int()
if not cuda.cuInit(0) and not cuda.cuDeviceGetCount(byref(count)):
    for device in range(count.value):
        cuda.cuDeviceGetAttribute(byref(major), 75, device)
        cuda.cuDeviceGetAttribute(byref(minor), 76, device)
        print(f"{major.value}.{minor.value}")
"""


def nvidia_gpus(environ: Mapping[str, str]) -> tuple[Target, ...]:
    return sort_targets(parse_request(NVIDIA, probe([sys.executable, "-ISc", _ASK_DRIVER], environ=environ).stdout))


def _visible(processors: list[str], choice: str | None) -> list[str]:
    if choice is None or "GPU-" in choice:  # Unique ids cannot be mapped here, so every device counts.
        return processors
    chosen = []
    for word in choice.split(","):
        if not word.strip().isdecimal() or int(word) >= len(processors):
            break
        chosen.append(processors[int(word)])
    return chosen


def amd_gpus(environ: Mapping[str, str]) -> tuple[Target, ...]:
    from rocm_bootstrap.detect import detect_gpus

    try:
        processors = [gpu.target.name for gpu in detect_gpus()]
    except PermissionError:  # A container that was given no device.
        return ()
    except ValueError as error:
        raise HipextError(f"this machine's AMD GPU is not recognised ({error}). Set PYTORCH_ROCM_ARCH.") from None
    processors = _visible(processors, environ.get("ROCR_VISIBLE_DEVICES"))
    processors = _visible(processors, environ.get("HIP_VISIBLE_DEVICES") or environ.get("CUDA_VISIBLE_DEVICES"))
    if processors and (override := environ.get("HSA_OVERRIDE_GFX_VERSION", "").strip()):
        numbers = re.fullmatch(r"([6-9]|[1-9]\d)\.(\d)\.(\d|1[0-5])", override)
        if not numbers:
            raise HipextError(f"HSA_OVERRIDE_GFX_VERSION must look like 10.3.0, not {override!r}.")
        processors = [f"gfx{numbers[1]}{numbers[2]}{int(numbers[3]):x}"]
    return sort_targets(map(RocmTarget, processors))
