import pytest

from tests.support import REPOSITORY, extension


@pytest.fixture
def check(project, cli):
    def call(source, name="k.cu", *, is_ported=True):
        if is_ported and isinstance(source, str):
            source += "\n#ifdef USE_ROCM\n#endif\n"
        report = cli("check", project.write({name: source}).root / name)
        assert report["status"] == bool(report["findings"])
        return [(finding["line"], finding["rule"]) for finding in report["findings"]]

    return call


@pytest.mark.parametrize(
    ("line", "rule"),
    [
        ('asm volatile("wgmma.fence.sync.aligned;" ::: "memory");', "inline-ptx"),
        ("auto a = __clusterDim();", "nvidia-intrinsic"),
        ("#include <cuda/barrier>", "nvidia-header"),
        ('# include "cutlass/cutlass.h"', "nvidia-library"),
        ("if (__CUDA_ARCH__ >= 800) f();", "nvidia-macro"),
        ("#error no", "error-directive"),
        ("#include <THC/THC.h>", "removed-torch-header"),
        ("__shared__ float sums[1024 / warpSize];", "warp-size-constant"),
        ("float values[warpSize];", "warp-size-constant"),
        ("int lanes = __AMDGCN_WAVEFRONT_SIZE;", "wavefront-macro"),
        ("int lane = threadIdx.x & 0x1f;", "lane-32"),
        ("int warp = tid / 32;", "lane-32"),
        ("#define WARP_SIZE 32", "lane-32"),
        ("constexpr int kLaneMask = 0x1f;", "lane-32"),
        ("#if CUDA_VERSION >= 11000\n#endif", "cuda-version"),
        ("#ifdef __HIP_PLATFORM_HCC__\n#endif", "removed-platform-macro"),
        ("#if __CUDA_ARCH__ >= 800\n#endif", "cuda-arch-guard"),
        ("#ifdef __CUDA_ARCH__\n#endif", "cuda-arch-guard"),
    ],
)
def test_each_rule_and_its_silencer(check, line, rule):
    assert check(f"\n{line}\n") == [(2, rule)]
    assert check(f"// hipext: ignore[other, {rule}]\n{line}\n") == []
    assert check(line.replace("\n", f" // hipext: ignore[{rule}]\n", 1) + f" /* hipext: ignore[{rule}] */") == []
    assert check(f"int x; // hipext: ignore[{rule}]\n{line}") == [(2, rule)]


@pytest.mark.parametrize(
    "source",
    [
        "// __clusterDim(1); \\\n __clusterDim(2);\n/* #include <cuda/barrier> */",
        'const char* text = "__clusterDim \\" __clusterDim"; auto raw = R"x(" __clusterDim )" )x";',
        'asm volatile("" ::: "memory"); asm("v_add_f32 %0, %1, %2" : "=v"(a.x) : "v"(b.y));',
        "v = __shfl_sync(0xffffffffffffffffull, v, 0); int a = sums[threadIdx.x / warpSize]; return sums[warpSize];",
        '__device__ float load(int) __asm("llvm.amdgcn.raw.buffer.load.f32");',
        "int exponent = (bits >> 10) & 0x1f; int n = 1'000;",
        "#ifndef USE_ROCM\n#if __CUDA_ARCH__ > 700\n__clusterDim(1);\n#else\n__clusterDim(2);\n#endif\n#endif",
        "#if defined(__HIP_PLATFORM_AMD__) || SLOW\n#elif FAST\n__clusterDim(1);\n#else\n#error\n#endif",
        "#if !defined(USE_ROCM) && \\\n __CUDA_ARCH__ >= 800\n__clusterDim(1);\n#endif",
        "#if defined(__HIP__)\n#elif __CUDA_ARCH__ >= 900\n#endif",
        "v = __shfl_xor_sync(0xffffffff, v, 1); int lane = threadIdx.x & 31; __shared__ int s[warpSize];",
        "#include <cooperative_groups/reduce.h>\n#include <cuda/std/limits>\nint n = __dp4a(a, b, __vadd4(c, d));",
        '#include "cuda/mine.h"',
        "#ifdef USE_ROCM\n__device__ bool __clusterDim(void* p) { return false; }\n#endif\nbool b = __clusterDim(p);",
        "#if defined(__CUDA_ARCH__) && !defined(USE_ROCM)\n#define FAST\n#endif\n#ifdef FAST\n__clusterIdx();\n#endif",
        "#if defined(__HIP_PLATFORM_HCC__) || defined(__HIP_PLATFORM_AMD__)\n#endif",
        "#if HIPEXT_CUDA\n__clusterDim(1);\n#endif\n#if 0\n__clusterDim(1);\n#endif",
    ],
)
def test_what_is_no_finding(check, source):
    assert check(source) == []


