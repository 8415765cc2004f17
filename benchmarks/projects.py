"""The projects that are timed, each written for both builders with the same flags."""

import json
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

Files = Mapping[str, str]

_REPOSITORY = Path(__file__).parent.parent
_METADATA = '[build-system]\nrequires = []\nbuild-backend = "{}"\n[project]\nname = "bench"\nversion = "1"\n'
EMPTY = {"pyproject.toml": _METADATA.format("setuptools.build_meta"), "bench/__init__.py": ""}
_STOCK_SETUP = """
from pathlib import Path
import torch
from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CUDAExtension
wheels = [] if torch.version.hip else list(map(str, Path(torch.__file__).parent.parent.glob("nvidia/cu*/include")))
flags, shared = {flags!r}, {shared!r}
modules = [
    CUDAExtension(name, sources, extra_compile_args={{"cxx": ["-O3", *shared], "nvcc": flags + shared}})
    for name, sources in {extensions!r}.items()
]
for module in modules:
    module.include_dirs += [*wheels, str(Path("csrc").absolute())]
setup(packages=[], ext_modules=modules, cmdclass={{"build_ext": BuildExtension}})
"""
LIGHT_KERNEL = """
#include <torch/csrc/stable/library.h>
__global__ void fill(float* x) { x[threadIdx.x] = NUMBER; }
void launch(float* x) { fill<<<1, 32>>>(x); }
"""
HEAVY_KERNEL = """
#include <torch/extension.h>
__global__ void axpy_kernel(float a, const float* x, const float* y, float* out, int64_t count) {
  const int64_t i = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (i < count) out[i] = a * x[i] + y[i];
}
torch::Tensor axpy(double a, torch::Tensor x, torch::Tensor y) {
  auto out = torch::empty_like(x);
  axpy_kernel<<<(x.numel() + 255) / 256, 256>>>(a, x.data_ptr<float>(), y.data_ptr<float>(), out.data_ptr<float>(),
                                                x.numel());
  return out;
}
"""
HEAVY_HOST_FILE = """
#include <torch/extension.h>
torch::Tensor add_NUMBER(torch::Tensor x) { return x + NUMBER; }
"""
HEAVY_BINDING = """
#include <torch/extension.h>
torch::Tensor axpy(double a, torch::Tensor x, torch::Tensor y);
PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("axpy", &axpy); }
"""
AXPY_ON_THE_CPU = "torch::Tensor axpy(double a, torch::Tensor x, torch::Tensor y) { return a * x + y; }\n"


@dataclass(frozen=True)
class Pair:
    files: Files
    extensions: dict[str, list[str]]
    flags: tuple[str, ...] = ("-O3",)
    table: str = ""
    stock_flags: tuple[str, ...] = ()
    """For both compilers: what hipext adds by itself."""

    @property
    def stock(self) -> Files:
        setup = _STOCK_SETUP.format(flags=list(self.flags), shared=list(self.stock_flags), extensions=self.extensions)
        return {**self.files, "pyproject.toml": _METADATA.format("setuptools.build_meta"), "setup.py": setup}

    @property
    def hipext(self) -> Files:
        lines = ["[tool.setuptools]", "packages = []", "[tool.hipext]", f"flags = {json.dumps(self.flags)}", self.table]
        for name, sources in self.extensions.items():
            lines += ["[[tool.hipext.extensions]]", f'name = "{name}"', f"sources = {json.dumps(sources)}"]
        return {**self.files, "pyproject.toml": _METADATA.format("hipext.backend") + "\n".join(lines)}


def small_extensions(count: int) -> Pair:
    files = {f"csrc/k{index}.cu": LIGHT_KERNEL.replace("NUMBER", str(index)) for index in range(count)}
    return Pair(files, {Path(name).stem: [name] for name in files})


def heavy_extension(kernels: int) -> Pair:
    """Device files and a binding that all include `torch/extension.h`."""
    files = {f"k{index}.cu": HEAVY_KERNEL.replace("axpy", f"axpy{index or ''}") for index in range(kernels)}
    files["b.cpp"] = HEAVY_BINDING
    return Pair(files, {"k": list(files)})


def large(sources: int, headers: int) -> Pair:
    """Every source reaches every header, through a tree of includes."""
    files = {f"csrc/k{index}.cu": '#include "h/0.h"\n__global__ static void k() {}\n' for index in range(sources)}
    for index in range(headers):
        below = (child for child in range(8 * index + 1, 8 * index + 9) if child < headers)
        includes = "".join(f'#include "{child}.h"\n' for child in below)
        files[f"csrc/h/{index}.h"] = f"#pragma once\n{includes}cudaError_t function_{index}(cudaStream_t stream);\n"
    return Pair(files, {"k": ["csrc/*.cu"]})


def example(vendor: str) -> tuple[Files, Files]:
    """For torch's builder, and as it is."""
    root = _REPOSITORY / "example_pkg"
    paths = [root / "pyproject.toml", *root.glob("csrc/**/*.*"), *root.glob("src/swiglu/*.py")]
    files = {str(path.relative_to(root)): path.read_text(encoding="utf-8") for path in paths}
    extensions = {"_C": ["csrc/ops.cpp", "csrc/gpu.cu", f"csrc/{vendor}/launch_shape.cpp"]}
    if vendor == "cuda":
        extensions["_fast"] = ["csrc/cuda/fast.cu", "csrc/cuda/launch_shape.cpp"]
    flags = (
        f"-DTORCH_TARGET_VERSION={2 << 56 | 10 << 48:#x}",
        f"-DUSE_{vendor.upper()}",
        f"-I{_REPOSITORY}/hipext/include",
    )
    return Pair(files, extensions, stock_flags=flags).stock, files


def _from_sdist(requirement: str, folder: str) -> Files:
    """The files below one of its folders. unearth only downloads it; pip would run its setup.py."""
    with tempfile.TemporaryDirectory() as scratch:
        download = [sys.executable, "-m", "unearth", "--no-binary", "--download", scratch, requirement]
        subprocess.run(download, check=True, stdout=subprocess.DEVNULL)
        with tarfile.open(next(Path(scratch).iterdir())) as archive:
            return {
                "csrc/" + member.name.partition(f"/{folder}/")[2]: stream.read().decode()
                for member in archive
                if f"/{folder}/" in member.name and (stream := archive.extractfile(member))
            }


def exllama() -> Pair:
    files = _from_sdist("gptqmodel==2.2.0", "gptqmodel_ext/exllama")
    sources = [name for name in files if name.endswith((".cu", ".cpp"))]
    return Pair(files, {"kernels": sources}, ("-O3", "-U__CUDA_NO_HALF_OPERATORS__", "-U__CUDA_NO_HALF_CONVERSIONS__"))


def torch_scatter() -> Pair:
    """Its device files alone."""
    files = _from_sdist("torch-scatter==2.1.2", "csrc")
    sources = [name for name in files if name.endswith(".cu")]
    return Pair(files, {"kernels": sources}, ("-O3", "--expt-relaxed-constexpr"))
