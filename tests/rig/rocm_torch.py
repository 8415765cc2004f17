"""A folder that makes the installed CUDA torch look like a ROCm one, since no ROCm torch is on the usual index.

Its headers come from torch's own hipify. Its GPU libraries are stubs: an extension links and loads, and its CPU
operators run.
"""

import re
import shutil
import sys
from functools import cache
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

from tests.rig import UnavailableError, prepared, rocm, run

TORCH = Path(find_spec("torch").origin).parent
TARGETS = "gfx908 gfx90a gfx942 gfx1030 gfx1100 gfx1151 gfx1201"
_HIPIFY = """
import sys
from torch.utils.hipify.hipify_python import hipify
include = sys.argv[1]
folders = ["c10/cuda", "ATen/cuda", "ATen/native/cuda", "ATen/native/*/cuda", "THC", "torch"]
hipify(include, output_directory=include, includes=[f"{include}/{name}/*" for name in folders],
       extensions=(".h", ".cuh", ".hpp"), hip_clang_launch=True, show_progress=False)
"""
_EXPORTS = {"c10": r"_Z\w{1,4}3c104cuda", "torch": r"_Z\w{1,4}2at4cuda|(aoti_)?torch_\w*cuda"}


def _stub(name, folder):
    lines = ['.section .note.GNU-stack,"",@progbits']
    for line in run("nm", "--dynamic", "--defined-only", TORCH / f"lib/lib{name}_cuda.so").splitlines():
        _, kind, symbol = line.split()
        if kind in "TBD" and re.match(_EXPORTS[name], symbol):
            section, role, body = (".text", "function", ".long 0") if kind == "T" else (".bss", "object", ".zero 256")
            lines += [section, f".globl {symbol}", f".type {symbol},@{role}", f"{symbol}: {body}"]
    soname = f"lib{name}_hip.so"
    run(
        "gcc",
        "-shared",
        f"-Wl,-soname,{soname}",
        "-xassembler",
        "-",
        "-o",
        folder / soname,
        input="\n".join([*lines, ""]),
    )
    return folder / soname


def _make(site):
    if not (TORCH / "lib/libc10_cuda.so").exists():
        raise UnavailableError("the ROCm-shaped torch is made from a CUDA torch, and another is installed")
    root, torch = rocm.toolkit(), site / "torch"
    for folder in ("", "lib", "utils"):  # Real folders, since torch takes its paths from `__file__`.
        (torch / folder).mkdir()
        for entry in (TORCH / folder).iterdir():
            if folder or entry.name not in ("lib", "utils", "include", "version.py", "__init__.py", "__pycache__"):
                (torch / folder / entry.name).symlink_to(entry)
    (site / "nvidia").symlink_to(TORCH.parent / "nvidia")
    shutil.copytree(TORCH / "include", torch / "include")
    run(sys.executable, "-c", _HIPIFY, torch / "include")
    config = torch / "include/ATen/hip/HIPConfig.h"
    config.write_text(
        config.read_text()
        .replace("ROCM_ENABLED() 0", "ROCM_ENABLED() 1")
        .replace("MAGMA_ENABLED() 1", "MAGMA_ENABLED() 0")
    )
    hip, version = rocm.hip_version(root), rocm.version(root)
    name = f"{metadata.version('torch').partition('+')[0]}+rocm{'.'.join(version.split('.')[:2])}"
    fields = f"\n__version__ = {name!r}\ncuda = None\nhip = {hip!r}\nrocm = {version!r}\n"
    (torch / "version.py").write_text((TORCH / "version.py").read_text() + fields)
    libraries = [root / "lib/libamdhip64.so", *(_stub(name, torch / "lib") for name in _EXPORTS)]
    additions = [f"_C._cuda_getArchFlags = lambda: {TARGETS!r}", *(f"ctypes.CDLL({str(path)!r})" for path in libraries)]
    (torch / "__init__.py").write_text("\n".join([(TORCH / "__init__.py").read_text(), *additions, ""]))


@cache
def overlay():
    """Put it first on `sys.path`, with ROCM_HOME set to the toolkit."""
    return prepared("rocm-torch", __file__, _make, rocm.toolkit(), TORCH, metadata.version("torch"))