@pytest.mark.parametrize(
    "source",
    [
        "__global__ void k(int* p) {\n#if __CUDA_ARCH__ >= 800 && CUDA_VERSION >= 11000\n*p = 1;\n#endif\n}",
        "__shared__ float sums[1024 / warpSize]; int lane = threadIdx.x & 31, n = C10_WARP_SIZE + __CUDA_ARCH__;",
        "#if __CUDA_ARCH__ >= 900\n#include <cuda/barrier>\n#endif",
        "__global__ void k(int* p) {\n#if __CUDA_ARCH__ >= 800\n*p = __clusterDim();\n#else\n*p = 1;\n#endif\n}",
    ],
)
def test_what_the_cuda_dialect_cures_is_no_finding(check, source):
    assert check(source, is_ported=False) == []


def test_a_fallback_that_does_nothing_is_no_cure(check):
    source = "__global__ void k(int* p) {\n#if __CUDA_ARCH__ >= 800\n*p = __clusterDim();\n#endif\n}"
    assert check(source, is_ported=False) == [(3, "nvidia-intrinsic")]


def test_the_cure_for_unported_code_keeps_its_dialect(project, cli):
    mma = '__global__ void k(int* x) { asm("ldmatrix.sync.aligned.m8n8.x1.b16 {%0}, [%1];" : "=r"(*x) : "l"(x)); }\n'
    smid = '__global__ void s(int* x) { asm("mov.u32 %0, %%smid;" : "=r"(*x)); }\n'
    [finding] = cli("check", project.configure(extension(), {"k.cu": mma + smid}).root)["findings"]
    assert "%smid" in finding["reason"] and 'rocm.dialect = "cuda"' in finding["cure"]
    project.configure(extension(more='rocm.dialect = "cuda"'), {"k.cu": f"{mma}#ifndef USE_ROCM\n{smid}#endif\n"})
    assert cli("check", project.root)["findings"] == []


def test_warp_size_is_followed_through_macros(check):
    source = "#define LANES warpSize\n#define WARPS (1024 / LANES)\n__shared__ float sums[WARPS];"
    assert check(source) == [(3, "warp-size-constant")]


def test_branches_that_rocm_may_take(check):
    source = "#if FEATURE\n__clusterIdx();\n#endif\n#ifndef USE_ROCM\n#else\n__clusterIdx();\n#endif\n"
    source += "char c = '\"'; __clusterIdx();"
    assert check(source) == [(line, "nvidia-intrinsic") for line in (2, 6, 8)]


