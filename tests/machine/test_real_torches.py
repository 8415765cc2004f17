"""The torches that people have besides PyPI's newest: conda-forge's, and a ROCm one with hipify 1."""

import json
import re
import sys

import pytest

from hipext._compile.hipify import hipify
from hipext._machine.torch_install import read_torch
from hipext._translate.edits import Context
from hipext._translate.rewrite import rewrite
from tests.rig import conda_torch
from tests.rig.rocm_torch import TORCH
from tests.support import Wheel, extension, need, run

_OF_NVIDIA = re.compile(r"(cu(da|blas|sparse|solver|rand|fft)?[A-Z]|CU(BLAS(LT)?|SPARSE|SOLVER|_MEM(POOL)?)_|CUmem)\w+")
# ROCm has had these libraries only since hipify 2.
_NEWER = re.compile(r"cuFile|cu(SPARSE|sparse)Lt|cusparseComputeType|CUSPARSE_COMPUTE|CUBLAS_ENFORCE")
# hipify 1 has another spelling, which its ROCm declares too; or they are tags that no program names.
_OTHERWISE = {"CUSPARSE_SPMM_CSR_ALG1", "cublasZsyr2k", "CUmemPoolHandle_st", "CUmem_advise_enum"}
_OTHERWISE.add("CUmem_range_attribute_enum")


def build(project, **variables):
    python, own = need(conda_torch.python)
    result = run(python, "-m", "hipext", "build", project.root, "--json", **own, **variables)
    return Wheel(project.root / json.loads(result.stdout)["wheel"], result.stderr)


def test_conda_forges_torch(project, cpu):
    source = '#include <c10/core/ScalarType.h>\nextern "C" int answer() { return c10::elementSize(c10::kDouble); }\n'
    wheel = build(project.configure(extension(sources=["a.cpp"], more='backends = ["cpu"]'), {"a.cpp": source}))
    assert "+cpu.torch2.9-" in wheel.path.name
    [binary] = wheel.unpack().glob("demo/_C*.so")
    code = f"import ctypes, torch; print(ctypes.CDLL({str(binary)!r}).answer())"
    assert run(conda_torch.python()[0], "-c", code).stdout == "8\n"


def test_a_rocm_torch_with_hipify_1(project, old_rocm):
    source = """\
        #include <c10/cuda/CUDAException.h>
        #include <cuda_runtime.h>
        __global__ void kernel(float* x) { *x = 1; }
        void launch(float* x) {
          cudaMemLocation place{cudaMemLocationTypeDevice, 0};
          C10_CUDA_CHECK(cudaMallocAsync((void**)&x, 4 + place.id, nullptr));
          kernel<<<1, 1>>>(x);
        }
    """
    project.configure(extension(more="allow-undefined-symbols = true"), {"k.cu": source})
    wheel = build(project, HIPEXT_TORCH=need(conda_torch.rocm_overlay), LD_LIBRARY_PATH=conda_torch.libraries())
    assert "+rocm6.2.torch2.9-" in wheel.path.name
    assert b"hipMallocAsync" in wheel.read(".so")


@pytest.mark.slow
def test_a_name_is_translated_alike_by_both_hipifies():
    table = "from torch.utils.hipify.hipify_python import PYTORCH_MAP; print(*PYTORCH_MAP)"
    names = filter(_OF_NVIDIA.fullmatch, run(sys.executable, "-c", table).stdout.split())
    names = [name for name in names if not _NEWER.match(name) and name not in _OTHERWISE]
    rewritten = rewrite("".join(f" {name}\n" for name in names), Context(".cu"))
    new, old = (
        dict(
            zip(
                names,
                rewritten.completed(*hipify([(".cu", rewritten.for_hipify)], read_torch(one))).split(),
                strict=True,
            )
        )
        for one in (TORCH, need(conda_torch.torch_folder))
    )
    assert old["cublasMath_t"] == "hipblasMath_t"
    assert {name: (old[name], new[name]) for name in names if old[name] != new[name]} == {}
