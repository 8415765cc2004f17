"""Which warp model a ported extension gets, and what stops its build. No compiler runs."""

from functools import partial

import pytest

from hipext._plan.build_request import OWNER
from tests.support import lines_run

SHUFFLE = "__global__ void k(float* p) { *p = __shfl_down_sync(0xffffffff, *p, 16); }\n"
MASKLESS = "__global__ void m(float* p) { *p = __shfl_down(*p, 1); }\n"
PROPERTY = "int lanes(cudaDeviceProp& device) { return device.warpSize; }\n"
IDLE = "__global__ void k(float* p) {\n  int i = threadIdx.x;\n#if __CUDA_ARCH__ >= 800\n  p[i] = 1;\n#endif\n}\n"
PTX = 'asm volatile("wgmma.fence.sync.aligned;");'


@pytest.fixture
def examine(examine):
    return partial(examine, dialect="hip")


def warp_macros(analysis):
    return [macro for macro in analysis.macros if "WARP" in macro]


@pytest.mark.parametrize(
    "source",
    [
        SHUFFLE,
        "#define ALL 0xFFFFFFFFu\nvoid f() { __syncwarp(ALL); }",
        "#define ALL 0xffffffffUL\nvoid f() { __shfl_sync(ALL, v, 0); }",
        "int plane = blockIdx.x % 64;\n" + SHUFFLE,
        "void f(const unsigned mask) { __any_sync(mask, 1); }",
        "void f() { uint32_t m = 15 << lane; __shfl_xor_sync(m, s, 1); }",
        "void f() { __shfl_xor_sync(uint32_t(-1), s, 1); }",
        "#define UP(m, v) __shfl_up_sync(m, v, 1)\nvoid f() { UP(~0u, s); }",
        "void f() { unsigned m = __activemask(); }",
        "void f() { n = __popc(__ballot(x)); }",
        MASKLESS + "int lane() { return threadIdx.x & 31; }",
        MASKLESS + "void go() { dim3 threads(32, 8); }",
        MASKLESS + "constexpr int kWarpSize = 32;",
        "void f() { for (int step = 16; step; step /= 2) v += __shfl_xor(v, step); }",
        "#ifdef USE_ROCM\n#define TILE 64\n#else\n#define TILE (big ? 64 : 32)\n#endif\n" + SHUFFLE,
        "#ifndef USE_ROCM\nint n = C10_WARP_SIZE;\n#endif\n" + SHUFFLE,
    ],
)
def test_evidence_of_32_lanes(examine, source):
    analysis, refused = examine(source)
    assert (analysis.warps, refused, analysis.notices) == ("cuda", "", [])
    assert "HIPEXT_WARP_SIZE=32" in analysis.macros


@pytest.mark.parametrize(
    "source",
    [
        MASKLESS,
        MASKLESS + PROPERTY,
        "int lane() { return threadIdx.x & 31; }",
        "void f() { auto m = __activemask(); __shfl_sync(m, v, 0); }",
        "void f() { __shfl_sync(~0ull, v, 0); unsigned long long m = __ballot(1); }",
        "#ifndef USE_ROCM\n" + SHUFFLE + "#else\n" + MASKLESS + "#endif",
        MASKLESS + "int lane() { return threadIdx.x & 31; }  // hipext: ignore[lane-32]",
    ],
)
def test_no_such_evidence(examine, source):
    analysis, refused = examine(source, policy=OWNER)
    assert (analysis.warps, refused, analysis.notices, warp_macros(analysis)) == ("native", "", [], [])


@pytest.mark.parametrize(
    "line",
    [
        PROPERTY,
        "int n = C10_WARP_SIZE;",
        "int n = at::cuda::warp_size();",
        "#ifdef __gfx942__\n#endif",
        "#include <hipext/wave.h>",
        "#ifdef USE_ROCM\nconstexpr int n = 64;\n#endif",
        "void f() { __ballot_sync(0xffffffffffffffff, 1); }",
        "void f() { WARP_SHFL_DOWN(v, 1); }",
        "void f() { __shfl_xor(v, 32); }",
        "#include <vendored.h>",
    ],
)
def test_evidence_of_both_is_refused_on_64_lanes_alone(examine, line):
    setup = (SHUFFLE + line, 'system-include-dirs = ["vendor"]', {"vendor/vendored.h": MASKLESS})
    refused = examine(*setup)[1]
    assert "64 lanes on gfx942," in refused and "k.cu:1: `0xffffffff`" in refused and "rocm.warps" in refused
    assert len(refused.splitlines()) == 4
    assert examine(*setup, archs="gfx1100")[1] == ""


