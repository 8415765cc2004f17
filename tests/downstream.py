"""`make downstream`: real packages from PyPI, unmodified, through `hipext install` and `hipext run`.

They are built for gfx1100 with the tests' ROCm, and imported. No kernel runs. Arguments: the names, or none for all.
"""

import os
import re
import resource
import shutil
import site
import subprocess
import sys
import tempfile
import venv
from dataclasses import dataclass
from pathlib import Path

from tests.rig import prepared, rocm, rocm_torch, run
from tests.rig.debian import Archive
from tests.support import REPOSITORY


@dataclass(frozen=True)
class Package:
    version: str
    use: str
    """Code that fails unless the kernels are there."""
    dependencies: tuple[str, ...] = ()
    """Those that the import needs."""


PACKAGES = {
    "torchsort": Package("0.1.10", "import torchsort.isotonic_cuda"),
    "torch-scatter": Package("2.1.2", "import torch_scatter; assert torch.ops.torch_scatter.cuda_version() > 0"),
    "torch-sparse": Package(
        "0.6.18",
        "import torch_sparse; assert torch.ops.torch_sparse.cuda_version() > 0",
        ("scipy", "torch-scatter==2.1.2"),
    ),
    "mmcv": Package(
        "2.2.0",
        "import mmcv.ops; assert mmcv.ops.get_compiling_cuda_version() != 'not available'",
        ("mmengine", "opencv-python-headless"),
    ),
    "xlstm": Package(
        "2.0.6",
        # It finds its libraries only where it sees a GPU.
        "torch.cuda.is_available = lambda: True\n"
        "from xlstm.blocks.slstm.cell import sLSTMCellConfig, sLSTMCellCUDA\n"
        "sLSTMCellCUDA.instance(sLSTMCellConfig(hidden_size=64)).sLSTMFunc",
    ),
    "gsplat": Package("1.5.3", "from gsplat.cuda._backend import _C; assert _C", ("jaxtyping", "rich")),
    "exllamav2": Package(
        "0.3.2",
        "from exllamav2.ext import ext_c",
        ("safetensors", "rich", "regex", "pillow", "pygments", "websockets", "tokenizers", "pandas", "fastparquet"),
    ),
}


def _bundle_hipblas(site, root):
    """As in PyTorch's wheels, it lies beside libtorch_hip.so, which loads it. Each function here reports a failure."""
    rocm_torch.make(site, root, root / "lib/libamdhip64.so")
    names = re.findall(r"HIPBLAS_EXPORT[\s\w*]+?(hipblas\w+)\s*\(", (root / "include/hipblas/hipblas.h").read_text())
    source = "".join(f"int {name}(void) {{ return 1; }}\n" for name in sorted(set(names)))
    library = site / "torch/lib/libhipblas.so"
    run("gcc", "-shared", "-fPIC", f"-Wl,-soname,{library.name}", "-xc", "-", "-o", library, input=source)
    run("patchelf", "--add-needed", library.name, library.with_name("libtorch_hip.so"))
    run("patchelf", "--set-rpath", "$ORIGIN", library.with_name("libtorch_hip.so"))


def torch_with_hipblas():
    root = rocm.toolkit()
    return prepared("rocm-torch-hipblas", __file__, lambda site: _bundle_hipblas(site, root), rocm_torch.overlay())


def _add_hiprand(root):
    """exllamav2 includes it. No test of the suite does, so the tests' ROCm goes without."""
    shutil.copytree(rocm.toolkit(), root, symlinks=True, copy_function=os.link, dirs_exist_ok=True)
    (root / ".complete").unlink()
    work = root / ".work"
    Archive(work / "apt", ["sid", "experimental"]).unpack(["libhiprand-dev", "librocrand-dev"], work)
    shutil.copytree(work / "usr/include", root / "include", dirs_exist_ok=True)
    shutil.rmtree(work)


def rocm_with_hiprand():
    return prepared("rocm-hiprand", __file__, _add_hiprand, rocm.toolkit())


def _cpu_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _builds(name, package, folder):
    venv.create(folder / "env")
    [own] = folder.glob("env/lib/*/site-packages")
    (own / "outer.pth").write_text("\n".join([str(REPOSITORY), *site.getsitepackages(), ""]))
    environ = {
        **os.environ,
        "ROCM_HOME": str(rocm_with_hiprand()),
        "PYTHONPATH": str(torch_with_hipblas()),
        "HIPEXT_ARCHS": "gfx1100",
        "TORCH_EXTENSIONS_DIR": str(folder / "extensions"),
    }
    python = folder / "env/bin/python"
    steps = [["install", *package.dependencies]] if package.dependencies else []
    steps.append(["install", "--no-deps", f"{name}=={package.version}"])
    steps.append(["run", "--", python, "-c", f"import torch\n{package.use}"])
    return not any(subprocess.call([python, "-m", "hipext", *words], env=environ, cwd=folder) for words in steps)


def main(names):
    if unknown := set(names) - PACKAGES.keys():
        sys.exit(f"{', '.join(sorted(unknown))}: choose from {', '.join(PACKAGES)}.")
    results = {}
    for name in names or PACKAGES:
        start = _cpu_seconds()
        with tempfile.TemporaryDirectory(prefix="hipext-downstream-") as folder:
            results[name] = _builds(name, PACKAGES[name], Path(folder)), _cpu_seconds() - start
    for name, (passed, seconds) in results.items():
        print(f"{name} {PACKAGES[name].version}: {'imports' if passed else 'FAILED'}, {seconds:.0f} CPU s")
    sys.exit(not all(passed for passed, _ in results.values()))


if __name__ == "__main__":
    main(sys.argv[1:])
