"""Which dialect an extension gets, and what decides. No compiler runs."""

import pytest

from hipext._errors import HipextError
from hipext._plan.build_request import OWNER
from tests.support import extension

SHUFFLE = "__global__ void k(float* p) { *p = __shfl_down_sync(0xffffffff, *p, 16); }\n"
LIKE_GLM = "#if defined(__CUDACC__)\n#include <cuda.h>\n#elif defined(__HIP__)\n#include <hip/hip_runtime.h>\n#endif\n"
LIKE_EIGEN = """\
#ifdef __CUDACC__
#define LIB_CUDACC
#endif
#ifdef __CUDA_ARCH__
#define LIB_CUDA_ARCH __CUDA_ARCH__
#endif
#if defined(__HIPCC__) && !defined(LIB_NO_HIP)
#define LIB_HIPCC
#define LIB_ALIGNMENT 64
#endif
#ifdef LIB_HIPCC
#include <hip/hip_runtime.h>
#endif
#if defined(__NVCC__) && defined(__HIPCC__)
#error "which compiler is this?"
#endif
#if defined(LIB_CUDACC) || defined(LIB_CUDA_ARCH)
#error "this is not nvcc"
#endif
"""


@pytest.mark.parametrize(
    "source",
    [
        "",
        SHUFFLE + "int lanes(cudaDeviceProp& device) { return device.warpSize + C10_WARP_SIZE; }",
        "void f() { __shfl_sync(__activemask(), v, 0); __shfl_sync(0xffffffffUL, v, 0); __shfl_sync(~0ull, v, 0); }",
        SHUFFLE + "int plane = blockIdx.x % 64; uint64_t mask = 0; constexpr int kWarpTileSize = 64;",
        "#if CUDA_VERSION >= 9000\n" + SHUFFLE + "#else\nvoid f() { __shfl_down(v, 1); }\n#endif",
        '// Nobody has tried USE_ROCM.\nconst char* text = "USE_ROCM";\n#ifdef WITH_HIP\n#endif',
        "#ifdef __HIP_PLATFORM_HCC__\n#define WARP_SIZE 64\n#endif\n" + SHUFFLE,
        '#include "glm.h"\n#include "eigen.h"\n' + SHUFFLE,
        "#include <vendored.h>",
        "#include <cooperative_groups.h>\nint multi_grid_levels = a.wave_size;\n#if 0\n#if USE_ROCM\n#endif\n#endif",
        "#if defined(__CUDACC__) || defined(__HIPCC__)\n#define THREADS 64\n#endif\n" + SHUFFLE,
    ],
)
def test_what_nobody_has_ported_is_cuda(examine, source):
    files = {"glm.h": LIKE_GLM, "eigen.h": LIKE_EIGEN, "vendor/vendored.h": "#ifdef USE_ROCM\n#endif"}
    analysis, refused = examine(source, 'system-include-dirs = ["vendor"]', files, policy=OWNER)
    assert (analysis.dialect, analysis.warps, refused, analysis.notices, analysis.suspects) == (
        "cuda",
        "cuda",
        "",
        [],
        [],
    )