def test_a_choice_ends_the_conflict(examine):
    analysis, refused = examine(SHUFFLE + PROPERTY, 'rocm.warps = "cuda"')
    assert (analysis.warps, refused) == ("cuda", "") and "k.cu:2 still follows the real wave" in analysis.notices[0]
    assert examine(SHUFFLE + PROPERTY, 'rocm.warps = "native"', warps="cuda", policy=OWNER)[0].warps == "cuda"


def test_a_lane_of_32_beside_the_real_wave_is_refused(examine):
    assert "rocm.warps" in examine(MASKLESS + PROPERTY + "int lane() { return threadIdx.x % 32; }")[1]


@pytest.mark.parametrize(("archs", "size"), [("gfx942", 64), ("gfx1100 gfx1201", 32), ("gfx942 gfx1100", None)])
def test_one_size_is_a_constant(examine, archs, size):
    assert warp_macros(examine(MASKLESS, archs=archs)[0]) == ([f"HIPEXT_WARP_SIZE={size}"] if size else [])


def test_32_lanes_under_native_warps_stop_an_owner_and_warn_a_maintainer(examine):
    source = MASKLESS + "int lane() { return threadIdx.x % 32; }"
    analysis, refused = examine(source, warps="native")
    assert not refused and "[lane-32]" in analysis.notices[0]
    refused = examine(source, policy=OWNER, warps="native")[1]
    assert "assumes 32 lanes" in refused and "rocm.warps" not in refused and "HIPEXT_ALLOW_UNPORTABLE=1" in refused
    assert not examine(source, policy=OWNER, allow_unportable="1", warps="native")[1]


@pytest.mark.parametrize(
    "source",
    [IDLE, "#ifdef __CUDA_ARCH__\n#define ADD(p) \\\n atomicAdd(p, 1)\n#else\n#define ADD(p) ++*p\n#endif\n"],
)
def test_idle_code_stops_a_maintainer_too(examine, source):
    assert "[idle-on-rocm]" in examine(source)[1]
    assert not examine(source, allow_unportable="1")[1]


def test_a_condition_that_leaves_no_work_undone_gets_no_notice(examine):
    source = "#if __CUDA_ARCH__ < 600 || CUDA_VERSION < 8000 || defined(__HIP_PLATFORM_HCC__)\nint old;\n#endif\n"
    analysis, refused = examine(source, policy=OWNER)
    assert (refused, analysis.notices) == ("", [])


@pytest.mark.parametrize(
    ("source", "stops_a_maintainer", "stops_an_owner"),
    [
        (f"__global__ void k(float* p) {{ {PTX} }}", True, True),
        ("#include <cutlass/cutlass.h>", True, True),
        (f"template <int> __device__ void f(float* p) {{ {PTX} }}\nvoid g() {{ f<1>(0); }}", False, False),
        (f"template <int> __device__ void unused(float* p) {{ {PTX} }}", False, False),
        (f"#if MAYBE\n__global__ void k(float* p) {{ {PTX} }}\n#endif", False, False),
    ],
)
def test_what_is_not_translated_is_refused_only_where_it_is_compiled(
    examine, source, stops_a_maintainer, stops_an_owner
):
    assert ("k.cu:1:" in examine(source)[1]) == stops_a_maintainer
    assert ("k.cu:1:" in examine(source, policy=OWNER)[1]) == stops_an_owner


def test_an_idle_function_that_nothing_calls_stops_nobody(examine):
    assert not examine(IDLE.replace("__global__", "__device__"), policy=OWNER)[1]


def test_static_is_dropped_only_after_a_declaration(examine):
    declaration, definition = "template <int> int f();\n", "template <int> static int f() { return 1; }\n"
    assert examine('#include "f.h"\n' + definition, files={"f.h": declaration})[0].declared_templates == ["f"]
    assert examine(definition + declaration)[0].declared_templates == []


def test_a_host_file_that_counts_on_cublas_for_bf16(examine):
    def lacks(source, **options):
        return examine("", 'rocm.sources = ["h.cpp"]', {"h.cpp": source}, **options)[0].host_lacks_bf16

    source = "#include <cublas_v2.h>\n__nv_bfloat16 one;"
    assert lacks(source, policy=OWNER)
    assert not lacks(source) and not lacks(f"#include <cuda_bf16.h>\n{source}", policy=OWNER)


@pytest.mark.parametrize("layout", ["{}", "#if __CUDA_ARCH__ >= 800\n{}#else\n#endif\n"])
def test_the_analysis_grows_with_the_functions_and_no_faster(examine, layout):
    def work(size):
        source = layout.format("".join(IDLE.replace(" k(", f" k{n}(") for n in range(size)))
        return lines_run(lambda: examine(source))

    work(1)  # Imports, and compiling patterns.
    fixed = work(1)
    assert work(400) - fixed < 5 * (work(100) - fixed)
