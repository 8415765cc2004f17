"""Real builds in the two dialects. Their host code runs, on a fake of the runtime."""

import os
import sys
from pathlib import Path

import pytest

from hipext._cli import main
from tests.portability.test_dialects import LIKE_EIGEN, LIKE_GLM
from tests.support import executable, extension, run, runtime_path

QUESTIONS = """\
#include <cuda_runtime.h>
#include <cstdio>
__device__ inline void with_ptx(int& x) { asm("add.s32 %0, %0, 1;" : "+r"(x)); }
namespace at::cuda {
cudaDeviceProp* getCurrentDeviceProperties();
int warp_size();
}
using at::cuda::warp_size;
#define C10_WARP_SIZE at::cuda::warp_size()
static void ask() {
  cudaDeviceProp own;
  int major, lanes;
  cudaGetDeviceProperties(&own, 0);
  cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, 0);
  cudaDeviceGetAttribute(&lanes, cudaDevAttrWarpSize, 0);
  const cudaDeviceProp* torchs = at::cuda::getCurrentDeviceProperties();
  printf("%d.%d %d %d.%d, ", own.major, own.minor, major, torchs->major, torchs->minor);
  printf("%d %d %d %d %d, ", own.warpSize, lanes, torchs->warpSize, warp_size(), C10_WARP_SIZE);
  printf("%d %zu, %d\\n", torchs->multiProcessorCount, own.sharedMemPerBlock, CUDART_VERSION);
}
"""
LAUNCHES = """\
#include <cstdio>
#include <exception>
#include "questions.h"
#include "glm.h"
#include "eigen.h"
#if (defined(__CUDACC__) || defined(__HIPCC__)) && defined(__CUDA_ARCH__)
#define IS_FOR_THE_GPU
#endif
#if defined(__CUDA_ARCH__) != defined(IS_FOR_THE_GPU)
#error "a condition that takes either compiler hears of the GPU"
#endif
namespace {
template <int> __global__ void tiled(float* x) { *x = 1; }
}
__global__ void hopper(float* x) {
#if __CUDA_ARCH__ >= 900
  *x = 1;
#endif
}
template <bool does_anything> __global__ void perhaps(float* x) { if constexpr (does_anything) *x = 1; }
extern "C" int launches_so_far();
template <class Launch> void attempt(Launch launch) {
  const int before = launches_so_far();
  try {
    launch();
    printf("%d launched", launches_so_far() - before);
  } catch (const std::exception& error) {
    printf("%s", error.what());
  }
  puts(cudaGetLastError() ? " (error)" : "");
}
extern "C" void device_file() {
  ask();
  attempt([] { tiled<1><<<4, 256, 65536>>>(nullptr); });
  attempt([] { tiled<1><<<0, 256>>>(nullptr); });
  attempt([] { tiled<2><<<1, 256, 96 * 1024>>>(nullptr); });
  attempt([] { tiled<1><<<1 << 22, 1024>>>(nullptr); });
  attempt([] { hopper<<<1, 1>>>(nullptr); });
  attempt([] { perhaps<false><<<1, 1>>>(nullptr); });
}
extern "C" void much_shared_memory() {
  stderr = stdout;
  for (int bytes : {65536, 96 * 1024, 80 * 1024}) {
    attempt([=] { cudaFuncSetAttribute(tiled<1>, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes); });
  }
}
"""
HOST_FILE = '#include "questions.h"\nextern "C" void host_file() { ask(); }\n'
C_FILE = """\
#include <cuda_runtime_api.h>
#include <stdio.h>
void c_file(void) {
  int lanes;
  if (!cudaDeviceGetAttribute(&lanes, cudaDevAttrWarpSize, 0)) printf("%d\\n", lanes);
}
"""
AS_AN_A100 = "8.0 8 8.0, 32 32 32 32 32, 304 65536, 12040"


