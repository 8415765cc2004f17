"""The NVIDIA GPUs that a program started here would see, found without torch or a toolkit."""

import sys
from collections.abc import Mapping

from hipext._archs.cuda import NVIDIA
from hipext._archs.parse import parse_request
from hipext._archs.target import Target, sort_targets
from hipext._system.process import probe

_DRIVER_SECONDS = 60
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
    answer = probe([sys.executable, "-ISc", _ASK_DRIVER], environ=environ, seconds=_DRIVER_SECONDS)
    return sort_targets(parse_request(NVIDIA, answer.stdout))