@pytest.mark.parametrize(
    ("source", "is_idle"),
    [
        ("__global__ void k(int* p) {\n#if __CUDA_ARCH__ >= 800\n*p = 1;\n#endif\n}", True),
        ("__global__ void k(int* p) {\n#if __CUDA_ARCH__ >= 800\n*p = 1;\n#else\nassert(false);\n#endif\n}", True),
        ("__global__ void k(int* p) {\n#if __CUDA_ARCH__ < 800\nreturn;\n#endif\n*p = 1; }", True),
        ("__global__ void k(int* p) { int i = f(); if (i > 3) return;\n#ifdef __CUDA_ARCH__\np[i]++;\n#endif\n}", True),
        ("__device__ int f(int a) { int r;\n#if __CUDA_ARCH__ >= 800\nr = g(a);\n#endif\nreturn r; }", True),
        ("__device__ int f(int a) {\n#if __CUDA_ARCH__ >= 800\nreturn g(a);\n#else\nreturn 0;\n#endif\n}", True),
        ("__device__ void f(int* p) {\n#ifdef __CUDA_ARCH__\natomicAdd(p, 1);\n#else\n++*p;\n#endif\n}", True),
        ("#if __CUDA_ARCH__ >= 800\n__global__ void k() { f(); }\n#else\n__global__ void k() {}\n#endif", True),
        ("#if __CUDA_ARCH__ > 1\n#define NEW\n#endif\n__global__ void k() {\n#ifdef NEW\nf();\n#endif\n}", True),
        ("__global__ void k(int* p) { *p = 1;\n#if __CUDA_ARCH__ >= 700\natomicAdd(p + 1, 2);\n#endif\n}", True),
        ('__global__ void k(int* p) { int c = 0;\n#if __CUDA_ARCH__ > 1\nasm("a" : "+r"(c));\n#endif\n*p = c; }', True),
        ("__global__ void k(int* p) { int c = 0;\n#if __CUDA_ARCH__ > 1\nf(c);\n#else\n#endif\n*p = c; }", True),
        ("__global__ void k() { f();\n#if __CUDA_ARCH__ >= 700\n__syncwarp();\n#endif\n}", False),
        ("__global__ void k() {\n#if __CUDA_ARCH__ > 1\nf();\n#endif\n#if __CUDA_ARCH__ < 2\ng();\n#endif\n}", False),
        ("__global__ void k() {\n#if __CUDA_ARCH__ > 1\nif (a) { f(); } else\n#endif\n{ g(); } }", False),
        ("__global__ void k() {\n#if __CUDA_ARCH__ > 1\nif (a) { f(); return; }\n#endif\ng(); }", False),
        ("__global__ void k() {\n#if __CUDA_ARCH__ > 1\nf();\n#endif\n#ifdef USE_ROCM\ng();\n#endif\n}", False),
        ("__global__ void k() { f();\n#if __CUDA_ARCH__ > 1\n__syncthreads(); prefetch(p);\n#endif\n}", False),
        ("__global__ void k() { f();\n#if __CUDA_ARCH__ > 1\nc = g(); __syncwarp();\n#endif\n}", True),
        ("__global__ void k() { f();\n#if __CUDA_ARCH__ > 1\nif (a) return; c = g();\n#endif\n}", True),
        ("__global__ void k() { f();\n#if __CUDA_ARCH__ > 1\nc = g();\n#else\n(void)c;\n#endif\n}", True),
        ("__global__ void k(int* p) { f();\n#if __CUDA_ARCH__ > 1\n__syncthreads();\n#endif\ng(); }", True),
        ("__global__ void k(int* p) { f();\n#if __CUDA_ARCH__ > 1\nthis_thread_block().sync();\n#endif\ng(); }", True),
        ("__global__ void k(int* p) { f();\n#if __CUDA_ARCH__ > 1\ntile.sync();\n#endif\ng(); }", False),
        ("__global__ void k(int* p) { f();\n#if __CUDA_ARCH__ > 1\n*p = 1;\n#else\nreturn;\n#endif\n}", True),
        ("__global__ void k(int* p) { f();\n#if __CUDA_ARCH__ > 1\n*p = 1;\n#else\nUNUSED(p);\n#endif\n}", True),
        ("__global__ void k(int* p) { f();\n#if __CUDA_ARCH__ > 1\nif (a) { *p = 1; return; }\n#endif\n}", True),
        ("__global__ void k(int* p) { f();\n#if __CUDA_ARCH__ > 1\n*p = prefetched[1];\n#endif\n}", True),
        ("__global__ void k(int* p) { f();\n#if __CUDA_ARCH__ > 1\nif (a) { g(); continue; }\n#endif\nh(); }", False),
        ("__global__ void k(int* p) { f();\n#if __CUDA_ARCH__ > 1\nCHECK_INDEX(i < n);\n#endif\n}", False),
        ('__global__ void k(int* p) { f();\n#if __CUDA_ARCH__ > 1\nasm("trap;");\n#endif\n}', False),
        ("__global__ void k(int* p) { f();\n#if __CUDA_ARCH__ < 2\nreturn;\n#endif\ng(); }", True),
        ("#if __CUDA_ARCH__ > 1\n#define ADD(p) atomicAdd(p, 1)\n#else\n#define ADD(p)\n#endif\n", True),
        (
            "#if __CUDA_ARCH__ > 1\n#define WAIT() __syncthreads()\n#else\n#define WAIT() do {} while (0)\n#endif\n",
            True,
        ),
        ("#if __CUDA_ARCH__ > 1\n#define BOUNDS(n) __launch_bounds__(n)\n#else\n#define BOUNDS(n)\n#endif\n", False),
        (
            "#if __CUDA_ARCH__ > 1\n__device__ void f(int* p) { *p = 1; }\n#else\n__device__ void f(int*) {}\n#endif\n",
            True,
        ),
        ("#if __CUDA_ARCH__ > 1\n__device__ void f() { prefetch(p); }\n#else\n__device__ void f() {}\n#endif\n", False),
        (
            "__global__ void k() { switch (a) {\n#if __CUDA_ARCH__ > 1\ncase 1: g(); break;\n#endif\ncase 2: h(); } }",
            True,
        ),
        ("__global__ void k() { f();\n#if __CUDA_ARCH__ > 1\nCHECK_AND_STORE(p->x);\n#endif\n}", True),
        ("void host() { f();\n#if CUDA_VERSION >= 11000\nconfig->count = 1;\n#endif\n}", False),
        ("void host() { f();\n#if CUDA_VERSION >= 11000\nallow_tf32();\n#endif\n}", False),
        ("__global__ void k(int* p) {\n#if __CUDA_ARCH__ >= 800\n*p = f();\n#else\n*p = g();\n#endif\n}", False),
        ("__device__ int f(int* p) {\n#if __CUDA_ARCH__ >= 350\nreturn __ldg(p);\n#else\nreturn *p;\n#endif\n}", False),
        ("__device__ int f() {\n#if __CUDA_ARCH__ >= 800\nreturn 4;\n#else\nreturn 2;\n#endif\n}", False),
        ("__device__ int f(int a) {\n#if __CUDA_ARCH__ >= 800\nreturn g(a);\n#else\nreturn h(a);\n#endif\n}", False),
        ("__global__ void k() {\n#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 800\nreturn;\n#endif\nf(); }", False),
        ('__device__ void f() {\n#if __CUDA_ARCH__ >= 900\nasm("griddepcontrol.wait;");\n#endif\n}', False),
        ("__global__ void k() {\n#if __CUDA_ARCH__ >= 800 && !defined(USE_ROCM)\nf();\n#endif\n}", False),
    ],
)
def test_functions_that_rocm_leaves_idle(check, source, is_idle):
    assert ("idle-on-rocm" in [rule for _, rule in check(source)]) == is_idle