@pytest.fixture
def call(tmp_path):
    def lines(library, *functions):
        root, runtime = os.environ["ROCM_HOME"], tmp_path / "runtime.so"
        if not runtime.exists():
            flags = ["-shared", "-fPIC", "-D__HIP_PLATFORM_AMD__", f"-I{root}/include"]
            run("g++", *flags, Path(__file__).with_name("fake_runtime.cpp"), "-o", runtime)
        code = "import ctypes, sys\nfor name in sys.argv[2:]: ctypes.CDLL(sys.argv[1], 1)[name]()"
        variables = {"LD_PRELOAD": runtime, **runtime_path()}
        return run(sys.executable, "-S", "-c", code, library, *functions, **variables).stdout.splitlines()

    return lines


@pytest.mark.wide("old_rocm")
def test_the_answers_and_the_launches(each_rocm, project, call, capsys):
    table = extension(sources=["k.cu", "h.cpp", "c.c"], more="allow-undefined-symbols = true")
    table += extension("demo._ported", ["p.cpp"], "allow-undefined-symbols = true")
    files = {"k.cu": LAUNCHES, "c.c": C_FILE, "h.cpp": HOST_FILE, "p.cpp": f"#ifdef USE_ROCM\n{HOST_FILE}#endif\n"}
    project.configure(table, files | {"questions.h": QUESTIONS, "glm.h": LIKE_GLM, "eigen.h": LIKE_EIGEN})
    wheel = project.build()
    assert "demo._C: the cuda dialect, since nothing" in wheel.log and "notice" not in wheel.log
    assert [(one["dialect"], one.get("capability")) for one in wheel.manifest["extensions"]] == [
        ("cuda", "8.0"),
        ("hip", None),
    ]
    with pytest.raises(SystemExit):
        main(["inspect", str(wheel.path)])
    said = capsys.readouterr().out
    assert "demo._C was compiled in the cuda dialect, as for an NVIDIA GPU of 8.0\n" in said
    assert "demo._ported was compiled in the hip dialect\n" in said
    folder = wheel.unpack() / "demo"
    assert call(next(folder.glob("_ported*")), "host_file")[0].startswith("9.4 9 9.4, 64 64 64 64 64, 304 65536, ")
    host, device, fits, no_grid, too_much, too_many, hopper, meant = call(
        next(folder.glob("_C*")), "host_file", "device_file"
    )
    assert call(next(folder.glob("_C*")), "c_file") == ["32"]
    assert call(next(folder.glob("_C*")), "much_shared_memory") == [
        "0 launched",
        "hipext: a kernel asks for 98304 bytes of shared memory, and this GPU allows a block 65536.",
        *["0 launched (error)"] * 2,
    ]
    assert host == device == AS_AN_A100
    assert (fits, no_grid, meant) == ("1 launched", "0 launched (error)", "1 launched")
    assert "tiled<2>(float*) was not launched" in too_much and too_much.endswith("allows a block 65536.")
    assert "tiled<1>" in too_many and "4194304 blocks of 1024" in too_many and "4294967295" in too_many
    assert hopper.startswith("the kernel hopper(float*) was not launched: it has code only for a newer NVIDIA GPU")
    assert "nothing to compile" in project.build().log


FALLS_BACK = """\
#include "questions.h"
__global__ void k(float* x) {
#if __CUDA_ARCH__ >= 800
  *x = only_nvidia_has_this(*x);
#else
  *x = 2;
#endif
}
"""


@pytest.mark.any_rocm
def test_what_does_not_compile_for_8_0_is_compiled_for_7_0(rocm, project, call):
    table = extension(sources=["k.cu", "h.cpp"], more="allow-undefined-symbols = true")
    wheel = project.configure(table, {"k.cu": FALLS_BACK, "h.cpp": HOST_FILE, "questions.h": QUESTIONS}).build()
    assert "compiled as for compute capability 7.0 and CUDA 12.4" in wheel.log and "k.cu:4:" in wheel.log
    assert call(next(wheel.unpack().rglob("_C*")), "host_file") == ["7.0 7 7.0, 32 32 32 32 32, 304 65536, 12040"]
    assert "nothing to compile" in project.build().log
    project.edit("k.cu", "*x = 2;", "*x = nor_this;")
    assert "k.cu:4:" in project.fail()
    project.edit("k.cu", "only_nvidia_has_this", "expf")
    project.edit("k.cu", "nor_this", "2")
    assert project.build().manifest["extensions"][0]["capability"] == "8.0"


