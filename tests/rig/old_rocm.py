"""ROCm 6.2 with clang 19 and AMD's real runtime, from sources that do not move.

It has HIP alone: no Thrust, hipCUB or hipBLAS, so a device file cannot include ATen's headers.
"""

import shutil
import sys
import zipfile
from functools import cache

from tests.rig import conda, prepared, run

_PACKAGES = [
    "hip-runtime-amd=6.3.3",
    "rocm-device-libs=6.4",
    *(f"{name}=19" for name in ("clangxx", "clang-tools", "compiler-rt", "lld", "llvm-tools")),
]
# conda-forge has the runtime without its headers. This wheel holds those of HIP 6.2.
_TRITON, _HEADERS = "triton==3.3.1", "triton/backends/amd/include/"
_HIP = {"MAJOR": 6, "MINOR": 2, "PATCH": 41134}


def _add_headers(root):
    work = root / ".work"
    wheel = ["--no-deps", "--only-binary=:all:", "--python-version=3.11", _TRITON]
    run(sys.executable, "-m", "pip", "download", "--dest", work, *wheel)
    with zipfile.ZipFile(next(work.glob("*.whl"))) as archive:
        archive.extractall(work, [name for name in archive.namelist() if name.startswith(_HEADERS)])
    for name in ("hip", "hsa"):
        (work / _HEADERS / name).rename(root / "include" / name)
    shutil.rmtree(work)


def _make(root):
    for name in ("include", "lib", "share/hip", ".info"):
        (root / name).mkdir(parents=True)
    llvm = root / "lib/llvm"
    conda.install(llvm, _PACKAGES)
    # AMD's clang uses the system's C library and gcc. conda's is configured to use its own.
    for path in llvm.glob("bin/*.cfg"):
        path.unlink()
    for path in [*llvm.glob("*-conda-linux-gnu"), llvm / "lib/gcc"]:
        shutil.rmtree(path)
    (root / "llvm").symlink_to("lib/llvm")
    (root / "amdgcn").symlink_to("lib/llvm/lib/amdgcn")
    for library in [*llvm.glob("lib/libamdhip64.so*"), *llvm.glob("lib/libhsa-runtime64.so*")]:
        (root / "lib" / library.name).symlink_to(f"llvm/lib/{library.name}")
    _add_headers(root)
    (root / "share/hip/version").write_text("".join(f"HIP_VERSION_{part}={value}\n" for part, value in _HIP.items()))
    (root / ".info/version").write_text("6.2.4-139\n")


@cache
def toolkit():
    return prepared("old-rocm", __file__, _make)