def test_lane_findings_follow_the_model(project, cli):
    source = "int lane = threadIdx.x & 31;\nv = __shfl_sync(~0u, v, 0);\nn = __popc(__ballot(x));\n"

    def rules(more, extra=""):
        project.configure(extension(more=more), {"k.cu": source + extra})
        return [finding["rule"] for finding in cli("check", project.root)["findings"]]

    assert rules("") == rules('rocm.warps = "native"\nrocm.archs = ["rdna3"]') == []
    assert rules('rocm.warps = "native"') == ["lane-32", "shuffle-mask", "ballot-32"]
    assert rules('rocm.dialect = "hip"', "int n = C10_WARP_SIZE;")[-1] == "mixed-warps"


def test_headers_are_followed_only_where_rocm_includes_them(project, cli):
    source = '#include "config.h"\n#if HAS_PTX\n#include "ptx.h"\n#endif\n#include "cuda/mine"\n'
    config = "#ifndef C_H\n#define C_H\n#ifdef USE_ROCM\n#define HAS_PTX 0\n#else\n#define HAS_PTX 1\n#endif\n#endif"
    project.write({"k.cu": source, "config.h": config, "ptx.h": "#include <cuda/barrier>", "cuda/mine": ""})
    assert cli("check", project.root)["findings"] == []