@pytest.mark.any_rocm
def test_a_killed_compiler_is_no_reason_to_fall_back(rocm, project, tmp_path):
    project.configure(extension(), {"k.cu": FALLS_BACK.replace("only_nvidia_has_this", "expf"), "questions.h": ""})
    launcher = executable(tmp_path / "killed", 'echo "clang++: error: unable to execute command: Killed" >&2; exit 1')
    assert "The compiler was killed" in project.fail("--launcher", launcher)
    assert project.build().manifest["extensions"][0]["capability"] == "8.0"


@pytest.mark.any_rocm
def test_what_only_a_newer_toolkit_has_is_left_for_its_other_branch(rocm, project):
    source = """\
        #if CUDART_VERSION >= 11080
        int attribute = cudaLaunchAttributeProgrammaticStreamSerialization;
        #endif
        extern "C" int answer() { return CUDART_VERSION; }
        """
    wheel = project.configure(extension(), {"k.cu": source}).build()
    assert wheel.answer == 11000 and "compiled as for compute capability 8.0 and CUDA 11.0" in wheel.log


@pytest.mark.any_rocm
def test_a_fallback_that_loses_a_result_is_refused(rocm, project):
    loses = "__global__ void sum(int* x) {\n  x[1] = 1;\n#if __CUDA_ARCH__ >= 800\n  atomicAdd(x, 2);\n#endif\n}\n"
    files = {"k.cu": FALLS_BACK, "questions.h": "", "sum.cu": loses}
    message = project.configure(extension(sources=["*.cu"]), files).fail()
    assert "sum.cu:3:" in message and "`sum` builds and leaves its work undone" in message


# The text does not show that the macro stores anything, so only the code object can tell.
EMPTY_TWIN = """\
#define IS_NEW (__CUDA_ARCH__ >= 800)
#if IS_NEW
__device__ void work(float* x) { *x = %s(*x); }
#define WORK(x) work(x)
#else
#define WORK(x)
#endif
template <class T> __global__ void scale(T* x) { WORK(x); }
template __global__ void scale(float*);
__global__ void meant_to_be_empty() {}
"""


@pytest.mark.any_rocm
@pytest.mark.parametrize(
    ("function", "dialect", "gpu"),
    [("expf", "hip", "ROCm"), ("only_nvidia_has_this", "cuda", "compute capability 7.0 and CUDA 12.4")],
)
def test_a_kernel_that_comes_out_empty_is_refused(rocm, project, function, dialect, gpu):
    project.configure(extension(more=f'rocm.dialect = "{dialect}"'), {"k.cu": EMPTY_TWIN % function})
    message = project.fail()
    assert "`scale` would compute nothing" in message and f"no code for {gpu}." in message
    assert "meant_to_be_empty" not in message
    assert "`scale`" in project.fail()
    assert project.build("--allow-unportable").manifest["extensions"][0]["dialect"] == dialect


@pytest.mark.any_rocm
def test_host_code_of_a_device_file_may_lack_its_return(rocm, project):
    source = """\
        static int calls;
        __attribute__((noinline)) static int launch(int count) { for (int i = 0; i < count; ++i) ++calls; }
        extern "C" int answer() { volatile int count = 3; launch(count); return calls; }
        """
    assert project.configure(extension(), {"k.cu": source}).build().answer == 3


@pytest.mark.any_rocm
def test_a_helper_of_torchs_that_needs_the_real_wave_is_refused_at_its_line(rocm, project):
    source = "namespace at::native { int num_threads(); }\nint threads = at::native::num_threads();"
    message = project.configure(extension(), {"k.cu": source}).fail()
    assert "k.cu:2:" in message and "takes a warp for a whole wave" in message
