"""Folders laid out like PyTorch's `manylinux2_28-builder` images, from their Dockerfile, with the rig's compilers."""

import json
import re
import sys
from pathlib import Path

from tests.rig import cuda, rocm
from tests.support import need

PYTHON_TAG = f"cp3{sys.version_info.minor}"
BASE_PYTHON = Path(sys.base_prefix, f"bin/python3.{sys.version_info.minor}")
_NOT_IN_IMAGES = re.compile(r"python|pip|ccache|sccache|nvcc|hip|clang|ninja|patchelf|uv$")


def make_image(root, backend, variables):
    """Python is only under /opt/python. ROCm is, as from 7.14, only where /etc/rocm_env.sh says."""
    (root / "usr/bin").mkdir(parents=True)
    for program in Path("/usr/bin").iterdir():
        if not _NOT_IN_IMAGES.match(program.name):
            (root / "usr/bin" / program.name).symlink_to(program)
    python = root / f"opt/python/{PYTHON_TAG}-{PYTHON_TAG}/bin/python"
    python.parent.mkdir(parents=True)
    python.symlink_to(BASE_PYTHON)
    environ = {"PATH": f"{root}/usr/bin", "HOME": str(root), "LC_ALL": "C.UTF-8", **variables}
    if backend == "cuda":
        environ["PATH"] = f"{need(cuda.toolkit)}/bin:{environ['PATH']}"
    if backend == "rocm":
        environ |= {"PYTORCH_ROCM_ARCH": "gfx908;gfx942", "LDFLAGS": "-Wl,-rpath=/opt/rh/gcc-toolset-13/root/usr/lib64"}
        toolkit = need(rocm.toolkit)
        (root / "etc").mkdir()
        (root / "etc/rocm_env.sh").write_text(
            f'export ROCM_PATH="{toolkit}" ROCM_HOME="{toolkit}" PATH="{toolkit}/bin:${{PATH}}"\n'
        )
    (root / "environment.json").write_text(json.dumps(environ))
