"""Old code on new toolchains gets a cure, and the cure works."""

import os

import pytest

from hipext._build import build
from hipext._build.checkout import Checkout
from hipext._compile.explain import explain
from hipext._plan.build_request import OWNER, BuildRequest
from tests.support import extension, run

STUB = {
    "k.cu": "template <bool B> __global__ void fill(float* x);\nvoid go(float* x) { fill<true><<<1, 1>>>(x); }\n",
    "fill.cu": "template <bool B> __global__ void fill(float* x) {}\ntemplate __global__ void fill<true>(float*);",
}

# It returns something else than `std::lerp`, which shows which of the two is called.
OWN_LERP = """\
#include <math.h>
__host__ __device__ constexpr float lerp(float a, float b, float t) { return 7; }
static_assert(lerp(0.f, 2.f, .5f) == 7);
"""


@pytest.mark.parametrize(
    ("source", "cure"),
    [
        ("#include <THC/THC.h>", "<ATen/cuda/CUDAContext.h>"),
        ("#include <cub/iterator/counting_input_iterator.cuh>", "<thrust/iterator/>"),
        ("#include <cub/thread/thread_operators.cuh>\nauto add = cub::Sum();", "cuda::std::plus"),
        ("int f(cudaDeviceProp& device) { return device.clockRate; }", "cudaDeviceGetAttribute"),
        ("void f() { cudaThreadSynchronize(); }", "cudaDevice"),
        ("texture<float, 1> old;", "cudaTextureObject_t"),
        ("uint32_t word;", "<cstdint>"),
    ],
)
def test_removed_interfaces(cuda, project, source, cure):
    assert cure in project.configure(extension(), {"k.cu": source}).fail().partition("Likely cause:")[2]


def test_a_lerp_of_the_projects_own(gpu, project):
    if "using std::lerp" not in run("g++", "-std=c++20", "-E", "-xc++", "-include", "math.h", "/dev/null").stdout:
        pytest.skip("this libstdc++ keeps lerp out of the global namespace")
    assert "another name" in project.configure(extension(), {"k.cu": OWN_LERP}).fail().partition("Likely cause:")[2]
    assert project.write({"k.cu": OWN_LERP.replace("lerp", "mix")}).build().compiled == {"k.cu"}


def test_a_kernel_template_launched_from_another_file(cuda, project):
    flags = ["-static-global-template-stub=false", "-device-entity-has-hidden-visibility=false"]
    message = project.configure(extension(sources=STUB), STUB).fail()
    assert all(flag in message for flag in flags)
    assert project.configure(extension(sources=STUB, more=f"cuda.flags = {flags}"), STUB).build().compiled == set(STUB)


def test_an_nvvm_that_is_newer_than_ptxas(cuda, project, tmp_path):
    """A newer nvvm writes a later version into its PTX."""
    (tmp_path / "k.ptx").write_text(".version 99.0\n.target sm_80\n")
    said = run(
        f"{os.environ['CUDA_HOME']}/bin/ptxas", "-arch=sm_80", tmp_path / "k.ptx", fails=True, cwd=tmp_path
    ).stderr
    host = Checkout.at(project.configure(extension()).root).host
    assert '"cuda-toolkit[nvcc,nvvm,crt]==13.0.*"' in explain("k.cu failed:", said.splitlines(), host)[0]


def test_an_instruction_for_a_newer_target(cuda, project):
    files = {"k.cu": '__global__ void k() { asm volatile("cp.async.commit_group;"); }'}
    cure = 'cuda.archs = [">=8.0"]'
    assert cure in project.configure(extension(), files).fail("--archs", "7.5 8.0")
    assert project.configure(extension(more=cure), files).build("--archs", "7.5 8.0").manifest["extensions"][0][
        "archs"
    ] == ["8.0"]


def test_dispatch_on_a_tensors_type_is_explained_to_a_maintainer_and_rewritten_for_an_owner(cpu, project, tmp_path):
    source = """\
        #include <ATen/Dispatch.h>
        #include <ATen/core/Tensor.h>
        int width(const at::Tensor& t) { return AT_DISPATCH_FLOATING_TYPES(t.type(), "width", [&] { return 1; }); }
        """
    project.configure(extension(sources=["h.cpp"], more='backends = ["cpu"]'), {"h.cpp": source})
    assert "tensor.scalar_type()" in project.fail()
    checkout = Checkout.at(project.root)
    request = BuildRequest(
        project=checkout.pyproject.project,
        settings=checkout.settings,
        host=checkout.host,
        destination=tmp_path,
        files={"demo._C": "_C.so"},
        policy=OWNER,
    )
    assert build(request).binaries["demo._C"].is_file()
