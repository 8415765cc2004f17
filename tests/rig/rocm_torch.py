"""A folder that makes the installed CUDA torch look like a ROCm one, since no ROCm torch is on the usual index.

Its headers come from torch's own hipify. Its GPU libraries are stubs: an extension links and loads, and its CPU
operators run.
"""

import os
import re
import shutil
import sys
from functools import cache
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

from tests.rig import UnavailableError, old_rocm, prepared, rocm, run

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
        _, kind, symbol = line.replace("11CUstream_st", "12ihipStream_t").split()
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


def _make_parts(folder):
    if not (TORCH / "lib/libc10_cuda.so").exists():
        raise UnavailableError("the ROCm-shaped torch is made from a CUDA torch, and another is installed")
    shutil.copytree(TORCH / "include", folder / "include")
    run(sys.executable, "-c", _HIPIFY, folder / "include")
    config = folder / "include/ATen/hip/HIPConfig.h"
    config.write_text(
        config.read_text()
        .replace("ROCM_ENABLED() 0", "ROCM_ENABLED() 1")
        .replace("MAGMA_ENABLED() 1", "MAGMA_ENABLED() 0")
    )
    for name in _EXPORTS:
        _stub(name, folder)


@cache
def _parts():
    """The headers and the stub libraries, which are the same for every ROCm."""
    return prepared("rocm-torch-parts", __file__, _make_parts, TORCH, metadata.version("torch"))


def relabel(site, local_version, **fields):
    """The installed torch in `site`, with another `version.py`, and with no `include` or `__init__.py` yet."""
    torch = site / "torch"
    for folder in ("", "lib", "utils"):  # Real folders, since torch takes its paths from `__file__`.
        (torch / folder).mkdir()
        for entry in (TORCH / folder).iterdir():
            if folder or entry.name not in ("lib", "utils", "include", "version.py", "__init__.py", "__pycache__"):
                (torch / folder / entry.name).symlink_to(entry)
    (site / "nvidia").symlink_to(TORCH.parent / "nvidia")
    fields["__version__"] = f"{metadata.version('torch').partition('+')[0]}+{local_version}"
    assignments = "".join(f"{name} = {value!r}\n" for name, value in fields.items())
    (torch / "version.py").write_text(f"{(TORCH / 'version.py').read_text()}\n{assignments}")
    return torch


def make(site, root, runtime):
    """A torch in `site` that was built with the ROCm in `root`, and loads the HIP runtime in the file `runtime`."""
    version = rocm.version(root)
    label = f"rocm{'.'.join(version.split('.')[:2])}"
    torch = relabel(site, label, cuda=None, hip=rocm.hip_version(root), rocm=version)
    shutil.copytree(_parts() / "include", torch / "include", copy_function=os.link)
    stubs = [shutil.copy(_parts() / f"lib{name}_hip.so", torch / "lib") for name in _EXPORTS]
    # torch calls this first of all, so the runtime can bring a newer libstdc++ than the system's.
    (torch / "_rocm_init.py").write_text(f"import ctypes\ndef initialize():\n    ctypes.CDLL({str(runtime)!r})\n")
    loads = [f"ctypes.CDLL({str(path)!r})" for path in stubs]
    additions = [f"_C._cuda_getArchFlags = lambda: {TARGETS!r}", *loads]
    # The tests import it hundreds of times, and a third of each goes on looking for garbage among its objects.
    before = "import gc as _gc\n_gc.disable()\n"
    start = re.sub(r"(?m)^(?=import builtins$)", before, (TORCH / "__init__.py").read_text(), count=1)
    (torch / "__init__.py").write_text("\n".join([start, *additions, "_gc.freeze()", "_gc.enable()", ""]))


@cache
def overlay():
    """For ROCm 7.2. Put it first on `sys.path`, with ROCM_HOME set to the toolkit."""
    root = rocm.toolkit()
    return prepared("rocm-torch", __file__, lambda site: make(site, root, root / "lib/libamdhip64.so"), root, _parts())


@cache
def old_overlay():
    """For ROCm 6.2. As in PyTorch's wheels of that time, the runtime is `torch/lib/libamdhip64.so`."""
    root = old_rocm.toolkit()

    def bundle(site):
        runtime = (root / "lib/libamdhip64.so").resolve()
        make(site, root, runtime)
        (site / "torch/lib/libamdhip64.so").symlink_to(runtime)

    return prepared("old-rocm-torch", __file__, bundle, root, _parts())
