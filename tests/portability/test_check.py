import pytest

from tests.support import REPOSITORY, extension


@pytest.fixture
def check(project, cli):
    def call(source, name="k.cu"):
        report = cli("check", project.write({name: source}).root / name)
        assert report["status"] == bool(report["findings"])
        return [(finding["line"], finding["rule"]) for finding in report["findings"]]

    return call


@pytest.mark.parametrize(
    ("line", "rule"),
    [
        ('asm volatile("ld.global.f32 %0, [%1];" : "=f"(x) : "l"(p));', "inline-ptx"),
        ('asm("mov.u32 %0, %%laneid;" : "=r"(x));', "inline-ptx"),
        ("auto a = __cvta_generic_to_shared(p);", "nvidia-intrinsic"),
        ("using namespace nvcuda;", "nvidia-intrinsic"),
        ("#include <mma.h>", "nvidia-header"),
        ("#include <cuda/pipeline>", "nvidia-header"),
        ('# include "cutlass/cutlass.h"', "nvidia-library"),
        ("v = __shfl_xor_sync(0xffffffff, v, 1);", "shuffle-mask"),
        ("const unsigned ALL = 0xFFFFFFFFu; v = __shfl_sync(ALL, v, 0);", "shuffle-mask"),
        ("__shared__ float sums[1024 / warpSize];", "warp-size-constant"),
        ("float values[warpSize];", "warp-size-constant"),
        ("int lanes = __AMDGCN_WAVEFRONT_SIZE;", "wavefront-macro"),
        ("int lane = threadIdx.x & 0x1f;", "lane-32"),
        ("int warp = tid / 32;", "lane-32"),
        ("#define WARP_SIZE 32", "lane-32"),
        ("constexpr int kLaneMask = 0x1f;", "lane-32"),
        ("int count = __popc(__ballot(active));", "ballot-32"),
        ("#if __CUDA_ARCH__ >= 800\n#endif", "cuda-arch-guard"),
        ("#ifdef __CUDA_ARCH__\n#endif", "cuda-arch-guard"),
        ("#include <torch/extension.h>", "heavy-header"),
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
        "// __nanosleep(1); \\\n __nanosleep(2);\n/* #include <mma.h> */",
        'const char* text = "__nanosleep \\" __nanosleep"; auto raw = R"x(" __nanosleep )" )x";',
        'asm volatile("" ::: "memory"); asm("v_add_f32 %0, %1, %2" : "=v"(a.x) : "v"(b.y));',
        "v = __shfl_sync(0xffffffffffffffffull, v, 0); int a = sums[threadIdx.x / warpSize]; return sums[warpSize];",
        '__device__ float load(int) __asm("llvm.amdgcn.raw.buffer.load.f32");',
        "int exponent = (bits >> 10) & 0x1f; int n = 1'000;",
        "#ifndef USE_ROCM\n#if __CUDA_ARCH__ > 700\n__nanosleep(1);\n#else\n__nanosleep(2);\n#endif\n#endif",
        "#if defined(__HIP_PLATFORM_AMD__) || SLOW\n#elif FAST\n__nanosleep(1);\n#else\n#include <mma.h>\n#endif",
        "#if !defined(USE_ROCM) && \\\n __CUDA_ARCH__ >= 800\n__nanosleep(1);\n#endif",
        "#if defined(__HIP__)\n#elif __CUDA_ARCH__ >= 900\n#endif",
        "#if HIPEXT_CUDA\n__nanosleep(1);\n#endif\n#if 0\n__nanosleep(1);\n#endif",
    ],
)
def test_what_is_no_finding(check, source):
    assert check(source) == []


def test_branches_that_rocm_may_take(check):
    source = "#if FEATURE\n__dp4a();\n#endif\n#ifndef USE_ROCM\n#else\n__dp4a();\n#endif\nchar c = '\"'; __dp4a();"
    assert check(source) == [(line, "nvidia-intrinsic") for line in (2, 6, 8)]


def test_a_file_as_windows_saves_it(check):
    assert check(b"\xef\xbb\xbf#include <mma.h>\r\n// caf\xe9\r\n__nanosleep(1);\r\n") == [
        (1, "nvidia-header"),
        (3, "nvidia-intrinsic"),
    ]


def test_the_heavy_header_is_fine_in_host_files(check):
    assert check("#include <torch/extension.h>", "bindings.cpp") == []


def test_a_project_is_checked_as_it_is_built(project, cli, monkeypatch):
    table = extension(more='system-include-dirs = ["vendor"]\ncuda.sources = ["fast.cu"]')
    files = {"k.cu": '#include "a.h"\n#include <v.h>', "a.h": "#include <mma.h>", "vendor/v.h": "#include <mma.h>"}
    project.configure(table, files | {"fast.cu": "#include <mma.h>\n#include <torch/all.h>"})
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