@pytest.mark.parametrize(
    ("source", "more", "reason"),
    [
        ("\n#ifndef USE_ROCM\n#endif", "", "k.cu:2 has `USE_ROCM`"),
        ('#include "port.h"', "", "port.h:1 has `__HIP_PLATFORM_AMD__`"),
        ("#if HIPEXT_ROCM\n#endif", "", "`HIPEXT_ROCM`"),
        ("#ifdef OPS_WITH_HIP\n#endif", 'defines = ["OPS_WITH_HIP"]', "`OPS_WITH_HIP`"),
        ("#include <hipext/wave.h>", "", "`hipext/wave.h`"),
        ("#include <hip/hip_runtime.h>", "", "`hip/hip_runtime.h`"),
        ("#ifdef __HIPCC__\n#define LANES 64\n#endif\n" + SHUFFLE, "", "k.cu:2"),
        ("#ifdef __gfx942__\n#endif", "", "`__gfx942__`"),
        ("void f() { v += __shfl_down(v, step); }", "", "`__shfl_down`"),
        ("constexpr int kWarpSize = 64;\nvoid f() { __shfl_sync(~0ull, v, 0); }", "", "`kWarpSize = 64`"),
        ("#include <vendored.h>", 'system-include-dirs = ["vendor"]', "vendor/vendored.h:1"),
        ("", 'device-sources = ["own.hip"]', "own.hip is a HIP source"),
        ("", 'rocm.flags = ["-O2"]', "flags for ROCm alone"),
        ("", 'rocm.defines = ["FAST"]', "defines for ROCm alone"),
        ("", '[[tool.hipext.overrides]]\nif.backend = "rocm"\ndefines = ["FAST"]', "defines for ROCm alone"),
        ("", "hipify = false", "hipify = false"),
        ("", 'defines = ["HIPEXT_NO_COMPAT"]', "HIPEXT_NO_COMPAT"),
        ("", 'rocm.warps = "native"', "native"),
        ("", 'rocm.dialect = "hip"', "rocm.dialect says so"),
    ],
)
def test_a_port_is_hip_and_the_reason_is_given(examine, source, more, reason):
    files = {"port.h": "#if defined(__HIP_PLATFORM_AMD__)\n#endif", "own.hip": "", "vendor/vendored.h": SHUFFLE}
    analysis, _ = examine(source, more, files)
    assert analysis.dialect == "hip" and reason in analysis.reason


def test_a_flag_that_the_manual_advises_makes_no_port(plan):
    table = extension(more='rocm.flags = ["--gpu-max-threads-per-block=512", "-fstrict-aliasing"]')
    assert plan(table, torch="rocm", gpus="gfx942")["extensions"][0]["dialect"]["name"] == "cuda"


def test_a_vendored_header_that_would_take_the_cpus_branch_is_refused(examine):
    header = "__device__ void count(int* p) {\n#ifdef __CUDA_ARCH__\natomicAdd(p, 1);\n#else\n++*p;\n#endif\n}\n"
    source, files = "#include <count.h>\n__global__ void k(int* p) { count(p); }", {"vendor/count.h": header}
    refused = examine(source, 'system-include-dirs = ["vendor"]', files)[1]
    assert "vendor/count.h:2:" in refused and "to include-dirs" in refused
    assert not examine(source, 'include-dirs = ["vendor"]', files)[1]


def test_the_setting_outranks_the_key_and_the_key_the_sources(examine):
    ported = "#ifdef USE_ROCM\n#endif"
    assert examine(ported, 'rocm.dialect = "cuda"')[0].dialect == "cuda"
    assert examine(ported, 'rocm.dialect = "cuda"', dialect="hip")[0].dialect == "hip"
    assert examine("", 'rocm.warps = "native"', dialect="cuda")[0].warps == "cuda"
    assert examine("", 'rocm.warps = "cuda"\nrocm.archs = ["gfx942", "gfx1100"]')[0].dialect == "cuda"


@pytest.mark.parametrize(("more", "cause"), [("hipify = false", "hipify = false"), ('rocm.warps = "native"', "native")])
def test_choices_that_exclude_each_other(examine, more, cause):
    with pytest.raises(HipextError, match=cause):
        examine("", f'rocm.dialect = "cuda"\n{more}')


def test_the_plan_gives_the_dialect(plan):
    report = plan(extension(), torch="rocm", gpus="gfx942", files={"k.cu": "\n\n#ifdef USE_ROCM\n#endif"})
    assert report["extensions"][0]["dialect"] == {"name": "hip", "reason": "k.cu:3 has `USE_ROCM`", "warps": "native"}
    assert plan(extension(), gpus="8.0")["extensions"][0]["dialect"] is None


def test_the_plan_says_that_a_port_would_lose_a_store(plan):
    source = (
        "#ifdef USE_ROCM\n#endif\n__global__ void k(int* p) { *p = 1;\n#if __CUDA_ARCH__ >= 700\np[1] = 2;\n#endif\n}"
    )
    notice = plan(extension(), torch="rocm", gpus="gfx942", files={"k.cu": source})["notices"][-1]
    assert "would stop" in notice and "k.cu:4:" in notice
