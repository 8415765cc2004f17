"""Making a manylinux wheel with auditwheel, without bundling what torch brings."""

import shutil
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from os import pathsep
from pathlib import Path

from hipext._errors import HipextError
from hipext._system.files import replacing

# A second copy of any of these beside torch's would crash, or double the wheel's size. They are spelt out, since
# `libcu*` and `libroc*` would also leave out libcurl and librocksdb, which the wheel must bundle.
_TORCH = "torch torch_* c10 c10_* shm caffe2_nvrtc gomp"
_NVIDIA = (
    "cuda nvidia-ml cudart cublas cublasLt cudnn cudnn_* cufft cufile cupti curand cusolver cusparse cusparseLt "
    "nccl nvJitLink nvrtc nvshmem_host nvToolsExt"
)
_AMD = (
    "amdhip64 amd_comgr hsa-runtime64 hiprtc hipblas hipblaslt hipfft hiprand hipsolver hipsparse hipsparselt "
    "rocblas rocfft rocrand rocsolver rocsparse rccl MIOpen rocm_smi64 roctracer64 roctx64"
)
PROVIDED_BY_TORCH = [f"lib{name}.so*" for name in f"{_TORCH} {_NVIDIA} {_AMD}".split()]


def _auditwheel(path: str) -> list[str]:
    if find_spec("auditwheel"):
        return [sys.executable, "-m", "auditwheel"]
    if program := shutil.which("auditwheel", path=path):
        return [program]
    raise HipextError("auditwheel is not installed. Run `pip install auditwheel patchelf`.")


def repair(wheel: Path, out: Path, platform: str | None, excluded: Sequence[str], environ: Mapping[str, str]) -> Path:
    # pip puts patchelf beside this Python, which need not be on PATH.
    path = pathsep.join([sysconfig.get_path("scripts"), environ.get("PATH", "")])
    command = [*_auditwheel(path), "repair", "--only-plat"]
    if platform:
        command.append(f"--plat={platform}")
    command += [f"--exclude={pattern}" for pattern in (*PROVIDED_BY_TORCH, *excluded)]
    with tempfile.TemporaryDirectory(prefix="hipext-repair-") as scratch:
        result = subprocess.run(
            [*command, "--wheel-dir", scratch, wheel.absolute()],
            env={**environ, "PATH": path},
            capture_output=True,
            text=True,
            errors="replace",
        )
        made = next(Path(scratch).glob("*.whl"), None)
        if result.returncode or not made:
            reason = result.stderr.strip().rpartition("\n")[2]
            raise HipextError(f"auditwheel did not repair {wheel}: {reason}")
        with replacing(out / made.name) as temporary:
            shutil.move(made, temporary)
    return out / made.name