def test_a_heavy_header_is_slow_only_in_a_device_file_without_lean_headers(project, cli):
    def statuses(more, files):
        project.configure(extension(more=more), files)
        return [cli("check", project.root, *words)["status"] for words in ([], ["--fail-on", "error"])]

    heavy = "#include <torch/extension.h>\n"
    assert statuses("lean-headers = false", {"k.cu": "", "bindings.cpp": heavy}) == [0, 0]
    assert statuses("", {"k.cu": heavy}) == [0, 0]
    assert statuses("lean-headers = false", {"k.cu": heavy}) == [1, 0]
    assert statuses("lean-headers = false", {"k.cu": f"// hipext: ignore[heavy-header]\n{heavy}"}) == [0, 0]
    assert statuses("", {"k.cu": "#include <cuda/barrier>"}) == [1, 1]


@pytest.mark.any_rocm
def test_the_compiler_has_the_last_word(rocm, project, cli, monkeypatch):
    monkeypatch.chdir(project.root)
    project.write({"k.cu": "#if NEVER\n#include <cuda/barrier>\n#endif\n"})
    assert cli("check", "k.cu")["findings"] and not cli("check", "k.cu", "--compile")["findings"]
    project.write({"k.cu": "\n__global__ void k() { __pm0(); }"})
    [finding] = cli("check", "k.cu", "--compile")["findings"]
    assert (finding["file"], finding["line"], finding["rule"]) == ("k.cu", 2, "compiler")
    monkeypatch.setenv("CXXFLAGS", "--no-such-option")
    project.write({"host.cpp": "#include <cuda/barrier>\n"})
    assert "cannot compile a few lines" in cli("check", "host.cpp", "--compile")["error"]


def test_a_file_as_windows_saves_it(check):
    assert check(b"\xef\xbb\xbf#include <cuda/barrier>\r\n// caf\xe9\r\n__clusterDim(1);\r\n") == [
        (1, "nvidia-header"),
        (3, "nvidia-intrinsic"),
    ]


def test_a_project_is_checked_as_it_is_built(project, cli, monkeypatch):
    table = extension(more='system-include-dirs = ["vendor"]\ncuda.sources = ["fast.cu"]\nlean-headers = false')
    files = {
        "k.cu": '#include "a.h"\n#include <v.h>',
        "a.h": "#include <cuda/barrier>",
        "vendor/v.h": "#include <cuda/barrier>",
    }
    project.configure(table, files | {"fast.cu": "#include <cuda/barrier>\n#include <torch/all.h>"})
    monkeypatch.chdir(project.root)
    findings = cli("check")["findings"]
    assert [(one["file"], one["line"], one["kind"]) for one in findings] == [
        ("a.h", 1, "compile"),
        ("fast.cu", 2, "speed"),
    ]
    assert all(one["reason"] and one["cure"] for one in findings)
    assert "does not exist" in cli("check", "absent")["error"]


@pytest.mark.parametrize("folder", ["example_pkg", "templates/project", "hipext/include"])
def test_our_own_sources_are_clean(cli, folder):
    assert cli("check", REPOSITORY / folder)["findings"] == []
