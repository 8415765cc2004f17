"""conda-forge's torch, whose headers lie in the prefix, and the same reshaped as a ROCm torch with hipify 1."""

import os
import shutil
import site
import sysconfig
from functools import cache
from pathlib import Path

from tests.rig import conda, old_rocm, prepared, rocm, run

VERSION = "2.9.1"
_SITE = f"lib/python{sysconfig.get_python_version()}/site-packages"
_NEEDED_BY_HIPEXT = (
    *("packaging", "ninja", "platformdirs", "elftools", "backports", "tomli", "pyproject_hooks"),
    *("requests", "urllib3", "idna", "certifi", "charset_normalizer"),
)
# hipify 1 treats a file by its path in PyTorch's source tree.
_HIPIFY = """
import sys
from torch.utils.hipify.hipify_python import hipify
root = sys.argv[1]
folders = ["c10/cuda", "aten/src/ATen/cuda", "aten/src/ATen/native/cuda", "torch"]
hipify(root, output_directory=root, includes=[f"{root}/{name}/*" for name in folders],
       extensions=(".h", ".cuh", ".hpp"), hip_clang_launch=True, show_progress=False)
"""


@cache
def prefix():
    """With this checkout's hipext on its Python's path."""

    def make(folder):
        conda.install(folder, [f"python={sysconfig.get_python_version()}", f"pytorch =={VERSION} cpu_generic*"])

    folder = prepared("conda-torch", __file__, make, _SITE)
    own = [entry for entry in Path(site.getsitepackages()[0]).iterdir() if entry.name.startswith(_NEEDED_BY_HIPEXT)]

    def link(links):
        for entry in [*own, Path(__file__).parents[2] / "hipext"]:
            (links / entry.name).symlink_to(entry)

    return folder, prepared("conda-torch-path", __file__, link, own, __file__)


def python():
    """Its Python, and the variables to run it with."""
    folder, links = prefix()
    return folder / "bin/python", {"PYTHONPATH": links}


def torch_folder():
    return prefix()[0] / _SITE / "torch"


def libraries():
    return prefix()[0] / "lib"


def _edit(path, change):
    """The file is a hard link to the prefix's."""
    text = path.read_text()
    path.unlink()
    path.write_text(change(text))


def _reshape(folder):
    """A wheel's layout. It has no GPU libraries, so an extension's calls into those stay undefined."""
    torch, real, root = folder / "torch", torch_folder(), old_rocm.toolkit()
    shutil.copytree(real, torch, copy_function=os.link, ignore=shutil.ignore_patterns("lib", "bin", "_C.*.so"))
    (torch / "lib").mkdir()
    (torch / "bin").symlink_to(real / "bin")
    for binary in [*real.glob("lib/*.so"), *real.glob("_C.*.so")]:
        (torch / binary.relative_to(real)).symlink_to(binary.resolve())
    tree = folder / "tree"
    for name, place in {"ATen": "aten/src/ATen", "c10": "c10", "torch": "torch"}.items():
        shutil.copytree(prefix()[0] / "include" / name, tree / place)
    run(python()[0], "-c", _HIPIFY, tree)
    (torch / "include").mkdir(exist_ok=True)
    for place in ("aten/src/ATen", "c10", "torch"):
        (tree / place).rename(torch / "include" / Path(place).name)
    macros = "#pragma once\n#define C10_HIP_BUILD_SHARED_LIBS\n"
    (torch / "include/c10/hip/impl/hip_cmake_macros.h").write_text(macros)
    for name in ("c10_hip", "torch_hip"):
        run("gcc", "-shared", "-xc", os.devnull, "-o", torch / f"lib/lib{name}.so")
    _edit(torch / "version.py", lambda text: f"{text}\nhip = {rocm.hip_version(root)!r}\n")
    # A real ROCm torch counts as compiled for CUDA.
    _edit(torch / "utils/cpp_extension.py", lambda text: text.replace("torch.cuda._is_compiled()", "True"))


@cache
def rocm_overlay():
    """For ROCm 6.2, and for the prefix's Python with `libraries()` on LD_LIBRARY_PATH."""
    return prepared("conda-rocm-torch", __file__, _reshape, prefix()[0], old_rocm.toolkit())
